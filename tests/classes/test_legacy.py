"""`tfo.legacy`'s rules and Lookahead, and Addons' configs in Keras 3."""

import copy
import json

import keras
import linear
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
import tf_keras
from addons_runs import Run
from oracle import Oracle
from processes import run_forked, run_python
from recorded import CASES, Case
from records import OPTIMIZERS, REPRESENTATIVES, legacy_class
from routes import CUSTOM_CALL, FUSED
from support import as_tensors, assert_close, assert_same_bits, normal, values_of
from tf_fused_optimizers import legacy

SHAPES = [(4, 3), (3,)]
schedules = tf_keras.optimizers.schedules


def plain_variables(values, dtype="float32"):
    return [tf.Variable(tf.cast(value, dtype), name=f"w{i}") for i, value in enumerate(values)]


def construct(spec, route):
    arguments = dict(spec["kwargs"])
    if spec["class"] == "SGD":
        return tf_keras.optimizers.legacy.SGD(**arguments)
    if "optimizer" in arguments:
        arguments["optimizer"] = construct(arguments["optimizer"], route)
    return getattr(legacy, spec["class"])(fused=route.fused, **arguments)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
@pytest.mark.quick_cases(4)
def test_reproduces_the_record(path, route):
    case = Case(path)
    variables = [tf.Variable(w, name=p) for w, p in zip(case.initial, case.paths, strict=True)]
    optimizer = construct(case.meta["optimizer"], route)
    apply = route.stepper(optimizer, variables, traced=True)

    def step(gradients):
        apply(as_tensors(gradients))
        return values_of(variables)

    optimizer.learning_rate  # noqa: B018  (Makes it a variable, as a first step would.)
    assert case.error_of(step, lambda rate: setattr(optimizer, "lr", rate)) <= 5e-6


def follows(optimizer, oracle, route, before_step=lambda t: None):
    variables = plain_variables(oracle.weights)
    step = route.stepper(optimizer, variables, traced=True)
    for t in range(8):
        before_step(t)
        dense, rows = normal(SHAPES[::-1], t)[0], (normal([(3, 3)], t)[0], [1, 3, 1])
        step(as_tensors([rows, dense]))
        oracle.step([rows, dense])
    assert_close(variables, oracle.weights)


def test_lambs_arguments_come_in_addons_order(route):
    optimizer = legacy.LAMB(
        0.125,
        tf.constant(0.5),
        tf.constant(0.75),
        0.01,
        0.1,
        ["w0:0$"],
        ["w1"],
        "mine",
        fused=route.fused,
    )
    oracle = Oracle(
        "LAMB",
        normal(SHAPES),
        learning_rate=0.125,
        beta_1=0.5,
        beta_2=0.75,
        epsilon=0.01,
        weight_decay=0.1,
        exclude_from_weight_decay=["w0"],
        exclude_from_layer_adaptation=["w1"],
    )
    follows(optimizer, oracle, route)
    assert optimizer.get_config()["name"] == "mine"


def test_lazy_adams_arguments_come_in_addons_order(route):
    decay = schedules.PolynomialDecay(0.5, 8, 0.0)
    optimizer = legacy.LazyAdam(0.125, 0.5, 0.75, 0.01, True, weight_decay=decay, fused=route.fused)
    options = {"beta_1": 0.5, "beta_2": 0.75, "epsilon": 0.01, "amsgrad": True, "lazy": True}
    oracle = Oracle("Adam", normal(SHAPES), learning_rate=0.125, **options)
    follows(optimizer, oracle, route, lambda t: setattr(oracle, "weight_decay", 0.5 - t / 16))


@pytest.mark.parametrize("lazy", [False, True])
def test_keras_3_loads_the_config_of_our_lazy_adam(lazy):
    adam = keras.optimizers.deserialize(tf_keras.optimizers.serialize(legacy.LazyAdam(lazy=lazy)))
    assert (type(adam), adam.lazy) == (tfo.Adam, lazy)


def test_radams_and_lookaheads_arguments_come_in_addons_order(route):
    options = {
        "learning_rate": 0.125,
        "beta_1": 0.5,
        "beta_2": 0.9,
        "epsilon": 0.01,
        "weight_decay": 0.1,
        "amsgrad": True,
        "sma_threshold": 4.5,
        "total_steps": 7,
        "warmup_proportion": 0.3,
        "min_lr": 0.01,
    }
    inner = legacy.RectifiedAdam(*options.values(), fused=route.fused)
    oracle = Oracle("RectifiedAdam", normal(SHAPES), None, 3, 0.25, clipnorm=1.0, **options)
    follows(legacy.Lookahead(inner, 3, tf.constant(0.25), "mine", clipnorm=1.0), oracle, route)


