"""Times lazy Adam against a bare loop over the same rows."""

import itertools

import contenders
import kernels
import measuring
import numpy as np
import tf_fused_optimizers as tfo
import workloads
from floor import row_floor, shared_array
from tf_fused_optimizers._library import library

WIDTHS = (8, 16, 32, 64)


def bare_step(shape: tuple[int, int], batches: np.ndarray) -> measuring.Timed:
    """On the very arrays of the bare loop."""
    rows, width = shape
    names = {
        "var": ("w", rows),
        "m": ("m", rows),
        "v": ("v", rows),
        "grad": ("g", batches.shape[1]),
    }
    arrays = {k: shared_array(name, n * width).reshape(n, width) for k, (name, n) in names.items()}
    optimizer, threads = tfo.Adam(lazy=True), library.native.Threads(measuring.THREADS)
    calls = itertools.cycle(
        [kernels.bare_call(optimizer, [{**arrays, "indices": ids}]) for ids in batches]
    )
    return lambda: next(calls)(threads)


def run(rounds: int) -> None:
    height, rows = workloads.TABLE[0], []
    counts = (workloads.IDS, 8 * workloads.IDS)
    ids_by_label = {
        f"{count:,} {workloads.distribution(zipf)}": workloads.batches(
            [workloads.TABLE], count, zipf
        )
        for count, zipf in itertools.product(counts, (False, True))
    }
    for width in WIDTHS:
        shape, optimizer = (height, width), tfo.Adam(lazy=True, fused=True)
        tables = contenders.tables_of([shape])
        for label, ids in ids_by_label.items():
            steps = {
                "loop": row_floor(shape, ids[0]),
                "kernel": bare_step(shape, ids[0]),
                "step": contenders.keras_sparse_step(optimizer, tables, ids),
                "idle": contenders.keras_sparse_step(None, tables, ids),
            }
            t = measuring.milliseconds(steps, rounds)
            ratios = [t["kernel"] / t["loop"], t["step"] / t["loop"]]
            rows.append([width, label, t["loop"], t["step"], t["idle"], *ratios])
    header = ["width", "ids", "loop ms", "step ms", "no update, ms", "kernel / loop", "step / loop"]
    note = (
        "The loop gets its ids sorted. It reads the same gradients, and reads and writes the same "
        'rows of three tables, with prefetching. "kernel" is ours with no TensorFlow around it.'
    )
    measuring.print_table(f"Lazy Adam against a bare loop, {height:,} rows", header, rows, note)
