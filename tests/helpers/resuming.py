"""Training, saving and loading a small model, also in a new process."""

import keras
import numpy as np
import tensorflow as tf
import tf_fused_optimizers as tfo
from records import OPTIMIZERS
from support import small_data, small_model, values_of

MAKERS = {
    **{name: record.resumed for name, record in OPTIMIZERS.items()},
    "Lookahead": lambda: tfo.Lookahead(keras.optimizers.Adam(0.01), sync_period=3),
    "LossScale": lambda: tfo.LossScaleOptimizer(tfo.Ranger(0.01), dynamic_growth_steps=3),
}
FORMATS = ["keras", "weights.h5", "checkpoint"]


def train(model, batches):
    x, y = small_data()
    for k in batches:
        model.train_on_batch(x[8 * k : 8 * k + 8], y[8 * k : 8 * k + 8])
    return model


def save(model, path):
    if path.endswith("checkpoint"):
        tf.train.Checkpoint(model=model).write(path)
    else:
        (model.save if path.endswith("keras") else model.save_weights)(path)
    return path


def load_into(model, path, **options):
    if path.endswith("checkpoint"):
        tf.train.Checkpoint(model=model).read(path).expect_partial()
    else:
        model.load_weights(path, **options)
    return model


def load(path, optimizer, build=False):
    if path.endswith("keras"):
        return keras.saving.load_model(path)
    model = small_model(seed=9, optimizer=optimizer)
    if build:
        optimizer.build(model.trainable_variables)
    return load_into(model, path)


def state(model):
    return model.weights + model.optimizer.variables


def fit_with_backup(name, folder, last_epoch=3):
    class Stop(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch > last_epoch:
                raise InterruptedError

    model = small_model(optimizer=MAKERS[name]())
    callbacks = [keras.callbacks.BackupAndRestore(f"{folder}/{name}"), Stop()]
    history = model.fit(*small_data(), epochs=4, shuffle=False, callbacks=callbacks, verbose=0)
    return model, history.epoch


def resume_backups(folder):
    for name in MAKERS:
        model, epochs = fit_with_backup(name, folder)
        assert epochs == [2, 3]
        np.savez(f"{folder}/{name}.npz", *values_of(state(model)))


def resume_all(folder):
    for name, make in MAKERS.items():
        for form in FORMATS:
            # Keras's own optimizers lose a file that is loaded before they are built.
            model = load(f"{folder}/{name}.{form}", make(), build=name == "Lookahead")
            np.savez(f"{folder}/{name}.{form}.npz", *values_of(state(train(model, range(4, 8)))))
