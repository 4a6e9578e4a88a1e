"""`tfo.legacy`'s MovingAverage, SWA and MultiOptimizer. See also state/test_addons_runs.py."""

import copy

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import assert_close
from tf_fused_optimizers import legacy


def descend(optimizer, *variables, gradient=1.0):
    optimizer.apply_gradients(
        [(tf.cast(tf.fill(v.shape, gradient), v.dtype), v) for v in variables]
    )


def specs(*pairs):
    return [{"optimizer": rule, "weights": [v.name for v in own]} for rule, *own in pairs]


def test_swapping_twice_brings_the_weights_back(route, traced):
    w, optimizer = tf.Variable(8.0), legacy.MovingAverage(legacy.SGD(4, fused=route.fused), 0.75)
    with pytest.raises(RuntimeError, match="no averages yet"):
        optimizer.swap_weights()
    descend(optimizer, w)
    swap = tf.function(optimizer.swap_weights) if traced else optimizer.swap_weights
    for wanted in ([7, 4], [4, 7]):
        swap()
        assert_close([w, optimizer.get_slot(w, "average")], wanted, 0)


def test_a_shadow_copy_starts_at_zero_and_skips_what_is_not_trained():
    w, fixed = tf.Variable(8.0), tf.Variable(3.0, trainable=False)
    optimizer = legacy.MovingAverage(legacy.SGD(4), 0.75)
    assert not optimizer.has_shadow_copy
    optimizer.shadow_copy([w, fixed])
    assert optimizer.has_shadow_copy
    descend(optimizer, w)
    optimizer.swap_weights()
    assert_close([w, fixed], [1, 3], 0)


def test_a_variable_without_an_average_stays_and_is_named():
    w, idle = tf.Variable(8.0), tf.Variable(3.0, name="idle")
    optimizer = legacy.MovingAverage("sgd", start_step=1)
    descend(optimizer, w)
    with pytest.warns(UserWarning, match="no average: .*idle"):
        optimizer.assign_average_vars([w, idle, tf.Variable(0, trainable=False)])
    assert_close([w, idle], [7.99, 3])


def test_swa_leaves_the_weights_until_its_first_snapshot():
    w, optimizer = tf.Variable(8.0), legacy.SWA(legacy.SGD(1), 1, 2)

    @tf.function(autograph=False)
    def assign():
        optimizer.assign_average_vars([w])

    descend(optimizer, w)
    assign()
    for early in (optimizer.swap_weights, lambda: optimizer.assign_average_vars([w])):
        with pytest.warns(UserWarning, match="no snapshot"):
            early()
    assert w.numpy() == 7
    for _ in range(4):
        descend(optimizer, w)
    assign()
    assert w.numpy() == (6 + 4) / 2


def test_a_variable_as_the_decay_reaches_a_traced_step():
    w, decay = tf.Variable(8.0), tf.Variable(1.0)
    optimizer = legacy.MovingAverage(legacy.SGD(2), decay)
    step = tf.function(lambda: descend(optimizer, w), autograph=False)
    step()
    decay.assign(0.5)
    step()
    assert optimizer.get_slot(w, "average").numpy() == 6


def test_the_average_of_a_16_bit_variable_is_wide_and_is_restored(tmp_path):
    def start():
        optimizer = legacy.MovingAverage(legacy.SGD(1, stochastic_rounding=False), 1 - 2**-12)
        return tf.train.Checkpoint(w=tf.Variable(8, dtype=tf.bfloat16), optimizer=optimizer)

    source, run = start(), start()
    descend(source.optimizer, source.w)
    run.read(source.write(f"{tmp_path}/a")).expect_partial()
    descend(run.optimizer, run.w)
    assert_close(run.optimizer.weights, [2, 8 - 3 * 2**-12], 1e-7)


def test_a_step_that_the_loss_scale_skips_leaves_the_averages():
    w, averaging = tf.Variable(8.0), legacy.MovingAverage(legacy.SGDW(0.25, 2), 0.5)
    optimizer = legacy.LossScaleOptimizer(averaging)
    for gradient in (1.0, np.inf):
        descend(optimizer, w, gradient=gradient)
        assert_close([w, averaging.get_slot(w, "average")], [4, 6])
    with pytest.raises(ValueError, match=r"LossScaleOptimizer\(SWA\(optimizer\)\)"):
        descend(legacy.SWA(legacy.LossScaleOptimizer(legacy.SGD())), w)


