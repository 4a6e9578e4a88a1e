"""Adding to the sums of gradients, reading them and clearing them."""

import tensorflow as tf

from .. import graph, target
from ..parameters import Gradient, Parameter
from ..slots import SlotSpec
from ..upkeep_slots import LISTED, SUM
from . import rows
from .transaction import Transaction


def add(gradient: Gradient, scale: tf.Tensor | None, refused: graph.Flag) -> graph.Ops:
    parameter, total = gradient.parameter, gradient.parameter.state[SUM.name]
    if gradient.indices is None:
        values = graph.with_shape(gradient.values, parameter.shape.as_list())
        values, now_listed = tf.cast(values, parameter.state_dtype), True
    else:
        summed = rows.sum_repeats(gradient)
        if _goes_by_rows(parameter):
            ids = summed.ids
            if refused is not False:  # The number of rows stands for no row.
                ids = tf.where(refused, tf.cast(parameter.shape[0], ids.dtype), ids)
            sums = rows.gather(graph.read(total), ids) + _scaled(summed.values, scale)
            return _write_rows(parameter, ids, sums, listed=True)
        values, now_listed = rows.densify(parameter, summed), rows.listed(parameter, summed)

    if parameter.overwritten:  # Keras keeps the largest float8 statistic, and never scales it.
        return [graph.write_unless(refused, total, tf.maximum(graph.read(total), values))]
    ops = [graph.write_unless(refused, total, graph.read(total) + _scaled(values, scale))]
    if LISTED.name in parameter.state:
        listed = parameter.state[LISTED.name]
        ops.append(
            graph.write_unless(refused, listed, tf.logical_or(graph.read(listed), now_listed))
        )
    return ops


def marked_rows(parameter: Parameter, sums: tf.Tensor, marks: tf.Tensor) -> Gradient:
    ids = rows.ids_of(parameter, marks)
    return Gradient(parameter, sums if target.in_xla() else tf.gather(sums, ids), ids)


def clear(last: Gradient, refused: graph.Flag) -> graph.Ops:
    parameter = last.parameter
    if last.indices is not None and _goes_by_rows(parameter) and not target.in_xla():
        ids = rows.ids_of(parameter, graph.read(parameter.state[LISTED.name]))
        zeros = tf.zeros([tf.size(ids), *parameter.shape[1:]], parameter.state_dtype)
        return _write_rows(parameter, ids, zeros, listed=False)
    return clear_slot(parameter, SUM, refused) + clear_slot(parameter, LISTED, refused)


def clear_slot(parameter: Parameter, spec: SlotSpec, refused: graph.Flag) -> graph.Ops:
    slot = parameter.state.get(spec.name)
    if slot is None:
        return []
    return [graph.write_unless(refused, slot, tf.zeros(slot.shape, slot.dtype))]


def _goes_by_rows(parameter: Parameter) -> bool:
    has_rows = LISTED.name in parameter.state and parameter.shape.num_elements() > 0
    return parameter.lazy and has_rows and not parameter.overwritten


def _write_rows(parameter: Parameter, ids: tf.Tensor, sums: tf.Tensor, listed: bool) -> graph.Ops:
    values = {SUM.name: sums, LISTED.name: tf.fill(tf.shape(ids), listed)}
    return rows.scatter(parameter, Transaction(), ids, values)


def _scaled(values: tf.Tensor, scale: tf.Tensor | None) -> tf.Tensor:
    return values if scale is None else values * tf.cast(scale, values.dtype)
