"""Times the CPU's kernels alone, with no TensorFlow around them, on each instruction set."""

import math
from collections.abc import Callable
from typing import Any

import measuring
import numpy as np
import tf_fused_optimizers as tfo
import workloads
from floor import PASSES, floor, in_small_pages
from tf_fused_optimizers._library import library


def describe(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: (x.ctypes.data, x.shape, x.dtype.name) for name, x in arrays.items()}


def bare_call(optimizer: Any, variables: list[dict[str, np.ndarray]]) -> Callable[[Any], None]:
    """Takes arrays under the names of the op's inputs. The result takes the threads."""
    arguments = optimizer._rule.op_arguments(optimizer._rule_settings())
    options = {k: x for k, x in arguments.items() if isinstance(x, bool)}
    scalars = {k: np.array(x, float) for k, x in arguments.items()}
    scalars.update(step=np.array(10), skip=np.array(False), learning_rate=np.array(1e-3))
    count = len(variables)
    scalars.update(
        weight_decay=np.zeros(count), grad_scale=np.ones(count), clip_value=np.array(np.inf)
    )
    call = library.native.apply(
        optimizer._rule.op_name,
        list(map(describe, variables)),
        describe(scalars),
        options,
        optimizer.lazy,
    )
    return lambda threads, _alive=(variables, scalars): call(threads)


def bare_step(name: str, shapes: workloads.Shapes, threads: Any) -> measuring.Timed:
    optimizer, groups = getattr(tfo, name)(1e-3), {}
    rule = optimizer._rule
    for shape in shapes:
        chosen = rule.optional_slots(optimizer._rule_settings(), len(shape))
        slots = [slot for slot in rule.slots if not slot.optional or slot.name in chosen]
        own = {"var": shape, "grad": shape, **{slot.name: slot.shape(shape) for slot in slots}}
        arrays = {key: in_small_pages(math.prod(s)).reshape(s) for key, s in own.items()}
        groups.setdefault(tuple(own), []).append(arrays)
    calls = [bare_call(optimizer, group) for group in groups.values()]
    return lambda: [call(threads) for call in calls]


def run(rounds: int) -> None:
    shapes = workloads.bert(**workloads.BERT_SMALL)
    threads, size = library.native.Threads(measuring.THREADS), workloads.size(shapes)
    instruction_sets, chosen, rows = library.native.instruction_sets(), library.instruction_set, []
    for name, passes in PASSES.items():
        step = bare_step(name, shapes, threads)
        steps = {"floor": floor(passes, size)}
        for each in instruction_sets:
            steps[each] = lambda each=each, step=step: (library.use_instruction_set(each), step())
        times = measuring.milliseconds(steps, rounds)
        rows.append(
            [name, times["floor"], *(times[each] / times["floor"] for each in instruction_sets)]
        )
    library.use_instruction_set(chosen)
    measuring.print_table(
        "The kernels alone, on BERT-small's tensors and each instruction set",
        ["rule", "floor, ms", *(f"{each} / floor" for each in instruction_sets)],
        rows,
    )
