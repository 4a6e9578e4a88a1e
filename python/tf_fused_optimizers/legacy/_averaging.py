"""Addons' MovingAverage and SWA, which keep an average of the weights beside any optimizer."""

import dataclasses
import warnings
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from .. import _arguments, _hooks, _settings
from .._engine import checks, graph, stepping, target, updating
from .._engine.conditioning import Clipping
from .._engine.groups import group
from .._engine.header import some
from .._engine.inputs import Gate, Inputs
from .._engine.parameters import Gradient, Parameter
from .._engine.slots import SlotSpec
from .._engine.step import Wrapping
from .._engine.upkeep_slots import AVERAGE
from .._rules import sgd
from ._base import describe, key_of, register
from ._wrapper import Wrapper, apply_summed, is_plain_rule


def _whole_number(name: str, value: Any) -> int:
    return _arguments.integer(name, value, 0)


class _Averaging(Wrapper):
    """A subclass says how far each update moves the averages towards the weights."""

    _inner_name = "awg_optimizer"
    _copy = AVERAGE

    def __init__(self, optimizer: Any, name: str, **kwargs: Any) -> None:
        super().__init__(optimizer, name, kwargs.pop("fused", None), **kwargs)
        # Each average as a variable to update, by the key of the variable that it follows.
        self._averages: dict[Hashable, Parameter] = {}

    def _portion(self, updates: tf.Tensor) -> tuple[tf.Tensor, graph.Flag]:
        """After the update that follows so many: the weights' portion, and whether it has none."""
        raise NotImplementedError

    def _has_begun(self) -> graph.Flag:
        """Whether the averages are worth putting in the weights."""
        return True

    def _create_slots(self, var_list: Iterable[tf.Variable]) -> None:
        self._add_averages(var_list, AVERAGE)

    def _add_averages(self, variables: Iterable[tf.Variable], spec: SlotSpec) -> None:
        for parameter in self._new_parameters(variables):
            self._add_state(parameter, spec)
            self._averages[parameter.key] = describe(parameter.state[AVERAGE.name])

    def _update(self, gradients: Sequence[Gradient], clipping: Clipping) -> None:
        self._copy_new_variables()
        inner, before = self._optimizer, graph.read(self.iterations)
        if is_plain_rule(inner):
            stepping.run([inner._share_in_wrapper(gradients, clipping, Wrapping())])
        else:
            with tf.control_dependencies(graph.joined(checks.check_gradients(gradients))):
                apply_summed(inner, self._clipped(gradients, clipping))
        after = graph.read(self.iterations)
        portion, idle = self._portion(after - 1)
        if not self._raises_if_refused(gradients[0].parameter):
            idle = graph.either(tf.equal(after, before), idle)
        self._advance([gradient.parameter for gradient in gradients], portion, Gate(after, idle))

    def _raises_if_refused(self, parameter: Parameter) -> bool:
        """Otherwise only the count tells, by standing still.

        To compare it, XLA copies the counter and lends out its buffer, which an error leaves so.
        """
        customised = any(_hooks.overridden(o, ["apply_gradients"]) for o in self._ours_inside())
        on_cpu = target.device_type(parameter.variable.device) == "CPU"
        return on_cpu and self._ends_in_a_rule and not customised

    def _advance(self, parameters: Sequence[Parameter], portion: tf.Tensor, gate: Gate) -> None:
        """As SGD at the rate `portion`, with a decay of 1 and minus the weights as gradient."""
        weights = [
            Gradient(self._averages[p.key], tf.cast(graph.read(p.variable), p.state_dtype))
            for p in parameters
        ]
        signs = graph.wide([-1.0] * len(weights))
        inputs = Inputs(sgd.RULE, sgd.RULE.defaults, portion, weight_decay=1.0, scales=signs)
        calls = updating.calls_for(group(weights), self._chosen_router(), inputs, gate)
        updating.run(calls, [], [])
        # A Lookahead outside waits for the count. Unless that follows the averages, XLA copies the
        # weights for them to read.
        never = graph.false_after(average.parameter.variable for average in weights)
        if never is not False:
            graph.add_to(self.iterations, tf.cast(never, tf.int64))

    def assign_average_vars(self, var_list: Iterable[tf.Variable]) -> Any:
        """Puts each variable's average in its place. One that has none stays as it is."""
        variables, averaged = list(var_list), self._copied()
        if lacking := [v.name for v in variables if v.trainable and key_of(v) not in averaged]:
            warnings.warn(
                f"These have had no update, so they have no average: {some(lacking)}.", stacklevel=2
            )
        chosen = [averaged[key_of(v)] for v in variables if key_of(v) in averaged]
        return self._put_in_place(chosen, swap=False)

    def swap_weights(self) -> None:
        """Exchanges the weights with their averages, so a second call brings both back.

        The average of a 16-bit variable comes back rounded to 16 bits.
        """
        # A checkpoint of Addons' may hold averages that it never updated, from `shadow_copy`.
        chosen = [
            p for k, p in self._copied().items() if p.variable.trainable or k in self._averages
        ]
        if not chosen:
            raise RuntimeError("There are no averages yet. Make a step, or restore a checkpoint.")
        self._put_in_place(chosen, swap=True)

    def _put_in_place(self, parameters: Sequence[Parameter], swap: bool) -> Any:
        def assign() -> graph.Ops:
            for parameter in parameters:
                average = parameter.state[AVERAGE.name]
                weights = tf.convert_to_tensor(parameter.variable)
                parameter.variable.assign(tf.cast(average, parameter.dtype))
                if swap:
                    average.assign(tf.cast(weights, parameter.state_dtype))
            for inner in self._ours_inside():
                inner._note_assigned(parameter.key for parameter in parameters)
            return []

        return tf.group(graph.when(self._has_begun(), assign))


