"""Training programs for the stand-in's process. Each returns what its steps asked of the GPUs."""

import functools
from typing import NamedTuple
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
import tf_fused_optimizers as tfo
import tf_keras
from tensorflow.python.data.ops import optional_ops

from . import machine

# No other tensor of a step has these shapes.
TABLE, MATRIX = (1009, 16), (72, 40)


class Run(NamedTuple):
    # The events of each step that was watched.
    steps: list[list[machine.Event]]
    # The stream on which TensorFlow computes, for each GPU that takes part.
    streams: list[int]
    # The optimized HLO of what was compiled.
    hlo: str


def ids_for(feature):
    return np.arange(feature.listed).reshape(-1, 5) % TABLE[0]


@functools.cache
def compute_stream(gpu):
    with tf.device(f"GPU:{gpu}"):
        x = tf.identity(np.ones(2, np.float32))
        (stream,) = {e.stream for e in machine.record(lambda: x * x) if e.kind == "stock"}
    return stream


def watch(step, gpus=1):
    """The first two calls place constants and compile. Later ones take each side of a branch."""
    machine.take_compiled_hlo()
    steps = []
    for flags in (False, True) * 2:
        machine.set_flags(flags)
        steps.append(machine.record(step))
    return Run(steps[2:], [compute_stream(gpu) for gpu in range(gpus)], machine.take_compiled_hlo())


@functools.cache
def mirrored_strategy():
    return tf.distribute.MirroredStrategy(cross_device_ops=tf.distribute.ReductionToOneDevice())


class Idle:
    """Takes the gradients, and sums them over the replicas. All that it costs is not our doing."""

    def build(self, variables):
        with tf.init_scope():
            self.sink = tf.Variable(0.0, trainable=False)
        self.built = True

    def apply_gradients(self, pairs, *_, **__):
        gradients = [gradient for gradient, _ in pairs]
        if tf.distribute.has_strategy():
            gradients = tf.distribute.get_replica_context().all_reduce("SUM", gradients)
        for gradient in gradients:
            sparse = isinstance(gradient, tf.IndexedSlices)
            for part in (gradient.values, gradient.indices) if sparse else (gradient,):
                total = tf.reduce_sum(tf.cast(part, tf.float32))
                tf.raw_ops.AssignAddVariableOp(resource=self.sink.handle, value=total)


def loop(case, idle=False, mirrored=False):
    """A custom step. Unless compiled, it knows the number of ids only when it runs."""
    feature = case.feature
    strategy = mirrored_strategy() if mirrored else tf.distribute.get_strategy()
    shapes = {"table": TABLE, "matrix": MATRIX}
    shapes.update({f"small_{i}": (5, 3) for i in range(feature.small_variables)})
    with strategy.scope():
        variables = [
            tf.Variable(tf.zeros(shape, feature.dtype), name=name, constraint=feature.constraint)
            for name, shape in shapes.items()
        ]
        ids = tf.Variable(
            ids_for(feature).ravel(), shape=[feature.listed if case.compiled else None]
        )
        optimizer = Idle() if idle else feature.make(case.mode)
        if hasattr(optimizer, "build"):
            optimizer.build(variables)

    def gradient_of(weights):
        return tf.cast(tf.square(tf.cast(weights, tf.float32)), weights.dtype)

    def step():
        gradients = [gradient_of(variable) for variable in variables]
        if case.mode != "dense" and feature.pooled:
            with tf.GradientTape() as tape:
                pooled = tfo.embedding_bag(variables[0], tf.reshape(ids, [-1, 5]))
            gradients[0] = tape.gradient(pooled, variables[0], gradient_of(pooled))
        elif case.mode != "dense":
            listed = tf.cast(tf.convert_to_tensor(ids), feature.ids)
            rows = tf.gather(tf.convert_to_tensor(variables[0]), listed)
            shape = tf.constant(TABLE, tf.int64)
            gradients[0] = tf.IndexedSlices(gradient_of(rows), listed, shape)
        optimizer.apply_gradients(zip(gradients, variables, strict=True))

    traced = tf.function(
        (lambda: strategy.run(step)) if mirrored else step,
        jit_compile=case.compiled,
        autograph=False,
    )
    return watch(traced, strategy.num_replicas_in_sync)


