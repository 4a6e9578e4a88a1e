"""`MultiOptimizer`'s state in every format."""

import copy
import pickle

import keras
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from resuming import FORMATS, load_into, save, state, train
from stacks import is_fresh, saved, slots_by_weight, stack, step
from support import assert_same_bits, small_model, values_of


def multi(patterns=("embeddings", "bias")):
    parts = [
        tfo.Ranger(0.05, lazy=True, sync_period=2, rowwise=True, state_dtype="bfloat16"),
        tfo.Adam(0.02, use_ema=True, gradient_accumulation_steps=2),
    ]
    return tfo.MultiOptimizer(tfo.Adam(0.01), dict(zip(patterns, parts, strict=False)))


def model_with(optimizer, seed=0):
    return small_model(seed, optimizer=optimizer, run_eagerly=True)


def restore(model, path):
    if path.endswith("checkpoint"):
        return tf.train.Checkpoint(model=model).read(path)
    return model.load_weights(path)


@pytest.mark.parametrize("wrap", [lambda optimizer: optimizer, tfo.LossScaleOptimizer])
@pytest.mark.parametrize("form", FORMATS)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(tmp_path, form, wrap):
    unbroken = train(model_with(wrap(multi())), range(3))
    unbroken.optimizer.learning_rate = 0.005
    path = save(unbroken, f"{tmp_path}/a.{form}")
    early, late = model_with(wrap(multi()), seed=1), model_with(wrap(multi()), seed=2)
    late.optimizer.build(late.trainable_variables)
    restore(early, path)
    status = restore(late, path)
    if status is not None:
        status.assert_consumed()
    resumed = [early, late, *([keras.saving.load_model(path)] if form == "keras" else [])]
    train(unbroken, [3])
    for model in resumed:
        assert_same_bits(state(train(model, [3])), values_of(state(unbroken)))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_the_state(duplicate):
    model = train(model_with(multi()), [0])
    twin = duplicate(model.optimizer)
    twin.build(model.trainable_variables)
    assert_same_bits(twin.variables, values_of(model.optimizer.variables))


@pytest.mark.parametrize("form", ["weights.h5", "checkpoint"])
def test_a_file_with_other_patterns_or_another_optimizer_warns(tmp_path, form):
    source = train(model_with(multi()), [0])
    path = save(source, f"{tmp_path}/a.{form}")
    fewer = model_with(multi(["embeddings"]))
    with pytest.warns(UserWarning) as caught:
        status = restore(fewer, path)
        fewer.optimizer.build(fewer.trainable_variables)
    if status is not None:
        status.expect_partial()
    told = " ".join(str(warning.message) for warning in caught)
    assert "has the patterns ['embeddings', 'bias'], and this one has ['embeddings']" in told
    assert "starts afresh: `m` of 'sequential" in told
    ours, theirs = (model.optimizer.rules["embeddings"] for model in (fewer, source))
    assert_same_bits(ours.variables, values_of(theirs.variables))

    with pytest.warns(UserWarning, match="no AdamW state, but that of MultiOptimizer"):
        status = restore(model_with(tfo.Adam()), path)
    if status is not None:
        status.expect_partial()


def test_a_bias_that_was_frozen_is_known_by_the_kernel_in_another_rule(tmp_path):
    def model(frozen):
        optimizer = tfo.MultiOptimizer(tfo.Adam(), {"bias": tfo.LAMB()})
        return stack(optimizer, [None] * 3, [frozen], build=True)

    source, target = step(model(frozen=1)), model(frozen=0)
    with pytest.warns(UserWarning) as caught:
        load_into(target, saved(source, tmp_path, "weights.h5"))
        found = slots_by_weight(target)
    assert any("LAMB state" in str(w.message) and "afresh" in str(w.message) for w in caught)
    # The second bias is still zeros, and has the position that the first one had.
    assert is_fresh(found[3])
    assert found[5] == slots_by_weight(source)[5]
