"""A lookup of bags, its backward pass and row-wise Adagrad, beside FBGEMM if that is installed.

Our lookup is made of TensorFlow's ops, so PyTorch's stands in for it here.
"""

import importlib.util
from typing import Any

import torch
from driver import Optimizer
from measuring import print_table
from timing import Benchmark
from workloads import BAGS, Bags

RATE = 0.01


def ours(benchmark: Benchmark, workload: Bags, ids: torch.Tensor) -> tuple[float, float]:
    """The update alone, and with the lookup. The tables are adjacent, for one lookup of all."""
    benchmark.release_memory()
    count, height, width = workload[:3]
    tables, gradient = benchmark.random([(count, height, width), (count, workload.bags, width)])
    bags = torch.arange(workload.bags, device=ids.device).repeat_interleave(workload.length)
    optimizer = Optimizer(
        benchmark.kernels, "Adagrad", list(tables), learning_rate=RATE, lazy=True, rowwise=True
    )
    update = optimizer.bind([(g, own.ravel(), bags) for g, own in zip(gradient, ids, strict=True)])
    rows = (ids + height * torch.arange(count, device=ids.device)[:, None, None]).flatten(0, 1)

    def step() -> None:
        torch.nn.functional.embedding_bag(rows, tables.flatten(0, 1), mode="sum")
        update()

    return benchmark.milliseconds(update), benchmark.milliseconds(step)


def fbgemm(benchmark: Benchmark, workload: Bags, ids: torch.Tensor) -> float:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as training
    from fbgemm_gpu.split_embedding_configs import EmbOptimType

    benchmark.release_memory()
    place = (training.EmbeddingLocation.HOST, training.ComputeDevice.CPU)
    if ids.is_cuda:
        place = (training.EmbeddingLocation.DEVICE, training.ComputeDevice.CUDA)
    tables = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(*shape, *place) for shape in workload.shapes],
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=RATE,
    )
    offsets = torch.arange(0, ids.numel() + 1, workload.length, device=ids.device)
    (gradient,) = benchmark.random([(workload.bags, workload.tables * workload.width)])
    return benchmark.milliseconds(lambda: tables(ids.ravel(), offsets).backward(gradient))


def has_fbgemm(device: torch.device) -> bool:
    """Its build for CPUs has the same name."""
    if importlib.util.find_spec("fbgemm_gpu") is None:
        return False
    import fbgemm_gpu

    return device.type == "cpu" or fbgemm_gpu.__variant__ != "cpu"


def run(benchmark: Benchmark) -> None:
    rows: list[list[Any]] = []
    with_peer = has_fbgemm(benchmark.kernels.device)
    for workload in BAGS:
        if benchmark.brief:
            workload = workload._replace(tables=2, rows=40, bags=3)
        ids = benchmark.kernels.tensor(workload.ids(steps=1)[0], torch.int64)
        update, step = ours(benchmark, workload, ids)
        peer = fbgemm(benchmark, workload, ids) / step if with_peer else "not installed"
        rows.append([workload, update, step, peer])
    header = ["tables, ids in a bag", "update, ms", "with a lookup, ms", "FBGEMM's time / that"]
    print_table("Bags and row-wise Adagrad", header, rows)
