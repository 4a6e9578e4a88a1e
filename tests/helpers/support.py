"""Small tools that many tests use."""

import contextlib
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python import pywrap_tfe

both_modes = pytest.mark.parametrize("lazy", [False, True], ids=["default", "lazy"])
built_or_not = pytest.mark.parametrize("build", [False, True], ids=["unbuilt", "built"])


def cpu_only(cases, *some):
    """Marks those of a test's cases that a GPU cannot raise an error for."""
    return [pytest.param(x, marks=pytest.mark.cpu_only) if x in some else x for x in cases]


def variable(value, path="w", dtype="float32"):
    """A Keras variable with the given path."""
    *scopes, name = path.split("/")
    value = np.asarray(value, tf.as_dtype(dtype).as_numpy_dtype)
    with contextlib.ExitStack() as stack:
        for scope in scopes:
            stack.enter_context(keras.name_scope(scope))
        return keras.Variable(value, dtype=dtype, name=name)


def normal(shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def variables_of(values, dtype="float32"):
    return [variable(value, f"w{i}", dtype) for i, value in enumerate(values)]


def plain_variables(shapes):
    """TensorFlow's own, which both Kerases take, with the values of `normal`."""
    return [tf.Variable(value, name=f"w{i}") for i, value in enumerate(normal(shapes))]


def as_tensor(gradient, dtype="float32", index_dtype="int64"):
    """From the oracle's form of a gradient to TensorFlow's."""
    numpy_dtype = tf.as_dtype(dtype).as_numpy_dtype
    if isinstance(gradient, tuple):
        values, indices = gradient
        return tf.IndexedSlices(
            tf.constant(np.asarray(values, numpy_dtype)),
            tf.constant(np.asarray(indices, index_dtype)),
        )
    return None if gradient is None else tf.constant(np.asarray(gradient, numpy_dtype))


def as_tensors(gradients, dtype="float32", index_dtype="int64"):
    return [as_tensor(gradient, dtype, index_dtype) for gradient in gradients]


def values_of(variables):
    return [np.array(v.numpy()) for v in variables]


def error(actual, expected):
    """The largest difference, relative to the largest expected magnitude. NaN if any is NaN."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return np.max(np.abs(actual - expected), initial=0) / (np.max(np.abs(expected), initial=0) or 1)


def assert_close(variables, expected, tolerance=5e-6):
    for i, (actual, wanted) in enumerate(zip(values_of(variables), expected, strict=True)):
        assert error(actual, wanted) <= tolerance, f"variable {i}"


def assert_same_bits(variables, expected):
    for i, (actual, wanted) in enumerate(zip(values_of(variables), expected, strict=True)):
        assert actual.tobytes() == np.asarray(wanted).tobytes(), f"variable {i}"


def address(variable):
    """Where a variable's buffer lies. It stays there unless the variable is copied."""
    return np.asarray(memoryview(tf.convert_to_tensor(variable))).ctypes.data


def described(arrays):
    """NumPy's arrays as the native modules take them."""
    return {name: (x.ctypes.data, x.shape, x.dtype.name) for name, x in arrays.items()}


def small_model(seed=0, **compile_arguments):
    # Seeding would drop every eager kernel, for the sake of random ops that this model lacks.
    with mock.patch.object(pywrap_tfe, "TFE_ContextClearCaches"):
        keras.utils.set_random_seed(seed)
    model = keras.Sequential(
        [
            keras.Input((3,), dtype="int32"),
            keras.layers.Embedding(20, 4, name="embedding"),
            keras.layers.Flatten(),
            keras.layers.Dense(8, activation="tanh", name="hidden"),
            keras.layers.LayerNormalization(name="norm"),
            keras.layers.Dense(1, name="head"),
        ]
    )
    if compile_arguments:
        model.compile(loss="mse", **compile_arguments)
    return model


def small_data(count=64):
    x = np.random.default_rng(1).integers(0, 20, (count, 3)).astype(np.int32)
    return x, (np.sin(x[:, :1]) + x[:, 1:2] / 20).astype(np.float32)
