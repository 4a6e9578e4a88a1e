"""`jit_compile=True`. The reference and property tests cover the numbers on each route."""

import functools
import itertools
import math
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from comparison import assert_state
from many_variables import gradients_for, make_variables
from oracle import Oracle
from processes import run_python
from records import OPTIMIZERS, REPRESENTATIVES, RULES
from routes import CUSTOM_CALL, CUSTOM_CALL_TARGET, DEVICE, FUSED, PLAIN_HLO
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
    variable,
    variables_of,
)

pytestmark = pytest.mark.gpu

FEATURES = {
    "plain": lambda make: make(),
    "clipped": lambda make: make(global_clipnorm=0.5, weight_decay=0.01),
    "accumulating": lambda make: make(gradient_accumulation_steps=2, clipnorm=0.5),
    "averaged": lambda make: make(use_ema=True, ema_overwrite_frequency=3),
    "wrapped": lambda make: tfo.LossScaleOptimizer(tfo.Lookahead(make(), sync_period=3)),
    "wrapped by Keras": lambda make: keras.optimizers.LossScaleOptimizer(make()),
}


def fit(optimizer, **compile_arguments):
    model = small_model(optimizer=optimizer, **compile_arguments)
    model.fit(*small_data(60), batch_size=8, shuffle=False, verbose=0)
    return model


def lazy_with(feature, name, fused):
    return FEATURES[feature](lambda **k: getattr(tfo, name)(0.02, lazy=True, fused=fused, **k))


@functools.cache
def uncompiled_weights(feature, name):
    return fit(lazy_with(feature, name, False)).get_weights()


@pytest.mark.parametrize(
    ("name", "feature"),
    [
        *((name, "plain") for name in REPRESENTATIVES),
        *(("RectifiedAdam", f) for f in [*FEATURES][1:]),
    ],
)
@pytest.mark.quick_cases(1)
def test_fit_with_groups_of_steps_and_a_short_batch(xla_route, name, feature):
    optimizer = lazy_with(feature, name, xla_route.fused)
    compiled = fit(optimizer, jit_compile=True, steps_per_execution=3)
    # The two runs also differ in the rounding of eight forward and backward passes.
    assert_close(compiled.weights, uncompiled_weights(feature, name), 1e-4)


@pytest.mark.quick_cases(1)
def test_lookahead_around_a_keras_optimizer(xla_route):
    def optimizer(fused):
        return tfo.Lookahead(keras.optimizers.SGD(0.1), sync_period=3, fused=fused)

    compiled = fit(optimizer(xla_route.fused), jit_compile=True)
    assert_close(compiled.weights, fit(optimizer(False)).get_weights(), 1e-4)


@both_modes
@pytest.mark.parametrize("name", ["LAMB", "Adafactor"])
@pytest.mark.quick_cases(1)
def test_packed_state(xla_route, name, lazy):
    runs = []
    for route in (xla_route, FUSED):
        runs.append(make_variables())
        inner = getattr(tfo, name)(0.125, beta_1=0.5, lazy=lazy, fused=xla_route.fused)
        step = route.stepper(tfo.Lookahead(inner, sync_period=2), runs[-1])
        for seed in range(1, 4):
            step(as_tensors(gradients_for(seed)))
    assert_close(runs[0], values_of(runs[1]))


ROWS = 5003
LARGE = {(ROWS, 24), (72, 96), (96, 80)}


def optimized_training_step(optimizer, jit_compile=True):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((3,), dtype="int32"),
            layers.Embedding(ROWS, 24),
            layers.Flatten(),
            layers.Dense(96, activation="relu"),
            layers.Dense(80, activation="tanh"),
            layers.Dense(1),
        ]
    )
    model.compile(optimizer, "mse", metrics=["mae"], jit_compile=jit_compile)
    batch = (tf.constant(small_data(16)[0]), tf.ones((16, 1)))
    model.train_on_batch(*batch)
    step = tf.function(model.train_step, jit_compile=True)
    return model, step.experimental_get_compiler_ir(batch)(stage="optimized_hlo")


