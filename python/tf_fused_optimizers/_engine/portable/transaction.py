"""Reading and writing slots, packed or not."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from .. import graph, target
from ..packing import Part, Slot, aligned, value_of, with_parts

_shared = contextvars.ContextVar("packs_are_shared", default=False)


@contextlib.contextmanager
def shared(with_other_steps: bool) -> Iterator[None]:
    """While a step covers only some of the variables, another thread's may cover the others."""
    token = _shared.set(with_other_steps)
    try:
        yield
    finally:
        _shared.reset(token)


class Transaction:
    """Reads and writes slots with stock ops, and each pack only once."""

    def __init__(self) -> None:
        self._packs: dict[int, tf.Tensor] = {}
        self._parts: dict[int, dict[Part, tf.Tensor]] = {}
        self._whole: list[tuple[tf.Variable, tf.Tensor]] = []

    def read(self, slot: Slot) -> tf.Tensor:
        """The value from before the transaction."""
        return slot.cut_from(self._flat(slot)) if isinstance(slot, Part) else graph.read(slot)

    def write(self, slot: Slot, value: Any) -> None:
        if isinstance(slot, Part):
            self._parts.setdefault(id(slot.pack), {})[slot] = value
        else:
            self._whole.append((slot, value))

    def commit(self) -> graph.Ops:
        ops = [graph.write(variable, value) for variable, value in self._whole]
        for parts in self._parts.values():
            first = next(iter(parts))
            flat = with_parts(self._flat(first), parts)
            # A compiled function holds the locks of its variables throughout.
            if _shared.get() and not target.in_xla():
                ops += [_write_span(first.pack, flat, *span) for span in _spans(parts)]
            else:
                ops.append(graph.write(first.pack, flat))
        return ops

    def _flat(self, part: Part) -> tf.Tensor:
        if id(part.pack) not in self._packs:
            self._packs[id(part.pack)] = graph.read(part.pack)
        return self._packs[id(part.pack)]


class Snapshot(Transaction):
    """For a formula that only reads, between steps."""

    def read(self, slot: Slot) -> tf.Tensor:
        return value_of(slot)


def _spans(parts: Iterable[Part]) -> list[tuple[int, int]]:
    """The fewest ranges of a pack that cover these parts and no other."""
    spans: list[tuple[int, int]] = []
    for part in sorted(parts, key=lambda part: part.offset):
        if spans and aligned(spans[-1][1]) == part.offset:
            start, _ = spans.pop()
        else:
            start = part.offset
        spans.append((start, part.end))
    return spans


def _write_span(pack: tf.Variable, flat: tf.Tensor, start: int, end: int) -> Any:
    # This makes every later read of the pack a copy, which at a pack's size is cheap.
    return tf.raw_ops.ResourceStridedSliceAssign(
        ref=pack.handle, begin=[start], end=[end], strides=[1], value=flat[start:end]
    )
