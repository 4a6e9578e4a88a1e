"""What all of our Keras optimizers share: their variables, their gradients and their files."""

import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from .._engine import stepping
from .._engine.first_values import FirstValues
from .._engine.parameters import Gradient, Parameter, pair_up, refuse_repeats
from .._engine.slots import SlotSpec
from .._engine.step import Share
from . import internals, slots, stored_format
from .checkpoints import CheckpointHeader
from .stored_state import StoredState
from .variable_state import VariableState

register = keras.saving.register_keras_serializable(package="tf_fused_optimizers")

# For entry points. Our code needs no AutoGraph, which would only slow tracing down.
unconverted = tf.autograph.experimental.do_not_convert


def refuse_if_all_missing(grads: Sequence[Any]) -> None:
    if all(grad is None for grad in grads):
        raise ValueError("No gradients provided for any variable.")


def require_tensorflow(user: str) -> None:
    if keras.backend.backend() != "tensorflow":
        raise RuntimeError(
            f"{user} needs Keras's TensorFlow backend, but it is {keras.backend.backend()!r}. "
            "Set KERAS_BACKEND=tensorflow."
        )


class Parameters:
    """Keeps the model's variables where Keras does not take them for the optimizer's."""

    def __init__(self) -> None:
        self.by_key: dict[Hashable, Parameter] = {}


class _Untouched:
    """Takes the place of a variable that is not to be assigned."""

    def assign(self, value: Any) -> None:
        pass


