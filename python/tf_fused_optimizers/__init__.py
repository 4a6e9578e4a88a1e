"""LAMB, RectifiedAdam, Lookahead, AdaBound and Adafactor as fused TensorFlow ops."""

from . import raw_ops
from ._keras.lookahead import Lookahead, Ranger
from ._keras.loss_scale import LossScaleOptimizer
from ._rules.adabound import AdaBound
from ._rules.adafactor import Adafactor
from ._rules.lamb import LAMB
from ._rules.radam import RectifiedAdam

RAdam = RectifiedAdam

__version__ = "0.1.0"
__all__ = [
    "LAMB",
    "AdaBound",
    "Adafactor",
    "Lookahead",
    "LossScaleOptimizer",
    "RAdam",
    "Ranger",
    "RectifiedAdam",
    "raw_ops",
]
