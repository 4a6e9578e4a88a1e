"""The forward pass: each bag's weighted sum of rows, in at least float32.

On a CPU, a row for each id would go out to memory and come back, which takes several times as long
as the lookup. Only `tf.gather` reads the table, so a bad id fares as in any lookup, on any device.
"""

from collections.abc import Callable

import tensorflow as tf

from .._engine import target
from .._engine.slots import compute_dtype
from .inputs import Bags

# The rows that are looked up at a time have this many elements, and stay in cache.
BLOCK = 2**18


def on_cpu(table: tf.Tensor, bags: Bags, weights: tf.Tensor | None) -> tf.Tensor:
    count = bags.ids.shape.num_elements()
    if count is not None and count * table.shape[1] <= BLOCK:
        return at_once(table, bags, weights)
    if bags.members is None:
        way = _by_columns if target.in_xla() else _by_blocks_of_bags
    else:
        way = at_once if target.in_xla() else _by_blocks_of_ids
    return way(table, bags, weights)


def at_once(table: tf.Tensor, bags: Bags, weights: tf.Tensor | None) -> tf.Tensor:
    return bags.sum(_rows(table, bags.ids, weights))


def weighted(rows: tf.Tensor, weights: tf.Tensor | None) -> tf.Tensor:
    rows = tf.cast(rows, compute_dtype(rows.dtype))
    return rows if weights is None else rows * tf.expand_dims(weights, -1)


def _rows(table: tf.Tensor, ids: tf.Tensor, weights: tf.Tensor | None) -> tf.Tensor:
    return weighted(tf.gather(table, ids), weights)


def _by_columns(table: tf.Tensor, bags: Bags, weights: tf.Tensor | None) -> tf.Tensor:
    """XLA fuses a lookup into an addition, but not into a reduction."""

    def columns(x: tf.Tensor) -> tf.Tensor:
        # The loop's body must compile even if there is no column.
        return tf.transpose(x if bags.ids.shape[1] else tf.pad(x, [[0, 0], [0, 1]]))

    ids, factors = columns(bags.ids), None if weights is None else columns(weights)

    def add(column: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        own = None if factors is None else tf.gather(factors, column)
        return column + 1, tf.ensure_shape(total + _rows(table, tf.gather(ids, column), own), shape)

    zeros = tf.zeros([bags.count, table.shape[1]], compute_dtype(table.dtype))
    shape, length = zeros.shape, tf.shape(bags.ids)[1]
    return tf.while_loop(lambda column, _: column < length, add, (0, zeros))[1]


def _by_blocks_of_bags(table: tf.Tensor, bags: Bags, weights: tf.Tensor | None) -> tf.Tensor:
    """All blocks have one size, as XLA may compile an exported graph. The last bag pads them."""
    dtype, width = compute_dtype(table.dtype), table.shape[1]
    blocks = _count_of_blocks(bags.count, BLOCK // tf.maximum(tf.shape(bags.ids)[1] * width, 1))
    size = (bags.count + blocks - 1) // blocks

    def block(i: tf.Tensor) -> list[tf.Tensor]:
        own = tf.minimum(i * size + tf.range(size), bags.count - 1)
        ids = tf.gather(bags.ids, own)
        factors = tf.ones_like(ids, dtype) if weights is None else tf.gather(weights, own)
        # A product is faster than a sum over the middle axis, even with ones.
        return [tf.squeeze(tf.matmul(factors[:, None], _rows(table, ids, None)), 1)]

    (sums,) = _in_blocks(block, blocks, [tf.TensorSpec([None, width], dtype)])
    return sums[: bags.count]


def _by_blocks_of_ids(table: tf.Tensor, bags: Bags, weights: tf.Tensor | None) -> tf.Tensor:
    """A block leaves a partial sum for each run of ids in one bag."""
    width = table.shape[1]
    size = max(BLOCK // max(width, 1), 1)

    def block(i: tf.Tensor) -> list[tf.Tensor]:
        part = slice(i * size, (i + 1) * size)
        rows = _rows(table, bags.ids[part], None if weights is None else weights[part])
        members = bags.of_each_id[part]
        begins = members != tf.concat([[-1], members], 0)[:-1]
        runs = tf.cumsum(tf.cast(begins, tf.int32)) - 1
        # The fastest of the segment sums.
        partial = tf.sparse.segment_sum(rows, tf.range(tf.size(runs)), runs)
        return [partial, tf.gather(members, tf.where(begins)[:, 0])]

    specs = [
        tf.TensorSpec([None, width], compute_dtype(table.dtype)),
        tf.TensorSpec([None], tf.int64),
    ]
    sums, met = _in_blocks(block, _count_of_blocks(tf.size(bags.ids), size), specs)
    return tf.math.unsorted_segment_sum(sums, met, bags.count)


def _count_of_blocks(count: tf.Tensor | int, largest: tf.Tensor | int) -> tf.Tensor:
    """At least one."""
    largest = tf.maximum(largest, 1)
    return tf.maximum((count + largest - 1) // largest, 1)


def _in_blocks(
    block: Callable[[tf.Tensor], list[tf.Tensor]], blocks: tf.Tensor, specs: list[tf.TensorSpec]
) -> list[tf.Tensor]:
    """The concatenated results for each number in `range(blocks)`."""

    def advance(i: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[tf.Tensor, list]:
        return i + 1, [array.write(i, x) for array, x in zip(arrays, block(i), strict=True)]

    empty = [
        tf.TensorArray(spec.dtype, blocks, element_shape=spec.shape, infer_shape=False)
        for spec in specs
    ]
    _, arrays = tf.while_loop(lambda i, _: i < blocks, advance, (0, empty), parallel_iterations=1)
    return [array.concat() for array in arrays]
