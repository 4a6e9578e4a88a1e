"""The optimizers for `tf_keras` (Keras 2), in the place of TensorFlow Addons'."""

import importlib.util
from typing import NoReturn

if importlib.util.find_spec("tf_keras") is None:
    raise ImportError(
        "`tfo.legacy` needs Keras 2. Install the one for your TensorFlow, "
        "such as `pip install --no-deps 'tf_keras==2.22.*'`."
    )

import tf_keras

from .. import _absent, _cyclical
from .._cyclical import (
    CyclicalLearningRate,
    ExponentialCyclicalLearningRate,
    Triangular2CyclicalLearningRate,
    TriangularCyclicalLearningRate,
)
from .._rate_logging import RateLogging as _RateLogging
from . import _base
from ._averaging import SWA, MovingAverage
from ._decay import SGDW, AdamW
from ._lookahead import Lookahead, Ranger
from ._multi import MultiOptimizer
from ._rules import LAMB, SGD, AdaBound, Adafactor, Adagrad, Adam, Ftrl, LazyAdam, RectifiedAdam

RAdam = RectifiedAdam
# Keras 2's own sums over the replicas before it checks, and keeps sparse gradients sparse.
LossScaleOptimizer = tf_keras.mixed_precision.LossScaleOptimizer


class EffectiveLearningRateLogger(_RateLogging, tf_keras.callbacks.Callback):
    __doc__ = _RateLogging.__doc__


# Each Keras knows a schedule by its base class. So one object, and one config, serves both.
CyclicalLearningRate.__bases__ += (tf_keras.optimizers.schedules.LearningRateSchedule,)
_cyclical.FUNCTION_FINDERS.append(tf_keras.utils.get_registered_object)
for _schedule in _cyclical.SCHEDULES:
    _base.register(_schedule)

_ADDONS_RULES = (AdamW, LAMB, LazyAdam, RectifiedAdam, SGDW)
_ADDONS_WRAPPERS = (Lookahead, MovingAverage, MultiOptimizer, SWA)
for _class in (*_ADDONS_RULES, *_ADDONS_WRAPPERS, *_cyclical.SCHEDULES):
    tf_keras.utils.get_custom_objects().setdefault(f"Addons>{_class.__name__}", _class)

__all__ = [
    "LAMB",
    "SGD",
    "SGDW",
    "SWA",
    "AdaBound",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "CyclicalLearningRate",
    "EffectiveLearningRateLogger",
    "ExponentialCyclicalLearningRate",
    "Ftrl",
    "LazyAdam",
    "Lookahead",
    "LossScaleOptimizer",
    "MovingAverage",
    "MultiOptimizer",
    "RAdam",
    "Ranger",
    "RectifiedAdam",
    "Triangular2CyclicalLearningRate",
    "TriangularCyclicalLearningRate",
]


def __getattr__(name: str) -> NoReturn:
    _absent.refuse(__name__, name)
