"""A step as a whole: stacks of wrappers, failures, first values, threads and the graph's size."""

import contextlib
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from features import policy
from oracle import Oracle
from records import OPTIMIZERS, own_setting
from routes import CUSTOM_CALL, FUSED, MAIN_ROUTES, PORTABLE
from support import as_tensors, assert_close, assert_same_bits, both_modes, normal, values_of

KerasLossScale = keras.optimizers.LossScaleOptimizer


def descent(route, **options):
    return route.make("RectifiedAdam", 1.0, beta_1=0, beta_2=0, **options)


def fails_and_changes_nothing(route, wrap, faults, **options):
    settings = {"learning_rate": tf.Variable(0.5), "beta_1": tf.Variable(0.5)}
    rule = route.make(
        "Adam", settings["learning_rate"].read_value, beta_1=settings["beta_1"], **options
    )
    optimizer = wrap(rule)
    variables = [tf.Variable(tf.ones(3, tf.float64)), tf.Variable(tf.ones((4, 2)))]
    optimizer.build(variables)
    step, watched = (
        route.stepper(optimizer, variables, traced=True),
        optimizer.variables + variables,
    )

    def gradients(index):
        return [tf.ones(3, tf.float64), tf.IndexedSlices(tf.ones((1, 2)), tf.constant([index]))]

    for _ in range(2):  # Before the first step, and with accumulation also when an update is due.
        before = values_of(watched)
        for fault in faults * 5:  # Ops that are not made to wait race with the check.
            for name, setting in settings.items():
                setting.assign(np.nan if name == fault else 0.5)
            with pytest.raises(tf.errors.InvalidArgumentError, match=fault):
                step(gradients(4 if fault == "Index" else 1))
        assert_same_bits(watched, before)
        for setting in settings.values():
            setting.assign(0.5)
        step(gradients(1))


@pytest.mark.cpu_only
@pytest.mark.parametrize("accumulation", [None, 2])
@pytest.mark.parametrize("route", [*MAIN_ROUTES, CUSTOM_CALL], ids=str)
def test_a_failed_step_changes_nothing_after_the_graph_is_optimized(route, accumulation):
    assert not tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]
    with route.taken():
        fails_and_changes_nothing(
            route,
            lambda rule: tfo.LossScaleOptimizer(tfo.Lookahead(rule)),
            ["learning_rate", "beta_1", "Index"],
            gradient_accumulation_steps=accumulation,
            use_ema=True,
        )


@pytest.mark.cpu_only
def test_a_failed_compiled_step_leaves_no_intermediate_value_in_a_counter():
    with CUSTOM_CALL.taken():
        faults = ["learning_rate", "beta_1", "Index"]
        fails_and_changes_nothing(CUSTOM_CALL, tfo.LossScaleOptimizer, faults)


@pytest.mark.cpu_only
def test_a_failed_step_takes_no_slow_copy_for_an_outer_lookahead(route):
    faults = ["learning_rate", "beta_1", "Index"]
    fails_and_changes_nothing(route, lambda rule: tfo.Lookahead(tfo.Lookahead(rule)), faults)


@pytest.mark.cpu_only
def test_a_failed_step_of_a_legacy_class_changes_nothing(route):
    rate, table = tf.Variable(0.5), tf.Variable(tf.ones((4, 2)))
    optimizer = tfo.legacy.Ranger(rate.read_value, lazy=True, sync_period=1, fused=route.fused)
    step = route.stepper(optimizer, [table], traced=True)
    step(as_tensors([([[1, 1]], [1])]))
    before = values_of([table, *optimizer.weights])
    for value, index in [(np.nan, 1), (0.5, 4)]:
        rate.assign(value)
        with pytest.raises(tf.errors.InvalidArgumentError):
            step(as_tensors([([[1, 1]], [index])]))
    assert_same_bits([table, *optimizer.weights], before)


