"""The results file: Markdown, with a section for each part."""

import re
from collections.abc import Mapping
from pathlib import Path

TITLE = "# Benchmark results"
HEAD = f"""{TITLE}

`python benchmarks` writes this file, and `--only PART` replaces one section.
[Benchmarks](../docs/benchmarks.md) has the method and the conclusions.
"""


def read(path: Path) -> dict[str, str]:
    """The text of each part."""
    text = path.read_text() if path.exists() else ""
    if text and not text.startswith(TITLE):
        raise ValueError(f"{path} is not a file of results, and would be overwritten")
    _, *pieces = re.split(r"^## (.+)$", text, flags=re.M)
    return dict(zip(pieces[::2], map(str.strip, pieces[1::2]), strict=True))


def write(path: Path, sections: Mapping[str, str]) -> None:
    path.write_text(HEAD + "".join(f"\n## {part}\n\n{text}\n" for part, text in sections.items()))


def processor(section: str) -> str:
    """A section begins with its machine."""
    return section.partition(",")[0]


def times(section: str) -> dict[str, float]:
    """From the section's table that begins with the columns "contender" and "ms"."""
    (table,) = re.findall(r"^\| contender +\| ms +\|.*\n.*((?:\n\|.*)+)", section, re.M)
    rows = [line.split("|")[1:3] for line in table.strip().splitlines()]
    return {name.strip(): float(milliseconds) for name, milliseconds in rows}
