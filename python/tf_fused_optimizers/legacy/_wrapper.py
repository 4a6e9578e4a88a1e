"""What the optimizers around other optimizers have in common."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar

import tensorflow as tf
import tf_keras

from .. import _arguments, _hooks
from .._engine import graph, replicas
from .._engine.conditioning import Clipping
from .._engine.parameters import Gradient, Parameter
from .._engine.routing import Router
from .._engine.slots import SlotSpec
from .._engine.step import Step, Wrapping
from ._base import LegacyOptimizer, as_pairs, describe, key_of
from ._configs import deserialize
from ._rule_optimizer import RuleOptimizer


def without_rate(optimizer: object, arguments: dict[str, Any]) -> dict[str, Any]:
    """Addons' wrappers take `lr` and `decay`, as all of Keras 2's optimizers do."""
    for ignored in ("lr", "decay"):
        if arguments.get(ignored):
            warnings.warn(
                f"{type(optimizer).__name__} ignores `{ignored}`: set it on the inner optimizer.",
                stacklevel=4,
            )
    return {name: value for name, value in arguments.items() if name not in ("lr", "decay")}


def is_plain_rule(optimizer: Any) -> bool:
    """Whether a wrapper may make its step for it, past its `apply_gradients`."""
    ours = isinstance(optimizer, RuleOptimizer)
    return ours and not _hooks.overridden(optimizer, ["apply_gradients"])


def next_steps(optimizer: Any) -> list[Step]:
    """Those of the built rules that it is or holds, to check their settings ahead."""
    ours = [optimizer, *optimizer._ours_inside()] if isinstance(optimizer, LegacyOptimizer) else []
    rules = (rule for rule in ours if isinstance(rule, RuleOptimizer) and rule._parameters)
    return [rule._step(graph.read(rule.iterations), Clipping(), Wrapping()) for rule in rules]


def apply_summed(optimizer: Any, gradients: Sequence[Gradient]) -> None:
    # Parameter servers refuse to be told that the sum is made.
    alone = not replicas.are_several(gradients)
    optimizer.apply_gradients(as_pairs(gradients), experimental_aggregate_gradients=alone)


class Wrapper(LegacyOptimizer):
    """One optimizer inside, and a copy of each variable that starts at its value."""

    # What files call its state.
    _kind: ClassVar[str]
    # The inner optimizer and the copies have Addons' names in a checkpoint.
    _inner_name: ClassVar[str]
    _copy: ClassVar[SlotSpec]
    # Its own, which can be assigned and are in the config.
    _checks: ClassVar[Mapping[str, _arguments.Check]]

    def __init__(self, optimizer: Any, name: str, fused: bool | None, **kwargs: Any) -> None:
        super().__init__(name, **without_rate(self, kwargs))
        if isinstance(optimizer, dict):
            optimizer = deserialize(tf_keras.optimizers, optimizer)
        elif isinstance(optimizer, str):
            optimizer = tf_keras.optimizers.get(optimizer, use_legacy_optimizer=True)
        if not isinstance(optimizer, tf_keras.optimizers.legacy.Optimizer):
            raise TypeError(
                "`optimizer` must be from `tfo.legacy` or `tf_keras.optimizers.legacy`, "
                f"but is {optimizer!r}."
            )
        self._own_router = Router(None)
        self.fused = fused
        self._restored: list[tf.Variable] = []
        self._optimizer = self._track_trackable(optimizer, self._inner_name)

    def _check_of(self, name: str) -> _arguments.Check | None:
        if name == "fused":
            return _arguments.optional_flag
        return self._checks.get(name) or super()._check_of(name)

    def _take_effect(self, name: str) -> None:
        if name == "fused":
            self._own_router.fused = self.fused

    def _belongs_to_inner(self, name: str) -> bool:
        if name.startswith("_") or name in vars(self) or hasattr(type(self), name):
            return False
        return "_optimizer" in vars(self) and hasattr(self._optimizer, name)

    def __getattr__(self, name: str) -> Any:
        if self._belongs_to_inner(name):
            return getattr(self._optimizer, name)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._check_of(name) is None and self._belongs_to_inner(name):
            setattr(self._optimizer, name, value)
        else:
            super().__setattr__(name, value)

    @property
    def inner_optimizer(self) -> Any:
        return self._optimizer

    def _inner_optimizers(self) -> list[Any]:
        return [self._optimizer]

    @property
    def learning_rate(self) -> Any:
        return self._optimizer.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        self._optimizer.learning_rate = rate

    lr = learning_rate

    @property
    def weights(self) -> list[tf.Variable]:
        # The count goes first, also if a copy was made before it.
        own = sorted(self._weights, key=lambda weight: weight is not self._iterations)
        return [*own, *(w for w in self._optimizer.weights if w is not self._iterations)]

    def effective_learning_rate(self, variable: tf.Variable) -> tf.Tensor:
        """That of the rule inside."""
        return effective_rate_of(self._optimizer, variable)

    def _create_all_weights(self, var_list: Sequence[tf.Variable]) -> None:
        # The two share one count, which a checkpoint holds under this optimizer.
        self._optimizer._iterations = self.iterations
        self._optimizer._create_all_weights(var_list)
        super()._create_all_weights(var_list)

    def _kinds(self) -> tuple[str, str | None]:
        ours = isinstance(self._optimizer, LegacyOptimizer)
        return self._kind, self._optimizer._kinds()[1] if ours else None

    def _create_or_restore_slot_variable(
        self, slot_variable_position: Any, slot_name: str, variable: Any, **kwargs: Any
    ) -> Any:
        if self._takes_slot(slot_variable_position):
            shards = getattr(variable, "variables", [variable])
            self._restored += shards
            self._note_assigned(map(key_of, shards))
        return super()._create_or_restore_slot_variable(
            slot_variable_position, slot_name, variable, **kwargs
        )

    def _copied(self) -> dict[Hashable, Parameter]:
        """The variables that have a copy, also from a checkpoint before the first step."""
        waiting = {key_of(variable): describe(variable) for variable in self._restored}
        for parameter in waiting.values():
            parameter.state[self._copy.name] = self.get_slot(parameter.variable, self._copy.name)
        return waiting | self._parameters

    def _innermost_rule(self) -> RuleOptimizer | None:
        inner = self._optimizer
        while hasattr(inner, "inner_optimizer"):
            inner = inner.inner_optimizer
        return inner if isinstance(inner, RuleOptimizer) else None

    def _chosen_router(self) -> Router:
        """That of the rule inside unless `fused` differs, so that a warning comes once."""
        rule = self._innermost_rule()
        return rule._router if rule and self.fused in (None, rule.fused) else self._own_router

    def _begin_step(self) -> None:
        if isinstance(self._optimizer, tf_keras.mixed_precision.LossScaleOptimizer):
            raise ValueError(
                f"Inside {self._kind}, a LossScaleOptimizer would scale no loss, and hide the "
                "count of updates. Put it outermost: "
                f"`LossScaleOptimizer({self._kind}(optimizer))`."
            )
        super()._begin_step()

    def _custom_aggregation(self) -> LegacyOptimizer | None:
        inner = self._optimizer._custom_aggregation() if is_plain_rule(self._optimizer) else None
        return super()._custom_aggregation() or inner

    def _copy_new_variables(self) -> None:
        self._first_values.catch_up()
        # A variable whose first value depends on the function's inputs has none even now.
        for parameter, spec in self._first_values.waiting:
            started = graph.read(self.iterations) > 0
            weights = tf.cast(graph.read(parameter.variable), parameter.state_dtype)
            graph.write_unless(started, parameter.state[spec.name], weights)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "optimizer": tf_keras.optimizers.serialize(self._optimizer),
            **{name: getattr(self, name) for name in (*self._checks, "fused")},
        }


def effective_rate_of(optimizer: Any, variable: tf.Variable) -> tf.Tensor:
    if not hasattr(optimizer, "effective_learning_rate"):
        raise TypeError(f"{type(optimizer).__name__} has no effective rate.")
    return optimizer.effective_learning_rate(variable)
