"""The rules for Keras 2. The Keras 3 classes of the same names document the arguments."""

import warnings
from typing import Any, ClassVar

import tensorflow as tf
import tf_keras

from .. import _arguments
from .._engine.rule import is_zero
from .._rules import adabound, adafactor, adagrad, adam, ftrl, lamb, radam, sgd
from ._base import register
from ._rule_optimizer import RuleOptimizer


@register
class LAMB(RuleOptimizer):
    """`tfo.LAMB` with the arguments of Addons, in their order."""

    _rule = lamb.RULE
    _hyper_names = ("weight_decay", "beta_1", "beta_2")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: Any = 0.9,
        beta_2: Any = 0.999,
        epsilon: Any = 1e-6,
        weight_decay: Any = 0.0,
        exclude_from_weight_decay: _arguments.Patterns = None,
        exclude_from_layer_adaptation: _arguments.Patterns = None,
        name: str = "LAMB",
        **kwargs: Any,
    ) -> None:
        if "weight_decay_rate" in kwargs:
            warnings.warn("`weight_decay_rate` is now `weight_decay`.", DeprecationWarning, 2)
        super().__init__(
            learning_rate,
            name,
            beta_1=beta_1,
            beta_2=beta_2,
            epsilon=epsilon,
            weight_decay=kwargs.pop("weight_decay_rate", weight_decay),
            exclude_from_weight_decay=exclude_from_weight_decay,
            exclude_from_layer_adaptation=exclude_from_layer_adaptation,
            **kwargs,
        )


@register
class RectifiedAdam(RuleOptimizer):
    """`tfo.RectifiedAdam` with the arguments of Addons, in their order."""

    _rule = radam.RULE
    _hyper_names = (
        "weight_decay",
        "beta_1",
        "beta_2",
        "sma_threshold",
        "total_steps",
        "warmup_proportion",
        "min_lr",
    )

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: Any = 0.9,
        beta_2: Any = 0.999,
        epsilon: Any = 1e-7,
        weight_decay: Any = 0.0,
        amsgrad: bool = False,
        sma_threshold: Any = 5.0,
        total_steps: Any = 0,
        warmup_proportion: Any = 0.1,
        min_lr: Any = 0.0,
        name: str = "RectifiedAdam",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate,
            name,
            beta_1=beta_1,
            beta_2=beta_2,
            epsilon=epsilon,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            sma_threshold=sma_threshold,
            total_steps=total_steps,
            warmup_proportion=warmup_proportion,
            min_lr=min_lr,
            **kwargs,
        )


@register
class Adam(RuleOptimizer):
    """`tfo.Adam` with the arguments of Keras 2's, in their order."""

    _rule = adam.RULE
    _hyper_names: ClassVar[tuple[str, ...]] = ("beta_1", "beta_2")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: Any = 0.9,
        beta_2: Any = 0.999,
        epsilon: Any = 1e-7,
        amsgrad: bool = False,
        name: str = "Adam",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate,
            name,
            beta_1=beta_1,
            beta_2=beta_2,
            epsilon=epsilon or tf_keras.backend.epsilon(),
            amsgrad=amsgrad,
            **kwargs,
        )


@register
class LazyAdam(Adam):
    """`tfo.Adam(lazy=True)` with the arguments of Addons, in their order."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: Any = 0.9,
        beta_2: Any = 0.999,
        epsilon: Any = 1e-7,
        amsgrad: bool = False,
        name: str = "LazyAdam",
        *,
        lazy: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, name, lazy=lazy, **kwargs)


@register
class AdaBound(RuleOptimizer):
    """`tfo.AdaBound`, with its arguments."""

    _rule = adabound.RULE

    def __init__(
        self, learning_rate: Any = 0.001, *, name: str = "AdaBound", **kwargs: Any
    ) -> None:
        if kwargs.get("base_learning_rate") is None:
            rate = kwargs.get("lr", learning_rate)
            kwargs["base_learning_rate"] = adabound.default_base_rate(rate, tf.float32)
        super().__init__(learning_rate, name, **kwargs)


@register
class Adafactor(RuleOptimizer):
    """`tfo.Adafactor`, with its arguments.

    With `learning_rate=None` the attribute of that name is 1, and multiplies the rule's schedule.
    """

    _rule = adafactor.RULE

    def __init__(
        self,
        learning_rate: Any = None,
        *,
        name: str = "Adafactor",
        relative_step: bool = False,
        **kwargs: Any,
    ) -> None:
        rate = kwargs.pop("lr", learning_rate)
        super().__init__(1.0 if rate is None else rate, name, **kwargs)
        self.relative_step = rate is None or relative_step

    def _check_of(self, name: str) -> _arguments.Check | None:
        return _arguments.flag if name == "relative_step" else super()._check_of(name)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "relative_step": self.relative_step}


@register
class Adagrad(RuleOptimizer):
    """`tfo.Adagrad` with the arguments of Keras 2's, in their order."""

    _rule = adagrad.RULE
    _hyper_names = ()

    def __init__(
        self,
        learning_rate: Any = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: Any = 1e-7,
        name: str = "Adagrad",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate,
            name,
            initial_accumulator_value=initial_accumulator_value,
            epsilon=tf_keras.backend.epsilon() if epsilon is None else epsilon,
            **kwargs,
        )


@register
class SGD(RuleOptimizer):
    """`tfo.SGD` with the arguments of Keras 2's, in their order."""

    _rule = sgd.RULE
    _hyper_names: ClassVar[tuple[str, ...]] = ()
    _keras_slot_names: ClassVar[dict[str, str]] = {"velocity": "momentum"}

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: Any = 0.0,
        nesterov: bool = False,
        name: str = "SGD",
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, name, momentum=momentum, nesterov=nesterov, **kwargs)

    def _becomes_hyper(self, name: str, value: Any) -> bool:
        # A variable could leave 0, and so would call for state.
        return not is_zero(value) if name == "momentum" else super()._becomes_hyper(name, value)

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        found = super()._lookup_dependency(name, cached_dependencies)
        if name == "momentum" and found is None and cached_dependencies is not None:
            # Keras 2 stores a momentum of 0 too, and the restore's status wants it taken.
            found = self._unused_momentum = tf.Variable(0.0, trainable=False)
        return found


@register
class Ftrl(RuleOptimizer):
    """`tfo.Ftrl` with the arguments of Keras 2's, in their order."""

    _rule = ftrl.RULE
    _hyper_names = (
        "learning_rate_power",
        "l1_regularization_strength",
        "l2_regularization_strength",
        "beta",
    )

    def __init__(
        self,
        learning_rate: Any = 0.001,
        learning_rate_power: Any = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        name: str = "Ftrl",
        l2_shrinkage_regularization_strength: Any = 0.0,
        beta: Any = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate,
            name,
            learning_rate_power=learning_rate_power,
            initial_accumulator_value=initial_accumulator_value,
            l1_regularization_strength=l1_regularization_strength,
            l2_regularization_strength=l2_regularization_strength,
            l2_shrinkage_regularization_strength=l2_shrinkage_regularization_strength,
            beta=beta,
            **kwargs,
        )
