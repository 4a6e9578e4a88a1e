"""`embedding_bag` and `EmbeddingBag` by themselves. test_pooling.py has them in a step."""

import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from support import address, error, normal
from tf_fused_optimizers._bags import sums

ROWS, WIDTH = 11, 3
(TABLE,) = normal([(ROWS, WIDTH)])
LISTS = [[], [4, 1, 4, 10], [0], [], [7, 2, 2], []]
PADDED = np.array([[4, 1, 4, 10], [0, 0, 0, 0], [7, 2, 0, 0], [3, 0, 9, 9], [5, 6, 8, 1]])
COMBINERS = ["sum", "mean", "sqrtn"]


@pytest.fixture(params=[8, sums.BLOCK], ids=["in blocks", "at once"])
def block(request, monkeypatch):
    monkeypatch.setattr(sums, "BLOCK", request.param)


def laid_out(layout, values=None):
    """The ids, or else `values` in their place."""
    if layout in ("dense", "single"):
        ids = PADDED[:, :1] if layout == "single" else PADDED
        return tf.constant(ids) if values is None else tf.reshape(values, ids.shape)
    ids = tf.ragged.constant(LISTS, tf.int32)
    x = ids if values is None else ids.with_values(values)
    return x if layout == "ragged" else x.to_sparse()


def lists_of(layout):
    return laid_out(layout).numpy().tolist() if layout in ("dense", "single") else LISTS


def by_definition(table, lists, weights, combiner):
    """Bag by bag, out of ops whose gradients are TensorFlow's."""
    pooled = []
    for ids, own in zip(lists, tf.split(weights, list(map(len, lists))), strict=True):
        total = tf.linalg.matvec(tf.one_hot(ids, ROWS, axis=0) if ids else tf.zeros([ROWS, 0]), own)
        if ids and combiner != "sum":
            total /= tf.reduce_sum(own) if combiner == "mean" else tf.norm(own)
        pooled.append(total)
    return tf.stack(pooled) @ table


def with_gradients(function, table, weights):
    with tf.GradientTape() as tape:
        tape.watch([table, weights])
        pooled = function(table, weights)
        loss = tf.reduce_sum(tf.sin(pooled + tf.range(WIDTH, dtype=pooled.dtype)))
    return pooled, *tape.gradient(loss, [table, weights])


def assert_as_defined(layout, combiner, weighted, wrap=lambda function: function):
    lists, table = lists_of(layout), tf.Variable(TABLE)
    weights = 1 + weighted * tf.sin(tf.range(sum(map(len, lists)), dtype=tf.float32)) / 2

    def step(ids, weights):
        def ours(table, weights):
            own = laid_out(layout, weights) if weighted else None
            return tfo.embedding_bag(table, ids, own, combiner)

        return with_gradients(ours, table, weights)

    pooled, of_table, of_weights = wrap(step)(laid_out(layout), weights)
    wanted = with_gradients(lambda t, w: by_definition(t, lists, w, combiner), table, weights)
    assert isinstance(of_table, tf.IndexedSlices)
    assert error(pooled, wanted[0]) < 2e-6
    assert error(tf.convert_to_tensor(of_table), wanted[1]) < 5e-6
    if weighted:
        np.testing.assert_allclose(of_weights, wanted[2], atol=5e-6)


@pytest.mark.parametrize("layout", ["dense", "single", "ragged", "sparse"])
def test_the_sums_and_both_gradients_are_as_defined(layout, block):
    for combiner in COMBINERS:
        assert_as_defined(layout, combiner, weighted=False)
        assert_as_defined(layout, combiner, weighted=True)


@pytest.mark.parametrize("layout", ["dense", "ragged"])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_trace_for_any_batch_is_as_defined(layout, compiled, monkeypatch):
    monkeypatch.setattr(sums, "BLOCK", 8)
    kind = tf.TensorSpec if layout == "dense" else tf.RaggedTensorSpec
    specs = [kind([None, None], laid_out(layout).dtype), tf.TensorSpec([None])]
    wrap = tf.function(input_signature=specs, jit_compile=compiled, autograph=False)
    assert_as_defined(layout, "sqrtn", weighted=True, wrap=wrap)