@pytest.mark.parametrize("outer", [KerasLossScale, tfo.LossScaleOptimizer])
@pytest.mark.parametrize(
    "inner",
    [
        tfo.LossScaleOptimizer,
        lambda rule: tfo.Lookahead(tfo.LossScaleOptimizer(rule)),
        lambda rule: tfo.Lookahead(KerasLossScale(rule)),
    ],
)
def test_a_second_loss_scale_is_refused_with_the_right_order(outer, inner):
    optimizer, w = outer(inner(tfo.Adam())), tf.Variable([1.0])
    with pytest.raises(ValueError, match=r"LossScaleOptimizer\(tfo\.Lookahead"):
        optimizer.apply([tf.ones(1)], [w])
    assert w.numpy() == 1


def test_the_loss_scale_that_compile_adds_counts_as_a_second():
    with policy("mixed_float16"):
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile(tfo.Lookahead(tfo.LossScaleOptimizer(tfo.Adam())), "mse")
    with pytest.raises(ValueError, match="unscaled twice"):
        model.train_on_batch(np.ones((1, 2)), np.ones(1))


@pytest.mark.parametrize("loss_scale", [KerasLossScale, tfo.LossScaleOptimizer])
@pytest.mark.parametrize("outermost", [False, True])
def test_one_loss_scale_trains_in_either_place(route, loss_scale, outermost):
    wrappers = [lambda inner: tfo.Lookahead(inner, sync_period=2), loss_scale]
    inner, outer = wrappers if outermost else wrappers[::-1]
    optimizer, w = outer(inner(descent(route))), tf.Variable([0.0])
    for gradient in (1.0, np.inf, 1.0, 1.0):
        optimizer.apply([optimizer.scale_loss(tf.constant([gradient]))], [w])
    assert_close([w], [[-2]], 0)


def test_keras_2s_loss_scale_goes_outermost(route):
    def train(optimizer):
        w = tf.Variable([0.0])
        for _ in range(3):
            optimizer.minimize(lambda: 1 * w, [w])
        return w

    legacy = tfo.legacy
    rules = [legacy.RAdam(1.0, 0, 0, fused=route.fused) for _ in range(2)]
    assert_close([train(legacy.LossScaleOptimizer(legacy.Lookahead(rules[0], 2)))], [[-2]], 0)
    with pytest.raises(ValueError, match=r"LossScaleOptimizer\(Lookahead"):
        train(legacy.Lookahead(legacy.LossScaleOptimizer(rules[1]), 2))


@pytest.mark.parametrize("package", [tfo, tfo.legacy], ids=["keras", "legacy"])
def test_lookahead_around_lookahead_around_a_lazy_rule(route, package):
    tables = []
    for lazy in (True, False):  # Without momentum, the two modes of the rule agree.
        rule = package.RAdam(1.0, beta_1=0, beta_2=0, lazy=lazy, fused=route.fused)
        optimizer = package.Lookahead(package.Lookahead(rule, sync_period=2), sync_period=4)
        tables.append(tf.Variable(tf.zeros((2, 1))))
        for row in (0, 0, 0, 0, 1, 1):
            optimizer.apply_gradients([(as_tensors([([[1]], [row])])[0], tables[-1])])
    assert_close(tables, [[[-1.5], [-1]]] * 2, 0)


@pytest.mark.parametrize("ours", [True, False], ids=["rule", "Keras's"])
def test_a_loss_scale_that_never_overflows_stops_growing(ours):
    w = tf.Variable([0.0])
    inner = descent(FUSED, clipnorm=2.0**-20) if ours else keras.optimizers.SGD(2.0**-10)
    optimizer = tfo.LossScaleOptimizer(inner, 2.0**60, dynamic_growth_steps=1)
    for _ in range(80):
        optimizer.apply([optimizer.scale_loss(tf.constant([2.0**-10]))], [w])
    assert_close([w], [[-80 * 2.0**-20]])
    assert optimizer.dynamic_scale.numpy() == 2.0**64


def test_threads_on_different_variables_lose_no_update_of_packed_state():
    variables, steps = [tf.Variable(tf.zeros(5)) for _ in range(16)], 300
    optimizer = tfo.Adam(beta_1=0.999, fused=False)
    optimizer.build(variables)
    assert any("pack" in v.name for v in optimizer.variables)

    def work(own):
        step = PORTABLE.stepper(optimizer, own, traced=True)
        step = step.get_concrete_function([tf.ones(5)] * len(own))
        return lambda: [step([tf.ones(5)] * len(own)) for _ in range(steps)]

    shares = [variables[0:8:2], variables[1:8:2], variables[8:12], variables[12:]]
    threads = [threading.Thread(target=work(own)) for own in shares]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    optimizer.save_own_variables(store := {})
    made = [np.log1p(-store[f"m_{i}"]) / np.log(0.999) for i in range(16)]
    assert np.all(np.round(made) == steps)


