"""Times dense steps against the memory floor and against other libraries."""

import timeit
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import contenders
import keras
import measuring
import tf_fused_optimizers as tfo
import workloads
from floor import PASSES, bytes_moved, floor


class Peers(NamedTuple):
    """What other libraries call the same rule."""

    keras: str | None = None
    torch: str | None = None  # With the option that makes it fastest on a CPU.
    optax: str | None = None


# In the order of their turns: PyTorch's fused Adam comes amid the rules that move its bytes.
PEERS = {
    "RectifiedAdam": Peers(torch="RAdam, foreach", optax="radam"),
    "Adam": Peers("Adam", "Adam, fused"),
    "AdaBound": Peers(),
    "Ranger": Peers(),
    "LAMB": Peers("Lamb", optax="lamb"),
    "Adafactor": Peers("Adafactor", "Adafactor", "adafactor"),
    "Adagrad": Peers("Adagrad", "Adagrad, fused"),
    "SGD": Peers("SGD", "SGD, fused"),
    "Ftrl": Peers("Ftrl"),
}
TORCH_ADAM = "PyTorch Adam, fused"


class Contest:
    """Rules of ours and their peers. Ours share one set of weights, and Keras's another."""

    def __init__(
        self, shapes: workloads.Shapes, rules: Iterable[str], floors: bool, peers: bool
    ) -> None:
        self.shapes, self.gradients = shapes, contenders.dense_gradients(shapes)
        self.weights = {side: contenders.keras_variables(shapes) for side in ("ours", "Keras")}
        self.steps: dict[str, measuring.Timed] = {}
        self.state_megabytes: dict[str, float] = {}
        self.first_call: dict[str, float] = {}
        self.peers: dict[str, list[str]] = {}
        for rule in rules:
            if floors and rule in PASSES:
                self.steps[f"floor of {rule}"] = floor(PASSES[rule], workloads.size(shapes))
            self.add_optimizer(rule, getattr(tfo, rule)(fused=True), self.weights["ours"])
            if peers:
                self.peers[rule] = self.add_peers(PEERS[rule])
        if peers and "Keras Adam" not in self.steps:
            self.add_peers(Peers(keras="Adam"))
        idle = contenders.idle_step(self.weights["ours"], self.gradients)
        self.steps["any, with no update"] = idle

    def add_optimizer(self, name: str, optimizer: Any, weights: Sequence[Any]) -> list[str]:
        settings = {name: False, f"{name}, XLA": True}
        for label, xla in settings.items():
            step = contenders.keras_step(optimizer, weights, self.gradients, xla)
            self.first_call[label] = timeit.timeit(step, number=1)
            self.state_megabytes[label] = contenders.bytes_of(optimizer.variables) / 1e6
            self.steps[label] = measuring.Cycle(step, getattr(optimizer, "sync_period", 1))
        return list(settings)

    def add_peers(self, peers: Peers) -> list[str]:
        """Returns their names."""
        others = {}
        if peers.torch and contenders.installed("torch"):
            others[f"PyTorch {peers.torch}"] = contenders.torch_step(peers.torch, self.shapes)
        if peers.optax and contenders.installed("optax"):
            others[f"optax {peers.optax}"] = contenders.optax_step(peers.optax, self.shapes)
        self.steps |= others
        if not peers.keras:
            return list(others)
        name, optimizer = f"Keras {peers.keras}", getattr(keras.optimizers, peers.keras)()
        return [*others, *self.add_optimizer(name, optimizer, self.weights["Keras"])]

    def print_leads(self, times: Mapping[str, float]) -> None:
        rows = []
        for rule, peers in self.peers.items():
            in_keras = f"Keras {PEERS[rule].keras or 'Adam'}"
            leads = [times[name] / times[rule] for name in (in_keras, f"{in_keras}, XLA")]
            fastest = min(peers, key=times.__getitem__, default="")
            same_rule = times[fastest] / times[rule] if fastest else ""
            over_torch = times[rule] / times[TORCH_ADAM] if TORCH_ADAM in times else ""
            rows.append([rule, *leads, fastest, same_rule, over_torch])
        header = ["rule", "Keras / ours", "Keras XLA / ours", "fastest peer", "that peer / ours"]
        note = "Keras runs the same rule, or else its `Adam`. The fastest peer runs the same rule."
        header.append("ours / PyTorch's fused Adam")
        measuring.print_table("Against other libraries", header, rows, note)

    def print_contenders(self, times: Mapping[str, float]) -> None:
        rows = []
        for name, step in self.steps.items():
            if not name.startswith("floor"):
                memory = [self.state_megabytes.get(name, ""), measuring.extra_megabytes(step)]
                rows.append([name, times[name], *memory, self.first_call.get(name, "")])
        title = f"{len(self.shapes)} tensors, {workloads.size(self.shapes):,} parameters"
        header = ["contender", "ms", "state MB", "step MB", "first call, s"]
        note = f"{measuring.STEP_MEGABYTES} The first call traces, compiles and takes one step."
        measuring.print_table(title, header, rows, note)


def print_floors(times: Mapping[str, float]) -> None:
    rows = []
    for rule, passes in PASSES.items():
        if rule not in times:
            continue
        ours, compiled, least = times[rule], times[f"{rule}, XLA"], times[f"floor of {rule}"]
        rows.append([rule, ours, bytes_moved(passes), least, ours / least, compiled / least])
    header = ["rule", "ms", "floor bytes", "floor ms", "ours / floor", "XLA / floor"]
    measuring.print_table("Against the floor", header, rows, "Bytes are for each parameter.")


def bert_small(rounds: int, rules: Sequence[str], peers: bool) -> None:
    shapes = workloads.bert(**workloads.BERT_SMALL)
    contest = Contest(shapes, rules or PEERS, floors=True, peers=peers)
    times = measuring.milliseconds(contest.steps, rounds)
    print_floors(times)
    if peers:
        contest.print_leads(times)
    contest.print_contenders(times)


def tiny(rounds: int, rules: Sequence[str], peers: bool) -> None:
    """By default few rules, as the cost is the call's and Keras is slow to trace."""
    rules = rules or ("Adam", "Ranger", "Adafactor")
    contest = Contest(workloads.TINY, rules, floors=False, peers=peers)
    times = measuring.milliseconds(contest.steps, rounds)
    if peers:
        contest.print_leads(times)
    contest.print_contenders(times)
