"""Gradient accumulation. The sums have the shape of their variables, also for sparse rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from . import checks, fused_upkeep, graph, target
from .groups import Group, group
from .packing import Part
from .parameters import Gradient, Parameter
from .portable import sums as portable
from .routing import Router
from .rule import Rule
from .slots import SlotSpec
from .upkeep_slots import LISTED, SUM

# One rule's gradients, and the route that it takes.
Batch = tuple[Sequence[Gradient], Router]


class Accumulation(NamedTuple):
    steps: int
    # The number of micro-batches since the last update.
    counter: tf.Variable


def slots_for(parameter: Parameter, rule: Rule) -> list[SlotSpec]:
    tells_rows_apart = parameter.lazy or not rule.moves_unlisted_rows
    return [SUM, LISTED] if tells_rows_apart and parameter.shape.rank > 0 else [SUM]


def check(batch: Batch) -> graph.Ops:
    """Fails the step on a gradient that could not be added, or later applied."""
    if target.in_xla():
        return []
    groups, others = _by_route([batch])
    done = checks.check_gradients(others)
    for found in groups:
        with graph.after([checks.check_initialized(parameter) for parameter in found.parameters]):
            done += fused_upkeep.add(found, None, skip=True, check_only=True)
    return done


def add(batches: Sequence[Batch], scale: tf.Tensor | None, refused: graph.Flag) -> graph.Ops:
    """Takes gradients that have passed `check`."""
    groups, others = _by_route(batches)
    done: graph.Ops = []
    for found in groups:  # In turn, as a check vouches for the scratch memory of one.
        with graph.after(done):
            done = fused_upkeep.add(found, scale, refused)
    with graph.after(done):
        for found in groups:
            if LISTED.name in found.parameters[0].state:
                done += fused_upkeep.mark(found, refused)
        return done + [op for gradient in others for op in portable.add(gradient, scale, refused)]


def total(last: Gradient, router: Router) -> Gradient:
    """The sum so far. It is sparse if `last` is, and the rule tells listed rows from others.

    The fused ops take the whole sum, with its marks in place of indices.
    """
    parameter = last.parameter
    values = graph.read(parameter.state[SUM.name])
    if last.indices is None or LISTED.name not in parameter.state or parameter.overwritten:
        return Gradient(parameter, values)
    marks = graph.read(parameter.state[LISTED.name])
    if _is_fused(parameter, router):
        return Gradient(parameter, values, marks)
    return portable.marked_rows(parameter, values, marks)


def clear(batches: Sequence[Batch], refused: graph.Flag) -> graph.Ops:
    """After the update that took the totals of these gradients.

    No total may be left, because a sum that a tensor still refers to is copied as it is written.
    """
    groups, others = _by_route(batches)
    ops = []
    # XLA would copy a sum in every micro-step, if it could not tell that this follows the update.
    for last in others:
        skip = graph.either(refused, graph.false_after([last.parameter.variable]))
        ops += portable.clear(last, skip)
    for found in groups:
        skip = graph.either(refused, graph.false_after(_written_by_update(found)))
        if found.sparse and LISTED.name in found.parameters[0].state:
            ops += fused_upkeep.clear_marked(found, skip)
        else:
            ops += fused_upkeep.clear_all(found, skip)
            ops += [op for p in found.parameters for op in portable.clear_slot(p, LISTED, refused)]
    return ops


def _written_by_update(found: Group) -> Iterator[tf.Variable]:
    for parameter in found.parameters:
        yield parameter.variable
        # In plain HLO, each slot of a table reads the sum by itself.
        for name, slot in parameter.state.items():
            if found.sparse and name not in (SUM.name, LISTED.name):
                yield slot.pack if isinstance(slot, Part) else slot


def _by_route(batches: Sequence[Batch]) -> tuple[list[Group], list[Gradient]]:
    """The groups for the fused ops, and the other gradients."""
    groups, others = [], []
    for gradients, router in batches:
        groups += group([g for g in gradients if _is_fused(g.parameter, router)])
        others += [g for g in gradients if not _is_fused(g.parameter, router)]
    return groups, others


def _is_fused(parameter: Parameter, router: Router) -> bool:
    return not parameter.overwritten and router.is_fused(parameter.variable.device)
