"""Addons' AdamW and SGDW, whose decay is not multiplied by the rate."""

import dataclasses
import functools
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from .. import _arguments
from .._engine import checks, graph
from .._engine.conditioning import Clipping
from .._engine.groups import Group
from .._engine.inputs import Inputs
from .._engine.step import Pass, Share, Step, Wrapping
from .._rules import sgd
from ._base import key_of
from ._rule_optimizer import RuleOptimizer
from ._rules import SGD, Adam

# Under the package's own name, Keras 3 would load the config into the `tfo.AdamW` that has
# a thousand times less decay.
register = tf_keras.utils.register_keras_serializable(package="tf_fused_optimizers.legacy")

# Stands for a rate of 0. A decay divided by it is still a float32.
_LEAST_RATE = 2.0**-80


@dataclasses.dataclass
class DecayingStep(Step):
    """The ops multiply the decay by the rate, so they are given it divided by the rate."""

    # The keys of the variables to decay, in place of those that no pattern excludes.
    chosen: Collection[Hashable] = ()

    @functools.cached_property
    def varying(self) -> checks.Scalars:
        return {**super().varying, **self._rate_range}

    @property
    def _rate_range(self) -> checks.Scalars:
        return {"learning_rate": (self.rate, _arguments.non_negative)}

    def passes(self, groups: Sequence[Group], scales: tf.Tensor | None) -> list[Pass]:
        if not groups:
            return []
        # Of a negative rate, the ops would blame the decay.
        with graph.after(checks.check_scalars(self._rate_range, groups[0].device)):
            inputs = dataclasses.replace(self.inputs(scales), learning_rate=tf.identity(self.rate))
        passes = []
        for whole in groups:
            for multiplier, group in self._by_multiplier(whole):
                if group.sparse and not group.parameters[0].lazy:
                    passes += _decay_listed_rows(group, inputs)
                    passes.append(_at_rate(group, _without_decay(inputs), multiplier))
                else:
                    passes.append(_at_rate(group, inputs, multiplier))
        return passes

    def _by_multiplier(self, group: Group) -> Iterable[tuple[float, Group]]:
        """Parts in which the variables have no multiplier left, and the decay that was chosen."""
        members: dict[float, list[int]] = {}
        for member, parameter in enumerate(group.parameters):
            members.setdefault(parameter.rate_multiplier, []).append(member)
        if members.keys() == {1} and not self.chosen:
            return [(1.0, group)]
        return [(multiplier, self._part(group, own)) for multiplier, own in members.items()]

    def _part(self, group: Group, members: Sequence[int]) -> Group:
        gradients = []
        for member in members:
            gradient = group.gradients[member]
            parameter = gradient.parameter
            decayed = parameter.key in self.chosen if self.chosen else parameter.decayed
            plain = dataclasses.replace(parameter, rate_multiplier=1.0, decayed=decayed)
            gradients.append(gradient._replace(parameter=plain))
        order = [group.order[member] for member in members] if group.order else ()
        return Group(group.device, gradients, [group.positions[m] for m in members], order)


def _without_decay(inputs: Inputs) -> Inputs:
    return dataclasses.replace(inputs, weight_decay=graph.wide(0))


def _at_rate(group: Group, inputs: Inputs, multiplier: float) -> Pass:
    rate, decay = inputs.learning_rate * multiplier, inputs.weight_decay
    rate = tf.where((rate >= 0) & (rate < _LEAST_RATE) & (decay > 0), graph.wide(_LEAST_RATE), rate)
    decay = tf.math.divide_no_nan(decay, rate)
    return [group], dataclasses.replace(inputs, learning_rate=rate, weight_decay=decay)


