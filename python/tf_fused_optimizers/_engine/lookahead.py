"""Lookahead around an optimizer that is not one of our rules, or that makes its own step."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from . import checks, graph, replicas, target
from .averaging import MovingAverage
from .finishing import constrain
from .inputs import Gate
from .parameters import Gradient
from .portable import transaction
from .slow_weights import SlowWeights
from .step import Step, joint_rate


def around(
    slow: SlowWeights,
    gradients: Sequence[Gradient],
    counter: Callable[[], Any],
    update: Callable[[], Any],
    innermost: Sequence[Step] = (),
    averages: Sequence[MovingAverage] = (),
) -> None:
    """Calls `update`, which advances `counter()` if it changes the weights, and syncs if due.

    If `update` ends in steps of our rules, those of `innermost` are like them, and `averages`
    are their moving averages.
    """

    def updates_made() -> tf.Tensor:
        return tf.cast(tf.convert_to_tensor(counter()), tf.int64)

    replicas.are_several(gradients)  # For its checks.
    checked = checks.check_gradients(gradients)
    for inner in innermost:
        checked += inner.check_settings(gradients[0].parameter.variable.device)
    partial = len(gradients) < len(slow.parameters)
    gradients = [g for g in gradients if not g.parameter.overwritten]
    before = updates_made()
    refused: graph.Flag = False
    devices = (g.parameter.variable.device for g in gradients)
    if target.in_xla() and any(map(slow.router.is_fused, devices)):
        # Waiting for the gradients spares XLA a copy of each weight.
        settings = [inner.varying for inner in innermost]
        refused = checks.checked_count(before, joint_rate(innermost), settings, gradients) < 0
    with graph.after(checked), transaction.shared(partial):
        prepared = slow.prepare(gradients, refused)
    with tf.control_dependencies(graph.joined(checked + prepared)):
        update()
    # The count stands still on a micro-batch and on a skipped step.
    step = updates_made()
    gate = Gate(step, skip=tf.equal(step, before))
    lagging = [average for average in averages if average.lags]
    caught_up = [op for average in lagging for op in average.catch_up_all(~slow.is_due(gate))]
    with graph.after(caught_up), transaction.shared(partial):
        slow.sync(gradients, gate)
    if any(gradient.parameter.constraint for gradient in gradients):
        graph.when(slow.is_due(gate), lambda: constrain(gradients))
