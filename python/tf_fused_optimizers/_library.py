"""Loads the op library, or records why it cannot be loaded."""

import ctypes
import importlib
import importlib.util
import os
from types import ModuleType

import tensorflow as tf

_REMEDY = (
    "Rebuild it from its source folder, in this environment: `pip install setuptools pybind11 "
    "&& pip install --no-build-isolation --no-deps --force-reinstall .`"
)


class Library:
    """The compiled parts of the package. `problem` is None if they loaded."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self.instruction_set: str | None = None
        try:
            self._load()
        except (ImportError, OSError, tf.errors.OpError) as error:
            self.problem = f"the op library could not be loaded: {error}. {_REMEDY}"
            return
        requested = os.environ.get("TFO_INSTRUCTION_SET")
        self.use_instruction_set(requested or self.native.instruction_sets()[-1])

    def _load(self) -> None:
        self.native: ModuleType = importlib.import_module(f"{__package__}._native")
        # A library for another TensorFlow can crash the process as it loads.
        built_for = self.native.tensorflow_version
        if built_for.split(".")[:2] != tf.__version__.split(".")[:2]:
            raise ImportError(
                f"it was built for TensorFlow {built_for}, and this is TensorFlow {tf.__version__}"
            )
        spec = importlib.util.find_spec(f"{__package__}._ops")
        if spec is None or spec.origin is None:
            raise ImportError("its file is missing")
        self.ops: ModuleType = tf.load_op_library(spec.origin)
        self._select = ctypes.CDLL(spec.origin).TfoUseInstructionSet
        self._select.restype = ctypes.c_bool

    def use_instruction_set(self, name: str) -> None:
        if not self._select(name.encode()):
            raise ValueError(
                f"TFO_INSTRUCTION_SET must be one of {self.native.instruction_sets()} "
                f"on this processor, but is {name!r}."
            )
        self.instruction_set = name


library = Library()
