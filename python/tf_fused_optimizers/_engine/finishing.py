"""The stage that follows the update: constraints, overwritten variables and the moving average."""

from collections.abc import Sequence

from . import graph
from .inputs import Gate
from .parameters import Gradient
from .portable import rows
from .step import Share


def run(share: Share, gate: Gate) -> graph.Ops:
    updated, overwrites, average = share.updated, share.overwrites, share.step.average

    def finish() -> graph.Ops:
        ops = constrain(updated) + [_overwrite(gradient) for gradient in overwrites]
        return ops if average is None else ops + average.advance(gate.step, updated)

    if not (overwrites or average or any(g.parameter.constraint for g in updated)):
        return []
    return graph.when(graph.negate(gate.skip), finish)


def constrain(gradients: Sequence[Gradient]) -> graph.Ops:
    return [
        graph.write(parameter.variable, parameter.constraint(graph.read(parameter.variable)))
        for parameter, _, _ in gradients
        if parameter.constraint is not None
    ]


def _overwrite(gradient: Gradient) -> object:
    value = gradient.values
    if gradient.indices is not None:
        value = rows.densify(gradient.parameter, rows.sum_repeats(gradient))
    return graph.write(gradient.parameter.variable, value)
