"""The adapter to Keras 2: state in its slots, under the keys of Addons' checkpoints."""

import copy
import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn

import tensorflow as tf
import tf_keras

from .. import _arguments, _hooks, _settings
from .._engine import conversion, pooled_exchange, replicas, target
from .._engine.conditioning import Clipping
from .._engine.first_values import FirstValues
from .._engine.parameters import Gradient, Parameter, pair_up, refuse_repeats
from .._engine.slots import SlotSpec
from .._settings import CLIPPING
from ._checkpoints import Checkpointed
from ._state import State

register = tf_keras.utils.register_keras_serializable(package="tf_fused_optimizers")

# The parts of Keras 2's step that a subclass can replace there, and not here.
_UNCALLED = (
    "_resource_apply_dense",
    "_resource_apply_sparse",
    "_resource_apply_sparse_duplicate_indices",
    "_distributed_apply",
    "_prepare",
    "_prepare_local",
    "_decayed_lr",
)
_INSTEAD = (
    "Override `_transform_gradients` or `apply_gradients` instead. For a decoupled decay, pass "
    "`weight_decay`, and for a changing rate a schedule."
)


def key_of(variable: tf.Variable) -> Hashable:
    """As Keras 2 has it: alike for a mirrored variable and its copies."""
    for part in (variable, getattr(variable, "_handle", None)):
        if hasattr(part, "_distributed_container"):
            variable = part._distributed_container()  # type: ignore[union-attr]
            break
    return (
        variable._shared_name if getattr(variable, "_in_graph_mode", False) else variable._unique_id
    )


def describe(variable: tf.Variable) -> Parameter:
    # Addons searches a name with its ":0".
    return Parameter(key_of(variable), variable.name, variable, variable)


def as_pairs(gradients: Iterable[Gradient]) -> list[tuple[Any, tf.Variable]]:
    return [(gradient.as_tensorflow(), gradient.parameter.variable) for gradient in gradients]


def can_be_slot(parameter: Parameter, spec: SlotSpec) -> bool:
    """Keras can load a SavedModel only if each slot has the shape and dtype of its variable.

    Slots of 16 bits are left to mean that a checkpoint is not ours.
    """
    dtypes = {parameter.dtype, parameter.state_dtype, spec.dtype(parameter.dtype)}
    return parameter.shape == spec.shape(parameter.shape) and len(dtypes) == 1


