"""One group's norms and update."""

import dataclasses
from types import SimpleNamespace
from typing import Any

import tensorflow as tf

from .. import checks, graph
from ..groups import Group
from ..inputs import Gate, Inputs
from ..parameters import Parameter
from . import rows
from .transaction import Snapshot, Transaction
from .views import RowView, View


def squared_norms(group: Group) -> tf.Tensor:
    gradients = [listed.values for listed in group.summed_rows] if group.sparse else group.values
    dtype = group.parameters[0].state_dtype
    return tf.stack([tf.square(graph.norm(tf.cast(values, dtype))) for values in gradients])


def effective_rate(parameter: Parameter, inputs: Inputs, step: tf.Tensor) -> tf.Tensor:
    view = View(parameter, Snapshot(), None, _decay(inputs, parameter), inputs.rule, step)
    return inputs.rule.effective_rate(view, *_coefficients(inputs, step, parameter))


class PortableUpdate:
    def __init__(self, group: Group, inputs: Inputs, gate: Gate) -> None:
        self._group = group
        self._inputs = inputs
        self._gate = gate

    def check(self) -> graph.Ops:
        return checks.check_learning_rate(self._inputs.learning_rate, self._group.device)

    def follow(self, never: tf.Tensor) -> None:
        """Under XLA, makes the weights wait for this false flag. A skip would cost a branch."""
        rate = self._inputs.learning_rate + graph.wide(never)
        self._inputs = dataclasses.replace(self._inputs, learning_rate=rate)

    def run(self) -> graph.Ops:
        return graph.when(graph.negate(self._gate.skip), self._update_all)

    def _update_all(self) -> graph.Ops:
        one_of_each = {p.rate_multiplier: p for p in self._group.parameters}
        by_multiplier = {
            multiplier: _coefficients(self._inputs, self._gate.step, parameter)
            for multiplier, parameter in one_of_each.items()
        }
        ops, state = [], Transaction()
        for member, parameter in enumerate(self._group.parameters):
            if parameter.shape.num_elements() > 0:
                ops += self._update(member, *by_multiplier[parameter.rate_multiplier], state)
        return ops + state.commit()

    def _update(
        self, member: int, coefficients: Any, arguments: Any, state: Transaction
    ) -> graph.Ops:
        gradient, position = self._group.gradients[member], self._group.positions[member]
        inputs, parameter = self._inputs, gradient.parameter
        dtype = parameter.state_dtype
        decay, rule, step = _decay(inputs, parameter), inputs.rule, self._gate.step
        listed = None
        if gradient.indices is None:
            values = graph.with_shape(tf.cast(gradient.values, dtype), parameter.shape.as_list())
            view = View(parameter, state, self._condition(values, position), decay, rule, step)
        else:
            listed = self._group.summed_rows[member]
            listed = listed._replace(values=self._condition(listed.values, position))
            if parameter.lazy:
                view = RowView(parameter, state, listed, decay, rule, step)
            else:
                view = View(parameter, state, rows.densify(parameter, listed), decay, rule, step)
        rule.update(view, coefficients, arguments)
        if listed is not None and not parameter.lazy and not rule.moves_unlisted_rows:
            view.keep_unlisted_weights(rows.listed(parameter, listed))
        return view.commit()

    def _condition(self, values: tf.Tensor, position: int) -> tf.Tensor:
        scales, limit = self._inputs.scales, self._inputs.clip_value
        if scales is not None:
            values *= tf.cast(scales[position], values.dtype)
        return graph.clip(values, limit) if limit else values


def _coefficients(inputs: Inputs, step: tf.Tensor, parameter: Parameter) -> tuple[Any, Any]:
    """What the formulas take: the coefficients for this variable, and the arguments."""
    arguments, dtype = SimpleNamespace(**inputs.arguments), parameter.state_dtype
    rate = inputs.learning_rate
    if parameter.rate_multiplier != 1:
        rate *= parameter.rate_multiplier
    exact = inputs.rule.coefficients(graph.wide(step), rate, arguments)
    return SimpleNamespace(**{k: _as(dtype, v) for k, v in exact.items()}), arguments


def _decay(inputs: Inputs, parameter: Parameter) -> tf.Tensor:
    return _as(parameter.state_dtype, inputs.weight_decay if parameter.decayed else 0.0)


def _as(dtype: tf.DType, value: Any) -> tf.Tensor:
    if not tf.is_tensor(value):
        return tf.constant(float(value), dtype)
    return tf.cast(value, dtype) if value.dtype.is_floating else value
