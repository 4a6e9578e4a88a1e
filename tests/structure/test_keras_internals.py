"""Keras's private names stand in one module, and a Keras that may lack them is refused."""

import ast
from pathlib import Path

import keras
import pytest
import tensorflow as tf
from tf_fused_optimizers._keras import internals


def keras_private_names():
    optimizer = keras.optimizers.SGD(use_ema=True)
    optimizer.build([tf.Variable(1.0)])
    tracking = tf.__internal__.tracking.AutoTrackable()
    tracking._maybe_initialize_trackable()
    names = set(dir(optimizer)) - set(dir(tracking))
    return {name for name in names if name.startswith("_") and not name.startswith("__")}


def test_no_other_module_uses_a_private_name_of_keras():
    private, used = keras_private_names(), {}
    for path in Path(internals.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        names = {getattr(node, field, None) for node in nodes for field in ("attr", "name")}
        if found := names & private:
            used[path.name] = found
    assert list(used) == ["internals.py"], used
    assert {*internals.STEP_HOOKS, internals.AVERAGES, internals.COUNTERS[0]} <= private


@pytest.mark.parametrize("version", ["2.15.0", "3.5.0", "3.11.3", "4.0.0.dev1"])
def test_a_keras_outside_the_range_is_refused(monkeypatch, version):
    monkeypatch.setattr(keras, "__version__", version)
    with pytest.raises(ImportError, match=f"Keras {version}.*pip install 'keras>=3.12,<4.0'"):
        internals.refuse_other_versions()
