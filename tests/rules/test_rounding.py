"""Stochastic rounding of weights and of state."""

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from comparison import stored_state
from support import as_tensors, assert_same_bits, both_modes, normal, values_of, variables_of

pytestmark = [pytest.mark.emulator, pytest.mark.gpu]

DTYPES = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16}
each_dtype = pytest.mark.parametrize("dtype", DTYPES)
both_flavours = pytest.mark.parametrize("module", [tfo, tfo.legacy], ids=["keras", "legacy"])
WEIGHTS, VELOCITY, SYNC = 0, 1, 7


def mix(x):
    x = (x ^ x >> 16) * 0x85EBCA6B % 2**32
    x = (x ^ x >> 13) * 0xC2B2AE35 % 2**32
    return x ^ x >> 16


def rounded(x, dtype, step, position, stream):
    """Away from 0 if the noise, as a fraction of the spacing, carries it there."""
    key = mix((mix(step) + 8 * position + stream) % 2**32)
    noise = (key + np.arange(x.size).reshape(x.shape) * 0x9E3779B9) % 2**32
    limits, size = ml_dtypes.finfo(DTYPES[dtype]), np.abs(x).astype(np.float64)
    spacing = np.ldexp(1.0, np.maximum(np.frexp(size)[1] - 1, limits.minexp) - limits.nmant)
    dropped = 23 - limits.nmant
    # A float16 below the normal ones first loses what float32 would not hold beside the least.
    size = np.round(size / spacing * 2**dropped) / 2**dropped
    spacings = np.floor(size + (noise >> (32 - dropped)) / 2**dropped)
    return np.copysign(spacings * spacing, x).astype(np.float32)


def repeat(route, optimizer, variables):
    """Makes many steps with one gradient in one call."""
    optimizer.build(variables)

    @tf.function(jit_compile=route.compiled, autograph=False)
    def steps(count, gradients):
        def body(k):
            optimizer.apply(gradients, variables)
            return [k + 1]

        tf.while_loop(lambda k: k < count, body, [0], parallel_iterations=1)

    return lambda count, gradients: steps(tf.constant(count), gradients)


@each_dtype
@both_modes
def test_the_noise_follows_from_step_position_slot_and_offset(any_route, dtype, lazy):
    """So every route, replica, number of threads and resumed run has the same bits."""
    shapes, rate = [(3, 19), (700, 53), (70_001,)], np.float32(2**-6)
    variables = variables_of([x * 2.0**-12 for x in normal(shapes)], dtype)
    options = {"momentum": 0.5, "stochastic_rounding": True, "state_dtype": "bfloat16"}
    rule = any_route.make("SGD", rate, lazy=lazy, **options)
    optimizer = tfo.Lookahead(rule, sync_period=2)
    step = any_route.stepper(optimizer, variables)
    weights = [w.astype(np.float32) for w in values_of(variables)]
    slow, velocities = [w.copy() for w in weights], [np.zeros_like(w) for w in weights]
    for t in (1, 2, 3):
        gradients = [(g * 2.0**-10).astype(DTYPES[dtype]) for g in normal(shapes, t)]
        ids = np.random.default_rng(t).permutation(700)[:40]
        step(as_tensors([gradients[0], (gradients[1][ids], ids), gradients[2]], dtype))
        gradients[1][np.setdiff1d(range(700), ids)] = 0
        for i, (w, v, g) in enumerate(zip(weights, velocities, gradients, strict=True)):
            rows = ids if lazy and i == 1 else ...
            v[rows] = rounded(v / 2 - rate * g.astype(np.float32), "bfloat16", t, i, VELOCITY)[rows]
            w[rows] = rounded(w + v, dtype, t, i, WEIGHTS)[rows]
            if t == 2:
                slow[i] += (w - slow[i]) / 2
                w[...] = rounded(slow[i], dtype, t, i, SYNC)
    for i, actual in enumerate(values_of(variables)):
        np.testing.assert_array_equal(actual.astype(np.float32), weights[i])
        stored = stored_state(optimizer)[f"velocity_{i}"]
        np.testing.assert_array_equal(stored.astype(np.float32), velocities[i])