def test_lookahead_inside_syncs_the_idle_rows_that_an_average_has_changed():
    table = tf.Variable([[8.0], [8.0]])
    optimizer = legacy.MovingAverage(legacy.Lookahead(legacy.SGD(4, lazy=True), 1), 0.5)
    optimizer.apply_gradients([(tf.IndexedSlices(tf.ones((1, 1)), [0]), table)])
    optimizer.assign_average_vars([table])
    assert_close([table], [[[7], [8]]], 0)
    optimizer.apply_gradients([(tf.IndexedSlices(tf.ones((1, 1)), [1]), table)])
    assert_close([table], [[[6.5], [6]]], 0)


def test_wrappers_nest_in_any_order_and_pass_settings_on(traced):
    a, b = tf.Variable(8.0, name="a"), tf.Variable(8.0, name="b")
    inner = legacy.Lookahead(legacy.SWA(legacy.SGD(1), 0, 1), 2)
    multi = legacy.MultiOptimizer(None, specs((inner, a), (tf_keras.optimizers.SGD(2.0), b)))
    outer = legacy.MovingAverage(multi, 0.5)
    inner.lr = 2
    step = tf.function(descend, autograph=False) if traced else descend
    for _ in range(2):
        step(outer, a, b)
    assert_close([a, b], [6, 4], 0)
    outer.assign_average_vars([a, b])
    assert_close([a, b], [6.5, 5.5], 0)
    inner.assign_average_vars([a])
    assert_close([a, outer.iterations, inner.iterations], [5, 2, 2], 0)


def test_the_averages_wait_while_a_subclass_makes_no_update():
    class Choosy(legacy.SGD):
        def apply_gradients(self, pairs, **kwargs):
            if pairs[0][0] > 0:
                super().apply_gradients(pairs, **kwargs)

    w, optimizer = tf.Variable(8.0), legacy.MovingAverage(Choosy(4), 0.5)
    for gradient in (1.0, 0.0):
        descend(optimizer, w, gradient=gradient)
        assert_close([w, optimizer.get_slot(w, "average")], [4, 6], 0)


def test_clipping_on_a_wrapper_takes_effect():
    a, b = tf.Variable(0.0, name="a"), tf.Variable(0.0, name="b")
    pairs, keras_sgd = (
        [(tf.constant(3.0), a), (tf.constant(4.0), b)],
        tf_keras.optimizers.legacy.SGD,
    )
    for optimizer in [
        legacy.MultiOptimizer(
            None, specs((legacy.SGD(1), a), (legacy.SGD(1), b)), global_clipnorm=1
        ),
        legacy.MovingAverage(legacy.SGD(1), global_clipnorm=1),
        legacy.SWA(keras_sgd(1.0), global_clipnorm=1),
        legacy.SWA(keras_sgd(1.0, global_clipnorm=1)),
    ]:
        a.assign(0), b.assign(0)
        optimizer.apply_gradients(pairs)
        assert_close([a, b], [-0.6, -0.8])


def test_a_variable_with_no_optimizer_or_two_is_named_once():
    a, b = tf.Variable(0.0, name="a"), tf.Variable(0.0, name="b")
    optimizer = legacy.MultiOptimizer(None, specs((legacy.SGD(1), a), (legacy.SGD(2), a)))
    with pytest.warns(UserWarning) as caught:
        descend(optimizer, a, b)
    unclaimed, shared = (str(warning.message) for warning in caught)
    assert "No optimizer has" in unclaimed and "b:0" in unclaimed and "a:0" in shared
    descend(optimizer, a, b)
    assert_close([a, b], [-6, 0], 0)


def test_a_multi_optimizer_takes_layers_and_its_rules_keep_their_own_rates_and_counts():
    first, second = (tf_keras.layers.Dense(1, None, False, "zeros", name=name) for name in "ab")
    tf_keras.Sequential([tf_keras.Input((1,)), first, second])
    rules = [legacy.SGD(1), legacy.SGD(1)]
    with pytest.raises(RuntimeError, match="Pass one of"):
        legacy.MultiOptimizer()
    optimizer = legacy.MultiOptimizer([(rules[0], first), (rules[1], [second])])
    descend(optimizer, first.kernel)
    optimizer.optimizer_specs[1]["optimizer"].lr = 4
    descend(optimizer, first.kernel, second.kernel)
    descend(copy.deepcopy(optimizer), first.kernel, second.kernel)
    assert_close([first.kernel, second.kernel], [[[-3]], [[-8]]], 0)
    assert [int(each.iterations) for each in (optimizer, *rules)] == [2, 2, 1]
    assert float(optimizer.effective_learning_rate(second.kernel)) == 4
