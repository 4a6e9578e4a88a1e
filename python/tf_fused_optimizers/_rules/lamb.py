"""LAMB."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from .. import _arguments
from .._engine.parameters import Parameter
from .._engine.rule import Rule
from .._engine.views import View
from .._keras import exclusions
from .._keras.base import register
from . import moments

_EXEMPTION = "exclude_from_layer_adaptation"


def _coefficients(t: tf.Tensor, learning_rate: tf.Tensor, h: Any) -> dict[str, tf.Tensor]:
    return {
        **moments.coefficients(h),
        "m_correction": 1 / moments.bias_correction(h.beta_1, t),
        "root_correction": 1 / tf.sqrt(moments.bias_correction(h.beta_2, t)),
        "rate": learning_rate,
    }


def _update(x: View, c: Any, h: Any) -> None:
    m, v = moments.advance(x, c, x.gradient)
    root = tf.sqrt(v) * c.root_correction + moments.epsilon(x, c)
    u = m * c.m_correction / root + x.weight_decay * x.weights
    rate = c.rate
    if not x.parameter.exempt:
        weight_rms, update_rms = x.rms(x.weights), x.rms(u)
        rate *= tf.where((weight_rms > 0) & (update_rms > 0), weight_rms / update_rms, 1)
    x.subtract(rate * u)


@register
class LAMB(moments.MomentOptimizer):
    """LAMB (You et al., 2020): Adam, with each variable's step sized by its norm.

        u = m_hat / (sqrt(v_hat) + epsilon) + weight_decay * w
        w -= learning_rate * norm(w) / norm(u) * u

    The trust ratio `norm(w) / norm(u)` is 1 if either norm is 0.

    >>> optimizer = LAMB(2e-3, weight_decay=0.01, exclude_from_weight_decay=["bias", "norm"])

    Args:
        learning_rate: A number, a Keras schedule or a function.
        beta_1: The decay of the gradient's average `m`.
        beta_2: The decay of the squared gradient's average `v`.
        epsilon: Added to the root of `v_hat`.
        weight_decay: Enters the update before the trust ratio is taken.
        exclude_from_weight_decay: Regular expressions, searched in each variable's path.
        exclude_from_layer_adaptation: Likewise, for variables whose trust ratio is 1. If it is
            None or empty, `exclude_from_weight_decay` stands in for it.
        **kwargs: `lazy`, `fused`, and the arguments of every Keras optimizer.
    """

    _rule = Rule("LAMB", moments.SLOTS, _coefficients, _update, exemption=_EXEMPTION)
    _own_arguments = ("beta_1", "beta_2", "epsilon", _EXEMPTION)

    def __init__(
        self,
        learning_rate: Any = 0.001,
        *,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-6,
        weight_decay: float | None = 0.0,
        exclude_from_weight_decay: _arguments.Patterns = None,
        exclude_from_layer_adaptation: _arguments.Patterns = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate,
            beta_1,
            beta_2,
            epsilon,
            weight_decay=weight_decay,
            exclude_from_weight_decay=exclude_from_weight_decay,
            **kwargs,
        )
        self.exclude_from_layer_adaptation = _arguments.patterns(
            _EXEMPTION, exclude_from_layer_adaptation
        )

    def _slot_names(self, rank: int) -> Iterable[str]:
        return moments.SLOTS

    def _exclude(self, parameters: Sequence[Parameter], undecayed: set[Any]) -> None:
        super()._exclude(parameters, undecayed)
        patterns = self.exclude_from_layer_adaptation
        exempt = exclusions.matching(_EXEMPTION, patterns, parameters) if patterns else undecayed
        for parameter in parameters:
            parameter.exempt = parameter.key in exempt
