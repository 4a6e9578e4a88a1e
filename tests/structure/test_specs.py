"""Python's rules say what the C++ headers say."""

import inspect
import itertools

import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from tf_fused_optimizers import _arguments
from tf_fused_optimizers._engine import lookahead_slots, slots
from tf_fused_optimizers._library import library

EXPORTED = [getattr(tfo, name) for name in tfo.__all__]
RULES = {cls._rule.op_name: cls._rule for cls in EXPORTED if hasattr(cls, "_rule")}
each_rule = pytest.mark.parametrize("rule", RULES.values(), ids=RULES)


def described(spec):
    fields = {"name": spec.name, "optional": spec.optional, "start": spec.start}
    fields["second_moment"] = spec.second_moment
    return {**fields, "extent": spec.extent.value, "storage": spec.storage.value}


def test_both_have_the_same_rules_each_with_a_kind_of_its_own():
    assert RULES.keys() == library.native.rules.keys()
    assert len({rule.kind for rule in RULES.values()}) == len(RULES)


@each_rule
def test_slots_and_traits(rule):
    native = library.native.rules[rule.op_name]
    assert list(map(described, rule.slots)) == native["slots"]
    for trait in ("exemption", "uses_norms", "moves_unlisted_rows"):
        assert getattr(rule, trait) == native[trait]


def test_lookaheads_slots():
    specs = [lookahead_slots.SLOW, lookahead_slots.TOUCHED, lookahead_slots.STARTED]
    assert list(map(described, specs)) == library.native.lookahead_slots


def test_the_states_dtype():
    native = library.native.compute_dtypes
    assert len(native) == 4
    assert {name: slots.compute_dtype(tf.as_dtype(name)).name for name in native} == native


@each_rule
def test_the_op_is_given_its_arguments_and_takes_every_value_that_python_does(rule):
    native = library.native.rules[rule.op_name]
    given = rule.op_arguments(rule.settings({}))
    assert {name for name, value in given.items() if isinstance(value, bool)} == {
        *native["options"]
    }
    assert given.keys() == {*native["options"], *native["hyperparameters"]}
    values = [-1.0, 0.0, 0.5, 1.0, 3.0, 4.0, 1e300]
    for (name, (left, low, high, right)), x in itertools.product(
        native["hyperparameters"].items(), values
    ):
        in_header = _arguments.Interval(f"{left}{low}, {high}{right}")
        assert accepts(rule.arguments[name], x) == accepts(in_header, x), (name, x)


def accepts(check, value):
    try:
        check("setting", value)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("name", [n for n in tfo.__all__ if hasattr(getattr(tfo, n), "_rule")])
def test_a_signature_shows_the_rules_own_defaults(name):
    for module in (tfo, tfo.legacy):
        cls = getattr(module, name)
        parameters, defaults = inspect.signature(cls).parameters, cls._rule.defaults
        shown = {key: parameters[key].default for key in parameters.keys() & defaults.keys()}
        assert shown == {key: defaults[key] for key in shown}
        assert cls._rule.arguments.keys() <= defaults.keys()
