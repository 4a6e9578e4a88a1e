"""Keras 2's checkpoints that do not quite fit, and its SavedModels."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import assert_close, assert_same_bits, built_or_not, normal, values_of
from tf_fused_optimizers import legacy


def start(optimizer, seed=0, dtype="float32"):
    """`a` is restored before the optimizer, and the others after it. None has a name."""
    weights = [tf.Variable(value.astype(dtype)) for value in normal([(2, 3)] * 3, seed)]
    return tf.train.Checkpoint(optimizer=optimizer, **dict(zip("apq", weights, strict=True)))


def step(run, names="apq", seed=1):
    gradients = dict(zip("apq", normal([(2, 3)] * 3, seed), strict=True))
    variables = [getattr(run, name) for name in names]
    run.optimizer.apply_gradients(
        (tf.cast(gradients[name], v.dtype), v) for name, v in zip(names, variables, strict=True)
    )
    return run


def restore(run, source, folder):
    run.read(source.write(f"{folder}/{id(source)}")).expect_partial()
    return run


def weights(run):
    return [run.a, run.p, run.q]


POSITIONAL = [
    (legacy.Adafactor, "float32"),
    (lambda: legacy.LAMB(0.1, stochastic_rounding=False), "float16"),
]


@pytest.mark.parametrize(("make", "dtype"), POSITIONAL)
def test_state_that_is_stored_by_position_stays_with_its_variable(tmp_path, make, dtype):
    source = step(start(make(), dtype=dtype), "ap")
    run = restore(start(make(), 5, dtype), source, tmp_path)
    with pytest.warns(UserWarning, match="matched by their weights.*afresh"):
        step(run, "pq", 2)
    assert_same_bits(weights(run), values_of(weights(step(source, "pq", 2))))


@pytest.mark.parametrize(("make", "dtype"), POSITIONAL)
def test_a_built_optimizer_drops_state_that_the_weights_disown(tmp_path, make, dtype):
    source = step(start(make(), dtype=dtype), "ap")
    run = restore(step(start(make(), 5, dtype), "aq"), source, tmp_path)
    with pytest.warns(UserWarning, match="afresh"):
        step(run, "aq", 2)
    assert_same_bits(weights(run), values_of(weights(step(source, "aq", 2))))


@built_or_not
@pytest.mark.parametrize(("make", "dtype"), POSITIONAL)
def test_the_last_restore_wins_quietly_and_is_consumed(tmp_path, make, dtype, build):
    earlier, source, run = (start(legacy.Lookahead(make(), 2), k, dtype) for k in range(3))
    restore(step(run) if build else run, step(earlier, seed=3), tmp_path)
    status = run.read(step(source).write(f"{tmp_path}/a"))
    assert_same_bits(weights(step(run, seed=2)), values_of(weights(step(source, seed=2))))
    status.assert_consumed()


def test_variables_that_come_in_parts_find_their_state(tmp_path):
    source = step(step(start(legacy.Adafactor()), "a"), "pq")
    run = restore(start(legacy.Adafactor(), 5), source, tmp_path)
    for each in (source, run):
        step(step(each, "a", 2), "pq", 2)
    assert_same_bits(weights(run), values_of(weights(source)))


def test_state_that_is_saved_again_before_the_first_step(tmp_path):
    def twice(make):
        source = step(start(make()))
        return source, restore(start(make()), restore(start(make()), source, tmp_path), tmp_path)

    source, run = twice(lambda: legacy.Ranger(0.1, sync_period=2))
    assert_same_bits(weights(step(run)), values_of(weights(step(source))))
    with pytest.warns(UserWarning, match="afresh: `row`"):
        step(twice(legacy.Adafactor)[1])


@built_or_not
@pytest.mark.parametrize(
    "wrap", [lambda x: x, legacy.Lookahead, tf_keras.mixed_precision.LossScaleOptimizer]
)
def test_nothing_of_another_rule_is_restored(tmp_path, wrap, build):
    source = step(start(wrap(legacy.LAMB(0.5))))
    run, untouched = (start(wrap(legacy.RectifiedAdam(0.1))) for _ in range(2))
    for each in (run, untouched) if build else ():
        step(each, seed=3)
    with pytest.warns(UserWarning, match="no .*RAdam.* state, but that of .*LAMB") as caught:
        restore(run, source, tmp_path)
    assert len(caught) == 1
    for variable, value in zip(weights(untouched), weights(source), strict=True):
        variable.assign(value)
    assert_same_bits(weights(step(run)), values_of(weights(step(untouched))))
    assert_same_bits(run.optimizer.weights, values_of(untouched.optimizer.weights))


@built_or_not
def test_a_rate_that_the_checkpoint_replaces_is_told(tmp_path, build):
    source, run = step(start(legacy.Ranger(0.01))), start(legacy.Ranger(1e-5))
    source.optimizer.lr.assign(0.005)  # As a callback does.
    assert restore(start(legacy.Ranger(0.01)), source, tmp_path).optimizer.lr == np.float32(0.005)
    with pytest.warns(UserWarning, match=r"0\.005 replaces this optimizer's 1e-05"):
        restore(step(run) if build else run, source, tmp_path)
    run.optimizer.learning_rate = 1e-5
    assert step(run).optimizer.lr == np.float32(1e-5)


def test_a_module_with_lookahead_around_a_lazy_rule_saves_and_trains(tmp_path):
    module = tf.Module()
    module.table = tf.Variable(tf.ones((4, 2)))
    module.optimizer = legacy.Lookahead(legacy.LazyAdam(0.25), sync_period=2)

    def train(ids):
        module.optimizer.apply_gradients([(tf.IndexedSlices(tf.ones((2, 2)), ids), module.table)])

    module.train = tf.function(train, [tf.TensorSpec([2], tf.int32)], autograph=False)
    module.train([0, 1])
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    for ids in ([1, 2], [0, 3], [0, 1]):
        loaded.train(ids), module.train(ids)
    assert_close([loaded.table], values_of([module.table]), 0)
    assert np.all(loaded.table.numpy() < 1)


def test_an_integer_variable_is_refused_only_with_a_gradient():
    w, seed, optimizer = tf.Variable([1.0]), tf.Variable([1], name="seed"), legacy.Ranger(0.5)
    optimizer._create_all_weights([w, seed])
    optimizer.apply_gradients([(tf.ones(1), w), (None, seed)])
    with pytest.raises(TypeError, match="'seed:0' is int32"):
        optimizer.apply_gradients([(tf.ones(1), w), (tf.constant([1]), seed)])
    assert_close([w], [[0.5]])
