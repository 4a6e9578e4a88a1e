"""Loading the library, doing without it, and the choice of a path."""

import subprocess
from types import SimpleNamespace

import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from processes import run_forked, run_python
from records import OPTIMIZERS
from routes import INSTRUCTION_SETS
from support import small_data, small_model, variables_of
from tf_fused_optimizers import __main__ as self_check
from tf_fused_optimizers import _library
from tf_fused_optimizers._engine import routing, target
from tf_fused_optimizers._library import Library, library


def test_the_self_check_passes_on_the_chosen_instruction_set():
    code = "import runpy; runpy.run_module('tf_fused_optimizers', run_name='__main__')"
    output = run_python(code, TFO_INSTRUCTION_SET=INSTRUCTION_SETS[0])
    assert f"Instruction set: {INSTRUCTION_SETS[0]} " in output
    assert output.count(": ok") == len(OPTIMIZERS) + 1  # And once under XLA.


def test_the_best_instruction_set_is_the_default(monkeypatch):
    monkeypatch.delenv("TFO_INSTRUCTION_SET", raising=False)
    assert Library().instruction_set == INSTRUCTION_SETS[-1]


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("TFO_INSTRUCTION_SET", "mmx")
    with pytest.raises(ValueError, match="TFO_INSTRUCTION_SET must be one of"):
        Library()


def test_a_library_for_another_tensorflow_is_not_loaded(monkeypatch):
    monkeypatch.setattr(library.native, "tensorflow_version", "2.3.0")
    monkeypatch.setattr(tf, "load_op_library", lambda path: pytest.fail("It was loaded."))
    problem = Library().problem
    assert "2.3.0" in problem and tf.__version__ in problem and "pip install" in problem


def test_the_self_check_fails_without_the_library(monkeypatch, capsys):
    monkeypatch.setattr(library, "problem", "it is gone.")
    assert self_check.main() == 1
    assert "it is gone" in capsys.readouterr().out


@pytest.mark.parametrize(
    "built_with, driver, status, report",
    [
        ("13.0", None, 0, "none found, and the GPU kernels need one for CUDA 13.0 or later"),
        ("12.8", 12020, 0, "it supports CUDA 12.2, which suits"),
        ("12.8", 13010, 0, "it supports CUDA 13.1, which suits"),
        ("13.0", 12040, 1, "FAILED: it supports CUDA 12.4, and the GPU kernels need one for CUDA"),
        ("12.8", 12000, 1, "FAILED: it supports CUDA 12.0, and the GPU kernels need one for CUDA"),
    ],
)
def test_the_self_check_says_whether_the_driver_suits(
    monkeypatch, capsys, tmp_path, built_with, driver, status, report
):
    path = tmp_path / "driver.so"
    if driver:
        source = f"int cuDriverGetVersion(int* version) {{ *version = {driver}; return 0; }}"
        subprocess.run(["cc", "-shared", "-xc", "-", "-o", path], input=source.encode(), check=True)
    monkeypatch.setattr(self_check, "_DRIVER", str(path))
    monkeypatch.setattr(self_check, "_check_rules", lambda device: {})
    monkeypatch.setattr(library, "cuda", SimpleNamespace(build=f"CUDA {built_with} for sm_75"))
    assert self_check.main() == status
    output = capsys.readouterr().out
    assert f"GPU kernels: CUDA {built_with}" in output and f"Driver: {report}" in output


def reload_library(monkeypatch):
    """For the choice of a path and the self-check, which then checks one rule."""
    loaded = Library()
    monkeypatch.setattr(routing, "library", loaded)
    monkeypatch.setattr(self_check, "library", loaded)
    monkeypatch.setattr(self_check, "_OPTIMIZERS", {"Ranger": tfo.SGD})


def test_a_portable_install_warns_with_its_cause_and_passes_the_self_check(monkeypatch, capsys):
    monkeypatch.setattr(_library, "_is_installed", lambda name: False)
    reload_library(monkeypatch)
    variables = variables_of([[1.0]])
    with pytest.warns(UserWarning, match="portable path.*TFO_PORTABLE=1"):
        tfo.SGD(0.25).apply([[1.0]], variables)
    assert variables[0].numpy() == 0.75
    assert self_check.main() == 0
    assert capsys.readouterr().out.count(": ok") == 2


