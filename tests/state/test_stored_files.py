"""Files that a release wrote, which every later release must open. Never write them anew."""

import json

import keras
import linear
import numpy as np
import pytest
import stored_models
import stored_runs
import tensorflow as tf
import tf_fused_optimizers as tfo
import tf_keras
from places import DATA
from resuming import FORMATS, MAKERS, load, train
from support import assert_close, error

pytestmark = pytest.mark.gpu

FOLDER = DATA / "format_1"


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("name", ["RectifiedAdam", "Adafactor", "Adam", "Ranger", "LossScale"])
def test_training_goes_on_as_it_did(name, form):
    """Each was saved after four batches, and `.npz` has the weights after four more."""
    path = str(FOLDER / f"{name}.{form}")
    model = stored_models.load_model(path) if form == "keras" else load(path, MAKERS[name]())
    train(model, range(4, 8))
    # Another processor rounds the forward and backward passes differently.
    assert_close(model.weights, list(np.load(FOLDER / f"{name}.npz").values()), 1e-4)


@pytest.mark.parametrize("form", ["checkpoint", "h5"])
@pytest.mark.parametrize("name", ["Adafactor", "Ranger"])
def test_a_run_of_the_legacy_classes_goes_on(name, form):
    """Each was saved after four of eight batches."""
    path, options = str(FOLDER / f"legacy-{name}.{form}"), {"lazy": True, "weight_decay": 0.1}
    model, examples = linear.model(tf_keras), linear.data(8)
    wanted = linear.expected(name, linear.weights(model), examples, **options)
    if form == "h5":
        model = stored_models.load_model(path, {"loss": linear.loss})
    else:
        model.compile(getattr(tfo.legacy, name)(linear.RATE, **options), linear.loss)
        tf.train.Checkpoint(model=model).read(path).expect_partial()
    model.fit(linear.dataset(examples).skip(4), verbose=0)
    linear.assert_weights(linear.weights(model), wanted)


def assert_recorded_outcome(found, name):
    for actual, wanted in zip(found, np.load(FOLDER / f"{name}.npz").values(), strict=True):
        assert error(actual, wanted) < 5e-6


@pytest.mark.parametrize(
    ("name", "form"),
    [(name, form) for name in stored_runs.RUNS for form in FORMATS]
    + [(name, form) for name in stored_runs.LEGACY_RUNS for form in stored_runs.LEGACY_FORMATS],
)
def test_each_kind_of_state_resumes_to_the_unbroken_run(name, form):
    found = stored_runs.outcome(stored_runs.load(name, str(FOLDER / f"{name}.{form}")))
    assert_recorded_outcome(found, name)


@pytest.mark.parametrize("name", stored_runs.RUNS)
def test_a_config_gives_the_optimizer_that_wrote_it(name):
    config = json.loads((FOLDER / f"{name}.json").read_text())
    model = stored_runs.new_model(name)
    model.compile(keras.saving.deserialize_keras_object(config), "mse")
    found = stored_runs.outcome(stored_runs.train(model, stored_runs.BEFORE))
    assert_recorded_outcome(found, name)
