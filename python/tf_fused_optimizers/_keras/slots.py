"""Creating the variables that hold an optimizer's slots."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import tensorflow as tf

from .._engine import packing
from .._engine.first_values import FirstValues, filled
from .._engine.parameters import Parameter
from .._engine.slots import SlotSpec
from . import internals


def _outside_the_trace(create_variable: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
    """A `tf.function` that sees a variable being made traces again, even after `init_scope`."""
    return create_variable(**{**kwargs, "experimental_enable_variable_lifting": False})


def _kind_of_pack(parameter: Parameter, spec: SlotSpec) -> Hashable:
    """What the slots of one pack agree in. None for a slot that stays a variable of its own."""
    if not spec.packable:
        return None
    return parameter.variable.device, spec.dtype(parameter.dtype), spec.start


def create(
    optimizer: keras.optimizers.Optimizer,
    wanted: Sequence[tuple[Parameter, SlotSpec]],
    first_values: FirstValues,
) -> list[tf.Variable]:
    """Fills each parameter's `state`, on its variable's device. Returns the packs."""

    def add(position: int, shape: list[int], value: Callable[[], Any], name: str) -> tf.Variable:
        beside, spec = wanted[position]
        with (
            internals.strategy(optimizer).extended.colocate_vars_with(beside.variable),
            tf.variable_creator_scope(_outside_the_trace),
        ):
            return optimizer.add_variable(
                shape,
                lambda shape, dtype: value(),
                spec.dtype(beside.dtype).name,
                name=name.replace("/", "_"),
            ).value

    shapes = [spec.shape(parameter.shape) for parameter, spec in wanted]
    kinds = [_kind_of_pack(parameter, spec) for parameter, spec in wanted]
    plan = packing.plan(list(zip(kinds, map(math.prod, shapes), strict=True)))
    packs, parts = [], {}
    for number, layout in enumerate(plan):
        first = min(layout.offsets)
        parameter, spec = wanted[first]
        value = functools.partial(filled, [layout.size], spec, parameter)
        packs.append(add(first, [layout.size], value, f"pack_{number}"))
        for position, offset in layout.offsets.items():
            parts[position] = packing.Part(packs[-1], offset, shapes[position])
    for position, (parameter, spec) in enumerate(wanted):
        if position in parts:
            parameter.state[spec.name] = parts[position]
        else:
            value = functools.partial(first_values.of, parameter, spec)
            name = f"{parameter.path}_{spec.name}"
            parameter.state[spec.name] = add(position, shapes[position], value, name)
    return packs
