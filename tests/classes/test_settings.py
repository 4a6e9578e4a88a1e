"""Settings that are variables or schedules, settings assigned later, and overridden methods."""

import copy
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
import tf_keras
from oracle import Oracle
from records import OPTIMIZERS, RULES, legacy_class, own_setting, taking
from routes import CUSTOM_CALL, FUSED, MAIN_ROUTES
from support import (
    as_tensors,
    assert_close,
    assert_same_bits,
    both_modes,
    normal,
    plain_variables,
    values_of,
)

SHAPES = [(4, 3), (3,)]


@pytest.fixture(params=["keras", "legacy"])
def flavour(request):
    return request.param


def make(flavour, name, /, *args, **kwargs):
    return (legacy_class(name) if flavour == "legacy" else getattr(tfo, name))(*args, **kwargs)


def gradients_at(t):
    rows, dense = normal([(3, 3), (3,)], t + 1)
    return [(rows, [t % 4, 1, t % 4]), dense]


def train(optimizer, variables, steps):
    for t in steps:
        optimizer.apply_gradients(zip(as_tensors(gradients_at(t)), variables, strict=True))
    return variables


def follows_variables(route, flavour, name, assigned):
    own = [RULES[name].setting] + ["beta_2"] * (name in taking("beta_2"))
    settings = {key: tf.Variable(0.5) for key in ("weight_decay", *own)}
    given = {} if assigned else settings
    optimizer = make(flavour, name, 0.125, fused=route.fused, lazy=False, **given)
    for key in settings if assigned else ():
        setattr(optimizer, key, settings[key])
    variables, oracle = plain_variables(SHAPES), Oracle(name, normal(SHAPES), learning_rate=0.125)
    step = route.stepper(optimizer, variables, traced=True)
    for t in range(4):
        values = dict(zip(own, [(t + 1) / 8, 1 - 2.0 ** -(t + 1)], strict=False))
        oracle.weight_decay = t / 8
        oracle.options.update(values)
        for key, value in {"weight_decay": t / 8, **values}.items():
            settings[key].assign(value)
        step(as_tensors(gradients_at(t)))
        oracle.step(gradients_at(t))
    assert_close(variables, oracle.weights)


@pytest.mark.parametrize("name", RULES)
def test_a_traced_step_follows_variables(route, flavour, name):
    follows_variables(route, flavour, name, assigned=route.fused)


def test_a_compiled_step_follows_variables():
    with CUSTOM_CALL.taken() as route:
        follows_variables(route, "keras", "LAMB", assigned=False)


@pytest.mark.parametrize("accumulation", [None, 2])
def test_a_scheduled_decay_counts_updates(route, accumulation):
    decay = keras.optimizers.schedules.InverseTimeDecay(0.5, 1, 1.0)
    optimizer = route.make(
        "AdamW", 0.5, weight_decay=decay, gradient_accumulation_steps=accumulation
    )
    w = tf.Variable([1.0])
    step = route.stepper(optimizer, [w], traced=True)
    for _ in range(3 * (accumulation or 1)):
        step([tf.zeros(1)])
    assert_close([w], [[(1 - 1 / 4) * (1 - 1 / 8) * (1 - 1 / 12)]])


@pytest.mark.parametrize("name", ["LAMB", "Ranger"])
def test_variables_and_schedules_come_back_from_a_config(name):
    decay = keras.optimizers.schedules.CosineDecay(0.5, 9)
    optimizer = getattr(tfo, name)(
        weight_decay=decay, beta_1=keras.Variable(0.25), beta_2=tf.Variable(0.9, dtype="float64")
    )
    optimizer.beta_1.assign(0.75)
    config = json.loads(json.dumps(optimizer.get_config()))
    again = type(optimizer).from_config(config)
    assert (config["beta_1"], again.beta_1.numpy(), again.beta_2.numpy()) == (0.75, 0.75, 0.9)
    assert again.weight_decay.get_config() == decay.get_config()
    assert again.get_config() == optimizer.get_config()
    assert len(again.variables) == len(getattr(tfo, name)().variables)