@pytest.mark.parametrize("made_before", [0, 5])
def test_the_average_of_a_variable_made_in_the_first_traced_step(route, made_before):
    optimizer, variables = descent(route, use_ema=True, ema_momentum=0.5), []
    optimizer.iterations.assign(made_before)

    @tf.function(autograph=False)
    def step():
        variables.extend([] if variables else [tf.Variable(tf.fill([2], 8.0))])
        optimizer.apply([tf.ones(2)], variables)

    step(), step()
    optimizer.finalize_variable_values(variables)
    assert_close(variables, [[6.75 if made_before else 6.5] * 2], 0)


@pytest.mark.parametrize("from_input", [False, True])
@pytest.mark.parametrize("package", [tfo, tfo.legacy], ids=["keras", "legacy"])
def test_the_slow_copy_of_a_variable_made_in_the_first_traced_step(package, from_input):
    optimizer, variables = package.Ranger(1.0, beta_1=0.0, sync_period=2, fused=True), []

    @tf.function(autograph=False)
    def step(start):
        variables.extend([] if variables else [tf.Variable(start if from_input else [8.0])])
        optimizer.apply_gradients([(tf.ones(1), variables[0])])

    step(tf.constant([8.0])), step(tf.constant([8.0]))
    assert_close(variables, [[7]], 0)


def test_a_step_that_builds_the_optimizer_is_traced_once(route):
    traces = []

    @tf.function(autograph=False)
    def step(optimizer, w):
        traces.append(optimizer)
        optimizer.apply([tf.ones(1)], [w])

    # The function also takes a second optimizer that has yet to be built.
    for count in (1, 2):
        optimizer = route.make("Ranger", 1.0, beta_1=0, sync_period=2)
        w = tf.Variable([8.0])
        step(optimizer, w), step(optimizer, w)
        assert_close([w], [[7]], 0)
        assert len(traces) == count


