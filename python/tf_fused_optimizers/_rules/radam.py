"""RectifiedAdam."""

import math
from typing import Any

import tensorflow as tf

from .. import _arguments
from .._engine import graph
from .._engine.portable.views import View
from .._engine.rule import Rule
from . import moments

_DEFAULT_EPSILON = 1e-7
_SCHEDULE_ARGUMENTS = ("sma_threshold", "total_steps", "warmup_proportion", "min_lr")
# 2 B(2n) / (2n)! for n from 1, with B the Bernoulli numbers. The rest is below 1e-14 for x < 1.
_SERIES = [
    2 * bernoulli / math.factorial(2 * n)
    for n, bernoulli in enumerate(
        [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510], 1
    )
]


def _larger(x: Any, y: float) -> Any:
    """A Python number stays one, and so stays exact on a TPU."""
    return tf.maximum(x, y) if tf.is_tensor(x) else max(x, y)


def _smaller(x: Any, y: float) -> Any:
    return tf.minimum(x, y) if tf.is_tensor(x) else min(x, y)


# No branch of a `tf.where` below makes a NaN or an infinity, which `check_numerics` would report.
def _rate(t: tf.Tensor, peak: tf.Tensor, h: Any) -> tf.Tensor:
    if not tf.is_tensor(h.total_steps) and not h.total_steps:
        return peak
    warmup = h.total_steps * h.warmup_proportion
    progress = tf.minimum((t - warmup) / _larger(h.total_steps - warmup, 1), 1)
    rate = tf.where(t > warmup, peak + (h.min_lr - peak) * progress, peak * t / _larger(warmup, 1))
    return tf.where(h.total_steps > 0, rate, peak)


def _rho_minus(offset: Any, t: tf.Tensor, beta_2: Any) -> tf.Tensor:
    """rho - offset, where rho = limit - 2t / (exp(kt) - 1). Right in float32 too."""
    limit, k = 2 / (1 - beta_2) - 1, moments.decay_speed(beta_2)
    x = k * t
    direct = (limit - offset) - 2 * t * tf.exp(-x) / moments.bias_correction(beta_2, t)
    # Early on those two terms all but cancel, so there rho is t plus a series in x.
    early = (t - offset) + (_series(_smaller(k, 1)) - t * _series(tf.minimum(x, 1)))
    return tf.where(x < 1, early, direct)


def _series(x: Any) -> Any:
    """coth(x/2) - 2/x, for x up to 1."""
    total = 0.0
    for coefficient in reversed(_SERIES):
        total = total * x * x + coefficient
    return total * x


def _coefficients(t: tf.Tensor, learning_rate: tf.Tensor, h: Any) -> dict[str, Any]:
    c1, c2 = moments.bias_correction(h.beta_1, t), moments.bias_correction(h.beta_2, t)
    limit = 2 / (1 - h.beta_2) - 1
    rectified = _rho_minus(h.sma_threshold, t, h.beta_2) >= 0
    excess = tf.maximum(_rho_minus(4, t, h.beta_2), 0)
    r = tf.sqrt(
        excess * (excess + 2) / (excess + 4) * (limit / _larger((limit - 4) * (limit - 2), 1e-30))
    )
    rectification = tf.where(rectified, r, 1)
    return {
        **moments.coefficients(h),
        "rectified": rectified,
        "rectification": rectification,
        "m_factor": rectification / c1,
        "root_correction": 1 / tf.sqrt(c2),
        "rate": _rate(t, learning_rate, h),
    }


def _update(x: View, c: Any, h: Any) -> None:
    m, v = moments.advance(x, c, x.gradient)
    root = tf.sqrt(v) * c.root_correction + moments.epsilon(x, c)
    root = graph.choose(c.rectified, root, tf.ones_like(root))
    x.subtract(c.rate * (m * c.m_factor / root + x.weight_decay * x.weights))


def _int_if_whole(count: float) -> float:
    return int(count) if count.is_integer() else count


RULE = Rule(
    kind="RAdam",
    op_name="RAdam",
    arguments={
        **moments.ARGUMENTS,
        "epsilon": _arguments.Interval("[0, inf)", kept_as=lambda x: x or _DEFAULT_EPSILON),
        "amsgrad": _arguments.flag,
        "sma_threshold": _arguments.Interval("[4, inf)"),
        "total_steps": _arguments.Interval("[0, inf)", kept_as=_int_if_whole),
        "warmup_proportion": _arguments.fraction,
        "min_lr": _arguments.non_negative,
    },
    defaults={
        **moments.DEFAULTS,
        "epsilon": _DEFAULT_EPSILON,
        "amsgrad": False,
        "sma_threshold": 5.0,
        "total_steps": 0,
        "warmup_proportion": 0.1,
        "min_lr": 0.0,
    },
    slots=moments.SLOTS_WITH_MAXIMUM,
    optional_slots=lambda settings, rank: ["vhat"] if settings.amsgrad else [],
    op_arguments=lambda settings: moments.op_arguments(settings, *_SCHEDULE_ARGUMENTS),
    coefficients=_coefficients,
    update=_update,
    effective_rate=lambda x, c, h: c.rate * c.rectification,
    moves_unlisted_rows=False,
)
