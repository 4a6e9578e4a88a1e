"""Every Python sample in the manual runs, and every link leads somewhere."""

import re

import pytest
from places import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


def test_the_samples_were_found():
    assert {"README-0", "optimizers-0", "ops-0"} <= set(SAMPLES)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_runs(name):
    namespace = {}
    exec(SAMPLES[name], namespace)
    if "model" in namespace:
        assert int(namespace["model"].optimizer.iterations) > 0


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_every_relative_link_resolves():
    assert [f"{page.name}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_a_link_to_no_file_or_no_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## Keras's `fit`\n```sh\n# comment\n```\n"
        "[a](#kerass-fit) [b](page.md#kerass-fit) [c](other.md) [d](page.md#fit) [e](#comment)"
    )
    assert list(broken_links(page)) == ["other.md", "page.md#fit", "#comment"]
