"""What is special to the GPU's kernels. test_gpu.py runs these on the emulator and on a GPU."""

import itertools
import math

import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from comparison import compare, random_values
from oracle import Oracle
from processes import run_python
from records import RULES
from routes import CUSTOM_CALL, EMULATOR, FUSED
from support import (
    as_tensors,
    assert_close,
    assert_same_bits,
    both_modes,
    described,
    normal,
    values_of,
    variables_of,
)

pytestmark = [pytest.mark.gpu_only, pytest.mark.emulator, pytest.mark.gpu]


@pytest.fixture(params=[FUSED, CUSTOM_CALL], ids=str)
def kernels(request):
    with request.param.taken() as taken:
        yield taken


@pytest.fixture
def fused():
    with FUSED.taken() as taken:
        yield taken


@both_modes
@pytest.mark.parametrize("name", RULES)
def test_an_index_out_of_range_is_skipped(name, lazy, kernels):
    initial, (values,) = normal([(6, 4), (6, 4)]), normal([(7, 4)], 1)
    ids = np.array([-1, 2, 6, 2, 2**32 + 1, -(2**63), 5])
    options = {"learning_rate": 0.125, "lazy": lazy, "global_clipnorm": 1.0}
    variables, oracle = variables_of(initial), Oracle(name, initial, sync_period=1, **options)
    optimizer = tfo.Lookahead(kernels.make(name, **options), sync_period=1)
    kernels.stepper(optimizer, variables)(as_tensors([(values, ids), (values[:1], ids[:1])]))
    good = [1, 3, 6]
    assert_close(variables, oracle.step([(values[good], ids[good]), (values[:0], ids[:0])]))


def test_bad_values_are_printed_a_few_times():
    output = run_python(
        """
        import routes, support, tensorflow as tf
        variables = support.variables_of([[1.0, 2.0]])
        optimizer = routes.FUSED.make("LAMB", lambda: tf.constant(float("inf")))
        for _ in range(20):
            optimizer.apply(support.as_tensors([([1.0, 1.0], [0, 7])]), variables)
        assert support.values_of(variables)[0].tolist() == [1, 2]
        """
    )
    assert output.count("index 7 is out of range for a variable with 2 rows") == 8
    assert output.count("`learning_rate` is inf") == 8


def lamb_arguments(size, **changes):
    return {
        "grad": [tf.constant(normal([(size,)], 1)[0])],
        **{"step": 1, "learning_rate": 0.1, "beta_1": 0.9, "beta_2": 0.999, "epsilon": 1e-6},
        **{"weight_decay": [0.0], "grad_scale": [1.0], "clip_value": math.inf, "skip": False},
        **changes,
    }


@pytest.mark.parametrize(
    "change",
    [
        {"step": 0},
        {"learning_rate": math.nan},
        {"beta_2": 1.0},
        {"epsilon": -1.0},
        {"weight_decay": [-1.0]},
        {"clip_value": 0.0},
    ],
    ids=str,
)
def test_a_scalar_out_of_range_writes_nothing(change):
    state = [tf.Variable(tf.ones(9)) for _ in range(3)]
    handles = {name: [v.handle] for name, v in zip(["var", "m", "v"], state, strict=True)}
    tfo.raw_ops.ResourceApplyLAMB(**handles, **lamb_arguments(9, **change))
    assert_same_bits(state, [np.ones(9, np.float32)] * 3)


@pytest.mark.parametrize(
    "change", [{"step": 0}, {"sync_period": 0}, {"slow_step_size": 2.0}, {"step": 3}]
)
def test_a_sync_that_is_invalid_or_not_due_writes_nothing(change):
    fast, slow = tf.Variable([1.0]), tf.Variable([3.0])
    arguments = {"var": [fast.handle], "slow": [slow.handle], "touched": [], "skip": False}
    arguments.update(step=4, sync_period=2, slow_step_size=0.5)
    tfo.raw_ops.ResourceLookaheadSync(**{**arguments, **change})
    assert_close([fast, slow], [[1], [3]], 0)
    tfo.raw_ops.ResourceLookaheadSync(**arguments)
    assert_close([fast, slow], [[2], [2]], 0)


