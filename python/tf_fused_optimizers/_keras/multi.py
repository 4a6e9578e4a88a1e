"""Several rules, each on its own variables, in one step."""

import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from .. import _arguments, _hooks, _settings
from .._engine import exclusions
from .._engine.parameters import Parameter
from .._engine.step import Share
from . import hooks, internals, multi_parts, rates, settings
from .base import register, unconverted
from .multi_parts import Labelled, Part, rule_of
from .multi_rates import ProportionalRates
from .wrapper import Holder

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
        super().__init__(learning_rate=rates.placeholder, name=name)
        self._patterns = _arguments.patterns("rules", list(rules)) or []
        # Keras's files and TensorFlow's checkpoints find the parts under these attributes.
        self._names = ["default", *(f"rule_{position}" for position in range(len(rules)))]
        self.default = default
        for attribute, part in zip(self._names[1:], rules.values(), strict=True):
            setattr(self, attribute, part)
        multi_parts.refuse_unfit(self._labelled_parts())
        self._start_holding("MultiOptimizer")
        self._stored.patterns = list(self._patterns)
        # For the key of each variable, the position of its part.
        self._places: dict[Any, int] = {}
        self._rates = ProportionalRates(self._labelled_parts())
        self._constructed = True
        self.global_clipnorm = global_clipnorm
        self._refuse_conflicts()
        multi_parts.warn_of_separate_norms(self._labelled_parts())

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

    def _labelled_parts(self) -> Labelled:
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
        multi_parts.refuse_conflicts(self._labelled_parts(), self.global_clipnorm)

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
        self._rates.assign(rate)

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
        for rule in map(rule_of, self._parts()):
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
        if ratios := self._rates.ratios_to_store():
            config[_RATIOS] = ratios
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "MultiOptimizer":
        def made(part: dict[str, Any]) -> Any:
            return keras.optimizers.deserialize(dict(part), custom_objects)  # Keras may edit it.

        config = dict(config)
        default, ratios = made(config.pop("default")), config.pop(_RATIOS, None)
        rules = {pattern: made(part) for pattern, part in config.pop("rules")}
        optimizer = cls(default, rules, **config)
        optimizer._rates.take_stored(ratios)
        return optimizer
