"""The cyclical schedules, in both Kerases."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
import tf_keras
from places import DATA
from routes import FUSED
from support import assert_close, error
from tf_fused_optimizers import legacy

RECORDS = json.loads((DATA / "addons" / "schedules.json").read_text())
either_keras = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "legacy"])


@either_keras
@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["saved"]["class_name"])
def test_a_config_of_addons_gives_its_rates_and_comes_back(record, library):
    schedules = library.optimizers.schedules
    schedule = schedules.deserialize(record["saved"])
    assert type(schedule) is getattr(tfo, record["saved"]["class_name"])
    assert error([schedule(step) for step in range(20)], record["rates"]) <= 1e-6
    again = schedules.deserialize(json.loads(json.dumps(schedules.serialize(schedule))))
    assert again.get_config() == record["saved"]["config"]


@pytest.mark.parametrize(
    "rule", [tfo.SGD, keras.optimizers.SGD, legacy.SGD, tf_keras.optimizers.legacy.SGD]
)
def test_any_optimizer_follows_one(rule):
    peak, w = tf.Variable(3.0), tf.Variable(0.0)
    optimizer = rule(tfo.CyclicalLearningRate(1, peak, 2, lambda cycle: 1 / cycle))
    step = FUSED.stepper(optimizer, [w], traced=True)
    weights = [0]
    for _ in range(8):
        step([tf.ones([])])
        weights.append(w.numpy())
    assert (-np.diff(weights)).tolist() == [1, 2, 3, 2, 1, 1.5, 2, 1.5]


def shrink(cycle):
    return 1 / cycle


@either_keras
def test_a_scale_function_comes_back_from_the_custom_objects(library):
    schedules = library.optimizers.schedules
    saved = json.loads(json.dumps(schedules.serialize(tfo.CyclicalLearningRate(1, 3, 2, shrink))))
    assert schedules.deserialize(saved, {"shrink": shrink}).scale_fn is shrink


@pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
def test_an_h5_model_asks_for_its_scale_function(tmp_path):
    model = tf_keras.Sequential([tf_keras.Input((1,)), tf_keras.layers.Dense(1)])
    model.compile(legacy.AdamW(0.1, legacy.CyclicalLearningRate(1, 3, 2, shrink)), "mse")
    model.save(tmp_path / "a.h5")
    with pytest.raises(ValueError, match=r"custom_objects=\{'shrink'"):
        tf_keras.models.load_model(tmp_path / "a.h5")
    again = tf_keras.models.load_model(tmp_path / "a.h5", {"shrink": shrink})
    assert_close([again.optimizer.learning_rate(6)], [2], 0)


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        ((-1, 1, 1, shrink), "initial_learning_rate"),
        ((0, "1", 1, shrink), "maximal_learning_rate"),
        ((0, 1, 0, shrink), "step_size"),
        ((0, 1, 1, 0.5), "scale_fn"),
        ((0, 1, 1, shrink, "cycles"), "scale_mode"),
    ],
)
def test_a_bad_argument_is_named(arguments, match):
    with pytest.raises((TypeError, ValueError), match=match):
        tfo.CyclicalLearningRate(*arguments)
