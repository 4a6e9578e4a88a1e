"""All that we know of Keras 3 beyond its public interface.

A private name of Keras's stands here and in no other module.
"""

from __future__ import annotations

import traceback
from collections.abc import Hashable, Iterable
from typing import Any

import keras
import tensorflow as tf

from .. import _versions

# The parts of Keras's step that a subclass can replace.
STEP_HOOKS = (
    "_backend_apply_gradients",
    "_backend_update_step",
    "_distributed_tf_update_step",
    "_all_reduce_sum_gradients",
    "_clip_gradients",
    "_clip_by_norm",
    "_apply_weight_decay",
    "_use_weight_decay",
    "_get_current_learning_rate",
    "_update_model_variables_moving_average",
)
# Where `finalize_variable_values` and `SwapEMAWeights` look for the moving averages.
AVERAGES = "_model_variables_moving_average"
# The attributes under which the optimizers of Keras 3 and of Keras 2 store their count.
COUNTERS = ("_iterations", "iter")


def refuse_other_versions() -> None:
    if not _versions.OLDEST_KERAS <= _versions.minor(keras.__version__) < _versions.TOO_NEW_KERAS:
        raise ImportError(
            f"tf_fused_optimizers does not work with Keras {keras.__version__}. "
            f"Run `pip install '{_versions.KERAS_REQUIREMENT}'`."
        )


class OffersAverages:
    """For an optimizer whose moving averages Keras is to find."""

    use_ema: Any

    def _averages_for_keras(self) -> Iterable[tf.Variable | None]:
        """One for each of the model's variables."""
        raise NotImplementedError

    @property
    def _model_variables_moving_average(self) -> Iterable[tf.Variable | None]:
        if not self.use_ema:
            raise AttributeError("There is no moving average without `use_ema=True`.")
        return self._averages_for_keras()


def counter(optimizer: Any) -> keras.Variable:
    return optimizer._iterations


def given_rate(optimizer: Any) -> Any:
    """The variable, schedule or function behind `learning_rate`."""
    return optimizer._learning_rate


def give_rate(optimizer: Any, rate: Any) -> None:
    optimizer._learning_rate = rate


def strategy(optimizer: Any) -> tf.distribute.Strategy:
    """The one in whose scope the optimizer was made."""
    return optimizer._distribution_strategy


def key_of(optimizer: Any, variable: Any) -> Hashable:
    """The same for a distributed variable and for each of its copies."""
    return optimizer._var_key(variable)


def model_variables(optimizer: Any) -> list[Any]:
    return list(optimizer._trainable_variables)


def add_model_variable(optimizer: Any, variable: Any) -> None:
    position = len(optimizer._trainable_variables)
    optimizer._trainable_variables_indices[key_of(optimizer, variable)] = position
    optimizer._trainable_variables.append(variable)


def own_variables(optimizer: Any) -> list[keras.Variable]:
    return list(optimizer._variables)


def drop_own_variable(optimizer: Any, variable: keras.Variable) -> None:
    optimizer._untrack_variable(variable)


def is_loading_by_position() -> bool:
    """Whether Keras's own `load_own_variables` is among the callers."""
    loader = keras.optimizers.Optimizer.load_own_variables.__code__
    return any(frame.f_code is loader for frame, _ in traceback.walk_stack(None))
