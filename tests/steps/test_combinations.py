"""Random combinations of the features against the oracle, with one bad input on the way."""

import dataclasses
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from comparison import assert_state
from oracle import Oracle, Training
from records import REPRESENTATIVES, RULES, own_setting, taking
from support import assert_close, assert_same_bits, normal, values_of
from tf_fused_optimizers._engine import packing

# A table with sparse gradients and two dense variables, which make three groups.
SHAPES, DTYPES = [(7, 3), (4, 2), (3,)], ["float32", "float32", "float64"]
STEPS, RATE, DECAY = 8, 0.125, 0.25
WRAPPERS = {
    "Lookahead": lambda inner: tfo.Lookahead(inner, sync_period=2),
    "ours": lambda inner: tfo.LossScaleOptimizer(inner, 8.0, dynamic_growth_steps=3),
    "Keras's": lambda inner: keras.optimizers.LossScaleOptimizer(inner, 8.0, 3),
}
STACKS = [
    [],
    ["Lookahead"],
    ["ours"],
    ["Lookahead", "ours"],
    ["ours", "Lookahead"],
    ["Lookahead", "Keras's"],
]
BAD_SETTINGS = {
    "learning_rate": np.nan,
    **dict.fromkeys(["beta_1", "momentum"], 1.5),
    **dict.fromkeys(["weight_decay", "epsilon", "beta"], -1.0),
}


@dataclasses.dataclass
class Case:
    name: str
    options: dict
    features: dict
    # From the inside out.
    wrappers: list
    constrained: list
    packed: bool
    traced: bool
    fault: str
    faulty_step: int
    # A pattern, whose variables get an equal rule of their own in a MultiOptimizer.
    split: str | None = None


def draw(seed, name=None):
    choice = random.Random(seed).choice
    wrappers = choice(STACKS)
    options = choice([{}, {"clipnorm": 1.0}, {"global_clipnorm": 2.0}, {"clipvalue": 0.5}])
    features = {"gradient_accumulation_steps": choice([None, None, 2, 3])}
    if choice([False, True]):
        features.update(use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=choice([None, 3]))
    if name is None:
        name = choice([rule for rule in RULES if rule in REPRESENTATIVES])
    else:
        options["learning_rate_multipliers"] = {"w0": 0.5, "w2": 2.0}
        options |= {"rowwise": True} if name in taking("rowwise") else {}
    faults = ["index", "shape", "learning_rate", RULES[name].setting, "weight_decay"]
    if "ours" in wrappers or "Keras's" in wrappers:
        faults.append("overflow")
    return Case(
        name=name,
        options={"lazy": choice([False, True]), **options},
        features=features,
        wrappers=wrappers,
        constrained=choice([[], [0], [1], [0, 2]]),
        packed=choice([False, True]),
        traced=choice([False, True]),
        fault=choice(faults),
        faulty_step=choice(range(STEPS)),
    )


