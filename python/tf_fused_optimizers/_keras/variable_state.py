"""One variable's slots, and what each of them takes from that variable's state in a file."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._engine import average_access, conversion
from .._engine.first_values import FirstValues
from .._engine.packing import Part, Slot
from .._engine.parameters import Parameter, assign_everywhere
from .._engine.slots import SlotSpec

# One variable's state in a file, by the slot's name.
Stored = dict[str, np.ndarray]
Assignment = tuple[Slot, Any]


@dataclasses.dataclass
class VariableState:
    parameter: Parameter
    # By name. There are none if the variable is another optimizer's, or takes no gradient.
    specs: Mapping[str, SlotSpec]

    def fits(self, stored: Stored) -> bool:
        return all(
            self.parameter.state[name].shape == stored[name].shape or self.converts(name, stored)
            for name in self.specs.keys() & stored.keys()
        )

    def converts(self, name: str, stored: Stored) -> bool:
        return name in stored and conversion.has_other_extent(
            self.parameter, self.specs[name], stored[name].shape
        )

    def lags(self, stored: Stored) -> bool:
        """Whether the file's averages must catch up, with weights that may be yet to load."""
        return average_access.needs_weights(self.parameter, stored)

    def possible_copies(self, stored: Stored) -> list[str]:
        """The slots that start afresh, and may have copied weights that are yet to load."""
        return [name for name, spec in self.specs.items() if spec.start != 0 and name not in stored]

    def restarted(self, names: Iterable[str], first_values: FirstValues) -> list[Assignment]:
        return [
            (self.parameter.state[name], first_values.of(self.parameter, self.specs[name]))
            for name in names
        ]

    def loaded(self, stored: Stored, clock: Any, first_values: FirstValues) -> list[Assignment]:
        """A value for every slot. `clock` is that of the file's moving averages."""
        stored = average_access.as_kept(self.parameter, stored, clock)
        values = self.restarted([name for name in self.specs if name not in stored], first_values)
        for name in self.specs.keys() & stored.keys():
            value = stored[name]
            if self.converts(name, stored):
                value = conversion.to_our_extent(self.parameter, value)
            values.append((self.parameter.state[name], value))
        return values


def assign_all(assignments: Iterable[Assignment]) -> None:
    """Writes each pack once."""
    whole, packs = [], {}
    for slot, value in assignments:
        if not isinstance(slot, Part):
            whole.append((slot, value))
            continue
        if id(slot.pack) not in packs:
            packs[id(slot.pack)] = slot.pack, np.array(slot.pack.numpy())
        _, flat = packs[id(slot.pack)]
        flat[slot.offset : slot.end] = conversion.as_array(value).ravel()
    for variable, value in (*whole, *packs.values()):
        assign_everywhere(variable, value)
