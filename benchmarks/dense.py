"""Times dense steps against the memory floor and against other libraries."""

import argparse
import math

import measuring  # isort: skip  (it quiets TensorFlow's import)
import contenders
import keras
import tensorflow as tf
import tf_fused_optimizers as tfo
from floor import bytes_moved, floor

ONE_PASS = [("g", "wmv")]
PASSES = {
    "LAMB": [("gw", "mv"), ("mv", "w")],
    "RectifiedAdam": ONE_PASS,
    "AdaBound": ONE_PASS,
    "Adafactor": [("w", ""), ("g", ""), ("g", ""), ("g", "w")],
}
# A peer with the same rule has one of these in its name.
PEER_NAMES = {"LAMB": "lamb", "RectifiedAdam": "radam", "Adafactor": "adafactor"}


def bert_small() -> contenders.Shapes:
    hidden, inner, norm = 512, 2048, [(512,), (512,)]
    attention = [(hidden, hidden), (hidden,)] * 4
    layer = [*attention, *norm, (hidden, inner), (inner,), (inner, hidden), (hidden,), *norm]
    return [(30522, hidden), (512, hidden), (2, hidden), *norm, *layer * 4]


WORKLOADS = {"bert-small": bert_small(), "tiny": [(16, 16), (16,)] * 100}


def foreign_peers(shapes: contenders.Shapes) -> dict[str, measuring.Step]:
    steps = {}
    if contenders.installed("torch"):
        for name, make in {
            "Adam, fused": lambda optim, p: optim.Adam(p, fused=True),
            "RAdam": lambda optim, p: optim.RAdam(p),
            "RAdam, foreach": lambda optim, p: optim.RAdam(p, foreach=True),
            "Adafactor": lambda optim, p: optim.Adafactor(p),
        }.items():
            steps[f"PyTorch {name}"] = contenders.torch_step(make, shapes)
    if contenders.installed("optax"):
        for rule in PEER_NAMES.values():
            steps[f"optax {rule}"] = contenders.optax_step(rule, shapes)
    return steps


def run(workload: str, rounds: int, peers: bool) -> None:
    shapes = WORKLOADS[workload]
    size = sum(map(math.prod, shapes))
    gradients = [tf.constant(array) for array in contenders.random_arrays(shapes, 1)]
    steps, state = {}, {}

    def add(name: str, optimizer: keras.optimizers.Optimizer, xla: bool = False) -> None:
        variables = contenders.keras_variables(shapes)
        steps[name] = contenders.keras_step(optimizer, variables, gradients, xla)
        state[name] = sum(math.prod(v.shape) for v in optimizer.variables) * 4 / 1e6

    for rule, passes in PASSES.items():
        add(rule, getattr(tfo, rule)(fused=True))
        steps[f"floor of {rule}"] = floor(passes, size)
    ranger = tfo.Ranger(fused=True)
    add("Ranger", ranger)
    one_step = steps["Ranger"]
    steps["Ranger"] = lambda: [one_step() for _ in range(ranger.sync_period)]
    if peers:
        for rule in ("Adam", "Lamb", "Adafactor"):
            add(f"Keras {rule}", getattr(keras.optimizers, rule)())
            add(f"Keras {rule}, XLA", getattr(keras.optimizers, rule)(), xla=True)
        steps.update(foreign_peers(shapes))

    times = measuring.milliseconds(steps, rounds)
    times["Ranger"] /= ranger.sync_period
    others = {k: v for k, v in times.items() if k.startswith(("Keras", "PyTorch", "optax"))}

    def lead(name: str, word: str) -> str:
        rivals = [time for peer, time in others.items() if word in peer.lower()]
        return f"{min(rivals) / times[name]:.2f}" if rivals else ""

    def memory(name: str) -> list[object]:
        return [state.get(name, ""), measuring.extra_megabytes(steps[name])]

    rows = []
    for name in [*PASSES, "Ranger"]:
        against_floor: list[object] = ["", "", ""]
        if name in PASSES:
            least = times[f"floor of {name}"]
            against_floor = [bytes_moved(PASSES[name]), least, times[name] / least]
        leads = [lead(name, PEER_NAMES.get(name, "no peer")), lead(name, "keras")]
        rows.append([name, times[name], *against_floor, *leads, *memory(name)])
    title = f"{workload}: {len(shapes)} tensors, {size:,} parameters"
    header = ["ours", "ms", "floor bytes", "floor ms", "ours / floor", "best same rule / ours"]
    measuring.print_table(title, [*header, "best Keras / ours", "state MB", "step MB"], rows)
    if others:
        rows = [[name, time, *memory(name)] for name, time in others.items()]
        measuring.print_table(f"{workload}: peers", ["peer", "ms", "state MB", "step MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, action="append")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    tf.config.set_visible_devices([], "GPU")
    measuring.print_machine()
    for workload in arguments.workload or WORKLOADS:
        run(workload, arguments.rounds, not arguments.no_peers)


if __name__ == "__main__":
    main()
