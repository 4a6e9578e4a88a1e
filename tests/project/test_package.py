"""What is installed."""

import importlib.util
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tf_fused_optimizers as tfo
from tf_fused_optimizers._library import library

EXPORTS = {
    "_cpu": {"TfoActiveBackend", "TfoInstructionSet", "TfoRunUpkeep", "TfoUseInstructionSet"},
    "_native": {"PyInit__native"},
    "_ops": {"TfoRegisterGpuKernels"},
    "_xla": {"TfoEmulateGpu", "TfoForcePlainHlo", "TfoHandlersRegistered", "TfoUseGpuBackend"},
    **({"_cuda": {"PyInit__cuda"}} if library.cuda else {}),
}


def symbols(name, which):
    path = importlib.util.find_spec(f"tf_fused_optimizers.{name}").origin
    lines = subprocess.check_output(
        ["nm", "--dynamic", "--extern-only", which, path], text=True
    ).splitlines()
    return {line.split()[-1] for line in lines}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_library_exports_only_what_it_must(name):
    assert symbols(name, "--defined-only") == EXPORTS[name]


@pytest.mark.parametrize("name", EXPORTS)
def test_a_library_takes_nothing_from_tensorflow_that_tensorflow_cpu_lacks(name):
    # The system's symbols have versions. TensorFlow's have its name as theirs, or in 2.20 none.
    others = re.compile(r"@(?!tensorflow)|^Tfo|^_?Py|^_ITM_|^__gmon_start__")
    taken = {symbol for symbol in symbols(name, "--undefined-only") if not others.search(symbol)}
    assert bool(taken) == (name in ("_ops", "_xla"))
    assert not {s for s in taken if s.startswith(("_ZNSt", "_ZNKSt", "_ZSt", "XLA_FFI"))}


def test_the_package_is_typed():
    assert Path(tfo.__file__).with_name("py.typed").exists()


def test_the_kernels_run_on_plain_arrays():
    def describe(arrays):
        return {k: (x.ctypes.data, x.shape, x.dtype.name) for k, x in arrays.items()}

    arrays = {
        k: np.array(x, "f")
        for k, x in {"var": [3, 4], "m": [0, 0], "v": [0, 0], "grad": [1, -1]}.items()
    }
    numbers = {"step": 1, "learning_rate": 0.1, "beta_1": 0.9, "beta_2": 0.999, "epsilon": 1e-6}
    numbers.update(weight_decay=0.1, grad_scale=1.0, clip_value=np.inf, skip=False)
    scalars = {k: np.array(x) for k, x in numbers.items()}
    step = library.native.apply("LAMB", [describe(arrays)], describe(scalars), {}, False)
    step(library.native.Threads(2))
    np.testing.assert_allclose(arrays["var"], [2.546020, 4.209529], rtol=1e-6)
