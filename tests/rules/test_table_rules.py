"""Adagrad, SGD and Ftrl against Keras 3, Keras 2 and FBGEMM, and where the default mode is lazy."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
import tf_keras
from comparison import stored_state
from oracle import Oracle
from places import DATA
from records import FTRL
from support import (
    as_tensors,
    assert_close,
    assert_same_bits,
    error,
    normal,
    plain_variables,
    values_of,
    variables_of,
)

pytestmark = [pytest.mark.emulator, pytest.mark.gpu]

SHAPES = [(5, 19), (37,), ()]
FALLING = keras.optimizers.schedules.CosineDecay(0.125, 20)
CASES = [
    ("Adagrad", {"initial_accumulator_value": 0.5, "epsilon": 0.0}),
    ("SGD", {}),
    ("SGD", {"momentum": 0.75}),
    ("SGD", {"momentum": 0.75, "nesterov": True}),
    ("Ftrl", {}),
    ("Ftrl", {**FTRL, "initial_accumulator_value": 0.5}),
]
both_flavours = pytest.mark.parametrize("module", [tfo, tfo.legacy], ids=["keras", "legacy"])


def repeated_rows(seed):
    return as_tensors([(normal([(6, 19)], seed)[0], np.random.default_rng(seed).integers(0, 8, 6))])


@pytest.mark.parametrize(("name", "arguments"), [*CASES, ("Adagrad", {"epsilon": 0.5})])
def test_dense_numbers_are_those_of_keras_3(any_route, name, arguments):
    if arguments:
        arguments = {**arguments, "learning_rate": FALLING, "weight_decay": 0.5}
    ours, theirs = variables_of(normal(SHAPES)), variables_of(normal(SHAPES))
    step = any_route.stepper(any_route.make(name, **arguments), ours)
    reference = getattr(keras.optimizers, name)(**arguments)
    for seed in range(1, 7):
        step(as_tensors(normal(SHAPES, seed)))
        reference.apply(as_tensors(normal(SHAPES, seed)), theirs)
    # As one array, since Ftrl can leave the scalar at next to nothing.
    assert error(*(np.concatenate(values_of(run), None) for run in (ours, theirs))) <= 5e-6


@both_flavours
@pytest.mark.parametrize(("name", "arguments"), CASES)
def test_lazy_numbers_are_those_of_keras_2(any_route, module, name, arguments):
    ours, theirs = plain_variables([(9, 19)]), plain_variables([(9, 19)])
    optimizer = getattr(module, name)(0.125, lazy=True, fused=any_route.fused, **arguments)
    step = any_route.stepper(optimizer, ours)
    reference = getattr(tf_keras.optimizers.legacy, name)(0.125, **arguments)
    for seed in range(6):
        step(repeated_rows(seed))
        reference.apply_gradients(zip(repeated_rows(seed), theirs, strict=True))
    assert_close(ours, values_of(theirs))


@pytest.mark.parametrize("name", ["Adagrad", "SGD", "Ftrl"])
def test_a_config_of_either_keras_loads_and_the_defaults_are_the_same(name):
    for module, stock in ((tfo, keras.optimizers), (tfo.legacy, tf_keras.optimizers.legacy)):
        config = getattr(stock, name)().get_config()
        wanted = {**config, "weight_decay": 0.0}
        cls = getattr(module, name)
        for optimizer in (cls.from_config(config), cls(name=config["name"])):
            assert wanted.items() <= optimizer.get_config().items()


@pytest.mark.parametrize(("name", "arguments"), CASES)
def test_a_checkpoint_of_keras_2_goes_on_as_it_would_there(tmp_path, name, arguments):
    (ours,), (theirs,) = plain_variables([(9, 19)]), plain_variables([(9, 19)])
    reference = getattr(tf_keras.optimizers.legacy, name)(0.125, **arguments)
    optimizer = getattr(tfo.legacy, name)(0.125, lazy=True, fused=True, **arguments)
    reference.apply_gradients([(*repeated_rows(0), theirs)])
    path = tf.train.Checkpoint(w=theirs, optimizer=reference).write(f"{tmp_path}/a")
    tf.train.Checkpoint(w=ours, optimizer=optimizer).read(path).expect_partial()
    for each, w in ((reference, theirs), (optimizer, ours)):
        each.apply_gradients([(*repeated_rows(1), w)])
    assert_close([ours], [theirs.numpy()])


def test_rowwise_adagrad_reproduces_fbgemm(any_route):
    run = np.load(DATA / "fbgemm" / "rowwise_adagrad.npz")
    variables = variables_of([run["start"]])
    optimizer = any_route.make(
        "Adagrad", float(run["rate"]), rowwise=True, initial_accumulator_value=0, epsilon=0
    )
    step = any_route.stepper(optimizer, variables)
    steps = (run[name] for name in ("ids", "id_weights", "upstream", "expected"))
    for ids, weights, upstream, expected in zip(*steps, strict=True):
        rows = weights[..., None] * upstream[:, None]
        step(as_tensors([(rows.reshape(ids.size, -1), ids.ravel())]))
        assert_close(variables, [expected])
    accumulator = stored_state(optimizer)["accumulator_0"]
    assert accumulator.nbytes == 4 * len(run["start"])
    assert error(accumulator, run["accumulator"]) <= 5e-6


def test_ftrl_moves_nothing_at_a_rate_of_zero(any_route):
    """As at the start of a warm-up, where Keras divides by it."""
    variables = variables_of(normal([(19,)]))
    optimizer = any_route.make("Ftrl", 0.0, weight_decay=0.5, **FTRL)
    any_route.stepper(optimizer, variables)(as_tensors([np.ones(19)]))
    assert_same_bits(variables, normal([(19,)]))
    assert_close(optimizer.variables[2:], [np.full(19, 1.1), np.zeros(19)])


def visits_idle_rows(route, optimizer, variables):
    """For each table. A visit turns an infinite weight into NaN, by way of the decay."""
    for table in variables:
        table.assign(np.array([[1, 1], [np.inf, np.inf]], np.float32))
    route.stepper(optimizer, variables)(as_tensors([([[1, 1]], [0])] * len(variables)))
    assert all(np.all(table[0] < 1) for table in values_of(variables))
    return [not np.all(table[1] == np.inf) for table in values_of(variables)]


@both_flavours
@pytest.mark.parametrize("name", ["Adagrad", "SGD"])
def test_the_default_mode_visits_idle_rows_only_if_they_can_change(route, module, name):
    variables, optimizer = plain_variables([(2, 2)] * 2), getattr(module, name)(fused=route.fused)
    assert visits_idle_rows(route, optimizer, variables) == [False, False]
    optimizer.weight_decay = 0.1
    assert visits_idle_rows(route, optimizer, variables) == [True, True]
    optimizer.exclude_from_weight_decay = "w1"
    assert visits_idle_rows(route, optimizer, variables) == [True, False]
    optimizer.weight_decay = 0
    assert visits_idle_rows(route, optimizer, variables) == [False, False]
    optimizer.weight_decay = tf.Variable(0.0)
    assert visits_idle_rows(route, optimizer, variables) == [True, False]


@both_flavours
def test_a_velocity_decays_in_idle_rows_even_after_momentum_is_turned_off(route, module):
    variables, optimizer = plain_variables([(2, 2)]), module.SGD(momentum=0.5, fused=route.fused)
    assert visits_idle_rows(route, optimizer, variables) == [True]
    optimizer.momentum = 0.0
    assert visits_idle_rows(route, optimizer, variables) == [True]


@both_flavours
def test_lookahead_around_adagrad_syncs_only_listed_rows(route, module):
    (table,) = variables = plain_variables([(3, 2)])
    optimizer = module.Lookahead(module.Adagrad(fused=route.fused), sync_period=1)
    step = route.stepper(optimizer, variables)
    step(as_tensors([([[1, 1]], [0])]))
    table.assign(np.full((3, 2), 8, np.float32))  # A sync of all rows would pull each halfway back.
    step(as_tensors([([[1, 1]], [1])]))
    assert (table.numpy()[:, 0] == 8).tolist() == [True, False, True]


def test_a_decay_can_end_and_begin_under_accumulation_and_an_average(route):
    variables, oracle = variables_of(normal([(9, 19)])), Oracle("SGD", normal([(9, 19)]))
    optimizer = route.make(
        "SGD", weight_decay=0.5, gradient_accumulation_steps=2, use_ema=True, ema_momentum=0.5
    )
    average = None
    for seed, decay in enumerate([0.5, 0.0, 0.5]):
        optimizer.weight_decay = oracle.weight_decay = decay
        (rows,) = repeated_rows(seed)
        for _ in range(2):
            optimizer.apply([rows], variables)
        (weights,) = oracle.step([(rows.values.numpy(), rows.indices.numpy())])
        average = weights if average is None else (average + weights) / 2
    assert_close(variables, oracle.weights)
    optimizer.finalize_variable_values(variables)
    assert_close(variables, [average])
