"""Builds the stand-in's libraries, and the host code of our CUDA sources on top of them."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pybind11
import toolchain
from builds import COMPILER, TENSORFLOW, cached

HERE = Path(__file__).parent
BUILD_LIBRARY = [*COMPILER, "-std=c++17", "-fPIC", "-shared"]
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
DRIVER, MODULE = "libstand_in.so", "_cuda.so"
# TensorFlow makes no GPU device unless it can load all of these.
ALIASES = [
    *("libcuda.so.1", "libcudart.so.12", "libcublas.so.12", "libcublasLt.so.12"),
    *("libcufft.so.11", "libcusolver.so.11", "libcusparse.so.12", "libcudnn.so.9"),
    "libnvidia-ml.so.1",
]


def driver():
    """The folder to put on `LD_LIBRARY_PATH`."""
    return _cached(_build_driver, HERE.glob("*.cc"))


def module():
    """The package's `_cuda`, which needs the driver to load."""
    patterns = ["native.bzl", "cuda/*.*", "cc/**/*.h", toolchain.NATIVE.CUDA_BINDINGS]
    sources = [path for pattern in patterns for path in toolchain.ROOT.glob(pattern)]
    return _cached(_build_module, [*sources, HERE / "faults.cu", HERE / "runtime.cc"]) / MODULE


def _cached(make, sources):
    return cached("stand_in_gpu", [*sources, *HERE.rglob("*.h"), Path(__file__)], make)


def _build_driver(work, folder):
    headers = ["third_party/gpus/cuda/include", "external/cuda_nvcc/include"]
    flags = [f"-isystem{TENSORFLOW / 'include' / name}" for name in headers]
    (work / "others.cc").write_text(_other_calls())
    sources = [HERE / "machine.cc", HERE / "driver.cc", work / "others.cc"]
    # TensorFlow exports the same names, for stubs that would call back here.
    link = ["-Wl,-Bsymbolic", "-o", folder / DRIVER]
    subprocess.run([*BUILD_LIBRARY, *WARNINGS, *flags, *sources, *link], check=True)
    for alias in ALIASES:
        (folder / alias).symlink_to(DRIVER)


def _other_calls():
    """A weak definition of all that TensorFlow can call in NVIDIA's libraries."""
    library = TENSORFLOW / "libtensorflow_framework.so.2"
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    names = re.findall(r" T ((?:cu[A-Z]|cuda[A-Z]|__cuda|cublas|cudnn|nvml)\w*)", symbols)
    lines = ['extern "C" {', "void StandInUnsupported(const char*);"]
    for name in sorted(set(names)):
        stop = (
            "StandInUnsupported(__func__);" if re.search("Memcpy|Synchronize|Launch", name) else ""
        )
        lines.append(f"__attribute__((weak)) int {name}() {{ {stop} return 0; }}")
    return "\n".join([*lines, "}"])


def _build_module(work, folder):
    nvcc = toolchain.Nvcc()
    flags = ["-std=c++17", "-DNDEBUG", "-Xcompiler=-fPIC,-fvisibility=hidden", "-I.", f"-I{HERE}"]
    # No kernel runs, and their code would take minutes to generate.
    kernels = ["-arch=compute_90", "-fdevice-syntax-only", "-include", str(HERE / "hooks.h")]
    python = [f"-isystem={pybind11.get_include()}", f"-isystem={sysconfig.get_path('include')}"]
    objects = []
    for source in [*toolchain.SOURCES, str(HERE / "faults.cu"), str(HERE / "runtime.cc")]:
        objects.append(str(work / f"{len(objects)}.o"))
        own = kernels if source.endswith(".cu") else python
        nvcc.run(*flags, *own, "-c", source, "-o", objects[-1])
    (work / "exports").write_text("{ global: PyInit_*; StandIn*; local: *; };")
    link = [f"-L{driver()}", f"-l:{DRIVER}", f"-Wl,--version-script={work / 'exports'}"]
    subprocess.run([*BUILD_LIBRARY, *objects, *link, "-o", folder / MODULE], check=True)
