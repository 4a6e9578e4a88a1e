"""Who may import or include whom. docs/architecture.md draws the same order."""

import ast
import re
from pathlib import PurePosixPath

import pytest
from toolchain import ROOT

PACKAGE = ROOT / "python" / "tf_fused_optimizers"
BASICS = {"_arguments", "_library", "_versions"}
FOR_ADAPTERS = {*BASICS, "_engine", "_rules", "_settings", "_hooks", "_rate_logging"}
# What each part of the package may import besides itself, of the package and of Keras.
IMPORTS = {
    "_arguments": set(),
    "_versions": set(),
    "_library": {"_versions"},
    "_hooks": set(),
    "_absent": set(),
    "raw_ops": {"_library"},
    "_engine": BASICS,
    "_rules": {*BASICS, "_engine"},
    "_settings": {*BASICS, "_engine"},
    "_rate_logging": BASICS,
    "_cyclical": {*BASICS, "_settings", "keras"},
    "_bags": {"_engine"},
    "_keras": {*FOR_ADAPTERS, "_bags", "keras"},
    "legacy": {*FOR_ADAPTERS, "_absent", "_cyclical", "tf_keras"},
}

WORK = {"cc/rules", "cc/work.h", "cc/upkeep.h"}
FOR_TENSORFLOW = {*WORK, "cc/cpu", "cuda/backend.h", "cc/calls", "tensorflow"}
INCLUDES = {
    "cc/rules": set(),
    "cc/work.h": {"cc/rules"},
    "cc/upkeep.h": {"cc/work.h"},
    "cc/cpu": WORK,
    "cuda": WORK,
    "cc/calls": FOR_TENSORFLOW,
    "cc/ops": FOR_TENSORFLOW,
    "cc/kernels": FOR_TENSORFLOW,
    "cc/xla": FOR_TENSORFLOW,
    "cc/bindings": {*WORK, "cc/cpu", "cuda/backend.h"},
}


def imported_by(path):
    """Dotted names. Those of the package lack its own."""
    folder = path.relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = folder[: len(folder) + 1 - node.level] if node.level else ()
            for alias in node.names:
                yield ".".join(filter(None, [*base, node.module, alias.name]))


def files_of(part, root, suffixes):
    found = [root / part, root / f"{part}.py", *(root / part).rglob("*")]
    return [path for path in found if path.is_file() and path.suffix in suffixes]


def test_every_part_has_its_place():
    parts = {
        path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")
    }
    assert parts == {*IMPORTS, "__init__", "__main__"}
    sources = {f"cc/{path.name}" for path in (ROOT / "cc").iterdir()}
    assert sources == {*INCLUDES, "cc/exports.lds"} - {"cuda"}


@pytest.mark.parametrize("part", IMPORTS)
def test_imports(part):
    watched = {*IMPORTS, "keras", "tf_keras", "tf_fused_optimizers"}
    names = {name for path in files_of(part, PACKAGE, {".py"}) for name in imported_by(path)}
    assert names
    assert {name.split(".")[0] for name in names} & watched <= {part, *IMPORTS[part]}
    assert not [name for name in names if "keras.src" in name]


def part_of(header):
    top, *rest = PurePosixPath(header).parts
    if top in ("tensorflow", "xla", "absl"):
        return "tensorflow"
    return f"cc/{rest[0]}" if top == "cc" else header if top == "cuda" else None


@pytest.mark.parametrize("part", INCLUDES)
def test_includes(part):
    text = "".join(path.read_text() for path in files_of(part, ROOT, {".h", ".cc", ".cu", ".cuh"}))
    included = set(filter(None, map(part_of, re.findall(r'#include "(.+)"', text))))
    assert included
    assert {other for other in included if not other.startswith(part)} <= INCLUDES[part]
