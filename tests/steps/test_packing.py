"""Models with so many small variables that their slots are packed together."""

import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from comparison import assert_state
from many_variables import SHAPES, gradients_for, make_variables
from oracle import Oracle
from records import RULES, own_setting
from routes import FUSED
from support import as_tensors, assert_close, assert_same_bits, both_modes, normal, values_of
from tf_fused_optimizers._engine import packing

pytestmark = [pytest.mark.emulator, pytest.mark.gpu]


@both_modes
@pytest.mark.parametrize("name", RULES)
def test_packed_state_gives_the_rules_numbers(route, name, lazy):
    options = {"learning_rate": 0.125, "lazy": lazy, **own_setting(name)}
    variables = make_variables()
    optimizer = tfo.Lookahead(route.make(name, **options), sync_period=2)
    oracle = Oracle(name, normal(SHAPES), sync_period=2, **options)
    step = route.stepper(optimizer, variables)
    for seed in range(1, 5):
        step(as_tensors(gradients_for(seed)))
        oracle.step(gradients_for(seed))
    assert_close(variables, oracle.weights)
    assert_state(optimizer, oracle)
    # Ftrl's two slots start at different values, and so cannot share a pack.
    assert sum("pack" in v.name for v in optimizer.variables) == (4 if name == "Ftrl" else 3)


def test_a_step_for_some_variables_leaves_the_others_state_alone(route, traced):
    variables, gradients = make_variables(), as_tensors(normal(SHAPES, 1))
    optimizer = route.make("LAMB", 0.125)
    optimizer.build(variables)
    route.stepper(optimizer, variables[::2], traced)(gradients[::2])
    route.stepper(optimizer, variables[1::2], traced)(gradients[1::2])
    late = Oracle("LAMB", normal(SHAPES), learning_rate=0.125)
    late.t = 1
    assert_close(variables[1::2], late.step(normal(SHAPES, 1))[1::2])


def test_a_traced_step_uses_few_variables_beyond_the_models():
    variables = [tf.Variable([1.0]) for _ in range(200)]
    step = FUSED.stepper(FUSED.make("Ranger"), variables, traced=True)
    assert len(step.get_concrete_function([tf.ones(1)] * 200).captured_inputs) == 205


@pytest.mark.parametrize("form", ["keras", "checkpoint", "asynchronous"])
@pytest.mark.parametrize("packed_first", [True, False])
def test_files_do_not_show_the_packing(monkeypatch, tmp_path, form, packed_first):
    def start(packed):
        monkeypatch.setattr(packing, "MIN_PARTS", 32 if packed else 10**9)
        optimizer, variables = FUSED.make("Adafactor", beta_1=0.5), make_variables()
        optimizer.build(variables)
        assert any("pack" in v.name for v in optimizer.variables) == packed
        return optimizer, variables

    (first, variables), (second, copies) = start(packed_first), start(not packed_first)
    first.apply(as_tensors(gradients_for(1)), variables)
    if form == "keras":
        store = {}
        first.save_own_variables(store)
        second.load_own_variables(store)
    else:
        options = tf.train.CheckpointOptions(enable_async=form == "asynchronous")
        checkpoint = tf.train.Checkpoint(optimizer=first)
        path = checkpoint.write(f"{tmp_path}/a", options)
        checkpoint.sync()
        tf.train.Checkpoint(optimizer=second).read(path).assert_existing_objects_matched()
    for copy, variable in zip(copies, variables, strict=True):
        copy.assign(variable)
    first.apply(as_tensors(gradients_for(2)), variables)
    second.apply(as_tensors(gradients_for(2)), copies)
    assert_same_bits(copies, values_of(variables))


def test_a_checkpoint_restores_packs_that_are_made_later(tmp_path):
    first, second = FUSED.make("Ranger"), FUSED.make("Ranger")
    first.apply(as_tensors(gradients_for(1)), make_variables())
    path = tf.train.Checkpoint(optimizer=first).write(f"{tmp_path}/a")
    status = tf.train.Checkpoint(optimizer=second).read(path)
    variables = make_variables()
    tf.function(lambda: second.build(variables), autograph=False)()
    status.assert_consumed()
    assert_same_bits(second.variables, values_of(first.variables))


def test_a_saved_model_keeps_training(tmp_path):
    module = tf.Module()
    module.weights = [tf.Variable([4.0]) for _ in range(40)]
    module.optimizer = FUSED.make("Ranger", 1.0, sync_period=2)
    module.step = tf.function(
        lambda: module.optimizer.apply([tf.ones(1)] * 40, module.weights), [], autograph=False
    )
    module.step()
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    loaded.step()
    assert_close(loaded.weights, [[3.0]] * 40)


@pytest.mark.parametrize(
    ("offsets", "match"),
    [
        ([0, 2], "listed twice"),
        ([0, -1], "shape"),
        ([0, 6], "`v` of variable 0 needs 3 elements"),
        ([0, 2**63 - 1], "needs 3 elements"),
        ([0, -2], "`state_offsets`"),
        ([0], "`state_offsets`"),
    ],
)
def test_the_op_refuses_bad_offsets(offsets, match):
    w, pack = tf.Variable(tf.ones(3)), tf.Variable(tf.zeros(8))
    with pytest.raises(tf.errors.InvalidArgumentError, match=match):
        tfo.raw_ops.ResourceApplyLAMB(
            var=[w.handle], m=[pack.handle], v=[pack.handle], state_offsets=offsets,
            grad=[tf.ones(3)], step=1, learning_rate=0.1, beta_1=0.9, beta_2=0.9, epsilon=0.0,
            weight_decay=[0.0], grad_scale=[1.0], clip_value=1.0, skip=False,
        )  # fmt: skip
    assert_close([w, pack], [np.ones(3), np.zeros(8)], 0)
