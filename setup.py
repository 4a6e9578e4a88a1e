"""Compiles the native libraries of native.bzl against the TensorFlow that is installed."""

import os
import platform
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

sys.path[:0] = [str(Path(__file__).parent / folder) for folder in ("bazel", "cuda")]
import find_tensorflow
import installation
import toolchain
from toolchain import NATIVE

PACKAGE = "tf_fused_optimizers"
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
TENSORFLOW = find_tensorflow.find()
# build_pip_pkg.sh names the folder in which Bazel left the libraries.
PREBUILT = os.environ.get("TFO_PREBUILT")
PORTABLE = installation.is_portable()
COMPILES = not (PORTABLE or PREBUILT)
FETCHES = COMPILES and TENSORFLOW is None and installation.may_fetch_tensorflow()

# Before pip fetches anything.
installation.refuse_without_keras_3(TENSORFLOW)
if COMPILES and (obstacle := installation.obstacle(TENSORFLOW)):
    installation.refuse(obstacle)
NVCC = toolchain.chosen_nvcc() if COMPILES else None


def version() -> str:
    """pip hides a build's output, but shows this: "Successfully installed ...-0.1.0+cu130"."""
    release = find_tensorflow.VERSIONS.PACKAGE
    # An sdist, and a wheel built from one, must bear the version in the sdist's name.
    if PREBUILT or "sdist" in sys.argv or Path("PKG-INFO").exists():
        return release
    if NVCC is None:
        return f"{release}+{'portable' if PORTABLE else 'cpu'}"
    return f"{release}+cu{NVCC.version.replace('.', '')}"


def extension(name: str, sources: list[str], *libraries: str) -> Extension:
    linked = [f"-l:{library}" for library in libraries]
    return Extension(f"{PACKAGE}.{name}", sources, extra_link_args=linked, language="c++")


def extensions() -> list[Extension]:
    """In the order in which they are linked."""
    newer = list(NATIVE.NEWER_INSTRUCTION_SETS) if platform.machine() == "x86_64" else []
    cpu = f"_cpu{SUFFIX}"
    has_cuda = Path(PREBUILT, f"_cuda{SUFFIX}").exists() if PREBUILT else NVCC is not None
    return [
        extension("_cpu", NATIVE.CPU_SOURCES + newer),
        extension("_native", [NATIVE.NATIVE_BINDINGS], cpu),
        *(
            extension(name, sources + NATIVE.SIGNATURE_SOURCES, cpu, *libraries)
            for name, (sources, libraries) in NATIVE.OP_LIBRARIES.items()
            if name != "_xla" or TENSORFLOW is None or TENSORFLOW.has_xla
        ),
        *([extension("_cuda", toolchain.SOURCES)] if has_cuda else []),
    ]


class ParallelBuild(build_ext):
    """Compiles all files of all extensions at once, each with its own flags."""

    def build_extensions(self) -> None:
        # Or one from an earlier build would go into the wheel.
        for name in ("_cuda", "_xla"):
            Path(self.get_ext_fullpath(f"{PACKAGE}.{name}")).unlink(missing_ok=True)
        if PREBUILT:
            self._copy_prebuilt()
            return
        if TENSORFLOW is None:
            installation.refuse_without_tensorflow()
        cuda = f"with CUDA {NVCC.version} ({NVCC.command[0]})" if NVCC else "without GPU kernels"
        print(f"Compiling against {TENSORFLOW}, {cuda}.", file=sys.stderr)
        try:
            self._compile_and_link()
        except (CompileError, LinkError) as error:
            installation.refuse(f"the compiler failed: {error}")
        except toolchain.ToolchainError as error:
            installation.refuse(f"{error}\nTFO_CUDA=0 leaves out only the GPU kernels.")

    def _compile_and_link(self) -> None:
        jobs = int(os.environ.get("MAX_JOBS") or min(os.cpu_count() or 1, 8))
        pool = ThreadPoolExecutor(jobs)
        try:
            # The slowest files first.
            files = dict.fromkeys(file for e in reversed(self.extensions) for file in e.sources)
            objects = {file: pool.submit(self._compile, file) for file in files}
            for compiled in as_completed(objects.values()):
                compiled.result()
        finally:  # The first failure ends the build.
            pool.shutdown(cancel_futures=True)
        for each in self.extensions:
            self._link(each, [objects[file].result() for file in each.sources])

    def _copy_prebuilt(self) -> None:
        for each in self.extensions:
            output = Path(self.get_ext_fullpath(each.name))
            output.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(PREBUILT, output.name), output)

    def _compile(self, file: str) -> str:
        if file in toolchain.SOURCES:
            return NVCC.compile(file, Path(self.build_temp, f"{file}.o"), toolchain.STRICT)
        headers = [TENSORFLOW.folder / "include" / name for name in NATIVE.TENSORFLOW_INCLUDES]
        flags = [
            *NATIVE.FLAGS,
            *NATIVE.NEWER_INSTRUCTION_SETS.get(file, []),
            *(f"-isystem{folder}" for folder in (pybind11.get_include(), *headers)),
            f'-DTFO_TENSORFLOW_VERSION="{TENSORFLOW.version}"',
            *(["-Werror"] if toolchain.STRICT else []),
        ]
        Path(self.build_temp, file).parent.mkdir(parents=True, exist_ok=True)
        return self.compiler.compile(
            [file], self.build_temp, include_dirs=["."], extra_postargs=flags
        )[0]

    def _link(self, built: Extension, objects: list[str]) -> None:
        output = Path(self.get_ext_fullpath(built.name))
        if built.sources == toolchain.SOURCES:
            NVCC.link(objects, output)
            return
        self.compiler.link_shared_object(
            objects,
            str(output),
            library_dirs=[str(output.parent), str(TENSORFLOW.folder)],
            extra_postargs=[
                *NATIVE.LINK_FLAGS,
                *built.extra_link_args,
                f"-Wl,--version-script={NATIVE.EXPORTS}",
                "-Wl,-rpath,$ORIGIN",
            ],
            target_lang="c++",
        )


setup(
    version=version(),
    ext_modules=[] if PORTABLE else extensions(),
    cmdclass={"build_ext": ParallelBuild},
    # With none in the environment, pip fetches one for the build, and then installs the same.
    setup_requires=[find_tensorflow.NEWEST_REQUIREMENT] if FETCHES else [],
    install_requires=installation.requirements(TENSORFLOW, PORTABLE),
    extras_require=installation.extras(TENSORFLOW),
)
