"""Whatever the ops are given, they name the fault and write nothing, or they compute the rule."""

import math
import re

import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from comparison import random_values
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Oracle
from processes import run_python
from records import RULES
from routes import FUSED, UPDATE_OPS
from support import as_tensors, assert_close, assert_same_bits, normal, values_of, variables_of
from tf_fused_optimizers._library import library

NAME_OF_OP = {record.op: name for name, record in RULES.items()}
HANDLES = {"var", "slow", "touched", *(slot for rule in RULES.values() for slot in rule.slots)}
# Everything else that is a float must be finite.
MAY_BE_INFINITE = {"clip_value", "clipping_threshold"}
ERRORS = (tf.errors.InvalidArgumentError, tf.errors.FailedPreconditionError, ValueError, TypeError)

any_shape = st.lists(st.integers(0, 4), max_size=4).map(tuple)
table_shape = st.lists(st.integers(0, 4), min_size=2, max_size=4).map(tuple)


def zeros(shape, dtype):
    return tf.Variable(tf.zeros(shape, dtype))


def valid_call(op, shapes, dtype, rng, lazy):
    """Returns the arguments, with variables in place of handles, and the weights to expect."""
    start = [random_values(rng, shape, dtype) for shape in shapes]
    arguments = {
        "var": [tf.Variable(w) for w in start],
        "paths": [f"p{i}" for i in range(len(shapes))],
    }
    arguments.update(step=1, skip=False)
    if op == "ResourceLookaheadSync":
        arguments.update(
            slow=[zeros(shape, dtype) for shape in shapes], sync_period=1, slow_step_size=0.25
        )
        arguments["touched"] = [tf.Variable(tf.ones(shape[:1], tf.bool)) for shape in shapes]
        return arguments, [w / 4 for w in start]

    name = NAME_OF_OP[op.rpartition("Apply")[2]]
    slots, hyperparameters = RULES[name].slots, RULES[name].hyperparameters
    for slot in slots:
        axis = {"row": -1, "column": -2}.get(slot)
        arguments[slot] = [
            zeros(shape if axis is None else np.delete(shape, axis), dtype) for shape in shapes
        ]
    if name == "Adafactor":
        arguments.update(v=[], beta_2=0.0)
    gradients = [random_values(rng, shape, dtype) for shape in shapes]
    if "Sparse" in op:
        ids = [rng.integers(0, max(shape[0], 1), 3 if shape[0] else 0) for shape in shapes]
        gradients = [
            (random_values(rng, (len(i), *s[1:]), dtype), i)
            for i, s in zip(ids, shapes, strict=True)
        ]
        arguments.update(indices=[tf.constant(i) for i in ids], lazy=lazy)
    arguments["grad"] = [tf.constant(g[0] if "Sparse" in op else g) for g in gradients]
    arguments.update(hyperparameters, learning_rate=0.125, clip_value=math.inf)
    arguments.update(weight_decay=[0.25] * len(shapes), grad_scale=[1.0] * len(shapes))
    if "accumulator" in slots:
        hyperparameters = {**hyperparameters, "initial_accumulator_value": 0}
    oracle = Oracle(
        name, start, learning_rate=0.125, weight_decay=0.25, lazy=lazy, **hyperparameters
    )
    return arguments, oracle.step(gradients)


