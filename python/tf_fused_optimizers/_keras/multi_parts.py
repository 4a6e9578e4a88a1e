"""The optimizers in a MultiOptimizer: which may be there, and which settings go together."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras

from .. import _settings
from .lookahead import Lookahead
from .rule_optimizer import RuleOptimizer

Part = RuleOptimizer | Lookahead
# Each with what a message calls it. The default is first.
Labelled = Sequence[tuple[str, Part]]


def rule_of(part: Any) -> Any:
    return part.inner_optimizer if isinstance(part, Lookahead) else part


def refuse_unfit(parts: Labelled) -> None:
    first_use: dict[int, str] = {}
    for label, part in parts:
        rule = rule_of(part)
        if isinstance(rule, keras.optimizers.LossScaleOptimizer):
            raise TypeError(
                f"A MultiOptimizer has one loss scale, but {label} has its own. Write "
                "`tfo.LossScaleOptimizer(tfo.MultiOptimizer(...))`."
            )
        if not isinstance(rule, RuleOptimizer):
            raise TypeError(
                f"{label} must be one of this package's Keras 3 rules, such as `tfo.Adam`, or one "
                "Lookahead around one. Only those can share a step in which all update or none "
                f"does. It {'is' if rule is part else 'holds'} {rule!r}."
            )
        if first_use.setdefault(id(rule), label) != label:
            raise ValueError(
                f"{first_use[id(rule)]} and {label} are the same optimizer. Make one for each, or "
                "join their patterns with `|`."
            )


def refuse_conflicts(parts: Labelled, global_clipnorm: float | None) -> None:
    _, default = parts[0]
    for label, part in parts:
        if part is not default and not _shares_loss_scale(part, default):
            raise ValueError(
                f"A MultiOptimizer has one loss scale, but {label} has a `loss_scale_factor` "
                "of its own. Give it to `default` alone."
            )
        if not global_clipnorm:
            continue
        if clipping := [name for name in _settings.CLIPPING if getattr(part, name)]:
            raise ValueError(
                f"Only one of the MultiOptimizer's `global_clipnorm` and the `{clipping[0]}` "
                f"of {label} can be set."
            )
        if part.gradient_accumulation_steps != default.gradient_accumulation_steps:
            raise ValueError(
                "`global_clipnorm` needs all gradients in the same update, but `default` and "
                f"{label} differ in their `gradient_accumulation_steps`."
            )


def _shares_loss_scale(part: Part, default: Part) -> bool:
    own, joint = part.loss_scale_factor, default.loss_scale_factor
    return own is None or (isinstance(own, float) and isinstance(joint, float) and own == joint)


def warn_of_separate_norms(parts: Labelled) -> None:
    if sum(bool(part.global_clipnorm) for _, part in parts) > 1:
        warnings.warn(
            "Each `global_clipnorm` in this MultiOptimizer covers only its own optimizer's "
            "gradients. For one norm over all, give it to the MultiOptimizer instead.",
            stacklevel=3,
        )
