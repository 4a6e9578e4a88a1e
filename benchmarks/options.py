"""Times a dense step with less state, or with a rate for each layer, against the plain one."""

from typing import Any

import contenders
import keras
import measuring
import tf_fused_optimizers as tfo
import workloads

RULES = ("AdamW", "LAMB")
# The dtype of the weights and gradients, and the rule's arguments.
STORAGE: dict[str, tuple[str, dict[str, Any]]] = {
    "float32": ("float32", {}),
    "row-wise": ("float32", {"rowwise": True}),
    "bfloat16 state": ("float32", {"state_dtype": "bfloat16"}),
    "all bfloat16": ("bfloat16", {"state_dtype": "bfloat16", "stochastic_rounding": True}),
}
MULTIPLIERS = 12


def storage(shapes: workloads.Shapes, rounds: int) -> None:
    size, rows = workloads.size(shapes), []
    dtypes = {dtype for dtype, _ in STORAGE.values()}
    weights = {dtype: contenders.keras_variables(shapes, dtype) for dtype in dtypes}
    gradients = {dtype: contenders.dense_gradients(shapes, dtype) for dtype in dtypes}
    for rule in RULES:
        steps, held = {}, {}
        for name, (dtype, options) in STORAGE.items():
            optimizer = getattr(tfo, rule)(fused=True, **options)
            steps[name] = contenders.keras_step(optimizer, weights[dtype], gradients[dtype])
            held[name] = contenders.bytes_of([*weights[dtype], *optimizer.variables]) / size
        t = measuring.milliseconds(steps, rounds)
        rows += [[f"{rule}, {name}", held[name], t[name], t[name] / t["float32"]] for name in t]
    header = ["choice", "bytes a parameter", "ms", "this / float32"]
    note = (
        "Bytes count the weights and all of the optimizer's variables. "
        '"all bfloat16" has such weights, gradients and state, rounded stochastically.'
    )
    measuring.print_table(f"Weights and state of {size:,} parameters", header, rows, note)


def multipliers(shapes: workloads.Shapes, rounds: int) -> None:
    layers = [i * MULTIPLIERS // len(shapes) for i in range(len(shapes))]
    arrays = zip(layers, contenders.random_arrays(shapes, 0), strict=True)
    variables = [keras.Variable(x, name=f"layer{k}_{i}") for i, (k, x) in enumerate(arrays)]
    factors = {f"layer{k}_": 0.9 ** (k + 1) for k in set(layers)}
    gradients, rows = contenders.dense_gradients(shapes), []
    for rule in RULES:
        steps = {
            name: contenders.keras_step(
                getattr(tfo, rule)(fused=True, learning_rate_multipliers=own), variables, gradients
            )
            for name, own in {"none": None, "some": factors}.items()
        }
        none, some = measuring.milliseconds(steps, rounds).values()
        rows.append([rule, none, some, some / none])
    header = ["rule", "none, ms", f"{len(factors)} multipliers, ms", "with / without"]
    measuring.print_table("A rate for each layer", header, rows)


def run(rounds: int) -> None:
    shapes = workloads.bert(**workloads.BERT_SMALL)
    storage(shapes, rounds)
    multipliers(shapes, rounds)
