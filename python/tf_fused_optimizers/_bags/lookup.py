"""`embedding_bag`: its combiners, its placement and its gradient."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .._engine import fused_lookups, pooling, target
from .._engine.parameters import DTYPES
from .._engine.slots import compute_dtype
from . import inputs, sums
from .inputs import Bags

COMBINERS = ("sum", "mean", "sqrtn")


def check_combiner(combiner: Any) -> str:
    if combiner not in COMBINERS:
        raise ValueError(f"`combiner` must be one of {COMBINERS}, but is {combiner!r}.")
    return combiner


def embedding_bag(table: Any, ids: Any, weights: Any = None, combiner: str = "sum") -> tf.Tensor:
    """Looks up each bag of ids, and pools its rows into one.

    The table's gradient is an ordinary `tf.IndexedSlices`. In a traced step, this package's
    optimizers take it as one row for each bag, and its values are never computed.

    >>> embedding_bag(tf.eye(3), tf.ragged.constant([[0, 2], []]), combiner="mean").numpy()
    array([[0.5, 0. , 0.5],
           [0. , 0. , 0. ]], dtype=float32)

    Args:
        table: A variable or tensor of shape [rows, width].
        ids: Integers of shape [batch, length]: dense, a `tf.RaggedTensor` or a `tf.SparseTensor`.
            One that is not a row of the table is an error wherever it is for `tf.gather`.
        weights: A factor for each id, laid out as `ids` are. They get a gradient too.
        combiner: "sum", or "mean" to divide that by the sum of the weights, or "sqrtn" to divide
            it by the root of the sum of their squares. Where the divisor is 0, so is the result.

    Returns:
        A tensor of shape [batch, width] and the table's dtype. An empty bag gives zeros.
    """
    return look_up(table, ids, weights, combiner, mask_zero=False)


@tf.autograph.experimental.do_not_convert
def look_up(table: Any, ids: Any, weights: Any, combiner: str, mask_zero: bool) -> tf.Tensor:
    check_combiner(combiner)
    device = _device(table)
    with tf.name_scope("embedding_bag"):
        remote = _is_remote(table, device)
        if not remote:
            # Not a variable's `sparse_read`, which would make every later read of it a copy.
            table = tf.convert_to_tensor(table)
        _check_table(table)
        dtype = compute_dtype(table.dtype)
        bags, weights = inputs.unpack(ids, weights, dtype)
        if mask_zero:
            kept = tf.ones_like(bags.ids, dtype) if weights is None else weights
            weights = tf.where(tf.equal(bags.ids, 0), tf.zeros_like(kept), kept)
        if weights is not None and combiner != "sum":
            sizes = bags.sum(weights if combiner == "mean" else tf.square(weights))
            weights *= bags.spread(_reciprocal(sizes, combiner))
        if remote:
            pooled = bags.sum(sums.weighted(tf.nn.embedding_lookup(table, bags.ids), weights))
        else:
            pooled = _pool(table, bags, weights, device)
        if weights is None and combiner != "sum":
            pooled *= _reciprocal(bags.sum(tf.ones_like(bags.ids, dtype)), combiner)[:, None]
        return tf.cast(pooled, table.dtype)


def _check_table(table: Any) -> None:
    if table.dtype not in DTYPES:
        raise TypeError(
            f"`table` must be float32, float64, bfloat16 or float16, but is {table.dtype.name}."
        )
    if table.shape.rank != 2 or table.shape[1] is None:
        raise ValueError(
            f"`table` must have the shape [rows, width] with a known width, but has {table.shape}."
        )


def _device(table: Any) -> str:
    if not tf.is_tensor(table):
        return ""
    # A Keras variable's device is that of its `value`, which in TensorFlow's is a method.
    value = getattr(table, "value", table)
    return getattr(table if callable(value) else value, "device", "")


def _is_remote(table: Any, device: str) -> bool:
    """Reading such a table whole would send it over the network."""
    sharded = isinstance(table, tf.__internal__.distribute.ShardedVariable)
    return sharded or (not isinstance(table, tf.Tensor) and "/job:ps/" in device)


def _reciprocal(sizes: tf.Tensor, combiner: str) -> tf.Tensor:
    """Of the combiner's divisor. At 0, both it and its gradient are 0."""
    empty = tf.equal(sizes, 0)
    sizes = tf.where(empty, tf.ones_like(sizes), sizes)
    return tf.where(empty, tf.zeros_like(sizes), 1 / (sizes if combiner == "mean" else sizes**0.5))


def _pool(table: tf.Tensor, bags: Bags, weights: tf.Tensor | None, device: str) -> tf.Tensor:
    on_cpu = target.device_type(device) == "CPU" and not target.for_tpu()

    def beside_the_table() -> Any:
        # A GPU would take the lookup, and have the whole table copied to it.
        apart = on_cpu and target.device_type("") != "CPU" and not target.in_xla()
        return tf.device("CPU") if apart else contextlib.nullcontext()

    # There may be nothing to pool. But replicas must exchange one form, whatever their shapes.
    alone = tf.distribute.get_strategy().num_replicas_in_sync == 1
    single = alone and bags.members is None and bags.ids.shape[1] == 1

    results: list[tf.Tensor | None] = [None]

    @tf.custom_gradient
    def pool(table: tf.Tensor, *weights: tf.Tensor) -> tuple[list, Callable[..., Any]]:
        def gradient(of_sums: Any) -> list[Any]:
            of_sums = tf.ensure_shape(tf.convert_to_tensor(of_sums), shape)
            values = tf.cast(of_sums, table.dtype)
            if weights or not single:
                values = pooling.expanded(values, bags.of_each_id, *weights)
            of_table = tf.IndexedSlices(values, tf.reshape(bags.ids, [-1]), tf.shape(table))
            if not weights:
                return [of_table]
            with beside_the_table():
                rows = sums.weighted(tf.gather(table, bags.ids), None)
            return [of_table, tf.reduce_sum(rows * bags.spread(of_sums), -1)]

        factors = tf.stop_gradient(weights[0]) if weights else None
        rows = tf.stop_gradient(table)
        if on_cpu and not single:
            total = sums.on_cpu(rows, bags, factors)
        else:
            total = sums.at_once(rows, bags, factors)
        if on_cpu and bags.members is None:
            total = fused_lookups.replaceable(total, rows, bags.ids, factors)
        total.set_shape(shape)
        results[0] = total
        return results, _owned_by(total, gradient)

    shape = [None if tf.is_tensor(bags.count) else bags.count, table.shape[1]]
    with beside_the_table():
        (pooled,) = pool(table) if weights is None else pool(table, weights)
    # TensorFlow 2.20 keeps this list for ever, and through it would keep the graph and its tables.
    results[0] = None
    return pooled


def _owned_by(result: tf.Tensor, gradient: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """TensorFlow never frees a traced gradient function, which would hold the graph and tables."""
    if not tf.is_symbolic_tensor(result):
        return gradient
    result._pooled_gradient = gradient
    reference: Any = weakref.ref(gradient)
    return lambda of_result: reference()(of_result)
