"""Lookahead, around any Keras optimizer."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from .. import _arguments
from .._engine import lookahead, slow_access, slow_weights, traits
from .._engine.lookahead_slots import SLOW, STARTED, TOUCHED
from .._engine.parameters import Parameter
from .._engine.routing import Router
from .._engine.slots import SlotSpec
from .._engine.slow_weights import SlowWeights
from .._engine.step import Share
from . import addons, rates
from .base import refuse_if_all_missing, register, unconverted
from .rule_optimizer import RuleOptimizer
from .stacking import Stackable
from .wrapper import chains


def _rules_in(optimizer: Any) -> Iterator[RuleOptimizer]:
    """Also those in Keras's own MultiOptimizer."""
    for *_, innermost in chains(optimizer):
        if isinstance(innermost, RuleOptimizer):
            yield innermost
        for part in getattr(innermost, "optimizers", ()):
            yield from _rules_in(part)


@register
class Lookahead(Stackable):
    """Lookahead (Zhang et al., 2019) around any Keras optimizer.

    After every `sync_period` updates of the inner optimizer:

        slow += slow_step_size * (w - slow)
        w = slow

    `slow` starts as a variable's value just before its first update. The inner optimizer's
    settings, such as `learning_rate`, can be read and set on this object.

    >>> optimizer = Lookahead(keras.optimizers.SGD(0.1), sync_period=5)

    Args:
        optimizer: The inner optimizer, or Keras's name for one.
        sync_period: The number of updates from one sync to the next.
        slow_step_size: How far the slow weights move towards the fast ones, from 0 to 1.
        fused: As for the rules. None follows the innermost optimizer if that is one of them.
        name: The optimizer's name.
    """

    # Whether a Lookahead around this one changes rows that no gradient has listed.
    _synced_from_outside = False

    def __init__(
        self,
        optimizer: Any,
        *,
        sync_period: int = 6,
        slow_step_size: float = 0.5,
        fused: bool | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs:
            raise ValueError(
                f"Lookahead does not take {sorted(kwargs)}. "
                "Clipping and Keras's other settings belong on the inner optimizer."
            )
        if isinstance(optimizer, str | dict):
            optimizer = keras.optimizers.get(optimizer)
        if not isinstance(optimizer, keras.optimizers.Optimizer):
            raise TypeError(f"`optimizer` must be a Keras 3 optimizer, but is {optimizer!r}.")
        super().__init__(learning_rate=rates.placeholder, name=name)
        self.inner_optimizer = optimizer
        self._start_wrapping("Lookahead")
        self._own_router = Router(None)
        self.sync_period = sync_period
        self.slow_step_size = slow_step_size
        self.fused = fused
        for inner in self._inner_optimizers():
            if isinstance(inner, Lookahead):
                inner._synced_from_outside = True
        self._start_forwarding()

    def _check_of(self, name: str) -> _arguments.Check | None:
        return slow_weights.SETTINGS.get(name)

    def _take_effect(self, name: str) -> None:
        if name == "fused":
            self._own_router.fused = self.fused

    def _slots(self, parameter: Parameter) -> Iterable[SlotSpec]:
        if parameter.overwritten:
            return
        yield from (SLOW, STARTED)
        for rule in self._rules_inside():
            updated = rule._parameters.by_key.get(parameter.key)
            if updated and updated.lazy and parameter.shape.rank > 0:
                yield TOUCHED

    def scale_loss(self, loss: Any) -> Any:
        return self.inner_optimizer.scale_loss(loss)

    @unconverted
    def apply(self, grads: Sequence[Any], trainable_variables: Iterable[Any] | None = None) -> None:
        """Makes one step of the inner optimizer, and syncs if it is time."""
        if len(grads) == 0:
            return
        if self._steps_with_rule:
            self._apply(grads, trainable_variables)
        else:
            self._apply_around_other(grads, trainable_variables)

    def _innermost_rules(self) -> list[RuleOptimizer]:
        return [rule for *_, rule in chains(self) if isinstance(rule, RuleOptimizer)]

    def _round_as_the_rules_do(self) -> None:
        """Call before a sync. A rule's `stochastic_rounding` can be assigned at any time."""
        for rule in self._innermost_rules():
            traits.round_alike(self._parameters.by_key, rule._parameters.by_key)

    def _slow_weights(self, inside: Router | None, by_rows: bool = False) -> SlowWeights:
        """`inside` is the router of the rule inside, if that is one of ours."""
        router = inside if inside and self.fused in (None, inside.fused) else self._own_router
        return SlowWeights(
            self._parameters.by_key, self.sync_period, self.slow_step_size, router, by_rows
        )

    def _all_slow_weights(self) -> SlowWeights:
        self._round_as_the_rules_do()
        innermost = chains(self)[0][-1]
        ours = isinstance(innermost, RuleOptimizer)
        return self._slow_weights(innermost._router if ours else None)

    def _shares(self, grads: Sequence[Any], variables: Iterable[Any] | None) -> list[Share]:
        self._begin_step()
        variables = self._resolve(variables)
        for variable in variables:
            self._find(variable)
        shares = self.inner_optimizer._shares(grads, variables)
        self._round_as_the_rules_do()
        for share in shares:
            overwrites = share.step.average and share.step.average.overwrite_frequency
            by_rows = not (self._synced_from_outside or overwrites)
            share.wrap(slow_weights=self._slow_weights(share.step.router, by_rows))
        return shares

    def _apply_around_other(self, grads: Sequence[Any], variables: Iterable[Any] | None) -> None:
        self._begin_step()
        refuse_if_all_missing(grads)
        variables = self._resolve(variables)
        gradients = self._pair_up(grads, variables)
        lookahead.around(
            self._all_slow_weights(),
            gradients,
            lambda: self.iterations,
            lambda: self.inner_optimizer.apply(grads, variables),
            [rule._step(rule.iterations) for rule in self._innermost_rules()],
            [average for rule in _rules_in(self) if (average := rule._moving_average())],
        )

    def finalize_variable_values(self, var_list: Iterable[Any]) -> None:
        var_list = list(var_list)
        super().finalize_variable_values(var_list)
        if self.built and any(rule.use_ema for rule in _rules_in(self)):
            slow_access.touch_all_rows(map(self._find, self._resolve(var_list)))

    def _loaded_slow_weights(self) -> SlowWeights:
        if not self.built and int(tf.convert_to_tensor(self.iterations)) > 0:
            raise ValueError("The slow weights wait for their variables: call `build` first.")
        for rule in _rules_in(self):  # The weights are about to be assigned.
            rule._catch_up_averages()
        return self._all_slow_weights()

    def sync(self) -> None:
        """Syncs every variable now. The regular syncs keep their steps."""
        slow_access.sync_now(self._loaded_slow_weights(), self.iterations)

    def use_slow_weights(self) -> contextlib.AbstractContextManager[None]:
        """A block in which the variables hold the slow weights, to evaluate or to export.

        It keeps a copy of the fast weights, so training then goes on unchanged.

        >>> with optimizer.use_slow_weights():
        ...     model.evaluate(x, y)
        """
        return slow_access.in_place_of_fast(self._loaded_slow_weights(), lambda: self.iterations)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "optimizer": keras.optimizers.serialize(self.inner_optimizer),
            "sync_period": self.sync_period,
            "slow_step_size": self.slow_step_size,
            "fused": self.fused,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Lookahead":
        config = dict(config)
        inner = dict(addons.inner_config(config.pop("optimizer")))  # Keras may edit it.
        return cls(keras.optimizers.deserialize(inner, custom_objects), **config)
