"""What one rule brings to a call of `apply`: its settings, its state and its gradients."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from .. import _arguments
from . import checks, graph
from .accumulation import Accumulation
from .averaging import MovingAverage
from .conditioning import Clipping, Scaling
from .groups import Group, group
from .inputs import Inputs
from .loss_scale import DynamicScale
from .parameters import Gradient, Parameter
from .portable import update as portable
from .routing import Router
from .rule import Rule
from .slow_weights import SlowWeights

Pass = tuple[Sequence[Group], Inputs]


@dataclasses.dataclass(frozen=True)
class Wrapping:
    """What the optimizers around a rule add to its step."""

    slow_weights: SlowWeights | None = None
    dynamic_scale: DynamicScale | None = None
    # For Keras's own loss scale, which cannot see the sums over the replicas.
    skip_non_finite: bool = False
    # The limit on the norm of all gradients of the step, also those of other rules.
    global_clipnorm: float | None = None


@dataclasses.dataclass
class Step:
    """An optimizer's settings and state, as they are when `apply` is called.

    The rate, the decay and the rule's arguments are numbers, or scalar tensors or variables.
    """

    rule: Rule
    arguments: Mapping[str, Any]
    router: Router
    # The number of updates made.
    counter: tf.Variable
    learning_rate: Any
    weight_decay: Any
    lazy: bool
    clipping: Clipping = dataclasses.field(default_factory=Clipping)
    accumulation: Accumulation | None = None
    average: MovingAverage | None = None
    # How many variables the optimizer was built for, with a gradient in this step or not.
    num_parameters: int = 0
    # A fixed one. A wrapper's takes its place.
    loss_scale: Any = None
    wrapping: Wrapping = dataclasses.field(default_factory=Wrapping)

    def effective_rate(self, parameter: Parameter) -> tf.Tensor:
        """For the last update, from the state that it left. Before any, for the first."""
        step = tf.maximum(tf.convert_to_tensor(self.counter), 1)
        return portable.effective_rate(parameter, self.inputs(None), step)

    def check_settings(self, device: str) -> graph.Ops:
        scalars = {"learning_rate": (self.rate, _arguments.finite), **self.varying}
        return checks.check_scalars(scalars, device)

    def scaling(self) -> Scaling:
        dynamic = self.wrapping.dynamic_scale
        scale = self.loss_scale if dynamic is None else graph.read(dynamic.scale)
        guarded = dynamic is not None or self.wrapping.skip_non_finite
        return Scaling(None if scale is None else 1 / graph.wide(scale), guarded)

    def inputs(self, scales: tf.Tensor | None) -> Inputs:
        read = {name: value for name, (value, _) in self.varying.items()}
        return Inputs(
            self.rule,
            {name: read.get(name, value) for name, value in self.arguments.items()},
            self.rate,
            read.get("weight_decay", self.weight_decay),
            self.clipping.clipvalue,
            scales,
        )

    def passes(self, groups: Sequence[Group], scales: tf.Tensor | None) -> list[Pass]:
        """What the update consists of, in order. Addons' kind of decay takes more than one."""
        return [(groups, self.inputs(scales))]

    @functools.cached_property
    def rate(self) -> tf.Tensor:
        return graph.wide_scalar(self.learning_rate)

    @functools.cached_property
    def varying(self) -> checks.Scalars:
        """The settings, other than the rate, that are known only when the step runs."""
        settings = {**self.arguments, "weight_decay": self.weight_decay}
        ranges: dict[str, Any] = {**self.rule.arguments, "weight_decay": _arguments.non_negative}
        return {
            name: (graph.wide_scalar(value), ranges[name])
            for name, value in settings.items()
            if tf.is_tensor(value)
        }


def joint_rate(steps: Sequence[Step]) -> tf.Tensor:
    """For one check of all rates: their sum is finite only if each is."""
    return functools.reduce(tf.add, [step.rate for step in steps] or [graph.wide(0)])


@dataclasses.dataclass
class Share:
    """One rule's part of a step. Beside other rules it may have no gradient, and still counts."""

    step: Step
    gradients: Sequence[Gradient]

    @property
    def device(self) -> str:
        return self.gradients[0].parameter.variable.device

    @functools.cached_property
    def updated(self) -> list[Gradient]:
        return [gradient for gradient in self.gradients if not gradient.parameter.overwritten]

    @functools.cached_property
    def overwrites(self) -> list[Gradient]:
        return [gradient for gradient in self.gradients if gradient.parameter.overwritten]

    @functools.cached_property
    def groups(self) -> list[Group]:
        """Of the gradients that the rule applies."""
        return group(self.updated)

    def wrap(self, **additions: Any) -> None:
        """Sets fields of the step's `Wrapping`."""
        self.step.wrapping = dataclasses.replace(self.step.wrapping, **additions)

    def check(self) -> graph.Ops:
        """All checks in stock ops, for what writes before the fused ops can check."""
        if not self.gradients:
            return []
        return checks.check_gradients(self.gradients) + self.step.check_settings(self.device)
