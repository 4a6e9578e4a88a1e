"""A tensor past 2^31 elements. It needs 18 GB of memory: run it with `pytest -m huge`."""

import gc

import numpy as np
import pytest
import tensorflow as tf
from routes import FUSED

SHAPE = (2**16 + 1, 2**15)


@pytest.mark.huge
@pytest.mark.parametrize("factored", [True, False])
def test_the_first_and_the_last_element_are_right(factored):
    def ends(variable):
        return np.asarray(memoryview(variable.read_value())).reshape(-1)[[0, -1]].tolist()

    gc.collect()
    w = tf.Variable(tf.fill(SHAPE, np.float16(2)))
    optimizer = FUSED.make("Adafactor", 0.25, factored=factored)
    with FUSED.taken():
        optimizer.apply([tf.fill(SHAPE, np.float16(3))], [w])
        assert ends(w) == [1.5, 1.5]
        optimizer.lazy = True
        optimizer.apply([tf.IndexedSlices(tf.fill((1, SHAPE[1]), np.float16(-3)), [2**16])], [w])
        assert ends(w) == [1.5, 1.875]
