"""The GPU kernels on the host, under AddressSanitizer and UBSan."""

import ctypes
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11
import toolchain
from builds import COMPILER, TENSORFLOW, cached

HERE = Path(__file__).parent
MODULE = f"_cuda{sysconfig.get_config_var('EXT_SUFFIX')}"
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
FLAGS = [
    *("-std=c++17", "-O1", "-g1", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off"),
    *("-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas", f"-I{toolchain.ROOT}", f"-I{HERE}"),
]


def compile_file(source, output, *flags):
    subprocess.run([*COMPILER, *FLAGS, *flags, "-xc++", "-c", source, "-o", output], check=True)
    return output


def build():
    """Returns the module's path."""
    patterns = [
        "cuda/*.cu*",
        "cuda/*.h",
        "cc/**/*.h",
        toolchain.NATIVE.CUDA_BINDINGS,
        "tests/helpers/emulator/**/*.[ch]*",
    ]
    files = [path for pattern in patterns for path in sorted(toolchain.ROOT.glob(pattern))]
    files = [path for path in files if "__pycache__" not in path.parts]
    return cached("emulator", [*files, Path(__file__)], _link) / MODULE


def _link(work, folder):
    python = ["-isystem", pybind11.get_include(), "-isystem", sysconfig.get_path("include")]
    sources = {
        **{toolchain.ROOT / source: SANITIZE for source in toolchain.NATIVE.CUDA_SOURCES},
        toolchain.ROOT / toolchain.NATIVE.CUDA_BINDINGS: [*python, "-O0"],
        HERE / "scheduler.cc": ["-O2"],
        HERE / "xla_adapter.cc": ["-isystem", TENSORFLOW / "include"],
    }
    with ThreadPoolExecutor(2) as pool:
        objects = list(
            pool.map(lambda s: compile_file(s, work / f"{s.stem}.o", *sources[s]), sources)
        )
    subprocess.run([*COMPILER, "-shared", *SANITIZE, *objects, "-o", folder / MODULE], check=True)


def environment():
    """What a process needs in order to load the module."""
    libraries = [
        subprocess.check_output([*COMPILER, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    # New memory is filled with NaNs and -1. The other checks would blame Python or TensorFlow.
    options = [
        *("malloc_fill_byte=255", "max_malloc_fill_size=1048576", "malloc_context_size=0"),
        *("detect_leaks=0", "alloc_dealloc_mismatch=0", "new_delete_type_mismatch=0"),
        "allocator_may_return_null=1",
    ]
    return {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": ":".join(options)}


class Emulator:
    """Once it exists, the fused ops and custom calls on the CPU run the GPU's code."""

    def __init__(self, library):
        self._native = ctypes.CDLL(str(path := build()))
        for name in ("Launches", "Sorts", "LastStream", "XlaStream"):
            getattr(self._native, name).restype = ctypes.c_int64
        self.module = toolchain.load(path)
        backend = ctypes.c_void_p(self.module.backend)
        library._kernels.TfoRegisterGpuKernels(backend, b"CPU")
        library._xla.TfoEmulateGpu.restype = ctypes.c_bool
        assert library._xla.TfoEmulateGpu(backend, self._native.Adapt)

    def launches(self):
        return self._native.Launches()

    def sorts(self):
        return self._native.Sorts()

    def last_used_xlas_stream(self):
        return self._native.LastStream() == self._native.XlaStream()