def test_with_an_old_xla_only_compiled_steps_take_the_portable_path(monkeypatch):
    monkeypatch.setattr(tf, "__version__", "2.17.0")
    monkeypatch.setattr(library.native, "tensorflow_version", "2.17.0+nv24.12")
    monkeypatch.setattr(Library, "_load_lowerings", lambda self: pytest.fail("It was loaded."))
    monkeypatch.setattr(Library, "_load_cuda", lambda self: None)
    reload_library(monkeypatch)
    tfo.LAMB(fused=True).apply([[1.0]], variables_of([[1.0]]))
    with pytest.warns(UserWarning, match="portable path.*2.17.0.*jit_compile=False") as caught:
        ops = trace_for_xla(tfo.Ranger(clipnorm=1.0))
    assert sum(w.category is UserWarning for w in caught) == 1
    assert not [op for op in ops if hasattr(library.ops, op)]
    assert self_check.main() == 0


def test_without_the_library_files_load_and_the_portable_path_trains(tmp_path):
    model = small_model(optimizer=tfo.Ranger(0.01, fused=True))
    model.fit(*small_data(), verbose=0)
    model.save(tmp_path / "a.keras")
    run_forked(
        """
        import sys
        sys.modules["tf_fused_optimizers._native"] = None
        import keras, pytest, support, tf_fused_optimizers as tfo

        model = keras.saving.load_model(sys.argv[1])
        assert int(model.optimizer.iterations) == 2
        with pytest.raises(RuntimeError, match="`fused=True`.*could not be loaded"):
            model.fit(*support.small_data(), verbose=0)
        with pytest.raises(RuntimeError, match="ResourceApplyLAMB is unavailable"):
            tfo.raw_ops.ResourceApplyLAMB()

        model.compile(tfo.Ranger(0.05, clipnorm=1.0), "mse")
        with pytest.warns(UserWarning, match="portable path.*pip install") as caught:
            losses = model.fit(*support.small_data(), epochs=9, verbose=0).history["loss"]
        assert sum(w.category is UserWarning for w in caught) == 1
        assert losses[-1] < losses[0] / 2
        """,
        tmp_path / "a.keras",
    )


@pytest.mark.slow
def test_without_the_xla_library_only_the_lowering_is_lost():
    run_forked(
        """
        import sys
        sys.modules["tf_fused_optimizers._xla"] = None
        import pytest, support, tf_fused_optimizers as tfo

        support.small_model(optimizer=tfo.LAMB(fused=True)).fit(*support.small_data(), verbose=0)
        model = support.small_model(optimizer=tfo.Ranger(), jit_compile=True)
        with pytest.warns(UserWarning, match="portable path.*XLA library") as caught:
            model.fit(*support.small_data(60), verbose=0)
        assert sum(w.category is UserWarning for w in caught) == 1
        assert int(model.optimizer.iterations) == 2
        model = support.small_model(optimizer=tfo.LAMB(fused=True), jit_compile=True)
        with pytest.raises(RuntimeError, match="`fused=True`.*XLA library"):
            model.fit(*support.small_data(), verbose=0)
        """
    )


def test_an_unknown_xla_route_is_refused(monkeypatch):
    monkeypatch.setenv("TFO_XLA_ROUTE", "fast")
    with pytest.raises(ValueError, match="TFO_XLA_ROUTE must be"):
        Library()


def test_the_default_is_one_fused_call_for_all_variables():
    variables, optimizer = variables_of([[1.0]] * 9), tfo.LAMB()
    step = tf.function(lambda: optimizer.apply([[1.0]] * 9, variables), autograph=False)
    ops = [op.type for op in step.get_concrete_function().graph.get_operations()]
    assert ops.count("ResourceApplyLAMB") == 1


@pytest.fixture
def gpu_without_kernels(monkeypatch):
    monkeypatch.setattr(target, "device_type", lambda device: "GPU")
    monkeypatch.setattr(library, "gpu_problem", lambda: "of this cause. Try this remedy.")


def trace_for_xla(optimizer):
    variables = variables_of([[1.0]])
    optimizer.build(variables)
    for _ in range(2):
        step = tf.function(lambda: optimizer.apply([[1.0]], variables), jit_compile=True)
        graph = step.get_concrete_function().graph
    return {op.type for op in graph.get_operations()}


@pytest.mark.parametrize("fused", [None, True])
def test_plain_hlo_for_want_of_gpu_kernels_warns_once(gpu_without_kernels, fused):
    with pytest.warns(UserWarning, match="plain HLO.*this cause.*this remedy") as caught:
        assert "ResourceApplyRAdam" in trace_for_xla(tfo.Ranger(fused=fused, clipnorm=1.0))
    assert sum(w.category is UserWarning for w in caught) == 1


def test_a_route_that_was_asked_for_does_not_warn(gpu_without_kernels, monkeypatch):
    assert "ResourceApplyLAMB" not in trace_for_xla(tfo.LAMB(fused=False))
    monkeypatch.setattr(library, "xla_route", "plain")
    assert "ResourceApplyLAMB" in trace_for_xla(tfo.LAMB())
