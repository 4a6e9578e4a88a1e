"""Times sparse steps on large tables: lazy against other libraries, default against the floor."""

import timeit
from collections.abc import Sequence

import contenders
import keras
import measuring
import tf_fused_optimizers as tfo
import workloads
from floor import PASSES, ROWS_WRITTEN, SPARSE_PASSES, bytes_moved, floor, row_floor


def default_floor(rule: str, shapes: workloads.Shapes, ids: workloads.Batches) -> measuring.Timed:
    if rule in ROWS_WRITTEN:
        parts = [row_floor(*table, ROWS_WRITTEN[rule]) for table in zip(shapes, ids, strict=True)]
    else:
        parts = table_floors(rule, shapes, ids)
    return lambda: [part() for part in parts]


def table_floors(
    rule: str, shapes: workloads.Shapes, ids: workloads.Batches
) -> list[measuring.Timed]:
    """The tables' passes, the gradients, and what those passes leave out. All read in order."""
    widths = [width for _, width in shapes]
    parts = [
        floor(SPARSE_PASSES[rule], workloads.size(shapes)),
        floor([("g", "")], workloads.IDS * sum(widths)),
    ]
    if not any("w" in written for _, written in SPARSE_PASSES[rule]):
        listed = sum(len(set(batch[0])) * width for batch, width in zip(ids, widths, strict=True))
        parts.append(floor([("", "w")], listed))
    if rule == "Adafactor":  # The row averages.
        parts.append(floor([("", "v")], sum(rows for rows, _ in shapes)))
    return parts


def peer_steps(shapes: workloads.Shapes, ids: workloads.Batches) -> dict[str, measuring.Timed]:
    # Tables of their own: a stock scatter changes how a variable is read.
    steps = {
        name: contenders.keras_sparse_step(
            keras.optimizers.Adam(), contenders.tables_of(shapes), ids, xla
        )
        for name, xla in {"Keras Adam": False, "Keras Adam, XLA": True}.items()
    }
    if contenders.installed("torch"):
        steps["PyTorch SparseAdam"] = contenders.torch_sparse_step(shapes, ids)
    return steps


def against_peers(
    shapes: workloads.Shapes, ids: workloads.Batches, rules: Sequence[str], peers: bool, rounds: int
) -> None:
    tables, steps = contenders.tables_of(shapes), {}
    ours = {f"lazy {rule}": getattr(tfo, rule)(lazy=True, fused=True) for rule in rules}
    for name, optimizer in {**ours, "Adam": tfo.Adam(fused=True)}.items():
        step = contenders.keras_sparse_step(optimizer, tables, ids)
        steps[name] = measuring.Cycle(step, getattr(optimizer, "sync_period", 1))
    if peers:
        steps |= peer_steps(shapes, ids)
    times, rows = measuring.milliseconds(steps, rounds), []

    best_keras = min(times["Keras Adam"], times["Keras Adam, XLA"]) if peers else None
    for name, ms in times.items():
        leads = [t / ms if t else "" for t in (best_keras, times.get("PyTorch SparseAdam"))]
        rows.append([name, ms, *leads, measuring.extra_megabytes(steps[name])])
    header = ["contender", "ms", "best Keras / this", "SparseAdam / this", "step MB"]
    note = f"SparseAdam is lazy, and Keras's Adam is not. {measuring.STEP_MEGABYTES}"
    measuring.print_table("Against other libraries", header, rows, note)


def against_floor(
    shapes: workloads.Shapes, ids: workloads.Batches, rules: Sequence[str], rounds: int
) -> None:
    tables, steps = contenders.tables_of(shapes), {}
    rules = [rule for rule in rules or PASSES if rule in PASSES]
    for rule in rules:
        steps[rule] = contenders.keras_sparse_step(getattr(tfo, rule)(fused=True), tables, ids)
        steps[f"floor of {rule}"] = default_floor(rule, shapes, ids)
    times, rows = measuring.milliseconds(steps, rounds), []
    for rule in rules:
        ours, least = times[rule], times[f"floor of {rule}"]
        moved = "listed rows" if rule in ROWS_WRITTEN else bytes_moved(SPARSE_PASSES[rule])
        rows.append(
            [rule, ours, moved, least, ours / least, measuring.extra_megabytes(steps[rule])]
        )
    header = ["rule", "ms", "floor bytes", "floor ms", "ours / floor", "step MB"]
    note = (
        "Bytes are for each element of the tables. The floor also reads the gradient, and moves "
        "the listed rows and Adafactor's row averages, all in order. Adagrad and SGD pass over no "
        "table, so their floor is the bare loop over the listed rows, which gets its ids sorted."
    )
    measuring.print_table("The default mode against the floor", header, rows, note)


def announced_ids(shapes: workloads.Shapes, zipf: bool) -> workloads.Batches:
    tables = f"One table of {workloads.label(shapes[0])}"
    if len(shapes) > 1:
        tables = f"{len(shapes)} tables with {workloads.size(shapes):,} parameters in all"
    print(f"\n{tables}, and {workloads.IDS:,} {workloads.distribution(zipf)} ids a table.")
    return workloads.batches(shapes, workloads.IDS, zipf)


def uniform(rounds: int, rules: Sequence[str], peers: bool) -> None:
    ids = announced_ids([workloads.TABLE], zipf=False)
    against_peers([workloads.TABLE], ids, rules or list(PASSES), peers, rounds)
    against_floor([workloads.TABLE], ids, rules, rounds)


def zipf(rounds: int, rules: Sequence[str], peers: bool) -> None:
    ids = announced_ids([workloads.TABLE], zipf=True)
    against_peers([workloads.TABLE], ids, rules or contenders.KINDS_OF_RULE, peers, rounds)


def mixed(rounds: int, rules: Sequence[str], peers: bool) -> None:
    ids = announced_ids(workloads.MIXED, zipf=True)
    against_peers(workloads.MIXED, ids, rules or contenders.KINDS_OF_RULE, peers, rounds)
    against_floor(workloads.MIXED, ids, rules, rounds)


def compiled(rounds: int) -> None:
    shapes, rows = [workloads.TABLE], []
    ids = announced_ids(shapes, zipf=False)
    for rule in contenders.KINDS_OF_RULE:
        steps = {
            name: contenders.keras_sparse_step(
                getattr(tfo, rule)(lazy=True, fused=True), contenders.tables_of(shapes), ids, xla
            )
            for name, xla in {"uncompiled": False, "XLA": True}.items()
        }
        first_call = timeit.timeit(steps["XLA"], number=1)
        t = measuring.milliseconds(steps, rounds)
        rows.append([rule, t["XLA"], first_call, t["XLA"] / t["uncompiled"]])
    header = ["rule", "ms", "first call, s", "this / uncompiled"]
    measuring.print_table("Lazy steps under XLA", header, rows)
