"""An optimizer's state under names, and the one way in which a file's state reaches it."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .._engine import average_access, conversion, load_warnings, matching
from .._engine.header import Header
from .._engine.packing import Part, Slot
from .._engine.parameters import Parameter, assign_everywhere, has_value
from .._engine.slots import SlotSpec
from .._engine.upkeep_slots import CLOCK, STAMPS
from .stored_format import Saved

# Any other scalar is a setting, which one run may have as a variable and the next as a schedule.
_COUNTERS = ("step", "micro_step", "step_counter", "dynamic_scale", CLOCK)


class Entry(NamedTuple):
    variable: Slot
    spec: SlotSpec
    first_value: Callable[[], tf.Tensor]


@dataclasses.dataclass
class _Arrival:
    """The last load. It is held until the variables and their weights are known."""

    saved: Saved
    # What the optimizer's variables have been given so far, and what the user was told.
    assigned_scalars: dict[str, tf.Variable] = dataclasses.field(default_factory=dict)
    sources: matching.Pairs | None = None
    told: set[str] = dataclasses.field(default_factory=set)
    has_values: bool = True


class StoredState:
    """Scalars under their names, and the slots of variable i under `<slot>_<i>`."""

    def __init__(self, kind: str, iterations: Callable[[], Any]) -> None:
        self.kind = kind
        # A wrapper's innermost optimizer, and whether that one will give the warnings they share.
        self.rule = kind
        self.rule_warns = False
        # Those of a MultiOptimizer.
        self.patterns: list[str] = []
        # Inside one, all of its variables. The others' weights also tell which is which.
        self.among: Sequence[Parameter] = ()
        self.scalars: dict[str, tf.Variable] = {}
        self.parameters: list[Parameter] = []
        self.slots: list[dict[str, Entry]] = []
        self.packs: list[tf.Variable] = []
        self.built = False
        self._counter = iterations
        self._first_values: dict[str, float] = {}
        self._started_with: dict[str, set[float]] = {}
        self._arrival: _Arrival | None = None

    def add_scalar(self, name: str, variable: tf.Variable) -> None:
        self.scalars[name] = variable
        for value in _numbers({name: variable}).values():
            self._note_start(name, [value])
            self._first_values[name] = value

    def add_variables(self, parameters: Sequence[Parameter], slots: list[dict[str, Entry]]) -> None:
        if self.among:
            own = {p.key: (p, kept) for p, kept in zip(parameters, slots, strict=True)}
            pairs = [own.get(other.key, (other, {})) for other in self.among]
            parameters, slots = [p for p, _ in pairs], [kept for _, kept in pairs]
        self.parameters, self.slots, self.built = list(parameters), slots, True
        for name, value in self._settings().items():
            self._note_start(name, [value])

    # Saving.

    def names(self) -> tuple[list[str], list[str]]:
        """Those of the scalars and of the slots. Before `build`, also of what waits for it."""
        waiting = self._waiting
        counters = [name for name in _COUNTERS if waiting and name in waiting.scalars]
        slots: Sequence[Iterable[str]] = waiting.slots if waiting else self.slots
        return (
            list(dict.fromkeys([*self.scalars, *counters])),
            [f"{slot}_{i}" for i, own in enumerate(slots) for slot in own],
        )

    def value(self, name: str) -> Slot | np.ndarray:
        waiting = self._waiting
        if name in self.scalars:
            return self.scalars[name]
        if waiting and name in waiting.scalars:
            return waiting.scalars[name]
        slot, _, index = name.rpartition("_")
        return waiting.slots[int(index)][slot] if waiting else self.slots[int(index)][slot].variable

    def header(self) -> Header:
        """Call it eagerly, after `settle`."""
        identities = self._waiting.header.identities if self._waiting else self._identities({})
        scalars, slots = self.names()
        return Header(
            kind=self.kind,
            variables=[identity.path for identity in identities],
            fingerprints=[identity.fingerprint for identity in identities],
            rule=self.rule,
            updates=self._updates(),
            started_with={
                name: sorted(self._started_with.get(name, ())) for name in self._settings()
            },
            scalars=scalars,
            slots=slots,
            patterns=self.patterns,
        )

    @property
    def _waiting(self) -> Saved | None:
        return self._arrival.saved if self._arrival and not self.built else None

    # Loading.

    def accepts(self, header: Header | None) -> bool:
        """Warns if the state is another optimizer's. `header` is None if it is not even ours."""
        same_kind = header is not None and header.kind == self.kind
        if header and same_kind and header.rule in (None, self.rule):
            return True
        if not (same_kind and self.rule_warns):
            load_warnings.warn(load_warnings.other_optimizer(self.kind, self.rule, header))
        return False

    def note_absence(self) -> None:
        """The file has no state at all in this place."""
        if not self.rule_warns:
            load_warnings.warn(load_warnings.no_state(self.kind))

    def load(self, saved: Saved, incoming: Mapping[int, str | None] | None = None) -> None:
        """`incoming` has, by position, the fingerprints of weights that are about to load."""
        notes = self._replaced_settings(saved)
        notes += load_warnings.other_patterns(self.patterns, saved.header.patterns)
        for name, values in saved.header.started_with.items():
            self._note_start(name, values)
        self._arrival = _Arrival(saved)
        self._place(self._arrival, notes, incoming or {}, weights_loaded=False)

    def place_waiting(self) -> None:
        """Call when the variables have been added."""
        if self._arrival:
            with tf.init_scope():
                self._place(self._arrival, [], {}, weights_loaded=False)

    def settle(self) -> None:
        """Call before the state is used. By then the file's weights have all been loaded."""
        if not (self._arrival and self.built):
            return
        with tf.init_scope():
            header, scalars = self._arrival.saved.header, self._arrival.saved.scalars
            if self._updates() == scalars.get("step", header.updates):
                self._place(self._arrival, [], {}, weights_loaded=True)
            else:  # A step that was traced before the load has gone on from it.
                self._arrival = None

    def _place(
        self,
        arrival: _Arrival,
        notes: list[str],
        incoming: Mapping[int, str | None],
        weights_loaded: bool,
    ) -> None:
        """Assigns all that has a place by now, and gives one warning for what is new to say."""
        _assign(self._scalar_values(arrival))
        arrival.assigned_scalars.update(self.scalars)
        if self.built:
            notes += self._place_slots(arrival, incoming, weights_loaded)
        new = [note for note in notes if note not in arrival.told]
        arrival.told.update(new)
        load_warnings.warn(new)

    def _place_slots(
        self, arrival: _Arrival, incoming: Mapping[int, str | None], weights_loaded: bool
    ) -> list[str]:
        saved, earlier, ours = arrival.saved, arrival.sources, self._identities(incoming)
        match = matching.match(
            ours,
            saved.header.identities,
            lambda i, j: self._fits(i, saved.slots[j]),
            weights_loaded,
        )
        if earlier is not None and not arrival.has_values:
            match = match._replace(sources=dict(match.sources.items() & earlier.items()))
        _assign(self._slot_values(arrival, match.sources))
        arrival.sources = match.sources

        lags = any(self._lags(i, saved.slots[j]) for i, j in match.sources.items())
        if weights_loaded or (match.certain and not (lags or self._copies_weights(saved, match))):
            self._arrival = None
        elif not lags and matching.same_distinct_paths(
            [v.path for v in ours], saved.header.variables
        ):
            # The match will very likely stand, and a traced step would never release the memory.
            saved.forget_values()
            arrival.has_values = False

        notes = self._report(saved, match)
        if earlier not in (None, match.sources) and not self.rule_warns:
            notes.insert(0, "Now that the weights are loaded, the state was matched again.")
        return notes

    def _scalar_values(self, arrival: _Arrival) -> list[tuple[Slot, Any]]:
        counters = {name: self._first_values.get(name, 0) for name in _COUNTERS}
        values = counters | arrival.saved.scalars
        return [
            (variable, values[name])
            for name, variable in self.scalars.items()
            if name in values and arrival.assigned_scalars.get(name) is not variable
        ]

    def _slot_values(self, arrival: _Arrival, sources: matching.Pairs) -> list[tuple[Slot, Any]]:
        values: list[tuple[Slot, Any]] = []
        for i, slots in enumerate(self.slots):
            stored = arrival.saved.slots[sources[i]] if i in sources else {}
            changed = arrival.sources is None or arrival.sources.get(i) != sources.get(i)
            if changed := changed or self._lags(i, stored):
                clock = arrival.saved.scalars.get(CLOCK, 0.0)
                stored = average_access.as_kept(self.parameters[i], stored, clock)
            for name, (variable, spec, first_value) in slots.items():
                if name not in stored and (changed or spec.start != 0):
                    values.append((variable, first_value()))
                elif changed and self._converts(i, name, stored):
                    ours = conversion.to_our_extent(self.parameters[i], stored[name])
                    values.append((variable, ours))
                elif changed:
                    values.append((variable, stored[name]))
        return values

    def _lags(self, position: int, stored: Mapping[str, np.ndarray]) -> bool:
        """Whether the file's averages must catch up, with weights that may be yet to load."""
        return average_access.needs_weights(self.parameters[position], stored)

    def _copies_weights(self, saved: Saved, match: matching.Match) -> bool:
        """Whether a slot that starts afresh may have copied weights that are yet to load."""
        return any(
            entry.spec.start != 0
            and (i not in match.sources or name not in saved.slots[match.sources[i]])
            for i, slots in enumerate(self.slots)
            for name, entry in slots.items()
        )

    def _fits(self, position: int, stored: Mapping[str, np.ndarray]) -> bool:
        slots = self.slots[position]
        return all(
            slots[name].variable.shape == stored[name].shape
            or self._converts(position, name, stored)
            for name in slots.keys() & stored.keys()
        )

    def _converts(self, position: int, name: str, stored: Mapping[str, np.ndarray]) -> bool:
        parameter, spec = self.parameters[position], self.slots[position][name].spec
        return name in stored and conversion.has_other_extent(parameter, spec, stored[name].shape)

    def _identities(self, incoming: Mapping[int, str | None]) -> list[matching.Identity]:
        def fingerprint(i: int) -> str | None:
            if i in incoming or not (self.slots[i] or self.among):
                return incoming.get(i)
            return matching.current_fingerprint(self.parameters[i].variable)

        return [matching.Identity(p.path, fingerprint(i)) for i, p in enumerate(self.parameters)]

    def _updates(self) -> int:
        return int(tf.convert_to_tensor(self._counter()))

    # What the user is told.

    def _report(self, saved: Saved, match: matching.Match) -> list[str]:
        paths, saved_paths = [p.path for p in self.parameters], saved.header.variables
        # Averages load whole with or without their clock and stamps.
        missed = [name for name in _COUNTERS if name != CLOCK]
        lacking = [f"`{n}`" for n in missed if n in self.scalars and n not in saved.scalars]
        unused = [f"`{n}`" for n in missed if n in saved.scalars and n not in self.scalars]
        converted = []
        for i, j in sorted(match.sources.items()):
            ours, theirs = self.slots[i], saved.slots[j]
            needed = [name for name, entry in ours.items() if not entry.spec.dispensable]
            lacking += [f"`{name}` of '{paths[i]}'" for name in needed if name not in theirs]
            spare_slots = [name for name in theirs if name not in ours and name != STAMPS.name]
            unused += [f"`{name}` of '{saved_paths[j]}'" for name in spare_slots]
            converted += [f"`{n}` of '{paths[i]}'" for n in ours if self._converts(i, n, theirs)]

        notes, untrained = [], not saved_paths and not saved.scalars.get("step")
        if any(self.slots) and not (self.rule_warns or untrained):
            taken = set(match.sources.values())
            fresh = [i for i, own in enumerate(self.slots) if own and i not in match.sources]
            spare = [j for j, own in enumerate(saved.slots) if own and j not in taken]
            lacking = [f"all of '{paths[i]}'" for i in fresh] + lacking
            unused = [f"state of '{saved_paths[j]}'" for j in spare] + unused
            notes += load_warnings.doubtful_match(self.kind, match.doubt)
        notes += load_warnings.afresh(self.kind, lacking) + load_warnings.converted(converted)
        return notes + load_warnings.unused(self.kind, unused)

    def _settings(self) -> dict[str, float]:
        return _numbers({name: v for name, v in self.scalars.items() if name not in _COUNTERS})

    def _note_start(self, name: str, values: Iterable[float]) -> None:
        self._started_with.setdefault(name, set()).update(values)

    def _replaced_settings(self, saved: Saved) -> list[str]:
        notes = []
        for name, ours in self._settings().items():
            if name in saved.scalars:
                starts = self._started_with.get(name, ()) if self._updates() else ()
                theirs = saved.scalars[name].item()
                notes += load_warnings.replaced_setting(name, ours, starts, theirs, saved.header)
        return notes


def _numbers(scalars: Mapping[str, tf.Variable]) -> dict[str, float]:
    """Leaves out any that has no value yet, as the function being traced has made it."""
    with tf.init_scope():
        return {name: v.numpy().item() for name, v in scalars.items() if has_value(v)}


def _assign(values: Iterable[tuple[Slot, Any]]) -> None:
    """Writes each pack once."""
    whole, packs = [], {}
    for slot, value in values:
        if not isinstance(slot, Part):
            whole.append((slot, value))
            continue
        if id(slot.pack) not in packs:
            packs[id(slot.pack)] = slot.pack, np.array(slot.pack.numpy())
        packs[id(slot.pack)][1][slot.offset : slot.end] = conversion.as_array(value).ravel()
    for variable, value in (*whole, *packs.values()):
        assign_everywhere(variable, value)