def test_state_that_is_not_aligned():
    size = 4100
    w, pack = tf.Variable(normal([(size,)])[0]), tf.Variable(tf.zeros(2 * size + 3))
    tfo.raw_ops.ResourceApplyLAMB(
        var=[w.handle],
        m=[pack.handle],
        v=[pack.handle],
        state_offsets=[1, size + 2],
        **lamb_arguments(size),
    )
    oracle = Oracle("LAMB", normal([(size,)]), learning_rate=0.1)
    assert_close([w], oracle.step(normal([(size,)], 1)))
    assert not pack.numpy()[[0, size + 1, -1]].any()


@pytest.mark.parametrize(
    ("name", "count", "sparse"),
    [
        ("LAMB", 29, False),
        ("LAMB", 30, False),
        ("Adafactor", 257, True),
        ("RectifiedAdam", 1025, False),
    ],
)
def test_groups_around_the_size_of_an_upload(name, count, sparse, fused):
    shapes = [(i % 5, 1 + i % 4) for i in range(count)]
    options = {"learning_rate": 0.125, "lazy": sparse, "clipnorm": 2.0}
    tables = range(count) if sparse else []
    compare(fused, name, options, shapes, "float32", 0, tables, 2, steps=2, counts=[3])


@pytest.mark.parametrize(
    "shape", [(1025, 128), (4096 * 32 + 1, 17), (2, 32 * 4096 * 2 + 1), (300, 3, 3), (2, 1100, 132)]
)
def test_matrices_with_many_partial_sums(shape, fused):
    compare(fused, "Adafactor", {"learning_rate": 0.125}, [(3, 2), shape], "float32", 0, steps=2)


@pytest.mark.parametrize(("shape", "sparse"), [((2048 * 256 + 300, 1), [0]), ((5, 2049), [0])])
def test_syncs_of_more_rows_than_a_grid_and_of_wide_rows(shape, sparse, fused):
    options = {"learning_rate": 0.125, "lazy": True}
    compare(fused, "AdaBound", options, [shape], "float32", 0, sparse, 1, steps=2, counts=[20000])


@pytest.mark.parametrize("width", [1, 8])
def test_hot_ids_around_the_size_of_each_window(width, fused):
    repeats = [1, 15, 16, 17, 31, 255, 256, 257, 511, 4095, 4096, 4097, 8191, 3 * 4096 + 5]
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.repeat(np.arange(len(repeats)), repeats))
    values = random_values(rng, (len(ids), width), "float32")
    variables = variables_of([np.zeros((len(repeats), width))] * 2)
    # With these settings, the weights become minus the sums.
    optimizer = fused.make("RectifiedAdam", 1.0, beta_1=0.0, lazy=True)
    optimizer.apply(as_tensors([(values[:7], ids[:7]), (values, ids)]), variables)
    sums = np.zeros((len(repeats), width))
    np.add.at(sums, ids, values)
    assert_close(variables[1:], [-sums], 0)


@both_modes
@pytest.mark.parametrize("name", ["LAMB", "Adafactor"])
def test_every_run_gives_the_same_bits(name, lazy, fused):
    shapes = [(70, 260), (9000,), (500, 12)]
    *dense, values = normal(shapes, 1)
    gradients = as_tensors([*dense, (values, np.random.default_rng(0).zipf(1.3, 500) % 500)])
    results = set()
    for _ in range(4):
        variables = variables_of(normal(shapes))
        optimizer = fused.make(name, 0.1, lazy=lazy, global_clipnorm=1.0)
        optimizer.apply(gradients, variables)
        results.add(tuple(x.tobytes() for x in values_of(variables + optimizer.variables)))
    assert len(results) == 1


def unshared(shapes):
    """A variable may borrow NumPy's memory, and its first update would then launch a copy."""
    variables = variables_of(normal(shapes))
    for variable in variables:
        variable.assign(variable + 0)
    return variables


def launches(name, count, sparse):
    variables = unshared([(3, 4)] * count)
    gradient = (np.ones((2, 4)), [0, 2]) if sparse else np.ones((3, 4))
    optimizer = tfo.Lookahead(FUSED.make(name, lazy=sparse, global_clipnorm=1.0))
    optimizer.build(variables)
    before = EMULATOR.launches()
    optimizer.apply(as_tensors([gradient] * count))
    return EMULATOR.launches() - before


