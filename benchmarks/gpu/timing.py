"""The kernels' times against a copy of the same bytes on the device, and against PyTorch."""

import gc
import itertools
import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from driver import Kernels, Optimizer
from floor import PASSES, bytes_moved
from measuring import Timed, print_table
from workloads import BERT_SMALL, TABLE, TINY, Shapes, bert

# PyTorch has no LAMB, AdaBound or Ftrl.
PEERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "LAMB": ("fused Adam", lambda p: torch.optim.Adam(p, fused=True)),
    "RectifiedAdam": ("foreach RAdam", lambda p: torch.optim.RAdam(p, foreach=True)),
    "AdaBound": ("fused Adam", lambda p: torch.optim.Adam(p, fused=True)),
    "Adafactor": ("foreach Adafactor", lambda p: torch.optim.Adafactor(p, foreach=True)),
    "Adam": ("fused Adam", lambda p: torch.optim.Adam(p, fused=True)),
    "Adagrad": ("foreach Adagrad", lambda p: torch.optim.Adagrad(p, foreach=True)),
    "SGD": ("fused SGD", lambda p: torch.optim.SGD(p, fused=True)),
    "Ftrl": ("fused Adam", lambda p: torch.optim.Adam(p, fused=True)),
}
# LAMB's norms cost it more traffic than its peer, so the two are compared for each byte moved.
PER_BYTE = {"LAMB": "Adam"}
MULTIPLIERS = {f"w{i}": 0.9**i for i in reversed(range(12))}
ALL_BFLOAT16: dict[str, Any] = {"state_dtype": "bfloat16", "stochastic_rounding": True}
# Far beyond any cache, so a longer copy would only take more memory.
LONGEST_COPY = 2**31


