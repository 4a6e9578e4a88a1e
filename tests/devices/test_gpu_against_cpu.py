"""The GPU's ops against the CPU's kernels on bare arrays, which other tests hold to the oracle.

test_gpu.py runs these on the emulator and on a GPU.
"""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from comparison import random_values
from routes import EMULATOR
from support import described
from tf_fused_optimizers._library import library

pytestmark = [pytest.mark.gpu_only, pytest.mark.emulator, pytest.mark.gpu]

SPECS = library.native.rules
ROWWISE = [op for op in SPECS if any(slot["second_moment"] for slot in SPECS[op]["slots"])]
# Rows for a thread, a part of a warp, several warps and a block, and rows that a block reads twice.
SHAPES = [(300, 1), (70, 3), (67, 64), (9, 130), (5, 260), (3, 2052), (4, 3, 7), (0, 4), (3, 0)]
UNMARKED = (5, 260)
FORMS = [("dense", False), *itertools.product(["ids", "bags", "weighted", "marks"], [False, True])]
# The dtypes of the weights and the gradient, and whether state and weights are rounded at random.
FORMATS = [
    ("float32", "float32", False, False),
    ("bfloat16", "bfloat16", True, True),
    ("float16", "float32", False, True),
    ("float64", "float64", False, False),
    ("float32", "float32", True, False),
    ("bfloat16", "float32", False, False),
    ("float16", "float16", True, False),
]


def listed(variables, convert):
    return {name: [convert(own[name]) for own in variables] for name in variables[0]}


def draw_gradient(rng, form, shape, dtype, count=90):
    if form == "dense":
        return {"grad": random_values(rng, shape, dtype)}
    if form == "marks":  # With rows that must not be read, and one table that has no mark.
        share = 0 if shape == UNMARKED else 0.6
        grad, marks = random_values(rng, shape, dtype), rng.random(shape[0]) < share
        grad[~marks] = np.nan
        return {"grad": grad, "indices": marks}
    ids = rng.zipf(1.5, count if shape[0] else 0) % max(shape[0], 1)
    if form == "ids":
        return {"grad": random_values(rng, (len(ids), *shape[1:]), dtype), "indices": ids}
    pooled = {"grad": random_values(rng, (3, *shape[1:]), dtype), "indices": ids}
    pooled["bags"] = rng.integers(0, 3, len(ids))
    return pooled | ({"bag_weights": rng.integers(-2, 3, len(ids)) / 2} if form != "bags" else {})


def draw_state(rng, op, shape, dtype, left_out, rowwise=False, bfloat16_state=False, **_):
    state, wide = {"var": random_values(rng, shape, dtype)}, dtype.replace("bfloat16", "float16")
    shapes = {"matrix row": shape[:-1], "matrix column": shape[:-2] + shape[-1:]}
    for slot in SPECS[op]["slots"]:
        own = shape[:1] if rowwise and slot["second_moment"] else shapes.get(slot["extent"])
        narrow = bfloat16_state and own is None
        if slot["name"] not in left_out:
            stored = "bfloat16" if narrow else np.promote_types(wide, "float32").name
            state[slot["name"]] = abs(random_values(rng, shape if own is None else own, stored))
    return state


def scalars_for(op, count):
    """Each variable has its own rate and decay. Ftrl's power is a root, which both round alike."""
    scalars = {"step": 9, "skip": False, "clip_value": 4.0, "grad_scale": [0.5] * count}
    scalars.update(learning_rate=(np.arange(count) + 1) / 70, weight_decay=np.arange(count) % 2 / 8)
    for name, (_, low, high, _) in SPECS[op]["hyperparameters"].items():
        scalars[name] = next(x for x in (0.75, -0.5, 4.5) if low < x < high)
    return {name: np.array(value) for name, value in scalars.items()}


def on_the_gpu(op, states, gradients, scalars, lazy, attributes):
    variables = [{name: tf.Variable(x) for name, x in state.items()} for state in states]
    inputs = {slot["name"]: [] for slot in SPECS[op]["slots"]}
    inputs |= listed(variables, lambda variable: variable.handle)
    name = f"ResourceApply{op}"
    if "indices" in gradients[0]:
        name = f"ResourceSparseApply{op}"
        inputs.update(lazy=lazy, order=[], bags=[], bag_weights=[])
    inputs |= listed(gradients, tf.constant)
    getattr(library.ops, name)(**inputs, **scalars, **attributes)
    return [{name: x.numpy() for name, x in state.items()} for state in variables]


