"""Addons' MultiOptimizer, which gives each optimizer the variables of some layers."""

import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from .._engine import checks, graph, load_warnings, stepping
from .._engine.conditioning import Clipping
from .._engine.header import Header, some
from .._engine.parameters import Gradient
from .._engine.step import Share, Wrapping
from ._base import LegacyOptimizer, register
from ._configs import deserialize
from ._wrapper import apply_summed, effective_rate_of, is_plain_rule, next_steps, without_rate

# An "optimizer", and the names of its "weights".
Spec = dict[str, Any]


@register
class MultiOptimizer(LegacyOptimizer):
    """Steps several optimizers, each on the variables of its own layers, as that of Addons does.

    A variable goes by its name, so the layers must be built. One that no optimizer has is not
    trained.

    Args:
        optimizers_and_layers: Pairs of an optimizer, which is one of `tfo.legacy` or any of Keras
            2's, and a layer, a model or a list of layers.
        optimizer_specs: In place of those, what `create_optimizer_spec` makes of each pair.
    """

    def __init__(
        self,
        optimizers_and_layers: Iterable[tuple[Any, Any]] | None = None,
        optimizer_specs: Iterable[Spec] | None = None,
        name: str = "MultiOptimizer",
        **kwargs: Any,
    ) -> None:
        super().__init__(name, **without_rate(self, kwargs))
        if (optimizers_and_layers is None) == (optimizer_specs is None):
            raise RuntimeError("Pass one of `optimizers_and_layers` and `optimizer_specs`.")
        if optimizer_specs is None:
            optimizer_specs = (self.create_optimizer_spec(*p) for p in optimizers_and_layers or ())
        self.optimizer_specs = list(map(self.maybe_initialize_optimizer_spec, optimizer_specs))
        self._noted: set[str] = set()
        for position, optimizer in enumerate(self._inner_optimizers()):
            if not isinstance(
                optimizer, tf_keras.optimizers.legacy.Optimizer | tf_keras.optimizers.Optimizer
            ):
                raise TypeError(
                    "Each optimizer must be from `tfo.legacy` or `tf_keras.optimizers`, "
                    f"but one is {optimizer!r}."
                )
            self._track_trackable(optimizer, f"optimizer_{position}")

    @classmethod
    def create_optimizer_spec(cls, optimizer: Any, layers_or_model: Any) -> Spec:
        """The optimizer, with the names of the layers' weights."""
        layers = tf.nest.flatten(layers_or_model)
        return {"optimizer": optimizer, "weights": [w.name for x in layers for w in x.weights]}

    @classmethod
    def maybe_initialize_optimizer_spec(cls, optimizer_spec: Spec) -> Spec:
        """The same, with an optimizer in place of a config."""
        optimizer = optimizer_spec["optimizer"]
        if isinstance(optimizer, dict):
            return {**optimizer_spec, "optimizer": deserialize(tf_keras.optimizers, optimizer)}
        return optimizer_spec

    def _inner_optimizers(self) -> list[Any]:
        """Each once, though it may be in several specs."""
        return list({id(s["optimizer"]): s["optimizer"] for s in self.optimizer_specs}.values())

    def _kinds(self) -> tuple[str, str | None]:
        return "MultiOptimizer", None

    @property
    def weights(self) -> list[tf.Variable]:
        weights = list(self._weights)
        for position, optimizer in enumerate(self._inner_optimizers()):
            taken, own = {weight.name for weight in weights}, optimizer.variables()
            for weight in own:
                if weight.name in taken:  # An .h5 file stores them by name.
                    _rename(weight, f"optimizer_{position}/{weight.name}")
            weights += own
        return weights

    def effective_learning_rate(self, variable: tf.Variable) -> tf.Tensor:
        """That of the variable's rule."""
        for spec in self.optimizer_specs:
            if variable.name in spec["weights"] and isinstance(spec["optimizer"], LegacyOptimizer):
                return effective_rate_of(spec["optimizer"], variable)
        raise ValueError(f"No rule of `tfo.legacy` updates '{variable.name}'.")

    def _begin_restore(self, header: Header | None) -> None:
        super()._begin_restore(header)
        if header is None:
            load_warnings.warn(
                [
                    "Addons stored nothing of the optimizers inside a MultiOptimizer, so they keep "
                    "the state they have."
                ]
            )

    def _create_slots(self, var_list: Sequence[tf.Variable]) -> None:
        self._warn_of_strays([variable.name for variable in var_list])
        for optimizer in self._inner_optimizers():
            specs = (spec for spec in self.optimizer_specs if spec["optimizer"] is optimizer)
            names = {name for spec in specs for name in spec["weights"]}
            if own := [variable for variable in var_list if variable.name in names]:
                is_legacy = isinstance(optimizer, tf_keras.optimizers.legacy.Optimizer)
                (optimizer._create_all_weights if is_legacy else optimizer.build)(own)

    def _warn_of_strays(self, names: Sequence[str]) -> None:
        """Once for each variable that has no optimizer, or several."""
        new = [name for name in names if name not in self._noted]
        self._noted.update(new)
        owners = {name: sum(name in s["weights"] for s in self.optimizer_specs) for name in new}
        if unclaimed := [name for name in new if owners[name] == 0]:
            warnings.warn(
                f"No optimizer has {some(unclaimed)}, so they are not trained. A layer must be "
                "built before the MultiOptimizer is made.",
                stacklevel=2,
            )
        if shared := [name for name in new if owners[name] > 1]:
            warnings.warn(
                f"Several optimizers have a variable called {some(shared)}, and each updates it.",
                stacklevel=2,
            )

    def _update(self, gradients: Sequence[Gradient], clipping: Clipping) -> None:
        claimed = {name for spec in self.optimizer_specs for name in spec["weights"]}
        gradients = self._clipped([g for g in gradients if g.parameter.path in claimed], clipping)
        parts = []
        for spec in self.optimizer_specs:
            names = set(spec["weights"])
            if own := [gradient for gradient in gradients if gradient.parameter.path in names]:
                parts.append((spec["optimizer"], own))
        if _can_step_together(parts, gradients):
            shares = [rule._share_in_wrapper(own, Clipping(), Wrapping()) for rule, own in parts]
            counting = Share(dataclasses.replace(shares[0].step, counter=self.iterations), [])
            stepping.run([*shares, counting])
            return
        checked = checks.check_gradients(gradients)
        for optimizer, own in parts:
            for step in next_steps(optimizer):
                checked += step.check_settings(own[0].parameter.variable.device)
        with tf.control_dependencies(graph.joined(checked)):
            for optimizer, own in parts:
                apply_summed(optimizer, own)
            graph.add_to(self.iterations, tf.constant(1, tf.int64))

    def get_config(self) -> dict[str, Any]:
        specs = [
            {"optimizer": tf_keras.optimizers.serialize(s["optimizer"]), "weights": s["weights"]}
            for s in self.optimizer_specs
        ]
        return {**super().get_config(), "optimizer_specs": specs}


def _can_step_together(
    parts: Sequence[tuple[Any, Sequence[Gradient]]], gradients: Sequence[Gradient]
) -> bool:
    """In one step of the engine, which checks every part before it writes any."""
    optimizers = [optimizer for optimizer, _ in parts]
    plain = all(is_plain_rule(o) and not o._custom_aggregation() for o in optimizers)
    distinct = len(set(map(id, optimizers))) == len(parts)
    disjoint = sum(len(own) for _, own in parts) == len(gradients)
    return bool(parts) and plain and distinct and disjoint


def _rename(variable: tf.Variable, name: str) -> None:
    for copy in tf.distribute.get_strategy().experimental_local_results(variable):
        copy._handle_name = name
