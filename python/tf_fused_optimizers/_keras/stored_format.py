"""An optimizer's state as a file holds it. docs/saving.md gives the format."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._engine.conversion import as_array
from .._engine.header import HEADER, Header, damaged, some
from .._engine.matching import Pairs
from .._engine.upkeep_slots import CLOCK

# Any other scalar is a setting, which one run may have as a variable and the next as a schedule.
COUNTERS = ("step", "micro_step", "step_counter", "dynamic_scale", CLOCK)
_SPARE = "spare"
_SLOT_NAME = re.compile(r"(\w+)_(\d+)")


class Saved:
    """One optimizer's part of one file, in host memory."""

    def __init__(self, header: Header, arrays: Mapping[str, np.ndarray]) -> None:
        self.header = header
        self.scalars: dict[str, np.ndarray] = {}
        # For each of the header's variables, by the slot's name.
        self.slots: list[dict[str, np.ndarray]] = [{} for _ in header.variables]
        for name, array in _unpacked(header, arrays).items():
            slot = None if name in header.scalars else _SLOT_NAME.fullmatch(name)
            if slot and int(slot[2]) < len(self.slots):
                self.slots[int(slot[2])][slot[1]] = array
            elif array.shape == ():
                self.scalars[name] = array
            else:
                raise damaged(f"`{name}` has shape {array.shape}, and belongs to no variable")

    def slots_of(self, position: int, sources: Pairs) -> dict[str, np.ndarray]:
        """Those for our variable at `position`. There are none if it has no pair."""
        return self.slots[sources[position]] if position in sources else {}

    def forget_values(self) -> None:
        """Frees the slots' memory, and keeps their names and shapes."""
        for own in self.slots:
            own.update({name: np.broadcast_to(0, array.shape) for name, array in own.items()})


def _unpacked(header: Header, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A file's entries, with each pack cut into its slots. Refuses a file that lacks any."""
    packs = {pack for pack, _, _ in header.packed.values()}
    needed = {*header.scalars, *header.slots, *packs} - header.packed.keys()
    if missing := sorted(needed - arrays.keys()):
        raise damaged(f"it lacks {some(f'`{name}`' for name in missing)}")
    entries = {name: array for name, array in arrays.items() if name not in packs}
    for name, (pack, offset, shape) in header.packed.items():
        entries[name] = arrays[pack][offset : offset + math.prod(shape)].reshape(shape)
    return entries


def read_header(store: Any) -> Header | None:
    """From a Keras file. None if the state is not this package's."""
    names = set(store.keys())
    if HEADER in names:
        return Header.from_json(np.asarray(store[HEADER], np.uint8).tobytes())
    if not all(name.isdigit() for name in names):
        raise damaged(f"it lacks its `{HEADER}`")
    return None


def read_arrays(store: Any) -> dict[str, np.ndarray]:
    names = set(store.keys()) - {HEADER}
    return {name: as_array(store[name]) for name in names if not name.startswith(_SPARE)}


def write(store: Any, header: Header, value_of: Callable[[str], Any]) -> None:
    store[HEADER] = np.frombuffer(header.to_json().encode(), np.uint8)
    names = [*header.scalars, *header.slots]
    for name in names:
        store[name] = as_array(value_of(name))
    for number in range(_spares_needed(1 + len(names), len(header.variables))):
        store[f"{_SPARE}{number}"] = np.zeros((), np.uint8)


def _spares_needed(entries: int, variables: int) -> int:
    """Keras's optimizers take a file for their own if it has as many entries as they have.

    With a wrapper they have up to 7 scalars, and up to 5 slots a variable. Their Adam's count is
    even, whichever layers are frozen.
    """
    theirs = {scalars + slots * variables for scalars in range(8) for slots in range(6)}
    total = entries
    while total % 2 == 0 or total in theirs:
        total += 1
    return total - entries