def test_the_old_names_and_the_decay_of_the_rate(route):
    with pytest.warns(DeprecationWarning, match="weight_decay_rate"):
        optimizer = legacy.LAMB(
            lr=0.125, decay=0.5, weight_decay_rate=0.1, clipvalue=0.5, fused=route.fused
        )
    oracle = Oracle("LAMB", normal(SHAPES), weight_decay=0.1, clipvalue=0.5)
    follows(
        optimizer, oracle, route, lambda t: oracle.options.update(learning_rate=0.125 / (1 + t / 2))
    )


def test_arguments_that_change_as_training_goes(route):
    rate, beta_1 = tf.Variable(0.0), tf.Variable(0.0)
    decay = schedules.InverseTimeDecay(0.5, 1, 1.0)
    optimizer = legacy.RectifiedAdam(lambda: rate, beta_1, weight_decay=decay, fused=route.fused)
    oracle = Oracle("RectifiedAdam", normal(SHAPES))

    def change(t):
        rate.assign(t / 64), beta_1.assign(t / 16)
        oracle.options.update(learning_rate=t / 64, beta_1=t / 16)
        oracle.weight_decay = 0.5 / (1 + t)
        if t == 4:
            optimizer.beta_2 = oracle.options["beta_2"] = 0.875

    follows(optimizer, oracle, route, change)


def test_a_schedule_is_given_a_float_as_in_keras_2(route):
    class Root(schedules.LearningRateSchedule):
        def __call__(self, step):
            return tf.math.rsqrt(step + 16)

    oracle = Oracle("AdaBound", normal(SHAPES), base_learning_rate=0.25)
    optimizer = legacy.AdaBound(Root(), fused=route.fused)
    follows(
        optimizer, oracle, route, lambda t: oracle.options.update(learning_rate=(t + 16) ** -0.5)
    )


def test_values_are_clipped_before_the_norm_as_in_keras_2(route):
    (w,) = plain_variables([np.zeros((2, 2))])
    optimizer = legacy.RectifiedAdam(1.0, clipvalue=4.0, clipnorm=1.0, fused=route.fused)
    route.stepper(optimizer, [w])(as_tensors([([[2, 9], [1, 9]], [1, 1])]))
    assert_close([w], [[[0, 0], [-0.6, -0.8]]])


