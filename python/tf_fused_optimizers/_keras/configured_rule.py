"""A rule's settings in Keras 3: how they are given, the state they call for, and the config."""

import dataclasses
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import keras
import tensorflow as tf

from .. import _arguments, _settings
from .._engine import accumulation, averaging, exclusions, schedules, traits
from .._engine.parameters import Parameter
from .._engine.routing import Router
from .._engine.slots import SlotSpec
from .._engine.upkeep_slots import CLOCK, STAMPS
from . import addons, internals, rates, settings
from .base import BaseOptimizer

_METHOD_EXCLUSIONS = "weight_decay_method_exclusions"


class ConfiguredRule(_settings.OfRule, BaseOptimizer):
    """All of a `RuleOptimizer` that comes before a step."""

    _decay_patterns: list[str] | None = None
    _under_keras_loss_scale = False

    def __init__(
        self,
        learning_rate: Any,
        *,
        exclude_from_weight_decay: _arguments.Patterns = None,
        lazy: bool = False,
        fused: bool | None = None,
        learning_rate_multipliers: _arguments.Factors = None,
        stochastic_rounding: bool | None = None,
        state_dtype: str | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs = {
            **addons.honoured(kwargs),
            "lazy": lazy,
            "fused": fused,
            "learning_rate_multipliers": learning_rate_multipliers,
            "stochastic_rounding": stochastic_rounding,
            "state_dtype": state_dtype,
        }
        # These are assigned once our checks are in place. Keras's constructor gets the rest.
        names = [name for name in (*self._rule.arguments, *settings.COMMON) if name in kwargs]
        given = {"weight_decay": None} | {name: kwargs.pop(name) for name in names}
        given["exclude_from_weight_decay"] = exclude_from_weight_decay
        super().__init__(learning_rate=rates.placeholder, **kwargs)
        self._start_state(self._rule.kind)
        self._store_scalar("step", internals.counter(self))
        self._method_exclusions = exclusions.MethodExclusions()
        self._router = Router(None)
        self.learning_rate = learning_rate
        for name, value in given.items():
            setattr(self, name, value)
        self._under_keras_loss_scale = False

    # Assigning a setting.

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "exclude_from_weight_decay":  # Reading it gives Keras's method.
            self._set_decay_patterns(_arguments.patterns(name, value))
            return
        super().__setattr__(name, value)
        # This is the one trace that Keras's LossScaleOptimizer leaves on what it wraps.
        if name == "loss_scale_factor":
            self._under_keras_loss_scale = value is None

    def _check_of(self, name: str) -> _arguments.Check | None:
        if "_router" not in vars(self):  # Keras is still setting its defaults.
            return None
        own = self._rule.arguments.get(name)
        return settings.COMMON.get(name) if own is None else _settings.or_variable(own)

    def _refuse_misfit(self, name: str) -> None:
        settings.refuse_conflicts(self)
        for parameter in self._parameters.by_key.values():
            if name in self._rule.arguments or name == "state_dtype":
                if parameter.updatable and not parameter.overwritten:
                    _settings.refuse_other_slots(self._rule, self._rule_settings(), name, parameter)
            elif parameter.updatable:
                asked = dataclasses.replace(parameter, lazy=self.lazy)
                _settings.refuse_unless_held(name, self._feature_slots(asked), parameter)

    def _take_effect(self, name: str) -> None:
        value = getattr(self, name)
        if _settings.is_variable(value):
            self._store_scalar(name, value)
        else:
            self._stored.scalars.pop(name, None)
        if name == "gradient_accumulation_steps" and not self.built:
            self._keep_micro_counter(wanted=value is not None)
        super()._take_effect(name)

    def _keep_micro_counter(self, wanted: bool) -> None:
        counter = next((v for v in internals.own_variables(self) if v.name == "micro_step"), None)
        if wanted and counter is None:
            with internals.strategy(self).scope():
                self._add_scalar("micro_step", 0, "int64")
        elif counter is not None and not wanted:
            internals.drop_own_variable(self, counter)
            del self._stored.scalars["micro_step"]

    def _set_decay_patterns(self, patterns: list[str] | None) -> None:
        if patterns != self._decay_patterns:
            self._decay_patterns = patterns
            super()._take_effect("exclude_from_weight_decay")
            self._warn_if_traced("exclude_from_weight_decay")

    # The count and the rate.

    @property
    def iterations(self) -> keras.Variable:
        """The number of updates made. Skipped steps and micro-batches do not count."""
        return internals.counter(self)

    @property
    def learning_rate(self) -> Any:
        """The variable that holds the rate, or a schedule's value for the next update."""
        return self._reported_rate()

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        self._set_rate(rate)

    def _reported_rate(self) -> Any:
        return schedules.evaluate(internals.given_rate(self), internals.counter(self))

    def _set_rate(self, rate: Any) -> None:
        current = internals.given_rate(self)
        has_variable = isinstance(current, keras.Variable)
        if not (has_variable and tf.is_tensor(rate)):
            rate = rates.check(rate)
        elif tf.executing_eagerly() and not self.built:  # Later, this would wait for the device.
            rates.check(tf.convert_to_tensor(rate))
        if callable(rate):
            internals.give_rate(self, rate)
            if has_variable:
                internals.drop_own_variable(self, current)
                del self._stored.scalars["learning_rate"]
            if rate is not current:
                self._warn_if_traced("learning_rate")
        elif has_variable:
            current.assign(rate)
        elif current is rates.placeholder:
            dtype = "float64" if keras.config.floatx() == "float64" else "float32"
            internals.give_rate(self, self._add_scalar("learning_rate", rate, dtype))
        else:
            raise TypeError(
                "This optimizer's learning rate follows a schedule, so it cannot be set to a "
                "number. Construct the optimizer with a number instead."
            )

    # The traits and the slots of each variable.

    def exclude_from_weight_decay(
        self, var_list: Iterable[Any] | None = None, var_names: _arguments.Patterns = None
    ) -> None:
        """Excludes these variables, and those whose `name` matches, on top of the argument."""
        if self.built:
            raise ValueError("Call `exclude_from_weight_decay` before the optimizer is built.")
        listed = [self._describe(variable) for variable in var_list or []]
        self._method_exclusions = exclusions.MethodExclusions(
            names=_arguments.patterns("var_names", var_names) or [],
            paths=[parameter.path for parameter in listed],
            keys={parameter.key for parameter in listed},
        )

    def _known_parameters(self) -> list[Parameter]:
        return list(self._parameters.by_key.values())

    def _before_build(self, parameters: Sequence[Parameter]) -> None:
        traits.refuse_float64((p for p in parameters if not p.overwritten), self.state_dtype)
        traits.mark_state(parameters, self._rule_settings(), self.state_dtype)
        traits.mark_rates(parameters, self.learning_rate_multipliers)
        traits.mark_rounding(parameters, self.stochastic_rounding)
        self._method_exclusions.bind(parameters)
        self._mark_exclusions(parameters)
        self._mark_lazy(parameters)
        self._keep_average_clock(parameters)

    def _keep_average_clock(self, parameters: Sequence[Parameter]) -> None:
        stamped = [p for p in parameters if p.updatable and STAMPS in self._feature_slots(p)]
        if stamped and CLOCK not in self._stored.scalars:
            with internals.strategy(self).extended.colocate_vars_with(stamped[0].variable):
                self._add_scalar(CLOCK, 0, "float64")

    def _mark_exclusions(self, parameters: Sequence[Parameter]) -> None:
        exemption = self._rule.exemption
        exempt = getattr(self, exemption) if exemption else None
        exclusions.mark(parameters, self._decay_patterns, exemption, exempt)
        for parameter in parameters:
            parameter.decayed &= not self._method_exclusions.covers(parameter)

    def _mark_lazy(self, parameters: Iterable[Parameter]) -> None:
        rule_settings = self._rule_settings()
        for parameter in parameters:
            if not parameter.updatable:
                continue
            wanted = self._rule.slots_for(rule_settings, parameter)
            slots = {*parameter.state, *(slot.name for slot in wanted)}
            parameter.lazy = traits.only_listed_rows_change(
                parameter, self._rule, slots, self.lazy, self.weight_decay
            )
            # A decay that ends after `build` must not call for state that was not made.
            if self.built and any(s.name not in slots for s in self._feature_slots(parameter)):
                parameter.lazy = self.lazy

    def _rule_settings(self) -> SimpleNamespace:
        return self._rule.settings({name: getattr(self, name) for name in self._rule.defaults})

    def _slots(self, parameter: Parameter) -> Iterable[SlotSpec]:
        if not parameter.overwritten:
            yield from self._rule.slots_for(self._rule_settings(), parameter)
        yield from self._feature_slots(parameter)

    def _feature_slots(self, parameter: Parameter) -> Iterable[SlotSpec]:
        if self.use_ema and not parameter.overwritten:
            yield from averaging.slots_for(parameter)
        if self.gradient_accumulation_steps:
            yield from accumulation.slots_for(parameter, self._rule)

    # The config.

    def get_config(self) -> dict[str, Any]:
        names = (*settings.COMMON, *self._rule.arguments)
        config = super().get_config() | settings.encode({n: getattr(self, n) for n in names})
        patterns = self._decay_patterns
        config["exclude_from_weight_decay"] = None if patterns is None else list(patterns)
        if method_exclusions := self._method_exclusions.config():
            config[_METHOD_EXCLUSIONS] = method_exclusions
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        config, method_exclusions = cls._decode(config, custom_objects)
        optimizer = cls(**config)
        optimizer._method_exclusions = method_exclusions
        return optimizer

    @staticmethod
    def _decode(
        config: dict[str, Any], custom_objects: Any
    ) -> tuple[dict[str, Any], exclusions.MethodExclusions]:
        """Splits a config into the constructor's arguments and the rest."""
        config = settings.decode(addons.rule_config(config), custom_objects)
        return config, exclusions.MethodExclusions(**config.pop(_METHOD_EXCLUSIONS, {}))
