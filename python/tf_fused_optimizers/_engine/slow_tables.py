"""Warnings about the tables that a lazy step still passes over whole."""

import tensorflow as tf

from .parameters import Gradient, Parameter
from .step import Share

# With fewer rows, a batch lists much of a table anyway.
LARGE = 4096

_CAUSES = (
    "The usual causes are a regularizer on the table, a second use of it such as a tied output "
    "layer, and arithmetic on it before the lookup."
)


def warn(share: Share) -> None:
    asked = share.step.lazy
    tables = [gradient for gradient in share.gradients if _is_lazy_table(gradient.parameter, asked)]
    warnings = [warning for gradient in tables if (warning := _warning(gradient, asked))]
    all_dense = bool(share.gradients) and all(g.indices is None for g in share.gradients)
    if asked and all_dense and not warnings:
        warnings = [f"`lazy=True` has no effect, because no gradient is sparse. {_CAUSES}"]
    for warning in warnings:
        share.step.router.warn_once(warning)


def _warning(gradient: Gradient, asked: bool) -> str | None:
    table = gradient.parameter
    start = "Despite `lazy=True`, each" if asked else "Each"
    effect = f"{start} step passes over all {table.shape[0]:,} rows of {table}"
    if gradient.indices is None:
        return f"{effect}, because its gradient is dense. {_CAUSES}"
    if _is_cast_before_its_lookup(gradient):
        return (
            f"{effect}, because the model casts it before the lookup. Keras does so for an "
            "`Embedding` with a mixed-precision dtype of its own in a float32 model. Cast the "
            "layer's output instead."
        )
    return None


def _is_lazy_table(parameter: Parameter, asked: bool) -> bool:
    if not (asked or parameter.lazy) or parameter.shape.rank < 2 or parameter.shape[0] < LARGE:
        return False
    name = parameter.path.rpartition("/")[2]
    if asked:  # Keras calls the matrices that it multiplies by "kernel". Any other may be a table.
        return "kernel" not in name
    # A rule that is lazy by itself, such as Adagrad, is no sign of a lookup.
    return "embeddings" in name


def _is_cast_before_its_lookup(gradient: Gradient) -> bool:
    """Only a traced step shows this. The gradient of a cast stays sparse."""
    if not tf.is_symbolic_tensor(gradient.values):
        return False
    handle = gradient.parameter.variable.handle
    captures = getattr(gradient.values.graph, "captures", ())
    tensors = [inner for outer, inner in captures if outer is handle]
    # `embedding_bag` begins with a StopGradient.
    for kinds in ({"ReadVariableOp"}, {"Cast"}, {"GatherV2", "StopGradient"}):
        tensors = [op.outputs[0] for x in tensors for op in x.consumers() if op.type in kinds]
    return bool(tensors)
