"""Stacks of equal layers, where one layer's state would fit any other, and their files."""

import itertools

import keras
import numpy as np
import tensorflow as tf
from resuming import save

X = np.ones((2, 4), np.float32)
# Enough small slots to be packed.
DEEP = [f"layer{i}" for i in range(9)]
_seeds = itertools.count()


@keras.saving.register_keras_serializable("stacks")
class Subclassed(keras.Model):
    """A checkpoint names these layers after `optimizer`, and restores them later."""

    def __init__(self, names, **kwargs):
        super().__init__(**kwargs)
        self.names = list(names)
        for position, layer in enumerate(dense_layers(names)):
            setattr(self, f"stage{position}", layer)

    def call(self, x):
        for layer in self.layers:
            x = layer(x)
        return x

    def get_config(self):
        return {**super().get_config(), "names": list(self.names)}


def dense_layers(names, outputs=4):
    """A name of None is automatic. No two layers start alike."""
    sizes = [*[4] * (len(names) - 1), outputs]
    starts = [keras.initializers.GlorotUniform(next(_seeds)) for _ in names]
    return [
        keras.layers.Dense(size, name=name, kernel_initializer=start)
        for name, size, start in zip(names, sizes, starts, strict=True)
    ]


def stack(optimizer, names="abc", frozen=(), build=False, outputs=4, subclassed=False):
    if subclassed:
        model = Subclassed(names)
        model(X)
    else:
        x = inputs = keras.Input((4,))
        for layer in dense_layers(names, outputs):
            x = layer(x)
        model = keras.Model(inputs, x)
    for position in frozen:
        layers_of(model)[position].trainable = False
    model.compile(optimizer, "mse", run_eagerly=True)
    if build:
        model.optimizer.build(model.trainable_variables)
    return model


def layers_of(model):
    return [layer for layer in model.layers if isinstance(layer, keras.layers.Dense)]


def step(model, variables=None):
    """One step, whose gradients differ from all others."""
    variables, rng = variables or model.trainable_variables, np.random.default_rng(next(_seeds))
    gradients = [tf.constant(rng.normal(size=v.shape), tf.float32) for v in variables]
    model.optimizer.apply([model.optimizer.scale_loss(g) for g in gradients], variables)
    return model


def saved(model, folder, form):
    return save(model, f"{folder}/{next(_seeds)}.{form}")


def slots_by_weight(model, variables=None):
    """For the position in `model.weights` of each of the optimizer's variables, all its slots."""
    variables = variables or model.trainable_variables
    if not model.optimizer.built:
        model.optimizer.build(variables)
    positions = {id(weight): i for i, weight in enumerate(model.weights)}
    found, optimizers = {positions[id(variable)]: {} for variable in variables}, [model.optimizer]
    while optimizers:
        optimizer = optimizers.pop()
        optimizer.save_own_variables(store := {})
        for name, value in store.items():
            slot, _, index = name.rpartition("_")
            if slot and index.isdigit():
                found[positions[id(variables[int(index)])]][slot] = np.asarray(value).tolist()
        if hasattr(optimizer, "inner_optimizer"):
            optimizers.append(optimizer.inner_optimizer)
        elif hasattr(optimizer, "rules"):
            optimizers += [optimizer.default, *optimizer.rules.values()]
    return found


def is_fresh(slots):
    return not any(np.any(value) for value in slots.values())
