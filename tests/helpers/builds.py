"""What the tests compile, kept in `build/` for as long as its sources stay."""

import fcntl
import hashlib
import importlib.util
import os
import tempfile
from pathlib import Path

from places import ROOT

COMPILER = os.environ.get("CXX", "c++").split()
TENSORFLOW = Path(importlib.util.find_spec("tensorflow").origin).parent


def cached(name, sources, make):
    """Returns the folder that `make(scratch, folder)` fills. Other processes wait for it."""
    digest = hashlib.sha256(b"".join([*map(Path.read_bytes, sorted(sources)), bytes(TENSORFLOW)]))
    folder = ROOT / "build" / name / digest.hexdigest()[:16]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                (made := Path(scratch, "made")).mkdir()
                make(Path(scratch), made)
                made.rename(folder)
    return folder
