"""What the step being traced will run on."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

_tpu_variables = contextvars.ContextVar("tpu_variables", default=False)


def in_xla() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


@functools.cache
def device_type(device: str) -> str:
    unplaced = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
    return tf.DeviceSpec.from_string(device).device_type or unplaced


def for_tpu() -> bool:
    if _tpu_variables.get():
        return True
    graph = tf.compat.v1.get_default_graph() if in_xla() else None
    while graph is not None:
        context = graph._get_control_flow_context()
        while context is not None:
            if type(context).__name__ == "TPUReplicateContext":
                return True
            context = context.outer_context
        graph = getattr(graph, "outer_graph", None)
    return False


@contextlib.contextmanager
def variables_on(device: str) -> Iterator[None]:
    """`jit_compile` reaches a TPU with no TPU context, by way of where the variables are."""
    token = _tpu_variables.set(device_type(device) == "TPU")
    try:
        yield
    finally:
        _tpu_variables.reset(token)


def scalar_dtype() -> tf.DType:
    """A TPU only emulates float64, and not for every op."""
    return tf.float32 if for_tpu() else tf.float64


@contextlib.contextmanager
def fused_op_on(device: str) -> Iterator[None]:
    """Places an op, and keeps auto-clustering from compiling it: that could only add copies."""
    uncompiled_graph = not tf.executing_eagerly() and not in_xla()
    scope: Any = contextlib.nullcontext()
    if uncompiled_graph:
        scope = tf.xla.experimental.jit_scope(compile_ops=False)
    with tf.device(device), scope:
        yield