class Faults:
    """Each method spoils a valid call, and returns a pattern that the error must hold."""

    def __init__(self, draw, arguments):
        self.draw, self.arguments = draw, arguments
        self.i = draw(st.integers(0, len(arguments["var"]) - 1))

    def _name(self, names):
        return self.draw(
            st.sampled_from(sorted(n for n in names if self.arguments.get(n) not in (None, [])))
        )

    def _like(self, name, shape, dtype):
        self.arguments[name][self.i] = (
            zeros(shape, dtype) if name in HANDLES else tf.zeros(shape, dtype)
        )

    def shape(self):
        name = self._name((HANDLES - {"var"}) | {"grad", "indices"})
        old = self.arguments[name][self.i]
        self._like(name, self.draw(any_shape.filter(lambda shape: old.shape != shape)), old.dtype)
        return f"'p{self.i}'"

    def weight_rank(self):
        old = self.arguments["var"][self.i]
        self._like(
            "var", self.draw(any_shape.filter(lambda s: len(s) != old.shape.rank)), old.dtype
        )
        return f"'p{self.i}'"

    def dtype(self):
        name = self._name(HANDLES | {"grad", "indices"})
        others = (
            [tf.int8, tf.complex64, tf.string]
            if name == "var"
            else [tf.int8, tf.float16, tf.string]
        )
        self._like(name, self.arguments[name][self.i].shape, self.draw(st.sampled_from(others)))
        return "(?i)type|tensor"

    def list_length(self):
        name = self._name(
            (HANDLES - {"var"}) | {"grad", "indices", "paths", "weight_decay", "grad_scale"}
        )
        self.arguments[name] = self.arguments[name] * 2
        return name

    def scalar_rank(self):
        name = self._name(n for n, x in self.arguments.items() if n != "lazy" and np.isscalar(x))
        valid = [(), (len(self.arguments["var"]),)] if name == "learning_rate" else [()]
        shape = self.draw(any_shape.filter(lambda shape: tuple(shape) not in valid))
        self.arguments[name] = np.full(shape, self.arguments[name])
        return name

    def not_finite(self):
        name = self._name(
            n for n, x in self.arguments.items() if isinstance(x, float) or n == "weight_decay"
        )
        too_large = [] if name in MAY_BE_INFINITE else [math.inf]
        value = self.draw(st.sampled_from([math.nan, -math.inf, *too_large]))
        self.arguments[name] = (
            [value] * len(self.arguments["var"]) if name == "weight_decay" else value
        )
        return name

    def count(self):
        name = self._name({"step", "sync_period"})
        self.arguments[name] = self.draw(st.sampled_from([0, -1, -(2**63)]))
        return name

    def alias(self):
        name = self._name(HANDLES - {"var", "row", "column", "touched"})
        self.arguments[name][self.i] = self.arguments["var"][self.i]
        return "listed twice"

    def no_value(self):
        name = self._name(HANDLES)
        old = self.arguments[name][self.i]
        self.arguments[name][self.i] = self.draw(
            st.sampled_from(
                [
                    lambda: tf.raw_ops.VarHandleOp(
                        dtype=old.dtype, shape=old.shape, shared_name="none"
                    ),
                    lambda: tf.raw_ops.AnonymousMutableHashTable(
                        key_dtype=tf.int64, value_dtype=tf.int64
                    ),
                    lambda: tf.stack([old.handle])[:0],
                ]
            )
        )()
        return f"'p{self.i}'|Empty resource handle"  # A function's caller sees that one first.

    def offsets(self):
        slots = sum(len(self.arguments.get(name, [])) for name in HANDLES - {"var"})
        offset = self.draw(st.sampled_from([-2, 10**6, 2**63 - 1]))
        self.arguments["state_offsets"] = [offset] * self.draw(st.sampled_from([slots, slots + 1]))
        return "offset"

    def index(self):
        w = self.arguments["var"][self.i]
        bad = self.draw(st.sampled_from([-1, w.shape[0], 2**32, -(2**63), 2**63 - 1]))
        self.arguments["indices"][self.i] = tf.constant([bad], tf.int64)
        self.arguments["grad"][self.i] = tf.ones([1, *w.shape[1:]], w.dtype)
        return f"Index {bad} is out of range for variable 'p{self.i}'"


FAULTS = [name for name in vars(Faults) if not name.startswith("_")]


