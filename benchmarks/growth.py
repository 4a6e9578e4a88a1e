"""Times a step at one size and at ten times that size."""

from collections.abc import Callable
from typing import Any

import contenders
import measuring
import tf_fused_optimizers as tfo
import workloads
from floor import row_floor

# Makes a step from an optimizer's class, or from None one with no update.
Workload = Callable[[Any], measuring.Timed]

SYNC_PERIOD = 6
LAZY = {
    "Adam": lambda: tfo.Adam(lazy=True, fused=True),
    "LAMB": lambda: tfo.LAMB(lazy=True, fused=True),
    "Adafactor": lambda: tfo.Adafactor(lazy=True, fused=True),
    "AdamW, global_clipnorm and loss scaling": lambda: tfo.LossScaleOptimizer(
        tfo.AdamW(lazy=True, fused=True, global_clipnorm=1.0)
    ),
    "Ranger": lambda: tfo.Ranger(lazy=True, fused=True, sync_period=SYNC_PERIOD),
    "Adam, portable path": lambda: tfo.Adam(lazy=True, fused=False),
}


def dense_workload(shapes: workloads.Shapes) -> Workload:
    variables, gradients = contenders.tables_of(shapes), contenders.dense_gradients(shapes)
    return lambda rule: (
        contenders.keras_step(rule(fused=True), variables, gradients)
        if rule
        else contenders.idle_step(variables, gradients)
    )


def lazy_workload(count: int) -> Workload:
    shapes = [workloads.TABLE]
    tables, ids = contenders.tables_of(shapes), workloads.batches(shapes, count)
    return lambda rule: contenders.keras_sparse_step(
        rule and rule(fused=True, lazy=True), tables, ids
    )


def taller(shapes: workloads.Shapes, factor: int) -> workloads.Shapes:
    return [(factor * rows, width) for rows, width in shapes]


def run(rounds: int) -> None:
    matrices, tiny, ids = workloads.MATRICES, workloads.TINY, workloads.IDS
    columns = {
        f"{workloads.size(matrices):,} parameters": lambda k: dense_workload(taller(matrices, k)),
        f"{len(tiny)} variables": lambda k: dense_workload(tiny * k),
        f"{ids:,} ids, lazy": lambda k: lazy_workload(ids * k),
    }
    rules = {**{name: getattr(tfo, name) for name in contenders.KINDS_OF_RULE}, "no update": None}
    rows: list[list[object]] = [[name] for name in rules]
    for make in columns.values():
        small, large = make(1), make(10)
        for row, rule in zip(rows, rules.values(), strict=True):
            t = measuring.milliseconds({"small": small(rule), "large": large(rule)}, rounds)
            row.append(t["large"] / t["small"])
    header = ["rule", *(f"from {size}" for size in columns)]
    measuring.print_table("The time at ten times the size, over the time before", header, rows)


def more_rows(rounds: int) -> None:
    shapes = {"small": [workloads.TABLE], "large": taller([workloads.TABLE], 10)}
    tables = {size: contenders.tables_of(shape) for size, shape in shapes.items()}
    ids = {size: workloads.batches(shape, workloads.IDS) for size, shape in shapes.items()}

    def cells(step_at: Callable[[str], measuring.Timed]) -> list[float]:
        """One contender at a time, as the state of the large table is several GB."""
        measuring.free_last_contenders()
        steps = {size: step_at(size) for size in shapes}
        small, large = measuring.milliseconds(steps, rounds).values()
        return [small, large, measuring.extra_megabytes(steps["large"]), large / small]

    def step_of(make: Callable[[], Any]) -> Callable[[str], measuring.Timed]:
        return lambda size: measuring.Cycle(
            contenders.keras_sparse_step(make(), tables[size], ids[size]), SYNC_PERIOD
        )

    rows = [[name, *cells(step_of(make))] for name, make in LAZY.items()]
    tables.clear()
    rows.append(["a bare loop", *cells(lambda size: row_floor(shapes[size][0], ids[size][0]))])
    sizes = [f"{workloads.label(shape[0])}, ms" for shape in shapes.values()]
    header = ["lazy", *sizes, "large step MB", "large / small"]
    measuring.print_table(f"Ten times the rows, {workloads.IDS:,} uniform ids", header, rows)
