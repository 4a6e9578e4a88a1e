"""Choosing variables by regular expressions over their paths."""

import dataclasses
import re
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

from .parameters import Parameter


def matching(
    argument: str, patterns: Sequence[str] | None, parameters: Sequence[Parameter], warn: bool
) -> set[Hashable]:
    """The keys of the variables that any pattern finds. Warns of a pattern that finds none."""
    keys: set[Hashable] = set()
    for pattern in patterns or []:
        found = {parameter.key for parameter in parameters if re.search(pattern, parameter.path)}
        if warn and parameters and not found:
            warnings.warn(
                f"The pattern {pattern!r} of `{argument}` matches no variable. "
                f"Paths look like '{parameters[0].path}'.",
                stacklevel=2,
            )
        keys |= found
    return keys


def mark(
    parameters: Sequence[Parameter],
    undecayed: Sequence[str] | None,
    exemption: str | None,
    exempt: Sequence[str] | None,
    warn: bool = True,
) -> None:
    """With no patterns of its own, a rule's exemption follows those for the weight decay."""
    undecayed_keys = matching("exclude_from_weight_decay", undecayed, parameters, warn)
    exempt_keys: set[Hashable] = set()
    if exemption:
        exempt_keys = matching(exemption, exempt, parameters, warn) if exempt else undecayed_keys
    for parameter in parameters:
        parameter.decayed = parameter.key not in undecayed_keys
        parameter.exempt = parameter.key in exempt_keys


def first_matches(
    argument: str, patterns: Sequence[str], parameters: Sequence[Parameter], warn: bool = True
) -> list[int | None]:
    """For each variable, the position of the first pattern that finds it, if any does."""
    winners: dict[Hashable, int] = {}
    for position, pattern in enumerate(patterns):
        found = matching(argument, [pattern], parameters, warn)
        if warn and found and found <= winners.keys():
            warnings.warn(
                f"The pattern {pattern!r} of `{argument}` has no effect: earlier patterns match "
                "all its variables, and the first match wins.",
                stacklevel=2,
            )
        winners = dict.fromkeys(found, position) | winners
    return [winners.get(parameter.key) for parameter in parameters]


@dataclasses.dataclass
class MethodExclusions:
    """What Keras's `exclude_from_weight_decay` method was given."""

    # Searched in a variable's name alone, as Keras does.
    names: list[str] = dataclasses.field(default_factory=list)
    # A config cannot hold variables. It holds their paths and, once the optimizer is built, those
    # of all its variables with the positions of the listed ones.
    paths: list[str] = dataclasses.field(default_factory=list)
    among: list[str] = dataclasses.field(default_factory=list)
    positions: list[int] = dataclasses.field(default_factory=list)
    keys: set[Hashable] | None = None

    def config(self) -> dict[str, list[Any]]:
        fields = ("names", "paths", "among", "positions")
        return {name: list(getattr(self, name)) for name in fields if getattr(self, name)}

    def bind(self, parameters: Sequence[Parameter]) -> None:
        """Finds the listed variables among those that the optimizer is built for."""
        if not self.paths:
            return
        paths = [parameter.path for parameter in parameters]
        if self.keys is None:
            self.keys = {parameters[position].key for position in self._positions_in(paths)}
        # One that is frozen now may be trained after the next load.
        absent = set(self.paths) - set(self.among or paths) - set(paths)
        self.among = paths
        self.positions = [i for i, p in enumerate(parameters) if p.key in self.keys]
        self.paths = [paths[position] for position in self.positions] + sorted(absent)

    def covers(self, parameter: Parameter) -> bool:
        listed = parameter.key in (self.keys or ())
        return listed or any(re.search(name, parameter.owner.name) for name in self.names)

    def _positions_in(self, paths: Sequence[str]) -> list[int]:
        # Keras numbers the names of layers anew for each model that a process makes.
        if list(map(_unnumbered, paths)) == list(map(_unnumbered, self.among)):
            if paths != self.among and set(self.paths) & set(paths):
                _warn(
                    f"the variables have other paths than when {self.paths} were excluded, so "
                    f"the exclusion follows their positions: {[paths[i] for i in self.positions]}."
                )
            return self.positions
        listed = set(self.paths)
        # A variable that was frozen then is not missed now.
        if missed := sorted((listed & set(self.among or listed)) - set(paths)):
            _warn(f"{missed} matches no variable. Paths look like {paths[:1]}.")
        return [position for position, path in enumerate(paths) if path in listed]


def _unnumbered(path: str) -> str:
    return re.sub(r"_\d+\b", "", path)


def _warn(message: str) -> None:
    warnings.warn(f"In the saved `exclude_from_weight_decay(var_list)`: {message}", stacklevel=3)