@pytest.mark.parametrize("compiled", [False, True])
def test_no_ids_and_no_weight_give_zeros(compiled):
    def step(ids, weights):
        return with_gradients(
            lambda table, own: tfo.embedding_bag(table, ids, own, "sqrtn"),
            tf.constant(TABLE),
            weights,
        )

    specs = [tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None, None])]
    traced = tf.function(step, specs, jit_compile=compiled, autograph=False)
    for shape in [(2, 0), (0, 2), (2, 2)]:
        pooled, of_table, of_weights = traced(tf.ones(shape, tf.int32), tf.zeros(shape))
        assert pooled.shape == (shape[0], WIDTH)
        assert not any(np.any(x) for x in (pooled, of_table.values, of_weights))


def test_sparse_ids_may_be_in_any_order(block):
    ids = tf.SparseTensor([[2, 0], [0, 0], [2, 1], [0, 1]], [1, 2, 3, 4], [3, 2])
    wanted = [TABLE[2] + TABLE[4], np.zeros(WIDTH), TABLE[1] + TABLE[3]]
    assert error(tfo.embedding_bag(TABLE, ids), wanted) < 1e-6


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_a_sum_is_rounded_once(dtype, block):
    table, ids = tf.constant([[49_152.0], [64.0]], dtype), np.array([[0] * 2 + [1] * 30])
    for weights in (None, np.ones(ids.shape)):
        pooled = tfo.embedding_bag(table, ids, weights, "mean")
        assert pooled.dtype == dtype and pooled == tf.constant(3132.0, dtype)


@pytest.mark.parametrize("bad", [-1, ROWS])
def test_a_bad_id_is_an_error(bad, block):
    for ids in ([[1, 2, bad]], [[bad]], tf.ragged.constant([[1], [2, bad]])):
        with pytest.raises(tf.errors.InvalidArgumentError, match=rf"{bad} is not in \[0, {ROWS}"):
            tfo.embedding_bag(TABLE, ids)


def test_bad_arguments_are_named():
    ragged = tf.ragged.constant([[1], [2, 3]])
    for kind, cause, arguments in [
        (ValueError, "`combiner`", (TABLE, PADDED, None, "max")),
        (ValueError, "`table`", (TABLE[0], PADDED)),
        (TypeError, "`table`", (PADDED, PADDED)),
        (TypeError, "integers", (TABLE, TABLE)),
        (ValueError, r"\[batch, length\]", (TABLE, PADDED[0])),
        (ValueError, "`weights` have", (TABLE, PADDED, PADDED.T)),
        (TypeError, "`weights` are dense", (TABLE, ragged, [[1.0, 1.0], [1.0, 1.0]])),
        (tf.errors.InvalidArgumentError, "one entry", (TABLE, ragged, ragged[::-1])),
    ]:
        with pytest.raises(kind, match=cause):
            tfo.embedding_bag(*arguments)
    with pytest.raises(ValueError, match="`combiner`"):
        tfo.EmbeddingBag(3, 2, "max")
    with pytest.raises(ValueError, match="`input_dim`"):
        tfo.EmbeddingBag(0, 2)


def test_a_lookup_leaves_the_table_readable_without_a_copy(block):
    table = tf.Variable(TABLE)
    tf.function(lambda: tfo.embedding_bag(table, PADDED), autograph=False)()
    held = tf.convert_to_tensor(table)
    assert address(table) == address(held)