@pytest.mark.emulator_only
@pytest.mark.parametrize(
    ("name", "sparse", "count"), [("LAMB", False, 256), ("Adafactor", True, 64)]
)
def test_launches_do_not_grow_with_the_number_of_variables(name, sparse, count):
    assert launches(name, 1, sparse) == launches(name, count, sparse) > 0


@pytest.mark.emulator_only
@pytest.mark.parametrize("name", [name for name in RULES if "factored" not in RULES[name].draws])
def test_the_launches_of_a_lazy_step_with_dense_variables_beside_it(name):
    variables = unshared([(9, 4), (3, 4), (4,)])
    gradients = as_tensors([(np.ones((600, 4)), np.arange(600) % 2), *normal([(3, 4), (4,)])])
    before, of_cub = EMULATOR.launches(), 2
    FUSED.make(name, lazy=True).apply(gradients, variables)
    own = RULES[name].launches
    assert EMULATOR.launches() - before - of_cub == own["lazy"] + own["dense"]


@pytest.mark.emulator_only
def test_a_step_sorts_once(kernels):
    variables = variables_of(normal([(9, 4)]))
    rule = kernels.make("Ranger", lazy=True, global_clipnorm=1.0)
    step, before = kernels.stepper(tfo.LossScaleOptimizer(rule), variables), EMULATOR.sorts()
    step(as_tensors([(np.ones((3, 4)), [2, 0, 2])]))
    assert EMULATOR.sorts() - before == 1


@both_modes
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("beta_1", [0.0, 0.5])
def test_tiles_of_odd_widths_and_rows_of_several_lines(beta_1, dtype, lazy, fused):
    shapes = [(70, 131), (37, 5), (70, 131), (300, 2), (9, 5, 7), (11, 3, 2, 130), (40, 70, 1)]
    options = {"learning_rate": 0.125, "lazy": lazy, "beta_1": beta_1, "weight_decay": 0.25}
    compare(fused, "Adafactor", options, shapes, dtype, 0, range(2, 7), steps=2, counts=[50])


@pytest.mark.emulator_only
def test_a_check_gives_the_gpu_no_work():
    state = {name: tf.Variable(tf.ones(9)) for name in ("var", "m", "v")}
    handles, before = {name: [v.handle] for name, v in state.items()}, EMULATOR.launches()
    tfo.raw_ops.ResourceApplyLAMB(**handles, **lamb_arguments(9), check_only=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape"):
        tfo.raw_ops.ResourceApplyLAMB(**handles, **lamb_arguments(8), check_only=True)
    assert EMULATOR.launches() == before


@pytest.mark.emulator_only
def test_a_custom_call_works_on_xlas_stream():
    variables = variables_of([[1.0]])
    CUSTOM_CALL.stepper(CUSTOM_CALL.make("LAMB"), variables)(as_tensors([[1.0]]))
    assert EMULATOR.last_used_xlas_stream()


@pytest.mark.emulator_only
@pytest.mark.parametrize("slots", [{"v": (3, 4)}, {"row": (3,), "column": (4,)}], ids=str)
def test_a_failed_allocation_comes_before_any_write(slots):
    state = {k: np.ones(shape, np.float32) for k, shape in {"var": (3, 4), **slots}.items()}
    gradient = {"grad": np.full((2, 4), 2, np.float32), "indices": np.array([0, 2])}
    numbers = "learning_rate beta_1 beta_2 decay_exponent epsilon_1 epsilon_2 clipping_threshold"
    scalars = {k: np.array(0.5) for k in f"{numbers} weight_decay grad_scale clip_value".split()}
    scalars.update(step=np.array(1), skip=np.array(False))
    options = dict.fromkeys(["relative_step", "fixed_beta_2", "multiply_by_parameter_scale"], True)
    call = EMULATOR.module.apply(
        "Adafactor", [described(state | gradient)], described(scalars), options, False
    )
    scratch = []

    def allocate(size):
        scratch.append(np.empty(size, np.uint8))
        return scratch[-1].ctypes.data if len(scratch) <= allowed else 0

    for allowed in itertools.count():  # noqa: B007
        scratch.clear()
        try:
            call(0, allocate)
            break
        except MemoryError:
            assert all(np.all(x == 1) for x in state.values())
    assert allowed > 10 and not any(np.all(x == 1) for x in state.values())
