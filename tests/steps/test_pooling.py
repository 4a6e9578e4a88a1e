"""A pooled gradient reaches the fused ops as one row for each bag, and gives the same update."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from routes import CUSTOM_CALL, FUSED, PLAIN_HLO, PORTABLE
from support import address, assert_close, normal, values_of, variable
from tf_fused_optimizers._bags import sums
from tf_fused_optimizers._engine import slow_tables
from tf_fused_optimizers._library import library
from tf_fused_optimizers._versions import minor

ROWS, WIDTH, BATCH, LENGTH = 23, 4, 5, 7
IDS = np.random.default_rng(0).integers(0, ROWS, (2, BATCH, LENGTH))
IDS[:, 1] = 0


def looked_up(table, ids):
    """As Keras's `Embedding` does."""
    return keras.ops.take(tf.convert_to_tensor(table), ids, axis=0)


def weights_of(ids):
    return tf.cast(ids % 3, tf.float32) / 2


def masked_mean(table, ids):
    # An empty bag's gradient is NaN, which only Keras 3.15 and later keep from the table.
    mask = (ids > 0) | ((tf.range(LENGTH) == 0) & (minor(keras.__version__) < (3, 15)))
    pooled = keras.layers.GlobalAveragePooling1D()(looked_up(table, ids), mask=mask)
    return tf.where(tf.math.is_nan(pooled), 0.0, pooled)


def weighted_sum(table, ids, weights):
    return tf.reduce_sum(looked_up(table, ids) * weights[..., None], 1)


def shared(table, ids):
    bags = tfo.embedding_bag(table, ids) * tfo.embedding_bag(
        table, ids[:, 2:], weights_of(ids[:, 2:])
    )
    return bags + looked_up(table, ids[:, 0]) + masked_mean(table, ids)


