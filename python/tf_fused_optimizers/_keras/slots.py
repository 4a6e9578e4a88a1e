"""Creating the variables that hold an optimizer's slots."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from .._engine import packing
from .._engine.parameters import Parameter


@dataclasses.dataclass
class SlotSpec:
    """One slot of one variable. By default it has that variable's shape and state dtype."""

    name: str
    shape: Sequence[int] | None = None
    dtype: tf.DType | None = None
    # Gives the first value, if that is not zero.
    initializer: Callable[[], Any] | None = None
    # Only for a slot that starts at zero and is used through a Transaction or a fused op.
    packable: bool = False
    # Whether the run goes on exactly as before if a file lacks this slot.
    dispensable: bool = False

    def completed(self, parameter: Parameter) -> "SlotSpec":
        shape = parameter.shape.as_list() if self.shape is None else list(self.shape)
        return dataclasses.replace(self, shape=shape, dtype=self.dtype or parameter.state_dtype)

    def initial_value(self) -> tf.Tensor:
        if self.initializer is None:
            return tf.zeros(self.shape, self.dtype)
        return tf.cast(self.initializer(), self.dtype)


def create(
    optimizer: keras.optimizers.Optimizer, wanted: Sequence[tuple[Parameter, SlotSpec]]
) -> list[tf.Variable]:
    """Fills each parameter's `state`, on its variable's device. Returns the packs."""

    def add(beside: Parameter, spec: SlotSpec, name: str) -> tf.Variable:
        with optimizer._distribution_strategy.extended.colocate_vars_with(beside.variable):
            return optimizer.add_variable(
                spec.shape,
                lambda shape, dtype: spec.initial_value(),
                tf.as_dtype(spec.dtype).name,
                name=name.replace("/", "_"),
            ).value

    kinds = [
        ((p.variable.device, spec.dtype) if spec.packable else None, math.prod(spec.shape or ()))
        for p, spec in wanted
    ]
    packs, parts = [], {}
    for number, (offsets, size) in enumerate(packing.plan(kinds)):
        parameter, spec = wanted[next(iter(offsets))]
        packs.append(add(parameter, SlotSpec("pack", [size], spec.dtype), f"pack_{number}"))
        for position, offset in offsets.items():
            parts[position] = packing.Part(packs[-1], offset, wanted[position][1].shape or ())
    for position, (parameter, spec) in enumerate(wanted):
        name = f"{parameter.path}_{spec.name}"
        parameter.state[spec.name] = parts.get(position) or add(parameter, spec, name)
    return packs
