"""The memory floor: the time to move the bytes that a rule must, with floor.cc's plain loops."""

import ctypes
import functools
import itertools
import mmap
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from measuring import THREADS

# A pass names the arrays that it only reads, and those that it also writes.
Passes = Sequence[tuple[str, str]]


def bytes_moved(passes: Passes) -> int:
    """For each float32 parameter."""
    return sum(4 * len(reads) + 8 * len(writes) for reads, writes in passes)


@functools.cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/floor.so"
        flags = ["-std=c++17", "-O3", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread"]
        source = Path(__file__).with_suffix(".cc")
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", library], check=True)
        loaded = ctypes.CDLL(library)
    loaded.MoveBytes.restype = ctypes.c_bool
    return loaded


@functools.lru_cache(maxsize=4)
def _array(name: str, size: int) -> np.ndarray:
    # Not NumPy's memory, which asks for huge pages where TensorFlow's does not.
    memory = mmap.mmap(-1, 4 * size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    array = np.frombuffer(memory, np.float32)
    array.fill(1)
    return array


def floor(passes: Passes, size: int) -> Callable[[], None]:
    arrays = {name: _array(name, size) for reads, writes in passes for name in reads + writes}

    def run() -> None:
        for reads, writes in passes:
            addresses = [arrays[name].ctypes.data for name in reads + writes]
            pointers = (ctypes.c_void_p * 4)(*(addresses * 4)[:4])
            if not _library().MoveBytes(
                len(reads), len(writes), pointers, ctypes.c_int64(size), THREADS
            ):
                raise ValueError(f"floor.cc has no loop that reads {reads!r} and writes {writes!r}")

    return run


def row_floor(shape: tuple[int, ...], batches: np.ndarray) -> Callable[[], None]:
    """Reads and writes each batch's rows in three tables, with the ids sorted beforehand."""
    tables = [_array(name, shape[0] * shape[1]) for name in "wmv"]
    turns = itertools.cycle([np.unique(ids).astype(np.int64) for ids in batches])

    def run() -> None:
        ids = next(turns)
        pointers = (ctypes.c_void_p * 3)(*(table.ctypes.data for table in tables))
        sizes = map(ctypes.c_int64, (len(ids), shape[1]))
        _library().MoveRows(pointers, ctypes.c_void_p(ids.ctypes.data), *sizes, THREADS)

    return run
