"""A model whose gradients are known, and exact in every dtype, so that whole jobs meet the oracle.

Its output is linear in its weights, and its loss is the mean of `y * output`.
"""

import numpy as np
import tensorflow as tf
from oracle import Oracle

BATCH, ROWS, RATE = 4, 10, 2.0**-4


def loss(y, output):
    return tf.cast(y, output.dtype) * output


def model(keras, constrained=False):
    """Takes either Keras. The trainable weights are a table, a kernel and a bias, in that order."""
    layers, rng = keras.layers, np.random.default_rng(0)
    ids, features = keras.Input((), dtype="int32"), keras.Input((3,))
    constraint = keras.constraints.NonNeg() if constrained else None
    table = layers.Embedding(ROWS, 2, name="table")
    head = layers.Dense(2, kernel_constraint=constraint, name="head")
    frozen = layers.Dense(2, trainable=False, name="frozen")
    output = layers.Add(dtype="float32")([table(ids), head(features), frozen(features)])
    built = keras.Model([ids, features], output)
    for layer in (table, head, frozen):
        layer.set_weights([rng.normal(size=w.shape) for w in layer.get_weights()])
    return built


def weights(built):
    return built.get_layer("table").get_weights() + built.get_layer("head").get_weights()


def data(batches, overflow=None):
    """In batch `overflow`, the last example alone has a gradient that is not finite."""
    rng, count = np.random.default_rng(1), batches * BATCH
    ids = rng.integers(0, ROWS, count).astype(np.int32)
    features = rng.choice([-1, 0.5, 2], (count, 3)).astype(np.float32)
    y = rng.choice([-2, 0.5, 1, 4], (count, 2)).astype(np.float32)
    if overflow is not None:
        y[(overflow + 1) * BATCH - 1] = np.inf
    return (ids, features), y


def dataset(examples):
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return tf.data.Dataset.from_tensor_slices(examples).batch(BATCH).with_options(options)


def gradients(examples, accumulation=1):
    """Those of each update. A batch that is not finite is left out."""
    (ids, features), y = examples
    batches = [b for b in np.arange(len(y)).reshape(-1, BATCH) if np.isfinite(y[b]).all()]
    for first in range(0, len(batches) - accumulation + 1, accumulation):
        batch = np.concatenate(batches[first : first + accumulation])
        upstream = y[batch] / y[batch].size
        yield [(upstream, ids[batch]), features[batch].T @ upstream, upstream.sum(0)]


def oracle_for(name, start, **options):
    """Of a rule, or of Ranger."""
    if name == "Ranger":
        return Oracle("RectifiedAdam", start, **{"sync_period": 6, **options})
    return Oracle(name, start, **options)


def oracle(name, start, **options):
    return oracle_for(name, start, learning_rate=RATE, **options)


def expected(name, start, examples, **options):
    rule = oracle(name, start, **options)
    for step in gradients(examples):
        rule.step(step)
    return rule.weights


def assert_weights(actual, wanted):
    for i, (a, b) in enumerate(zip(actual, wanted, strict=True)):
        np.testing.assert_allclose(a, b, rtol=0, atol=5e-6 * np.abs(b).max(), err_msg=f"weight {i}")
