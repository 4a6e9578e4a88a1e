"""Times a pooled lookup, its backward pass and row-wise Adagrad, beside FBGEMM and Keras."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import contenders
import keras
import measuring
import numpy as np
import tensorflow as tf
import tf_fused_optimizers as tfo
import workloads

RATE = 0.01


def stock_lookup(table: tf.Variable, ids: tf.Tensor) -> tf.Tensor:
    """As Keras's `Embedding` and a sum."""
    return tf.reduce_sum(keras.ops.take(tf.convert_to_tensor(table), ids, axis=0), 1)


def keras_2_lookup(table: tf.Variable, ids: tf.Tensor) -> tf.Tensor:
    """Its scatters make every whole read of the table a copy, which this lookup avoids."""
    return tf.reduce_sum(tf.nn.embedding_lookup(table, ids), 1)


def tensorflow_step(
    optimizer: Any,
    tables: Sequence[tf.Variable],
    ids: np.ndarray,
    lookup: Callable[..., tf.Tensor] = tfo.embedding_bag,
    xla: bool = False,
    gradient: tf.Tensor | None = None,
) -> measuring.Timed:
    """By default, a pooled row is its own gradient. With no optimizer, only the lookup."""

    @tf.function(jit_compile=xla, autograph=False)
    def step(batch: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            pooled = list(map(lookup, tables, tf.unstack(batch)))
        if optimizer is None:
            return pooled
        given = pooled if gradient is None else [gradient] * len(pooled)
        optimizer.apply_gradients(zip(tape.gradient(pooled, tables, given), tables, strict=True))
        return None

    if hasattr(optimizer, "build"):
        optimizer.build(tables)
    turns = itertools.cycle([tf.constant(batch) for batch in ids])
    return lambda: step(next(turns))


def update_step(optimizer: Any, tables: Sequence[tf.Variable], ids: np.ndarray) -> measuring.Timed:
    """With a constant gradient, nothing uses the lookup, and TensorFlow prunes it."""
    (array,) = contenders.random_arrays([(ids.shape[2], tables[0].shape[1])], 1)
    return tensorflow_step(optimizer, tables, ids, gradient=tf.constant(array))


def fbgemm_steps(workload: workloads.Bags, ids: np.ndarray) -> dict[str, measuring.Timed]:
    import torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm
    from fbgemm_gpu.split_embedding_configs import EmbOptimType

    torch.set_num_threads(measuring.THREADS)
    place = (fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)
    tables = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(*shape, *place) for shape in workload.shapes],
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=RATE,
    )
    turns = itertools.cycle([torch.tensor(batch.ravel()) for batch in ids])
    offsets = torch.arange(0, ids[0].size + 1, workload.length)

    def lookup() -> None:
        with torch.no_grad():
            tables(next(turns), offsets)

    def step() -> None:
        pooled = tables(next(turns), offsets)
        pooled.backward(pooled.detach())

    return {"FBGEMM": step, "FBGEMM's lookup": lookup}


def keras_times(workload: workloads.Bags, ids: np.ndarray) -> dict[str, float]:
    """One round each, as they are slow. Stock scatters need tables of their own."""
    makers = {"Keras 3": (keras.optimizers.Adagrad, stock_lookup)}
    if contenders.installed("tf_keras"):
        import tf_keras

        makers["Keras 2"] = (tf_keras.optimizers.legacy.Adagrad, keras_2_lookup)
    times = {}
    for name, (rule, lookup) in makers.items():
        step = tensorflow_step(rule(RATE), contenders.tables_of(workload.shapes), ids, lookup)
        times |= measuring.milliseconds({name: step}, 1)
        del step
    return times


def measure(workload: workloads.Bags, rounds: int) -> dict[str, float]:
    ids, tables = workload.ids(), contenders.tables_of(workload.shapes)
    optimizer = tfo.Adagrad(RATE, rowwise=True, fused=True)
    steps = {
        "ours": tensorflow_step(optimizer, tables, ids),
        "XLA": tensorflow_step(optimizer, tables, ids, xla=True),
        "update": update_step(optimizer, tables, ids),
        "stock model": tensorflow_step(optimizer, tables, ids, stock_lookup),
        "serving": tensorflow_step(None, tables, ids),
        "XLA's serving": tensorflow_step(None, tables, ids, xla=True),
    }
    if contenders.installed("fbgemm_gpu"):
        steps |= fbgemm_steps(workload, ids)
    found = measuring.milliseconds(steps, rounds)
    found["step MB"] = measuring.extra_megabytes(steps["ours"])
    found["XLA's step MB"] = measuring.extra_megabytes(steps["XLA"])
    found["a row an id, MB"] = 4 * ids[0].size * workload.width / 1e6
    found["a row a bag, MB"] = found["a row an id, MB"] / workload.length
    del steps, tables, optimizer
    found |= keras_times(workload, ids)
    peers = found.keys() & {"FBGEMM", "Keras 2", "Keras 3"}
    return found | {f"{peer} / ours": found[peer] / found["ours"] for peer in peers}


def run(rounds: int) -> None:
    found = {workload: measure(workload, rounds) for workload in workloads.BAGS}

    def print_table(title: str, columns: list[str], note: str) -> None:
        rows = [[key, *(own.get(name, "") for name in columns)] for key, own in found.items()]
        measuring.print_table(title, ["tables x rows x width, ids a bag", *columns], rows, note)

    print_table(
        "Lookup, backward pass and row-wise Adagrad, in milliseconds",
        ["ours", "XLA", "update", "stock model", "serving", "XLA's serving"],
        f"A step looks up {workloads.BAGS[0].bags:,} bags in each table, and takes each bag's sum "
        'as its own gradient. "update" has a constant gradient and no lookup. The "stock model" '
        'has the lookup of Keras\'s `Embedding` and a sum. "serving" is the forward pass alone, '
        "which is made of stock ops.",
    )
    print_table(
        "The same step in other libraries",
        ["FBGEMM", "FBGEMM's lookup", "FBGEMM / ours", "Keras 2 / ours", "Keras 3 / ours"],
        "FBGEMM is `SplitTableBatchedEmbeddingBagsCodegen` with `EXACT_ROWWISE_ADAGRAD`. Each "
        "Keras has a stock lookup, a sum and its `Adagrad`, which has no row-wise form, and is "
        "timed for one round, after the others.",
    )
    print_table(
        "The memory of our step",
        ["step MB", "XLA's step MB", "a row a bag, MB", "a row an id, MB"],
        f"{measuring.STEP_MEGABYTES} The last two are the gradients, pooled and expanded.",
    )
