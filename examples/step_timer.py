"""Times the steps of `fit`, for the examples."""

import statistics
import time
from typing import Any

import keras


class StepTimer(keras.callbacks.Callback):
    def __init__(self) -> None:
        super().__init__()
        self._seconds: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._start = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._seconds.append(time.perf_counter() - self._start)

    def median_milliseconds(self) -> float:
        return 1000 * statistics.median(self._seconds)
