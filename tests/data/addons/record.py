"""Records runs of TensorFlow Addons itself. README.md says how to run this."""

import inspect
import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_addons import optimizers as addons

HERE = Path(__file__).parent
STEPS, SAVED_AFTER = 15, 9
keras = tf.keras
legacy, schedules = keras.optimizers.legacy, keras.optimizers.schedules

# Each takes the model's three layers that have weights.
RUNS = {
    "adamw": lambda *_: addons.AdamW(0.02, 0.01, 0.8, 0.9, exclude_from_weight_decay=["bias"]),
    # The rate is 0 in the steps 0, 6 and 12.
    "adamw_scheduled": lambda *_: addons.AdamW(
        schedules.ExponentialDecay(0.05, 4, 0.5),
        addons.TriangularCyclicalLearningRate(0.0, 0.02, 3),
        amsgrad=True,
    ),
    "sgdw": lambda *_: addons.SGDW(0.02, 0.05, 0.9, True, decay=0.1),
    # Without momentum, Addons would not decay the table anyway.
    "sgdw_plain": lambda *_: addons.SGDW(0.02, 0.05, exclude_from_weight_decay=["embedding"]),
    "lookahead_adamw": lambda *_: addons.Lookahead(addons.AdamW(0.02, 0.01), 4),
    "moving_average": lambda *_: addons.MovingAverage(addons.AdamW(0.02, 0.01), 0.5, None, 2, True),
    "moving_average_keras": lambda *_: addons.MovingAverage(legacy.SGD(0.05, 0.9), 0.9, 20),
    "swa": lambda *_: addons.SWA(addons.LAMB(0.02), 4, 3),
    "swa_lookahead": lambda *_: addons.SWA(addons.Lookahead(legacy.SGD(0.05, 0.9), 2), 0, 3),
    "multi": lambda table, *rest: addons.MultiOptimizer(
        [(addons.LazyAdam(0.02), table), (addons.AdamW(0.02, 0.01, clipnorm=0.5), list(rest))]
    ),
    "multi_keras": lambda table, hidden, head: addons.MultiOptimizer(
        [
            (addons.SGDW(0.02, 0.05, 0.9), table),
            (keras.optimizers.Adam(0.01), hidden),
            (legacy.RMSprop(0.01), head),
        ]
    ),
}
AS_H5 = ("adamw_scheduled", "moving_average", "multi")
SCHEDULES = [
    addons.TriangularCyclicalLearningRate(0.001, 0.5, 4),
    addons.Triangular2CyclicalLearningRate(0.001, 0.5, 2.5),
    addons.Triangular2CyclicalLearningRate(0.001, 0.5, 3, "iterations"),
    addons.ExponentialCyclicalLearningRate(0.001, 0.5, 3, gamma=0.9),
    addons.ExponentialCyclicalLearningRate(0.5, 0.001, 3, "cycle", 0.5),
]


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1, default=lambda number: number.item()) + "\n")


def numbered(prefix, arrays):
    return {f"{prefix}_{i}": array for i, array in enumerate(arrays)}


def record_run(name):
    folder, layers, rng = HERE / name, keras.layers, np.random.default_rng(0)
    folder.mkdir()
    keras.utils.set_random_seed(0)
    table = layers.Embedding(13, 4, "normal", name="embedding")
    hidden, head = layers.Dense(5, "tanh", name="hidden"), layers.Dense(2, name="head")
    model = keras.Sequential(
        [keras.Input((3,), dtype="int32"), table, layers.Flatten(name="flatten"), hidden, head]
    )
    optimizer = RUNS[name](table, hidden, head)
    model.compile(optimizer, "mse")
    write_json(folder / "optimizer.json", keras.optimizers.serialize(optimizer))
    x = rng.integers(0, 13, (STEPS, 4, 3), np.int32)
    y = rng.normal(size=(STEPS, 4, 2)).astype(np.float32)
    arrays = numbered("start", model.get_weights())
    for step in range(STEPS):
        if step == SAVED_AFTER:
            tf.train.Checkpoint(model=model, optimizer=optimizer).save(folder / "ckpt")
            (folder / "checkpoint").unlink()
            if name in AS_H5:
                model.save(folder / "model.h5")
        model.train_on_batch(x[step], y[step])
    arrays |= numbered("final", model.get_weights())
    if hasattr(optimizer, "assign_average_vars"):
        optimizer.assign_average_vars(model.variables)
        arrays |= numbered("average", model.get_weights())
    np.savez(folder / "data.npz", x=x, y=y, **arrays)


def record_schedules():
    steps = np.arange(20, dtype=np.float32)
    write_json(
        HERE / "schedules.json",
        [{"saved": schedules.serialize(s), "rates": s(steps).numpy().tolist()} for s in SCHEDULES],
    )


def record_names():
    """Every public name. A class has its arguments as they are written, without annotations."""

    def arguments(cls):
        found = list(inspect.signature(cls.__init__).parameters.values())[1:]
        return ", ".join(str(p.replace(annotation=p.empty)) for p in found)

    public = {name: value for name, value in vars(addons).items() if not name.startswith("_")}
    write_json(
        HERE / "names.json",
        {name: arguments(v) if inspect.isclass(v) else None for name, v in sorted(public.items())},
    )


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        if wanted in RUNS:
            record_run(wanted)
        else:
            {"schedules": record_schedules, "names": record_names}[wanted]()
