"""An optimizer's state under names, and the one way in which a file's state reaches it."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._engine import load_warnings, matching
from .._engine.first_values import FirstValues
from .._engine.header import Header
from .._engine.packing import Slot
from .._engine.parameters import Parameter, has_value
from .._engine.upkeep_slots import CLOCK
from . import load_report
from .stored_format import COUNTERS, Saved
from .variable_state import Assignment, VariableState, assign_all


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

    def __init__(self, kind: str, iterations: Callable[[], Any], first_values: FirstValues) -> None:
        self.kind = kind
        # A wrapper's innermost optimizer, and whether that one will give the warnings they share.
        self.rule = kind
        self.rule_warns = False
        # Those of a MultiOptimizer.
        self.patterns: list[str] = []
        # Inside one, all of its variables. The others' weights also tell which is which.
        self.among: Sequence[Parameter] = ()
        self.scalars: dict[str, tf.Variable] = {}
        self.variables: list[VariableState] = []
        self.packs: list[tf.Variable] = []
        self.built = False
        self._counter = iterations
        self._first_values = first_values
        self._first_scalars: dict[str, float] = {}
        self._started_with: dict[str, set[float]] = {}
        self._arrival: _Arrival | None = None

    def add_scalar(self, name: str, variable: tf.Variable) -> None:
        self.scalars[name] = variable
        for value in _numbers({name: variable}).values():
            self._note_start(name, [value])
            self._first_scalars[name] = value

    def add_variables(self, variables: Sequence[VariableState]) -> None:
        self.variables, self.built = list(variables), True
        if self.among:
            own = {state.parameter.key: state for state in variables}
            self.variables = [own.get(p.key) or VariableState(p, {}) for p in self.among]
        for name, value in self._settings().items():
            self._note_start(name, [value])

    # Saving.

    def names(self) -> tuple[list[str], list[str]]:
        """Those of the scalars and of the slots. Before `build`, also of what waits for it."""
        waiting = self._waiting
        counters = [name for name in COUNTERS if waiting and name in waiting.scalars]
        slots = waiting.slots if waiting else [own.specs for own in self.variables]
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
        if waiting:
            return waiting.slots[int(index)][slot]
        return self.variables[int(index)].parameter.state[slot]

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
        assign_all(self._scalar_values(arrival))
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
            lambda i, j: self.variables[i].fits(saved.slots[j]),
            weights_loaded,
        )
        if earlier is not None and not arrival.has_values:
            match = match._replace(sources=dict(match.sources.items() & earlier.items()))
        assign_all(self._slot_values(arrival, match.sources))
        arrival.sources = match.sources

        paired = [(own, saved.slots_of(i, match.sources)) for i, own in enumerate(self.variables)]
        lags = any(own.lags(stored) for own, stored in paired)
        copies = any(own.possible_copies(stored) for own, stored in paired)
        same_paths = matching.same_distinct_paths([v.path for v in ours], saved.header.variables)
        if weights_loaded or (match.certain and not (lags or copies)):
            self._arrival = None
        elif same_paths and not lags:
            # The match will very likely stand, and a traced step would never release the memory.
            saved.forget_values()
            arrival.has_values = False

        notes = load_report.sentences(
            self.kind,
            self.scalars,
            self.variables,
            saved,
            match,
            covers_pairing=not self.rule_warns,
        )
        if earlier not in (None, match.sources) and not self.rule_warns:
            notes.insert(0, "Now that the weights are loaded, the state was matched again.")
        return notes

    def _scalar_values(self, arrival: _Arrival) -> list[Assignment]:
        counters = {name: self._first_scalars.get(name, 0) for name in COUNTERS}
        values = counters | arrival.saved.scalars
        return [
            (variable, values[name])
            for name, variable in self.scalars.items()
            if name in values and arrival.assigned_scalars.get(name) is not variable
        ]

    def _slot_values(self, arrival: _Arrival, sources: matching.Pairs) -> list[Assignment]:
        values, clock = [], arrival.saved.scalars.get(CLOCK, 0.0)
        for i, own in enumerate(self.variables):
            stored = arrival.saved.slots_of(i, sources)
            same_pair = arrival.sources is not None and arrival.sources.get(i) == sources.get(i)
            if same_pair and not own.lags(stored):
                values += own.restarted(own.possible_copies(stored), self._first_values)
            else:
                values += own.loaded(stored, clock, self._first_values)
        return values

    def _identities(self, incoming: Mapping[int, str | None]) -> list[matching.Identity]:
        identities = []
        for i, own in enumerate(self.variables):
            fingerprint = incoming.get(i)
            if i not in incoming and (own.specs or self.among):
                fingerprint = matching.current_fingerprint(own.parameter.variable)
            identities.append(matching.Identity(own.parameter.path, fingerprint))
        return identities

    def _updates(self) -> int:
        return int(tf.convert_to_tensor(self._counter()))

    # The settings that are stored, such as the rate.

    def _settings(self) -> dict[str, float]:
        return _numbers({name: v for name, v in self.scalars.items() if name not in COUNTERS})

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
