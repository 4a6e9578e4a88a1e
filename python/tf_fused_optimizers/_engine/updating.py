"""The stage that writes the weights and the rule's state, with Lookahead's work around it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from . import graph
from .averaging import MovingAverage, is_stamped, rows_that_change
from .fused import FusedUpdate
from .groups import Group
from .inputs import Gate, Inputs
from .parameters import Gradient
from .portable.update import PortableUpdate
from .routing import Router
from .slow_weights import SlowWeights
from .upkeep_slots import AVERAGE

Call = FusedUpdate | PortableUpdate


class Lookahead(NamedTuple):
    """The slow weights around one rule, and that rule's gradients and gate."""

    slow: SlowWeights
    gradients: Sequence[Gradient]
    gate: Gate


class LaggingAverage(NamedTuple):
    """One rule's moving average with stamps, and what is about to change its weights."""

    average: MovingAverage
    slow: SlowWeights | None
    gradients: Sequence[Gradient]
    gate: Gate


def calls_for(groups: Sequence[Group], router: Router, inputs: Inputs, gate: Gate) -> list[Call]:
    if any(group.gradients[0].parameter.stochastic_rounding is None for group in groups):
        router.warn_once(
            "A 16-bit variable is rounded to the nearest, which loses every update that is smaller "
            "than half of its spacing. Pass `stochastic_rounding=True` to keep them on average, or "
            "use mixed precision. (`stochastic_rounding=False` rounds so without this warning.)"
        )
    calls: list[Call] = []
    for group in groups:
        kind = FusedUpdate if router.is_fused(group.device) else PortableUpdate
        calls.append(kind(group, inputs, gate))
    return calls


def run(
    calls: Sequence[Call], lookaheads: Sequence[Lookahead], averages: Sequence[LaggingAverage]
) -> graph.Ops:
    """Writes nothing until every call is checked. A fused op that goes first checks itself."""
    if not (lookaheads or averages):
        if calls and isinstance(calls[0], FusedUpdate):
            first, *others = calls
            return _check_then_run(others, between=first.run)
        return _check_then_run(calls, between=lambda: [])
    done = _check_then_run(calls, between=lambda: _prepare(calls, lookaheads, averages))
    with graph.after(done):
        for slow, gradients, gate in lookaheads:
            done += slow.sync(gradients, gate)
    return done


def _prepare(
    calls: Sequence[Call], lookaheads: Sequence[Lookahead], averages: Sequence[LaggingAverage]
) -> graph.Ops:
    done = []
    for slow, gradients, gate in lookaheads:
        done += slow.prepare(gradients, gate.skip_after_checks())
    with graph.after(done):
        for lagging in averages:
            done += _catch_up(*lagging)
    # Or XLA would copy the weights, for the averages to read them.
    stamped = [g.parameter for own in averages for g in own.gradients if is_stamped(g.parameter)]
    never = graph.false_after(parameter.state[AVERAGE.name] for parameter in stamped)
    if never is not False:
        for call in calls:
            call.follow(never)
    return done


def _catch_up(
    average: MovingAverage, slow: SlowWeights | None, gradients: Sequence[Gradient], gate: Gate
) -> graph.Ops:
    """The rows that the update changes, and then the others that a sync does."""
    changing = list(map(rows_that_change, gradients))
    done = average.catch_up(changing, gate.skip_after_checks())
    tables = [own for own in changing if own.indices is not None]
    if slow is not None and tables:
        with graph.after(done):
            done += average.catch_up(slow.rows_to_sync(tables), ~slow.is_due(gate))
    return done


def _check_then_run(calls: Sequence[Call], between: Callable[[], graph.Ops]) -> graph.Ops:
    done = _in_turn(calls, lambda call: call.check())
    with graph.after(done):
        done += between()
    with graph.after(done):
        return done + _in_turn(calls, lambda call: call.run())


def _in_turn(calls: Sequence[Call], issue: Callable[[Call], graph.Ops]) -> graph.Ops:
    """Fused ops on one device follow each other: a check vouches for the scratch memory of one."""
    ops: graph.Ops = []
    latest: dict[str, graph.Ops] = {}
    for call in calls:
        if isinstance(call, FusedUpdate):
            with graph.after(latest.get(call.device, [])):
                latest[call.device] = issue(call)
            ops += latest[call.device]
        else:
            ops += issue(call)
    return ops
