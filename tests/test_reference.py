"""The recorded runs of the reference implementations."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from oracle import Oracle
from support import as_tensors, error, values_of, variable

CASES = sorted((Path(__file__).parent / "data" / "reference").glob("*.npz"))


class Case:
    def __init__(self, path):
        self.arrays = dict(np.load(path))
        self.meta = json.loads(str(self.arrays["meta"]))
        self.paths = self.meta["names"]
        self.initial = [self.arrays[f"init_{i}"] for i in range(len(self.paths))]

    def gradient(self, i, k):
        if f"grad_{i}" in self.arrays:
            return self.arrays[f"grad_{i}"][k]
        return self.arrays[f"values_{i}"][k], self.arrays[f"indices_{i}"][k]

    def error_of(self, step, set_rate):
        history = []
        for k in range(self.meta["steps"]):
            if "learning_rates" in self.meta:
                set_rate(self.meta["learning_rates"][k])
            history.append(step([self.gradient(i, k) for i in range(len(self.paths))]))
        by_variable = enumerate(zip(*history, strict=True))
        return np.max([error(values, self.arrays[f"expected_{i}"]) for i, values in by_variable])


def construct(spec, route):
    arguments = dict(spec["kwargs"])
    if spec["class"] == "SGD":
        return keras.optimizers.SGD(**arguments)
    if "optimizer" in arguments:
        arguments["optimizer"] = construct(arguments["optimizer"], route)
    return route.make(spec["class"], **arguments)


def test_all_cases_are_present():
    assert len(CASES) == 29


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_reproduces_the_record(path, dtype, any_route):
    case = Case(path)
    variables = [variable(w, p, dtype) for w, p in zip(case.initial, case.paths, strict=True)]
    optimizer = construct(case.meta["optimizer"], any_route)
    apply = any_route.stepper(optimizer, variables, traced=dtype == "float32")

    def step(gradients):
        apply(as_tensors(gradients, dtype))
        return values_of(variables)

    worst = case.error_of(step, lambda rate: setattr(optimizer, "learning_rate", rate))
    assert worst <= (1e-6 if dtype == case.meta["dtype"] == "float64" else 5e-6)


@pytest.mark.parametrize("path", [p for p in CASES if "sgd" not in p.stem], ids=lambda p: p.stem)
def test_the_oracle_reproduces_the_record(path):
    case = Case(path)
    spec, outer = case.meta["optimizer"], {}
    if spec["class"] == "Lookahead":
        outer = {"sync_period": 6, **spec["kwargs"]}
        spec = outer.pop("optimizer")
    oracle = Oracle(spec["class"], case.initial, case.paths, **outer, **spec["kwargs"])
    worst = case.error_of(
        lambda gradients: list(oracle.step(gradients)),
        lambda rate: oracle.options.update(learning_rate=rate),
    )
    assert worst <= (1e-12 if case.meta["dtype"] == "float64" else 5e-6)
