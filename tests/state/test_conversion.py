"""bfloat16 and row-wise state in files, and in an optimizer that keeps its state otherwise."""

import contextlib
import zipfile

import h5py
import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
import tf_keras
from comparison import stored_state
from resuming import FORMATS, load, save, state
from support import assert_same_bits, built_or_not, normal, small_model, values_of
from tf_fused_optimizers import legacy
from tf_fused_optimizers._engine import packing

NARROW, BY_ROWS = {"state_dtype": "bfloat16"}, {"rowwise": True}
# The arguments of the optimizer that saves, and of the one that loads.
CHANGES = {
    "narrowed": ({}, NARROW),
    "widened": (NARROW, {}),
    "pooled": (NARROW, BY_ROWS),
    "spread": (BY_ROWS, NARROW),
    "into rows": ({}, BY_ROWS),
    "out of rows": (BY_ROWS, {}),
    "unchanged": (NARROW | BY_ROWS, NARROW | BY_ROWS),
}
packed_or_not = pytest.mark.parametrize("packed", [False, True], ids=["apart", "packed"])


def step(optimizer, variables, seed=1, size=1):
    gradients = normal([tuple(v.shape) for v in variables], seed)
    pairs = zip(gradients, variables, strict=True)
    optimizer.apply_gradients([(tf.cast(size * g, v.dtype), v) for g, v in pairs])


def stepped(model, seed=1):
    step(model.optimizer, model.trainable_variables, seed)
    return model


def warns_if_rowwise_differs(change):
    saving, loading = CHANGES[change]
    if saving.get("rowwise") == loading.get("rowwise"):
        return contextlib.nullcontext()
    return pytest.warns(UserWarning, match="another `rowwise`, so `v` of")


def assert_converted(actual, saved):
    wanted = saved.astype(np.float32)
    if actual.ndim < saved.ndim:
        np.testing.assert_allclose(actual, wanted.mean(1), rtol=1e-6)
        return
    wanted = np.broadcast_to(wanted.T, actual.T.shape).T.astype(actual.dtype)
    assert actual.tobytes() == wanted.tobytes()


@built_or_not
@packed_or_not
@pytest.mark.parametrize("form", FORMATS[1:])
@pytest.mark.parametrize("change", CHANGES)
def test_state_is_converted_as_it_loads(tmp_path, monkeypatch, change, form, packed, build):
    monkeypatch.setattr(packing, "MIN_PARTS", 1 if packed else 99)
    saving, loading = (tfo.Adam(**arguments) for arguments in CHANGES[change])
    path = save(stepped(small_model(optimizer=saving)), f"{tmp_path}/a.{form}")
    with warns_if_rowwise_differs(change):
        model = load(path, loading, build)
        loading.build(model.trainable_variables)
        loaded = stored_state(loading)
    assert loaded["m_0"].dtype.name == (loading.state_dtype or "float32")
    assert loaded["v_0"].ndim == (1 if loading.rowwise else 2)
    assert any("pack" in v.name for v in loading.variables) == packed
    for name, saved in stored_state(saving).items():
        if name[:2] in ("m_", "v_"):
            assert_converted(loaded[name], saved)


def sizes_in_file(path):
    """The bytes of one number, for each entry."""
    if path.endswith("checkpoint"):
        dtypes = tf.train.load_checkpoint(path).get_variable_to_dtype_map()
        return {
            key.split("/")[-3]: dtype.size for key, dtype in dtypes.items() if "optimizer" in key
        }
    if path.endswith("keras"):
        with zipfile.ZipFile(path) as archive:
            path = archive.extract("model.weights.h5", f"{path}.parts")
    with h5py.File(path) as file:
        return {name: entry.dtype.itemsize for name, entry in file["optimizer/vars"].items()}


class Scaled(keras.layers.Layer):
    def call(self, x):
        return x @ self.kernel * self.scale

    def build(self, input_shape):
        self.kernel = self.add_weight((4, 8), name="kernel")
        self.scale = self.add_weight((), "ones", name="scale")