def instructions(hlo, shapes):
    """The kinds of instruction whose result has one of these shapes."""
    found = re.findall(r"= f32\[([\d,]+)\]\S* ([\w-]+)\(", hlo)
    return {kind for dims, kind in found if tuple(map(int, dims.split(","))) in shapes}


@both_modes
@pytest.mark.parametrize(
    ("name", "feature"),
    [
        pytest.param(*case, marks=[pytest.mark.emulator] if case == ("LAMB", "wrapped") else [])
        for case in itertools.product(RULES, ["plain", "clipped", "wrapped"])
    ],
)
@pytest.mark.quick_cases(2)
@pytest.mark.full_xla
def test_a_training_step_copies_no_weights(name, feature, lazy):
    with CUSTOM_CALL.taken():
        optimizer = FEATURES[feature](lambda **k: CUSTOM_CALL.make(name, lazy=lazy, **k))
        model, hlo = optimized_training_step(optimizer)
    assert CUSTOM_CALL_TARGET in hlo
    assert "copy" not in instructions(hlo, LARGE)
    assert instructions(hlo, {(ROWS, 24)}) <= {"parameter", "get-tuple-element"}
    if DEVICE != "gpu":  # NumPy cannot see where a GPU's buffer lies.
        before = [address(w) for w in model.weights]
        model.train_on_batch(small_data(16)[0], np.ones((16, 1)))
        assert [address(w) for w in model.weights] == before


@pytest.mark.slow
def test_a_step_of_several_rules_copies_no_weights():
    with CUSTOM_CALL.taken():
        rules = {"embeddings": tfo.Adam(lazy=True)}
        _, hlo = optimized_training_step(tfo.MultiOptimizer(tfo.LAMB(), rules, 1.0))
    assert "copy" not in instructions(hlo, LARGE)
    assert instructions(hlo, {(ROWS, 24)}) <= {"parameter", "get-tuple-element"}


@pytest.mark.emulator
@pytest.mark.full_xla
def test_lookahead_adds_no_copy_to_a_keras_optimizers():
    def copies(hlo):
        return [len(re.findall(rf"= f32\[{a},{b}\]\S* copy\(", hlo)) for a, b in sorted(LARGE)]

    with CUSTOM_CALL.taken():
        _, hlo = optimized_training_step(tfo.Lookahead(keras.optimizers.SGD(), fused=True))
    assert CUSTOM_CALL_TARGET in hlo
    _, alone = optimized_training_step(keras.optimizers.SGD())
    assert np.all(np.less_equal(copies(hlo), copies(alone)))


@pytest.mark.parametrize("name", RULES)
@pytest.mark.cpu_only
@pytest.mark.quick_cases(1)
@pytest.mark.full_xla
def test_plain_hlo_scatters_lazy_rows_in_place(name):
    with PLAIN_HLO.taken():
        _, hlo = optimized_training_step(PLAIN_HLO.make(name, lazy=True, global_clipnorm=1.0))
    assert "tfo_" not in hlo
    kinds = instructions(hlo, {(ROWS, 24)})
    assert "scatter" in kinds
    # `kinds` also has what a fusion or a call consists of. TensorFlow 2.20 calls each scatter.
    assert kinds <= {"parameter", "get-tuple-element", "scatter", "fusion", "call"}


