"""What a step asks of TensorFlow's GPU device. Add a feature in helpers/stand_in_gpu/cases.py."""

import collections
import itertools
import math
import re

import pytest
import stand_in_gpu
import tensorflow as tf
from stand_in_gpu import programs
from stand_in_gpu.cases import FEATURES, Case
from tf_fused_optimizers._library import library

pytestmark = [
    pytest.mark.stand_in_gpu,
    pytest.mark.xdist_group("stand_in_gpu"),
    pytest.mark.skipif(library.cuda is None, reason="The package was built without nvcc."),
    pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="This TensorFlow has no GPU code."),
]

MODES = ["dense", "sparse", "lazy"]


def in_turn(compiled):
    """Each feature once. The modes and these ways to run them take turns."""
    turns = zip(FEATURES, itertools.cycle(MODES), itertools.cycle(compiled))
    return [Case(*case) for case in turns]


@pytest.fixture(scope="session")
def call():
    with stand_in_gpu.process() as call:
        yield call


@pytest.fixture(scope="session")
def unavoidable(call):
    """The traffic of the same program with an optimizer that does nothing."""

    known = {}

    def measure(program, case):
        feature = case.feature
        model = (feature.legacy, feature.ids, feature.small_variables, feature.pooled)
        key = (program, *case[1:], *model)
        if key not in known:
            known[key] = traffic(call(program, case, True).steps[0])
        return known[key]

    return measure


def traffic(step):
    kinds = ("to_host", "to_device", "to_peer", "wait", "poll")
    return collections.Counter(event.kind for event in step if event.kind in kinds)


def check_traffic(run, reads, given=(), handoffs=0):
    """Beyond what is `given`, the host only reads back a few scalars, and waits for each."""
    for step in run.steps:
        extra = traffic(step) - collections.Counter(given)
        events = [event for event in step if event.kind in extra]
        assert not extra["to_device"] and not extra["to_peer"], f"Copies to a GPU: {events}"
        assert extra["to_host"] <= reads, f"Copies to the host: {events}"
        assert extra["wait"] + extra["poll"] <= reads + handoffs, f"Waits: {extra}, of {events}"
        if extra["to_host"]:
            scalars = [e for e in events if e.kind == "to_host" and int(e.detail) <= 8]
            assert len(scalars) >= extra["to_host"], f"Copies of more than a scalar: {events}"


def check_launches(run, most_ours, most_cub):
    for step in run.steps:
        faults = [event.detail for event in step if event.kind == "fault"]
        streams = {event.stream for event in step if event.kind in ("ours", "cub")}
        assert streams <= set(run.streams), "A launch is on the wrong stream."
        assert not faults, faults
    for stream in run.streams:
        counts = [collections.Counter(e.kind for e in s if e.stream == stream) for s in run.steps]
        ours, cub = (max(count[kind] for count in counts) for kind in ("ours", "cub"))
        assert ours <= most_ours and cub <= most_cub, f"Too many launches: {ours}, and CUB's {cub}"
        assert ours > 0 or most_ours == 0, "No kernel of ours ran."


def check_compiled_copies(run):
    assert "ENTRY" in run.hlo
    shapes = "|".join("{},{}".format(*shape) for shape in (programs.TABLE, programs.MATRIX))
    copies = re.findall(rf"= \(?(\w+)\[(?:{shapes})\][^=]* copy(?:-start)?\((\S+)\)", run.hlo)
    constants = re.findall(r"(\S+) = \S+ broadcast\(", run.hlo)
    dtypes = [dtype for dtype, source in copies if source not in constants]
    assert not dtypes, f"XLA copies weights: {dtypes}"
    # It also copies a variable before the step, if that cannot lend its memory.
    elements = [math.prod(shape) for shape in (programs.TABLE, programs.MATRIX)]
    sizes = {int(e.detail) for step in run.steps for e in step if e.kind == "on_device"}
    large = sizes & {count * width for count in elements for width in (2, 4, 8)}
    assert not large, f"XLA copies weights: {large} bytes"


def check(case, run, given=()):
    check_launches(run, *case.most_launches())
    gpus, feature = len(run.streams), case.feature
    check_traffic(run, feature.reads * gpus, given, feature.handoffs * (gpus - 1))
    if case.compiled:
        check_compiled_copies(run)


@pytest.mark.parametrize("compiled", [False, True], ids=["traced", "xla"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", FEATURES)
def test_a_step(call, name, mode, compiled):
    case = Case(name, mode, compiled)
    check(case, call(programs.loop, case))


@pytest.mark.parametrize("case", in_turn([False, True]), ids=str)
@pytest.mark.quick_cases(2)
def test_fit(call, unavoidable, case):
    check(case, call(programs.fit, case), unavoidable(programs.fit, case))


@pytest.mark.parametrize("case", in_turn([False]), ids=str)
@pytest.mark.quick_cases(1)
def test_two_mirrored_gpus(call, unavoidable, case):
    run = call(programs.mirrored_loop, case)
    assert len(set(run.streams)) == 2
    check(case, run, unavoidable(programs.mirrored_loop, case))


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("host argument", "host pointer for .*Take"),
        ("host argument in <<<", "host pointer for .*Take"),
        ("host entry", "host pointer for .*StoreWords"),
        ("other GPU's memory", "another GPU's pointer"),
        ("other context", "wrong context"),
        ("other stream", "wrong stream"),
        ("default stream", "wrong stream"),
    ],
)
def test_a_wrong_launch_is_found(call, fault, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_launches(call(programs.faulty, fault), 3, 0)


def test_launches_are_counted_and_padding_is_no_pointer(call):
    run = call(programs.faulty, "none")
    check_launches(run, 3, 0)
    with pytest.raises(AssertionError, match="Too many launches: 3"):
        check_launches(run, 2, 0)
    with pytest.raises(AssertionError, match="No kernel of ours"):
        check_launches(call(programs.faulty, "branch"), 3, 0)
    with pytest.raises(AssertionError, match=r"CUB's [1-9]"):
        check_launches(call(programs.loop, Case("Adam", "lazy")), 99, 0)


@pytest.mark.parametrize(
    ("fault", "reads", "complaint"),
    [
        ("int32 constant", 1, "Copies to a GPU"),
        ("branch", 0, "Copies to the host"),
        ("count of rows", 0, "Copies to the host"),
        ("table on the host", 1, "more than a scalar"),
        ("host op in order", 0, "Waits"),
        ("wait", 0, "Waits"),
    ],
)
def test_a_copy_or_a_wait_is_found(call, fault, reads, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_traffic(call(programs.faulty, fault), reads)


def test_a_copy_by_xla_is_found(call):
    run = call(programs.faulty, "compiled copy")
    with pytest.raises(AssertionError, match=r"XLA copies weights: \['f32'"):
        check_compiled_copies(run)
    with pytest.raises(AssertionError, match=r"XLA copies weights: .* bytes"):
        check_compiled_copies(run._replace(hlo="ENTRY"))
