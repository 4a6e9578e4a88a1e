"""Short runs that hold each kind of state, saved halfway in data/format_1 for later releases.

`python tests/helpers/stored_runs.py FOLDER` records those that FOLDER lacks. Add runs, and never
change one. Their steps are eager, as tracing would be most of the cost.
"""

import json
import sys
from pathlib import Path

import keras
import linear
import numpy as np
import resuming
import stored_models
import tensorflow as tf
import tf_fused_optimizers as tfo
import tf_keras
from support import values_of

BEFORE, AFTER = range(10), range(10, 15)  # The batches on each side of the save.
RUNS = {
    "Adagrad": lambda: tfo.Adagrad(
        0.1, rowwise="table", learning_rate_multipliers={"head/bias": 2, "head": 0.5}
    ),
    "Ftrl": lambda: tfo.Ftrl(0.1, l1_regularization_strength=0.01, beta=0.5, lazy=True),
    "SGD-bfloat16": lambda: tfo.SGD(
        0.05, momentum=0.9, nesterov=True, state_dtype="bfloat16", stochastic_rounding=True
    ),
    # Saved with some rows' averages behind, and one batch into an update.
    "idle-rows": lambda: tfo.Adam(
        0.05, lazy=True, use_ema=True, ema_momentum=0.5, gradient_accumulation_steps=3
    ),
    "MultiOptimizer": lambda: tfo.MultiOptimizer(
        tfo.AdamW(0.05, state_dtype="bfloat16"),
        {"table": tfo.LAMB(0.05, rowwise=True, lazy=True)},
        global_clipnorm=0.5,
    ),
}
LEGACY_RUNS = {
    "legacy-Adagrad": lambda: tfo.legacy.Adagrad(
        0.1, rowwise="table", learning_rate_multipliers={"head": 0.5}
    ),
    "legacy-Ftrl": lambda: tfo.legacy.Ftrl(0.1, l1_regularization_strength=0.01, lazy=True),
    "legacy-SGD": lambda: tfo.legacy.SGD(0.05, momentum=0.9, state_dtype="bfloat16"),
}
LEGACY_FORMATS = ["checkpoint", "h5"]


def new_model(name):
    if name in LEGACY_RUNS:
        model = linear.model(tf_keras)
        model.compile(LEGACY_RUNS[name](), linear.loss)
        return model
    dtype = "bfloat16" if name.endswith("bfloat16") else "float32"
    table = tfo.EmbeddingBag(16, 4, combiner="sqrtn", mask_zero=True, dtype=dtype, name="table")
    ids = keras.Input((3,), dtype="int32")
    model = keras.Model(ids, keras.layers.Dense(2, name="head")(table(ids)))
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(size=weight.shape) for weight in model.weights])
    model.compile(RUNS[name](), "mse")
    return model


def load(name, path):
    if path.endswith("keras"):
        return stored_models.load_model(path)
    if name in LEGACY_RUNS and path.endswith("h5"):
        return stored_models.load_model(path, {"loss": linear.loss})
    return resuming.load_into(new_model(name), path)


def train(model, batches):
    variables = model.trainable_variables
    for batch in batches:
        rng = np.random.default_rng(batch)
        if isinstance(model, keras.Model):
            inputs = rng.integers(0, 16, (2, 3), np.int32)
        else:
            inputs = [rng.integers(0, linear.ROWS, 2, np.int32), rng.random((2, 3), np.float32)]
        with tf.GradientTape() as tape:
            outputs = model(inputs)
        # Gradients that do not depend on the outputs are the same on every processor.
        gradients = tape.gradient(outputs, variables, tf.constant(rng.random((2, 2), np.float32)))
        model.optimizer.apply_gradients(zip(gradients, variables, strict=True))
    return model


def outcome(model):
    """The weights at the end of the run, and then their moving averages if it keeps any."""
    found = values_of(train(model, AFTER).trainable_variables)
    if getattr(model.optimizer, "use_ema", False):
        model.optimizer.finalize_variable_values(model.trainable_variables)
        found += values_of(model.trainable_variables)
    return [array.astype(np.float32) for array in found]


def record(name, stem):
    model = train(new_model(name), BEFORE)
    if name in LEGACY_RUNS:
        resuming.save(model, f"{stem}.checkpoint")
        model.save(f"{stem}.h5")
    else:
        for form in resuming.FORMATS:
            resuming.save(model, f"{stem}.{form}")
        config = keras.saving.serialize_keras_object(model.optimizer)
        Path(f"{stem}.json").write_text(json.dumps(config) + "\n")
    np.savez(f"{stem}.npz", *outcome(model))


if __name__ == "__main__":
    for name in RUNS | LEGACY_RUNS:
        if not Path(sys.argv[1], f"{name}.npz").exists():
            record(name, Path(sys.argv[1], name))
