"""Finds the TensorFlow that the package will run beside, for setup.py and for Bazel."""

import json
import re
import runpy
import site
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
VERSIONS = SimpleNamespace(**runpy.run_path(str(ROOT / "python/tf_fused_optimizers/_versions.py")))
OLDEST, NEWEST = VERSIONS.OLDEST_COMPILED, VERSIONS.NEWEST_COMPILED
NEWEST_REQUIREMENT = f"tensorflow=={VERSIONS.text(NEWEST)}.*"


class TensorFlow(NamedTuple):
    distribution: str
    version: str
    folder: Path

    def __str__(self) -> str:
        return f"{self.distribution} {self.version}"

    @property
    def minor(self) -> tuple[int, ...]:
        return VERSIONS.minor(self.version)

    @property
    def has_xla(self) -> bool:
        return self.minor >= VERSIONS.OLDEST_WITH_XLA

    @property
    def requirement(self) -> str:
        """The libraries work with one minor version, or with one vendor's build of it."""
        version = self.version if "+" in self.version else f"{VERSIONS.text(self.minor)}.*"
        return f"{self.distribution}=={version}"

    def obstacle(self) -> str | None:
        """Why the libraries cannot be compiled against it."""
        if not self.version:
            return f"no installed distribution lists the TensorFlow in {self.folder}."
        if not OLDEST <= self.minor <= NEWEST:
            age = "too old" if self.minor < OLDEST else "too new"
            span = f"{VERSIONS.text(OLDEST)} to {VERSIONS.text(NEWEST)}"
            return f"{self} is {age}. They compile against TensorFlow {span}."
        if "dev" in self.version:
            return f"{self} is a nightly build, whose C++ interface changes from day to day."
        if not (self.folder / "include").is_dir():
            return f"{self} has no headers in {self.folder / 'include'}."
        return None


def _folders() -> list[Path]:
    """pip's isolated build hides the environment's packages from `sys.path`, but not from this."""
    user = [site.getusersitepackages()] if sys.base_prefix in site.PREFIXES else []
    return [Path(folder).absolute() for folder in (*sys.path, *user, *site.getsitepackages())]


def installed_version(distribution: str) -> str | None:
    found = metadata.distributions(name=distribution, path=list(map(str, _folders())))
    return next((each.version for each in found), None)


def find() -> TensorFlow | None:
    """The one that `import tensorflow` gives, whichever distribution brought it."""
    folder = next((f for f in _folders() if (f / "tensorflow" / "__init__.py").exists()), None)
    if folder is None:
        return None
    owners = [
        (found.metadata["Name"].replace("_", "-"), found.version)
        for found in metadata.distributions(path=[str(folder)])
        if _may_own_tensorflow(found)
    ]
    return TensorFlow(*min(owners, default=("tensorflow", "")), folder / "tensorflow")


def _may_own_tensorflow(distribution: metadata.Distribution) -> bool:
    """Some package managers keep no list of files."""
    if (files := distribution.read_text("RECORD")) is not None:
        return re.search(r"^tensorflow/__init__\.py,", files, re.MULTILINE) is not None
    return distribution.metadata["Name"] in ("tensorflow", "tensorflow-cpu", "tensorflow_cpu")


if __name__ == "__main__":
    import pybind11

    tensorflow = find() or sys.exit(f"Install TensorFlow: `pip install '{NEWEST_REQUIREMENT}'`.")
    if obstacle := tensorflow.obstacle():
        sys.exit(f"The libraries cannot be compiled, because {obstacle}")
    facts = {
        "tensorflow": str(tensorflow.folder),
        "version": tensorflow.version,
        "left_out": [] if tensorflow.has_xla else ["_xla"],
        "pybind11": pybind11.get_include(),
        "python": sysconfig.get_path("include"),
        "executable": sys.executable,
        "suffix": sysconfig.get_config_var("EXT_SUFFIX"),
    }
    print(json.dumps(facts))
