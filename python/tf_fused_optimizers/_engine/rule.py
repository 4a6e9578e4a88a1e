"""What the engine needs to know of an update rule."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Rule:
    """A rule's op and its portable copy.

    Attributes:
        name: The op's name after `ResourceApply`.
        slots: Every list of state that the op takes, with the axis of the variable that the
            slot lacks, or None.
        coefficients: `(t, learning_rate, arguments) -> {name: scalar}`. The arguments are Python
            numbers. The tensors are float64, but float32 on a TPU.
        update: `(view, coefficients, arguments)`, which reads and writes through the view.
        moves_unlisted_rows: Whether weights move in rows that a sparse gradient omits.
        exemption: The op's attribute that lists the exempt variables.
    """

    name: str
    slots: Mapping[str, int | None]
    coefficients: Callable[[Any, Any, Any], dict[str, Any]]
    update: Callable[[Any, Any, Any], None]
    moves_unlisted_rows: bool = True
    exemption: str | None = None

    def slot_shape(self, slot: str, shape: list[int]) -> list[int]:
        shape, axis = list(shape), self.slots[slot]
        if axis is not None:
            del shape[axis]
        return shape
