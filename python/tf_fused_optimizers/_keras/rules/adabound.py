"""AdaBound."""

from typing import Any

from ... import _arguments
from ..._rules import adabound
from .. import internals, rates
from ..base import register
from ..rule_optimizer import RuleOptimizer


@register
class AdaBound(RuleOptimizer):
    """AdaBound (Luo et al., 2019): starts as Adam and turns into SGD with momentum.

        f = final_lr * learning_rate / base_learning_rate
        low, high = f * (1 - 1 / (gamma * t + 1)), f * (1 + 1 / (gamma * t))
        w -= clip(adam_rate / (sqrt(v) + epsilon), low, high) * m

    >>> optimizer = AdaBound(1e-3, final_lr=0.1)

    Args:
        learning_rate: A number, a Keras schedule or a function.
        final_lr: The SGD rate on which the bounds close.
        beta_1: The decay of the gradient's average `m`.
        beta_2: The decay of the squared gradient's average `v`.
        gamma: How fast the bounds close.
        epsilon: Added to the root of `v`, which has no bias correction.
        weight_decay: `weight_decay * w` is added to the gradient.
        amsbound: Whether to use the running maximum of `v`.
        decoupled_weight_decay: Subtract `weight_decay * w` from the weights instead. No rate
            multiplies it.
        base_learning_rate: The rate at which the bounds close on `final_lr` itself. By default
            the first rate. A schedule that warms up must give it.
        rowwise: True, or regular expressions searched in each variable's path: such variables of
            rank 2 and up keep one `v` for each row.
        **kwargs: `exclude_from_weight_decay`, `lazy`, `fused`, `learning_rate_multipliers`,
            `stochastic_rounding`, `state_dtype`, and the arguments of every Keras optimizer.
    """

    _rule = adabound.RULE

    def __init__(
        self,
        learning_rate: Any = 0.001,
        *,
        final_lr: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        gamma: float = 1e-3,
        epsilon: float = 1e-8,
        weight_decay: float | None = 0.0,
        amsbound: bool = False,
        decoupled_weight_decay: bool = False,
        base_learning_rate: float | None = None,
        rowwise: bool | _arguments.Patterns = None,
        **kwargs: Any,
    ) -> None:
        if base_learning_rate is None:
            base_learning_rate = adabound.default_base_rate(rates.check(learning_rate))
        super().__init__(
            learning_rate,
            final_lr=final_lr,
            beta_1=beta_1,
            beta_2=beta_2,
            gamma=gamma,
            epsilon=epsilon,
            weight_decay=weight_decay,
            amsbound=amsbound,
            decoupled_weight_decay=decoupled_weight_decay,
            base_learning_rate=base_learning_rate,
            rowwise=rowwise,
            **kwargs,
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "base_learning_rate" and value is None:
            value = adabound.default_base_rate(internals.given_rate(self))
        super().__setattr__(name, value)
