"""Adafactor."""

from typing import Any

import tensorflow as tf

from ..._engine import graph
from ..._rules import adafactor
from .. import internals
from ..base import register
from ..rule_optimizer import RuleOptimizer


def _own_schedule() -> float:
    """Stands for `learning_rate=None`. The op multiplies it by the relative step."""
    return 1.0


@register
class Adafactor(RuleOptimizer):
    """Adafactor (Shazeer and Stern, 2018): for a matrix, state of only rows + columns.

        u = g / sqrt(outer(row, column) / mean(row))
        u /= max(1, rms(u) / clipping_threshold)
        w -= learning_rate * (max(rms(w), epsilon_2) * u + weight_decay * w)

    `row` and `column` average the squared gradient over the last two axes.

    >>> optimizer = Adafactor()  # Its own schedules, and no momentum.

    Args:
        learning_rate: A number, a Keras schedule or a function. None is min(1/sqrt(t), 0.01),
            times 0.05 without the parameter scale.
        beta_1: If above 0, the decay of a moving average of the updates.
        beta_2: The decay of the squared gradient's averages. None is 1 - t^-decay_exponent.
        decay_exponent: See `beta_2`.
        epsilon_1: Added to the squared gradient.
        epsilon_2: The least parameter scale.
        weight_decay: Multiplied by the rate, and not by the parameter scale.
        clipping_threshold: The largest RMS of an update, or None for no limit.
        multiply_by_parameter_scale: Whether the step is relative to the variable's RMS.
        factored: Whether to factor variables of rank 2 and up.
        **kwargs: `exclude_from_weight_decay`, `lazy`, `fused`, `learning_rate_multipliers`,
            `stochastic_rounding`, `state_dtype`, and the arguments of every Keras optimizer.
    """

    _rule = adafactor.RULE

    def __init__(
        self,
        learning_rate: Any = None,
        *,
        beta_1: float = 0.0,
        beta_2: float | None = None,
        decay_exponent: float = 0.8,
        epsilon_1: float = 1e-30,
        epsilon_2: float = 1e-3,
        weight_decay: float | None = 0.0,
        clipping_threshold: float | None = 1.0,
        multiply_by_parameter_scale: bool = True,
        factored: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate,
            beta_1=beta_1,
            beta_2=beta_2,
            decay_exponent=decay_exponent,
            epsilon_1=epsilon_1,
            epsilon_2=epsilon_2,
            weight_decay=weight_decay,
            clipping_threshold=clipping_threshold,
            multiply_by_parameter_scale=multiply_by_parameter_scale,
            factored=factored,
            **kwargs,
        )

    def _set_rate(self, rate: Any) -> None:
        super()._set_rate(_own_schedule if rate is None else rate)

    @property
    def relative_step(self) -> bool:
        """Whether the rate is Adafactor's own schedule."""
        return internals.given_rate(self) is _own_schedule

    def _reported_rate(self) -> Any:
        if not self.relative_step:
            return super()._reported_rate()
        t = graph.wide(self.iterations) + 1
        return tf.cast(adafactor.relative_step(t, self.multiply_by_parameter_scale), tf.float32)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return {**config, "learning_rate": None} if self.relative_step else config
