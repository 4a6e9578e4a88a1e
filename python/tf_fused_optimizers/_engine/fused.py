"""The calls of the fused ops, each on one group."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._library import library
from . import fused_lookups, graph, target
from .groups import Group
from .inputs import Gate, Inputs
from .lookahead_slots import SLOW, STARTED, TOUCHED
from .packing import Part
from .parameters import Parameter
from .slots import SlotSpec

# A `clip_value` that the ops take for infinity, which `enable_check_numerics` would blame.
NO_CLIPPING = sys.float_info.max
# In `state_offsets`, for a slot that is a variable of its own.
_NOT_PACKED = -1


def update_op(op_name: str, sparse: bool) -> Callable[..., Any]:
    prefix = "ResourceSparseApply" if sparse else "ResourceApply"
    return getattr(library.ops, prefix + op_name)


class FusedUpdate:
    def __init__(self, group: Group, inputs: Inputs, gate: Gate) -> None:
        rule, parameters = inputs.rule, group.parameters
        self.device = group.device
        self._skip = gate.skip
        self._op = update_op(rule.op_name, group.sparse)
        scales = np.ones(len(parameters))
        if inputs.scales is not None:
            scales = tf.gather(inputs.scales, np.array(group.positions, np.int64))
        self._arguments = {
            **_state(group, rule.slots),
            "step": gate.step,
            "learning_rate": _rates(inputs.learning_rate, parameters),
            **_rounding(parameters),
            **inputs.arguments,
            "weight_decay": inputs.weight_decay * np.array([p.decayed for p in parameters], float),
            "grad_scale": scales,
            "clip_value": inputs.clip_value or NO_CLIPPING,
        }
        if group.sparse:
            fused_lookups.replace_all()
            self._arguments.update(group.operands, lazy=parameters[0].lazy, order=group.order)
        else:
            self._arguments["grad"] = group.values
        if parameters[0].rowwise:
            self._arguments["rowwise"] = True
        if rule.exemption is not None:
            self._arguments[rule.exemption] = [i for i, p in enumerate(parameters) if p.exempt]

    def check(self) -> graph.Ops:
        return [] if target.in_xla() else self._call(skip=True, check_only=True)

    def follow(self, never: tf.Tensor) -> None:
        """Under XLA, makes the writes wait for this false flag."""
        self._skip = graph.either(self._skip, never)

    def run(self) -> graph.Ops:
        return self._call(skip=self._skip, check_only=False)

    def _call(self, skip: graph.Flag, check_only: bool) -> graph.Ops:
        with target.fused_op_on(self.device):
            return [self._op(**self._arguments, skip=skip, check_only=check_only)]


def squared_norms(group: Group) -> tf.Tensor:
    with target.fused_op_on(group.device):
        squares, group.order = library.ops.TfoSquaredNorms(
            **group.operands,
            rows=[p.shape[0] for p in group.parameters] if group.sparse else [],
            paths=group.paths,
            num_order=0 if group.marked else len(group.indices),
        )
    return squares


def prepare_slow_weights(group: Group, skip: graph.Flag) -> graph.Ops:
    state = _state(group, [SLOW, TOUCHED, STARTED])
    with target.fused_op_on(group.device):
        return [library.ops.TfoLookaheadPrepare(**state, indices=group.indices, skip=skip)]


def sync_slow_weights(group: Group, gate: Gate, period: int, step_size: float) -> graph.Ops:
    state = {TOUCHED.name: [], **_state(group, [SLOW, TOUCHED] if group.sparse else [SLOW])}
    with target.fused_op_on(group.device):
        return [
            library.ops.ResourceLookaheadSync(
                **state,
                **_rounding(group.parameters),
                step=gate.step,
                sync_period=period,
                slow_step_size=step_size,
                skip=gate.skip,
            )
        ]


def _rates(rate: tf.Tensor, parameters: Sequence[Parameter]) -> tf.Tensor:
    """One for all variables, or one for each."""
    multipliers = [parameter.rate_multiplier for parameter in parameters]
    return rate if set(multipliers) == {1} else rate * np.array(multipliers)


def _rounding(parameters: Sequence[Parameter]) -> dict[str, Any]:
    """The attributes that differ from their defaults."""
    first = parameters[0]
    flags = {
        "stochastic_rounding": first.stochastic_rounding,
        "bfloat16_state": first.bfloat16_state,
    }
    chosen = {name: True for name, flag in flags.items() if flag}
    return {**chosen, "positions": [p.position for p in parameters]} if chosen else {}


def _state(group: Group, specs: Iterable[SlotSpec]) -> dict[str, Any]:
    """An op's arguments for the variables and these slots, given in the op's order."""
    parameters = group.parameters
    arguments = {"var": [p.variable.handle for p in parameters], "paths": group.paths}
    offsets = []
    for name in (spec.name for spec in specs):
        stored = [p.state[name] for p in parameters if name in p.state]
        arguments[name] = [slot.handle for slot in stored]
        offsets += [slot.offset if isinstance(slot, Part) else _NOT_PACKED for slot in stored]
    any_packed = any(offset != _NOT_PACKED for offset in offsets)
    return {**arguments, "state_offsets": offsets if any_packed else []}
