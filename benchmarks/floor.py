"""The memory floor: the time to move the bytes that a rule must, with floor.cc's bare loops."""

import ctypes
import functools
import itertools
import mmap
import os
import shlex
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from measuring import THREADS

# A pass names the arrays that it only reads, and those that it also writes.
Passes = Sequence[tuple[str, str]]

_ONE_PASS = [("g", "wmv")]
# What a dense step must move: the gradient `g`, the weights `w`, and state.
PASSES: dict[str, Passes] = {
    "LAMB": [("gw", "mv"), ("mv", "w")],
    "RectifiedAdam": _ONE_PASS,
    "AdaBound": _ONE_PASS,
    "Adafactor": [("w", ""), ("g", ""), ("g", ""), ("g", "w")],
    "Adam": _ONE_PASS,
    "Adagrad": [("g", "wv")],
    "SGD": [("g", "w")],
    "Ftrl": _ONE_PASS,
}
# What the default sparse mode must move of a whole table.
SPARSE_PASSES: dict[str, Passes] = {
    "LAMB": [("w", "mv"), ("mv", "w")],
    "RectifiedAdam": [("", "mv")],
    "AdaBound": [("", "wmv")],
    "Adafactor": [("w", "")],
    "Adam": [("", "wmv")],
    "Ftrl": [("mv", "w")],
}
# These move only the listed rows, of these arrays.
ROWS_WRITTEN = {"Adagrad": "wv", "SGD": "w"}


def bytes_moved(passes: Passes, weight_size: int = 4, state_size: int = 4) -> int:
    """For each parameter. A gradient has the size of its weight."""
    moves = "".join(reads + 2 * writes for reads, writes in passes)
    return sum(weight_size if array in "gw" else state_size for array in moves)


@functools.cache
def library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        output = f"{folder}/floor.so"
        flags = ["-std=c++17", "-O3", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread"]
        source = Path(__file__).with_suffix(".cc")
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        subprocess.run([*compiler, *flags, source, "-o", output], check=True)
        loaded = ctypes.CDLL(output)
    loaded.MoveBytes.restype = ctypes.c_bool
    return loaded


def in_small_pages(size: int) -> np.ndarray:
    """Not NumPy's memory, which asks for huge pages where TensorFlow's does not."""
    memory = mmap.mmap(-1, 4 * max(size, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    array = np.frombuffer(memory, np.float32, size)
    array.fill(1)
    return array


# Floors that are timed side by side share their arrays.
_arrays: weakref.WeakValueDictionary = weakref.WeakValueDictionary()


def shared_array(name: str, size: int) -> np.ndarray:
    array = _arrays.get((name, size))
    if array is None:
        array = _arrays[name, size] = in_small_pages(size)
    return array


def floor(passes: Passes, size: int) -> Callable[[], None]:
    arrays = {name: shared_array(name, size) for reads, writes in passes for name in reads + writes}

    def run() -> None:
        for reads, writes in passes:
            addresses = [arrays[name].ctypes.data for name in reads + writes]
            pointers = (ctypes.c_void_p * 4)(*(addresses * 4)[:4])
            if not library().MoveBytes(
                len(reads), len(writes), pointers, ctypes.c_int64(size), THREADS
            ):
                raise ValueError(f"floor.cc has no loop that reads {reads!r} and writes {writes!r}")

    return run


def row_floor(
    shape: tuple[int, ...], batches: np.ndarray, written: str = "wmv"
) -> Callable[[], None]:
    """Reads the gradient, and each batch's rows of up to three tables, which it also writes.

    The ids are sorted beforehand.
    """
    count, width = batches.shape[1], shape[1]
    tables = [shared_array(name, shape[0] * width) for name in written]
    gradient = shared_array("g", count * width)
    pointers = (ctypes.c_void_p * 3)(*(table.ctypes.data for table in tables))
    orders = [(np.sort(ids), np.argsort(ids, kind="stable")) for ids in batches.astype(np.int64)]
    turns = itertools.cycle(
        [[ctypes.c_void_p(x.ctypes.data) for x in (gradient, *order)] for order in orders]
    )
    sizes, move = (ctypes.c_int64(count), ctypes.c_int64(width), len(tables)), library().MoveRows
    return lambda _alive=(tables, gradient, orders): move(pointers, *next(turns), *sizes, THREADS)
