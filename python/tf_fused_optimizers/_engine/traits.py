"""What an optimizer's settings mean for each of its variables."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import tensorflow as tf

from .. import _arguments
from .exclusions import first_matches, matching
from .parameters import Parameter
from .rule import Rule, is_zero

# Those that every rule has, in either Keras. Each is None by default.
SETTINGS: Mapping[str, _arguments.Check] = {
    "learning_rate_multipliers": _arguments.factors,
    "stochastic_rounding": _arguments.optional_flag,
    "state_dtype": _arguments.state_dtype,
}


def only_listed_rows_change(
    parameter: Parameter, rule: Rule, slots: Collection[str], lazy: bool, weight_decay: Any
) -> bool:
    """`Parameter.lazy`, for a variable with these slots."""
    decays = parameter.decayed and not is_zero(weight_decay)
    return lazy or (rule.rests(slots) and not decays)


def refuse_float64(parameters: Iterable[Parameter], state_dtype: str | None) -> None:
    for parameter in parameters:
        if state_dtype is not None and parameter.dtype == tf.float64:
            raise ValueError(
                f"`state_dtype={state_dtype!r}` needs float32 arithmetic, but {parameter} is "
                "float64. Make the variable float32, or leave `state_dtype` at None."
            )


def mark_state(
    parameters: Sequence[Parameter],
    rule_settings: SimpleNamespace,
    state_dtype: str | None,
    warn: bool = True,
) -> None:
    rowwise = getattr(rule_settings, "rowwise", None)
    if rowwise is True:
        chosen = {parameter.key for parameter in parameters}
    else:
        chosen = matching("rowwise", rowwise or [], parameters, warn)
    for parameter in parameters:
        has_rows = (parameter.shape.rank or 0) >= 2
        parameter.rowwise = has_rows and parameter.key in chosen
        parameter.bfloat16_state = state_dtype is not None


def mark_rates(
    parameters: Sequence[Parameter], multipliers: Mapping[str, float] | None, warn: bool = True
) -> None:
    patterns, factors = list(multipliers or {}), list((multipliers or {}).values())
    winners = first_matches("learning_rate_multipliers", patterns, parameters, warn)
    for parameter, winner in zip(parameters, winners, strict=True):
        parameter.rate_multiplier = 1.0 if winner is None else factors[winner]


def mark_rounding(parameters: Iterable[Parameter], stochastic_rounding: bool | None) -> None:
    """It means nothing to a variable that is as wide as its arithmetic."""
    for parameter in parameters:
        narrow = parameter.dtype != parameter.state_dtype
        parameter.stochastic_rounding = stochastic_rounding if narrow else False


def round_alike(own: Mapping[Hashable, Parameter], of_rule: Mapping[Hashable, Parameter]) -> None:
    """Lets a wrapper round each variable as the rule inside does."""
    for key in own.keys() & of_rule.keys():
        own[key].stochastic_rounding = bool(of_rule[key].stochastic_rounding)
