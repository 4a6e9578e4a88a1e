"""What a user does with Lookahead's slow weights between steps."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from . import graph
from .lookahead_slots import SLOW, STARTED, TOUCHED
from .packing import value_of
from .parameters import Parameter
from .portable.slow_weights import as_weights, synced_value
from .slow_weights import SlowWeights


def sync_now(weights: SlowWeights, updates_made: Any) -> None:
    step = tf.convert_to_tensor(updates_made)
    for parameter, slow in _with_slow_weights(weights):
        synced = synced_value(slow, value_of(parameter.variable), weights.slow_step_size)
        parameter.state[SLOW.name].assign(synced)
        _assign(parameter, as_weights(parameter, synced, step))


def touch_all_rows(parameters: Iterable[Parameter]) -> None:
    """For weights that were assigned: the next sync covers them whole."""
    for parameter in parameters:
        if (touched := parameter.state.get(TOUCHED.name)) is not None:
            touched.assign(tf.ones(touched.shape, tf.bool))


@contextlib.contextmanager
def in_place_of_fast(weights: SlowWeights, updates_made: Callable[[], Any]) -> Iterator[None]:
    if not tf.executing_eagerly():
        raise RuntimeError("Enter `use_slow_weights` outside of any `tf.function`.")
    before = int(tf.convert_to_tensor(updates_made()))
    fast = []
    try:
        for parameter, slow in _with_slow_weights(weights):
            fast.append((parameter.variable, value_of(parameter.variable)))
            _assign(parameter, slow)
        yield
    finally:
        for variable, value in fast:
            variable.assign(value)
    if int(tf.convert_to_tensor(updates_made())) != before:
        raise RuntimeError(
            "The optimizer made a step inside `use_slow_weights`. Its state has advanced, but "
            "the weights are again those from before the block."
        )


def _with_slow_weights(weights: SlowWeights) -> Iterator[tuple[Parameter, tf.Tensor]]:
    """Until its first update, a variable is its own slow copy."""
    if tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context():
        raise RuntimeError("Use Lookahead's slow weights outside of `strategy.run`.")
    for parameter in weights.parameters.values():
        if SLOW.name not in parameter.state:
            continue
        slow = value_of(parameter.state[SLOW.name])
        if STARTED.name in parameter.state:
            fast = tf.cast(value_of(parameter.variable), slow.dtype)
            slow = graph.choose(value_of(parameter.state[STARTED.name]), slow, fast)
        yield parameter, slow


def _assign(parameter: Parameter, value: tf.Tensor) -> None:
    value = tf.cast(value, parameter.dtype)
    parameter.variable.assign(parameter.constraint(value) if parameter.constraint else value)