@pytest.mark.parametrize("form", ["keras", "weights.h5", "checkpoint"])
def test_a_setting_that_is_a_variable_is_saved(tmp_path, form):
    def compiled():
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile(tfo.AdamW(0.1, weight_decay=tf.Variable(0.0)), "mse", run_eagerly=True)
        return model

    first, second, path = compiled(), compiled(), f"{tmp_path}/a.{form}"
    first.optimizer.weight_decay.assign(0.5)
    first.train_on_batch(np.ones((1, 2)), np.ones(1))
    if form == "keras":
        first.save(path)
        second = keras.saving.load_model(path)
    elif form == "checkpoint":
        tf.train.Checkpoint(model=first).write(path)
        tf.train.Checkpoint(model=second).read(path).expect_partial()
    else:
        first.save_weights(path)
        second.load_weights(path)
    for model in (first, second):
        model.train_on_batch(np.ones((1, 2)), np.ones(1))
    assert second.optimizer.weight_decay.numpy() == 0.5
    assert_same_bits(second.weights, first.get_weights())


def test_a_saved_model_trains_with_a_setting_that_is_a_variable(flavour, tmp_path):
    module = tf.Module()
    module.w = tf.Variable([1.0])
    module.optimizer = make(flavour, "Ranger", 0.5, weight_decay=tf.Variable(1.0))

    def step():
        module.optimizer.apply_gradients([(tf.zeros(1), module.w)])

    module.step = tf.function(step, [], autograph=False)
    module.step()
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    loaded.step()
    assert_close([loaded.w], [[0.25]], 0)


COMMON = {"weight_decay": 0.25, "exclude_from_weight_decay": "w1", "lazy": True}
KERAS_3 = {
    "gradient_accumulation_steps": 2,
    "use_ema": True,
    "ema_momentum": 0.5,
    "ema_overwrite_frequency": 2,
    "loss_scale_factor": 4,
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_assigning_before_build_is_like_giving_an_argument(flavour, name):
    of_flavour = KERAS_3 if flavour == "keras" else {"decay": 0.5}
    settings = {**COMMON, **own_setting(name), **OPTIMIZERS[name].assigned, **of_flavour}
    given, assigned = (make(flavour, name, 0.125, name="a", **x) for x in (settings, {}))
    for key, value in settings.items():
        setattr(assigned, key, value)
    assert assigned.get_config() == given.get_config()
    runs = [train(optimizer, plain_variables(SHAPES), range(4)) for optimizer in (given, assigned)]
    assert_same_bits(runs[0], values_of(runs[1]))


@pytest.mark.parametrize("route", MAIN_ROUTES, ids=str)
@pytest.mark.parametrize("name", ["LAMB", "Ranger"])
def test_fused_can_be_assigned(flavour, name, route):
    optimizer = make(flavour, name, fused=not route.fused)
    optimizer.fused = route.fused
    with route.taken():
        train(optimizer, plain_variables(SHAPES), [0])


def test_a_wrapper_hands_settings_to_the_rule():
    rule = tfo.Adam(gradient_accumulation_steps=2)
    optimizer = tfo.LossScaleOptimizer(tfo.Lookahead(rule))
    optimizer.clipnorm, optimizer.gradient_accumulation_steps = 2, None
    optimizer.sync_period, optimizer.initial_scale = 3, 4
    assert (rule.clipnorm, optimizer.inner_optimizer.sync_period) == (2, 3)
    assert len(rule.variables) == len(tfo.Adam().variables)
    assert optimizer.scale_loss(1.0) == 4


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("beta_1", 1.0),
        ("beta_2", tf.Variable(1.5)),
        ("epsilon", -1),
        ("weight_decay", -1),
        ("weight_decay", tf.Variable([0.1, 0.2])),
        ("weight_decay", "none"),
        ("learning_rate", tf.constant(np.nan)),
        ("exclude_from_weight_decay", "("),
        ("lazy", "yes"),
        ("fused", "yes"),
        ("amsgrad", None),
        ("clipvalue", -1),
        ("global_clipnorm", 1.0),
        ("sync_period", 0),
        ("slow_step_size", 2),
    ],
)
def test_a_bad_assignment_is_named_and_changes_nothing(flavour, setting, value):
    optimizer = make(flavour, "Ranger", clipnorm=1.0)
    optimizer = optimizer.inner_optimizer if "clip" in setting else optimizer
    config = optimizer.get_config()
    with pytest.raises((TypeError, ValueError), match=setting):
        setattr(optimizer, setting, value)
    assert optimizer.get_config() == config


