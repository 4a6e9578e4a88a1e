"""Programs and graphs that were written against a release keep working. Never record one anew."""

import json
import pickle

import numpy as np
import pytest
import released
import tensorflow as tf
import tf_fused_optimizers as tfo
from google.protobuf import text_format
from places import DATA
from support import error
from tensorflow.core.framework import op_def_pb2
from tensorflow.core.protobuf import saved_model_pb2

FOLDERS = sorted((DATA / "released").iterdir())
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def stored_ops(folder):
    return text_format.Parse((folder / "ops.pbtxt").read_text(), op_def_pb2.OpList()).op


def test_an_op_gains_only_attributes_with_defaults_and_last_lists_that_start_empty(folder):
    current = {op.name: op for op in released.op_definitions().op}
    for old in stored_ops(folder):
        new = current[old.name]
        added = {attr.name: attr for attr in new.attr}
        for attr in old.attr:
            kept = added.pop(attr.name)
            if attr.allowed_values.list.type:  # An attribute may come to allow more types.
                del kept.allowed_values.list.type[len(attr.allowed_values.list.type) :]
            assert kept == attr
        assert all(attr.HasField("default_value") for attr in added.values()), old.name
        assert new.is_stateful == old.is_stateful
        for before, after in [(old.input_arg, new.input_arg), (old.output_arg, new.output_arg)]:
            assert after[: len(before)] == list(before)
            assert all(added[arg.number_attr].default_value.i == 0 for arg in after[len(before) :])


def test_a_signature_gains_only_last_or_keyword_parameters_with_defaults(folder):
    current = released.signatures()
    for name, old in json.loads((folder / "signatures.json").read_text()).items():
        new = current[name]
        assert all(parameter in new for parameter in old), name
        positional = [parameter for parameter in old if parameter[1] == "POSITIONAL_OR_KEYWORD"]
        if name.startswith("raw_ops."):  # Whatever its signature says, it takes only keywords.
            with pytest.raises(TypeError, match=r"keyword|positional"):
                getattr(tfo.raw_ops, name.removeprefix("raw_ops."))([])
        else:
            assert new[: len(positional)] == positional, name
        added = [parameter for parameter in new if parameter not in old]
        assert all(default or kind.startswith("VAR") for _, kind, default in added), name


def test_pickles_of_classes_and_optimizers_still_load(folder):
    classes, optimizers = pickle.loads((folder / "objects.pickle").read_bytes())
    same_classes, same_optimizers = released.pickled()
    del same_classes[len(classes) :], same_optimizers[len(optimizers) :]
    assert classes == same_classes
    assert list(map(type, optimizers)) == list(map(type, same_optimizers))
    for optimizer, fresh in zip(optimizers, same_optimizers, strict=True):
        variables = [tf.Variable([1.0, 2.0]) for _ in range(2)]
        for each, variable in zip((optimizer, fresh), variables, strict=True):
            each.apply([tf.IndexedSlices(tf.ones(1), tf.constant([1]))], [variable])
        assert variables[0].numpy().tolist() == variables[1].numpy().tolist() != [1, 2]


def test_a_saved_graph_that_holds_every_op_still_trains(folder):
    saved = saved_model_pb2.SavedModel.FromString((folder / "trainer/saved_model.pb").read_bytes())
    functions = saved.meta_graphs[0].graph_def.library.function
    held = {node.op for function in functions for node in function.node_def}
    assert held >= {op.name for op in stored_ops(folder)}
    weights = released.train(tf.saved_model.load(folder / "trainer"))
    assert error(weights, np.load(folder / "trained.npy")) < 5e-6