class BaseOptimizer(keras.optimizers.Optimizer):
    """A Keras optimizer whose state is stored under names."""

    # Otherwise `tf.train.Checkpoint` would store each list attribute by position.
    _self_setattr_tracking = False
    built: bool

    def _start_state(self, kind: str) -> None:
        require_tensorflow(kind)
        self._parameters = Parameters()
        self._first_values = FirstValues()
        # Without a cycle, the state is freed as soon as the optimizer is dropped.
        optimizer = weakref.proxy(self)
        self._stored = StoredState(kind, lambda: optimizer.iterations, self._first_values)
        self._header = CheckpointHeader(optimizer, self._stored)

    def _store_scalar(self, name: str, variable: keras.Variable | tf.Variable) -> None:
        is_keras = isinstance(variable, keras.Variable)
        self._stored.add_scalar(name, variable.value if is_keras else variable)

    def _add_scalar(self, name: str, value: float, dtype: str) -> keras.Variable:
        with tf.init_scope():
            variable = self.add_variable(
                (),
                lambda shape, dtype: tf.constant(value, dtype),
                dtype,
                aggregation="only_first_replica",
                name=name,
            )
            self._store_scalar(name, variable)
        return variable

    def _slots(self, parameter: Parameter) -> Iterable[SlotSpec]:
        """The state that one variable needs."""
        return ()

    def _before_build(self, parameters: Sequence[Parameter]) -> None:
        """Sees all variables before any has state."""

    @unconverted
    def build(self, variables: Iterable[Any]) -> None:
        """Creates the state for `variables`. The first `apply` does so if nothing else has."""
        if self.built:
            return
        parameters = [self._describe(variable) for variable in variables]
        refuse_repeats(parameters)
        with tf.init_scope():
            self._before_build(parameters)
            states = [self._wanted_state(parameter) for parameter in parameters]
            wanted = [(own.parameter, spec) for own in states for spec in own.specs.values()]
            self._stored.packs = slots.create(self, wanted, self._first_values)
        for index, parameter in enumerate(parameters):
            parameter.position = index
            self._parameters.by_key[parameter.key] = parameter
            internals.add_model_variable(self, parameter.owner)
        self._stored.add_variables(states)
        self.built = True
        self._stored.place_waiting()

    def _wanted_state(self, parameter: Parameter) -> VariableState:
        specs = self._slots(parameter) if parameter.updatable else ()
        return VariableState(parameter, {spec.name: spec for spec in specs})

    def _describe(self, owner: Any) -> Parameter:
        if isinstance(owner, keras.Variable):
            variable, path = owner.value, owner.path
        elif isinstance(owner, tf.Variable):
            variable, path = owner, owner.name.removesuffix(":0")
        else:
            raise TypeError(f"An optimizer updates variables, but was given {owner!r}.")
        return Parameter(internals.key_of(self, owner), path, variable, owner)

    def _resolve(self, variables: Iterable[Any] | None) -> list[Any]:
        """The variables of a step, with their state built and loaded."""
        if variables is None and not self.built:
            raise ValueError("Pass the variables with the gradients, or call `build` first.")
        variables = internals.model_variables(self) if variables is None else list(variables)
        self.build(variables)
        self._stored.settle()
        return variables

    def _with_parameters(
        self, grads: Sequence[Any], variables: Sequence[Any]
    ) -> list[tuple[Parameter, Any]]:
        if len(grads) != len(variables):
            raise ValueError(f"There are {len(grads)} gradients for {len(variables)} variables.")
        parameters = [self._find(variable) for variable in variables]
        refuse_repeats(parameters)
        return list(zip(parameters, grads, strict=True))

    def _pair_up(self, grads: Sequence[Any], variables: Sequence[Any]) -> list[Gradient]:
        """Checks the whole step, and leaves out the missing gradients."""
        pairs = self._with_parameters(grads, variables)
        return [pair_up(parameter, grad) for parameter, grad in pairs if grad is not None]

    def _shares(self, grads: Sequence[Any], variables: Iterable[Any] | None) -> list[Share]:
        """Checks a step, and returns the part of it that falls to each rule. It writes nothing."""
        raise NotImplementedError

    def _apply(self, grads: Sequence[Any], variables: Iterable[Any] | None) -> None:
        if len(grads) == 0:
            return
        refuse_if_all_missing(grads)
        shares = self._shares(grads, variables)
        with tf.name_scope("_".join(share.step.rule.op_name for share in shares)):
            stepping.run(stepping.summed_over_replicas(shares))

    def _find(self, variable: Any) -> Parameter:
        known = isinstance(variable, keras.Variable | tf.Variable)
        parameter = self._parameters.by_key.get(internals.key_of(self, variable)) if known else None
        if parameter is None:
            raise ValueError(
                f"Unknown {self._describe(variable)}: this optimizer was built for other "
                "variables. Call `build` with all of them first, or make a new optimizer."
            )
        return parameter

    @unconverted
    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Any]]) -> Any:
        """Applies pairs of a gradient and its variable, and returns `iterations`."""
        pairs = list(grads_and_vars)
        self.apply([grad for grad, _ in pairs], [variable for _, variable in pairs])
        return self.iterations

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Assigns one array to each of `variables`."""
        variables = self.variables
        if not self.built:
            raise ValueError("Call `build` before `set_weights`.")
        if len(weights) != len(variables):
            raise ValueError(f"There are {len(weights)} weights for {len(variables)} variables.")
        values = [tf.convert_to_tensor(w, v.dtype) for v, w in zip(variables, weights, strict=True)]
        for variable, value in zip(variables, values, strict=True):
            if variable.shape != value.shape:
                raise ValueError(
                    f"'{variable.path}' has shape {variable.shape}, but is given {value.shape}."
                )
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    @property
    def variables(self) -> list[Any]:
        # Keras's wrappers save a second copy of these, and load it by position into whichever
        # optimizer they wrap. Nothing but the caller tells that from their `set_weights`.
        if internals.is_loading_by_position():
            return [_Untouched() for _ in self._all_variables()]
        return self._all_variables()

    def _all_variables(self) -> list[Any]:
        return internals.own_variables(self)

    def save_own_variables(self, store: Any) -> None:
        self._stored.settle()
        stored_format.write(store, self._stored.header(), self._stored.value)

    def load_own_variables(self, store: Any) -> None:
        if not store.keys():
            self._stored.note_absence()
            return
        header = stored_format.read_header(store)
        if self._stored.accepts(header) and header is not None:
            self._stored.load(stored_format.Saved(header, stored_format.read_arrays(store)))

    def _trackable_children(self, save_type: Any = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        children = super()._trackable_children(save_type, **kwargs)
        if save_type == "savedmodel":
            return children | self._header.saved_model_children()
        return children | self._header.checkpoint_children()

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        tracked = super()._lookup_dependency(name)
        restoring = cached_dependencies is not None
        return self._header.look_up(name) if restoring and tracked is None else tracked