def on_the_cpu(op, states, gradients, scalars, lazy, attributes):
    states = [{name: x.copy() for name, x in state.items()} for state in states]
    arrays = [described(s | g) for s, g in zip(states, gradients, strict=True)]
    options = SPECS[op]["options"] | attributes
    library.native.apply(op, arrays, described(scalars), options, lazy)(library.native.Threads(1))
    return states


def assert_alike(actual, expected, case):
    """A sum in another order can tip a few roundings to 16 bits, but other noise would tip many."""
    for name in expected[0]:
        limits = ml_dtypes.finfo(expected[0][name].dtype)
        got, wanted = (
            np.concatenate([state[name].ravel() for state in states]).astype(np.float64)
            for states in (actual, expected)
        )
        assert np.isfinite(wanted).all(), (case, name)
        error = 1e-12 if limits.bits == 64 else 4e-6
        rtol = float(limits.eps) if limits.bits == 16 else error
        np.testing.assert_allclose(got, wanted, rtol, error, err_msg=f"{case}, {name}")
        assert limits.bits > 16 or np.mean(got == wanted) > 0.99, (case, name)


def compare(op, form, lazy, formats, left_out=(), shapes=SHAPES, count=90, **attributes):
    dtype, gradient_dtype, attributes["bfloat16_state"], attributes["stochastic_rounding"] = formats
    rng = np.random.default_rng(0)
    states = [draw_state(rng, op, shape, dtype, left_out, **attributes) for shape in shapes]
    gradients = [draw_gradient(rng, form, shape, gradient_dtype, count) for shape in shapes]
    arguments = (op, states, gradients, scalars_for(op, len(shapes)), lazy, attributes)
    actual = on_the_gpu(*arguments)
    assert_alike(actual, on_the_cpu(*arguments), (form, lazy, formats))
    assert any(np.any(a["var"] != b["var"]) for a, b in zip(actual, states, strict=True))


def in_turn(turn):
    """Each form and each format at least once. The pairs change from test to test."""
    formats = itertools.islice(itertools.cycle(FORMATS), turn, None)
    return [(*FORMS[0], FORMATS[1]), *((*form, next(formats)) for form in FORMS)]


@pytest.mark.parametrize("op", [op for op in SPECS if op != "Adafactor"])
def test_every_form_and_format(op):
    for i, case in enumerate(in_turn(list(SPECS).index(op))):
        compare(op, *case, left_out=["vhat", "velocity"] if i % 2 else [])


@pytest.mark.parametrize("op", ROWWISE)
def test_the_row_stage(op):
    for i, case in enumerate(in_turn(ROWWISE.index(op))):
        compare(op, *case, left_out=["vhat"] if i % 2 else [], rowwise=True)


@pytest.mark.parametrize(
    ("left_out", "turn"), [(["v"], 1), (["v", "m"], 2), (["row", "column"], 9)], ids=str
)
def test_adafactor(left_out, turn):
    for case in in_turn(turn):
        compare("Adafactor", *case, left_out=left_out, shapes=SHAPES[:-2])


def test_hot_ids_in_bags_whose_windows_are_longer():
    shapes = [(3, 8), (2, 132), (2, 520)]
    compare("SGDW", "weighted", True, FORMATS[0], shapes=shapes, count=5000)


