"""Random shapes, dtypes and options against the oracle."""

import os
import warnings

import pytest
from comparison import compare
from hypothesis import given
from hypothesis import strategies as st
from places import TESTS
from processes import run_forked
from records import EXCLUSIONS, RATES, RULES
from routes import ALL_ROUTES, DEVICE, INSTRUCTION_SETS, Route

pytestmark = [pytest.mark.emulator, pytest.mark.gpu]

# Around the edges of the CPU's vectors, blocks of sums, tiles and chunks, and of the
# GPU's packs, warps, blocks, tiles (32 x 128) and chunks (4096).
LENGTHS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 124, 128, 129, 132]
LONG = [255, 256, 257, 511, 513, 1020, 1023, 1024, 1025, 1028, 2049]
CHUNKS = [4095, 4096, 4097, 4100, 16383, 16384, 16385, 32769, 65536 + 7]

short = st.sampled_from(LENGTHS)
tiny = st.integers(1, 4)
tables = st.one_of(
    st.tuples(st.sampled_from(LENGTHS + LONG + CHUNKS)),
    st.tuples(short, short),
    st.tuples(short, st.sampled_from(LONG)),
    st.tuples(st.sampled_from(LONG), short),
    st.tuples(tiny, st.sampled_from(CHUNKS)),
    st.tuples(st.sampled_from(CHUNKS), tiny),
    st.tuples(short, tiny, short),
    st.tuples(tiny, st.sampled_from([3, 65]), st.sampled_from([5, 1025])),
    st.tuples(tiny, tiny, short, tiny),
    st.tuples(tiny, tiny, tiny, tiny, tiny),
)
shapes = st.one_of(st.just(()), tables)

COMMON = {
    "learning_rate": RATES,
    "weight_decay": st.sampled_from([0.0, 0.1]),
    "exclude_from_weight_decay": EXCLUSIONS,
    "loss_scale_factor": st.sampled_from([1.0, 8.0]),
    "learning_rate_multipliers": st.sampled_from([None, None, {"w0": 0.5}, {"w": 2.0}]),
    "stochastic_rounding": st.booleans(),
}
clipping = st.sampled_from(
    [{}, {}, {"clipnorm": 2.0}, {"global_clipnorm": 3.0}, {"clipvalue": 0.5}]
)
dtypes = st.sampled_from(["float32", "float32", "float64", "bfloat16", "float16"])


def options_of(name, dtype):
    state_dtype = st.sampled_from([None] if dtype == "float64" else [None, None, "bfloat16"])
    own = st.fixed_dictionaries({**COMMON, "state_dtype": state_dtype, **RULES[name].draws})
    return st.tuples(own, clipping).map(lambda parts: {**parts[0], **parts[1]})


@given(data=st.data(), shapes=st.lists(shapes, min_size=1, max_size=3), dtype=dtypes)
def dense_property(route, name, data, shapes, dtype):
    options = data.draw(options_of(name, dtype))
    compare(route, name, options, shapes, dtype, data.draw(st.integers(0, 999)))


@given(data=st.data(), tables=st.lists(tables, min_size=1, max_size=2), dtype=dtypes)
def sparse_property(route, name, lazy, data, tables, dtype):
    options = {**data.draw(options_of(name, dtype)), "lazy": lazy}
    seed = data.draw(st.integers(0, 999))
    compare(route, name, options, [*tables, (3, 5)], dtype, seed, sparse=range(len(tables)))


@given(data=st.data(), table=tables, dense=shapes, dtype=st.sampled_from(["float32", "float64"]))
def lookahead_property(route, data, table, dense, dtype):
    name = data.draw(st.sampled_from(list(RULES)))
    options = {**data.draw(options_of(name, dtype)), "lazy": data.draw(st.booleans())}
    seed, period = data.draw(st.integers(0, 999)), data.draw(st.integers(1, 3))
    with warnings.catch_warnings():
        # A tall dense variable is taken for a table.
        warnings.filterwarnings("ignore", "Despite `lazy=True`.* variable 'w1'")
        compare(route, name, options, [table, dense], dtype, seed, [0], period)


def check_properties(route_name, name):
    (route,) = (route for route in ALL_ROUTES if route.name == route_name)
    with route.taken():
        if name == "Lookahead":
            lookahead_property(route)
        else:
            dense_property(route, name)
            sparse_property(route, name, False)
            sparse_property(route, name, True)


def with_cost(route):
    return pytest.param(route, marks=[pytest.mark.long, pytest.mark.slow] if route.compiled else [])


@pytest.mark.parametrize("name", [*RULES, "Lookahead"])
@pytest.mark.parametrize("route", list(map(with_cost, ALL_ROUTES)), ids=str)
@pytest.mark.quick_cases(2)
def test_random_cases_follow_the_oracle(route, name):
    if route.compiled:
        # XLA never unmaps compiled code, and Linux allows a process only so many mappings.
        code = f"""
            import runpy, sys
            runpy.run_path({str(TESTS / "conftest.py")!r})
            runpy.run_path({__file__!r})["check_properties"](*sys.argv[1:])
        """
        # Each draw is compiled anew, for seconds, and for longer under a sanitizer.
        draws = os.environ.get("TFO_TEST_EXAMPLES", "5" if DEVICE == "emulator" else "10")
        run_forked(code, route, name, TFO_TEST_EXAMPLES=draws)
    else:
        check_properties(route.name, name)


# Several of the CPU's tiles (32 to 256 lines of up to 4,096) each way, and its longer chunks.
@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(517, 8), (515, 17), (131, 4109), (2, 37, 8193)], ids=str)
@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
@pytest.mark.parametrize("name", ["LAMB", "Adafactor"])
def test_many_tiles_and_long_chunks_follow_the_oracle(name, instruction_set, shape):
    with Route(instruction_set, True, instruction_set).taken() as route:
        for lazy, sparse in ((False, []), (False, [0]), (True, [0])):
            options = {"learning_rate": 0.125, "clipnorm": 2.0, "lazy": lazy}
            compare(route, name, options, [shape], "float32", 0, sparse, steps=2, counts=[400])
