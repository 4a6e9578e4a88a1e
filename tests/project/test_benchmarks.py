"""The benchmarks run, and keep their tables. Nothing here looks at a time."""

import re
import runpy
import subprocess
import sys

import chart
import command
import contenders
import floor
import measuring
import numpy as np
import options
import parts
import pytest
import results
import sparse
import workloads
from places import ROOT
from records import RULES

TOYS = {
    "BERT_SMALL": {"hidden": 8, "layers": 0, "words": 10},
    "TINY": [(4, 4)],
    "MATRICES": [(2, 4)],
    "ODD_SHAPES": [(2, 3, 6)],
    "IDS": 4,
    "TABLE": (100, 4),
    "LARGE_TABLE": (50, 4),
    "MIXED": [(100, 4), (3, 8)],
    "BAGS": [workloads.Bags(2, 50, 4, 3, True, 8)],
}


@pytest.fixture
def toys(monkeypatch):
    monkeypatch.setattr(measuring, "SECONDS_PER_TURN", 0)
    monkeypatch.setattr(measuring, "SECONDS_BETWEEN_TURNS", 0)
    monkeypatch.setattr(measuring, "free_last_contenders", lambda: None)
    monkeypatch.setattr(contenders, "installed", lambda package: False)
    monkeypatch.setattr("lazy_rows.WIDTHS", [8])
    for name, toy in TOYS.items():
        monkeypatch.setattr(workloads, name, toy)


def test_the_floor_moves_the_bytes_that_each_rule_needs():
    moved = {rule: floor.bytes_moved(passes) for rule, passes in floor.PASSES.items()}
    assert moved == {name: record.bytes_moved for name, record in RULES.items()}
    assert floor.bytes_moved(floor.PASSES["Adam"], weight_size=2) == 22
    step = floor.floor([("g", "wmv")], 600_001)
    step()
    assert all(np.all(floor.shared_array(name, 600_001) == 2) for name in "wmv")


def test_the_plain_loop_writes_each_listed_row_once():
    step = floor.row_floor((5, 3), np.array([[4, 1, 4]]))
    step()
    assert all(floor.shared_array(name, 15)[::3].tolist() == [1, 2, 1, 1, 2] for name in "wmv")


@pytest.mark.parametrize(("rule", "written"), [("Adagrad", "wv"), ("SGD", "w")])
def test_a_rule_that_is_lazy_by_itself_has_its_scattered_rows_for_a_floor(rule, written):
    arrays = {name: floor.shared_array(name, 21) for name in "wmv"}
    step = sparse.default_floor(rule, [(7, 3)], [np.array([[4, 1, 4], [6, 6, 6]])])
    step()
    step()
    changed = {name: np.flatnonzero(array[::3] != 1).tolist() for name, array in arrays.items()}
    assert changed == {name: [1, 4, 6] if name in written else [] for name in "wmv"}


def test_bert_small_has_its_published_size():
    shapes = workloads.bert(**workloads.BERT_SMALL)
    assert (len(shapes), round(workloads.size(shapes), -5)) == (69, 28_500_000)


def test_bytes_are_counted_from_the_real_dtypes(toys, capsys):
    options.storage([(256, 256)], 1)
    lines = [line.split("|") for line in capsys.readouterr().out.splitlines() if "AdamW" in line]
    assert [round(float(line[2]), 1) for line in lines] == [12, 8, 8, 6]


@pytest.mark.parametrize(
    "part",
    [pytest.param(p, marks=[] if p == "kernels" else pytest.mark.slow) for p in parts.PARTS],
)
def test_a_part_gives_tables_of_finite_figures(part, toys):
    text = parts.measure(part, rounds=1)
    assert "keras 3." in text.splitlines()[0]
    figures = [line for line in text.splitlines() if re.search(r"\| -?\d+\.\d\d +\|", line)]
    assert figures and not re.search(r"\| (nan|inf) ", text)
    if part in parts.CHARTED:
        assert {"Adam", "Keras Adam", "Keras Adam, XLA"} <= results.times(text).keys()


def test_the_chart_shows_ours_without_xla_and_each_peer_at_its_fastest():
    times = {"Adam": 3, "Adam, XLA": 2, "Keras Adam": 9, "Keras Adam, XLA": 5, "optax lamb": 7}
    assert list(chart.shown(times)) == ["optax lamb", "Keras Adam, XLA", "Adam"]


def test_the_kept_results_have_every_part_with_its_machine_and_can_be_charted():
    sections = results.read(ROOT / "benchmarks" / "results.md")
    assert sections.keys() == parts.PARTS.keys()
    for text in sections.values():
        assert re.match(r".+, \d+ threads, .+tensorflow.+keras.+Rounds: ", text)
    assert all("Keras Adam" in results.times(sections[part]) for part in parts.CHARTED)


@pytest.fixture
def run(monkeypatch, tmp_path):
    """The command, where each part that is named gives that time or raises that error."""

    def run(*arguments, **outcomes):
        def measure(part, _):
            if isinstance(outcomes[part], BaseException):
                raise outcomes[part]
            return f"A machine, 2 threads\n\n| contender | ms |\n|-|-|\n| Adam | {outcomes[part]} |"

        monkeypatch.setattr(command, "measure_apart", measure)
        own = ["--results", str(tmp_path / "results.md"), "--only", *outcomes]
        monkeypatch.setattr("sys.argv", ["", *own, *arguments])
        runpy.run_path(str(ROOT / "benchmarks" / "__main__.py"), run_name="__main__")

    monkeypatch.setattr(command, "prepare", lambda *_, **__: None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")  # So that the command's own is undone.
    return run


def test_a_run_replaces_only_the_parts_that_it_finishes_in_full(run, tmp_path, capsys):
    def kept():
        sections = results.read(tmp_path / "results.md")
        return {part: results.times(text)["Adam"] for part, text in sections.items()}

    with pytest.raises(KeyboardInterrupt):
        run(tiny=1, fit=2, zipf=KeyboardInterrupt())
    assert kept() == {"tiny": 1, "fit": 2}
    with pytest.raises(SystemExit, match=r"earlier results: tiny$"):
        run("--chart", str(tmp_path / "chart.png"), tiny=MemoryError(), fit=3)
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    run("--rules", "Adam", tiny=4)
    run("--no-peers", tiny=5)
    assert kept() == {"tiny": 1, "fit": 3}
    assert "| Adam | 5 |" in capsys.readouterr().out


def test_another_kind_of_file_is_not_overwritten(run, tmp_path, capsys):
    (tmp_path / "results.md").write_text("# Notes")
    with pytest.raises(SystemExit):
        run(tiny=1)
    assert "is not a file of results" in capsys.readouterr().err
    assert (tmp_path / "results.md").read_text() == "# Notes"


@pytest.mark.slow
def test_the_command_runs_a_part_with_fewer_contenders():
    flags = ["--only", "tiny", "--rounds", "1", "--rules", "SGD", "--no-peers"]
    script = [sys.executable, ROOT / "benchmarks"]
    done = subprocess.run([*script, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(results.times(done.stdout)) == ["SGD", "SGD, XLA", "any, with no update"]