def test_the_norms_of_every_form():
    rng = np.random.default_rng(0)
    for (form, _), dtype in zip(FORMS[::2], itertools.cycle(["bfloat16", "float32", "float64"])):
        gradients = [draw_gradient(rng, form, shape, dtype) for shape in SHAPES]
        tables = [{"var": np.empty(shape)} for shape in SHAPES]
        arrays = [described(g | t) for g, t in zip(gradients, tables, strict=True)]
        wanted = np.empty(len(SHAPES))
        call = library.native.squared_norms(arrays, described({"": wanted})[""])
        call(library.native.Threads(1))
        inputs = {"indices": [], "bags": [], "bag_weights": [], **listed(gradients, tf.constant)}
        np.testing.assert_allclose(library.ops.TfoSquaredNorms(**inputs)[0], wanted, 1e-6)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_sync_of_marked_rows_has_the_cpus_noise(dtype):
    rng, shapes = np.random.default_rng(0), [(40, 8), (9, 33)]
    scalars = {"step": 4, "sync_period": 2, "slow_step_size": 0.3, "skip": False}
    scalars = {name: np.array(value) for name, value in scalars.items()}
    for by_rows in (False, True):
        states = [
            {"var": random_values(rng, shape, dtype), "slow": rng.normal(size=shape).astype("f")}
            | ({"touched": rng.random(shape[0]) < 0.7} if by_rows else {})
            for shape in shapes
        ]
        variables = [{name: tf.Variable(x.copy()) for name, x in s.items()} for s in states]
        inputs = {"touched": [], **listed(variables, lambda variable: variable.handle)}
        library.ops.ResourceLookaheadSync(**inputs, **scalars, stochastic_rounding=True)
        arrays, options = list(map(described, states)), {"stochastic_rounding": True}
        call = library.native.lookahead(True, arrays, described(scalars), options)
        call(library.native.Threads(1))
        for got, wanted in zip(variables, states, strict=True):
            assert all(got[name].numpy().tobytes() == wanted[name].tobytes() for name in wanted)


def test_a_bag_out_of_range_is_skipped_with_its_index():
    rng = np.random.default_rng(0)
    states = [draw_state(rng, "AdamW", (6, 4), "float32", ["vhat"]) for _ in range(2)]
    # Enough bad ones to fill a window. The second gradient has no bag at all.
    ids, bags = np.array([1, 2, 1] + [3] * 60), np.array([0, 1, 1] + [-1, 2, 2**32] * 20)
    grads = [random_values(rng, (rows, 4), "float32") for rows in (2, 0)]
    given = [{"grad": grad, "indices": ids, "bags": bags} for grad in grads]
    kept = [
        {"grad": grad, "indices": ids[:count], "bags": bags[:count]}
        for grad, count in zip(grads, (3, 0), strict=True)
    ]
    others = (scalars_for("AdamW", 2), True, {})
    actual = on_the_gpu("AdamW", states, given, *others)
    assert_alike(actual, on_the_cpu("AdamW", states, kept, *others), "bad bags")


def test_one_bad_rate_of_many_writes_nothing():
    rng, count = np.random.default_rng(0), 300
    states = [draw_state(rng, "SGDW", (2,), "float32", ["velocity"]) for _ in range(count)]
    scalars = scalars_for("SGDW", count)
    arguments = ("SGDW", states, [{"grad": np.ones(2, "f")}] * count, scalars, False, {})
    assert_alike(on_the_gpu(*arguments), on_the_cpu(*arguments), "good rates")
    scalars["learning_rate"][-1] = math.nan
    assert_alike(on_the_gpu(*arguments), states, "a bad rate")


def scratch_bytes(call):
    scratch = []

    def allocate(size):
        scratch.append(np.empty(size, np.uint8))
        return scratch[-1].ctypes.data

    call(0, allocate)
    return sum(map(len, scratch))


@pytest.mark.emulator_only
@pytest.mark.parametrize(
    ("form", "shape", "most_bytes"),
    [("weighted", (2000, 512), 72 * 2000 + 8 * 3 * 512), ("marks", (20_000, 4), 1000)],
)
def test_scratch_grows_with_neither_the_ids_rows_nor_the_table(form, shape, most_bytes):
    rng = np.random.default_rng(0)
    arrays = draw_state(rng, "AdagradW", shape, "float32", [], rowwise=True)
    arrays |= draw_gradient(rng, form, shape, "float32", count=2000)
    scalars, norms = scalars_for("AdagradW", 1), {"": np.empty(1)}
    variables, options = [described(arrays)], {"rowwise": True}
    update = EMULATOR.module.apply("AdagradW", variables, described(scalars), options, True)
    assert scratch_bytes(update) < most_bytes
    measure = EMULATOR.module.squared_norms(variables, described(norms)[""])
    assert scratch_bytes(measure) < most_bytes
