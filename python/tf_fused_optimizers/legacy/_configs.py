"""Optimizers and schedules that stand in the config of another."""

from types import ModuleType
from typing import Any

import tf_keras


def deserialize(library: ModuleType, saved: dict[str, Any]) -> Any:
    """`library` is `tf_keras.optimizers` or its `schedules`. Takes the old format and the new."""
    # Keras writes the new format into an .h5 file, but reads it as the old, by `class_name` alone.
    name = saved.get("registered_name")
    if name and tf_keras.utils.get_registered_object(name):
        saved = {"class_name": name, "config": saved["config"]}
    return library.deserialize(dict(saved), use_legacy_format="module" not in saved)
