"""Lookahead and Ranger for Keras 2."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import tensorflow as tf

from .._engine import lookahead, slow_access, stepping, traits
from .._engine.conditioning import Clipping
from .._engine.lookahead_slots import SLOW, TOUCHED
from .._engine.parameters import Gradient
from .._engine.slots import Start
from .._engine.slow_weights import SETTINGS, SlowWeights
from .._engine.step import Wrapping
from ._base import register
from ._rule_optimizer import RuleOptimizer
from ._rules import RectifiedAdam
from ._wrapper import Wrapper, apply_summed, is_plain_rule, next_steps


@register
class Lookahead(Wrapper):
    """`tfo.Lookahead` with the arguments of Addons, around any of Keras 2's legacy optimizers.

    As in Addons, a slow weight is copied from its variable when its slot is made.
    """

    _kind = "Lookahead"
    _inner_name = "lh_base_optimizer"
    _copy = dataclasses.replace(SLOW, start=Start.WEIGHTS)
    _checks = SETTINGS
    # Whether a Lookahead around this one changes rows that no gradient has listed.
    _synced_from_outside = False

    def __init__(
        self,
        optimizer: Any,
        sync_period: int = 6,
        slow_step_size: Any = 0.5,
        name: str = "Lookahead",
        *,
        fused: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(optimizer, name, fused, **kwargs)
        self.sync_period = sync_period
        self.slow_step_size = slow_step_size
        for inner in self._ours_inside():
            if isinstance(inner, Lookahead):
                inner._synced_from_outside = True

    def _create_slots(self, var_list: Iterable[tf.Variable]) -> None:
        inner = self._optimizer
        for parameter in self._new_parameters(var_list):
            lazy = isinstance(inner, RuleOptimizer) and inner._parameters[parameter.key].lazy
            self._add_state(parameter, self._copy)
            # The marks are not stored, so they need a slot whose restoring we hear of.
            if lazy and parameter.shape.rank > 0 and parameter.dtype == parameter.state_dtype:
                self._add_beside(parameter, TOUCHED)

    def _unstored(self) -> list[tf.Variable]:
        return [p.state[TOUCHED.name] for p in self._parameters.values() if TOUCHED.name in p.state]

    def _note_assigned(self, keys: Iterable[Hashable]) -> None:
        slow_access.touch_all_rows(self._parameters[k] for k in keys if k in self._parameters)

    def _slow_weights(self, by_rows: bool = False) -> SlowWeights:
        if rule := self._innermost_rule():
            traits.round_alike(self._parameters, rule._parameters)
        router = self._chosen_router()
        return SlowWeights(self._parameters, self.sync_period, self.slow_step_size, router, by_rows)

    def _update(self, gradients: Sequence[Gradient], clipping: Clipping) -> None:
        self._copy_new_variables()
        inner = self._optimizer
        if is_plain_rule(inner):
            wrapping = Wrapping(self._slow_weights(by_rows=not self._synced_from_outside))
            stepping.run([inner._share_in_wrapper(gradients, clipping, wrapping)])
        else:
            clipped = self._clipped(gradients, clipping)
            lookahead.around(
                self._slow_weights(),
                gradients,
                lambda: self.iterations,
                lambda: apply_summed(inner, clipped),
                next_steps(inner),
            )

    def _loaded_slow_weights(self) -> SlowWeights:
        return dataclasses.replace(self._slow_weights(), parameters=self._copied())

    def sync(self) -> None:
        """Syncs every variable now. The regular syncs keep their steps."""
        slow_access.sync_now(self._loaded_slow_weights(), self.iterations)

    def use_slow_weights(self) -> contextlib.AbstractContextManager[None]:
        """A block in which the variables hold the slow weights, as for the Keras 3 class."""
        return slow_access.in_place_of_fast(self._loaded_slow_weights(), lambda: self.iterations)


@register
class Ranger(Lookahead):
    """Lookahead around RectifiedAdam, with the arguments of `tfo.Ranger`."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        *,
        sync_period: int = 6,
        slow_step_size: float = 0.5,
        name: str = "Ranger",
        **kwargs: Any,
    ) -> None:
        inner = RectifiedAdam(learning_rate, **kwargs)
        super().__init__(inner, sync_period, slow_step_size, name, fused=inner.fused)

    def _take_effect(self, name: str) -> None:
        super()._take_effect(name)
        if name == "fused" and "_optimizer" in vars(self):
            self._optimizer.fused = self.fused

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["optimizer"]
        return {**self._optimizer.get_config(), **config}