class Benchmark:
    def __init__(self, kernels: Kernels, brief: bool) -> None:
        """If brief, all sizes are tiny, and the times mean nothing."""
        self.kernels, self.brief = kernels, brief
        self.synchronize = getattr(torch, kernels.device.type).synchronize

    def milliseconds(self, step: Timed) -> float:
        """The median of several batches of steps, with the time that the host takes to launch."""
        # The first batch warms up, and takes RAdam past its unrectified steps.
        batches, repeats = (2, 1) if self.brief else (6, 12)
        times = []
        for _ in range(batches):
            self.synchronize()
            start = time.perf_counter()
            for _ in range(repeats):
                step()
            self.synchronize()
            times.append((time.perf_counter() - start) / repeats)
        return 1000 * statistics.median(times[1:])

    def random(self, shapes: Shapes, dtype: torch.dtype = torch.float32) -> list[torch.Tensor]:
        return [torch.randn(shape, dtype=dtype, device=self.kernels.device) for shape in shapes]

    def release_memory(self) -> None:
        """Of the last contender, so that no two are on the device at once."""
        gc.collect()
        torch.cuda.empty_cache()

    def copy(self, moved: int) -> float:
        self.release_memory()
        timed = min(moved, LONGEST_COPY)
        source, target = self.random([(timed // 8,)] * 2)
        return self.milliseconds(lambda: target.copy_(source)) * moved / timed

    def ours(
        self,
        name: str,
        shapes: Shapes,
        gradients: Any,
        dtype: torch.dtype = torch.float32,
        **arguments: Any,
    ) -> float:
        self.release_memory()
        weights = self.random(shapes, dtype)
        return self.milliseconds(
            Optimizer(self.kernels, name, weights, **arguments).bind(gradients)
        )

    def peer(self, make: Callable[[Any], Any], shapes: Shapes, gradients: Any) -> float:
        self.release_memory()
        parameters = self.random(shapes, gradients[0].dtype)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_().grad = gradient
        return self.milliseconds(make(parameters).step)

    def dense(self, title: str, shapes: Shapes, dtype: torch.dtype) -> list[list[Any]]:
        size, gradients, rows = sum(map(math.prod, shapes)), self.random(shapes, dtype), []
        for name, passes in PASSES.items():
            ours = self.ours(name, shapes, gradients, dtype)
            moved = bytes_moved(passes, dtype.itemsize)
            share = 100 * self.copy(size * moved) / ours
            label, make = PEERS[name]
            ratio = self.peer(make, shapes, gradients) / ours
            if name in PER_BYTE:  # PyTorch's state has the dtype of the weights.
                label += ", for each byte"
                ratio *= moved / bytes_moved(PASSES[PER_BYTE[name]], dtype.itemsize, dtype.itemsize)
            rows.append([name, ours, share, label, ratio])
        print_table(
            title, ["rule", "ms", "% of copy bandwidth", "PyTorch", "its time / ours"], rows
        )
        return rows

    def features(self, shapes: Shapes) -> None:
        gradients = self.random(shapes)
        features: dict[str, dict[str, Any]] = {
            "none": {},
            "global_clipnorm": {"global_clipnorm": 1.0},
            "twelve multipliers": {"learning_rate_multipliers": MULTIPLIERS},
            "Lookahead, between syncs": {"sync_period": 10**9},
            "Lookahead, a sync": {"sync_period": 1},
        }
        times = {k: self.ours("RectifiedAdam", shapes, gradients, **v) for k, v in features.items()}
        rows = [[label, ms, ms / times["none"]] for label, ms in times.items()]
        print_table("RectifiedAdam's features", ["feature", "ms", "/ none"], rows)

    def all_bfloat16(self, models: Mapping[str, Shapes]) -> None:
        rows = []
        for (model, shapes), name in itertools.product(models.items(), ("Adam", "LAMB")):
            wide = self.ours(name, shapes, self.random(shapes), weight_decay=0.01)
            dtype, arguments = torch.bfloat16, {"weight_decay": 0.01, **ALL_BFLOAT16}
            narrow = self.ours(name, shapes, self.random(shapes, dtype), dtype, **arguments)
            moved = bytes_moved(PASSES[name], dtype.itemsize, dtype.itemsize)
            share = 100 * self.copy(sum(map(math.prod, shapes)) * moved) / narrow
            rows.append([model, name, moved, narrow, share, narrow / wide])
        header = ["model", "rule", "bytes moved", "ms", "% of copy bandwidth", "/ float32"]
        print_table("Weights, gradients and state in bfloat16, with weight decay", header, rows)

    def matrices(self, side: int) -> None:
        size, rows = side * side, []
        for shape in [
            (side, side),
            (size // 8, 8),
            (8, size // 8),
            (256, side // 16, side // 16),
            (side + 1, side - 1),
        ]:
            ours = self.ours("Adafactor", [shape], self.random([shape]))
            rows.append([shape, ours, 100 * self.copy(24 * size) / ours])
        print_table("Adafactor by shape", ["shape", "ms", "% of copy bandwidth"], rows)

    def sparse(self, height: int, count: int, width: int = 64) -> None:
        rng, shapes, rows = np.random.default_rng(0), [(height, width)], []
        for label, drawn in {
            "uniform": rng.integers(0, height, count),
            "Zipf": rng.zipf(1.1, count) % height,
            "one id": np.zeros(count),
        }.items():
            (values,), ids = self.random([(count, width)]), self.kernels.tensor(drawn, torch.int64)
            listed = torch.sparse_coo_tensor(ids[None], values, shapes[0], check_invariants=False)
            peer = self.peer(torch.optim.SparseAdam, shapes, [listed])
            for name in PASSES:
                lazy, default = (
                    self.ours(name, shapes, [(values, ids)], lazy=x) for x in (True, False)
                )
                rows.append([label, name, lazy, peer / lazy, default])
        header = ["ids", "rule", "lazy, ms", "SparseAdam / lazy", "default mode, ms"]
        print_table(f"{count} ids into a table of {height} x {width}", header, rows)

    def run(self) -> None:
        model = bert(8, 1, 50) if self.brief else bert()
        self.dense("Tiny tensors", TINY[:2] if self.brief else TINY, torch.float32)
        self.dense("BERT-large, bfloat16 (PyTorch's state is too)", model, torch.bfloat16)
        self.features(model)
        small = model if self.brief else bert(**BERT_SMALL)
        self.all_bfloat16({"BERT-small": small, "BERT-large": model})
        self.matrices(32 if self.brief else 8192)
        self.sparse(*((40, 20) if self.brief else (TABLE[0], 65536)))
        self.dense("BERT-large, float32", model, torch.float32)
        if self.kernels.device.type == "cuda":
            print(f"\nMost memory held: {torch.cuda.max_memory_reserved() / 1e9:.1f} GB")