class LegacyOptimizer(_settings.Checked, Checkpointed):
    """A subclass makes its slots in `_create_slots`, and its step in `_update`."""

    _HAS_AGGREGATE_GRAD = True
    # Where Keras 2's namesake of a rule calls a slot otherwise.
    _keras_slot_names: ClassVar[dict[str, str]] = {}

    def __init__(self, name: str, **kwargs: Any) -> None:
        for setting in (*CLIPPING, "decay"):
            if kwargs.get(setting) is not None:
                kwargs[setting] = _arguments.non_negative(setting, kwargs[setting])
        super().__init__(name, **kwargs)
        self._first_values = FirstValues()
        self._keras_aggregator = (
            None if kwargs.get("gradient_aggregator") else self.gradient_aggregator
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        # A copy has state of its own, but updates the same variables.
        memo.update({id(p.variable): p.variable for p in self._parameters.values()})
        memo[id(self._distribution_strategy)] = self._distribution_strategy
        # Keras would assign the settings one by one, and so check each without the others.
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo), _traced=False)
        return twin

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "LegacyOptimizer":
        with tf_keras.utils.custom_object_scope(custom_objects or {}):
            return cls(**config)

    def _check_of(self, name: str) -> _arguments.Check | None:
        return _arguments.optional(_arguments.non_negative) if name in CLIPPING else None

    def _refuse_misfit(self, name: str) -> None:
        if all(getattr(self, norm, None) is not None for norm in ("clipnorm", "global_clipnorm")):
            raise ValueError("Only one of `clipnorm` and `global_clipnorm` can be set.")

    def _update(self, gradients: Sequence[Gradient], clipping: Clipping) -> None:
        raise NotImplementedError

    def _inner_optimizers(self) -> list[Any]:
        """Those that this one steps, which may be Keras's."""
        return []

    def _ours_inside(self) -> Iterator["LegacyOptimizer"]:
        """At any depth."""
        for inner in self._inner_optimizers():
            if isinstance(inner, LegacyOptimizer):
                yield inner
                yield from inner._ours_inside()

    def _note_assigned(self, keys: Iterable[Hashable]) -> None:
        """These variables or their state have changed outside of a step."""

    def _new_parameters(self, variables: Iterable[tf.Variable]) -> list[Parameter]:
        """Registers and returns those that have no state yet."""
        described = (describe(v) for v in variables if key_of(v) not in self._parameters)
        new = {parameter.key: parameter for parameter in described if parameter.updatable}
        for position, parameter in enumerate(new.values(), len(self._parameters)):
            parameter.position = position
        self._parameters.update(new)
        return list(new.values())

    def _add_state(self, parameter: Parameter, spec: SlotSpec) -> None:
        first_value = functools.partial(self._first_values.of, parameter, spec)
        is_slot = can_be_slot(parameter, spec)
        if is_slot:
            name = self._keras_slot_names.get(spec.name, spec.name)
            initializer = "zeros" if spec.start == 0 else lambda shape, dtype: first_value()
            parameter.state[spec.name] = self.add_slot(parameter.variable, name, initializer)
        else:
            self._weights.append(self._add_beside(parameter, spec))
        self._note_state(State(parameter, spec, first_value, by_position=not is_slot))

    def _goes_by_position(self, variable: tf.Variable, name: str) -> bool:
        """Whether this state of the variable is, or will be, no slot."""
        return False

    def variables(self) -> list[tf.Variable]:
        return self.weights

    def set_weights(self, weights: Sequence[Any]) -> None:
        super().set_weights([conversion.as_array(value) for value in weights])
        for optimizer in (self, *self._ours_inside()):
            optimizer._note_assigned(optimizer._parameters)

    def _add_beside(self, parameter: Parameter, spec: SlotSpec) -> tf.Variable:
        first_value = functools.partial(self._first_values.of, parameter, spec)
        with self._distribution_strategy_scope():
            extended = tf.distribute.get_strategy().extended
            with extended.colocate_vars_with(parameter.variable):
                path = f"{parameter.variable._shared_name}/{spec.name}"
                parameter.state[spec.name] = tf.Variable(first_value, trainable=False, name=path)
        return parameter.state[spec.name]

    def _create_or_restore_slot_variable(
        self, slot_variable_position: Any, slot_name: str, variable: Any, **kwargs: Any
    ) -> Any:
        if not self._takes_slot(slot_variable_position):
            return None
        if variable.dtype in (tf.float16, tf.bfloat16):
            raise ValueError(
                f"The checkpoint has 16-bit optimizer state for '{variable.name}', and ours is "
                "float32. Restore the model without its optimizer."
            )
        # Keras would restore into one slot for the whole variable, and never use that.
        if isinstance(variable, tf.__internal__.distribute.ShardedVariable):
            with tf.init_scope():
                for shard in variable.variables:
                    self.add_slot(shard, slot_name)
                self._create_slots_for_sharded_variables(variable.variables)
        else:
            ours = {keras: own for own, keras in self._keras_slot_names.items()}
            name = ours.get(slot_name, slot_name)
            if self._goes_by_position(variable, name):
                self._take_slot_value(key_of(variable), name, slot_variable_position)
                return None
        return super()._create_or_restore_slot_variable(
            slot_variable_position, slot_name, variable, **kwargs
        )

    @tf.autograph.experimental.do_not_convert
    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Any]],
        name: str | None = None,
        experimental_aggregate_gradients: bool = True,
    ) -> Any:
        """Applies pairs of a gradient and its variable."""
        if not tf.compat.v1.executing_eagerly_outside_functions():
            raise RuntimeError("These optimizers need TensorFlow 2's eager mode, not a `Session`.")
        self._begin_step()
        given = list(grads_and_vars)
        pairs = [(grad, variable) for grad, variable in given if grad is not None]
        if not pairs:
            if given:
                raise ValueError("No gradients provided for any variable.")
            return tf.no_op()
        if len(pairs) < len(given):
            missing = [variable.name for grad, variable in given if grad is None]
            tf.get_logger().warning("Gradients do not exist for the variables %s.", missing)
        with tf.name_scope(name or self._name):
            with tf.init_scope():
                self._create_all_weights([variable for _, variable in pairs])
            gradients = self._pair_up(pairs)
            custom = self._custom_aggregation()
            if (replicas.are_several(gradients) or custom) and experimental_aggregate_gradients:
                owner = custom or self
                pairs = owner._aggregate_gradients(owner._transform_unaggregated_gradients(pairs))
            pairs, clipping = self._transformed(pairs)
            self._update(self._pair_up(pairs), clipping)
        if tf.executing_eagerly():
            return self.iterations
        # Keras's LossScaleOptimizer needs one op for all replicas, to put in a `tf.cond`.
        return tf.__internal__.distribute.interim.maybe_merge_call(
            lambda _: tf.no_op(), tf.distribute.get_strategy()
        )

    def _begin_step(self) -> None:
        _hooks.refuse(self, _UNCALLED, _INSTEAD)
        self._note_step()

    def _custom_aggregation(self) -> "LegacyOptimizer | None":
        """The optimizer on which the user has changed how gradients are summed, if any."""
        hooks = ("_transform_unaggregated_gradients", "_aggregate_gradients")
        custom = self.gradient_aggregator is not self._keras_aggregator
        return self if custom or _hooks.overridden(self, hooks) else None

    def _transformed(self, pairs: Any) -> tuple[Any, Clipping]:
        """The pairs after the user's transformations, and the clipping that is still to do."""
        if _hooks.overridden(self, ["_transform_gradients"]):
            return self._transform_gradients(pairs), Clipping()
        for transform in self.gradient_transformers:
            pairs = transform(pairs)
        return pairs, Clipping(self.clipnorm, self.global_clipnorm, self.clipvalue)

    def _clipped(self, gradients: Sequence[Gradient], clipping: Clipping) -> Sequence[Gradient]:
        """By Keras's own functions, where no op of ours will clip."""
        pairs = as_pairs(gradients)
        for name in reversed(CLIPPING):
            if getattr(clipping, name):
                pairs = getattr(self, f"_{name}_fn")(pairs)
        return self._pair_up(pairs)

    def _resource_apply_dense(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"{type(self).__name__} updates all variables in one op, so a wrapper that updates "
            "one at a time, as those of Addons do, cannot wrap it. Use `tfo.legacy`'s."
        )

    _resource_apply_sparse = _resource_apply_dense

    @property
    def _ends_in_a_rule(self) -> bool:
        inside = self._inner_optimizers()
        return all(isinstance(o, LegacyOptimizer) and o._ends_in_a_rule for o in inside)

    def _aggregate_gradients(self, grads_and_vars: Iterable[tuple[Any, Any]]) -> Any:
        """Keras's sum expands pooled rows, fails on bfloat16 ones, and on a TPU makes all dense."""
        pairs = list(grads_and_vars)
        custom = self.gradient_aggregator is not self._keras_aggregator
        special = any(pooled_exchange.suits(g) or replicas.needs_widening(g) for g, _ in pairs)
        if custom or not ((target.for_tpu() or special) and self._ends_in_a_rule):
            return super()._aggregate_gradients(pairs)
        return as_pairs(replicas.all_reduce(self._pair_up(p for p in pairs if p[0] is not None)))

    def _pair_up(self, pairs: Iterable[tuple[Any, Any]]) -> list[Gradient]:
        gradients = [
            pair_up(self._parameters.get(key_of(variable)) or describe(variable), grad)
            for grad, variable in pairs
        ]
        refuse_repeats([gradient.parameter for gradient in gradients])
        return gradients
