"""For .ci/installs: trains, saves and resumes a small model, with XLA and without."""

import keras
import numpy as np
import tf_fused_optimizers as tfo

ids = np.random.default_rng(0).integers(20, size=(256, 3))
targets = ids.mean(axis=1) / 20

for jit_compile in (False, True):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Embedding(20, 8), keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input([3], dtype="int32"), *layers])
    model.compile(tfo.AdamW(0.01, clipnorm=1.0), "mse", jit_compile=jit_compile)
    first = model.fit(ids, targets, verbose=0).history["loss"][-1]
    model.save("model.keras")
    model = keras.saving.load_model("model.keras")
    last = model.fit(ids, targets, epochs=9, verbose=0).history["loss"][-1]
    print(f"jit_compile={jit_compile}: the loss fell from {first:.2g} to {last:.2g}")
    assert last < first / 10 and int(model.optimizer.iterations) == 80
