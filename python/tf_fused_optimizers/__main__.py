"""`python -m tf_fused_optimizers` reports on the installation and checks each rule."""

import ctypes
import functools
import platform
import sys
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_fused_optimizers as tfo

from . import _versions
from ._library import library

_DRIVER = "libcuda.so.1"
_OLDEST_DRIVER = (12, 1)  # As `kLeastCudaVersion` in cuda/queue.cuh.
_OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "LAMB": tfo.LAMB,
    "RectifiedAdam": tfo.RectifiedAdam,
    "AdaBound": tfo.AdaBound,
    "Adafactor": tfo.Adafactor,
    "AdamW": tfo.AdamW,
    "Adagrad": functools.partial(tfo.Adagrad, rowwise=True),
    "SGD": functools.partial(tfo.SGD, momentum=0.9),
    "Ftrl": tfo.Ftrl,
    "Ranger": lambda rate, fused: tfo.Ranger(rate, fused=fused, sync_period=1),
}


def _one_step(make: Callable[..., Any], device: str, fused: bool, jit_compile: bool) -> np.ndarray:
    """The change of two variables, from a dense and from a sparse gradient."""
    start, gradient = np.random.default_rng(0).normal(size=(2, 5, 37)).astype(np.float32)
    with tf.device(device):
        variables = [tf.Variable(start), tf.Variable(start)]
        rows = tf.IndexedSlices(tf.constant(gradient[:3]), tf.constant([4, 1, 4]))
        optimizer = make(0.1, fused=fused)
        optimizer.build(variables)
        apply = tf.function(optimizer.apply, jit_compile=True) if jit_compile else optimizer.apply
        apply([tf.constant(gradient), rows])
    return np.array([variable.numpy() - start for variable in variables])


def _check(make: Callable[..., Any], device: str, jit_compile: bool = False) -> str:
    """Compares the fastest step of this installation with an eager one on the portable path."""
    fused = (library.xla_problem if jit_compile else library.problem) is None
    try:
        step = _one_step(make, device, fused, jit_compile)
        portable = _one_step(make, "CPU", False, False)
    except (RuntimeError, tf.errors.OpError) as error:
        return f"FAILED: {error}"
    agree = np.allclose(step, portable, rtol=1e-4, atol=1e-6) and np.any(step != 0)
    return "ok" if agree else "FAILED: it disagrees with the portable path"


def _check_rules(device: str) -> dict[str, str]:
    place = "" if device == "CPU" else " on the GPU"
    results = {name + place: _check(make, device) for name, make in _OPTIMIZERS.items()}
    if library.xla_problem is None or library.is_xla_too_old or library.is_portable_only:
        results[f"Ranger under XLA{place}"] = _check(_OPTIMIZERS["Ranger"], device, True)
    else:
        results["XLA"] = f"FAILED: {library.xla_problem}"
    return results


def _driver_version() -> tuple[int, int] | None:
    """The newest CUDA that NVIDIA's driver supports."""
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def _check_driver(build: str) -> str:
    """`build` begins with the CUDA that compiled the kernels."""
    needed = max((_versions.minor(build)[0], 0), _OLDEST_DRIVER)
    need = f"the GPU kernels need one for CUDA {_versions.text(needed)} or later"
    supported = _driver_version()
    if supported is None:
        return f"none found, and {need}"
    found = f"it supports CUDA {_versions.text(supported)}"
    if supported >= needed:
        return f"{found}, which suits the GPU kernels"
    remedy = ", or rebuild with an `nvcc` no newer than it" if supported >= _OLDEST_DRIVER else ""
    return f"FAILED: {found}, and {need}. Update the driver{remedy}."


def _describe_build(has_gpu: bool) -> None:
    native = library.native
    print(f"Built for TensorFlow {native.tensorflow_version} by compiler {native.compiler}")
    print(
        f"Back ends: CPU{'' if library.xla_problem else ', XLA'}{', GPU' if library.cuda else ''}"
    )
    if library.is_xla_too_old:
        print(f"Compiled steps take the portable path, because {library.xla_problem}")
    if library.cuda is not None:
        print(f"GPU kernels: {library.cuda.build}{'' if has_gpu else ' (TensorFlow sees no GPU)'}")
    elif has_gpu:
        print(f"The GPU is not checked, because {library.gpu_problem()}")
    print(f"Instruction set: {library.instruction_set} (of {', '.join(native.instruction_sets())})")


def main() -> int:
    print(f"tf-fused-optimizers {tfo.__version__}")
    print(f"Python {platform.python_version()}")
    print(f"TensorFlow {tf.__version__}, Keras {keras.__version__}")
    has_gpu = bool(tf.config.get_visible_devices("GPU"))
    if library.is_portable_only:
        print(f"Only the portable path can run, because {library.problem}")
    elif library.problem is not None:
        print(f"FAILED: only the portable path can run, because {library.problem}")
        return 1
    else:
        _describe_build(has_gpu)
    results = {"Driver": _check_driver(library.cuda.build)} if library.cuda else {}
    for device in ["CPU", "GPU"] if has_gpu and library.cuda else ["CPU"]:
        results |= _check_rules(device)
    for name, result in results.items():
        print(f"{name}: {result}")
    return int(any(result.startswith("FAILED") for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