def mirrored_loop(case, idle=False):
    return loop(case, idle, mirrored=True)


def _model(keras, case):
    """With no matrix product, for which there is no cuBLAS."""
    feature = case.feature

    class Constraint(keras.constraints.Constraint):
        def __call__(self, w):
            return feature.constraint(w)

    class Scale(keras.layers.Layer):
        def __init__(self, shape, name):
            super().__init__(name=name, dtype=feature.dtype)
            # Keras 3.13 takes no plain function as a constraint.
            constraint = feature.constraint and Constraint()
            self.w = self.add_weight(
                name=name, shape=shape, initializer="ones", constraint=constraint
            )

        def call(self, x):
            return tf.cast(x, tf.float32) * tf.reduce_sum(tf.square(tf.cast(self.w, tf.float32)))

    table = Scale(TABLE, "table")
    if case.mode != "dense":
        layer = tfo.EmbeddingBag if feature.pooled else keras.layers.Embedding
        table = layer(*TABLE, embeddings_initializer="ones", name="table", dtype=feature.dtype)
    small = [Scale((5, 3), f"small_{i}") for i in range(feature.small_variables)]
    ids = keras.Input(ids_for(feature).shape[1:], dtype=feature.ids)
    return keras.Sequential([ids, table, Scale(MATRIX, "matrix"), *small])


def fit(case, idle=False):
    """Each step also feeds a batch and reads the loss."""
    own = tf_keras if case.feature.legacy else keras
    base = tf_keras.optimizers.legacy.SGD if case.feature.legacy else keras.optimizers.SGD
    optimizer = type("Idle", (Idle, base), {})() if idle else case.feature.make(case.mode)
    if idle:
        optimizer.build([])
    steps = []

    class Watcher(own.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            machine.take_record()
            machine.set_flags(batch % 2 == 1)

        def on_train_batch_end(self, batch, logs=None):
            steps.append(machine.take_record())

    machine.set_flags(False)  # Keras 2 asks the GPU whether a setting is out of range.
    model = _model(own, case)
    model.compile(optimizer, lambda y, x: tf.reduce_sum(tf.square(x)), jit_compile=case.compiled)
    ids = ids_for(case.feature).astype(case.feature.ids)
    batch = (ids, np.ones(len(ids), np.float32))
    with tf.device("CPU"):
        data = tf.data.Dataset.from_tensors(batch).unbatch().repeat(4).batch(len(ids))
    machine.take_compiled_hlo()
    # Keras 3.13 reads from the GPU whether the step had data, and would get the flag as its answer.
    with mock.patch.object(optional_ops._OptionalImpl, "has_value", return_value=True):
        model.fit(data, steps_per_epoch=4, shuffle=False, verbose=0, callbacks=[Watcher()])
    return Run(steps[2:], [compute_stream(0)], machine.take_compiled_hlo())


def faulty(fault):
    """A step with one fault, for the tests of the checks themselves."""
    stream = compute_stream(0)
    table, count = tf.Variable(tf.zeros(TABLE)), tf.Variable(np.arange(3))

    def copying():
        old = table.read_value()
        table.scatter_nd_add([[0]], tf.ones([1, TABLE[1]]))
        return tf.reverse(old, [0]) * table

    def on_the_host():
        with tf.control_dependencies([table.assign_add(tf.ones(TABLE))]), tf.device("CPU"):
            tf.raw_ops.Assert(condition=tf.random.uniform([]) < 2, data=[""])

    def table_on_the_host():
        weights = table + 1
        with tf.device("CPU"):
            return tf.sort(weights)

    stock = {
        "int32 constant": lambda: tf.gather(tf.convert_to_tensor(table), [2, 1]),
        "branch": lambda: tf.cond(count[0] > 0, lambda: table + 1, lambda: table * 2),
        "count of rows": lambda: tf.where(count > 0),
        "table on the host": table_on_the_host,
        "host op in order": on_the_host,
        "compiled copy": copying,
    }
    if fault not in stock:
        return watch(lambda: machine.commit(fault, stream))
    return watch(tf.function(stock[fault], jit_compile=fault == "compiled copy", autograph=False))
