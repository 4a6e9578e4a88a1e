"""What a release offers to programs and graphs, as data.

With a release installed, `python tests/helpers/released.py FOLDER` records it.
"""

import inspect
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_fused_optimizers as tfo
from records import OPTIMIZERS
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.framework import op_def_registry

# No program calls these, but saved graphs hold them.
PRIVATE_OPS = [
    *("TfoCheckedCount", "TfoLookaheadPrepare", "TfoSquaredNorms"),
    *("TfoBagSums", "TfoCatchUpAverages", "TfoClearSums", "TfoMarkRows"),
]


def op_definitions():
    ops = op_def_pb2.OpList(op=map(op_def_registry.get, [*tfo.raw_ops.__all__, *PRIVATE_OPS]))
    for op in ops.op:
        op.summary = op.description = ""
        for part in (*op.input_arg, *op.output_arg, *op.attr):
            part.description = ""
    return ops


def _parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def signatures():
    """The name, kind and default of each parameter, by the dotted name of what takes it."""
    found = {}
    for prefix, module in {"": tfo, "legacy.": tfo.legacy, "raw_ops.": tfo.raw_ops}.items():
        for name, thing in ((name, getattr(module, name)) for name in module.__all__):
            if callable(thing):
                found[prefix + name] = _parameters(thing)
            for method, function in inspect.getmembers(thing, inspect.isfunction):
                if method[0] != "_" and function.__module__.startswith(tfo.__name__):
                    found[f"{prefix}{name}.{method}"] = _parameters(function)
    return found


def trainer():
    """A module whose steps, compiled or not, hold every op between them."""
    module = tf.Module()
    rules = [getattr(tfo, name) for name in OPTIMIZERS]
    start = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
    module.optimizers = [rule(0.125, lazy=True, global_clipnorm=2.0, fused=True) for rule in rules]
    upkeep = {"use_ema": True, "ema_overwrite_frequency": 3, "gradient_accumulation_steps": 2}
    less_state = {"rowwise": True, "state_dtype": "bfloat16"}
    on_bags = tfo.Adam(0.125, lazy=True, fused=True, ema_momentum=0.5, **upkeep, **less_state)
    module.optimizers.append(on_bags)
    module.weights = [[tf.Variable(start), tf.Variable(-start)] for _ in module.optimizers]
    for optimizer, variables in zip(module.optimizers, module.weights, strict=True):
        optimizer.build(variables)

    def step(ids):
        for optimizer, (table, dense) in zip(module.optimizers, module.weights, strict=True):
            rows = tf.IndexedSlices(tf.gather(dense, ids) + 1, ids)
            if optimizer is on_bags:
                with tf.GradientTape() as tape:
                    pooled = tfo.embedding_bag(table, ids[None])
                rows = tape.gradient(pooled, table, pooled + 1)
            optimizer.apply([rows, dense - table], [table, dense])
        return tf.stack([tf.stack(pair) for pair in module.weights])

    ids = [tf.TensorSpec([3], tf.int64)]
    module.step = tf.function(step, input_signature=ids, autograph=False)
    module.compiled_step = tf.function(step, input_signature=ids, autograph=False, jit_compile=True)
    return module


def train(module):
    """Past Ranger's first sync. Returns the weights."""
    for i in range(7):
        weights = (module.compiled_step if i % 2 else module.step)(np.array([i % 4, 1, 1]))
    return weights.numpy()


def pickled():
    """Pickles name the modules of classes. So do the configs inside those of optimizers.

    Add to the end of each list: an earlier release recorded its start.
    """
    names = ["LAMB", "RectifiedAdam", "AdaBound", "Adafactor", "Adam", "AdamW", "Ranger"]
    classes = [getattr(tfo, name) for name in names]
    optimizers = [cls(0.25, lazy=True) for cls in classes]
    optimizers.append(tfo.LossScaleOptimizer(tfo.Lookahead(tfo.LAMB(0.25))))
    classes += [tfo.Lookahead, tfo.LossScaleOptimizer, tfo.legacy.LAMB]

    classes += [tfo.Adagrad, tfo.SGD, tfo.Ftrl, tfo.MultiOptimizer, tfo.EmbeddingBag]
    optimizers += [tfo.Adagrad(0.25, rowwise=True), tfo.SGD(0.25, momentum=0.5), tfo.Ftrl(0.25)]
    optimizers.append(tfo.MultiOptimizer(tfo.Adam(0.5), {".": tfo.Adagrad(0.25)}))
    return classes, optimizers


def record(folder):
    folder.mkdir()  # A record is never written anew.
    (folder / "objects.pickle").write_bytes(pickle.dumps(pickled()))
    (folder / "ops.pbtxt").write_text(str(op_definitions()))
    lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in signatures().items()]
    (folder / "signatures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    module = trainer()
    tf.saved_model.save(module, folder / "trainer")
    np.save(folder / "trained.npy", train(module))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
