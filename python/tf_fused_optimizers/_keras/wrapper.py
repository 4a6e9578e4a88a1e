"""What an optimizer around others shares."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras

from .._engine.parameters import Parameter
from . import internals
from .base import BaseOptimizer
from .rule_optimizer import RuleOptimizer


class Holder(BaseOptimizer):
    """Stores only its own state. Keras finds the rest under the attributes that hold it."""

    def _held(self) -> Mapping[str, keras.optimizers.Optimizer]:
        """The optimizers right inside this one, by their attributes."""
        raise NotImplementedError

    def _start_holding(self, kind: str) -> None:
        self._start_state(kind)
        # The count and the rate are those inside.
        for variable in internals.own_variables(self):
            internals.drop_own_variable(self, variable)
        for name, optimizer in self._held().items():
            self._track_trackable(optimizer, name, overwrite=True)

    def _inner_optimizers(self) -> list[Any]:
        """All that lie inside this one, at any depth."""
        return list({id(inner): inner for chain in chains(self) for inner in chain[1:]}.values())

    def _all_variables(self) -> list[Any]:
        inside = (v for inner in self._held().values() for v in inner.variables)
        return [*internals.own_variables(self), *inside]


def chains(optimizer: Any) -> list[list[Any]]:
    """Each way from `optimizer` to an innermost one. Only a MultiOptimizer makes them several."""
    if isinstance(optimizer, Holder):
        inside = list(optimizer._held().values())
    else:
        inside = [optimizer.inner_optimizer] if hasattr(optimizer, "inner_optimizer") else []
    return [[optimizer, *chain] for inner in inside for chain in chains(inner)] or [[optimizer]]


class Wrapper(Holder):
    """Holds one optimizer, whose count and rate are also its own."""

    inner_optimizer: keras.optimizers.Optimizer

    def _held(self) -> Mapping[str, keras.optimizers.Optimizer]:
        return {"inner_optimizer": self.inner_optimizer}

    def _start_wrapping(self, kind: str) -> None:
        self._start_holding(kind)
        innermost = self.inner_optimizer
        while hasattr(innermost, "inner_optimizer"):
            innermost = innermost.inner_optimizer
        ours = isinstance(innermost, BaseOptimizer)
        self._stored.rule = innermost._stored.kind if ours else f"keras.{type(innermost).__name__}"
        self._stored.rule_warns = ours

    def _rules_inside(self) -> list[RuleOptimizer]:
        """The rules whose step does this wrapper's work too. A step has room for one of a kind."""
        for chain in chains(self):
            ours = all(isinstance(optimizer, BaseOptimizer) for optimizer in chain)
            if not ours or len({optimizer._stored.kind for optimizer in chain}) < len(chain):
                return []
        return [chain[-1] for chain in chains(self)]

    def _before_build(self, parameters: Sequence[Parameter]) -> None:
        if not self.inner_optimizer.built:
            self.inner_optimizer.build([parameter.owner for parameter in parameters])

    @property
    def iterations(self) -> Any:
        return self.inner_optimizer.iterations

    @property
    def learning_rate(self) -> Any:
        return self.inner_optimizer.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        self.inner_optimizer.learning_rate = rate

    def effective_learning_rate(self, variable: Any) -> Any:
        """That of the rule inside."""
        if not isinstance(self.inner_optimizer, BaseOptimizer):
            raise TypeError(f"{type(self.inner_optimizer).__name__} has no effective rate.")
        return self.inner_optimizer.effective_learning_rate(variable)

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        self.inner_optimizer.exclude_from_weight_decay(var_list, var_names)

    def finalize_variable_values(self, var_list: Iterable[Any]) -> None:
        self.inner_optimizer.finalize_variable_values(var_list)
