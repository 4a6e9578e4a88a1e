"""LAMB, RectifiedAdam, AdaBound, Adafactor, Adam, Adagrad and their kin as fused TensorFlow ops."""

import importlib
from types import ModuleType

from . import _absent, _cyclical, _versions, raw_ops
from ._bags.lookup import embedding_bag
from ._cyclical import (
    CyclicalLearningRate,
    ExponentialCyclicalLearningRate,
    Triangular2CyclicalLearningRate,
    TriangularCyclicalLearningRate,
)
from ._keras import addons as _addons
from ._keras import former_names as _former_names
from ._keras.embedding_bag import EmbeddingBag
from ._keras.lookahead import Lookahead
from ._keras.loss_scale import LossScaleOptimizer
from ._keras.multi import MultiOptimizer
from ._keras.rate_logging import EffectiveLearningRateLogger
from ._keras.rules.adabound import AdaBound
from ._keras.rules.adafactor import Adafactor
from ._keras.rules.adagrad import Adagrad
from ._keras.rules.adam import Adam, AdamW
from ._keras.rules.adam import LazyAdam as _LazyAdam
from ._keras.rules.ftrl import Ftrl
from ._keras.rules.lamb import LAMB
from ._keras.rules.radam import RectifiedAdam
from ._keras.rules.ranger import Ranger
from ._keras.rules.sgd import SGD

RAdam = RectifiedAdam
_addons.register(LAMB, RectifiedAdam, Lookahead, _LazyAdam, *_cyclical.SCHEDULES)
_former_names.restore()

__version__ = _versions.PACKAGE
__all__ = [
    "LAMB",
    "SGD",
    "AdaBound",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "CyclicalLearningRate",
    "EffectiveLearningRateLogger",
    "EmbeddingBag",
    "ExponentialCyclicalLearningRate",
    "Ftrl",
    "Lookahead",
    "LossScaleOptimizer",
    "MultiOptimizer",
    "RAdam",
    "Ranger",
    "RectifiedAdam",
    "Triangular2CyclicalLearningRate",
    "TriangularCyclicalLearningRate",
    "embedding_bag",
    "raw_ops",
]


def __getattr__(name: str) -> ModuleType:
    if name == "legacy":  # It needs the optional tf_keras.
        return importlib.import_module(".legacy", __name__)
    _absent.refuse(__name__, name)
