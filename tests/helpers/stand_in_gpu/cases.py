"""The classes and features to run, with what each may launch, copy and wait for.

docs/gpu.md states the same counts and exceptions.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import keras
import records
import tensorflow as tf
import tf_fused_optimizers as tfo
import tf_keras

# Our own launches in one call of an op, with each kind of gradient.
LAUNCHES = {
    **{name: record.launches for name, record in records.RULES.items()},
    "norms": {"dense": 3, "sparse": 6, "lazy": 6},
    "Lookahead": {"dense": 6, "sparse": 6, "lazy": 6},
    # Adding a micro-batch, marking its rows, and clearing the sums.
    "sums": {"dense": 6, "sparse": 7, "lazy": 9},
    "catch-up": {"dense": 2, "sparse": 0, "lazy": 2},
    # Under XLA, that of the micro-batches: see `XLA_LAUNCHES`.
    "count": {"dense": 1, "sparse": 0, "lazy": 0},
    # Of the table and the matrix, if they share their memory with another tensor.
    "copies": {"dense": 2, "sparse": 0, "lazy": 0},
}
# Under XLA, the writes follow the checks by way of a copy of the step count on the device.
XLA_LAUNCHES = 1
# CUB's own, for as many ids as these tests list. A step sorts once, and each op scans.
CUB_LAUNCHES = {"sort": 8, "scan": 2}

RULES = {
    **{name: [name] for name in records.RULES},
    "AdamW": ["Adam"],
    "Ranger": ["RectifiedAdam", "Lookahead"],
}


@dataclasses.dataclass
class Feature:
    arguments: dict = dataclasses.field(default_factory=dict)
    wrap: Callable = lambda optimizer: optimizer
    # The rows of `LAUNCHES` that it adds.
    ops: tuple[str, ...] = ()
    # The most flags and counts that the host may read back in a step.
    reads: int = 0
    # The times that one of two mirrored GPUs may wait for the other, beyond the all-reduce.
    handoffs: int = 0
    rule: str = "Adam"
    legacy: bool = False
    dtype: str = "float32"
    ids: str = "int64"
    # Enough ids for every level of the sum of repeats, and for CUB's sort of several blocks.
    listed: int = 10_000
    constraint: Callable | None = None
    # Small variables beside the table and the matrix. Many of them have their state packed.
    small_variables: int = 0
    # Whether the table has a rule of its own, and so its own calls whatever its gradient.
    split: bool = False
    # Whether a sparse gradient comes from `embedding_bag`.
    pooled: bool = False

    def make(self, mode):
        rule = records.legacy_class(self.rule) if self.legacy else getattr(tfo, self.rule)
        arguments = {"lazy": mode == "lazy", "fused": True, "stochastic_rounding": False}
        arguments |= self.arguments
        if self.rule == "AdaBound":  # It would read the rate back, and get a made-up number.
            arguments["base_learning_rate"] = 1e-3
        return self.wrap(rule(**arguments))


def schedule(keras):
    return keras.optimizers.schedules.ExponentialDecay(1e-3, 10, 0.9)


def twice_wrapped(rule):
    """The outer one works as it does around an optimizer that is not ours."""
    return tfo.Lookahead(tfo.Lookahead(rule), fused=True)


def with_another_rule(rule):
    multi = tfo.MultiOptimizer(tfo.Adam(fused=True), {"table": rule}, global_clipnorm=1.0)
    return tfo.LossScaleOptimizer(multi)


# For a step that checks and sorts with stock ops. TensorFlow orders the replicas' checks, and XLA
# takes long to compile a large sort.
Stock = functools.partial(Feature, handoffs=1, listed=50)
NORMS = ("norms",)
ROWWISE = {"rowwise": True, "global_clipnorm": 1.0}
NARROW = {
    "state_dtype": "bfloat16",
    "stochastic_rounding": True,
    "learning_rate_multipliers": {"table": 0.5, "small_1": 2.0},
}
SCALED = {"wrap": tfo.LossScaleOptimizer, "ops": NORMS}
ACCUMULATED = {"gradient_accumulation_steps": 2}
AVERAGED = {"use_ema": True}
CATCH_UP = ("catch-up",)
FEATURES = {
    **{rule: Feature(rule=rule) for rule in RULES},
    **{f"legacy {rule}": Feature(rule=rule, legacy=True) for rule in records.OPTIMIZERS},
    "weight decay": Feature({"weight_decay": 0.1, "exclude_from_weight_decay": ["table"]}),
    "amsgrad": Feature({"amsgrad": True, "total_steps": 9}, rule="RectifiedAdam"),
    "unfactored": Feature({"factored": False, "beta_1": 0.9}, rule="Adafactor"),
    "schedule": Feature({"learning_rate": schedule(keras)}),
    "clipvalue": Feature({"clipvalue": 1.0, "loss_scale_factor": 8.0}),
    "clipnorm": Feature({"clipnorm": 1.0}, ops=NORMS, rule="Adafactor"),
    "global_clipnorm": Feature({"global_clipnorm": 1.0}, ops=NORMS, rule="LAMB"),
    "loss scale": Feature(**SCALED, dtype="float16"),
    "scaled and clipped Ranger": Feature({"global_clipnorm": 1.0}, **SCALED, rule="Ranger"),
    "Lookahead": Feature(wrap=tfo.Lookahead, ops=("Lookahead",), rule="LAMB", dtype="bfloat16"),
    "MultiOptimizer": Feature(wrap=with_another_rule, ops=NORMS, split=True),
    "row-wise bags": Feature(ROWWISE, ops=NORMS, rule="Adagrad", pooled=True),
    "all bfloat16": Feature(NARROW, rule="Ranger", dtype="bfloat16", small_variables=40),
    "float64": Feature(dtype="float64", rule="AdaBound"),
    "int32 ids": Feature({"clipnorm": 1.0}, ops=NORMS, rule="Ranger", ids="int32"),
    "packed state": Feature(rule="Ranger", small_variables=40),
    "constraint": Feature(constraint=tf.nn.relu),
    "use_ema": Feature(AVERAGED, ops=CATCH_UP),
    "overwrite": Feature(
        {**AVERAGED, "ema_overwrite_frequency": 3}, ops=("copies", *CATCH_UP * 2), reads=1
    ),
    "scaled use_ema": Feature(
        AVERAGED, tfo.LossScaleOptimizer, ops=NORMS + CATCH_UP, constraint=tf.nn.relu, reads=1
    ),
    "accumulation": Stock(ACCUMULATED, ops=("count", "sums"), dtype="bfloat16", reads=1),
    "Lookahead twice": Feature(wrap=twice_wrapped, ops=("Lookahead",) * 2, handoffs=3),
    "portable": Stock({"fused": False, "global_clipnorm": 1.0}, rule="LAMB"),
    "portable Ranger": Stock({"fused": False}, rule="Ranger", reads=4),
    "legacy schedule": Feature({"learning_rate": schedule(tf_keras), "decay": 0.1}, legacy=True),
    "legacy clipping": Stock({"clipnorm": 1.0, "clipvalue": 1.0}, ops=NORMS, legacy=True),
}


class Case(NamedTuple):
    name: str
    mode: str
    compiled: bool = False

    def __str__(self):
        return f"{self.name}-{self.mode}{'-xla' if self.compiled else ''}"

    @property
    def feature(self):
        return FEATURES[self.name]

    def most_launches(self):
        """Ours and CUB's on one GPU. A sparse table and the other variables take a call each."""
        if self.feature.arguments.get("fused") is False:
            return 0, 0
        ops = [*RULES[self.feature.rule], *self.feature.ops]
        calls = ["dense", self.mode] if self.feature.split else {"dense", self.mode}
        ours = sum(LAUNCHES[op][mode] for op in ops for mode in calls)
        cub = CUB_LAUNCHES["sort"] + CUB_LAUNCHES["scan"] * (1 + ops.count("norms"))
        counts = (2 if self.feature.split else 1) if self.compiled else 0
        return ours + XLA_LAUNCHES * counts, 0 if self.mode == "dense" else cub
