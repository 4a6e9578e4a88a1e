"""TensorFlow Addons' configs and arguments, for the Keras 3 classes."""

from typing import Any

import keras

_RENAMED = {"lr": "learning_rate", "weight_decay_rate": "weight_decay"}
_REPLACEMENTS = {
    **{old: f"`{new}`" for old, new in _RENAMED.items()},
    "decay": "`keras.optimizers.schedules.InverseTimeDecay(learning_rate, 1, decay)` as the rate",
    "gradient_transformers": "`tfo.legacy`, or transform the gradients before `apply`",
    "gradient_aggregator": "`tfo.legacy`",
}


def register(*classes: type) -> None:
    for cls in classes:
        keras.saving.get_custom_objects().setdefault(f"Addons>{cls.__name__}", cls)


def honoured(arguments: dict[str, Any]) -> dict[str, Any]:
    """Refuses what only Keras 2 has, and drops it where it has no effect."""
    arguments = dict(arguments)
    for name, replacement in _REPLACEMENTS.items():
        value = arguments.pop(name, None)
        # A rate of 0 is still a rate, but a `decay` of 0 or an empty list asks for nothing.
        has_effect = value is not None if name in _RENAMED else bool(value)
        if has_effect:
            raise ValueError(f"A Keras 3 optimizer does not take `{name}`. Use {replacement}.")
    return arguments


def rule_config(config: dict[str, Any]) -> dict[str, Any]:
    config = {**config, **{new: config[old] for old, new in _RENAMED.items() if old in config}}
    for name in _RENAMED.values():
        if isinstance(config.get(name), dict):
            config[name] = _schedule_config(config[name])
    return {name: value for name, value in config.items() if name not in _RENAMED}


def _schedule_config(serialized: dict[str, Any]) -> dict[str, Any]:
    """Keras 3 has Keras 2's schedules, but finds them by its own module and wants a name."""
    module = "keras.optimizers.schedules"
    built_in = (serialized.get("module") or module).endswith(module)
    if not (built_in and hasattr(keras.optimizers.schedules, serialized["class_name"])):
        return serialized
    config = {k: v for k, v in serialized["config"].items() if k != "name" or v is not None}
    return {**serialized, "module": module, "config": config}


def inner_config(serialized: dict[str, Any]) -> dict[str, Any]:
    """Addons' Lookahead wraps Keras 2's optimizers, which have namesakes in Keras 3."""
    if not (serialized.get("module") or "").endswith("keras.optimizers.legacy"):
        return serialized
    config = honoured(rule_config(serialized["config"]))
    return {**serialized, "module": "keras.optimizers", "config": config}
