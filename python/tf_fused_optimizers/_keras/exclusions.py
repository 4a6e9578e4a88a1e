"""Choosing variables by regular expressions over their paths."""

import dataclasses
import re
import warnings
from collections.abc import Hashable, Sequence

from .._engine.parameters import Parameter


def matching(
    argument: str, patterns: Sequence[str] | None, parameters: Sequence[Parameter]
) -> set[Hashable]:
    """The keys of the variables that any pattern finds. Warns of a pattern that finds none."""
    keys: set[Hashable] = set()
    for pattern in patterns or []:
        found = {parameter.key for parameter in parameters if re.search(pattern, parameter.path)}
        if parameters and not found:
            warnings.warn(
                f"The pattern {pattern!r} of `{argument}` matches no variable. "
                f"Paths look like '{parameters[0].path}'.",
                stacklevel=2,
            )
        keys |= found
    return keys


@dataclasses.dataclass
class MethodExclusions:
    """What Keras's `exclude_from_weight_decay` method was given."""

    # Searched in a variable's name alone, as Keras does.
    names: list[str] = dataclasses.field(default_factory=list)
    # A config cannot hold variables, so it holds their paths.
    paths: list[str] = dataclasses.field(default_factory=list)
    keys: set[Hashable] | None = None

    def covers(self, parameter: Parameter) -> bool:
        listed = parameter.path in self.paths if self.keys is None else parameter.key in self.keys
        return listed or any(re.search(name, parameter.owner.name) for name in self.names)
