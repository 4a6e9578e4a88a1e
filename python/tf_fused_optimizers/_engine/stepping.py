"""One call of `apply`, for one rule or for several that succeed or fail together."""

import itertools
from collections.abc import Sequence

import tensorflow as tf

from . import graph, micro_step, replicas, slow_tables, stages, target
from .portable import transaction
from .step import Share


def summed_over_replicas(shares: Sequence[Share]) -> list[Share]:
    """In one exchange for all."""
    summed = iter(replicas.all_reduce([g for share in shares for g in share.gradients]))
    return [Share(s.step, list(itertools.islice(summed, len(s.gradients)))) for s in shares]


def run(shares: Sequence[Share]) -> None:
    """Takes gradients that are summed over the replicas.

    The shares have no variable in common. The first one's loss scale and `Wrapping` hold for all,
    but each has its own slow weights.
    """
    for share in shares:
        slow_tables.warn(share)
    first = shares[0].step
    device = next(share.device for share in shares if share.gradients)
    partial = any(len(share.gradients) < share.step.num_parameters for share in shares)
    with target.variables_on(device), transaction.shared(partial):
        if any(share.step.accumulation for share in shares):
            outcome = micro_step.run(shares, first.scaling())
        else:
            outcome = stages.update(shares, first.scaling())
        if first.wrapping.dynamic_scale is not None:
            with graph.after(outcome.done):
                compiled = outcome.refused is not False
                can_raise = compiled and target.device_type(device) == "CPU"
                awaited = _results(shares) if can_raise else []
                first.wrapping.dynamic_scale.adjust(outcome.overflowed, outcome.refused, awaited)


def _results(shares: Sequence[Share]) -> list[tf.Tensor]:
    """One updated variable of each call."""
    return [graph.read(found.parameters[0].variable) for s in shares for found in s.groups]