POOLED = {
    "sum": lambda table, ids: tfo.embedding_bag(table, ids),
    "weighted": lambda table, ids: tfo.embedding_bag(table, ids, weights_of(ids), "mean"),
    "ragged": lambda table, ids: tfo.embedding_bag(
        table, tf.RaggedTensor.from_tensor(ids, padding=0), combiner="sqrtn"
    ),
    "shared": shared,
    "stock sum": lambda table, ids: tf.reduce_sum(looked_up(table, ids), 1),
    "stock mean": lambda table, ids: tf.reduce_mean(looked_up(table, ids), -2, keepdims=True),
    "stock over the batch": lambda table, ids: tf.reduce_sum(looked_up(table, ids), 0),
    "stock mixed": lambda table, ids: tf.cast(
        tf.reduce_mean(tf.cast(looked_up(table, ids), tf.float64), 1), tf.float32
    ),
    "stock masked": masked_mean,
    "stock weighted": lambda table, ids: weighted_sum(table, ids, weights_of(ids)),
}
# These resemble pooled gradients, and need only be right.
OTHERS = {
    "over the width": lambda table, ids: tf.reduce_sum(looked_up(table, ids), -1),
    "over all": lambda table, ids: tf.reduce_mean(looked_up(table, ids)),
    "one bag for the batch": lambda table, ids: weighted_sum(table, ids[:1], weights_of(ids)),
    "weights by column": lambda table, ids: tf.reduce_sum(
        looked_up(table, ids) * tf.range(WIDTH, dtype=tf.float32), 1
    ),
    "not linear": lambda table, ids: tf.reduce_sum(tf.tanh(looked_up(table, ids)), 1),
    "regrouped": lambda table, ids: tf.reduce_sum(
        tf.reshape(looked_up(table, ids), [-1, 2 * LENGTH, WIDTH // 2]), 1
    ),
}


class Job:
    """A table for each model, and a step over all of them that keeps its gradients."""

    def __init__(self, models, optimizer):
        starts = normal([(ROWS, WIDTH)] * len(models))
        self.tables = [tf.Variable(x, name=f"table{i}") for i, x in enumerate(starts)]
        self.models, self.optimizer = models, optimizer

    def step(self, ids):
        with tf.GradientTape() as tape:
            pairs = zip(self.models, self.tables, strict=True)
            loss = sum(tf.reduce_sum(tf.sin(model(table, ids))) for model, table in pairs)
            loss = getattr(self.optimizer, "scale_loss", tf.identity)(loss)
        self.gradients = tape.gradient(loss, self.tables)
        self.optimizer.apply_gradients(zip(self.gradients, self.tables, strict=True))

    def traced(self, batch=BATCH, **options):
        spec = tf.TensorSpec([batch, LENGTH], tf.int64)
        return tf.function(self.step, [spec], autograph=False, **options)


def expanded_twin(models, optimizer):
    """Eager steps have no graph in which to find anything."""
    twin = Job(models, optimizer)
    for ids in IDS:
        twin.step(tf.constant(ids))
    return values_of(twin.tables)


def computed(graph):
    """The ops that run. TensorFlow prunes all that no stateful op or output depends on."""
    waiting = [op for op in graph.get_operations() if op.op_def.is_stateful]
    waiting += [x.op for x in graph.outputs]
    found = set()
    while waiting:
        op = waiting.pop()
        if op not in found:
            found.add(op)
            waiting += [*(x.op for x in op.inputs), *op.control_inputs]
    return found


def assert_unexpanded(graph, gradients):
    ops = computed(graph)
    assert not ops & {gradient.values.op for gradient in gradients}
    backward = [x for op in ops if "gradient_tape" in op.name for x in op.outputs]
    for_each_id = ([BATCH * LENGTH, WIDTH], [BATCH, LENGTH, WIDTH], [None, LENGTH, WIDTH])
    assert backward and not [x for x in backward if x.shape.rank and list(x.shape) in for_each_id]


def assert_steps_as_expanded(models, make, route=FUSED, batch=BATCH):
    with route.taken():
        job = Job(models, make(route.fused))
        step = job.traced(batch, jit_compile=route.compiled)
        for ids in IDS:
            step(ids)
    assert_close(job.tables, expanded_twin(models, make(False)))
    return job, step


def adam(fused, **options):
    """With this epsilon, the update follows the size of the gradient."""
    return tfo.Adam(0.5, epsilon=1.0, lazy=True, fused=fused, **options)


@pytest.mark.emulator
@pytest.mark.gpu
@pytest.mark.parametrize("batch", [BATCH, None])
def test_pooled_gradients_are_not_expanded_and_all_are_right(batch):
    job, step = assert_steps_as_expanded([*POOLED.values(), *OTHERS.values()], adam, batch=batch)
    ops = computed(step.get_concrete_function().graph)
    pairs = zip(POOLED, job.gradients, strict=False)
    assert not [name for name, gradient in pairs if gradient.values.op in ops]
    (update,) = (op for op in ops if op.type == "ResourceSparseApplyAdamW")
    assert update.get_attr("paths") == [f"table{i}".encode() for i in range(len(job.tables))]


FEATURES = {
    "norms and a loss scale": lambda fused: tfo.LossScaleOptimizer(adam(fused, clipnorm=2.0)),
    "two passes": lambda fused: tfo.LAMB(0.1, epsilon=1.0, global_clipnorm=2.0, fused=fused),
    "Lookahead": lambda fused: tfo.Lookahead(
        adam(fused, clipvalue=0.5), sync_period=2, fused=fused
    ),
    "moving average": lambda fused: adam(fused, use_ema=True, ema_overwrite_frequency=2),
    "accumulation": lambda fused: adam(fused, gradient_accumulation_steps=2),
    "MultiOptimizer": lambda fused: tfo.MultiOptimizer(
        adam(fused), {"table1": tfo.Adagrad(0.5, rowwise=True, fused=fused)}, global_clipnorm=2.0
    ),
    "Keras 2": lambda fused: tfo.legacy.LazyAdam(0.5, epsilon=1.0, clipnorm=2.0, fused=fused),
}


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.quick_cases(2)
def test_no_feature_expands_a_pooled_gradient(feature):
    models = [POOLED["weighted"], POOLED["stock mean"]]
    job, step = assert_steps_as_expanded(models, FEATURES[feature], batch=None)
    assert_unexpanded(step.get_concrete_function().graph, job.gradients)


@pytest.mark.slow
@pytest.mark.parametrize("route", [CUSTOM_CALL, PLAIN_HLO, PORTABLE], ids=str)
def test_the_other_routes(route):
    models = [POOLED["sum"], POOLED["shared"]]
    assert_steps_as_expanded(models, FEATURES["norms and a loss scale"], route, batch=None)


def test_a_compiled_step_holds_no_row_for_each_id_and_no_copy_of_a_table(monkeypatch):
    monkeypatch.setattr(sums, "BLOCK", 8)
    job, step = assert_steps_as_expanded([POOLED["sum"], POOLED["weighted"]], adam, CUSTOM_CALL)
    program = step.experimental_get_compiler_ir(tf.constant(IDS[0]))(stage="optimized_hlo")
    assert f"f32[{BATCH},{WIDTH}]" in program
    assert not any(f"f32[{x}," in program for x in (BATCH * LENGTH, f"{BATCH},{LENGTH}"))
    assert f"f32[{ROWS},{WIDTH}]{{1,0}} copy(" not in program

    before = values_of(job.tables)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{ROWS} is out of range"):
        step(np.full_like(IDS[0], ROWS))
    assert_close(job.tables, before, 0)


@pytest.mark.parametrize("route", [FUSED, CUSTOM_CALL, PLAIN_HLO], ids=str)
def test_only_a_graph_with_our_update_has_the_fused_lookup(route):
    def pooled(tables, ids):
        return [
            tfo.embedding_bag(table, own, weights, "sqrtn")
            for table in tables
            for own, weights in [(ids, weights_of(ids)), (ids[:, :1], None), (ids[:, :0], None)]
        ]

    def step(ids):
        with tf.GradientTape() as tape:
            results = pooled(tables, ids)
        if optimizer is not None:
            optimizer.apply(tape.gradient(results, tables), tables)
        return results

    (start,) = normal([(ROWS, 19)])
    tables = [tf.Variable(tf.cast(start, dtype)) for dtype in (tf.float64, tf.bfloat16)]
    ids = tf.constant(IDS[0], tf.int32)
    wanted = values_of(pooled(tables, ids))
    for optimizer in (None, tfo.SGD(fused=True, stochastic_rounding=False)):
        traced = tf.function(step, jit_compile=route.compiled, autograph=False)
        with route.taken() if optimizer else contextlib.nullcontext():
            found = traced(ids)
        types = [op.type for op in computed(traced.get_concrete_function(ids).graph)]
        assert types.count("TfoBagSums") == (6 if optimizer else 0)
        assert_close(found[:3], wanted[:3], 1e-12)
        assert_close(found[3:], wanted[3:], 2**-8)


@pytest.mark.parametrize("bad", [-1, ROWS])
def test_the_fused_lookup_refuses_a_bad_id(bad):
    job = Job([POOLED["sum"]], adam(True))
    before = values_of(job.tables)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{bad} is out of range"):
        job.traced()(np.full_like(IDS[0], bad))
    assert_close(job.tables, before, 0)


def test_a_check_on_the_way_to_the_values_is_not_passed_over():
    table, optimizer = variable(np.ones((ROWS, WIDTH))), adam(True)

    @tf.function(autograph=False)
    def step(passes):
        values = tf.gather(tf.ones([2, WIDTH]), [0, 1, 1])
        with tf.control_dependencies([tf.debugging.Assert(passes, ["refused"])]):
            values = tf.identity(values)
        optimizer.apply([tf.IndexedSlices(values, [3, 4, 5])], [table])

    graph = step.get_concrete_function(tf.constant(False)).graph
    (update,) = (op for op in graph.get_operations() if "SparseApply" in op.type)
    assert any(x.op.type == "Identity" and x.op.control_inputs for x in update.inputs)


def test_fit_does_not_expand_and_updates_the_table_in_place():
    def trained(eagerly):
        keras.utils.set_random_seed(0)
        ids = keras.Input((LENGTH,), dtype="int32")
        ours = tfo.EmbeddingBag(ROWS, WIDTH, "mean", mask_zero=True)(ids)
        stock = keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(ROWS, WIDTH)(ids))
        model = keras.Model(ids, keras.layers.Dense(1)(ours + stock))
        model.compile(adam(True), "mse", run_eagerly=eagerly, jit_compile=False)
        return model

    calls, update = [], library.ops.ResourceSparseApplyAdamW
    x, y = IDS.reshape(-1, LENGTH), np.arange(2.0 * BATCH)
    twin, model = trained(True), trained(False)
    twin.fit(x, y, 4, shuffle=False, verbose=0)
    with pytest.MonkeyPatch.context() as patch:
        spy = lambda **arguments: calls.append(arguments) or update(**arguments)  # noqa: E731
        patch.setattr(library.ops, "ResourceSparseApplyAdamW", spy)
        model.fit(x, y, 4, shuffle=False, verbose=0)
    assert_close(model.weights, twin.get_weights())
    assert calls and all(len(call["bags"]) == len(call["bag_weights"]) == 2 for call in calls)
    place = address(model.weights[1])
    model.fit(x, y, 4, verbose=0)
    assert address(model.weights[1]) == place


@pytest.mark.parametrize("make", [lambda: adam(True), tfo.Adagrad], ids=["asked", "by itself"])
def test_each_large_table_that_a_lazy_step_passes_over_is_named_once(make, monkeypatch):
    monkeypatch.setattr(slow_tables, "LARGE", ROWS)
    layers = [
        keras.layers.Embedding(ROWS, ROWS, name="sparse"),
        keras.layers.Embedding(ROWS, ROWS, name="mixed", dtype="mixed_bfloat16"),
        tfo.EmbeddingBag(ROWS, ROWS, name="regularized", embeddings_regularizer="l2"),
        keras.layers.Embedding(ROWS - 1, ROWS, name="small", embeddings_regularizer="l2"),
    ]
    ids = keras.Input((1,), dtype="int32")
    parts = [keras.layers.Flatten()(layer(ids)) for layer in layers]
    model = keras.Model(ids, keras.layers.Dense(1)(keras.layers.add(parts)))
    model.compile(make(), "mse")
    with pytest.warns(UserWarning, match=f"passes over all {ROWS} rows") as caught:
        model.fit(np.ones((2, 1)), np.ones(2), 1, verbose=0)
    named = [str(x.message).split("'")[1] for x in caught if x.category is UserWarning]
    assert sorted(named) == ["mixed/embeddings", "regularized/embeddings"]
