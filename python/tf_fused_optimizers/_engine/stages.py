"""One update by one rule or several, in stages: check, condition, update, finish, count."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from . import checks, conditioning, finishing, graph, target, updating
from .conditioning import Scaling
from .inputs import Gate
from .parameters import Gradient
from .step import Share, joint_rate


class Outcome(NamedTuple):
    """Why a step wrote nothing, if it did not, and the ops that end it."""

    overflowed: graph.Flag
    # Compiled code has no control dependencies, so what must wait for a check uses this flag.
    refused: graph.Flag
    done: graph.Ops


def update(shares: Sequence[Share], scaling: Scaling, stop: graph.Flag = False) -> Outcome:
    """Every share passes a stage before any begins the next. With `stop` it only checks."""
    done = [op for share in shares for op in _check_what_no_op_does(share)]
    with graph.after(done):
        scales, overflowed = conditioning.run(
            [conditioning.Batch(s.groups, s.step.router, s.step.clipping) for s in shares],
            scaling,
            shares[0].step.wrapping.global_clipnorm,
        )
    counts, refused = checked_counts(
        shares, [share.step.counter for share in shares], [share.updated for share in shares]
    )
    skip = graph.either(stop, overflowed)
    # What uses a checked count needs no flag for the checks, which would cost a branch.
    if skip is not False or any(share.step.varying or share.overwrites for share in shares):
        skip = graph.either(skip, refused)
    gates = [Gate(made + 1, skip, step_follows_checks=refused is not False) for made in counts]

    calls, lookaheads, averages = [], [], []
    for share, own_scales, gate in zip(shares, scales, gates, strict=True):
        step = share.step
        for groups, inputs in step.passes(share.groups, own_scales):
            calls += updating.calls_for(groups, step.router, inputs, gate)
        slow = step.wrapping.slow_weights
        if slow is not None:
            lookaheads.append(updating.Lookahead(slow, share.updated, gate))
        if step.average is not None and step.average.lags:
            averages.append(updating.LaggingAverage(step.average, slow, share.updated, gate))
    with graph.after(done):
        done += updating.run(calls, lookaheads, averages)
    with graph.after(done):
        for share, gate in zip(shares, gates, strict=True):
            done += finishing.run(share, gate)
    with graph.after(done):
        counted = zip(shares, counts, gates, strict=True)
        ops = [_count(share.step.counter, made, gate) for share, made, gate in counted]
        return Outcome(overflowed, refused, ops)


def checked_counts(
    shares: Sequence[Share],
    counters: Sequence[tf.Variable],
    awaited: Sequence[Sequence[Gradient]],
) -> tuple[list[tf.Tensor], graph.Flag]:
    """The value of each share's counter, and `Outcome.refused`.

    Under XLA, all of them wait for the checks of every share, and for its `awaited` gradients.
    """
    counts = [graph.read(counter) for counter in counters]
    are_fused = (s.step.router.is_fused(found.device) for s in shares for found in s.groups)
    if not (target.in_xla() and any(are_fused)):
        return counts, False
    steps = [share.step for share in shares if share.gradients]
    gradients = [gradient for own in awaited for gradient in own]
    settings = [step.varying for step in steps]
    first = checks.checked_count(counts[0], joint_rate(steps), settings, gradients)
    others = [checks.count_after([first], count) for count in counts[1:]]
    refused = first < 0
    for own in settings:
        refused = graph.either(refused, checks.any_out_of_range(own))
    return [first, *others], refused


def _check_what_no_op_does(share: Share) -> graph.Ops:
    unfused = [found for found in share.groups if not share.step.router.is_fused(found.device)]
    gradients = [gradient for found in unfused for gradient in found.gradients]
    done = checks.check_gradients([*gradients, *share.overwrites])
    if unfused:
        done += checks.check_scalars(share.step.varying, unfused[0].device)
    return done


def _count(counter: tf.Variable, made: tf.Tensor, gate: Gate) -> Any:
    advance = tf.constant(1, tf.int64) if gate.skip is False else tf.cast(~gate.skip, tf.int64)
    if gate.step_follows_checks:
        return graph.write(counter, made + advance)
    return graph.add_to(counter, advance)
