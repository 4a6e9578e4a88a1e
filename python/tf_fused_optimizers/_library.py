"""Loads the op library, or records why it cannot be loaded."""

import ctypes
import importlib
import importlib.util
import os
from types import ModuleType

import tensorflow as tf

from . import _versions

_REMEDY = (
    "Rebuild it from its source folder, in this environment: "
    "`pip install --no-deps --force-reinstall .`"
)
_NOT_COMPILED = (
    "the package was installed without its libraries, as TFO_PORTABLE=1 does. Install it without "
    "that setting to compile them."
)
_LOAD_ERRORS = (ImportError, OSError, tf.errors.OpError)


class Library:
    """The compiled parts of the package. Each `problem` is None if that part loaded."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self.xla_problem: str | None = None
        self.cuda: ModuleType | None = None
        # These two are by design, where another problem is a fault.
        self.is_portable_only = not any(map(_is_installed, ("_cpu", "_native", "_ops")))
        self.is_xla_too_old = _versions.minor(tf.__version__) < _versions.OLDEST_WITH_XLA
        if self.is_portable_only:
            self.problem = self.xla_problem = _NOT_COMPILED
            return
        try:
            self._load_ops()
        except _LOAD_ERRORS as error:
            self.problem = f"the op library could not be loaded: {error}. {_REMEDY}"
            self.xla_problem = self.problem
            return
        requested = os.environ.get("TFO_INSTRUCTION_SET")
        self.use_instruction_set(requested or self.native.instruction_sets()[-1])
        self._load_cuda()
        if self.is_xla_too_old:
            self.xla_problem = (
                f"XLA can call the fused ops only from TensorFlow "
                f"{_versions.text(_versions.OLDEST_WITH_XLA)} on, and this is {tf.__version__}. "
                "They run in a step with `jit_compile=False`."
            )
            return
        try:
            self._load_lowerings()
        except _LOAD_ERRORS as error:
            self.xla_problem = f"the XLA library could not be loaded: {error}. {_REMEDY}"
            return
        self.use_xla_route(os.environ.get("TFO_XLA_ROUTE") or "auto")

    def _load_ops(self) -> None:
        self.native: ModuleType = importlib.import_module(f"{__package__}._native")
        # A library for another TensorFlow can crash the process as it loads.
        built_for = self.native.tensorflow_version
        if _versions.minor(built_for) != _versions.minor(tf.__version__):
            raise ImportError(
                f"it was built for TensorFlow {built_for}, and this is TensorFlow {tf.__version__}"
            )
        path = _path("_ops")
        self.ops: ModuleType = tf.load_op_library(path)
        self._kernels = ctypes.CDLL(path)

    def _load_cuda(self) -> None:
        try:
            self.cuda = importlib.import_module(f"{__package__}._cuda")
        except ModuleNotFoundError:
            self._cuda_absence = f"this build has no GPU kernels. Install CUDA's `nvcc`. {_REMEDY}"
        except ImportError as error:
            self._cuda_absence = f"the GPU kernels could not be loaded: {error}. {_REMEDY}"
        else:
            self._kernels.TfoRegisterGpuKernels(ctypes.c_void_p(self.cuda.backend), b"GPU")

    def gpu_problem(self) -> str | None:
        """Starts CUDA's driver, which an import must not do: a forked process could not use it."""
        if self.problem is not None:
            return self.problem
        if self.cuda is None:
            return self._cuda_absence
        if not tf.test.is_built_with_cuda():
            return (
                "this TensorFlow was not built for CUDA. For an NVIDIA GPU, install "
                "`tensorflow[and-cuda]`."
            )
        problem = self.cuda.problem()
        return problem and (
            f"the GPU kernels do not suit this machine: {problem}. Update the driver, or rebuild "
            "this package with an `nvcc` and `TFO_CUDA_ARCHS` that suit it."
        )

    def _load_lowerings(self) -> None:
        self._xla = ctypes.CDLL(_path("_xla"))
        self._xla.TfoHandlersRegistered.restype = ctypes.c_bool
        if not self._xla.TfoHandlersRegistered():
            raise ImportError("XLA refused its custom calls")
        if self.cuda is not None and tf.test.is_built_with_cuda():
            self._xla.TfoUseGpuBackend(ctypes.c_void_p(self.cuda.backend))

    @property
    def instruction_set(self) -> str | None:
        return None if self.problem else self.native.instruction_set()

    def use_instruction_set(self, name: str) -> None:
        if not self.native.use_instruction_set(name):
            raise ValueError(
                f"TFO_INSTRUCTION_SET must be one of {self.native.instruction_sets()} "
                f"on this processor, but is {name!r}."
            )

    def use_xla_route(self, name: str) -> None:
        if name not in ("auto", "plain"):
            raise ValueError(f"TFO_XLA_ROUTE must be 'auto' or 'plain', but is {name!r}.")
        self._xla.TfoForcePlainHlo(name == "plain")
        self.xla_route = name


def _is_installed(name: str) -> bool:
    return importlib.util.find_spec(f"{__package__}.{name}") is not None


def _path(name: str) -> str:
    spec = importlib.util.find_spec(f"{__package__}.{name}")
    if spec is None or spec.origin is None:
        raise ImportError("its file is missing")
    return spec.origin


library = Library()
