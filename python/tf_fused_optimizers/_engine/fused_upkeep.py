"""The calls of the fused ops that keep up the averages and the sums, each on one group."""

from typing import Any

import numpy as np
import tensorflow as tf

from .._library import library
from . import graph, target
from .fused import NO_CLIPPING, update_op
from .groups import Group
from .upkeep_slots import AVERAGE, LISTED, STAMPS, SUM


def catch_up(group: Group, clock: tf.Tensor, skip: graph.Flag) -> graph.Ops:
    with target.fused_op_on(group.device):
        op = library.ops.TfoCatchUpAverages(
            var=[parameter.variable.handle for parameter in group.parameters],
            average=_handles(group, AVERAGE.name),
            average_stamps=_handles(group, STAMPS.name),
            indices=group.indices,
            clock=clock,
            skip=skip,
            paths=group.paths,
        )
    return [op]


def add(
    group: Group, scale: tf.Tensor | None, skip: graph.Flag, check_only: bool = False
) -> graph.Ops:
    """A step of plain descent on the sums, at a rate of -1."""
    count, dtype = len(group.gradients), group.parameters[0].state_dtype
    operands = {**group.operands, "order": [], "lazy": True} if group.sparse else {}
    operands["grad"] = [tf.cast(values, dtype) for values in group.operands["grad"]]
    with target.fused_op_on(group.device):
        op = update_op("SGDW", group.sparse)(
            var=_handles(group, SUM.name),
            velocity=[],
            **operands,
            step=1,
            learning_rate=-1.0,
            momentum=0.0,
            weight_decay=np.zeros(count),
            grad_scale=np.ones(count) if scale is None else tf.fill([count], scale),
            clip_value=NO_CLIPPING,
            skip=skip,
            check_only=check_only,
            paths=group.paths,
        )
    return [op]


def mark(group: Group, skip: graph.Flag) -> graph.Ops:
    with target.fused_op_on(group.device):
        op = library.ops.TfoMarkRows(
            var=_handles(group, SUM.name),
            gradient_rows=_handles(group, LISTED.name),
            indices=group.indices,
            skip=skip,
            paths=group.paths,
        )
    return [op]


def clear_marked(group: Group, skip: graph.Flag) -> graph.Ops:
    """The marked rows of the sums, and their marks."""
    return _clear(group, _handles(group, LISTED.name), skip)


def clear_all(group: Group, skip: graph.Flag) -> graph.Ops:
    return _clear(group, [], skip)


def _clear(group: Group, marks: list[Any], skip: graph.Flag) -> graph.Ops:
    with target.fused_op_on(group.device):
        op = library.ops.TfoClearSums(
            var=_handles(group, SUM.name), gradient_rows=marks, skip=skip, paths=group.paths
        )
    return [op]


def _handles(group: Group, slot: str) -> list[Any]:
    return [parameter.state[slot].handle for parameter in group.parameters]
