"""Loads stored models also with a Keras that is older than the one that wrote them."""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import h5py
import keras
import tf_keras

# Arguments of Keras's own classes that an older Keras refuses, with their defaults.
LATER_ARGUMENTS = {
    "InputLayer": {"optional": False},
    "GlorotUniform": {"input_axes": None, "output_axes": None},
    "Dense": {"quantization_config": None},
    "Embedding": {"quantization_config": None},
}


def load_model(path, custom_objects=None):
    """Loads a copy of a `.keras` or `.h5` file that differs only in lacking those defaults."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, Path(path).name)
        if copy.suffix == ".h5":
            with h5py.File(shutil.copyfile(path, copy), "r+") as file:
                file.attrs["model_config"] = _without_later_arguments(file.attrs["model_config"])
            return tf_keras.models.load_model(copy, custom_objects)
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
            for name in old.namelist():
                data = old.read(name)
                if name == "config.json":
                    data = _without_later_arguments(data)
                new.writestr(name, data)
        return keras.saving.load_model(copy, custom_objects)


def _without_later_arguments(text):
    def drop(entry):
        for name, default in LATER_ARGUMENTS.get(entry.get("class_name"), {}).items():
            assert entry["config"].pop(name, default) == default
        return entry

    return json.dumps(json.loads(text, object_hook=drop))
