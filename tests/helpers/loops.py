"""Jobs under a strategy that mirrors its variables, for one process or for several."""

import collections

import keras
import linear
import numpy as np
import tensorflow as tf
import tf_fused_optimizers as tfo
import tf_keras
from records import legacy_class
from routes import FUSED


def assert_replicas_equal(strategy, variables):
    plain = [v.value if isinstance(v, keras.Variable) else v for v in variables]

    def as_one_row():  # A gather for each variable would take longer than the training.
        return tf.concat([tf.reshape(tf.cast(v, tf.float64), [1, -1]) for v in plain], 1)

    copies = strategy.gather(strategy.run(as_one_row), 0).numpy()
    assert len(copies) == strategy.num_replicas_in_sync
    assert all(copy.tobytes() == copies[0].tobytes() for copy in copies)


def custom_loop(strategy, name, route=FUSED, **options):
    """With our loss scale, and an overflow that only the last replica sees."""
    with strategy.scope():
        model = linear.model(keras)
        rule = route.make(name, linear.RATE, **options)
        optimizer = tfo.LossScaleOptimizer(rule, initial_scale=16.0)
    start, examples = linear.weights(model), linear.data(8, overflow=3)

    def replica_step(x, y):
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(linear.loss(y, model(x))) / (2 * linear.BATCH)
            total = optimizer.scale_loss(total)
        optimizer.apply(tape.gradient(total, model.trainable_variables), model.trainable_variables)

    step = tf.function(lambda batch: strategy.run(replica_step, batch), autograph=False)
    with route.taken():
        for batch in strategy.experimental_distribute_dataset(linear.dataset(examples)):
            step(batch)
    linear.assert_weights(linear.weights(model), linear.expected(name, start, examples, **options))
    assert float(optimizer.dynamic_scale.numpy()) == 8
    assert_replicas_equal(strategy, model.weights + optimizer.variables)

    if route.fused:
        ops = step.get_concrete_function(batch).graph.get_operations()
        updates = [op for op in ops if "Apply" in op.type and not op.get_attr("check_only")]
        counts = collections.Counter(
            (op.device, op.type, path) for op in updates for path in op.get_attr("paths")
        )
        devices = len(strategy.extended.worker_devices)
        assert set(counts.values()) == {1}
        assert len(counts) == 3 * devices
        assert sum(kind.startswith("ResourceSparse") for _, kind, _ in counts) == devices
    return model, optimizer


def pooled_step(strategy, rule):
    """The replicas have bags of other numbers and lengths, and exchange no row for each id."""
    start = np.sin(np.arange(45, dtype=np.float32)).reshape(9, 5)
    batches = [np.array([[3], [8]]), np.arange(12).reshape(4, 3) % 7]
    with strategy.scope():
        table, optimizer = tf.Variable(start), rule(0.5, epsilon=1.0, lazy=True, fused=True)
    values = []

    def step(table, optimizer, *batches):
        with tf.GradientTape() as tape:
            pooled = [tfo.embedding_bag(table, ids, ids + 1, "sqrtn") for ids in batches]
            loss = tf.reduce_sum(tf.sin(tf.concat(pooled, 0)))
        gradient = tape.gradient(loss, table)
        values.append(gradient.values)
        optimizer.apply_gradients([(gradient, table)])

    own = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(batches[context.replica_id_in_sync_group])
    )
    traced = tf.function(lambda: strategy.run(step, (table, optimizer, own)), autograph=False)
    traced()
    assert not any(x.consumers() for x in values)
    ops = traced.get_concrete_function().graph.get_operations()
    updates = [op for op in ops if "SparseApply" in op.type]
    assert updates and all(op.get_attr("num_bags") == 1 for op in updates)
    twin = tf.Variable(start)
    step(twin, rule(0.5, epsilon=1.0, lazy=True), *batches)
    np.testing.assert_allclose(table.numpy(), twin.numpy(), atol=1e-6)
    assert_replicas_equal(strategy, [table])


def legacy_fit(strategy, name, float16=False, **options):
    tf_keras.mixed_precision.set_global_policy("mixed_float16" if float16 else "float32")
    with strategy.scope():
        model = linear.model(tf_keras)
        optimizer = legacy_class(name)(linear.RATE, fused=True, **options)
        if float16:
            optimizer = tfo.legacy.LossScaleOptimizer(optimizer, initial_scale=16)
        model.compile(optimizer, linear.loss)
    tf_keras.mixed_precision.set_global_policy("float32")
    # Keras 2 counts a skipped step, so the overflow comes last.
    start, examples = linear.weights(model), linear.data(8, overflow=7 if float16 else None)
    with FUSED.taken():
        model.fit(linear.dataset(examples), verbose=0)
    linear.assert_weights(linear.weights(model), linear.expected(name, start, examples, **options))
    assert_replicas_equal(strategy, model.weights + optimizer.weights)