def test_a_new_rate_or_a_sync_step_never_recompiles(tmp_path):
    output = run_python(
        """
        import glob, sys, tensorflow as tf
        tf.constant(1.0) + 1  # TensorFlow has run an op before the import.
        import support, tf_fused_optimizers as tfo

        variables = support.variables_of([[0.0]])
        optimizer = tfo.Ranger(1.0, beta_1=0, beta_2=0, sync_period=3, fused=True)
        optimizer.build(variables)
        step = tf.function(optimizer.apply, jit_compile=True)
        for rate in range(1, 8):
            optimizer.learning_rate = rate
            step([tf.ones(1)])
        print(variables[0].numpy()[0], len(glob.glob(sys.argv[1] + "/*before_optimizations.txt")))
        """,
        tmp_path,
        XLA_FLAGS=f"--xla_dump_to={tmp_path}",
    )
    assert output.split() == ["-17.5", "1"]


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.quick_cases(2)
@pytest.mark.full_xla
def test_a_run_moves_between_compiled_and_uncompiled_steps(name):
    shapes, runs = [(9, 40), (40,)], []
    for mixed in (False, True):
        runs.append(variables_of(normal(shapes)))
        optimizer = FUSED.make(name, 0.1, lazy=True)
        steps = [route.stepper(optimizer, runs[-1]) for route in (FUSED, CUSTOM_CALL)]
        for k in range(8):
            rows, bias = normal([(3, 40), (40,)], k)
            steps[mixed and k % 3 > 0](as_tensors([(rows, [k, 1, k]), bias]))
    assert_same_bits(runs[0], values_of(runs[1]))


def test_values_read_earlier_do_not_change(xla_route):
    variables = variables_of(normal([(40, 30)]))
    optimizer = xla_route.make("Ranger", 0.1, sync_period=1)
    optimizer.build(variables)
    outside = tf.convert_to_tensor(variables[0])

    @tf.function(jit_compile=True)
    def step():
        inside = tf.convert_to_tensor(variables[0])
        optimizer.apply([inside], variables)
        return inside

    assert_same_bits([step(), outside], normal([(40, 30)]) * 2)
    assert_close(variables, [0.95 * outside.numpy()])


def test_inside_a_loop_and_a_branch(xla_route):
    variables = variables_of([[0.0]])
    optimizer = xla_route.make("Ranger", 1.0, beta_1=0, beta_2=0, sync_period=2)
    optimizer.build(variables)

    @tf.function(jit_compile=True)
    def train(count):
        for i in tf.range(count):
            if i != 1:
                optimizer.apply([tf.ones(1)], variables)

    train(tf.constant(6))
    assert_close(variables, [[-3]], 0)


@both_modes
@pytest.mark.parametrize("route", [CUSTOM_CALL, PLAIN_HLO], ids=str)
@pytest.mark.parametrize("name", RULES)
@pytest.mark.quick_cases(2)
def test_a_number_of_rows_known_only_at_run_time(route, name, lazy):
    start, values = normal([(6, 5), (4, 5)])
    variables, indices = variables_of([start]), np.array([5, 0, 2, 5])
    options = {"learning_rate": 0.125, "lazy": lazy, "clipnorm": 1.0, "weight_decay": 0.1}
    optimizer = tfo.Lookahead(route.make(name, **options), sync_period=2)
    oracle = Oracle(name, [start], sync_period=2, **options)

    @tf.function(jit_compile=True)
    def step(mask):
        rows = tf.IndexedSlices(tf.boolean_mask(values, mask), tf.boolean_mask(indices, mask))
        optimizer.apply([rows], variables)

    with route.taken():
        for mask in np.array([[1, 0, 0, 1], [0, 1, 1, 1], [0, 0, 0, 0], [0, 0, 1, 0]], bool):
            step(tf.constant(mask))
            oracle.step([(values[mask], indices[mask])])
    assert_close(variables, oracle.weights)
    assert_state(optimizer, oracle)


@both_modes
@pytest.mark.parametrize("name", ["LAMB", "Ranger"])
@pytest.mark.cpu_only
def test_the_custom_call_refuses_a_bad_index_before_any_write(name, lazy):
    path = 'größe "a\\b" 層/table'
    variables = [*variables_of(normal([(3,), (3,)]), "float64"), variable(np.ones((4, 2)), path)]
    optimizer = CUSTOM_CALL.make(name, 0.1, lazy=lazy, use_ema=True)
    if lazy:
        optimizer = tfo.LossScaleOptimizer(optimizer)
    optimizer.build(variables)
    step = CUSTOM_CALL.stepper(optimizer, variables)
    dense, before = [tf.ones(3, tf.float64)] * 2, values_of(variables + optimizer.variables)
    with pytest.raises(tf.errors.OpError, match="Index 4 is out of range") as caught:
        step([*dense, *as_tensors([(np.ones((2, 2)), [0, 4])])])
    assert path in caught.value.message
    assert_same_bits(variables + optimizer.variables, before)
    step([*dense, *as_tensors([(np.ones((2, 2)), [0, 3])])])
    assert int(optimizer.iterations) == 1


