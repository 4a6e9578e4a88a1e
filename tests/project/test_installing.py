"""What setup.py asks of pip, and what it refuses, beside distributions that only look installed."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import find_tensorflow
import pytest
import setuptools
import tensorflow as tf
import tf_fused_optimizers as tfo
import toolchain

KERAS = "keras>=3.12,<4.0"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a distribution into an environment that is otherwise empty."""
    monkeypatch.setattr(find_tensorflow, "_folders", lambda: [tmp_path])

    def install(name, version, package="tensorflow"):
        info = tmp_path / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (info / "RECORD").write_text(f"{package}/__init__.py,,\n")
        (tmp_path / package / "include").mkdir(parents=True)
        (tmp_path / package / "__init__.py").touch()

    return install


@pytest.fixture
def setup(install, tmp_path, monkeypatch):
    """Runs setup.py with these settings, and returns what it tells setuptools."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", ["setup.py", "bdist_wheel"])

    def setup(**settings):
        told = SimpleNamespace()
        monkeypatch.setattr(setuptools, "setup", vars(told).update)
        for name, value in {"TFO_CUDA": "0", "TFO_PORTABLE": "", **settings}.items():
            monkeypatch.setenv(name, value)
        runpy.run_path(str(toolchain.ROOT / "setup.py"))
        told.libraries = {each.name.partition(".")[2] for each in told.ext_modules}
        told.required = set(told.install_requires + told.setup_requires)
        return told

    return setup


def test_an_isolated_build_finds_the_environments_tensorflow(monkeypatch):
    folder = Path(tf.__file__).parent
    monkeypatch.setattr("site.getsitepackages", lambda: [str(folder.parent)])
    monkeypatch.setattr(sys, "path", [])
    assert find_tensorflow.find()[1:] == (tf.__version__, folder)


def test_the_newest_tensorflow_is_fetched_only_where_there_is_none(install, setup, monkeypatch):
    monkeypatch.setattr("pybind11.__file__", "/pip-build-env/overlay/pybind11/__init__.py")
    install("tensorflow-datasets", "4.9.0", "tensorflow_datasets")
    told = setup()
    assert told.setup_requires == ["tensorflow==2.22.*"]
    assert set(told.install_requires) == {"tensorflow==2.22.*", KERAS, "numpy"}
    told = setup(TFO_PORTABLE="1")
    assert not told.setup_requires and "tensorflow>=2.16" in told.install_requires


def test_a_build_that_cannot_see_the_environment_brings_no_tensorflow(setup, monkeypatch):
    monkeypatch.setattr("pybind11.__file__", f"{sys.prefix}/lib/pybind11/__init__.py")
    told = setup(TFO_PORTABLE="1")
    assert told.required == {KERAS, "numpy"} and not told.extras_require["legacy"]
    told = setup()
    assert not told.setup_requires
    build = told.cmdclass["build_ext"](setuptools.Distribution({"ext_modules": told.ext_modules}))
    build.ensure_finalized()
    with pytest.raises(SystemExit, match=r"(?s)found no TensorFlow.*--no-build-isolation"):
        build.run()


@pytest.mark.parametrize(
    "name, version, required, has_xla, legacy",
    [
        ("tensorflow", "2.20.0", "2.20.*", True, ["tf_keras==2.20.*"]),
        ("tensorflow", "2.17.0+nv24.12", "2.17.0+nv24.12", False, ["tf_keras==2.17.*"]),
        ("tensorflow", "2.22.0rc1", "2.22.*", True, []),
        ("tensorflow-cpu", "2.19.1", "2.19.*", False, []),
        ("intel-tensorflow", "2.21.0", "2.21.*", True, []),
    ],
)
def test_only_the_installed_tensorflow_is_required(
    install, setup, name, version, required, has_xla, legacy
):
    install(name, version)
    told = setup()
    assert told.required == {f"{name}=={required}", KERAS, "numpy"}
    assert told.libraries == {"_cpu", "_native", "_ops", *(["_xla"] if has_xla else [])}
    assert told.extras_require["legacy"] == legacy


def refused_but_portable(setup, cause, **settings):
    with pytest.raises(SystemExit, match=f"(?s){cause}.*set TFO_PORTABLE=1"):
        setup(**settings)
    told = setup(TFO_PORTABLE="1", CXX="no-such-compiler")
    assert told.required == {KERAS, "numpy"} and not told.libraries
    assert told.version == f"{tfo.__version__}+portable"


@pytest.mark.parametrize(
    "name, version, cause",
    [
        ("tensorflow-cpu", "2.16.2", "tensorflow-cpu 2.16.2 is too old.*2.17 to 2.22"),
        ("tensorflow", "2.23.0", "tensorflow 2.23.0 is too new"),
        ("tensorflow", "3.0.0", "too new"),
        ("tf_nightly", "2.22.0.dev20260801", "tf-nightly .* is a nightly build"),
    ],
)
def test_beside_another_tensorflow_the_install_stops(install, setup, name, version, cause):
    install(name, version)
    refused_but_portable(setup, cause)


def test_a_tensorflow_that_pip_does_not_know_is_left_alone(setup, tmp_path):
    (tmp_path / "tensorflow").mkdir()
    (tmp_path / "tensorflow" / "__init__.py").touch()
    refused_but_portable(setup, "no installed distribution lists")


def test_without_the_means_to_compile_the_install_stops(install, setup, monkeypatch, tmp_path):
    install("tensorflow", "2.22.0")
    refused_but_portable(setup, "`no-such-compiler`.*apt install g", CXX="no-such-compiler")
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(tmp_path))
    refused_but_portable(setup, "Python's headers", CXX="c++")
    (tmp_path / "tensorflow" / "include").rmdir()
    refused_but_portable(setup, "has no headers")
    for system in ("Darwin", "Windows"):
        monkeypatch.setattr("platform.system", lambda system=system: system)
        refused_but_portable(setup, f"need Linux, and this is {system}")


@pytest.mark.parametrize(("numpy", "keras"), [("1.26.4", f"{KERAS},<3.16"), ("2.0.2", KERAS)])
def test_keras_is_one_that_can_save_with_the_environments_numpy(install, setup, numpy, keras):
    install("tensorflow", "2.18.0")
    install("numpy", numpy, "numpy")
    assert keras in setup().required


def test_keras_is_not_replaced_where_that_would_break_something(install, setup):
    install("keras-nightly", "3.17.0.dev1", "keras")
    assert KERAS not in setup().required
    install("tensorflow", "2.15.1")
    for portable in "01":
        with pytest.raises(SystemExit, match=r"Keras 3, which does not run on tensorflow 2\.15"):
            setup(TFO_PORTABLE=portable)


def test_the_version_that_pip_shows_names_the_cuda(setup, monkeypatch, tmp_path):
    assert setup().version == f"{tfo.__version__}+cpu"
    monkeypatch.setattr(toolchain, "Nvcc", lambda: SimpleNamespace(version="12.5"))
    told = setup(TFO_CUDA="1")
    assert told.version == f"{tfo.__version__}+cu125" and "_cuda" in told.libraries
    (tmp_path / "PKG-INFO").touch()
    assert setup(TFO_CUDA="1").version == tfo.__version__


def test_settings_that_make_no_sense_are_refused(setup):
    with pytest.raises(SystemExit, match="TFO_PORTABLE must be 0 or 1"):
        setup(TFO_PORTABLE="yes")
    with pytest.raises(SystemExit, match="TFO_CUDA=1 asks"):
        setup(TFO_PORTABLE="1", TFO_CUDA="1")