@register
class MovingAverage(_Averaging):
    """Keeps an exponential moving average of the weights, with the arguments of Addons.

    Args:
        optimizer: One of `tfo.legacy` or `tf_keras.optimizers.legacy`, or the name of one of those.
        average_decay: The portion of the average that an update keeps. A number or a variable.
        num_updates: Lowers that to at most `(1 + num_updates) / (10 + num_updates)`. As in Addons,
            a variable is read once, here.
        start_step: Until so many updates are made, the average is the weights themselves.
        dynamic_decay: Lowers the decay likewise, by the updates made since `start_step`.
    """

    _kind = "MovingAverage"
    _checks: ClassVar = {
        "average_decay": _settings.or_variable(_arguments.fraction),
        "start_step": _whole_number,
        "dynamic_decay": _arguments.flag,
    }

    def __init__(
        self,
        optimizer: Any,
        average_decay: Any = 0.99,
        num_updates: Any = None,
        start_step: int = 0,
        dynamic_decay: bool = False,
        name: str = "MovingAverage",
        **kwargs: Any,
    ) -> None:
        super().__init__(optimizer, name, **kwargs)
        self.average_decay = average_decay
        self.start_step = start_step
        self.dynamic_decay = dynamic_decay
        self._num_updates = None
        if num_updates is not None:
            self._num_updates = _whole_number("num_updates", tf.convert_to_tensor(num_updates))
            self.average_decay = min(self._decay_now(), _early_decay(self._num_updates))

    def _take_effect(self, name: str) -> None:
        super()._take_effect(name)
        if name == "average_decay" and isinstance(self.average_decay, tf.Variable):
            self._track_trackable(self.average_decay, name, overwrite=True)

    def _decay_now(self) -> float:
        return float(graph.wide(self.average_decay))

    def _portion(self, updates: tf.Tensor) -> tuple[tf.Tensor, graph.Flag]:
        decay = graph.wide(self.average_decay)
        since_start = graph.wide(updates - self.start_step)
        if self.dynamic_decay:
            decay = tf.minimum(decay, _early_decay(tf.maximum(since_start, 0)))
        return tf.where(since_start < 0, graph.wide(1), 1 - decay), False

    def shadow_copy(self, model_weights: Iterable[tf.Variable]) -> None:
        """Makes the averages ahead of the first step. As in Addons, they then start at 0."""
        trainable = (variable for variable in model_weights if variable.trainable)
        self._add_averages(trainable, dataclasses.replace(AVERAGE, start=0.0))

    @property
    def has_shadow_copy(self) -> bool:
        """Whether the averages have been made."""
        return bool(self._copied())

    def get_config(self) -> dict[str, Any]:
        own = {"average_decay": self._decay_now(), "num_updates": self._num_updates}
        return super().get_config() | own


def _early_decay(updates: Any) -> Any:
    return (1 + updates) / (10 + updates)


@register
class SWA(_Averaging):
    """Keeps the mean of snapshots of the weights, with the arguments of Addons.

    Izmailov et al., "Averaging Weights Leads to Wider Optima and Better Generalization" (2018).

    Args:
        optimizer: One of `tfo.legacy` or `tf_keras.optimizers.legacy`, or the name of one of those.
        start_averaging: The update, counted from 0, after which the first snapshot is taken.
        average_period: The number of updates from one snapshot to the next.
    """

    _kind = "SWA"
    _checks: ClassVar = {"start_averaging": _whole_number, "average_period": _arguments.count}

    def __init__(
        self,
        optimizer: Any,
        start_averaging: int = 0,
        average_period: int = 10,
        name: str = "SWA",
        **kwargs: Any,
    ) -> None:
        super().__init__(optimizer, name, **kwargs)
        self.start_averaging = start_averaging
        self.average_period = average_period

    def _portion(self, updates: tf.Tensor) -> tuple[tf.Tensor, graph.Flag]:
        since_start = updates - self.start_averaging
        due = (since_start >= 0) & graph.is_multiple(since_start, self.average_period)
        earlier_snapshots = tf.maximum(graph.wide(since_start // self.average_period), 0)
        return 1 / (earlier_snapshots + 1), ~due

    def _has_begun(self) -> graph.Flag:
        # Inside another wrapper, the count is not known before the first step.
        begun = self._iterations is None or self._iterations > self.start_averaging
        if tf.executing_eagerly() and not begun:
            warnings.warn(
                f"The weights stay as they are: `start_averaging` is {self.start_averaging}, and "
                "no snapshot has been taken yet.",
                stacklevel=4,
            )
        return begun
