"""The base class of the rules: Keras's methods over the engine's step."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import tensorflow as tf

from .._engine import accumulation, average_access, averaging, replicas, schedules
from .._engine.conditioning import Clipping
from .._engine.step import Share, Step
from .._engine.upkeep_slots import AVERAGE, CLOCK
from . import hooks, internals
from .base import unconverted
from .configured_rule import ConfiguredRule


class RuleOptimizer(internals.OffersAverages, ConfiguredRule):
    """A subclass gives its `_rule`, and passes that rule's arguments. They become attributes."""

    @unconverted
    def apply(self, grads: Sequence[Any], trainable_variables: Iterable[Any] | None = None) -> None:
        """Makes one step. The variables default to those that the optimizer was built for."""
        self._apply(grads, trainable_variables)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> NoReturn:
        """Keras's update of one variable, which these optimizers do not have."""
        raise NotImplementedError(
            f"{type(self).__name__} updates all variables in one op, and has no `update_step`. "
            "Call `apply`."
        )

    def _shares(self, grads: Sequence[Any], variables: Iterable[Any] | None) -> list[Share]:
        hooks.refuse_uncalled(self)
        variables = self._resolve(variables)
        self._first_values.catch_up()
        self._note_step()
        gradients = self._pair_up(grads, variables)
        if len(gradients) < len(grads):
            pairs = zip(grads, variables, strict=True)
            missing = [self._find(variable).path for grad, variable in pairs if grad is None]
            warnings.warn(f"Gradients do not exist for the variables {missing}.", stacklevel=2)
        share = Share(self._step(internals.counter(self)), gradients)
        # Keras's wrapper looks at the gradients of the first replica alone.
        if self._under_keras_loss_scale and replicas.are_several(gradients):
            share.wrap(skip_non_finite=True)
        return [share]

    def effective_learning_rate(self, variable: Any) -> tf.Tensor:
        """The step size in force for `variable`, computed from its state when this is called.

        It is that of the last update, or of the first if there has been none:

        - LAMB: the rate times the trust ratio.
        - RectifiedAdam: the warmed-up rate times the rectification.
        - AdaBound: the bounded rate of each element.
        - Adafactor: the rate times the parameter scale, before the update is clipped.
        - Adagrad and Ftrl: the rate of each element, which falls as its accumulator grows.
        - Adam and SGD: the rate.

        The rate includes the variable's multiplier. A row-wise variable has one for each row.
        """
        if not self.built:
            raise ValueError("Call `build` or make a step before `effective_learning_rate`.")
        parameter = self._find(variable)
        if parameter.overwritten or not parameter.updatable:
            raise ValueError(f"The rule does not update {parameter}, so it has no rate.")
        last = tf.maximum(tf.convert_to_tensor(internals.counter(self)) - 1, 0)
        return self._step(last).effective_rate(parameter)

    def _step(self, updates: Any) -> Step:
        """`updates` is the number made before this one."""
        return Step(
            rule=self._rule,
            arguments=self._rule.op_arguments(self._rule_settings()),
            router=self._router,
            counter=internals.counter(self).value,
            learning_rate=schedules.evaluate(internals.given_rate(self), updates),
            weight_decay=schedules.evaluate(self.weight_decay, updates),
            lazy=self.lazy,
            clipping=Clipping(self.clipnorm, self.global_clipnorm, self.clipvalue),
            accumulation=self._accumulation(),
            average=self._moving_average(),
            num_parameters=len(self._parameters.by_key),
            loss_scale=self.loss_scale_factor,
        )

    def _accumulation(self) -> accumulation.Accumulation | None:
        if not self.gradient_accumulation_steps:
            return None
        counter = self._stored.scalars["micro_step"]
        return accumulation.Accumulation(self.gradient_accumulation_steps, counter)

    def _moving_average(self) -> averaging.MovingAverage | None:
        if not self.use_ema:
            return None
        return averaging.MovingAverage(
            averaging.averaged(self._parameters.by_key.values()),
            self.ema_momentum,
            self.ema_overwrite_frequency,
            self._router,
            self._stored.scalars.get(CLOCK),
        )

    # The moving averages between steps.

    def _averages_for_keras(self) -> Sequence[tf.Variable | None]:
        return average_access.Averages(len(self._parameters.by_key), self._current_averages)

    def _current_averages(self) -> list[tf.Variable | None]:
        self._catch_up_averages()
        parameters = self._parameters.by_key.values()
        if tf.executing_eagerly() and int(tf.convert_to_tensor(internals.counter(self))) == 0:
            # The callback takes the slots as they are, and the weights may have been set since.
            for parameter in averaging.averaged(parameters):
                parameter.state[AVERAGE.name].assign(average_access.current(parameter, 0))
        return [parameter.state.get(AVERAGE.name) for parameter in parameters]

    def _catch_up_averages(self) -> None:
        """Call between steps, before the averages are read or the weights are assigned."""
        self._stored.settle()
        average_access.catch_up(self._parameters.by_key.values(), self._stored.scalars.get(CLOCK))

    def finalize_variable_values(self, var_list: Iterable[Any]) -> None:
        """With `use_ema=True`, replaces the variables by their moving averages."""
        if self.use_ema and self.built:
            parameters = averaging.averaged(map(self._find, self._resolve(var_list)))
            self._catch_up_averages()
            updates = tf.convert_to_tensor(internals.counter(self))
            for parameter in parameters:
                average = average_access.current(parameter, updates)
                parameter.variable.assign(tf.cast(average, parameter.dtype))
