"""The parts of the CPU's benchmarks, by name."""

import contextlib
import functools
import importlib
import io
import time
from collections.abc import Collection, Sequence

import bags
import contenders
import dense
import floor
import growth
import kernels
import large_table
import lazy_rows
import measuring
import options
import overhead
import sparse
import training
import variants

# Each takes the number of rounds, and prints its tables.
PARTS = {
    "fit": training.recommender_step,
    "bert-small": dense.bert_small,
    "variants": variants.run,
    "rows": lazy_rows.run,
    "uniform": sparse.uniform,
    "mixed": sparse.mixed,
    "bags": bags.run,
    "transformer": training.transformer_step,
    "tiny": dense.tiny,
    "overhead": overhead.run,
    "options": options.run,
    "upkeep": large_table.features,
    "kernels": kernels.run,
    "zipf": sparse.zipf,
    "compiled": sparse.compiled,
    "ids": large_table.many_ids,
    "scaling": growth.more_rows,
    "growth": growth.run,
}
# These also take some rules to keep to, and whether peers take part.
CONTESTS = ("bert-small", "tiny", "uniform", "zipf", "mixed")
# The parts that the chart shows, with their titles.
CHARTED = {
    "bert-small": "BERT-small",
    "tiny": "200 tiny tensors",
    "uniform": "8,192 rows of a 1M x 64 table",
}


def prepare(parts: Collection[str], peers: bool) -> None:
    """Does once, before the forks, what would cost each part seconds."""
    floor.library()
    if peers and contenders.installed("torch") and set(parts) & set(CONTESTS):
        importlib.import_module("torch._dynamo")  # Any optimizer of PyTorch's imports it.


def measure(part: str, rounds: int, rules: Sequence[str] = (), peers: bool = True) -> str:
    """The part's tables, after a line on how they were measured."""
    run, start = PARTS[part], time.perf_counter()
    if part in CONTESTS:
        run = functools.partial(run, rules=rules, peers=peers)
    with contextlib.redirect_stdout(io.StringIO()) as tables:
        run(rounds)
    seconds = time.perf_counter() - start
    heading = f"{measuring.machine()}. Rounds: {rounds}, in {seconds:.0f} s with the set-up."
    return f"{heading}\n{tables.getvalue()}".strip()
