"""Addons' schedules, after Smith, "Cyclical Learning Rates for Training Neural Networks" (2017).

They are Keras 3's, and importing `tfo.legacy` makes them Keras 2's too.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import keras
import tensorflow as tf

from . import _arguments, _settings

_register = keras.saving.register_keras_serializable(package="tf_fused_optimizers")
_non_negative = _settings.or_variable(_arguments.non_negative)
_SHAPE = ("initial_learning_rate", "maximal_learning_rate", "step_size", "scale_mode")
# Each Keras has its own custom objects, among which a saved `scale_fn` is found by its name.
FUNCTION_FINDERS: list[Callable[[str], Any]] = [keras.saving.get_registered_object]


@_register
class CyclicalLearningRate(keras.optimizers.schedules.LearningRateSchedule):
    """A rate that climbs in a straight line to a peak and falls back, again and again.

    Args:
        initial_learning_rate: The rate at which each cycle starts and ends.
        maximal_learning_rate: The peak, before scaling.
        step_size: The number of steps in half a cycle.
        scale_fn: Gives the factor for the climb above `initial_learning_rate`.
        scale_mode: What `scale_fn` takes, as a float32 tensor: the number of the "cycle", from 1,
            or the "iterations" made.
        name: The name scope of its ops.
    """

    _configured: ClassVar[tuple[str, ...]] = (*_SHAPE, "scale_fn")

    def __init__(
        self,
        initial_learning_rate: Any,
        maximal_learning_rate: Any,
        step_size: Any,
        scale_fn: Callable[[tf.Tensor], Any],
        scale_mode: str = "cycle",
        name: str = "CyclicalLearningRate",
    ) -> None:
        if not callable(scale_fn):
            raise TypeError(f"`scale_fn` must be a function, but is {scale_fn!r}.")
        if scale_mode not in ("cycle", "iterations"):
            raise ValueError(
                f"`scale_mode` must be 'cycle' or 'iterations', but is {scale_mode!r}."
            )
        self.initial_learning_rate = _non_negative("initial_learning_rate", initial_learning_rate)
        self.maximal_learning_rate = _non_negative("maximal_learning_rate", maximal_learning_rate)
        self.step_size = _settings.or_variable(_arguments.positive)("step_size", step_size)
        self.scale_fn = scale_fn
        self.scale_mode = scale_mode
        self.name = name

    def __call__(self, step: Any) -> tf.Tensor:
        with tf.name_scope(self.name or type(self).__name__):
            low = tf.cast(self.initial_learning_rate, tf.float32)
            high = tf.cast(self.maximal_learning_rate, tf.float32)
            step = tf.cast(step, tf.float32)
            half_cycles = step / tf.cast(self.step_size, tf.float32)
            past_cycles = tf.floor(half_cycles / 2)
            height = 1 - tf.abs(half_cycles - 2 * past_cycles - 1)
            scale = self.scale_fn(past_cycles + 1 if self.scale_mode == "cycle" else step)
            return low + (high - low) * height * tf.cast(scale, tf.float32)

    def get_config(self) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in self._configured}
        return {name: float(x.numpy()) if tf.is_tensor(x) else x for name, x in config.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CyclicalLearningRate":
        if isinstance(config.get("scale_fn"), str | dict):
            config = {**config, "scale_fn": _load_function(config["scale_fn"])}
        return cls(**config)


@_register
class TriangularCyclicalLearningRate(CyclicalLearningRate):
    """A `CyclicalLearningRate` whose peaks are all alike."""

    _configured = _SHAPE

    def __init__(
        self,
        initial_learning_rate: Any,
        maximal_learning_rate: Any,
        step_size: Any,
        scale_mode: str = "cycle",
        name: str = "TriangularCyclicalLearningRate",
    ) -> None:
        super().__init__(
            initial_learning_rate, maximal_learning_rate, step_size, self._scale, scale_mode, name
        )

    def _scale(self, count: tf.Tensor) -> float:
        return 1.0


@_register
class Triangular2CyclicalLearningRate(CyclicalLearningRate):
    """A `CyclicalLearningRate` that climbs half as far in each cycle as in the one before."""

    _configured = _SHAPE

    def __init__(
        self,
        initial_learning_rate: Any,
        maximal_learning_rate: Any,
        step_size: Any,
        scale_mode: str = "cycle",
        name: str = "Triangular2CyclicalLearningRate",
    ) -> None:
        super().__init__(
            initial_learning_rate, maximal_learning_rate, step_size, self._scale, scale_mode, name
        )

    def _scale(self, count: tf.Tensor) -> tf.Tensor:
        return 0.5 ** (count - 1)


@_register
class ExponentialCyclicalLearningRate(CyclicalLearningRate):
    """A `CyclicalLearningRate` whose climb is multiplied by `gamma` in each step, or each cycle."""

    _configured = (*_SHAPE, "gamma")

    def __init__(
        self,
        initial_learning_rate: Any,
        maximal_learning_rate: Any,
        step_size: Any,
        scale_mode: str = "iterations",
        gamma: Any = 1.0,
        name: str = "ExponentialCyclicalLearningRate",
    ) -> None:
        super().__init__(
            initial_learning_rate, maximal_learning_rate, step_size, self._scale, scale_mode, name
        )
        self.gamma = _non_negative("gamma", gamma)

    def _scale(self, count: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.gamma, tf.float32) ** count


SCHEDULES = (
    CyclicalLearningRate,
    TriangularCyclicalLearningRate,
    Triangular2CyclicalLearningRate,
    ExponentialCyclicalLearningRate,
)


def _load_function(saved: str | dict[str, Any]) -> Any:
    """A function is saved by its name. A lambda or an object is saved whole."""
    if isinstance(saved, dict) and saved["class_name"] != "function":
        return keras.saving.deserialize_keras_object(saved)
    names = [saved] if isinstance(saved, str) else [saved["config"], saved.get("registered_name")]
    for name in filter(None, names):
        for find in FUNCTION_FINDERS:
            if found := find(name):
                return found
    raise ValueError(
        f"Only the name of `scale_fn` was saved. Pass `custom_objects={{{names[0]!r}: function}}`."
    )
