"""Times what many small variables cost in Python: eager steps, and the first traced one."""

import time
from typing import Any

import contenders
import keras
import measuring
import tf_fused_optimizers as tfo
import workloads

RULES = (*contenders.KINDS_OF_RULE, "Ranger")


def eager(shapes: workloads.Shapes, rounds: int) -> None:
    gradients = contenders.dense_gradients(shapes)

    def step_of(optimizer: Any) -> measuring.Timed:
        variables = contenders.keras_variables(shapes)
        return lambda: optimizer.apply_gradients(zip(gradients, variables, strict=True))

    steps = {name: step_of(getattr(tfo, name)(fused=True)) for name in RULES}
    times = measuring.milliseconds(
        {**steps, "Keras Adam": step_of(keras.optimizers.Adam())}, rounds
    )
    rows = [[name, ms, times["Keras Adam"] / ms] for name, ms in times.items()]
    title = f"Eager steps on {len(shapes)} tiny tensors"
    measuring.print_table(title, ["optimizer", "ms", "Keras Adam / this"], rows)


def first_step(shapes: workloads.Shapes) -> None:
    gradients = contenders.dense_gradients(shapes)

    def seconds(optimizer: Any) -> float:
        variables = contenders.keras_variables(shapes)
        start = time.perf_counter()
        contenders.keras_step(optimizer, variables, gradients)()
        return time.perf_counter() - start

    times = {name: seconds(getattr(tfo, name)(fused=True)) for name in RULES}
    times["Keras Adam"] = seconds(keras.optimizers.Adam())
    rows = [[name, s, times["Keras Adam"] / s] for name, s in times.items()]
    title = f"Building, tracing and the first step, for {len(shapes):,} variables"
    measuring.print_table(title, ["optimizer", "seconds", "Keras Adam / this"], rows)


def run(rounds: int) -> None:
    eager(workloads.TINY, rounds)
    first_step(workloads.TINY * 2)