@pytest.mark.cpu_only
@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("op", UPDATE_OPS)
@settings(max_examples=8 * settings().max_examples)
@given(
    data=st.data(),
    shapes=st.lists(table_shape, min_size=1, max_size=3),
    dtype=st.sampled_from(["float32", "float64"]),
    lazy=st.booleans(),
)
def test_an_op_names_the_fault_or_computes_the_rule(op, data, shapes, dtype, lazy):
    arguments, wanted = valid_call(op, shapes, dtype, np.random.default_rng(0), lazy)
    fault = data.draw(
        st.sampled_from([None, *(f for f in FAULTS if f != "index" or "Sparse" in op)])
    )
    pattern = fault and getattr(Faults(data.draw, arguments), fault)()
    state = [
        x for x in tf.nest.flatten(arguments) if isinstance(x, tf.Variable) and x.dtype != tf.string
    ]
    before = values_of(state)

    def call():
        handles = tf.nest.map_structure(
            lambda x: x.handle if isinstance(x, tf.Variable) else x, arguments
        )
        getattr(tfo.raw_ops, op)(**handles)

    # Traced, the shape function sees the fault first.
    run = tf.function(call, autograph=False) if data.draw(st.integers(0, 3)) == 0 else call
    if fault is None:
        run()
        assert_close(arguments["var"], wanted)
        return
    with pytest.raises(ERRORS) as caught:
        run()
    assert re.search(pattern, str(caught.value).split("Defined at")[-1]), caught.value
    assert_same_bits(state, before)


def test_too_many_variables_are_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="at most 65536 variables"):
        library.ops.TfoSquaredNorms(
            grad=[tf.zeros(0)] * (2**16 + 1), indices=[], bags=[], bag_weights=[]
        )


@pytest.mark.parametrize("name", RULES)
def test_a_variable_of_high_rank(name):
    shape = (2, 1) * 4 + (1,) * 22 + (2, 3)
    variables, oracle = (
        variables_of(normal([shape])),
        Oracle(name, normal([shape]), learning_rate=0.125),
    )
    with FUSED.taken():
        FUSED.make(name, 0.125).apply(as_tensors(normal([shape], 1)), variables)
    assert_close(variables, oracle.step(normal([shape], 1)))


@pytest.mark.slow
@pytest.mark.long
def test_memory_stays_flat_over_100_000_steps():
    output = run_python("""
        import os, support, tensorflow as tf, tf_fused_optimizers as tfo

        def megabytes():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6

        variables = support.variables_of(support.normal([(9, 4), (3, 4), (4,)]))
        rule = tfo.Adafactor(fused=True, lazy=True, global_clipnorm=1.0)
        optimizer = tfo.Lookahead(rule)
        optimizer.build(variables)
        rows, *dense = support.normal([(3, 4), (3, 4), (4,)], 1)
        gradients = support.as_tensors([(rows, [1, 8, 1]), *dense])

        @tf.function(autograph=False)
        def train():
            tf.while_loop(lambda i: i < 1000, lambda i: [optimizer.apply(gradients) or i + 1], [0])

        sizes = [(train(), megabytes())[1] for _ in range(110)]
        print(int(optimizer.iterations), sizes[-1] - sizes[9])
    """)
    steps, growth = map(float, output.split())
    # The least leak, one allocation of 32 bytes in each step, would be 3.2 MB.
    assert steps == 110_000 and growth < 2


@pytest.mark.cpu_only
@pytest.mark.parametrize("far", [-1, 2**59, 2**60, 2**63 - 1, -(2**63)])
def test_a_norm_sums_the_repeats_of_any_index(far):
    """It runs before the indices are checked. The sort packs only those that leave it room."""
    indices = tf.constant([far, 3, far, 0, 3], tf.int64)
    squares, _ = library.ops.TfoSquaredNorms(
        grad=[[1.0, 2.0, 3.0, 4.0, 5.0]], indices=[indices], bags=[], bag_weights=[]
    )
    assert squares.numpy().tolist() == [4**2 + 7**2 + 4**2]
