"""Several rules, each on its own variables, in one step."""

import types
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from .. import _arguments, _hooks, _settings
from .._engine import exclusions
from .._engine.parameters import Parameter
from .._engine.step import Share
from . import hooks, internals, rates, settings
from .base import register, unconverted
from .lookahead import Lookahead
from .rule_optimizer import RuleOptimizer
from .wrapper import Holder

Part = RuleOptimizer | Lookahead

# In a config, only while the rates cannot tell them.
_RATIOS = "learning_rate_ratios"


@register
class MultiOptimizer(_settings.Checked, internals.OffersAverages, Holder):
    """One optimizer for the variables that a pattern matches, and another for the rest.

    They make one step together: with one loss scale, and so that none changes anything if another
    fails. Each counts every step, also one without a gradient for it.

    >>> optimizer = MultiOptimizer(AdamW(1e-3), {"embeddings": Adagrad(0.1)}, global_clipnorm=1.0)

    `learning_rate` is the default optimizer's. Assigning to it, as Keras's callbacks do, changes
    all rates by the same factor. Other settings are on `default` and on each of `rules`.

    Args:
        default: The optimizer of the variables that no pattern matches. Like the others, it is one
            of this package's rules, or Lookahead around one.
        rules: `{pattern: optimizer}`. A pattern is a regular expression that is searched in a
            variable's path. The first match wins.
        global_clipnorm: The limit on the norm of all gradients together.
        name: The optimizer's name.
    """

    _constructed = False

    def __init__(
        self,
        default: Part,
        rules: Mapping[Any, Part],
        global_clipnorm: float | None = None,
        *,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs:
            raise ValueError(
                f"MultiOptimizer does not take {sorted(kwargs)}. "
                "Keras's other settings belong on the optimizers in it."
            )
        if not isinstance(rules, Mapping):
            raise TypeError(f"`rules` must map patterns to optimizers, but is {rules!r}.")
        super().__init__(learning_rate=float, name=name)
        self._patterns = _arguments.patterns("rules", list(rules)) or []
        # Keras's files and TensorFlow's checkpoints find the parts under these attributes.
        self._names = ["default", *(f"rule_{position}" for position in range(len(rules)))]
        self.default = default
        for attribute, part in zip(self._names[1:], rules.values(), strict=True):
            setattr(self, attribute, part)
        _refuse_unfit_parts(self._labelled_parts())
        self._start_holding("MultiOptimizer")
        self._stored.patterns = list(self._patterns)
        # For the key of each variable, the position of its part.
        self._places: dict[Any, int] = {}
        self._ratios: list[float] | None = None
        self._note_ratios()
        self._constructed = True
        self.global_clipnorm = global_clipnorm
        self._refuse_conflicts()
        self._warn_of_separate_norms()

    # The parts.

    @property
    def rules(self) -> Mapping[str, Part]:
        """The optimizer of each pattern."""
        return types.MappingProxyType(dict(zip(self._patterns, self._parts()[1:], strict=True)))

    def _held(self) -> dict[str, Part]:
        return {name: getattr(self, name) for name in self._names}

    def _parts(self) -> list[Part]:
        """The default is first."""
        return list(self._held().values())

    def _labelled_parts(self) -> list[tuple[str, Part]]:
        labels = ["`default`", *(f"`rules[{pattern!r}]`" for pattern in self._patterns)]
        return list(zip(labels, self._parts(), strict=True))

    def _split(self, parameters: Sequence[Parameter], warn: bool = False) -> list[list[Parameter]]:
        """Those of each part."""
        matches = exclusions.first_matches("rules", self._patterns, parameters, warn)
        split: list[list[Parameter]] = [[] for _ in self._names]
        for parameter, match in zip(parameters, matches, strict=True):
            split[0 if match is None else match + 1].append(parameter)
        return split

    def _before_build(self, parameters: Sequence[Parameter]) -> None:
        split = self._split(parameters, warn=True)
        for inner in self._inner_optimizers():
            inner._stored.among = parameters
        for position, (part, own) in enumerate(zip(self._parts(), split, strict=True)):
            part.build([parameter.owner for parameter in own])
            for parameter in own:
                part._find(parameter.owner)  # It may have been built for others.
                self._places[parameter.key] = position

    # Settings.

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._constructed:
            if name not in ("use_ema", "loss_scale_factor"):  # Keras's defaults.
                super().__setattr__(name, value)
        elif name in (*self._names, "rules"):
            raise AttributeError(f"`{name}` cannot be replaced. Make a new MultiOptimizer.")
        elif name not in ("global_clipnorm", "loss_scale_factor") and self._parts_have(name):
            raise AttributeError(
                f"A MultiOptimizer has no `{name}` of its own. Set it on its `default`, or on one "
                "of its `rules`."
            )
        else:
            super().__setattr__(name, value)

    def _parts_have(self, name: str) -> bool:
        return name == "exclude_from_weight_decay" or any(
            o._check_of(name) for o in self._inner_optimizers()
        )

    def _check_of(self, name: str) -> _arguments.Check | None:
        return settings.KERAS[name] if self._constructed and name == "global_clipnorm" else None

    def _refuse_misfit(self, name: str) -> None:
        self._refuse_conflicts()

    def _refuse_conflicts(self) -> None:
        """A part's setting can be assigned at any time, so each step asks again."""
        for label, part in self._labelled_parts():
            factor = part.loss_scale_factor
            if part is not self.default and not (factor is None or self._is_loss_scale(factor)):
                raise ValueError(
                    f"A MultiOptimizer has one loss scale, but {label} has a `loss_scale_factor` "
                    "of its own. Give it to `default` alone."
                )
            if not self.global_clipnorm:
                continue
            if clipping := [name for name in _settings.CLIPPING if getattr(part, name)]:
                raise ValueError(
                    f"Only one of the MultiOptimizer's `global_clipnorm` and the `{clipping[0]}` "
                    f"of {label} can be set."
                )
            if part.gradient_accumulation_steps != self.default.gradient_accumulation_steps:
                raise ValueError(
                    "`global_clipnorm` needs all gradients in the same update, but `default` and "
                    f"{label} differ in their `gradient_accumulation_steps`."
                )

    def _is_loss_scale(self, factor: Any) -> bool:
        numbers = isinstance(factor, float) and isinstance(self.loss_scale_factor, float)
        return numbers and factor == self.loss_scale_factor

    def _warn_of_separate_norms(self) -> None:
        if sum(bool(part.global_clipnorm) for part in self._parts()) > 1:
            warnings.warn(
                "Each `global_clipnorm` in this MultiOptimizer covers only its own optimizer's "
                "gradients. For one norm over all, give it to the MultiOptimizer instead.",
                stacklevel=3,
            )

    @property
    def loss_scale_factor(self) -> Any:
        """The default optimizer's, which holds for all."""
        return self.default.loss_scale_factor

    @loss_scale_factor.setter
    def loss_scale_factor(self, factor: Any) -> None:
        self.default.loss_scale_factor = factor
        for part in self.rules.values():
            part.loss_scale_factor = None

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        """Keras's method, for every optimizer in this one."""
        names = _arguments.patterns("var_names", var_names)
        split = self._split([self._describe(variable) for variable in var_list or []])
        for part, own in zip(self._parts(), split, strict=True):
            part.exclude_from_weight_decay([parameter.owner for parameter in own], names)

    # Rates.

    @property
    def iterations(self) -> Any:
        """The number of updates that the default optimizer has made."""
        return self.default.iterations

    @property
    def learning_rate(self) -> tf.Tensor:
        """The default optimizer's. Not its variable, whose `assign` would pass the others by."""
        return tf.convert_to_tensor(self.default.learning_rate)

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        if not tf.executing_eagerly():
            raise RuntimeError(
                "Inside a `tf.function`, set the `learning_rate` of each optimizer in a "
                "MultiOptimizer."
            )
        rate = rates.check(tf.convert_to_tensor(rate) if tf.is_tensor(rate) else rate)
        if callable(rate):
            raise TypeError("Give a schedule to each optimizer in a MultiOptimizer.")
        if scheduled := self._scheduled():
            raise TypeError(
                f"The learning rate of {scheduled[0]} follows a schedule, so the MultiOptimizer's "
                "cannot be set to a number. Construct that optimizer with a number instead."
            )
        self._note_ratios()
        if self._ratios is None:
            raise ValueError(
                "The rate of `default` is 0, so the other rates cannot keep their proportion to "
                "it. Construct it with the rate that goes with theirs."
            )
        for part, ratio in zip(self._parts(), self._ratios, strict=True):
            part.learning_rate = rate * ratio

    def _scheduled(self) -> list[str]:
        labelled = self._labelled_parts()
        return [label for label, part in labelled if callable(internals.given_rate(_rule_of(part)))]

    def _note_ratios(self) -> None:
        """Keeps each rate's ratio to the default's, for when a warm-up has set them all to 0."""
        with tf.init_scope():
            if tf.executing_eagerly() and not self._scheduled():
                values = [float(part.learning_rate.numpy()) for part in self._parts()]
                if values[0] > 0:
                    self._ratios = [value / values[0] for value in values]

    def effective_learning_rate(self, variable: Any) -> tf.Tensor:
        """That of the variable's own optimizer."""
        if not self.built:
            raise ValueError("Call `build` or make a step before `effective_learning_rate`.")
        part = self._parts()[self._places[self._find(variable).key]]
        return part.effective_learning_rate(variable)

    # The step.

    def scale_loss(self, loss: Any) -> Any:
        return self.default.scale_loss(loss)

    @unconverted
    def apply(self, grads: Sequence[Any], trainable_variables: Iterable[Any] | None = None) -> None:
        """Makes one step of all optimizers. The variables default to those of `build`."""
        self._apply(grads, trainable_variables)

    def _shares(self, grads: Sequence[Any], variables: Iterable[Any] | None) -> list[Share]:
        hooks.refuse_uncalled(self)
        for inner in self._inner_optimizers():
            _hooks.refuse(inner, ["apply"], "Override the MultiOptimizer's `apply` instead.")
        self._refuse_conflicts()
        self._note_step()
        split: list[tuple[list[Any], list[Any]]] = [([], []) for _ in self._names]
        for parameter, grad in self._with_parameters(grads, self._resolve(variables)):
            own_grads, own_variables = split[self._places[parameter.key]]
            own_grads.append(grad)
            own_variables.append(parameter.owner)
        parts = zip(self._parts(), split, strict=True)
        shares = [share for part, own in parts for share in part._shares(*own)]
        for share in shares:
            share.wrap(global_clipnorm=self.global_clipnorm)
        return shares

    # The moving average.

    @property
    def use_ema(self) -> bool:
        """Whether any of the optimizers keeps a moving average."""
        return any(part.use_ema for part in self._parts())

    def _averages_for_keras(self) -> Iterator[Any]:
        """Keras wants one of every variable. One without gets a copy of itself, for the swap."""
        averages: dict[Any, Any] = {}
        for rule in map(_rule_of, self._parts()):
            if rule.use_ema:
                keys = rule._parameters.by_key
                averages.update(zip(keys, rule._averages_for_keras(), strict=True))
        for key, parameter in self._parameters.by_key.items():
            average = averages.get(key)
            if average is None:
                with internals.strategy(self).scope():
                    average = tf.Variable(tf.convert_to_tensor(parameter.variable), trainable=False)
            yield average

    def finalize_variable_values(self, var_list: Iterable[Any]) -> None:
        """Replaces the variables that have a moving average by it."""
        split = self._split([self._describe(variable) for variable in var_list])
        for part, own in zip(self._parts(), split, strict=True):
            part.finalize_variable_values([parameter.owner for parameter in own])

    # Configs.

    def get_config(self) -> dict[str, Any]:
        serialize = keras.optimizers.serialize
        config = {
            "name": self.name,
            "default": serialize(self.default),
            # Their order matters, and JSON does not promise to keep that of an object's keys.
            "rules": [[pattern, serialize(part)] for pattern, part in self.rules.items()],
            "global_clipnorm": self.global_clipnorm,
        }
        if self._ratios and not self._scheduled() and float(self.learning_rate) == 0:
            config[_RATIOS] = list(self._ratios)
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "MultiOptimizer":
        def made(part: dict[str, Any]) -> Any:
            return keras.optimizers.deserialize(part, custom_objects)

        config = dict(config)
        default, ratios = made(config.pop("default")), config.pop(_RATIOS, None)
        rules = {pattern: made(part) for pattern, part in config.pop("rules")}
        optimizer = cls(default, rules, **config)
        optimizer._ratios = optimizer._ratios or ratios
        return optimizer


def _rule_of(part: Any) -> Any:
    return part.inner_optimizer if isinstance(part, Lookahead) else part


def _refuse_unfit_parts(parts: Iterable[tuple[str, Any]]) -> None:
    first_use: dict[int, str] = {}
    for label, part in parts:
        rule = _rule_of(part)
        if isinstance(rule, keras.optimizers.LossScaleOptimizer):
            raise TypeError(
                f"A MultiOptimizer has one loss scale, but {label} has its own. Write "
                "`tfo.LossScaleOptimizer(tfo.MultiOptimizer(...))`."
            )
        if not isinstance(rule, RuleOptimizer):
            raise TypeError(
                f"{label} must be one of this package's Keras 3 rules, such as `tfo.Adam`, or one "
                "Lookahead around one. Only those can share a step in which all update or none "
                f"does. It {'is' if rule is part else 'holds'} {rule!r}."
            )
        if first_use.setdefault(id(rule), label) != label:
            raise ValueError(
                f"{first_use[id(rule)]} and {label} are the same optimizer. Make one for each, or "
                "join their patterns with `|`."
            )
