"""How a file's state differs from an optimizer's, once their variables are paired."""

from collections.abc import Collection, Sequence

from .._engine import load_warnings, matching
from .._engine.upkeep_slots import CLOCK, STAMPS
from .stored_format import COUNTERS, Saved
from .variable_state import VariableState


def sentences(
    kind: str,
    scalars: Collection[str],
    variables: Sequence[VariableState],
    saved: Saved,
    match: matching.Match,
    covers_pairing: bool,
) -> list[str]:
    """Without `covers_pairing`, it is for the rule inside to say which variables have no pair."""
    notes, lacking, unused, converted = [], [], [], []
    saved_paths = saved.header.variables
    untrained = not saved_paths and not saved.scalars.get("step")
    if covers_pairing and not untrained and any(own.specs for own in variables):
        notes += load_warnings.doubtful_match(kind, match.doubt)
        for i, own in enumerate(variables):
            if own.specs and i not in match.sources:
                lacking.append(f"all of '{own.parameter.path}'")
        taken = set(match.sources.values())
        for j, stored in enumerate(saved.slots):
            if stored and j not in taken:
                unused.append(f"state of '{saved_paths[j]}'")

    # Averages load whole with or without their clock and stamps.
    counters = [name for name in COUNTERS if name != CLOCK]
    lacking += [f"`{name}`" for name in counters if name in scalars and name not in saved.scalars]
    unused += [f"`{name}`" for name in counters if name in saved.scalars and name not in scalars]
    for i, j in sorted(match.sources.items()):
        own, stored = variables[i], saved.slots[j]
        for name, spec in own.specs.items():
            if name not in stored and not spec.dispensable:
                lacking.append(f"`{name}` of '{own.parameter.path}'")
            elif own.converts(name, stored):
                converted.append(f"`{name}` of '{own.parameter.path}'")
        spare = [name for name in stored if name not in own.specs and name != STAMPS.name]
        unused += [f"`{name}` of '{saved_paths[j]}'" for name in spare]

    notes += load_warnings.afresh(kind, lacking) + load_warnings.converted(converted)
    return notes + load_warnings.unused(kind, unused)
