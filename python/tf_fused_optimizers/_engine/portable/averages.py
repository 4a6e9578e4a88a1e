"""Catching up the moving averages of idle rows."""

import tensorflow as tf

from .. import graph, target
from ..groups import Group
from ..parameters import Parameter
from ..upkeep_slots import AVERAGE, STAMPS
from . import rows
from .transaction import Transaction


def caught_up(
    average: tf.Tensor, weights: tf.Tensor, stamps: tf.Tensor, clock: tf.Tensor
) -> tf.Tensor:
    """The averages at `clock`, of rows whose weights have stood still since their stamps."""

    def for_each_row(share: tf.Tensor) -> tf.Tensor:
        return tf.cast(share, average.dtype)[:, None]

    # As matrices, because broadcasting fails at a high rank.
    matrix = [tf.size(stamps, tf.int64), average.shape[1:].num_elements()]
    kept = tf.exp(clock - stamps)
    past = for_each_row(kept) * tf.reshape(average, matrix)
    present = for_each_row(1 - kept) * tf.reshape(tf.cast(weights, average.dtype), matrix)
    return graph.choose(stamps <= clock, average, tf.reshape(past + present, tf.shape(average)))


def catch_up(group: Group, clock: tf.Tensor, skip: graph.Flag) -> graph.Ops:
    def run() -> graph.Ops:
        ops = []
        for parameter, _, indices in group.gradients:
            if parameter.shape.num_elements() == 0:
                continue
            if indices is None or (indices.dtype == tf.bool and target.in_xla()):
                ops += _catch_up_all(parameter, clock)
            else:
                ops += _catch_up_rows(parameter, rows.ids_of(parameter, indices), clock)
        return ops

    return graph.when(graph.negate(skip), run)


def _catch_up_all(parameter: Parameter, clock: tf.Tensor) -> graph.Ops:
    average, stamps = parameter.state[AVERAGE.name], parameter.state[STAMPS.name]
    weights = graph.read(parameter.variable)
    return [
        graph.write(average, caught_up(graph.read(average), weights, graph.read(stamps), clock)),
        graph.write(stamps, tf.fill(stamps.shape, _once_read(parameter, clock))),
    ]


def _catch_up_rows(parameter: Parameter, ids: tf.Tensor, clock: tf.Tensor) -> graph.Ops:
    """A repeated id writes the same row again."""
    average, weights, stamps = (
        rows.gather(graph.read(rows.stored(parameter, name)), ids)
        for name in (AVERAGE.name, rows.WEIGHTS, STAMPS.name)
    )
    values = {AVERAGE.name: caught_up(average, weights, stamps, clock)}

    def new_stamps() -> dict[str, tf.Tensor]:
        return {STAMPS.name: tf.fill(tf.shape(ids), _once_read(parameter, clock))}

    if not target.in_xla():
        return rows.scatter(parameter, Transaction(), ids, values | new_stamps())
    # The averages go first, so that the stamps can wait for them.
    rows.scatter(parameter, Transaction(), ids, values)
    return rows.scatter(parameter, Transaction(), ids, new_stamps())


def _once_read(parameter: Parameter, clock: tf.Tensor) -> tf.Tensor:
    """XLA would copy stamps that it could write before the average has read them."""
    never = graph.false_after([parameter.state[AVERAGE.name]])
    return clock if never is False else clock + graph.wide(never)