@both_modes
@pytest.mark.parametrize("name", REPRESENTATIVES)
@pytest.mark.parametrize("fused", [True, False], ids=["plain-hlo", "portable"])
@pytest.mark.quick_cases(2)
def test_hlo_writes_no_row_for_a_bad_index(fused, name, lazy):
    start, values = normal([(4, 3), (4, 3)])
    variables, runs = variables_of([start]), []
    with PLAIN_HLO.taken():
        for indices, jit in (([-1, 2, 4, 2**40], True), ([2], False)):
            runs.append(variables_of([start]))
            optimizer = getattr(tfo, name)(0.1, lazy=lazy, fused=fused or not jit)
            optimizer.build(runs[-1])
            gradient = (values if jit else values[1:2], indices)
            tf.function(optimizer.apply, jit_compile=jit)(as_tensors([gradient]))
    assert_close(runs[0], values_of(runs[1]))
    assert not np.array_equal(runs[0][0].numpy(), variables[0].numpy())


@pytest.mark.parametrize(
    ("change", "match"),
    [
        ({"m": lambda v: [v["v"].handle]}, "listed twice"),
        ({"v": lambda v: [v["short"].handle]}, "`v` of variable 0"),
        ({"beta_1": lambda v: 1.5}, "`beta_1` must be in"),
        ({"indices": lambda v: [[7]]}, "Index 7 is out of range for variable 0"),
    ],
)
@pytest.mark.cpu_only
def test_the_lowering_of_a_raw_op_checks_its_inputs(change, match):
    state = {name: tf.Variable(tf.ones(3)) for name in ("var", "m", "v")}
    state["short"] = tf.Variable(tf.ones(2))

    def call():
        arguments = {
            **{name: [state[name].handle] for name in ("var", "m", "v")},
            "grad": [tf.ones(1)], "indices": [[0]], "step": 1, "learning_rate": 0.1, "beta_1": 0.9,
            "beta_2": 0.9, "epsilon": 0.0, "weight_decay": [0.0], "grad_scale": [1.0],
            "clip_value": math.inf, "skip": False,
        }  # fmt: skip
        arguments.update({name: make(state) for name, make in change.items()})
        tfo.raw_ops.ResourceSparseApplyLAMB(**arguments)

    with pytest.raises(tf.errors.OpError, match=match):
        tf.function(call, jit_compile=True, autograph=False)()
    assert all(np.all(v.numpy() == 1) for v in state.values())


@pytest.mark.cpu_only
def test_auto_clustering_leaves_the_native_kernels_to_run():
    output = run_python(
        """
        import tensorflow as tf
        from tensorflow.python.eager import context
        import support, tf_fused_optimizers as tfo

        model = support.small_model(optimizer=tfo.Ranger(lazy=True, clipnorm=1.0))
        batch = tuple(map(tf.constant, support.small_data()))
        model.optimizer.build(model.trainable_variables)
        step = tf.function(model.train_step)
        with context.collect_graphs(optimized=True) as graphs:
            step(batch)
        print(*{node.op for graph in graphs for node in graph.node})
        before = [support.address(w) for w in model.weights]
        for _ in range(7):
            step(batch)
        assert [support.address(w) for w in model.weights] == before
        """,
        TF_XLA_FLAGS="--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit",
    )
    native = {"ResourceApplyRAdam", "ResourceSparseApplyRAdam", "ResourceLookaheadSync"}
    assert {"_XlaRun", "TfoSquaredNorms", *native} <= set(output.split())
