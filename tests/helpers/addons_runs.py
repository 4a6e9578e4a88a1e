"""The runs in data/addons, made again with `tfo.legacy`.

`python tests/helpers/addons_runs.py FOLDER` stores our own files of some, for later releases.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras
from places import DATA
from support import assert_close
from tf_fused_optimizers import legacy

ADDONS = DATA / "addons"
STEPS, SAVED_AFTER = 15, 9
STORED = ["adamw_scheduled", "sgdw", "moving_average", "swa_lookahead", "multi_keras"]


class Run:
    def __init__(self, name):
        self.folder = ADDONS / name
        self.data = dict(np.load(self.folder / "data.npz"))

    @property
    def config(self):
        return json.loads((self.folder / "optimizer.json").read_text())

    def arrays(self, prefix):
        return [array for name, array in self.data.items() if name.startswith(prefix)]

    def model(self, wrap=lambda optimizer: optimizer, **compile_arguments):
        """At the first weights, where they were recorded."""
        layers = tf_keras.layers
        model = tf_keras.Sequential(
            [
                tf_keras.Input((3,), dtype="int32"),
                layers.Embedding(13, 4, name="embedding"),
                layers.Flatten(name="flatten"),
                layers.Dense(5, activation="tanh", name="hidden"),
                layers.Dense(2, name="head"),
            ]
        )
        if start := self.arrays("start"):
            model.set_weights(start)
        optimizer = wrap(tf_keras.optimizers.deserialize(self.config))
        model.compile(optimizer, "mse", **compile_arguments)
        return model

    def train(self, model, first=0, end=STEPS):
        x, y = (np.concatenate(self.data[name][first:end]) for name in "xy")
        model.fit(tf.data.Dataset.from_tensor_slices((x, y)).batch(4), verbose=0)

    def assert_ends_as_addons_did(self, model):
        optimizer = model.optimizer
        if isinstance(optimizer, legacy.LossScaleOptimizer):
            optimizer = optimizer.inner_optimizer
        assert type(optimizer) is getattr(legacy, self.config["class_name"])
        assert optimizer.iterations.numpy() == STEPS
        # Addons computed its scalars in float32.
        assert_close(model.weights, self.arrays("final"), 5e-5)
        if averages := self.arrays("average"):
            optimizer.assign_average_vars(model.variables)
            assert_close(model.weights, averages, 5e-5)


def checkpoint_of(model):
    return tf.train.Checkpoint(model=model, optimizer=model.optimizer)


def store(folder, names):
    for name in names:
        run = Run(name)
        model = run.model()
        run.train(model, end=SAVED_AFTER)
        checkpoint_of(model).write(str(folder / f"{name}.checkpoint"))
        model.save(folder / f"{name}.h5")


if __name__ == "__main__":
    store(Path(sys.argv[1]), STORED)
