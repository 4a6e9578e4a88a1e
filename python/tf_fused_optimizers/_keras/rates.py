"""The forms that a learning rate or a weight decay can take."""

from typing import Any

import keras

from .. import _arguments

Schedule = keras.optimizers.schedules.LearningRateSchedule


def placeholder() -> float:
    """The rate that Keras's constructor is given. For a function, it makes no variable."""
    return 0.0


def check(rate: Any, name: str = "learning_rate") -> Any:
    """Returns a float, a schedule or a function."""
    if _arguments.is_schedule(name, rate, Schedule, "keras"):
        return rate
    if isinstance(rate, type):
        raise TypeError(f"`{name}` is the class {rate.__name__}, not an instance of it.")
    return rate if callable(rate) else _arguments.non_negative(name, rate)