def test_betas_keep_double_precision(route):
    (w,) = plain_variables([0.0], "float64")
    step = route.stepper(legacy.RectifiedAdam(1.0, beta_2=0.99999, fused=route.fused), [w])
    for _ in range(6):
        step([tf.constant(1.0, tf.float64)])
    assert -5 - w.numpy() == pytest.approx(0.00258199, rel=2e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_variables_keep_wide_state(dtype):
    variables = plain_variables([[1.0]], dtype)
    optimizer = legacy.Ranger(fused=True, stochastic_rounding=False)
    FUSED.stepper(optimizer, variables)(as_tensors([[0.0]], dtype))
    assert {w.dtype for w in optimizer.weights[1:]} == {tf.float32}
    assert_close(variables, [[1]], 0)


def test_the_wide_state_of_a_narrow_variable_is_restored(tmp_path):
    (w,) = plain_variables([[1.0]], "float16")
    pairs = [(tf.ones(1, tf.half), w)]
    first, second = (legacy.Ranger(stochastic_rounding=False) for _ in range(2))
    first.apply_gradients(pairs)
    path = tf.train.Checkpoint(w=w, optimizer=first).write(f"{tmp_path}/a")
    tf.train.Checkpoint(w=w, optimizer=second).read(path)
    for optimizer in (first, second):
        optimizer.apply_gradients(pairs)
    assert_same_bits(second.weights, values_of(first.weights))

    narrow = tf_keras.optimizers.legacy.Adam()
    narrow.apply_gradients(pairs)
    path = tf.train.Checkpoint(w=w, optimizer=narrow).write(f"{tmp_path}/b")
    with pytest.raises(ValueError, match="16-bit optimizer state"):
        tf.train.Checkpoint(w=w, optimizer=legacy.LAMB()).read(path)


def test_variables_may_come_in_parts_and_transformers_run(route):
    variables = plain_variables([[0.0], [0.0]])
    double = [lambda pairs: [(2 * g, v) for g, v in pairs]]
    optimizer = legacy.RectifiedAdam(1.0, 0.0, gradient_transformers=double, fused=route.fused)
    for w in variables:
        optimizer.minimize(lambda w=w: 3 * w, [w])
    assert_close(variables, [[-6], [-6]], 0)


def test_a_copy_updates_the_same_variable_and_a_custom_aggregator_runs():
    (w,) = plain_variables([0.0])
    optimizer = legacy.RectifiedAdam(
        1.0, 0.0, gradient_aggregator=lambda pairs: [(2 * g, v) for g, v in pairs]
    )
    optimizer.minimize(lambda: 3 * w, [w])
    copy.deepcopy(optimizer).minimize(lambda: 3 * w, [w])
    assert (w.numpy(), int(optimizer.iterations)) == (-12, 1)


def fitted(name, batches, jit_compile=False):
    model = linear.model(tf_keras)
    optimizer = legacy_class(name)(linear.RATE, fused=True, lazy=True, weight_decay=0.1)
    model.compile(optimizer, linear.loss, jit_compile=jit_compile)
    if batches:
        model.fit(linear.dataset(linear.data(8)).take(batches), verbose=0)
    return model


@pytest.mark.parametrize("name", REPRESENTATIVES)
@pytest.mark.quick_cases(1)
def test_fit_under_xla(name):
    with CUSTOM_CALL.taken():
        model = fitted(name, 8, jit_compile=True)
    start = linear.weights(linear.model(tf_keras))
    wanted = linear.expected(name, start, linear.data(8), lazy=True, weight_decay=0.1)
    linear.assert_weights(linear.weights(model), wanted)


@pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.quick_cases(2)
def test_a_run_resumes_with_the_same_bits(name, tmp_path):
    model, rest = fitted(name, 4), linear.dataset(linear.data(8)).skip(4)
    model.save(tmp_path / "a.h5")
    model.save_weights(tmp_path / "a")
    from_h5 = tf_keras.models.load_model(tmp_path / "a.h5", {"loss": linear.loss})
    # Six batches end on a sync, which leaves Lookahead with no row marked.
    unbuilt, built = fitted(name, 0), fitted(name, 6)
    for run in (unbuilt, built):
        run.load_weights(tmp_path / "a")
    for run in (model, from_h5, unbuilt, built):
        run.fit(rest, verbose=0)
        assert_same_bits(run.weights, model.get_weights())


@pytest.mark.parametrize(
    "make",
    [
        lambda: legacy.LAMB(0.1, 0.8, exclude_from_weight_decay="bias", clipnorm=1.0, decay=0.5),
        lambda: legacy.RectifiedAdam(
            schedules.CosineDecay(0.1, 9), weight_decay=schedules.CosineDecay(0.2, 9)
        ),
        lambda: legacy.LazyAdam(0.1, 0.8, 0.7, 0.01, True, "mine", weight_decay=0.5),
        lambda: legacy.AdaBound(0.5, gamma=0.3, lazy=True),
        lambda: legacy.Adafactor(beta_2=0.9),
        lambda: legacy.Ranger(0.1, sync_period=2, total_steps=9, clipvalue=1.0),
        lambda: legacy.Lookahead("adam", 2, 0.3),
        lambda: legacy.Adam(0.1, 0.8, 0.7, 0.01, True, "mine", rowwise=True),
        lambda: legacy.AdamW(schedules.CosineDecay(0.2, 9), 0.1, state_dtype="bfloat16", lazy=True),
        lambda: legacy.SGDW(0.1, 0.2, 0.5, True, lazy=False, learning_rate_multipliers={"a": 2}),
        lambda: legacy.MovingAverage(legacy.Adam(), tf.Variable(0.5), None, 3, True, fused=False),
        lambda: legacy.MovingAverage("sgd", 0.9, tf.Variable(2)),
        lambda: legacy.SWA(legacy.Lookahead(legacy.SGD()), 2, 3, "mine", clipnorm=1.0),
        lambda: legacy.MultiOptimizer(None, [{"optimizer": legacy.Adam(), "weights": ["a:0"]}]),
    ],
)
def test_every_argument_comes_back(make):
    optimizer = make()
    saved = json.loads(json.dumps(tf_keras.optimizers.serialize(optimizer)))
    again = tf_keras.optimizers.deserialize(saved)
    assert type(again) is type(optimizer) and again.get_config() == optimizer.get_config()


@pytest.mark.parametrize("name", ["Adafactor", "Ranger"])
def test_a_saved_model_loads(name, tmp_path):
    model, (inputs, _) = fitted(name, 2), linear.data(1)
    model.save(tmp_path)
    again = tf_keras.models.load_model(tmp_path, {"loss": linear.loss})
    assert type(again.optimizer) is type(model.optimizer)
    assert_same_bits(again.weights, model.get_weights())
    assert_close([tf.saved_model.load(tmp_path)(list(inputs))], [model(inputs)])


def test_callbacks_change_the_inner_rate():
    model = fitted("Ranger", 1)
    halve = tf_keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    model.fit(linear.dataset(linear.data(1)), epochs=2, callbacks=[halve], verbose=0)
    assert float(model.optimizer.inner_optimizer.lr) == linear.RATE / 4


@pytest.mark.parametrize(
    ("make", "match"),
    [
        (lambda: legacy.LAMB(beta_1=tf.constant(1.0)), "beta_1"),
        (lambda: legacy.LAMB(clipnorm="1"), "clipnorm"),
        (lambda: legacy.LAMB(nesterov=True), "nesterov"),
        (lambda: legacy.RectifiedAdam(sma_threshold=3), "sma_threshold"),
        (lambda: legacy.LAMB(keras.optimizers.schedules.CosineDecay(0.1, 9)), "another Keras"),
        (lambda: legacy.Lookahead(tf_keras.optimizers.Adam()), "optimizers.legacy"),
        (lambda: legacy.Lookahead("sgd", 0), "sync_period"),
        (lambda: legacy.AdamW(-0.1), "weight_decay"),
        (lambda: legacy.MovingAverage("sgd", 1.5), "average_decay"),
        (lambda: legacy.MovingAverage("sgd", num_updates=0.5), "num_updates"),
        (lambda: legacy.SWA("sgd", -1), "start_averaging"),
        (lambda: legacy.SWA("sgd", average_period=0), "average_period"),
        (lambda: legacy.MultiOptimizer([(tfo.Adam(), [])]), "tf_keras.optimizers"),
        (lambda: tfo.LAMB(schedules.CosineDecay(0.1, 9)), "another Keras"),
        (lambda: tfo.LAMB(lr=0.1), "`learning_rate`"),
        (lambda: tfo.LAMB(weight_decay_rate=0.1), "Use `weight_decay`"),
        (lambda: tfo.Ranger(decay=0.1), "InverseTimeDecay"),
        (lambda: tfo.RectifiedAdam(weight_decay=schedules.CosineDecay(0.1, 9)), "tfo.legacy"),
    ],
)
def test_a_bad_argument_is_named(make, match):
    with pytest.raises((TypeError, ValueError), match=match):
        make()


@pytest.mark.parametrize("run", ["lamb", "radam_amsgrad", "ranger", "lazy_adam"])
def test_keras_3_loads_the_configs_of_addons(run):
    saved = Run(run).config
    optimizer = keras.optimizers.deserialize(saved)
    assert type(optimizer) is getattr(tfo, saved["class_name"].removeprefix("Lazy"))
    assert optimizer.lazy == (run == "lazy_adam")
    if run == "ranger":
        optimizer, saved = optimizer.inner_optimizer, saved["config"]["optimizer"]
    assert saved["config"].pop("decay") == 0
    assert saved["config"].items() <= optimizer.get_config().items()


def test_keras_3_takes_or_refuses_what_else_a_config_of_addons_holds():
    schedule = schedules.serialize(schedules.ExponentialDecay(0.5, 1, 0.5), use_legacy_format=True)
    optimizer = tfo.LAMB.from_config({"lr": schedule, "weight_decay_rate": 0.25, "decay": 0.0})
    assert (float(optimizer.learning_rate), optimizer.weight_decay) == (0.5, 0.25)
    with pytest.raises(ValueError, match="InverseTimeDecay"):
        tfo.LAMB.from_config({"decay": 0.1})
    inner = tf_keras.optimizers.serialize(tf_keras.optimizers.legacy.SGD(0.5, 0.25))
    lookahead = tfo.Lookahead.from_config({"optimizer": inner, "sync_period": 2})
    assert type(lookahead.inner_optimizer) is keras.optimizers.SGD and lookahead.momentum == 0.25


def test_keras_2_is_optional():
    run_forked("""
        import sys, pytest, tf_fused_optimizers as tfo
        assert "tf_keras" not in sys.modules
        sys.modules["tf_keras"] = None
        with pytest.raises(ImportError, match="pip install.*tf_keras"):
            tfo.legacy
    """)


def test_with_keras_2_as_tf_keras():
    run_python(
        """
        import numpy as np, tensorflow as tf
        from tf_fused_optimizers import legacy
        model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
        model.compile(legacy.Lookahead(legacy.RectifiedAdam(0.1, fused=True)), "mse")
        losses = model.fit(np.ones((8, 2)), np.full(8, 9), epochs=3, verbose=0).history["loss"]
        assert losses[-1] < losses[0]
        """,
        TF_USE_LEGACY_KERAS="1",
    )
