"""benchmarks/gpu, with the emulator in the place of a GPU. The slow tests need PyTorch."""

import os
import runpy
import subprocess
import sys

import emulator
import pytest
from places import HELPERS, JOBS, ROOT
from records import RULES
from tf_fused_optimizers._library import library

SCRIPT = ROOT / "benchmarks" / "gpu"
# Each variant is dense, sparse and lazy. Five cases combine features, and hot ids and many
# variables are two more.
CASES = 3 * sum(record.gpu_variants for record in RULES.values()) + 5 + 2

# Runs the program for one tool, and answers as the real one can for the others.
SANITIZER = """#!/bin/sh
test "$1 $3 $4 $PYTORCH_NO_CUDA_MEMORY_CACHING" = "--tool --error-exitcode 1 1" || exit 2
case $2 in
  memcheck) shift 6; exec "$@";;
  racecheck) echo "Race reported with $7 $8"; exit 1;;
  synccheck) echo "Error: Device not supported"; exit 1;;
esac
"""

OTHER_CALLS = """
#include "cuda/calls.cuh"
void tfo::gpu::Enqueue(const call::Apply&, Stream&) {}
void tfo::gpu::Enqueue(const call::Lookahead&, Stream&) {}
void tfo::gpu::Enqueue(const call::SquaredNorms&, Stream&) {}
"""


def install_sanitizer(folder, script):
    (folder / "compute-sanitizer").write_text(script)
    (folder / "compute-sanitizer").chmod(0o755)


def run(*arguments, before="", **environment):
    code = f"""
import runpy, sys
sys.modules["tensorflow"] = sys.modules["tf_fused_optimizers"] = None
{before}
runpy.run_path({str(SCRIPT)!r}, run_name="__main__")
"""
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def emulated(*arguments, **keywords):
    own = ["--module", str(emulator.build()), "--device", "cpu", "--brief"]
    return run(*own, *arguments, **emulator.environment(), **keywords)


@pytest.mark.slow
@pytest.mark.long
def test_it_checks_and_times_without_tensorflow():
    status, output = emulated("--only", "check", "time")
    assert status == 0, output
    assert f"{CASES} of {CASES} cases follow the oracle" in output
    peers = ["fused Adam", "foreach RAdam", "foreach Adafactor", "SparseAdam", "copy bandwidth"]
    assert all(peer in output for peer in peers)
    assert "row-wise Adagrad" in output and "state in bfloat16" in output
    assert "\nnot run: memcheck, racecheck, synccheck; passed: oracle\n" in output


@pytest.mark.slow
@pytest.mark.long
def test_a_wrong_result_fails_it():
    spoil = f"sys.path.append({str(HELPERS)!r}); import oracle; oracle.rms = lambda x: 9"
    status, output = emulated("--only", "check", before=spoil)
    right = CASES - 3 * RULES["Adafactor"].gpu_variants
    assert status == 1 and f"{right} of {CASES} cases" in output, output
    assert "FAILED: oracle" in output


@pytest.mark.slow
@pytest.mark.long
def test_it_reports_each_of_the_sanitizers_outcomes(tmp_path):
    install_sanitizer(tmp_path, SANITIZER)
    status, output = emulated("--only", "sanitize", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert status == 1 and "Race reported with --kernel-name kns=_ZN3tfo" in output, output
    assert "\nFAILED: racecheck; not run: oracle, synccheck; passed: memcheck\n" in output


@pytest.mark.parametrize(
    ("script", "cause"),
    [(None, "not found"), ("exec /bin/sleep 60", "did not finish"), ("exit 0", "did not start")],
)
def test_a_sanitizer_that_gives_no_answer_has_not_passed(tmp_path, monkeypatch, script, cause):
    sanitize = runpy.run_path(str(SCRIPT / "sanitizers.py"))["sanitize"]
    if script:
        install_sanitizer(tmp_path, f"#!/bin/sh\n{script}\n")
    if cause == "did not finish":
        sanitize.__globals__["SECONDS"] = 0.1
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome, reason = sanitize("memcheck", ["program"])
    assert outcome.value == "not run" and cause in reason


@pytest.mark.slow
@pytest.mark.long
def test_the_timings_compare_lamb_for_each_byte_and_fit_in_12_gb():
    job = JOBS / "gpu_timing.py"
    done = subprocess.run([sys.executable, job, SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(library.cuda is None, reason="The package was built without nvcc.")
@pytest.mark.slow
@pytest.mark.long
def test_it_builds_the_kernels_and_says_why_they_cannot_run(tmp_path):
    # The package's build has compiled every source in the same way, for minutes. One call will do.
    (stubs := tmp_path / "other_calls.cc").write_text(OTHER_CALLS)
    sources = ["cuda/upkeep.cu", "cuda/backend.cu", "cuda/queue.cu", str(stubs)]
    fewer_sources = f"""
sys.path.append({str(ROOT / "cuda")!r})
import toolchain
toolchain.SOURCES = [*{sources}, toolchain.NATIVE.CUDA_BINDINGS]
"""
    status, output = run(before=fewer_sources, TFO_CUDA_ARCHS="90")
    assert status == 1 and "for sm_90;" in output and "cannot run here" in output, output
