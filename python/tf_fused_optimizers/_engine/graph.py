"""Reads, writes and control flow that act on this replica alone, eagerly or in a graph."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from . import target

# Ops that have been issued, for later ones to wait on. Eagerly they are None.
Ops = list[Any]
# A bool tensor, or a Python bool where the answer is known while tracing.
Flag = Any


def read(variable: tf.Variable) -> tf.Tensor:
    value = tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype)
    value.set_shape(variable.shape)
    return value


def write(variable: tf.Variable, value: Any) -> Any:
    # Through the handle: under a strategy, `assign` would synchronise the replicas.
    value = tf.cast(value, variable.dtype)
    return tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


def add_to(variable: tf.Variable, value: Any) -> Any:
    return tf.raw_ops.AssignAddVariableOp(resource=variable.handle, value=value)


def choose(flag: Flag, x: Any, otherwise: Any) -> tf.Tensor:
    """By one flag, or one for each row, between like shapes. `tf.where` fails at a high rank."""
    return tf.raw_ops.Select(condition=flag, x=x, y=otherwise)


def clip(x: tf.Tensor, limit: float) -> tf.Tensor:
    """Passes on a NaN, which XLA's clamp on a CPU turns into a bound in TensorFlow 2.20."""
    clipped = tf.clip_by_value(x, -limit, limit)
    return choose(tf.math.is_nan(x), x, clipped) if target.in_xla() else clipped


def write_unless(flag: Flag, variable: tf.Variable, value: Any) -> Any:
    """With no branch: if `flag` is set, the variable is given the value that it has."""
    return write(variable, value if flag is False else tf.where(flag, read(variable), value))


def joined(ops: Iterable[Any]) -> Ops:
    """At most one op that follows `ops`, so that N ops wait for N others through 2N edges."""
    ops = [op for op in ops if op is not None]
    if not ops or tf.executing_eagerly():
        return []
    with tf.control_dependencies(ops):
        return [tf.no_op()]


@contextlib.contextmanager
def after(ops: Iterable[Any]) -> Iterator[None]:
    """Nothing in the block runs before all of `ops` have, nor at all if one of them fails.

    The block must not hand over to another replica, whose ops would be taken for its own.
    """
    barriers = joined(ops)
    if not barriers:
        yield
        return
    (barrier,) = barriers
    traced = barrier.graph
    start = len(traced.get_operations())
    with tf.control_dependencies([barrier]):
        yield
    # TensorFlow omits the edge to an op whose input has one, and the graph optimizer drops the
    # edges of some ops that it simplifies away, as in not(not(x)).
    for op in traced.get_operations()[start:]:
        if op.op_def.is_stateful:
            op._add_control_input(barrier)


def negate(flag: Flag) -> Flag:
    return not flag if isinstance(flag, bool) else tf.logical_not(flag)


def either(first: Flag, second: Flag) -> Flag:
    if first is False:
        return second
    if second is False:
        return first
    return tf.logical_or(first, second)


def false_after(variables: Iterable[tf.Variable]) -> Flag:
    """False, but under XLA only once these are written. Nothing else orders what follows there."""
    if not target.in_xla():
        return False
    firsts = (tf.reshape(read(v), [-1])[0] for v in variables if v.shape.num_elements() > 0)
    # No number is greater than infinity, but XLA does not fold the comparison away.
    return functools.reduce(either, (first > float("inf") for first in firsts), False)


def when(condition: Flag, action: Callable[[], Ops]) -> Ops:
    if isinstance(condition, bool) or tf.executing_eagerly():
        return action() if condition else []

    def run() -> tf.Tensor:
        with after(action()):
            return tf.constant(True)

    return [tf.cond(condition, run, lambda: tf.constant(False))]


def is_multiple(count: tf.Tensor, period: int) -> tf.Tensor:
    # FloorMod would move the count to the host on a GPU.
    return tf.equal(count // period * period, count)


def wide(value: Any) -> tf.Tensor:
    """In the dtype of a step's scalars: float64, except on a TPU."""
    dtype = target.scalar_dtype()
    # `tf.cast` alone would round a Python float to float32 first.
    return tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype)


def wide_scalar(value: Any) -> tf.Tensor:
    return tf.reshape(wide(value), [])


def with_shape(x: tf.Tensor, shape: list[int | None]) -> tf.Tensor:
    """Makes a shape static. Uncompiled, the caller has checked it; only axis 0 may be None."""
    rows_agree = x.shape.rank is not None and x.shape.as_list()[1:] == shape[1:]
    if rows_agree and (None in shape or x.shape == shape):
        return x
    if target.in_xla():
        return tf.ensure_shape(x, shape)
    # Given `ensure_shape`, the graph optimizer would take the caller's check for granted.
    return tf.reshape(x, [tf.shape(x)[0] if size is None else size for size in shape])


def norm(x: tf.Tensor) -> tf.Tensor:
    """Wide, and finite even where the squares overflow the dtype of `x`."""
    sizes = tf.abs(x)
    if not x.shape.num_elements():  # It may be empty, and the maximum of nothing is infinite.
        sizes = tf.concat([tf.reshape(sizes, [-1]), tf.zeros(1, x.dtype)], 0)
    unit = tf.clip_by_value(tf.reduce_max(sizes), 1, 2.0**100)
    return wide(tf.sqrt(tf.reduce_sum(tf.square(x / unit)))) * wide(unit)
