"""Small slots packed into shared variables.

Each call of a `tf.function` costs some microseconds for every variable that it uses: far more
than updating a bias does. So a model with many small variables keeps their slots together.
"""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

MAX_PART_SIZE = 4096
MAX_PACK_SIZE = 65536
# Fewer small slots than this stay variables of their own, which are easier to inspect.
MIN_PARTS = 32
_ALIGNMENT = 4


class Part:
    """A slot that lies in a flat variable."""

    def __init__(self, pack: tf.Variable, offset: int, shape: Sequence[int]) -> None:
        self.pack, self.offset = pack, offset
        self.shape, self.dtype = tf.TensorShape(shape), pack.dtype
        self.end = offset + math.prod(shape)

    @property
    def handle(self) -> tf.Tensor:
        return self.pack.handle

    def cut_from(self, flat: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.slice(flat, [self.offset], [self.end - self.offset]), self.shape)

    def numpy(self) -> Any:
        return self.cut_from(self.pack).numpy()

    def assign(self, value: Any) -> Any:
        value = tf.ensure_shape(tf.convert_to_tensor(value, self.dtype), self.shape)
        return self.pack.assign(with_parts(tf.convert_to_tensor(self.pack), {self: value}))


Slot: TypeAlias = tf.Variable | Part


def value_of(slot: Slot) -> tf.Tensor:
    """Read through the variable and not its handle, so also outside of any replica."""
    if isinstance(slot, Part):
        return slot.cut_from(tf.convert_to_tensor(slot.pack))
    return tf.convert_to_tensor(slot)


@dataclasses.dataclass
class Layout:
    """Of one pack."""

    # By the position that each slot has among all.
    offsets: dict[int, int] = dataclasses.field(default_factory=dict)
    size: int = 0

    def append(self, position: int, size: int) -> None:
        self.offsets[position] = aligned(self.size)
        self.size = self.offsets[position] + size


def plan(slots: Sequence[tuple[Hashable, int]]) -> list[Layout]:
    """Takes each slot's kind (None if it cannot be packed) and size. A pack holds one kind."""
    small = [i for i, (kind, size) in enumerate(slots) if kind and 0 < size <= MAX_PART_SIZE]
    if len(small) < MIN_PARTS:
        return []
    packs: list[Layout] = []
    open_packs: dict[Hashable, Layout] = {}
    for position in small:
        kind, size = slots[position]
        if kind not in open_packs or open_packs[kind].size + size > MAX_PACK_SIZE:
            open_packs[kind] = Layout()
            packs.append(open_packs[kind])
        open_packs[kind].append(position, size)
    return packs


def aligned(offset: int) -> int:
    return math.ceil(offset / _ALIGNMENT) * _ALIGNMENT


def with_parts(flat: tf.Tensor, values: dict[Part, Any]) -> tf.Tensor:
    pieces, end = [], 0
    for part in sorted(values, key=lambda part: part.offset):
        if part.offset > end:
            pieces.append(flat[end : part.offset])
        pieces.append(tf.reshape(values[part], [-1]))
        end = part.end
    return tf.concat([*pieces, flat[end:]], 0)
