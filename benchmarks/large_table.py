"""Times lazy steps on one large table: with state beside the rule's, and with many ids."""

import time

import bags
import contenders
import measuring
import tf_fused_optimizers as tfo
import workloads

PERIOD = 4
FEATURES = {
    "accumulation": {"gradient_accumulation_steps": PERIOD},
    "use_ema": {"use_ema": True},
}
RULES = {
    "lazy Adam": lambda **options: tfo.Adam(lazy=True, fused=True, **options),
    "row-wise Adagrad": lambda **options: tfo.Adagrad(rowwise=True, fused=True, **options),
}


def features(rounds: int) -> None:
    """Each timing spans one update of the accumulated sums."""
    shape, rows = workloads.LARGE_TABLE, []
    ids, tables = workloads.batches([shape], workloads.IDS), contenders.tables_of([shape])
    for name, make in RULES.items():
        for xla in (False, True):
            steps = {}
            for feature, options in {"plain": {}, **FEATURES}.items():
                step = contenders.keras_sparse_step(make(**options), tables, ids, xla)
                steps[feature] = measuring.Cycle(step, PERIOD)
            t = measuring.milliseconds(steps, rounds)
            ratios = [t[feature] / t["plain"] for feature in FEATURES]
            rows.append([f"{name}, XLA" if xla else name, t["plain"], *ratios])
            del steps, step
    title = f"A step on a table of {workloads.label(shape)}, {workloads.IDS:,} uniform ids"
    header = ["rule", "plain ms", *(f"{feature} / plain" for feature in FEATURES)]
    note = f"Accumulation is over {PERIOD} steps, and a time is their mean."
    measuring.print_table(title, header, rows, note)


def busy_cores(step: measuring.Timed, repeats: int = 5) -> float:
    wall, processor = time.perf_counter(), time.process_time()
    for _ in range(repeats):
        step()
    return (time.process_time() - processor) / (time.perf_counter() - wall)


def many_ids(rounds: int) -> None:
    shape, count = workloads.LARGE_TABLE, workloads.BAGS[0].bags
    tables, rows = contenders.tables_of([shape]), []
    optimizer = RULES["row-wise Adagrad"]()
    for zipf in (False, True):
        sizes = {k: workloads.Bags(1, *shape, 20, zipf, k * count).ids() for k in (1, 10)}
        makers = {
            "whole step": lambda ids: bags.tensorflow_step(optimizer, tables, ids),
            "update alone": lambda ids: bags.update_step(optimizer, tables, ids),
        }
        for name, make in makers.items():
            steps = {str(k): make(ids) for k, ids in sizes.items()}
            few, many = measuring.milliseconds(steps, rounds).values()
            label = f"{name}, {workloads.distribution(zipf)}"
            rows.append([label, few, many, busy_cores(steps["10"]), many / few])
    title = f"Row-wise Adagrad on one table of {workloads.label(shape)}, 20 ids a bag"
    header = [f"{20 * count:,} ids, ms", f"{200 * count:,} ids, ms", "busy cores", "many / few"]
    note = '"busy cores" is processor time over elapsed time, at the larger size.'
    measuring.print_table(title, ["timed", *header], rows, note)
