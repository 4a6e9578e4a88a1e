"""Finds nvcc and builds the kernels with it, for setup.py, Bazel and benchmarks/gpu."""

import importlib.util
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pybind11

ROOT = Path(__file__).resolve().parent.parent
NATIVE = SimpleNamespace(**runpy.run_path(str(ROOT / "native.bzl")))
SOURCES = [*NATIVE.CUDA_SOURCES, NATIVE.CUDA_BINDINGS]

LEAST_VERSION = (12, 1)
STRICT = os.environ.get("TFO_WERROR") == "1"
STRICT_FLAGS = ["-Werror=all-warnings", "-Xcompiler=-Werror"]


class ToolchainError(Exception):
    pass


class Nvcc:
    """The compiler that NVCC names, or else the one on the path, or else CUDA_HOME's."""

    def __init__(self) -> None:
        in_home = str(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin", "nvcc"))
        names = [os.environ["NVCC"]] if os.environ.get("NVCC") else ["nvcc", in_home]
        path = next(filter(None, map(shutil.which, names)), None)
        if path is None:
            raise ToolchainError(
                "`nvcc` was not found. Install CUDA's toolkit, or name it in NVCC."
            )
        host = os.environ.get("CXX", "").split()[-1:]  # Without a launcher such as ccache.
        self.command = [path, *(f"-ccbin={name}" for name in host if shutil.which(name))]
        release = re.findall(r"release (\d+)\.(\d+)", self.run("--version"))
        if not release or tuple(map(int, release[0])) < LEAST_VERSION:
            raise ToolchainError(f"{path} is not from CUDA 12.1 or later. Name another in NVCC.")
        self.version = ".".join(release[0])
        known = [int(name) for name in re.findall(r"sm_(\d+)", self.run("--list-gpu-code"))]
        self._known = sorted({n for n in known if n >= NATIVE.CUDA_ARCHITECTURES[0]})
        self.architectures = self._architectures()
        with tempfile.TemporaryDirectory() as folder:  # It may refuse the host's compiler.
            Path(folder, "a.cu").write_text("#include <cub/version.cuh>\n")
            self.run("-c", f"{folder}/a.cu", "-o", f"{folder}/a.o")

    def _architectures(self) -> list[int]:
        known = self._known
        wanted = re.findall(r"[^\s,;]+", os.environ.get("TFO_CUDA_ARCHS", "").replace(".", ""))
        if not set(wanted) <= set(map(str, known)):
            raise ValueError(f"TFO_CUDA_ARCHS must list some of {known}, but lists {wanted}.")
        return sorted(set(map(int, wanted))) or [n for n in NATIVE.CUDA_ARCHITECTURES if n in known]

    def _targets(self, source: str) -> list[str]:
        """Machine code for each architecture, and PTX for any later one."""
        if source in NATIVE.CUDA_SOURCES_BY_ARCHITECTURE:
            oldest = self.architectures[0]
            targets = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in self.architectures]
        else:
            oldest = self._known[0]
            targets = [f"-gencode=arch=compute_{oldest},code=sm_{n}" for n in self.architectures]
        return [*targets, f"-gencode=arch=compute_{oldest},code=compute_{oldest}"]

    def run(self, *arguments: str) -> str:
        done = subprocess.run([*self.command, *arguments], cwd=ROOT, capture_output=True, text=True)
        if done.returncode != 0:
            raise ToolchainError(f"nvcc {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout + done.stderr

    def compile(self, source: str, output: Path, strict: bool = False) -> str:
        """Returns the object's path. If strict, a warning or a spill in float32 is an error."""
        targets = self._targets(source)
        output = output.resolve()
        output.parent.mkdir(parents=True, exist_ok=True)
        headers = [pybind11.get_include(), sysconfig.get_path("include")]
        flags = [*NATIVE.CUDA_FLAGS, *(STRICT_FLAGS if strict else []), *targets, "-I."]
        flags += [flag for folder in headers for flag in ("-isystem", folder)]
        report = self.run(*flags, "-c", source, "-o", str(output))
        output.with_suffix(".txt").write_text(report)
        if strict and (spilling := float32_spills(report)):
            raise ToolchainError(f"These kernels of {source} spill registers: {spilling}")
        return str(output)

    def link(self, objects: Sequence[str], output: Path) -> None:
        """With a private copy of CUDA's runtime, which loads the driver only once it is used."""
        files = [str(Path(name).resolve()) for name in objects]
        output.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-shared", "-cudart=static", f"-Xlinker=--version-script={NATIVE.EXPORTS}"]
        self.run(*flags, f"-arch=sm_{self.architectures[0]}", *files, "-o", str(output.resolve()))


def chosen_nvcc() -> Nvcc | None:
    """Carries out TFO_CUDA."""
    switch = os.environ.get("TFO_CUDA") or "auto"
    if switch not in ("0", "1", "auto"):
        sys.exit(f"TFO_CUDA must be 0, 1 or auto, but is {switch!r}.")
    try:
        return None if switch == "0" else Nvcc()
    except ToolchainError as error:
        if switch == "1":
            sys.exit(f"TFO_CUDA=1, but {error}")
        print(f"Building without GPU kernels, because {error}", file=sys.stderr)
        return None


def load(path: Path) -> ModuleType:
    """Imports a build of the bindings from outside the package."""
    spec = importlib.util.spec_from_file_location("_cuda", path)
    if spec is None or spec.loader is None:
        raise ToolchainError(f"{path} is not a Python module.")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def float32_spills(report: str) -> list[str]:
    """Reads ptxas's report. CUB's kernels and those for other dtypes may spill."""
    spilling = []
    for entry in report.split("Compiling entry function")[1:]:
        name, architecture = re.findall(r"'(\w+)' for '(\w+)'", entry)[0]
        # Mangled template arguments: `d` for double, and the other dtypes by name.
        other_dtype = re.search(r"[EI]dd?EEv|6__half|13__nv_bfloat16|7AnyHalf|8AnyFloat", name)
        spilled = any(map(int, re.findall(r"(\d+) bytes spill", entry)))
        if spilled and name.startswith("_ZN3tfo") and not other_dtype:
            spilling.append(f"{name} for {architecture}")
    return spilling


if __name__ == "__main__":
    try:
        match sys.argv[1:]:
            case ["choose"]:
                print(nvcc.command[0] if (nvcc := chosen_nvcc()) else "")
            case ["compile", output, source]:
                Nvcc().compile(source, Path(output), STRICT)
            case ["link", output, *objects]:
                Nvcc().link(objects, Path(output))
            case _:
                sys.exit("Usage: toolchain.py choose | compile OUT SOURCE | link OUT OBJECT...")
    except ToolchainError as error:
        sys.exit(str(error))
