"""Trains both examples with each way to save memory, and at a rate too low for plain rounding."""

import argparse
import os
from collections.abc import Callable
from typing import Any, NamedTuple

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import keras
import mnist
import recommender
import tf_fused_optimizers as tfo

RATE, LOW_RATE = 1e-3, 5e-5
# Every run here is lazy, and so can afford wider tables and more steps than the recommender's own.
LONGER_RUN = {"width": 64, "batch_size": 1024, "epochs": 4}


class Choice(NamedTuple):
    """The dtype of the model, and its optimizer, which takes `lazy`."""

    dtype: str
    make: Callable[..., keras.optimizers.Optimizer]


def adam(rate: float, dtype: str = "float32", **options: Any) -> Choice:
    return Choice(dtype, lambda lazy: tfo.Adam(rate, lazy=lazy, **options))


def roundings(rate: float) -> dict[str, Choice]:
    return {
        "float32": adam(rate),
        "all bfloat16": adam(rate, "bfloat16", stochastic_rounding=True, state_dtype="bfloat16"),
        "bfloat16 weights, to the nearest": adam(rate, "bfloat16", stochastic_rounding=False),
    }


CHOICES = {
    **roundings(RATE),
    "bfloat16 state": adam(RATE, state_dtype="bfloat16"),
    "row-wise": adam(RATE, rowwise=True),
    "Adafactor": Choice("float32", lambda lazy: tfo.Adafactor(3e-2, lazy=lazy)),
    **{f"low rate, {name}": choice for name, choice in roundings(LOW_RATE).items()},
}


def accuracy(choice: Choice, digits: Any, **options: Any) -> float:
    return mnist.train(choice.make(lazy=False), digits, verbose=0, dtype=choice.dtype, **options)[0]


def error(choice: Choice, ratings: Any, **options: Any) -> float:
    optimizer, options = choice.make(lazy=True), LONGER_RUN | options
    return recommender.train(optimizer, ratings, verbose=0, dtype=choice.dtype, **options)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CHOICES, default=list(CHOICES))
    parser.add_argument(
        "--epochs", type=int, help="By default, 5 on the digits and 4 on the ratings."
    )
    arguments = parser.parse_args()
    options = {"epochs": arguments.epochs} if arguments.epochs else {}
    digits, ratings = mnist.load_digits(), recommender.load_ratings()
    print(f"{'choice':44}{'digits, accuracy':>18}{'ratings, RMSE':>16}")
    for name in arguments.only:
        choice = CHOICES[name]
        scores = accuracy(choice, digits, **options), error(choice, ratings, **options)
        print(f"{name:44}{scores[0]:18.3f}{scores[1]:16.3f}", flush=True)
        keras.backend.clear_session()  # Frees the tables.


if __name__ == "__main__":
    main()
