"""A step under accumulation: it adds to the sums, and makes an update of them when that is due."""

from collections.abc import Sequence

import tensorflow as tf

from . import accumulation, conditioning, graph, stages
from .conditioning import Scaling
from .groups import group
from .stages import Outcome
from .step import Share, Step


def run(shares: Sequence[Share], scaling: Scaling) -> Outcome:
    """Rules with the same period make their updates together. Some may have none."""
    counts, refused = stages.checked_counts(
        shares,
        [_counter(share.step) for share in shares],
        [[g for g in share.gradients if g.indices is not None] for share in shares],
    )
    by_period: dict[int, list[int]] = {}
    for position, share in enumerate(shares):
        by_period.setdefault(_period(share.step), []).append(position)
    # An update checks its own shares again, but not the others.
    stop = refused if len(by_period) > 1 else False

    def advance() -> graph.Ops:
        ops = []
        for period, positions in by_period.items():
            own = [shares[position] for position in positions]
            if period == 1:
                ops += stages.update(own, Scaling(scaling.factor, guarded=False), stop).done
            else:
                ops += _accumulate(own, scaling, counts[positions[0]], refused, stop)
        return ops

    with graph.after([op for share in shares for op in _check(share)]):
        overflowed = scaling.guarded and _any_overflowed(shares)
        return Outcome(overflowed, refused, graph.when(graph.negate(overflowed), advance))


def _period(step: Step) -> int:
    return step.accumulation.steps if step.accumulation else 1


def _counter(step: Step) -> tf.Variable:
    """The one that each step advances."""
    return step.accumulation.counter if step.accumulation else step.counter


def _check(share: Share) -> graph.Ops:
    if share.step.accumulation is None or not share.gradients:
        return share.check()
    checked = accumulation.check((share.gradients, share.step.router))
    return checked + share.step.check_settings(share.device)


def _accumulate(
    shares: Sequence[Share],
    scaling: Scaling,
    count: tf.Tensor,
    refused: graph.Flag,
    stop: graph.Flag,
) -> graph.Ops:
    """For shares of one period, which have had `count` micro-batches since their last update."""
    period = _period(shares[0].step)
    gradients = [(share.gradients, share.step.router) for share in shares]

    def update() -> graph.Ops:
        mean = Scaling(graph.wide(1 / period), guarded=False)
        with graph.after(stages.update(list(map(_totals, shares)), mean, stop).done):
            return accumulation.clear(gradients, refused)

    done = accumulation.add(gradients, scaling.factor, refused)
    due = count + 1 >= period
    with graph.after(done):
        # A refused setting goes on to the fused op, whose error names it.
        done += graph.when(graph.either(due, refused), update)
    with graph.after(done):
        following = tf.where(due, tf.zeros_like(count), count + 1)
        return [graph.write_unless(refused, _counter(share.step), following) for share in shares]


def _totals(share: Share) -> Share:
    return Share(share.step, [accumulation.total(g, share.step.router) for g in share.gradients])


def _any_overflowed(shares: Sequence[Share]) -> graph.Flag:
    overflowed = False
    for share in shares:
        if share.gradients:
            own = conditioning.any_overflowed(group(share.gradients), share.step.router)
            overflowed = graph.either(overflowed, own)
    return overflowed