def test_fit_with_an_average_builds_a_model_that_has_no_input():
    runs = []
    for make in (tfo.RAdam, lambda rate, beta_1, **kwargs: keras.optimizers.SGD(rate, **kwargs)):
        runs.append(keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones")]))
        runs[-1].compile(make(0.125, beta_1=0, use_ema=True, ema_momentum=0.5), "mse")
        runs[-1].fit(np.ones((3, 2)), np.zeros(3), batch_size=1, verbose=0)
    assert_close(runs[0].weights, runs[1].get_weights())


@pytest.mark.parametrize("swap", [False, True])
def test_a_fit_with_no_update_keeps_the_weights(swap):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(tfo.Ranger(use_ema=True, gradient_accumulation_steps=4), "mse", run_eagerly=True)
    model.optimizer.build(model.trainable_variables)
    model.set_weights(weights := [np.full((2, 1), 3, "f"), np.ones(1, "f")])
    data = np.ones((1, 2)), np.full(1, 7)
    callbacks = [keras.callbacks.SwapEMAWeights(swap_on_epoch=True)] if swap else []
    history = model.fit(*data, validation_data=data, callbacks=callbacks, verbose=0)
    assert history.history["val_loss"] == [0]
    assert_same_bits(model.weights, weights)


def test_an_integer_variable_has_no_average(route):
    variables = [tf.Variable([1.0]), tf.Variable([3])]
    optimizer = descent(route, use_ema=True, ema_overwrite_frequency=1)
    optimizer.build(variables)
    optimizer.apply([tf.ones(1)], variables[:1])
    optimizer.finalize_variable_values(variables)
    assert_close(variables, [[0], [3]], 0)


@pytest.mark.parametrize("accumulation", [None, 2])
@pytest.mark.parametrize("route", MAIN_ROUTES, ids=str)
def test_control_edges_grow_linearly_with_every_feature(route, accumulation):
    def edges(count):
        variables = [tf.Variable([1.0], constraint=tf.abs) for _ in range(count)]
        rule = route.make(
            "Adam",
            use_ema=True,
            ema_overwrite_frequency=2,
            clipnorm=1.0,
            gradient_accumulation_steps=accumulation,
        )
        optimizer = tfo.LossScaleOptimizer(tfo.Lookahead(rule)) if accumulation else rule
        optimizer = tfo.Lookahead(optimizer)
        step = route.stepper(optimizer, variables, traced=True)
        graph = step.get_concrete_function([tf.ones(1)] * count).graph.as_graph_def()
        nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
        return sum(name.startswith("^") for node in nodes for name in node.input)

    few, more, most = map(edges, (2, 4, 6))
    assert most - more == more - few


@both_modes
@pytest.mark.parametrize("name", ["LAMB", "RectifiedAdam"])
def test_accumulated_sparse_gradients_of_a_high_rank(route, name, lazy):
    start, rows = normal([(2,) * 10, (3,) + (2,) * 9])
    w = tf.Variable(start)
    rule = route.make(name, 0.125, lazy=lazy, gradient_accumulation_steps=2, use_ema=True)
    optimizer = tfo.Lookahead(rule, sync_period=1)
    for _ in range(2):
        optimizer.apply(as_tensors([(rows, [1, 1, 1])]), [w])
    optimizer.finalize_variable_values([w])
    oracle = Oracle(name, [start], sync_period=1, learning_rate=0.125, lazy=lazy)
    with optimizer.use_slow_weights():
        assert_close([w], oracle.step([(rows, [1, 1, 1])]))


@contextlib.contextmanager
def checking_numerics():
    tf.debugging.enable_check_numerics()
    try:
        yield
    finally:
        tf.debugging.disable_check_numerics()


EDGE_CASES = {
    # Without a decay these two would be lazy.
    "Adagrad": {"initial_accumulator_value": 0.0, "weight_decay": 0.1},
    "SGD": {"weight_decay": 0.1},
    "Ftrl": {"initial_accumulator_value": 0.0},
    "Adafactor": {"clipping_threshold": None},
    "RectifiedAdam": {"total_steps": 5, "warmup_proportion": 0.0, "beta_2": tf.Variable(0.0)},
    "Ranger": {"gradient_accumulation_steps": 2, "use_ema": True},
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_healthy_step_does_not_alarm_check_numerics(route, name):
    """With zero weights, a zero gradient and no listed row. In a graph, constants are checked."""
    variables = [tf.Variable(tf.zeros(shape)) for shape in [(3, 2), (2,), (2,)]]
    # The portable path compiles its lazy writes, and the check does not work under XLA.
    options = {
        **own_setting(name, 0.0),
        "clipnorm": 1.0,
        "lazy": route.fused,
        **EDGE_CASES.get(name, {}),
    }
    rule = route.make(name, 0.5, **options)
    optimizer = tfo.LossScaleOptimizer(rule)
    step = route.stepper(optimizer, variables, traced=route.fused)
    with checking_numerics():
        for _ in range(2):
            step(as_tensors([(np.zeros((0, 2)), []), [0, 0], [1, 1]]))
    assert np.all(variables[2].numpy() < 0)


@pytest.mark.filterwarnings("ignore::UserWarning:tensorflow")
def test_a_portable_step_converts_to_tensorflow_lite(tmp_path):
    module = tf.Module()
    module.variables_ = [tf.Variable(tf.ones((3, 2))) for _ in OPTIMIZERS]
    module.optimizers = [PORTABLE.make(name) for name in OPTIMIZERS]

    def train(gradient):
        for optimizer, w in zip(module.optimizers, module.variables_, strict=True):
            optimizer.apply([gradient], [w])
        return tf.add_n(module.variables_)

    module.train = tf.function(train, [tf.TensorSpec([3, 2])], autograph=False)
    tf.saved_model.save(module, str(tmp_path), {"train": module.train.get_concrete_function()})
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path))
    converter.target_spec.supported_ops = [
        tf.lite.OpsSet.TFLITE_BUILTINS,
        tf.lite.OpsSet.SELECT_TF_OPS,
    ]
    assert b"AssignVariableOp" in converter.convert()