@pytest.mark.parametrize(
    ("setting", "value", "match"),
    [
        ("gradient_accumulation_steps", 1, "at least 2, but is 1. .*steps=None`"),
        ("ema_overwrite_frequency", 1.5, "`ema_overwrite_frequency` must be a whole number"),
        ("ema_momentum", 2, "`ema_momentum`"),
        ("loss_scale_factor", 2, "`loss_scale_factor`"),
        ("dynamic_growth_steps", 0, "`dynamic_growth_steps`"),
        ("initial_scale", 2, "`initial_scale`.*dynamic_scale"),
    ],
)
def test_a_bad_assignment_of_a_keras_3_setting_is_named(setting, value, match):
    optimizer = tfo.LossScaleOptimizer(tfo.Adam())
    optimizer.build(plain_variables(SHAPES))
    with pytest.raises(ValueError, match=match):
        setattr(optimizer, setting, value)


RESHAPING = [
    ("Adam", {}, "amsgrad", True),
    ("Ranger", {"amsgrad": True}, "amsgrad", False),
    ("AdaBound", {}, "amsbound", True),
    ("Adafactor", {}, "factored", False),
    ("Adafactor", {}, "beta_1", 0.5),
    ("Adafactor", {}, "beta_1", tf.Variable(0.5)),
]


@pytest.mark.parametrize(
    ("flavour", "name", "given", "setting", "value"),
    [
        *((flavour, *case) for flavour in ("keras", "legacy") for case in RESHAPING),
        ("keras", "Adam", {}, "use_ema", True),
        ("keras", "Adam", {}, "gradient_accumulation_steps", 2),
        ("keras", "Adam", {"gradient_accumulation_steps": 2}, "lazy", True),
    ],
)
def test_a_setting_that_needs_other_state_is_refused_after_build(
    flavour, name, given, setting, value
):
    optimizer = make(flavour, name, **given)
    train(optimizer, plain_variables(SHAPES), [0])
    config = optimizer.get_config()
    with pytest.raises(ValueError, match=f"`{setting}` cannot take this value"):
        setattr(optimizer, setting, value)
    assert optimizer.get_config() == config


@both_modes
def test_other_settings_take_effect_after_build(route, flavour, lazy):
    rule = make(flavour, "LAMB", 0.125, weight_decay=0.25, lazy=not lazy, fused=route.fused)
    optimizer = make(flavour, "Lookahead", rule, sync_period=2)
    oracle = Oracle(
        "LAMB", normal(SHAPES), None, 2, learning_rate=0.125, weight_decay=0.25, lazy=not lazy
    )
    variables = train(optimizer, plain_variables(SHAPES), range(3))
    optimizer.lazy, optimizer.beta_1, optimizer.sync_period = lazy, 0.5, 3
    optimizer.exclude_from_weight_decay, optimizer.exclude_from_layer_adaptation = "w1", "w0"
    train(optimizer, variables, range(3, 9))
    for t in range(9):
        if t == 3:
            oracle.lazy, oracle.options["beta_1"], oracle.sync_period = lazy, 0.5, 3
            oracle.no_decay, oracle.no_adapt = ["w1"], ["w0"]
        oracle.step(gradients_at(t))
    assert_close(variables, oracle.weights)


