"""Times whole steps of `fit`: forward, backward and the update."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import contenders
import keras
import measuring
import numpy as np
import tf_fused_optimizers as tfo
import workloads

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from step_timer import StepTimer


def encoder(words: int, hidden: int, layers: int, length: int) -> keras.Model:
    """BERT's shape, with two classes on its first token."""
    tokens = keras.Input((length,), dtype="int32")
    x = keras.layers.LayerNormalization()(keras.layers.Embedding(words, hidden)(tokens))
    for _ in range(layers):
        attended = keras.layers.MultiHeadAttention(8, hidden // 8)(x, x)
        x = keras.layers.LayerNormalization()(x + attended)
        inner = keras.layers.Dense(4 * hidden, activation="gelu")(x)
        x = keras.layers.LayerNormalization()(x + keras.layers.Dense(hidden)(inner))
    return keras.Model(tokens, keras.layers.Dense(2)(x[:, 0]))


def transformer_step(rounds: int) -> None:
    sizes, batch, length, rng = workloads.BERT_SMALL, 4, 64, np.random.default_rng(0)
    x, y = rng.integers(0, sizes["words"], (batch, length), np.int32), rng.integers(0, 2, batch)

    def step_of(optimizer: Any, xla: bool) -> measuring.Timed:
        model = encoder(**sizes, length=length)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(optimizer, loss, jit_compile=xla)
        return lambda: model.train_on_batch(x, y)

    rows = []
    for name, xla in {"AdamW": False, "AdamW, XLA": True}.items():
        steps = {
            "ours": step_of(tfo.AdamW(1e-5, fused=True), xla),
            "Keras": step_of(keras.optimizers.AdamW(1e-5), xla),
        }
        t = measuring.milliseconds(steps, rounds)
        rows.append([name, t["ours"], t["Keras"], t["Keras"] / t["ours"]])
    title = f"A whole training step of BERT-small, on {batch} sequences of {length} tokens"
    measuring.print_table(title, ["rule", "ours, ms", "Keras's, ms", "Keras / ours"], rows)


def two_tables() -> keras.Model:
    pair = keras.Input((2,), dtype="int32")
    rows = [keras.layers.Embedding(*workloads.TABLE)(pair[:, column]) for column in range(2)]
    hidden = keras.layers.Dense(32, activation="relu")(keras.layers.concatenate(rows))
    return keras.Model(pair, keras.layers.Dense(1)(hidden))


def fit_timer(optimizer: Any, steps: int, xla: bool = False) -> Callable[[], float]:
    """Each call fits that many batches of new ids, and gives the median milliseconds of a step."""
    model, rng, examples = two_tables(), np.random.default_rng(0), steps * workloads.IDS
    model.compile(optimizer, "mse", jit_compile=xla)

    def fit() -> float:
        x, timer = rng.integers(0, workloads.TABLE[0], (examples, 2), np.int32), StepTimer()
        model.fit(x, rng.random(examples, np.float32), workloads.IDS, callbacks=[timer], verbose=0)
        return timer.median_milliseconds()

    return fit


def recommender_step(rounds: int) -> None:
    few, many = 5, 25  # The steps of a turn.
    timers = {
        "Keras Adam": fit_timer(keras.optimizers.Adam(), few),
        "Keras Adam, XLA": fit_timer(keras.optimizers.Adam(), few, xla=True),
        "Adam": fit_timer(tfo.Adam(fused=True), few),
        "Adam, XLA": fit_timer(tfo.Adam(fused=True), few, xla=True),
        **{
            f"lazy {rule}": fit_timer(getattr(tfo, rule)(lazy=True, fused=True), many)
            for rule in contenders.KINDS_OF_RULE
        },
        "row-wise Adagrad": fit_timer(tfo.Adagrad(rowwise="embeddings", fused=True), many),
    }
    times = measuring.in_turns(timers, rounds)
    best = min(times["Keras Adam"], times["Keras Adam, XLA"])
    rows = [[name, ms, best / ms] for name, ms in times.items()]
    title = (
        f"A whole `fit` step of a recommender, {workloads.IDS:,} ids into each of two tables of "
        f"{workloads.label(workloads.TABLE)}"
    )
    note = "Our `Adam` passes over every row, as Keras's does. The rest touch only the listed rows."
    measuring.print_table(title, ["optimizer", "ms", "best Keras / this"], rows, note)
