"""Steps of each library's optimizers on the same shapes, ready to be timed."""

import importlib.util
import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from measuring import THREADS, Timed
from workloads import Batches, Shapes

# One pass, norms, and factored state. They stand for all rules where the formula matters little.
KINDS_OF_RULE = ("Adam", "LAMB", "Adafactor")


def installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def random_arrays(shapes: Shapes, seed: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    return [rng.random(shape, np.float32) * 0.1 - 0.05 for shape in shapes]


def keras_variables(shapes: Shapes, dtype: str = "float32") -> list[keras.Variable]:
    return [keras.Variable(tf.cast(x, dtype), dtype=dtype) for x in random_arrays(shapes, 0)]


def tables_of(shapes: Shapes) -> list[tf.Variable]:
    return [tf.Variable(tf.fill(shape, 0.01)) for shape in shapes]


def dense_gradients(shapes: Shapes, dtype: str = "float32") -> list[tf.Tensor]:
    return [tf.cast(tf.constant(array), dtype) for array in random_arrays(shapes, 1)]


def bytes_of(variables: Sequence[Any]) -> int:
    return sum(math.prod(v.shape) * tf.as_dtype(v.dtype).size for v in variables)


def keras_step(
    optimizer: Any, variables: Sequence[Any], gradients: Sequence[Any], xla: bool = False
) -> Timed:
    """The public `apply_gradients` inside `tf.function`. It captures the gradients."""
    if not optimizer.built:
        optimizer.build(variables)

    @tf.function(jit_compile=xla, autograph=False)
    def step() -> None:
        optimizer.apply_gradients(zip(gradients, variables, strict=True))

    return step


def idle_step(variables: Sequence[Any], gradients: Sequence[Any]) -> Timed:
    """What any optimizer pays just to be handed the weights and gradients."""

    @tf.function(autograph=False)
    def step() -> None:
        tf.identity_n([*(variable.handle for variable in variables), *gradients])

    return step


def torch_step(name: str, shapes: Shapes) -> Timed:
    """Takes a class with the options to turn on, such as "Adam, fused"."""
    import torch

    torch.set_num_threads(THREADS)
    parameters = [torch.tensor(array, requires_grad=True) for array in random_arrays(shapes, 0)]
    for parameter, gradient in zip(parameters, random_arrays(shapes, 1), strict=True):
        parameter.grad = torch.tensor(gradient)
    rule, *options = name.split(", ")
    return getattr(torch.optim, rule)(parameters, **dict.fromkeys(options, True)).step


def keras_sparse_step(
    optimizer: Any, tables: Sequence[Any], batches: Batches, xla: bool = False
) -> Timed:
    """Each step takes the next batch of ids, so that its rows are not in cache.

    With no optimizer, the step only makes the gradients.
    """
    if optimizer is not None:
        optimizer.build(tables)
    ids, turn = tf.constant(np.stack(batches, 1)), tf.Variable(0, dtype=tf.int64)
    shapes = [
        (batch.shape[1], table.shape[1]) for batch, table in zip(batches, tables, strict=True)
    ]
    values = [tf.constant(array) for array in random_arrays(shapes, 1)]

    @tf.function(jit_compile=xla, autograph=False)
    def step() -> None:
        # Not a slice, whose start XLA would take for a constant and compile anew each step.
        rows = tf.unstack(tf.gather(ids, turn.assign_add(1) % len(ids)))
        gradients = [
            tf.IndexedSlices(value, row, tf.constant(list(table.shape), tf.int64))
            for value, row, table in zip(values, rows, tables, strict=True)
        ]
        if optimizer is not None:
            optimizer.apply_gradients(zip(gradients, tables, strict=True))

    return step


def torch_sparse_step(shapes: Shapes, batches: Batches) -> Timed:
    import torch

    torch.set_num_threads(THREADS)
    torch.sparse.check_sparse_tensor_invariants.disable()
    tables = [torch.full(shape, 0.01, requires_grad=True) for shape in shapes]
    gradients = []
    for shape, batch in zip(shapes, batches, strict=True):
        values = torch.tensor(random_arrays([(batch.shape[1], shape[1])], 1)[0])
        sparse = [torch.sparse_coo_tensor(torch.tensor(ids)[None], values, shape) for ids in batch]
        gradients.append(itertools.cycle(sparse))
    optimizer = torch.optim.SparseAdam(tables)

    def step() -> None:
        for table, gradient in zip(tables, gradients, strict=True):
            table.grad = next(gradient)
        optimizer.step()

    return step


def optax_step(rule: str, shapes: Shapes) -> Timed:
    import jax
    import optax

    optimizer = getattr(optax, rule)(1e-3)
    parameters, gradients = ([jax.numpy.array(a) for a in random_arrays(shapes, s)] for s in (0, 1))
    carried = [parameters, optimizer.init(parameters)]

    def update(parameters: Any, state: Any, gradients: Any) -> Any:
        updates, state = optimizer.update(gradients, state, parameters)
        return optax.apply_updates(parameters, updates), state

    compiled = jax.jit(update, donate_argnums=(0, 1))

    def step() -> None:
        carried[:] = jax.block_until_ready(compiled(*carried, gradients))

    return step
