"""The stage that turns the loss scale and clipping into one factor for each gradient."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from . import fused, graph
from .groups import Group
from .portable import update as portable
from .routing import Router


@dataclasses.dataclass(frozen=True)
class Clipping:
    """Keras's settings of these names."""

    clipnorm: float | None = None
    global_clipnorm: float | None = None
    # The update applies this one, after the factor.
    clipvalue: float | None = None


class Scaling(NamedTuple):
    """What the gradients must be multiplied by, and whether one that is not finite is skipped."""

    factor: tf.Tensor | None
    guarded: bool


class Batch(NamedTuple):
    """The gradients that one rule applies."""

    groups: Sequence[Group]
    router: Router
    clipping: Clipping


class Conditioned(NamedTuple):
    # For each batch a wide factor for each gradient, or None for 1.
    scales: list[tf.Tensor | None]
    overflowed: graph.Flag


def run(batches: Sequence[Batch], scaling: Scaling, joint_limit: float | None) -> Conditioned:
    """`joint_limit` is for the norm of all batches together, which then have no limits."""
    scales: list[tf.Tensor | None] = []
    # By the batch's position.
    joint_squares: dict[int, tf.Tensor] = {}
    overflowed = False
    for position, (groups, router, clipping) in enumerate(batches):
        count = sum(len(found.positions) for found in groups)
        own = None if scaling.factor is None else tf.fill([count], scaling.factor)
        clips = clipping.clipnorm or clipping.global_clipnorm or joint_limit
        if count > 0 and (clips or scaling.guarded):
            squares = _squared_norms(groups, router)
            if scaling.guarded:
                overflowed = graph.either(overflowed, _any_not_finite(squares))
            if clips and own is not None:  # The limits are for the unscaled gradients.
                squares *= tf.square(own)
            if joint_limit:
                joint_squares[position] = squares
            elif clipping.clipnorm:
                own = _clipped(own, squares, clipping.clipnorm)
            elif clipping.global_clipnorm:
                totals = _spread(tf.reduce_sum(squares), squares)
                own = _clipped(own, totals, clipping.global_clipnorm)
        scales.append(own)
    if joint_limit and joint_squares:
        total = tf.reduce_sum(tf.concat(list(joint_squares.values()), 0))
        for position, squares in joint_squares.items():
            scales[position] = _clipped(scales[position], _spread(total, squares), joint_limit)
    return Conditioned(scales, overflowed)


def any_overflowed(groups: Sequence[Group], router: Router) -> tf.Tensor:
    return _any_not_finite(_squared_norms(groups, router))


def _squared_norms(groups: Sequence[Group], router: Router) -> tf.Tensor:
    """A wide number for each gradient of the step, finite only if the gradient is."""
    parts = []
    for group in groups:
        path = fused if router.is_fused(group.device) else portable
        parts.append(path.squared_norms(group))
    if len(parts) == 1:
        return parts[0]
    positions = [position for group in groups for position in group.positions]
    # An int32 constant lives on the host, and a GPU would copy it in every step.
    return tf.gather(tf.concat(parts, 0), np.argsort(positions).astype(np.int64))


def _any_not_finite(squares: tf.Tensor) -> tf.Tensor:
    return tf.logical_not(tf.reduce_all(tf.math.is_finite(squares)))


def _spread(total: tf.Tensor, squares: tf.Tensor) -> tf.Tensor:
    return tf.fill(squares.shape, total)


def _clipped(scales: tf.Tensor | None, squares: tf.Tensor, limit: float) -> tf.Tensor:
    """`scales`, times the factor that brings each of these squared norms down to `limit`."""
    factors = limit / tf.maximum(tf.sqrt(squares), limit)
    return factors if scales is None else factors * scales