class Run:
    def __init__(self, route, case):
        def constraint(i):
            return (lambda w: tf.maximum(w, -0.5)) if i in case.constrained else None

        self.variables = [
            tf.Variable(start.astype(dtype), constraint=constraint(i), name=f"w{i}")
            for i, (start, dtype) in enumerate(zip(normal(SHAPES), DTYPES, strict=True))
        ]
        # Only the setting that will go wrong is a variable.
        settings = {"learning_rate": RATE, "weight_decay": DECAY, **own_setting(case.name)}
        if case.fault in settings:
            self.setting = settings[case.fault] = tf.Variable(settings[case.fault])
        if case.fault == "learning_rate":
            settings["learning_rate"] = self.setting.read_value
        if case.split is None:
            self.rule = route.make(case.name, **settings, **case.options, **case.features)
        else:
            options = {**case.options, **case.features}
            limit, lazy = options.pop("global_clipnorm", None), options.pop("lazy")
            # Only the second rule has the setting that will go wrong.
            sound = {"learning_rate": RATE, "weight_decay": DECAY, **own_setting(case.name)}
            has_table = case.split == "w0"
            first = route.make(case.name, **sound, **options, lazy=lazy and not has_table)
            second = route.make(case.name, **settings, **options, lazy=lazy and has_table)
            self.rule = tfo.MultiOptimizer(first, {case.split: second}, limit)
        self.optimizer = self.ours = self.rule
        for wrapper in case.wrappers:
            self.optimizer = WRAPPERS[wrapper](self.optimizer)
            self.ours = self.ours if wrapper == "Keras's" else self.optimizer
        self.optimizer.build(self.variables)
        if case.traced:
            shapes = [[None, 3], [None], [None, None], [3]]
            dtypes = ["float32", "int64", *DTYPES[1:]]
            specs = list(map(tf.TensorSpec, shapes, dtypes))
            self.step = tf.function(self.step, input_signature=specs, autograph=False)

    def step(self, rows, ids, matrix, vector):
        scale = self.optimizer.scale_loss(tf.constant(1.0))
        table = tf.IndexedSlices(rows * scale, tf.convert_to_tensor(ids), tf.constant(SHAPES[0]))
        gradients = [table, matrix * scale, vector * tf.cast(scale, tf.float64)]
        self.optimizer.apply(gradients, self.variables)

    def fail(self, fault, rows, ids, matrix, vector):
        """Makes a step with that fault, which must leave all as it was."""
        if fault == "overflow":  # Only the loss scale may change.
            watched = self.variables + self.rule.variables
            before, scale = values_of(watched), self.optimizer.scale_loss(1.0)
            self.step(rows, ids, matrix * np.float32("inf"), vector)
            assert self.optimizer.scale_loss(1.0) == scale / 2
        else:
            watched = self.variables + self.ours.variables
            before = values_of(watched)
            if fault in BAD_SETTINGS:
                good = self.setting.numpy()
                self.setting.assign(BAD_SETTINGS[fault])
            ids = [*ids[:-1], 7] if fault == "index" else ids
            matrix = matrix.T if fault == "shape" else matrix
            with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=f"(?i){fault}"):
                self.step(rows, ids, matrix, vector)
            if fault in BAD_SETTINGS:
                self.setting.assign(good)
        assert_same_bits(watched, before)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("seed", "name"), [*((seed, None) for seed in range(25)), *enumerate(RULES, 25)]
)
@pytest.mark.quick_cases(8)
def test_features_combine_and_a_bad_input_changes_nothing(route, monkeypatch, seed, name):
    case = draw(2 * seed + route.fused, name)
    run, oracle = follow_the_oracle(route, monkeypatch, case, seed)
    assert_state(run.rule, oracle)


@pytest.mark.cpu_only
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.quick_cases(3)
def test_equal_rules_in_a_multi_optimizer_are_as_one(route, monkeypatch, seed):
    case = dataclasses.replace(draw(100 + 2 * seed + route.fused), split=f"w{seed % 3}")
    follow_the_oracle(route, monkeypatch, case, seed)


def follow_the_oracle(route, monkeypatch, case, seed):
    print(case)
    if case.packed:
        monkeypatch.setattr(packing, "MIN_PARTS", 1)
    oracle = Oracle(
        case.name,
        normal(SHAPES),
        sync_period=2 if "Lookahead" in case.wrappers else None,
        learning_rate=RATE,
        weight_decay=DECAY,
        **own_setting(case.name),
        **case.options,
    )
    constraints = dict.fromkeys(case.constrained, lambda w: np.maximum(w, -0.5))
    training, run = Training(oracle, constraints, **case.features), Run(route, case)
    rng = np.random.default_rng(seed)
    for step in range(STEPS):
        ids = rng.integers(0, 7, rng.integers(1, 5)).tolist()
        rows, matrix, vector = normal([(len(ids), 3), *SHAPES[1:]], 100 * seed + step)
        inputs = rows, ids, matrix, vector.astype(np.float64)
        if step == case.faulty_step:
            run.fail(case.fault, *inputs)
        run.step(*inputs)
        training.step([(rows, ids), matrix, vector])
        assert_close(run.variables, oracle.weights)
    assert int(run.optimizer.iterations) == oracle.t
    run.optimizer.finalize_variable_values(run.variables)
    assert_close(run.variables, training.final_weights())
    return run, oracle
