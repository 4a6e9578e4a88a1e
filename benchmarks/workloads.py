"""The shapes and ids that the benchmarks run on. The GPU's use them too, without TensorFlow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Shapes = Sequence[tuple[int, ...]]
# For each table, its batches of ids: [batches, ids].
Batches = Sequence[np.ndarray]


def size(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes))


def label(shape: tuple[int, ...]) -> str:
    return " x ".join(f"{length:,}" for length in shape)


def bert(hidden: int = 1024, layers: int = 24, words: int = 30522) -> Shapes:
    """By default, BERT-large."""
    norm, inner = [(hidden,), (hidden,)], 4 * hidden
    attention = [(hidden, hidden), (hidden,)] * 4
    layer = [*attention, *norm, (hidden, inner), (inner,), (inner, hidden), (hidden,), *norm]
    return [(words, hidden), (512, hidden), (2, hidden), *norm, *layer * layers]


def batches(shapes: Shapes, count: int, zipf: bool = False, steps: int = 64) -> Batches:
    rng = np.random.default_rng(0)
    if not zipf:
        return [rng.integers(0, rows, (steps, count)) for rows, _ in shapes]
    # The multiplier scatters the popular ids over the table, as hashing would.
    return [rng.zipf(1.1, (steps, count)) % rows * 2654435761 % rows for rows, _ in shapes]


def distribution(zipf: bool) -> str:
    return "Zipf" if zipf else "uniform"


class Bags(NamedTuple):
    """Tables of one shape, each with its own bags of ids."""

    tables: int
    rows: int
    width: int
    length: int  # The ids in a bag.
    zipf: bool
    bags: int = 4096

    def __str__(self) -> str:
        shape = label((self.tables, self.rows, self.width))
        return f"{shape}, {self.length} {distribution(self.zipf)}"

    @property
    def shapes(self) -> Shapes:
        return [(self.rows, self.width)] * self.tables

    def ids(self, steps: int = 16) -> np.ndarray:
        """[steps, tables, bags, length]"""
        drawn = batches(self.shapes, self.bags * self.length, self.zipf, steps)
        return np.stack(drawn, 1).reshape(steps, self.tables, self.bags, self.length)


BERT_SMALL = {"hidden": 512, "layers": 4, "words": 30522}
TINY = [(16, 16), (16,)] * 100
# Too large for a cache.
MATRICES = [(2500, 2048)] * 4
# Far from a square matrix.
ODD_SHAPES = [
    *[(10**6, 8), (8, 10**6), (64, 512, 512), (3, 3, 512, 512), (250_000, 30), (4 * 10**6, 2)],
    *[(4 * 10**6, 1, 1), (10**6, 2, 2), (62_500, 8, 8)],
]

IDS = 8192  # For each table, in a step.
TABLE = (1_000_000, 64)
LARGE_TABLE = (2_000_000, 64)
# From 3 rows to 3 million, as in click-through models.
MIXED = [(round(3 * 10 ** (6 * i / 25)), (8, 16, 32)[i % 3]) for i in range(26)]
BAGS = [
    Bags(8, 500_000, 64, 20, zipf=False),
    Bags(8, 500_000, 64, 20, zipf=True),
    Bags(26, 200_000, 32, 1, zipf=True),
]
