"""How wrappers combine: whose setting is whose, and who makes the step."""

from typing import Any

import keras

from .. import _hooks, _settings
from . import hooks, internals, settings
from .wrapper import Wrapper

# These are methods of a wrapper or private, and yet the inner optimizer's.
_ALWAYS_INNER = ("exclude_from_weight_decay", internals.AVERAGES)


class Stackable(_settings.Checked, Wrapper):
    """A wrapper through which the inner optimizer's settings can be read and set."""

    _forwards = False
    _under_loss_scale = False

    def _start_forwarding(self) -> None:
        """Call last in the constructor. Keras gives every optimizer settings that it never uses."""
        for name in settings.KERAS:
            del self.__dict__[name]
        self._forwards = True

    def _belongs_to_inner(self, name: str) -> bool:
        own = name.startswith("_") or name in vars(self) or hasattr(type(self), name)
        if not self._forwards or (own and name not in _ALWAYS_INNER):
            return False
        return any(hasattr(inner, name) for inner in self._inner_optimizers())

    def __getattr__(self, name: str) -> Any:
        if self._belongs_to_inner(name):
            return getattr(self.inner_optimizer, name)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._belongs_to_inner(name):
            super().__setattr__(name, value)
            return
        if name == "loss_scale_factor":
            if value is not None and self._loss_scalers():
                raise ValueError("`loss_scale_factor` cannot be set on a LossScaleOptimizer.")
            # This is the one trace that a LossScaleOptimizer leaves on what it wraps.
            self._under_loss_scale = value is None
        setattr(self.inner_optimizer, name, value)

    def _loss_scalers(self) -> list[keras.optimizers.Optimizer]:
        stack = (self, *self._inner_optimizers())
        return [o for o in stack if isinstance(o, keras.optimizers.LossScaleOptimizer)]

    @property
    def _steps_with_rule(self) -> bool:
        """Whether one step of the rule inside does it all. That passes by each inner `apply`."""
        overrides = (_hooks.overridden(inner, ["apply"]) for inner in self._inner_optimizers())
        return bool(self._rules_inside()) and not any(overrides)

    def _begin_step(self) -> None:
        """Refuses here and not in the constructor, so that a file of such a stack still loads."""
        hooks.refuse_uncalled(self)
        scalers = len(self._loss_scalers())
        if scalers > 1 or (scalers == 1 and self._under_loss_scale):
            raise ValueError(
                "The gradients would be unscaled twice. Use one LossScaleOptimizer, as the "
                "outermost wrapper: `tfo.LossScaleOptimizer(tfo.Lookahead(optimizer))`. Under "
                "`mixed_float16`, `compile` adds one around any other optimizer."
            )
        self._note_step()
