"""Settings that are checked and take effect in one place, given as arguments or assigned."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from . import _arguments
from ._engine import traits
from ._engine.parameters import Parameter
from ._engine.routing import Router
from ._engine.rule import Rule
from ._engine.slots import SlotSpec

CLIPPING = ("clipnorm", "global_clipnorm", "clipvalue")
_UNSET = object()


class Checked:
    """A mixin for an optimizer of either Keras. Its constructor assigns its arguments."""

    # Whether a graph holds the settings that are not variables.
    _traced = False

    def _check_of(self, name: str) -> _arguments.Check | None:
        """None for an attribute that is no setting."""
        return None

    def _refuse_misfit(self, name: str) -> None:
        """Raises if the new value does not go with the other settings or the state."""

    def _take_effect(self, name: str) -> None:
        """Does what the new value calls for, beyond being read by the next step."""

    def _note_step(self) -> None:
        if not tf.executing_eagerly():
            self._traced = True

    def __setattr__(self, name: str, value: Any) -> None:
        check = self._check_of(name)
        if check is None:
            super().__setattr__(name, value)
            return
        old, new = getattr(self, name, _UNSET), check(name, value)
        # Past Keras's tracking, which would take a variable for one that the optimizer made.
        object.__setattr__(self, name, new)
        if _same(old, new):
            return
        try:
            self._refuse_misfit(name)
        except ValueError:
            object.__setattr__(self, name, old)
            raise
        self._take_effect(name)
        self._warn_if_traced(name)

    def _warn_if_traced(self, name: str) -> None:
        if self._traced and tf.executing_eagerly():
            warnings.warn(
                f"A step that has been traced keeps the old `{name}`. Call `compile` again, or "
                "make a new `tf.function`. A traced step follows a setting that is a variable.",
                stacklevel=3,
            )


class OfRule(Checked):
    """A mixin for a rule's class. It keeps the traits of the variables true to the settings."""

    _rule: ClassVar[Rule]
    _router: Router

    def _known_parameters(self) -> list[Parameter]:
        """Those that the optimizer has been built for so far."""
        raise NotImplementedError

    def _mark_exclusions(self, parameters: Sequence[Parameter]) -> None:
        raise NotImplementedError

    def _mark_lazy(self, parameters: Iterable[Parameter]) -> None:
        raise NotImplementedError

    def _take_effect(self, name: str) -> None:
        if name == "fused":
            self._router.fused = getattr(self, name)
        parameters = self._known_parameters()
        if not parameters:
            return
        if name in ("exclude_from_weight_decay", self._rule.exemption):
            self._mark_exclusions(parameters)
        elif name == "learning_rate_multipliers":
            traits.mark_rates(parameters, getattr(self, name))
        elif name == "stochastic_rounding":
            traits.mark_rounding(parameters, getattr(self, name))
        self._mark_lazy(parameters)


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):  # The first match wins, so order counts.
        return list(old.items()) == list(new.items())
    return old is new or (not (tf.is_tensor(old) or tf.is_tensor(new)) and old == new)


def is_variable(value: Any) -> bool:
    return tf.is_tensor(value) and hasattr(value, "assign")


def or_variable(check: _arguments.Check) -> _arguments.Check:
    """Lets a real number also be a variable, or a tensor of the function being traced."""
    if not isinstance(check, _arguments.Interval):
        return check

    def checked(name: str, value: Any) -> Any:
        if not (is_variable(value) or tf.is_symbolic_tensor(value)):
            return check(name, value)
        dtype = tf.as_dtype(value.dtype)
        if not (dtype.is_floating and tf.TensorShape([]).is_compatible_with(value.shape)):
            raise TypeError(
                f"`{name}` must be a floating-point scalar, but is {dtype.name} with shape "
                f"{value.shape}."
            )
        if tf.executing_eagerly():
            check(name, float(value.numpy()))
        return value

    return checked


def refuse_unless_held(name: str, wanted: Iterable[SlotSpec], parameter: Parameter) -> None:
    needed = (slot.name for slot in wanted if not slot.dispensable)
    if missing := [slot for slot in needed if slot not in parameter.state]:
        raise _too_late(name, f"it needs the state `{missing[0]}`, which was not made")


def refuse_other_slots(rule: Rule, settings: Any, name: str, parameter: Parameter) -> None:
    """Refuses a new value of a setting that calls for other state than it has."""
    if name in ("rowwise", "state_dtype", *rule.starts.values()):
        raise _too_late(name, "the state has been made with the old one")
    wanted = rule.slots_for(settings, parameter)
    refuse_unless_held(name, wanted, parameter)
    # The op uses every slot that it is given, so an argument that it is not told cannot drop one.
    if name not in rule.op_arguments(settings):
        for slot in rule.slots:
            if slot.name in parameter.state and all(slot.name != s.name for s in wanted):
                raise _too_late(
                    name, f"the state `{slot.name}` has been made and would stay in use"
                )


def _too_late(name: str, reason: str) -> ValueError:
    return ValueError(
        f"`{name}` cannot take this value once the optimizer is built: {reason}. Set it before "
        "the first step, or make a new optimizer."
    )
