"""The rates in a MultiOptimizer, which one assignment changes by the same factor."""

from typing import Any

import tensorflow as tf

from . import internals, rates
from .multi_parts import Labelled, rule_of


class ProportionalRates:
    """Keeps each rate's ratio to the default's, for when a warm-up has set them all to 0."""

    def __init__(self, parts: Labelled) -> None:
        self._parts = parts
        self._ratios: list[float] | None = None
        self._note_ratios()

    def assign(self, rate: Any) -> None:
        """`rate` is the default optimizer's."""
        if not tf.executing_eagerly():
            raise RuntimeError(
                "Inside a `tf.function`, set the `learning_rate` of each optimizer in a "
                "MultiOptimizer."
            )
        rate = rates.check(tf.convert_to_tensor(rate) if tf.is_tensor(rate) else rate)
        if callable(rate):
            raise TypeError("Give a schedule to each optimizer in a MultiOptimizer.")
        if scheduled := self._scheduled():
            raise TypeError(
                f"The learning rate of {scheduled[0]} follows a schedule, so the MultiOptimizer's "
                "cannot be set to a number. Construct that optimizer with a number instead."
            )
        self._note_ratios()
        if self._ratios is None:
            raise ValueError(
                "The rate of `default` is 0, so the other rates cannot keep their proportion to "
                "it. Construct it with the rate that goes with theirs."
            )
        for (_, part), ratio in zip(self._parts, self._ratios, strict=True):
            part.learning_rate = rate * ratio

    def ratios_to_store(self) -> list[float] | None:
        """Only while the rates cannot tell them."""
        if self._ratios and not self._scheduled() and self._values()[0] == 0:
            return list(self._ratios)
        return None

    def take_stored(self, ratios: list[float] | None) -> None:
        self._ratios = self._ratios or ratios

    def _scheduled(self) -> list[str]:
        given = ((label, internals.given_rate(rule_of(part))) for label, part in self._parts)
        return [label for label, rate in given if callable(rate)]

    def _values(self) -> list[float]:
        return [float(part.learning_rate.numpy()) for _, part in self._parts]

    def _note_ratios(self) -> None:
        with tf.init_scope():
            if tf.executing_eagerly() and not self._scheduled():
                values = self._values()
                if values[0] > 0:
                    self._ratios = [value / values[0] for value in values]