@both_flavours
def test_a_sync_on_demand_rounds_as_the_rule_does(module):
    variables = [tf.Variable(w.astype(ml_dtypes.bfloat16)) for w in normal([(5,), (99,)])]
    optimizer = module.Lookahead(module.SGD(1.0, stochastic_rounding=True), slow_step_size=0.25)
    slow = variables[1].numpy().astype(np.float32)
    optimizer.apply_gradients((tf.ones_like(w), w) for w in variables)
    synced = slow + (variables[1].numpy().astype(np.float32) - slow) / 4
    optimizer.sync()
    wanted = rounded(synced, "bfloat16", 1, 1, SYNC)
    assert_same_bits(variables[1:], [wanted.astype(ml_dtypes.bfloat16)])


@each_dtype
@pytest.mark.quick_cases(3)
def test_small_steps_add_up_over_elements_and_for_each_element(any_route, dtype):
    spacing = float(ml_dtypes.finfo(DTYPES[dtype]).eps)
    variables = variables_of([np.ones(1000), np.ones(37)], dtype)
    optimizer = any_route.make("SGD", spacing / 100, stochastic_rounding=True)
    gradients = as_tensors([np.full(1000, -1), np.full(37, -25)], dtype)
    repeat(any_route, optimizer, variables)(200, gradients)
    hundredths, quarters = ((w.astype(float) - 1) / spacing for w in values_of(variables))
    # Each is binomial, and each bound is about four standard deviations.
    assert hundredths.mean() == pytest.approx(2, abs=0.18)
    assert hundredths.var() == pytest.approx(2, abs=0.4)
    assert np.all(np.abs(quarters - 50) < 25)


@each_dtype
@pytest.mark.full_xla
def test_exact_values_stay_and_no_finite_one_becomes_infinite(any_route, dtype):
    every = np.arange(2**16, dtype=np.uint16).view(DTYPES[dtype]).astype(np.float32)
    exact = every[np.isfinite(every) & ~(np.abs(every) < 2.0**-126)]
    top = float(ml_dtypes.finfo(DTYPES[dtype]).max)
    # Past the largest number, and still finite in float32.
    beyond = 0.875 * 2.0**120 if dtype == "bfloat16" else 60_000
    start = np.tile([top, -top, 1, 1, 1, 0], 50)
    gradient = np.tile([-beyond, beyond, -np.inf, np.inf, np.nan, 0], 50)
    variables = variables_of([exact, start], dtype)
    step = any_route.stepper(any_route.make("SGD", 1.0, stochastic_rounding=True), variables)
    step(as_tensors([np.zeros_like(exact), gradient], dtype))
    unmoved, moved = (w.astype(np.float32) for w in values_of(variables))
    np.testing.assert_array_equal(unmoved, exact)
    np.testing.assert_array_equal(moved, np.tile([top, -top, np.inf, -np.inf, np.nan, 0], 50))


@pytest.mark.cpu_only  # The emulator would take minutes.
@pytest.mark.quick_cases(1)
def test_a_narrow_second_moment_rises_and_falls_with_a_wide_one(any_route):
    variables, sizes = variables_of([np.zeros(37)]), np.linspace(1, 2, 37)
    optimizer = any_route.make("Adam", beta_2=0.999, state_dtype="bfloat16")
    steps, wide = repeat(any_route, optimizer, variables), 0
    for count, gradient in ((2000, sizes), (1000, sizes / 10), (3000, sizes / 10)):
        steps(count, as_tensors([gradient]))
        wide = gradient**2 + (wide - gradient**2) * 0.999**count
        ratios = stored_state(optimizer)["v_0"].astype(float) / wide
        assert ratios.mean() == pytest.approx(1, abs=0.03)
        assert np.sqrt(ratios) == pytest.approx(1, abs=0.1)


@both_flavours
def test_without_a_choice_it_rounds_to_the_nearest_and_warns_once(route, module):
    variables = [tf.Variable(tf.ones(99, dtype)) for dtype in ("float32", *DTYPES)]
    optimizer = module.SGD(1e-4, fused=route.fused)
    step = route.stepper(optimizer, variables)
    with pytest.warns(UserWarning, match="`stochastic_rounding=True`") as caught:
        for _ in range(3):
            step(list(map(tf.ones_like, variables)))
    assert sum(warning.category is UserWarning for warning in caught) == 1
    assert [np.all(w == 1) for w in values_of(variables)] == [False, True, True]

    optimizer.stochastic_rounding = True
    step(list(map(tf.ones_like, variables)))
    assert not any(np.all(w == 1) for w in values_of(variables))
