"""Timing, memory and tables, for all the benchmarks."""

import contextlib
import ctypes
import functools
import gc
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

SECONDS_PER_TURN = 0.1
SECONDS_BETWEEN_TURNS = 0.02  # For the last contender's threads to stop spinning.
STEP_MEGABYTES = '"step MB" is how far one step raises the resident memory of the process.'

Timed = Callable[[], object]


class Cycle(NamedTuple):
    """A step that does more work once in each period. Its time is the mean over a period."""

    step: Timed
    period: int

    def __call__(self) -> None:
        for _ in range(self.period):
            self.step()


def free_last_contenders() -> None:
    gc.collect()


def in_turns(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The median of each timer. They take turns, so that a slow spell hits all alike."""
    found: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(SECONDS_BETWEEN_TURNS)
            found[name].append(timer())
    return {name: statistics.median(values) for name, values in found.items()}


def _turn(step: Timed) -> float:
    step()  # Untimed: the caches hold the last contender's data.
    seconds: list[float] = []
    while not seconds or sum(seconds) < SECONDS_PER_TURN:
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds) / getattr(step, "period", 1)


def milliseconds(steps: Mapping[str, Timed], rounds: int) -> dict[str, float]:
    free_last_contenders()
    for step in steps.values():
        step()
    return in_turns({name: functools.partial(_turn, step) for name, step in steps.items()}, rounds)


def extra_megabytes(step: Timed) -> float:
    """How far one step raises the process's resident memory. NaN where Linux cannot tell."""

    def kilobytes(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    try:
        ctypes.CDLL(None).malloc_trim(0)  # Or a step could reuse freed memory unseen.
        Path("/proc/self/clear_refs").write_text("5")
        before = kilobytes("VmRSS")
        step()
        return max(kilobytes("VmHWM") - before, 0) / 1000
    except (OSError, AttributeError):
        return float("nan")


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[object]], note: str = ""
) -> None:
    """As Markdown."""
    lines = [list(header)]
    lines += [[f"{x:.2f}" if isinstance(x, float) else str(x) for x in row] for row in rows]
    widths = [max(len(line[i]) for line in lines) for i in range(len(header))]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n**{title}**\n")
    for line in lines:
        cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        print(f"| {' | '.join(cells)} |", flush=True)
    if note:
        print(f"\n{note}")


def machine() -> str:
    from tf_fused_optimizers._library import library

    processor = platform.machine()
    with contextlib.suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    versions = []
    peers = ("torch", "fbgemm-gpu-cpu", "jax", "optax")
    for package in ("tensorflow", "tensorflow-cpu", "keras", *peers):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return f"{processor}, {THREADS} threads, {library.instruction_set}; {', '.join(versions)}"
