"""Times a dense step against the same step with one thing changed."""

import math

import contenders
import measuring
import tf_fused_optimizers as tfo
import workloads
from floor import PASSES, floor


def features(shapes: workloads.Shapes, rounds: int) -> None:
    narrow = contenders.dense_gradients(shapes, "bfloat16")
    gradients, rows = contenders.dense_gradients(shapes), []
    for name in contenders.KINDS_OF_RULE:
        rule, variables = getattr(tfo, name), contenders.keras_variables(shapes)
        guarded = tfo.LossScaleOptimizer(rule(fused=True, global_clipnorm=1.0))
        steps = {
            "alone": contenders.keras_step(rule(fused=True), variables, gradients),
            "guarded": contenders.keras_step(guarded, variables, gradients),
            "narrow": contenders.keras_step(
                rule(fused=True, stochastic_rounding=False),
                contenders.keras_variables(shapes, "bfloat16"),
                narrow,
            ),
            "read": floor([("g", "")], workloads.size(shapes)),
        }
        t = measuring.milliseconds(steps, rounds)
        extra = t["guarded"] - t["alone"]
        rows.append(
            [name, t["alone"], t["narrow"] / t["alone"], extra, t["read"], extra / t["read"]]
        )
    header = [
        "rule",
        "float32, ms",
        "bfloat16 / float32",
        "extra ms",
        "one read, ms",
        "extra / read",
    ]
    title = "BERT-small in bfloat16, and the extra time for `global_clipnorm` with loss scaling"
    measuring.print_table(title, header, rows)


def in_cache(shapes: workloads.Shapes, rounds: int) -> None:
    size, rules, steps = workloads.size(shapes), ("LAMB", "Adafactor"), {}
    variables, gradients = contenders.keras_variables(shapes), contenders.dense_gradients(shapes)
    for name in rules:
        steps[name] = contenders.keras_step(getattr(tfo, name)(fused=True), variables, gradients)
        steps[f"floor {name}"] = floor(PASSES[name], size)
    t = measuring.milliseconds(steps, rounds)
    rows = [[name, t[name], t[f"floor {name}"], t[name] / t[f"floor {name}"]] for name in rules]
    title = f"Tensors that stay in cache: {len(shapes)} of them, {size:,} parameters"
    measuring.print_table(title, ["rule", "ms", "floor ms", "ours / floor"], rows)


def adafactor_shapes(shapes: workloads.Shapes, rounds: int) -> None:
    rows = []
    for shape in shapes:
        side = math.isqrt(math.prod(shape))
        steps = {
            name: contenders.keras_step(
                tfo.Adafactor(fused=True),
                contenders.keras_variables([own]),
                contenders.dense_gradients([own]),
            )
            for name, own in {"shape": shape, "square": (side, side)}.items()
        }
        t = measuring.milliseconds(steps, rounds)
        rows.append([workloads.label(shape), t["shape"], t["square"], t["shape"] / t["square"]])
    header = ["shape", "ms", "square, ms", "this / square"]
    measuring.print_table("Adafactor against a square matrix of the same size", header, rows)


def run(rounds: int) -> None:
    bert = workloads.bert(**workloads.BERT_SMALL)
    features(bert, rounds)
    # Without the table of words, and with enough layers that no step finds the last one's data.
    in_cache(bert[1:] * 2, rounds)
    adafactor_shapes(workloads.ODD_SHAPES, rounds)
