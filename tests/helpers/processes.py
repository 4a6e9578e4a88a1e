"""Runs Python code in a process of its own."""

import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from places import HELPERS, ROOT

SECONDS = 900


def with_helpers(**environment):
    """This environment, in which Python can also import the helpers."""
    paths = [str(HELPERS), str(ROOT / "cuda"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **environment}


def run_python(code, *arguments, **environment):
    """Runs `code` in a new interpreter, and returns its output."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=with_helpers(**environment),
        capture_output=True,
        text=True,
        timeout=SECONDS,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_forked(code, *arguments, **environment):
    """Like `run_python`, but TensorFlow and Keras come imported, which saves seconds.

    They have run nothing yet. They do not see `environment`, and Python does not shut down.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tensorflow", "keras", "pytest", "hypothesis"])
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, "out"), Path(folder, "errors")]
        work = (textwrap.dedent(code), list(map(str, arguments)), environment, streams)
        process = context.Process(target=_execute, args=work)
        process.start()
        process.join(SECONDS)
        process.kill()
        output, errors = (path.read_text() for path in streams)
    assert process.exitcode == 0, output + errors
    return output


def _execute(code, arguments, environment, streams):
    gc.freeze()  # As conftest.py does. Here a walk would also copy the parent's pages.
    for descriptor, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.update(environment)
    sys.argv[1:] = arguments
    exec(code, {"__name__": "__main__"})
