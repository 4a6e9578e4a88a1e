"""`tfo.legacy`'s Adam, and the decay of its AdamW and SGDW. See also state/test_addons_runs.py."""

import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
import tf_keras
from oracle import Oracle
from routes import CUSTOM_CALL, FUSED, PORTABLE
from support import as_tensors, assert_close, assert_same_bits, normal, values_of
from tf_fused_optimizers import legacy

SHAPES, LISTED = [(4, 3), (3, 2), (3,)], [1, 3]


def start(dtype="float32"):
    return [tf.Variable(tf.cast(w, dtype), name=f"w{i}") for i, w in enumerate(normal(SHAPES))]


def gradients(seed):
    rows, *dense = normal([(3, 3), *SHAPES[1:]], seed)
    return [(rows, [1, 3, 1]), *dense]


def test_adam_goes_on_from_a_checkpoint_of_keras_2s_with_its_numbers(tmp_path):
    arguments = (0.125, 0.5, 0.75, 0.01, True)
    theirs = tf.train.Checkpoint(w=start(), rule=tf_keras.optimizers.legacy.Adam(*arguments))
    ours = tf.train.Checkpoint(w=start(), rule=legacy.Adam(*arguments))
    FUSED.stepper(theirs.rule, theirs.w)(as_tensors(gradients(1)))
    status = ours.read(theirs.write(f"{tmp_path}/a"))
    with FUSED.taken():
        for run in (theirs, ours):
            for seed in (2, 3):
                FUSED.stepper(run.rule, run.w)(as_tensors(gradients(seed)))
    status.assert_consumed()
    assert_close(ours.w, values_of(theirs.w))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {"rowwise": True, "global_clipnorm": 1.0}),
        ("Adam", {"lazy": True, "clipvalue": 0.5}),
        ("Adam", {"learning_rate_multipliers": {"w0": 0.5, "w1": 0}, "clipnorm": 1.0}),
        ("SGD", {"lazy": True}),
        ("SGD", {"lazy": False, "momentum": 0.5, "learning_rate_multipliers": {"w2": 3}}),
    ],
)
def test_the_decay_ignores_the_rate_and_covers_the_listed_rows(name, options, route):
    variables, decay, rate = start(), tf.Variable(0.0), tf.Variable(0.0)
    optimizer = getattr(legacy, f"{name}W")(lambda: decay, rate, fused=route.fused, **options)
    oracle, step = Oracle(name, normal(SHAPES), **options), route.stepper(optimizer, variables)
    for t, (now, lost) in enumerate([(0.125, 0.25), (0, 0.125), (1e-30, 0.5), (0.25, 0)]):
        rate.assign(now), decay.assign(lost)
        step(as_tensors(gradients(t)))
        for weights, rows in zip(oracle.weights, [LISTED, ..., ...], strict=True):
            weights[rows] *= 1 - lost
        oracle.options["learning_rate"] = now
        oracle.step(gradients(t))
        assert_close(variables, oracle.weights)


def test_the_conversion_of_the_decay_that_the_manual_gives():
    old, new = start(), start()
    steps = [
        FUSED.stepper(legacy.AdamW(1e-2, 1e-3), old),
        FUSED.stepper(tfo.AdamW(1e-3, weight_decay=1e-2 / 1e-3), new),
    ]
    for step in steps * 2:
        step(as_tensors(normal(SHAPES, 1)))
    assert_close(old, values_of(new))


def test_decay_var_list_overrides_the_patterns_for_one_call(route):
    a, b = tf.Variable(8.0, name="a"), tf.Variable(8.0, name="b")
    optimizer = legacy.SGDW(0.5, exclude_from_weight_decay=["a"], fused=route.fused)
    pairs = [(tf.zeros([]), a), (tf.zeros([]), b)]
    optimizer.apply_gradients(pairs, decay_var_list=[a])
    assert_close([a, b], [4, 8])
    optimizer.minimize(lambda: 0 * a * b, [a, b], decay_var_list=[a, b])
    assert_close([a, b], [2, 4])
    legacy.Lookahead(optimizer, fused=route.fused).apply_gradients(pairs)
    assert_close([a, b], [2, 2])


def test_a_callback_can_change_the_decay_of_a_traced_step():
    w, optimizer = tf.Variable(8.0), legacy.AdamW(weight_decay=0.5, learning_rate=0.1)
    step = FUSED.stepper(optimizer, [w], traced=True)
    step([tf.zeros([])])
    tf_keras.backend.set_value(optimizer.weight_decay, 0.25)
    step([tf.zeros([])])
    optimizer.weight_decay = 0
    step([tf.zeros([])])
    assert_close([w], [3])


def test_a_small_decay_of_16_bit_rows_holds_on_average(route):
    table = tf.Variable(tf.ones((2, 20_000), tf.bfloat16))
    narrow = {"stochastic_rounding": True, "state_dtype": "bfloat16", "fused": route.fused}
    step = route.stepper(legacy.AdamW(2**-10, 2**-11, **narrow), [table])
    step(as_tensors([(np.ones((1, 20_000)), [1])], "bfloat16"))
    means = table.numpy().astype(np.float64).mean(1)
    # The two roundings leave a standard error of 2e-5.
    assert means[0] == 1 and means[1] == pytest.approx(1 - 2**-10 - 2**-11, abs=1e-4)


def multi(rule, other):
    specs = [{"optimizer": other, "weights": ["w1:0"]}]
    return legacy.MultiOptimizer(None, [*specs, {"optimizer": rule, "weights": ["w0:0", "w2:0"]}])


WRAPPERS = {
    "alone": lambda rule: rule,
    "averaged": lambda rule: legacy.MovingAverage(rule, 0.5),
    "nested": lambda rule: legacy.SWA(legacy.Lookahead(rule, 1), 0, 1),
    "synced": lambda rule: legacy.Lookahead(legacy.MovingAverage(rule), 1),
    "multi": lambda rule: multi(rule, legacy.SGDW(0.5, 0.5, 0.5, fused=rule.fused)),
    "beside_keras": lambda rule: multi(rule, tf_keras.optimizers.legacy.SGD(0.5, 0.5)),
}


@pytest.mark.parametrize(
    ("wrapper", "way"),
    [
        *((wrapper, FUSED) for wrapper in WRAPPERS),
        ("averaged", PORTABLE),
        *(pytest.param(w, CUSTOM_CALL, marks=pytest.mark.slow) for w in ("nested", "multi")),
    ],
    ids=str,
)
def test_a_failed_step_changes_nothing(wrapper, way):
    variables, decay, rate = start(), tf.Variable(0.25), tf.Variable(0.125)
    optimizer = WRAPPERS[wrapper](legacy.AdamW(decay, rate, fused=way.fused))
    step = way.stepper(optimizer, variables, traced=True)
    (rows, ids), *dense = gradients(1)
    with way.taken():
        step(as_tensors([(rows, ids), *dense]))
    state = [*variables, *optimizer.weights]
    before = values_of(state)
    for match, now, lost, last in [
        ("out of range", 0.125, 0.25, 4),
        ("`learning_rate`", np.nan, 0.25, 1),
        ("`learning_rate`", -1, 0.25, 1),
        ("`weight_decay`", 0.125, -1, 1),
    ]:
        rate.assign(now), decay.assign(lost)
        with pytest.raises(tf.errors.OpError, match=match):
            step(as_tensors([(rows, [1, 3, last]), *dense]))
        assert_same_bits(state, before)
