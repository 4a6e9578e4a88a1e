"""Sparse gradients: repeats, what lazy mode leaves alone, and that nothing densifies."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from comparison import assert_state
from oracle import Oracle
from records import REPRESENTATIVES, RULES, own_setting
from routes import FUSED
from support import (
    address,
    as_tensors,
    assert_close,
    assert_same_bits,
    both_modes,
    normal,
    small_data,
    small_model,
    values_of,
    variables_of,
)

pytestmark = [pytest.mark.emulator, pytest.mark.gpu]


@both_modes
@pytest.mark.parametrize("clipping", [None, "clipnorm", "global_clipnorm", "clipvalue"])
@pytest.mark.parametrize("name", RULES)
def test_repeats_are_summed_first(route, name, clipping, lazy):
    runs = []
    for gradient in (([3, 1, 4], [1, 2, 1]), ([7, 1], [1, 2])):
        runs.append(variables_of([[1, 2, 3]]))
        optimizer = route.make(name, 0.1, lazy=lazy, **({clipping: 6.0} if clipping else {}))
        for other in (gradient, ([1], [1])):
            route.stepper(optimizer, runs[-1])(as_tensors([other]))
    assert_same_bits(runs[0], values_of(runs[1]))


def test_repeats_are_summed_in_the_order_given(any_route):
    variables = variables_of([np.zeros((2, 19))])
    values = np.outer([2**30, 5, 1, -(2**30), 1], np.ones(19))
    step = any_route.stepper(any_route.make("RectifiedAdam", 1.0), variables)
    step(as_tensors([(values, [1, 0, 1, 1, 1])]))
    assert_close(variables, [np.outer([-5, -1], np.ones(19))], 1e-6)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.full_xla
def test_narrow_repeats_are_summed_in_float32(any_route, dtype):
    variables = variables_of([np.zeros((2, 19))], dtype)
    gradient = as_tensors([(np.ones((4096, 19)), np.ones(4096))], dtype)
    optimizer = any_route.make("RectifiedAdam", 2.0**-12, lazy=True, stochastic_rounding=False)
    any_route.stepper(optimizer, variables)(gradient)
    assert_close(variables, [np.outer([0, -1], np.ones(19))], 0)


@both_modes
@pytest.mark.parametrize("name", RULES)
@pytest.mark.full_xla
def test_many_ids_into_many_tables(any_route, name, lazy):
    shapes = [(70_000, 3), (5, 40), (3000, 2, 9), (100_000,)]
    start, rng = normal(shapes), np.random.default_rng(0)
    variables = variables_of(start)
    options = {"learning_rate": 0.125, "lazy": lazy, **own_setting(name)}
    optimizer, oracle = any_route.make(name, **options), Oracle(name, start, **options)
    step = any_route.stepper(optimizer, variables)
    for _ in range(2):
        gradients = [
            (rng.integers(1, 9, (20_000, *shape[1:])) / 1024, rng.zipf(1.1, 20_000) % shape[0])
            for shape in shapes
        ]
        mixed = as_tensors(gradients[:2], index_dtype="int32") + as_tensors(gradients[2:])
        step(mixed)
        oracle.step(gradients)
    assert_close(variables, oracle.weights)
    assert_state(optimizer, oracle)


@pytest.mark.parametrize("shape", [(50,), (50, 19), (50, 3, 5)])
@pytest.mark.parametrize("name", RULES)
def test_lazy_neither_reads_nor_writes_other_rows(any_route, name, shape):
    listed, others = [7, 49, 7, 0], np.setdiff1d(range(50), [0, 7, 49])
    start, values = normal([shape, (4, *shape[1:])])
    options = {"learning_rate": 0.125, "lazy": True, "weight_decay": 0.1, **own_setting(name)}
    variables, optimizer = variables_of([start]), any_route.make(name, **options)
    optimizer.build(variables)
    by_row = [v for v in variables + optimizer.variables if v.shape[:1] == [50]]
    for variable in by_row:
        poisoned = variable.numpy()
        poisoned[others] = np.nan
        variable.assign(poisoned)
    any_route.stepper(optimizer, variables)(as_tensors([(values, listed)]))
    (expected,) = Oracle(name, [start], **options).step([(values, listed)])
    np.testing.assert_allclose(variables[0].numpy()[listed], expected[listed], atol=2e-6)
    assert all(np.isnan(v.numpy()[others]).all() for v in by_row)


@pytest.mark.parametrize("name", RULES)
def test_with_no_rows_lazy_only_counts(route, traced, name):
    variables, optimizer = variables_of(normal([(5, 3)])), route.make(name, 0.1, lazy=True)
    step = route.stepper(optimizer, variables, traced)
    step(as_tensors([(np.ones((1, 3)), [2])]))
    watched = variables + optimizer.variables[1:]
    before = values_of(watched)
    step(as_tensors([(np.ones((0, 3)), [])]))
    assert_same_bits(watched, before)
    assert int(optimizer.iterations) == 2


@pytest.mark.filterwarnings("ignore:`lazy=True` has no effect")
@pytest.mark.parametrize("constraint", [None, lambda w: w * 0.9], ids=["free", "constrained"])
def test_syncing_touched_rows_equals_syncing_all(route, constraint):
    runs = []
    for hide_laziness in (False, True):
        runs.append([tf.Variable(normal([(300, 19)])[0], constraint=constraint)])
        inner = route.make("LAMB", 0.1, lazy=not hide_laziness)
        optimizer = tfo.Lookahead(inner, sync_period=3)
        optimizer.build(runs[-1])
        assert any("touched" in v.name for v in optimizer.variables) != hide_laziness
        inner.lazy = True
        rng = np.random.default_rng(0)
        for k in range(12):
            gradient = (rng.normal(size=(20, 19)), rng.integers(0, 300, 20))
            gradient = rng.normal(size=(300, 19)) if k == 6 else gradient
            route.stepper(optimizer, runs[-1])(as_tensors([gradient]))
    assert_same_bits(runs[0], values_of(runs[1]))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda rule: tfo.Lookahead(rule, sync_period=1),
        lambda rule: tfo.LossScaleOptimizer(tfo.Lookahead(rule, sync_period=1), 1),
        lambda rule: tfo.Lookahead(tfo.LossScaleOptimizer(rule, 1), sync_period=1),
    ],
    ids=["alone", "inside loss scaling", "around loss scaling"],
)
def test_a_lazy_sync_visits_touched_rows_only(route, wrap):
    (table,) = variables = variables_of([np.zeros((4, 2))])
    step = route.stepper(wrap(route.make("RectifiedAdam", 1.0, lazy=True)), variables)
    step(as_tensors([([[1, 1]], [0])]))
    table.assign(np.full((4, 2), 8))  # A sync of all rows would pull each halfway back.
    step(as_tensors([([[1, 1]], [1])]))
    assert table.numpy()[[0, 2, 3]].tolist() == [[8, 8]] * 3 and table.numpy()[1, 0] < 4


@both_modes
@pytest.mark.parametrize("name", RULES)
def test_accumulation_lists_the_rows_of_every_micro_batch(route, traced, name, lazy):
    start, values = normal([(9, 4), (6, 4)])
    indices = np.array([1, 1, 5, 8, 5, 2])
    options = {"learning_rate": 0.125, "lazy": lazy, "weight_decay": 0.1, "clipnorm": 1.0}
    variables, oracle = variables_of([start]), Oracle(name, [start], **options)
    optimizer = route.make(name, gradient_accumulation_steps=3, **options)
    step = route.stepper(optimizer, variables, traced)
    for shift in (0, 2):
        for part in np.split(np.arange(6), 3):
            step(as_tensors([(values[part], (indices[part] + shift) % 9)]))
        oracle.step([(values / 3, (indices + shift) % 9)])
    assert_close(variables, oracle.weights)
    assert_state(optimizer, oracle)


def test_whole_table_features_stay_right_when_lazy(route):
    table = tf.Variable(np.full((3, 1), 4, "f"), constraint=lambda w: tf.minimum(w, 3))
    optimizer = route.make(
        "RectifiedAdam", 2.0, lazy=True, beta_1=0, use_ema=True, ema_momentum=0.5
    )
    for row in (0, 1):
        route.stepper(optimizer, [table])(as_tensors([([[1]], [row])]))
    assert_close([table], [[[2], [1], [3]]], 0)
    optimizer.finalize_variable_values([table])
    assert_close([table], [[[2], [2], [3]]], 0)


def test_an_overflow_at_a_repeated_index_skips_the_step(route):
    variables = variables_of([np.ones((3, 1))])
    optimizer = tfo.LossScaleOptimizer(route.make("LAMB", lazy=True), initial_scale=8)
    for values in ([[np.inf], [1]], [[3e38], [3e38]]):
        route.stepper(optimizer, variables)(as_tensors([(values, [1, 1])]))
    assert_close(variables, [np.ones((3, 1))], 0)
    assert (int(optimizer.iterations), float(optimizer.dynamic_scale)) == (0, 2)


def test_lazy_warns_once_if_no_gradient_is_sparse():
    model = small_model()
    model.get_layer("embedding").embeddings.regularizer = keras.regularizers.L2()
    model.compile(tfo.LAMB(lazy=True), "mse", run_eagerly=True)
    with pytest.warns(UserWarning, match="no gradient is sparse") as caught:
        model.fit(*small_data(), verbose=0)
    assert sum(warning.category is UserWarning for warning in caught) == 1


ROWS, WIDTH = 50_021, 8
FEATURES = {
    "weight decay": lambda make: make(weight_decay=0.1),
    "clipnorm": lambda make: make(clipnorm=1.0),
    "clipvalue": lambda make: make(clipvalue=1.0),
    "global_clipnorm": lambda make: make(global_clipnorm=1.0),
    "Lookahead": lambda make: tfo.Lookahead(make(), sync_period=2),
    "everything": lambda make: tfo.LossScaleOptimizer(
        tfo.Lookahead(make(weight_decay=0.1, global_clipnorm=1.0), sync_period=2)
    ),
}


def fit_large_table(optimizer):
    embedding = keras.layers.Embedding(ROWS, WIDTH)
    model = keras.Sequential([keras.Input((), dtype="int32"), embedding, keras.layers.Dense(1)])
    model.compile(optimizer, "mse")
    ids = np.random.default_rng(0).integers(0, ROWS, 50)
    model.fit(ids, np.ones(50), batch_size=8, verbose=0)
    return model


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("name", ["LAMB", "Adafactor"])
@pytest.mark.cpu_only
@pytest.mark.quick_cases(2)
def test_fit_never_copies_the_table(route, name, feature):
    optimizer = FEATURES[feature](lambda **options: route.make(name, 0.1, lazy=True, **options))
    model = fit_large_table(optimizer)
    tables = [v for v in model.weights + optimizer.variables if v.shape == (ROWS, WIDTH)]
    before, start = [address(table) for table in tables], tables[0].numpy()

    class SameBuffers(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            assert [address(table) for table in tables] == before

    model.fit(np.arange(30), np.ones(30), batch_size=8, verbose=0, callbacks=[SameBuffers()])
    assert not np.array_equal(tables[0].numpy(), start)
    # Two reads that are alive at once share a buffer, unless each read is a copy.
    reads = [tf.convert_to_tensor(tables[0]) for _ in range(2)]
    assert address(reads[0]) == address(reads[1])


@pytest.mark.parametrize("feature", FEATURES)
@both_modes
@pytest.mark.quick_cases(2)
def test_no_tensor_in_a_fused_fit_step_has_the_tables_size(feature, lazy):
    optimizer = FEATURES[feature](lambda **options: FUSED.make("LAMB", 0.1, lazy=lazy, **options))
    model = fit_large_table(optimizer)
    step = tf.function(model.train_step).get_concrete_function((tf.range(8), tf.ones(8)))
    operations = step.graph.get_operations()
    large = {
        op.type
        for op in operations
        for output in op.outputs
        if output.shape.rank is None or ROWS in output.shape.as_list()
    }
    assert large == {"ReadVariableOp"}  # The forward pass's, which shares the buffer.
    types = {op.type for op in operations}
    assert "ResourceSparseApplyLAMB" in types and not types & {"If", "StatelessIf"}


@pytest.mark.skipif(not hasattr(keras.optimizers, "MultiOptimizer"), reason="This Keras has none.")
@pytest.mark.parametrize("name", REPRESENTATIVES)
@pytest.mark.quick_cases(1)
def test_kerass_own_multi_optimizer_takes_our_rules(route, name, tmp_path):
    def rules():
        return route.make(name, 0.05, lazy=True), route.make("AdaBound", 0.01)

    for_tables, for_others = rules()
    choice = keras.optimizers.OptimizerMap(for_others)
    choice[".*embeddings"] = for_tables
    model = small_model(optimizer=keras.optimizers.MultiOptimizer(choice))
    x, y = small_data(16)
    model.fit(x, y, epochs=4, shuffle=False, verbose=0)
    model.save(tmp_path / "a.keras")
    model = keras.saving.load_model(tmp_path / "a.keras")
    model.fit(x, y, epochs=3, shuffle=False, verbose=0)

    twin, (for_tables, for_others) = small_model(), rules()
    for _ in range(7):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(twin(x) - y))
        gradients = tape.gradient(loss, twin.trainable_variables)
        for_tables.apply(gradients[:1], twin.trainable_variables[:1])
        for_others.apply(gradients[1:], twin.trainable_variables[1:])
    # The two runs also differ in the rounding of seven forward and backward passes.
    assert_close(model.weights, twin.get_weights(), 1e-4)
