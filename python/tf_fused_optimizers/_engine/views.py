"""What a portable formula sees of a variable: all of it, or its listed rows."""

import numpy as np
import tensorflow as tf

from . import graph, rows
from .parameters import Parameter
from .rows import WEIGHTS
from .rule import Rule


class View:
    """A whole variable, in the dtype of its state. Writes wait for `commit`."""

    def __init__(self, parameter: Parameter, gradient: tf.Tensor, weight_decay: tf.Tensor) -> None:
        self.parameter = parameter
        self.gradient = gradient
        self.weight_decay = weight_decay
        self.tiny = float(np.finfo(parameter.state_dtype.as_numpy_dtype).tiny)
        self._written: dict[str, tf.Tensor] = {}
        self.weights = tf.cast(self.read(WEIGHTS), parameter.state_dtype)

    def has(self, slot: str) -> bool:
        return slot in self.parameter.state

    def read(self, slot: str) -> tf.Tensor:
        return graph.read(rows.stored(self.parameter, slot))

    def write(self, slot: str, value: tf.Tensor) -> tf.Tensor:
        self._written[slot] = value
        return value

    def subtract(self, change: tf.Tensor) -> None:
        self.write(WEIGHTS, self.weights - change)

    def mean(self, x: tf.Tensor, axis: int | None = None) -> tf.Tensor:
        return tf.reduce_mean(x, axis)

    def rms(self, x: tf.Tensor) -> tf.Tensor:
        return tf.sqrt(self.mean(tf.square(x)))

    def keep_unlisted_weights(self, listed: tf.Tensor) -> None:
        mask = rows.broadcast_rows(listed, self.parameter.shape.rank)
        self.write(WEIGHTS, tf.where(mask, self._written[WEIGHTS], self.weights))

    def commit(self) -> graph.Ops:
        return [graph.write(rows.stored(self.parameter, k), v) for k, v in self._written.items()]


class RowView(View):
    """The listed rows, with padding that no mean counts and no write stores."""

    def __init__(
        self, parameter: Parameter, listed: rows.Rows, weight_decay: tf.Tensor, rule: Rule
    ) -> None:
        self._rows = listed
        self._count = tf.reduce_sum(tf.cast(listed.valid, parameter.state_dtype))
        # A slot that lacks the first axis belongs to all rows.
        self._shared = {slot for slot, axis in rule.slots.items() if axis == -parameter.shape.rank}
        super().__init__(parameter, listed.values, weight_decay)

    def read(self, slot: str) -> tf.Tensor:
        if slot in self._shared:
            return super().read(slot)
        return rows.gather(self.parameter, slot, self._rows.ids)

    def mean(self, x: tf.Tensor, axis: int | None = None) -> tf.Tensor:
        rank = x.shape.rank
        if axis is not None and axis % rank != 0:
            return tf.reduce_mean(x, axis)
        x = tf.where(rows.broadcast_rows(self._rows.valid, rank), x, 0)
        mean = tf.reduce_sum(x, 0) / tf.maximum(self._count, 1)
        return tf.reduce_mean(mean) if axis is None else mean

    def commit(self) -> graph.Ops:
        ops = []
        for slot in self._shared & set(self._written):
            value = tf.where(self._count > 0, self._written.pop(slot), self.read(slot))
            ops.append(graph.write(self.parameter.state[slot], value))
        return ops + rows.scatter(self.parameter, self._rows.ids, self._written)