@packed_or_not
@pytest.mark.parametrize("form", FORMATS)
def test_bfloat16_is_stored_at_its_size_and_resumes_with_the_same_bits(
    tmp_path, monkeypatch, form, packed
):
    monkeypatch.setattr(packing, "MIN_PARTS", 1 if packed else 99)

    def compiled():
        model = keras.Sequential([keras.Input((4,)), Scaled(dtype="bfloat16", name="layer")])
        model.compile(tfo.Ranger(sync_period=2, stochastic_rounding=True, **NARROW), "mse")
        model.optimizer.build(model.trainable_variables)
        return model

    plain = small_model(optimizer=tfo.Adam(**NARROW, **BY_ROWS))
    sizes = sizes_in_file(save(stepped(plain), f"{tmp_path}/plain.{form}"))
    assert [sizes[name] for name in ("m_0", "v_0", "v_2")] == [2, 4, 2]

    unbroken, resumed = stepped(compiled()), compiled()
    path = save(unbroken, f"{tmp_path}/a.{form}")
    if form == "keras":
        resumed = keras.saving.load_model(path, {"Scaled": Scaled})
    elif form == "checkpoint":
        tf.train.Checkpoint(model=resumed).read(path).expect_partial()
    else:
        resumed.load_weights(path)
    assert_same_bits(state(stepped(resumed, 2)), values_of(state(stepped(unbroken, 2))))


def legacy_run(arguments, dtype, seed):
    """`a` is restored before the optimizer, and `z` after it."""
    a, z = (tf.Variable(tf.cast(w, dtype), name=f"w{w.ndim}") for w in normal([(4, 3), (3,)], seed))
    optimizer = legacy.LAMB(stochastic_rounding=True, **arguments)
    return tf.train.Checkpoint(a=a, optimizer=optimizer, z=z)


def legacy_slots(run):
    return values_of(p.state[name] for p in run.optimizer._parameters.values() for name in "mv")


@built_or_not
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("change", CHANGES)
def test_keras_2s_state_is_converted_as_it_loads(tmp_path, change, dtype, build):
    source, run = (legacy_run(each, dtype, k) for k, each in enumerate(CHANGES[change]))
    step(source.optimizer, [source.a, source.z])
    if build:
        step(run.optimizer, [run.a, run.z], seed=5)
    with warns_if_rowwise_differs(change):
        status = run.read(source.write(f"{tmp_path}/a")).expect_partial()
        run.optimizer._create_all_weights([run.a, run.z])  # As a step begins.
    loaded = legacy_slots(run)
    assert loaded[0].dtype.name == (run.optimizer.state_dtype or "float32")
    assert loaded[1].ndim == (1 if run.optimizer.rowwise else 2)
    for actual, saved in zip(loaded, legacy_slots(source), strict=True):
        assert_converted(actual, saved)
    if change == "unchanged":
        status.assert_consumed()


@built_or_not
def test_keras_2_says_so_if_narrow_state_starts_afresh(tmp_path, build):
    source, run = (legacy_run(NARROW, "float32", seed) for seed in range(2))
    step(source.optimizer, [source.a])
    if build:
        step(run.optimizer, [run.a, run.z], seed=5)
    run.read(source.write(f"{tmp_path}/a")).expect_partial()
    with pytest.warns(UserWarning, match="starts afresh: `m` of"):
        step(run.optimizer, [run.a, run.z], size=0)
    assert [bool(np.any(w)) for w in legacy_slots(run)] == [True, True, False, False]


@pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
def test_a_keras_2_model_resumes_from_hdf5_with_narrow_state(tmp_path):
    model = tf_keras.Sequential([tf_keras.layers.Dense(3, input_shape=[4])])
    model.compile(legacy.Adagrad(0.1, **NARROW, **BY_ROWS), "mse")
    stepped(model).save(tmp_path / "a.h5")
    resumed = tf_keras.models.load_model(tmp_path / "a.h5")
    assert resumed.optimizer.weights[-1].numpy().dtype == ml_dtypes.bfloat16
    assert_same_bits(stepped(resumed, 2).weights, stepped(model, 2).get_weights())
    assert_same_bits(resumed.optimizer.weights, model.optimizer.get_weights())
