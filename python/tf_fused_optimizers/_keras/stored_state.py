"""An optimizer's state under names, as files hold it. docs/saving.md gives the format."""

import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .._engine.packing import Slot
from .slots import SlotSpec

FORMAT_VERSION = 1
HEADER = "header"


class Entry(NamedTuple):
    variable: Slot
    spec: SlotSpec


class StoredState(tf.train.experimental.PythonState):
    """Scalars under their names, and the slots of variable i under `<slot>_<i>`.

    To `tf.train.Checkpoint` this object is the header.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.scalars: dict[str, tf.Variable] = {}
        self.paths: list[str] = []
        self.slots: list[dict[str, Entry]] = []
        self.packs: list[tf.Variable] = []
        self.built = False
        # A file that was loaded before the variables were known.
        self._pending: dict[str, np.ndarray] | None = None
        self._checkpoint_paths: list[str] = []

    def serialize(self) -> str:
        return json.dumps({"format": FORMAT_VERSION, "kind": self.kind, "variables": self.paths})

    def deserialize(self, string_value: str) -> None:
        self._checkpoint_paths = _parse_header(string_value)["variables"]
        if self.built:
            self.finish_loading()

    def save(self, store: Any) -> None:
        arrays = self._pending or {HEADER: np.frombuffer(self.serialize().encode(), np.uint8)}
        for name, array in arrays.items():
            if name not in self.scalars:
                store[name] = array
        for name, variable in self.scalars.items():
            store[name] = variable.numpy()
        for index, slots in enumerate([] if self._pending else self.slots):
            for slot, entry in slots.items():
                store[f"{slot}_{index}"] = entry.variable.numpy()

    def load(self, store: Any) -> None:
        names = set(store.keys())
        if HEADER not in names or _header_of(store)["kind"] != self.kind:
            warnings.warn(
                f"The file holds no {self.kind} state, so the optimizer keeps the state it has.",
                stacklevel=2,
            )
            return
        if self.built:
            self._pending = None
            self._load_slots(store)
        else:
            self._pending = {name: np.asarray(store[name]) for name in names}
        for name in names & set(self.scalars):
            self.scalars[name].assign(np.asarray(store[name]))

    def finish_loading(self) -> None:
        """Call once built. Keeps failing, so that training never goes on from a silent reset."""
        saved = self._checkpoint_paths
        if saved != self.paths and sorted(saved) == sorted(self.paths):
            raise ValueError(
                f"The checkpoint's {self.kind} state is for the variables {saved}, "
                f"and this optimizer has them in another order: {self.paths}."
            )
        self._checkpoint_paths = []
        if self._pending is not None:
            with tf.init_scope():
                self._load_slots(self._pending)
            self._pending = None

    def _load_slots(self, store: Any) -> None:
        saved_paths = _header_of(store)["variables"]
        unused = {name for name in store.keys() if name.rpartition("_")[2].isdigit()}  # noqa: SIM118
        values: list[tuple[Entry, np.ndarray | None]] = []
        missing = []
        for path, source, slots in zip(
            self.paths, self._match(saved_paths), self.slots, strict=True
        ):
            for slot, entry in slots.items():
                name = f"{slot}_{source}"
                if name in unused:
                    unused.remove(name)
                    values.append((entry, _checked(store[name], entry, f"`{slot}` of '{path}'")))
                else:
                    values.append((entry, None))
                    if saved_paths and not entry.spec.dispensable:
                        missing.append(f"`{slot}` of '{path}'")
        for entry, value in values:
            entry.variable.assign(entry.spec.initial_value() if value is None else value)
        if missing:
            warnings.warn(
                f"The file lacks some {self.kind} state, which starts afresh: {_some(missing)}.",
                stacklevel=2,
            )
        if unused:
            warnings.warn(
                f"This {self.kind} has no use for the file's {_some(sorted(unused))}.", stacklevel=2
            )

    def _match(self, saved: Sequence[str]) -> list[int | None]:
        """For each variable, its position in the file."""
        ours, theirs = set(self.paths), set(saved)
        distinct = len(ours) == len(self.paths) and len(theirs) == len(saved)
        if not saved or (distinct and (ours <= theirs or theirs <= ours)):
            positions = {path: position for position, path in enumerate(saved)}
            return [positions.get(path) for path in self.paths]
        # Keras numbers the names of layers anew for each model that a process makes.
        if len(saved) == len(self.paths):
            return list(range(len(saved)))
        raise ValueError(
            f"The file's {self.kind} state is for {len(saved)} variables ({_some(saved)}), and "
            f"this optimizer has {len(self.paths)} others ({_some(self.paths)}). To start with "
            "fresh state, load the weights before `compile`."
        )


def _parse_header(text: str) -> Mapping[str, Any]:
    header = json.loads(text)
    if header["format"] > FORMAT_VERSION:
        raise ValueError(
            f"The optimizer state has format {header['format']}, and this release reads formats "
            f"up to {FORMAT_VERSION}. Upgrade tf-fused-optimizers."
        )
    return header


def _header_of(store: Any) -> Mapping[str, Any]:
    return _parse_header(np.asarray(store[HEADER], np.uint8).tobytes().decode())


def _checked(value: Any, entry: Entry, label: str) -> np.ndarray:
    value = np.asarray(value)
    if entry.variable.shape != value.shape:
        raise ValueError(
            f"{label} has shape {entry.variable.shape}, but shape {value.shape} in the file."
        )
    return value


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:4]) + (f" and {len(items) - 4} more" if len(items) > 4 else "")
