"""`fit`, custom loops, callbacks and Keras's optimizer features."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from comparison import assert_state
from linear import oracle_for
from records import OPTIMIZERS, REPRESENTATIVES
from support import (
    as_tensors,
    assert_close,
    assert_same_bits,
    normal,
    small_data,
    small_model,
    values_of,
    variables_of,
)

pytestmark = pytest.mark.gpu

SHAPES = [(4, 3), (3,)]


def loss_gradients(model, x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(x) - y))
    return tape.gradient(loss, model.trainable_variables)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.quick_cases(2)
def test_fit_follows_the_oracle(route, name):
    options = {"learning_rate": 2.0**-6, "weight_decay": 0.01, "global_clipnorm": 0.5}
    if name == "Ftrl":  # With the default, its first step would leave next to nothing of a weight.
        options["initial_accumulator_value"] = 1e-8
    x, y = small_data()
    model = small_model(optimizer=route.make(name, **options))
    model.fit(x, y, batch_size=8, shuffle=False, verbose=0)

    twin = small_model()
    oracle = oracle_for(name, twin.get_weights(), **options)
    for batch in np.split(np.arange(len(x)), 8):
        gradients = loss_gradients(twin, x[batch], y[batch])
        rows = (gradients[0].values.numpy(), gradients[0].indices.numpy())
        twin.set_weights(oracle.step([rows, *values_of(gradients[1:])]))
    # The two runs also differ in the rounding of eight forward and backward passes.
    assert_close(model.trainable_variables, oracle.weights, 1e-4)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_plain_variables_built_inside_a_function(route, name):
    start = normal(SHAPES)
    variables = [tf.Variable(value) for value in start]
    optimizer = route.make(name, 0.125)

    @tf.function
    def train():
        for _ in tf.range(7):
            with tf.GradientTape() as tape:
                loss = tf.add_n([tf.nn.l2_loss(v) for v in variables])
            optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))

    train()
    oracle = oracle_for(name, start, learning_rate=0.125)
    for _ in range(7):
        oracle.step(oracle.weights[:])
    assert_close(variables, oracle.weights)


WRAPPERS = {
    "alone": lambda optimizer: optimizer,
    "Lookahead": tfo.Lookahead,
    "Keras's loss scale": lambda o: keras.optimizers.LossScaleOptimizer(tfo.Lookahead(o)),
    "our loss scale": lambda o: tfo.LossScaleOptimizer(tfo.Lookahead(o)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.quick_cases(2)
def test_callbacks_change_the_inner_rate(route, wrapper):
    inner = route.make("LAMB", 0.5)
    model = small_model(optimizer=WRAPPERS[wrapper](inner))
    plateau = keras.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=1, min_delta=1e9)
    model.fit(*small_data(), epochs=3, callbacks=[plateau], verbose=0)
    assert float(inner.learning_rate) == 0.125

    # The traced step must see the new rate: at 0, and short of a sync, nothing moves.
    before = model.get_weights()
    stop = keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.0)
    model.fit(*small_data(), callbacks=[stop], verbose=0)
    assert_same_bits(model.weights, before)


@pytest.mark.parametrize("name", REPRESENTATIVES)
def test_accumulation_counts_real_updates(route, traced, name):
    start, gradients = normal(SHAPES), normal(SHAPES, 1)
    options = {"weight_decay": 0.1, "clipnorm": 1.0}
    if name in ("RectifiedAdam", "Ranger"):
        options["total_steps"] = 20
    schedule = keras.optimizers.schedules.ExponentialDecay(0.125, 2, 0.5)
    runs = []
    for steps, accumulation in ((8, None), (24, 3)):
        runs.append(variables_of(start))
        optimizer = route.make(name, schedule, gradient_accumulation_steps=accumulation, **options)
        step = route.stepper(optimizer, runs[-1], traced)
        for _ in range(steps):
            step(as_tensors(gradients))
        assert int(optimizer.iterations) == 8
    assert_close(runs[1], values_of(runs[0]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_accumulated_sums_of_narrow_gradients_stay_wide(any_route, dtype):
    variables = variables_of([np.zeros(19)], dtype)
    optimizer = any_route.make(
        "RectifiedAdam", 2.0**-15, gradient_accumulation_steps=3, stochastic_rounding=False
    )
    step = any_route.stepper(optimizer, variables)
    for _ in range(3):  # Their sum overflows float16.
        step(as_tensors([np.full(19, 2.0**15)], dtype))
    assert_close(variables, [np.full(19, -1)], 0)


@pytest.mark.parametrize("frequency", [None, 2])
def test_the_moving_average_is_that_of_keras(route, traced, frequency):
    options = {"use_ema": True, "ema_momentum": 0.75, "ema_overwrite_frequency": frequency}
    descent = route.make("RectifiedAdam", 1.0, beta_1=0, beta_2=0, **options)
    runs = []
    for optimizer in (descent, keras.optimizers.SGD(1.0, **options)):
        runs.append(variables_of(normal(SHAPES)))
        step = route.stepper(optimizer, runs[-1], traced)
        for seed in range(5):
            step(as_tensors(normal(SHAPES, seed)))
        optimizer.finalize_variable_values(runs[-1])
    assert_close(runs[0], values_of(runs[1]))


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.quick_cases(1)
def test_evaluation_on_the_moving_average(route, wrapper):
    inner = route.make("LAMB", 0.05, use_ema=True, ema_momentum=0.5)
    model = small_model(optimizer=WRAPPERS[wrapper](inner))
    data = small_data()
    history = model.fit(
        *data, validation_data=data, callbacks=[keras.callbacks.SwapEMAWeights()], verbose=0
    )
    # `fit` ends by moving the averages into the weights.
    assert history.history["val_loss"][0] == pytest.approx(model.evaluate(*data, verbose=0), 1e-4)


@pytest.mark.parametrize("name", REPRESENTATIVES)
@pytest.mark.quick_cases(2)
def test_constraints_and_frozen_layers(route, name):
    model = small_model()
    model.get_layer("head").kernel.constraint = keras.constraints.NonNeg()
    assert model.get_layer("head").kernel.numpy().min() < -0.5
    frozen = model.get_layer("hidden")
    frozen.trainable = False
    before = frozen.get_weights()
    model.compile(route.make(name, 0.05, weight_decay=0.1), "mse")
    model.fit(*small_data(), batch_size=8, verbose=0)
    assert model.get_layer("head").kernel.numpy().min() >= 0
    assert_same_bits(frozen.weights, before)


@pytest.mark.parametrize("wrapper", [tfo.LossScaleOptimizer, keras.optimizers.LossScaleOptimizer])
@pytest.mark.parametrize("accumulation", [None, 2])
@pytest.mark.parametrize("name", REPRESENTATIVES)
def test_loss_scaling_skips_and_grows(route, wrapper, accumulation, name):
    start = normal(SHAPES)
    variables = variables_of(start)
    options = {"learning_rate": 0.125, "global_clipnorm": 3.0}
    inner = route.make(name, **options, gradient_accumulation_steps=accumulation, use_ema=True)
    optimizer = wrapper(inner, initial_scale=8.0, dynamic_growth_steps=3)
    optimizer.build(variables)
    step = route.stepper(optimizer, variables, traced=True)
    oracle = oracle_for(name, start, **options)
    for seed in range(6):
        gradients = normal(SHAPES, seed)
        for _ in range(accumulation or 1):
            step([optimizer.scale_loss(g) for g in as_tensors(gradients)])
        oracle.step(gradients)
    assert_close(variables, oracle.weights)
    assert_state(inner, oracle)
    scale = float(optimizer.dynamic_scale)
    assert scale == 8 * 2 ** (2 * (accumulation or 1))

    before = values_of(variables + inner.variables)
    step(as_tensors([gradients[0], [1, np.inf, 1]]))
    assert_same_bits(variables + inner.variables, before)
    assert float(optimizer.dynamic_scale) == scale / 2


def test_our_loss_scale_around_a_keras_optimizer():
    variables = variables_of([[0.0]])
    optimizer = tfo.LossScaleOptimizer(keras.optimizers.SGD(1.0), initial_scale=4)
    for gradient in (8.0, np.nan, 8.0):
        optimizer.apply(as_tensors([[gradient]]), variables)
    assert_close(variables, [[-6]], 0)
