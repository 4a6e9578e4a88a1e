"""The stored state as `tf.train.Checkpoint` and SavedModels see it.

TensorFlow would restore entry i into the slot of variable i, whatever either is. So an entry is
never offered for restoring. TensorFlow sets it aside, and the header takes all of them at once.
"""

import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .._engine import matching
from .._engine.conversion import as_array
from .._engine.header import HEADER, Header, some
from .._engine.packing import Part, value_of
from . import internals
from .stored_format import Saved
from .stored_state import StoredState

_VALUE = "VARIABLE_VALUE"


class _Entry(tf.__internal__.tracking.Trackable):
    """Stands for one name before and after `build`, so that a restore's status stays true."""

    def __init__(self, state: StoredState, name: str) -> None:
        self._state, self._name = state, name
        self._maybe_initialize_trackable()

    def _read(self) -> tf.Tensor:
        self._state.settle()
        return value_of(self._state.value(self._name))

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return {_VALUE: self._read()}

    def _copy_trackable_to_cpu(self, object_map: Any) -> None:
        value = self._read()
        with tf.device("CPU"):  # For asynchronous checkpoints.
            if self not in object_map:
                object_map[self] = tf.Variable(value, trainable=False)
            object_map[self].assign(value)


class _Text(tf.train.experimental.PythonState):
    def __init__(self, text: str) -> None:
        self._text = text

    def serialize(self) -> str:
        return self._text

    def deserialize(self, string_value: str) -> None:
        self._text = string_value


class CheckpointHeader(tf.train.experimental.PythonState):
    def __init__(self, optimizer: Any, state: StoredState) -> None:
        self._optimizer, self._state = optimizer, state
        self._entries: dict[str, _Entry] = {}
        # Whether the header is written at another time than the weights are read.
        self._out_of_step = False

    def checkpoint_children(self) -> dict[str, Any]:
        names = list(itertools.chain(*self._state.names()))
        for name in names:
            if name not in self._entries:
                self._entries[name] = _Entry(self._state, name)
        return {HEADER: self, **{name: self._entries[name] for name in names}}

    def saved_model_children(self) -> dict[str, Any]:
        """A saved function refers to the variables themselves, and so to the packs."""
        self._state.settle()
        header = self._state.header()
        children = {f"pack_{i}": pack for i, pack in enumerate(self._state.packs)}
        pack_names = {id(pack): name for name, pack in children.items()}
        for name in (*header.scalars, *header.slots):
            value = self._state.value(name)
            if isinstance(value, Part):
                header.packed[name] = pack_names[id(value.pack)], value.offset, list(value.shape)
            elif isinstance(value, np.ndarray):
                children[name] = tf.Variable(value, trainable=False)
            else:
                children[name] = value
        return {HEADER: _Text(header.to_json()), **children}

    def look_up(self, name: str) -> "CheckpointHeader | None":
        """What a checkpoint's child of this name is restored into at once."""
        if name in internals.COUNTERS:
            self._state.accepts(None)
        return self if name == HEADER else None

    def serialize(self) -> str:
        self._state.settle()
        header = self._state.header()
        return (header.timeless() if self._out_of_step else header).to_json()

    def _serialize_to_tensors(self) -> Any:
        self._out_of_step |= not tf.executing_eagerly()
        return super()._serialize_to_tensors()

    def _copy_trackable_to_cpu(self, object_map: Any) -> None:
        self._out_of_step = True  # The checkpoint is asynchronous.

    def deserialize(self, string_value: str) -> None:
        """Runs when the checkpoint's objects have been found, and before any tensor is restored."""
        positions = self._take_positions()
        header = Header.from_json(string_value)
        if not self._state.accepts(header):
            return
        arrays = {name: as_array(_value_at(position)) for name, position in positions.items()}
        saved = Saved(header, arrays)
        try:
            self._state.load(saved, self._incoming_weights(header, positions))
        finally:  # A warning may be an error.
            for name, entry in self.checkpoint_children().items():
                if name in positions:
                    positions[name].bind_object(entry)
                    entry._update_uid = self._update_uid
        if "step" in positions:
            _warn_of_hidden_weights(header, positions["step"].checkpoint.object_by_proto_id)

    def _take_positions(self) -> dict[str, Any]:
        aside = self._optimizer._deferred_dependencies
        positions = {
            name: position
            for name, waiting in aside.items()
            for position in waiting
            if position.restore_uid == self._update_uid and position.is_simple_variable()
        }
        for name in positions:
            del aside[name]
        return positions

    def _incoming_weights(self, header: Header, positions: dict[str, Any]) -> dict[int, str | None]:
        parameters = [own.parameter for own in self._state.variables]
        if not positions or matching.same_distinct_paths(
            [parameter.path for parameter in parameters], header.variables
        ):
            return {}
        position = next(iter(positions.values()))
        nodes = {id(found): n for n, found in position.checkpoint.object_by_proto_id.items()}
        return {
            i: matching.fingerprint(_value_at(position.create_child_position(nodes[id(p.owner)])))
            for i, p in enumerate(parameters)
            if p.updatable and id(p.owner) in nodes
        }


def _warn_of_hidden_weights(header: Header, restored: Mapping[int, Any]) -> None:
    """Keras's own optimizers list their variables, which brings these into a checkpoint too."""
    objects = {id(found): found for found in restored.values()}
    models = [model for model in objects.values() if isinstance(model, keras.Model)]
    hidden = [v.path for m in models for v in m.trainable_variables if id(v) not in objects]
    reached = sum(isinstance(found, keras.Variable | tf.Variable) for found in objects.values())
    if hidden and reached < len(header.variables):
        warnings.warn(
            "The checkpoint has the optimizer's state, but restores no weights into "
            f"{some(map(repr, hidden))}. Keras hides layers that are kept in a list "
            "or a dict from `tf.train.Checkpoint`: use `save_weights`, or add "
            "`weights=model.weights` to the checkpoint.",
            stacklevel=2,
        )


def _value_at(position: Any) -> tf.Tensor:
    with tf.device("CPU"):
        return position.value_tensors()[_VALUE]