def test_a_change_that_a_traced_step_cannot_see_warns(flavour):
    optimizer = make(flavour, "Ranger")
    FUSED.stepper(optimizer, plain_variables(SHAPES), traced=True)(as_tensors(gradients_at(0)))
    optimizer.learning_rate, optimizer.epsilon = 0.5, optimizer.epsilon
    for setting in ("epsilon", "slow_step_size"):
        with pytest.warns(UserWarning, match=f"traced keeps the old `{setting}`"):
            setattr(optimizer, setting, 0.25)


def test_a_copy_of_a_legacy_optimizer_has_its_own_settings():
    optimizer = tfo.legacy.Ranger(amsgrad=True, exclude_from_weight_decay="w1")
    train(optimizer, plain_variables(SHAPES), [0])
    twin = copy.deepcopy(optimizer)
    twin.epsilon = 0.5
    assert twin.get_config() == {**optimizer.get_config(), "epsilon": 0.5} != optimizer.get_config()


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("flavour", "hook", "instead"),
    [
        ("keras", "update_step", "apply"),
        ("keras", "_clip_gradients", "apply"),
        ("legacy", "_resource_apply_dense", "weight_decay"),
        ("legacy", "_resource_apply_sparse", "_transform_gradients"),
        ("legacy", "_decayed_lr", "schedule"),
    ],
)
def test_a_hook_that_would_be_ignored_is_refused(flavour, hook, instead, wrapped):
    mixin = type("Mixin", (), {hook: lambda *args: None})
    optimizer = type("Mine", (mixin, type(make(flavour, "LAMB"))), {})()
    optimizer = make(flavour, "Lookahead", optimizer) if wrapped else optimizer
    variables = plain_variables(SHAPES)
    with pytest.raises(TypeError, match=f"Mine overrides `{hook}`.*{instead}"):
        train(optimizer, variables, [0])
    assert_same_bits(variables, normal(SHAPES))


def doubled(pairs):
    return [(2 * gradient, variable) for gradient, variable in pairs]


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    "hook",
    [
        "apply_gradients",
        "_transform_unaggregated_gradients",
        "_aggregate_gradients",
        "_transform_gradients",
    ],
)
def test_keras_2s_hooks_for_gradients_are_used(route, hook, wrapped):
    def override(self, pairs, **kwargs):
        return getattr(tfo.legacy.RAdam, hook)(self, doubled(pairs), **kwargs)

    optimizer = type("Mine", (tfo.legacy.RAdam,), {hook: override})(
        1.0, clipvalue=3.0, fused=route.fused
    )
    optimizer, w = (
        tfo.legacy.Lookahead(optimizer) if wrapped else optimizer,
        tf.Variable([0.0, 0.0]),
    )
    optimizer.apply_gradients([(tf.constant([1.0, 2.0]), w)])
    assert_close([w], [[-2, -3]])


@pytest.mark.parametrize("wrapper", [tfo.Lookahead, tfo.LossScaleOptimizer])
def test_a_wrapper_calls_an_overridden_apply(route, wrapper):
    class Mine(tfo.RAdam):
        def apply(self, grads, trainable_variables):
            super().apply([2 * gradient for gradient in grads], trainable_variables)

    optimizer, w = wrapper(Mine(1.0, fused=route.fused)), tf.Variable([0.0])
    optimizer.apply([optimizer.scale_loss(tf.ones(1))], [w])
    assert_close([w], [[-2]])


def test_updating_one_variable_says_what_to_call():
    with pytest.raises(NotImplementedError, match="Call `apply`"):
        tfo.Adam().update_step(tf.ones(1), tf.Variable([1.0]), 0.1)
    with pytest.raises(NotImplementedError, match="cannot wrap it"):
        tfo.legacy.LAMB()._resource_apply_dense(tf.ones(1), tf.Variable([1.0]))


def test_keras_3_takes_the_scheduled_decay_of_an_addons_config():
    schedules = tf_keras.optimizers.schedules
    decay = schedules.serialize(schedules.ExponentialDecay(0.5, 1, 0.5), use_legacy_format=True)
    assert float(tfo.RectifiedAdam.from_config({"weight_decay": decay}).weight_decay(1)) == 0.25
