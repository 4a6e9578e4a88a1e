"""The base class of the rules: Keras 2's hyperparameters over the engine's step."""

import dataclasses
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
import tf_keras

from .. import _arguments, _settings
from .._engine import exclusions, graph, stepping, target, traits
from .._engine.conditioning import Clipping
from .._engine.parameters import Gradient, Parameter
from .._engine.portable import rows
from .._engine.routing import Router
from .._engine.rule import Rule
from .._engine.slots import SlotSpec
from .._engine.step import Share, Step, Wrapping
from ._base import LegacyOptimizer, as_pairs, can_be_slot, describe, key_of
from ._configs import deserialize

Schedule = tf_keras.optimizers.schedules.LearningRateSchedule

_COMMON: dict[str, _arguments.Check] = {
    "weight_decay": lambda name, value: _arguments.non_negative(
        name, 0 if value is None else value
    ),
    "exclude_from_weight_decay": _arguments.patterns,
    **traits.SETTINGS,
    "lazy": _arguments.flag,
    "fused": _arguments.optional_flag,
}


class RuleOptimizer(_settings.OfRule, LegacyOptimizer):
    """A subclass gives its `_rule`, and passes that rule's arguments. They become attributes."""

    _rule: ClassVar[Rule]
    exclude_from_weight_decay: Any
    learning_rate_multipliers: dict[str, float] | None
    stochastic_rounding: bool | None
    state_dtype: str | None
    # The arguments that Addons holds in variables, which may change and are in its checkpoints.
    _hyper_names: ClassVar[tuple[str, ...]] = ("weight_decay",)

    def __init__(
        self,
        learning_rate: Any,
        name: str,
        *,
        weight_decay: Any = 0.0,
        exclude_from_weight_decay: _arguments.Patterns = None,
        lazy: bool = False,
        fused: bool | None = None,
        **kwargs: Any,
    ) -> None:
        own = {name: kwargs.pop(name, self._rule.defaults[name]) for name in self._rule.arguments}
        own |= {name: kwargs.pop(name, None) for name in traits.SETTINGS}
        own["weight_decay"] = weight_decay
        learning_rate = kwargs.pop("lr", learning_rate)
        super().__init__(name, **kwargs)
        self._given: dict[str, float] = {}
        self._router = Router(None)
        self._set_hyper("learning_rate", learning_rate)
        self._set_hyper("decay", self._initial_decay)
        for name, value in own.items():
            setattr(self, name, value)
        self.exclude_from_weight_decay = exclude_from_weight_decay
        self.lazy = lazy
        self.fused = fused

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._hyper_names or self._becomes_hyper(name, value):
            self._set_hyper(name, value)
            return
        if value is None and name in self._rule.arguments and name in self._hyper:
            self._rule.arguments[name](name, value)
            del self._hyper[name]
        super().__setattr__(name, value)

    def _becomes_hyper(self, name: str, value: Any) -> bool:
        """Whether a setting that is otherwise a fixed number is given one that can change."""
        if name == "weight_decay":
            return _settings.is_variable(value) or callable(value) or isinstance(value, dict)
        is_real = isinstance(self._rule.arguments.get(name), _arguments.Interval)
        return is_real and _settings.is_variable(value)

    def _check_of(self, name: str) -> _arguments.Check | None:
        if name in vars(self).get("_hyper", ()):  # Keras passes those to `_set_hyper`.
            return None
        return self._rule.arguments.get(name) or _COMMON.get(name) or super()._check_of(name)

    def _refuse_misfit(self, name: str) -> None:
        super()._refuse_misfit(name)
        if name in self._rule.arguments or name == "state_dtype":
            self._refuse_other_slots(self._rule_settings(), name)

    def _rule_settings(self, **changed: Any) -> SimpleNamespace:
        return self._rule.settings({**self._hyper, **vars(self), **changed})

    def _refuse_other_slots(self, settings: Any, name: str) -> None:
        for parameter in self._parameters.values():
            _settings.refuse_other_slots(self._rule, settings, name, parameter)

    def _known_parameters(self) -> list[Parameter]:
        # Keras's constructor assigns the clipping before ours has run.
        return list(vars(self).get("_parameters", {}).values())

    def _set_hyper(self, name: str, value: Any) -> None:
        value, old = self._checked_hyper(name, value), self._hyper.get(name)
        if name == "decay":  # Keras reads this copy.
            self._initial_decay = _arguments.non_negative(name, value)
        elif name in self._rule.arguments and name in vars(self):
            self._refuse_other_slots(self._rule_settings(**{name: value}), name)
        self.__dict__.pop(name, None)
        if _settings.is_variable(value) and name != "learning_rate":
            # Keras would only copy its value, into the variable that traced steps read.
            if self._traced and _settings.is_variable(old):
                old.assign(tf.cast(value, old.dtype))
            self._hyper.pop(name, None)
        elif callable(value):
            self._hyper.pop(name, None)
        super()._set_hyper(name, value)
        if name == "weight_decay":
            self._mark_lazy(self._parameters.values())
        if self._hyper[name] is not old or name == "decay":
            self._warn_if_traced(name)

    def _checked_hyper(self, name: str, value: Any) -> Any:
        if isinstance(value, dict):
            value = deserialize(tf_keras.optimizers.schedules, value)
        if _arguments.is_schedule(name, value, Schedule, "tf_keras") or callable(value):
            return value
        check = self._rule.arguments.get(name) or _COMMON.get(name, _arguments.non_negative)
        if not tf.is_tensor(value):
            value = self._given[name] = float(check(name, value))
        elif tf.executing_eagerly():
            check(name, tf.convert_to_tensor(value))
        return value

    def _kinds(self) -> tuple[str, str | None]:
        return self._rule.kind, self._rule.kind

    def _rates(self) -> tuple[float, float] | None:
        rate = self._hyper["learning_rate"]
        if callable(rate):
            return None
        now = float(rate.numpy() if tf.is_tensor(rate) else rate)
        return now, self._given.get("learning_rate", now)

    def _wide_hyper(self, name: str, updates: tf.Tensor) -> tf.Tensor:
        value = self._hyper[name]
        if isinstance(value, Schedule):
            # Keras 2 gives the rate's schedule a float, and Addons the decay's an integer.
            value = value(tf.cast(updates, tf.float32) if name == "learning_rate" else updates)
        elif callable(value):
            value = value()
        value = tf.reshape(graph.wide(value), [])
        given = self._given.get(name)
        if name == "learning_rate" or given is None or float(np.float32(given)) == given:
            return value
        # The variable is float32, as in Addons' files. While it stands, use what it was made from.
        return tf.where(value == float(np.float32(given)), graph.wide(given), value)

    def _mark_exclusions(self, parameters: Sequence[Parameter]) -> None:
        exemption = self._rule.exemption
        exempt = getattr(self, exemption) if exemption else None
        # One optimizer may be given its variables in parts, so a pattern need not match here.
        exclusions.mark(
            parameters,
            self.exclude_from_weight_decay,
            exemption,
            exempt,
            warn=len(parameters) == len(self._parameters),
        )

    def _mark_lazy(self, parameters: Iterable[Parameter]) -> None:
        for parameter in parameters:
            decay = (vars(self) | self._hyper)["weight_decay"]
            parameter.lazy = traits.only_listed_rows_change(
                parameter, self._rule, parameter.state, self.lazy, decay
            )

    def _wanted_slots(
        self, parameters: Sequence[Parameter], warn: bool
    ) -> list[dict[str, SlotSpec]]:
        settings = self._rule_settings()
        traits.mark_state(parameters, settings, self.state_dtype, warn)
        return [
            {slot.name: slot for slot in self._rule.slots_for(settings, parameter)}
            for parameter in parameters
        ]

    def _goes_by_position(self, variable: tf.Variable, name: str) -> bool:
        parameter = self._parameters.get(key_of(variable)) or describe(variable)
        spec = self._wanted_slots([parameter], warn=False)[0].get(name)
        return spec is not None and not can_be_slot(parameter, spec)

    def _create_slots(self, var_list: Sequence[tf.Variable]) -> None:
        if self.state_dtype is not None:
            new = (describe(v) for v in var_list if key_of(v) not in self._parameters)
            traits.refuse_float64(new, self.state_dtype)
        parameters = self._new_parameters(var_list)
        first_part = len(parameters) == len(self._parameters)
        self._mark_exclusions(parameters)
        traits.mark_rates(parameters, self.learning_rate_multipliers, warn=first_part)
        traits.mark_rounding(parameters, self.stochastic_rounding)
        wanted = self._wanted_slots(parameters, warn=first_part)
        for slot in self._rule.slots:  # Addons' order of `weights`.
            for parameter, own in zip(parameters, wanted, strict=True):
                if slot.name in own:
                    self._add_state(parameter, own[slot.name])
        self._mark_lazy(parameters)
        if self._rule.uses_norms and any(
            hasattr(p.variable, "_sharded_container") for p in parameters
        ):
            self._router.warn_once(
                f"{self._rule.kind} takes its norms and means over each shard of a sharded "
                "variable, and not over the whole of it."
            )

    def _step(self, updates: tf.Tensor, clipping: Clipping, wrapping: Wrapping) -> Step:
        """`updates` is the number made before this one."""
        names = [name for name in self._hyper if name not in ("learning_rate", "decay")]
        hypers = {name: self._wide_hyper(name, updates) for name in names}
        rate = self._wide_hyper("learning_rate", updates)
        if self._initial_decay:
            rate /= 1 + self._initial_decay * graph.wide(updates)
        return Step(
            rule=self._rule,
            arguments=self._rule.op_arguments(self._rule_settings(**hypers)),
            router=self._router,
            counter=self.iterations,
            learning_rate=rate,
            weight_decay=(vars(self) | hypers)["weight_decay"],
            lazy=self.lazy,
            clipping=clipping,
            wrapping=wrapping,
        )

    def _update(self, gradients: Sequence[Gradient], clipping: Clipping) -> None:
        stepping.run([self._share(gradients, clipping, Wrapping())])

    def _share_in_wrapper(
        self, gradients: Sequence[Gradient], clipping: Clipping, wrapping: Wrapping
    ) -> Share:
        """In place of `apply_gradients`. A wrapper's `clipping` replaces this optimizer's."""
        self._begin_step()
        pairs, own_clipping = self._transformed(as_pairs(gradients))
        clips = any(vars(clipping).values())
        return self._share(self._pair_up(pairs), clipping if clips else own_clipping, wrapping)

    def _share(
        self, gradients: Sequence[Gradient], clipping: Clipping, wrapping: Wrapping
    ) -> Share:
        if clipping.clipvalue and (clipping.clipnorm or clipping.global_clipnorm):
            # Keras 2 takes the norm of the clipped values. The op clips values last.
            gradients = [_clip_values(gradient, clipping.clipvalue) for gradient in gradients]
            clipping = dataclasses.replace(clipping, clipvalue=None)
        return Share(self._step(graph.read(self.iterations), clipping, wrapping), gradients)

    def effective_learning_rate(self, variable: tf.Variable) -> tf.Tensor:
        """The step size in force for `variable`, as the Keras 3 class gives it."""
        if key_of(variable) not in self._parameters:
            raise ValueError(f"This optimizer has not updated '{variable.name}' yet.")
        last = tf.maximum(tf.convert_to_tensor(self.iterations) - 1, 0)
        step = self._step(last, Clipping(), Wrapping())
        return step.effective_rate(self._parameters[key_of(variable)])

    def _serialize_hyperparameter(self, name: str) -> Any:
        value = super()._serialize_hyperparameter(name)
        if isinstance(value, dict):
            return value
        value = float(value)
        given = self._given.get(name)
        return given if given is not None and np.float32(given) == np.float32(value) else value

    def get_config(self) -> dict[str, Any]:
        names = (*self._rule.arguments, "weight_decay", *traits.SETTINGS)
        fixed = [name for name in names if name not in self._hyper]
        return {
            **super().get_config(),
            **{name: self._serialize_hyperparameter(name) for name in self._hyper},
            **{name: getattr(self, name) for name in fixed},
            "exclude_from_weight_decay": self.exclude_from_weight_decay,
            "lazy": self.lazy,
            "fused": self.fused,
        }


def _clip_values(gradient: Gradient, limit: float) -> Gradient:
    parameter, values, indices = gradient
    if indices is not None and target.device_type(parameter.variable.device) != "CPU":
        # The host would wait for the size of `tf.unique`. Padding adds zeros to the first row.
        summed = rows.sum_repeats(gradient)
        values, indices = summed.values, tf.where(summed.valid, summed.ids, summed.ids[:1])
    elif indices is not None:
        indices, places = tf.unique(indices)
        values = tf.cast(values, parameter.state_dtype)
        values = tf.math.unsorted_segment_sum(values, places, tf.size(indices))
    return Gradient(parameter, tf.cast(graph.clip(values, limit), parameter.dtype), indices)