def _decay_listed_rows(group: Group, inputs: Inputs) -> list[Pass]:
    """Ahead of an update that moves every row: a lazy step of plain descent at a rate of 0."""
    if not any(parameter.decayed for parameter in group.parameters):
        return []
    stateless: dict[str, Any] = {
        "state": {},
        "lazy": True,
        "rowwise": False,
        "bfloat16_state": False,
    }
    gradients = [
        gradient._replace(parameter=dataclasses.replace(gradient.parameter, **stateless))
        for gradient in group.gradients
    ]
    descent = dataclasses.replace(inputs, rule=sgd.RULE, arguments=sgd.RULE.defaults)
    return [_at_rate(dataclasses.replace(group, gradients=gradients), descent, 0.0)]


class _Decaying(RuleOptimizer):
    # Of the last call's `decay_var_list`.
    _chosen: Collection[Hashable] = ()

    def minimize(
        self,
        loss: Any,
        var_list: Any,
        grad_loss: Any = None,
        name: str | None = None,
        decay_var_list: Iterable[tf.Variable] | None = None,
        tape: tf.GradientTape | None = None,
    ) -> Any:
        """Keras 2's, with the `decay_var_list` of `apply_gradients`."""
        if decay_var_list is None:  # A subclass's `apply_gradients` may not take it.
            return super().minimize(loss, var_list, grad_loss, name, tape)
        pairs = self._compute_gradients(loss, var_list, grad_loss, tape)
        return self.apply_gradients(pairs, name, decay_var_list=decay_var_list)

    @tf.autograph.experimental.do_not_convert
    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Any]],
        name: str | None = None,
        decay_var_list: Iterable[tf.Variable] | None = None,
        **kwargs: Any,
    ) -> Any:
        """If `decay_var_list` has any variables, just those decay, whatever the patterns say."""
        self._chosen = set(map(key_of, decay_var_list or ()))
        return super().apply_gradients(grads_and_vars, name, **kwargs)

    def _share_in_wrapper(self, *args: Any) -> Share:
        self._chosen = ()
        return super()._share_in_wrapper(*args)

    def _step(self, updates: tf.Tensor, clipping: Clipping, wrapping: Wrapping) -> Step:
        return DecayingStep(**vars(super()._step(updates, clipping, wrapping)), chosen=self._chosen)


@register
class AdamW(_Decaying, Adam):
    """Addons' AdamW: each step first takes `weight_decay` times the weights from the weights.

    The decay comes first among the arguments, and is not multiplied by the rate as that of
    `tfo.AdamW` is. It may be a schedule or a function. On a sparse gradient only the listed rows
    decay, while Adam moves all rows unless `lazy=True`.
    """

    _hyper_names = ("weight_decay", "beta_1", "beta_2")

    def __init__(
        self,
        weight_decay: Any,
        learning_rate: Any = 0.001,
        beta_1: Any = 0.9,
        beta_2: Any = 0.999,
        epsilon: Any = 1e-7,
        amsgrad: bool = False,
        name: str = "AdamW",
        **kwargs: Any,
    ) -> None:
        kwargs["weight_decay"] = weight_decay
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, name, **kwargs)


@register
class SGDW(_Decaying, SGD):
    """Addons' SGDW: SGD with the decay of `tfo.legacy.AdamW`.

    As in Keras 2, a sparse gradient changes only its listed rows, unless `lazy=False`.
    """

    _hyper_names = ("weight_decay",)

    def __init__(
        self,
        weight_decay: Any,
        learning_rate: Any = 0.001,
        momentum: Any = 0.0,
        nesterov: bool = False,
        name: str = "SGDW",
        **kwargs: Any,
    ) -> None:
        kwargs = {"lazy": True, "weight_decay": weight_decay, **kwargs}
        super().__init__(learning_rate, momentum, nesterov, name, **kwargs)

    def _step(self, updates: tf.Tensor, clipping: Clipping, wrapping: Wrapping) -> Step:
        # The user has not asked for it, so is not to be told that it has no effect.
        return dataclasses.replace(super()._step(updates, clipping, wrapping), lazy=False)