def test_xla_compiles_a_lookup_that_was_traced_for_any_shape_without_it(monkeypatch):
    monkeypatch.setattr(
        sums, "BLOCK", 2 * PADDED.shape[1] * WIDTH
    )  # Two bags, so one is left over.
    lookup = tf.function(lambda ids: tfo.embedding_bag(TABLE, ids), autograph=False)
    traced = lookup.get_concrete_function(tf.TensorSpec([None, None], tf.int64))
    compiled = tf.function(lambda ids: traced(ids), jit_compile=True, autograph=False)
    for run in (traced, compiled):
        assert error(run(tf.constant(PADDED)), TABLE[PADDED].sum(1)) < 1e-6


def test_a_dropped_trace_does_not_keep_its_table():
    def traced_once():
        table = tf.Variable(TABLE)
        tf.function(lambda: tfo.embedding_bag(table, PADDED), autograph=False)()
        return weakref.ref(table.handle)

    handle = traced_once()
    gc.collect()
    assert handle() is None


def test_a_sharded_table_is_looked_up_shard_by_shard():
    shards = [tf.Variable(TABLE[:6]), tf.Variable(TABLE[6:])]
    table = tf.__internal__.distribute.ShardedVariable(shards)
    with tf.GradientTape() as tape:
        pooled = tfo.embedding_bag(table, PADDED, combiner="mean")
    assert error(pooled, TABLE[PADDED].mean(1)) < 1e-6
    assert all(isinstance(x, tf.IndexedSlices) for x in tape.gradient(pooled, shards))


def test_the_layer_leaves_out_padding_and_keeps_its_gradient_sparse_in_mixed_precision():
    layer = tfo.EmbeddingBag(ROWS, WIDTH, "mean", mask_zero=True, dtype="mixed_float16")
    layer.build()
    layer.set_weights([TABLE])
    with tf.GradientTape() as tape:
        pooled = layer(PADDED.astype(np.float32))
    lists = [ids[ids > 0].tolist() for ids in PADDED]
    wanted = by_definition(TABLE, lists, tf.ones(np.count_nonzero(PADDED)), "mean")
    assert pooled.dtype == tf.float16 and error(pooled, wanted) < 1e-3
    gradient = tape.gradient(pooled, layer.embeddings)
    assert isinstance(gradient, tf.IndexedSlices) and gradient.dtype == tf.float32
    assert not np.any(tf.convert_to_tensor(gradient)[0])
    assert np.array_equal(layer(tf.ragged.constant(lists)), pooled)
    assert np.array_equal(layer(tf.sparse.from_dense(PADDED)), pooled)


def test_a_model_is_saved_and_its_export_holds_only_stock_ops(tmp_path):
    ids, weights = keras.Input((None,), dtype="int64"), keras.Input((None,))
    layer = tfo.EmbeddingBag(ROWS, WIDTH, "sqrtn", True, embeddings_constraint="non_neg")
    model = keras.Model([ids, weights], layer(ids, weights))
    batch = [tf.constant(PADDED), tf.constant(PADDED / 7 + 1, tf.float32)]
    model.save(tmp_path / "a.keras")
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    assert loaded.layers[-1].get_config() == layer.get_config()
    assert np.array_equal(loaded(batch), model(batch))

    model.export(str(tmp_path / "served"), verbose=False)
    served = tf.saved_model.load(str(tmp_path / "served"))
    assert error(served.serve(batch), model(batch)) < 1e-6
    assert error(tf.function(served.serve, jit_compile=True)(batch), model(batch)) < 1e-6
    library = served.serve.concrete_functions[0].graph.as_graph_def().library
    used = {node.op for function in library.function for node in function.node_def}
    assert "GatherV2" in used and used <= set(dir(tf.raw_ops)) - {"PyFunc", "EagerPyFunc"}
    with tf.GradientTape() as tape:
        pooled = served.serve(batch)
    tuned = tape.gradient(pooled, served.trainable_variables[0])
    with tf.GradientTape() as tape:
        pooled = model(batch)
    wanted = tape.gradient(pooled, layer.embeddings)
    assert error(tf.convert_to_tensor(tuned), tf.convert_to_tensor(wanted)) < 1e-6
