"""Stopping and resuming."""

import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from processes import run_forked
from records import OPTIMIZERS
from resuming import FORMATS, MAKERS, fit_with_backup, load, save, state, train
from routes import CUSTOM_CALL, FUSED, PORTABLE
from support import assert_close, assert_same_bits, built_or_not, small_data, small_model, values_of

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """Unbroken runs, and a folder with those runs as a new process finished them."""
    folder, unbroken = tmp_path_factory.mktemp("resumed"), {}
    with FUSED.taken():
        for name, make in MAKERS.items():
            model = train(small_model(optimizer=make()), range(4))
            for form in FORMATS:
                save(model, f"{folder}/{name}.{form}")
            unbroken[name] = train(model, range(4, 8))
    run_forked("import sys, resuming; resuming.resume_all(sys.argv[1])", folder)
    return unbroken, folder


@pytest.mark.slow
@pytest.mark.xdist_group("resumed")
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("name", MAKERS)
def test_a_new_process_resumes_with_the_same_bits(resumed, name, form):
    unbroken, folder = resumed
    assert_same_bits(state(unbroken[name]), list(np.load(f"{folder}/{name}.{form}.npz").values()))


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("routes", [(FUSED, PORTABLE), (PORTABLE, FUSED)], ids=["out", "in"])
@pytest.mark.quick_cases(2)
def test_state_moves_between_the_paths(tmp_path, routes, name):
    first, second = (route.make(name, 0.01, lazy=True) for route in routes)
    with routes[0].taken():
        model = train(small_model(optimizer=first), range(4))
    with routes[1].taken():
        moved = train(load(save(model, f"{tmp_path}/a.weights.h5"), second), range(4, 8))
    # They also differ in the rounding of four forward and backward passes.
    assert_close(moved.weights, train(model, range(4, 8)).get_weights(), 1e-4)


@pytest.mark.slow
@pytest.mark.long
def test_backup_and_restore_resumes_with_the_same_bits(tmp_path):
    unbroken = {name: fit_with_backup(name, tmp_path)[0] for name in MAKERS}
    for name in MAKERS:
        with pytest.raises(InterruptedError):
            fit_with_backup(name, tmp_path, last_epoch=1)
    run_forked("import sys, resuming; resuming.resume_backups(sys.argv[1])", tmp_path)
    for name, model in unbroken.items():
        assert_same_bits(state(model), list(np.load(tmp_path / f"{name}.npz").values()))


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.quick_cases(1)
def test_a_file_from_a_compiled_run_goes_on_uncompiled(tmp_path, form):
    with CUSTOM_CALL.taken():
        model = train(small_model(optimizer=MAKERS["LossScale"](), jit_compile=True), range(4))
    moved = load(save(model, f"{tmp_path}/a.{form}"), MAKERS["LossScale"]())
    moved.jit_compile = False
    with FUSED.taken():
        train(moved, range(4, 8))
    # They also differ in the rounding of four forward and backward passes.
    assert_close(moved.weights, train(model, range(4, 8)).get_weights(), 1e-4)


def test_a_model_exported_for_serving_loads_without_this_package(tmp_path):
    model = train(small_model(optimizer=MAKERS["LossScale"]()), range(2))
    x = small_data(4)[0]
    np.savez(tmp_path / "a.npz", x=x, y=model(x))
    model.export(tmp_path / "served", verbose=False)
    model.save(tmp_path / "a.keras")
    run_forked(
        """
        import sys
        sys.modules["tf_fused_optimizers"] = None
        import keras, numpy as np, tensorflow as tf

        data, served = np.load(f"{sys.argv[1]}/a.npz"), tf.saved_model.load(f"{sys.argv[1]}/served")
        uncompiled = keras.saving.load_model(f"{sys.argv[1]}/a.keras", compile=False)
        for model in (served.serve, uncompiled):
            np.testing.assert_allclose(model(data["x"]), data["y"], atol=1e-6)
        """,
        tmp_path,
    )


def slots(model, suffix):
    return [v for v in model.optimizer.variables if v.name.endswith(suffix)]


@pytest.fixture
def trained():
    return train(small_model(optimizer=tfo.RectifiedAdam(0.01)), range(3))


@built_or_not
@pytest.mark.parametrize("form", FORMATS[1:])
def test_a_constant_rate_loads_into_a_schedule(tmp_path, trained, form, build):
    optimizer = tfo.RectifiedAdam(keras.optimizers.schedules.CosineDecay(0.01, 20))
    model = load(save(trained, f"{tmp_path}/a.{form}"), optimizer, build)
    optimizer.build(model.trainable_variables)
    assert int(optimizer.iterations) == 3
    assert_same_bits(optimizer.variables[1:], values_of(trained.optimizer.variables[2:]))


def test_a_new_slot_resets_nothing_else(tmp_path, trained):
    path = save(trained, f"{tmp_path}/a.weights.h5")
    with pytest.warns(UserWarning, match="lacks some RAdam state.*`vhat` of"):
        model = load(path, tfo.RectifiedAdam(0.01, amsgrad=True), build=True)
    assert_same_bits(slots(model, "_v"), values_of(slots(trained, "_v")))
    assert int(model.optimizer.iterations) == 3


def test_state_that_fits_no_variable_starts_afresh(tmp_path, trained):
    optimizer = load(save(trained, f"{tmp_path}/a.weights.h5"), tfo.RectifiedAdam(0.01)).optimizer
    with pytest.warns(UserWarning, match="afresh: all of 'x'.*no use for"):
        optimizer.apply([1.0], [tf.Variable(1.0, name="x")])
    assert_close(optimizer.variables[2:], [0.1, 0.001])


@pytest.mark.parametrize("name", [name for name in MAKERS if name != "Lookahead"])
@pytest.mark.quick_cases(2)
def test_a_model_saved_before_training(tmp_path, name):
    model = small_model(optimizer=MAKERS[name]())
    loaded = load(save(model, f"{tmp_path}/a.keras"), None)
    assert_same_bits(train(loaded, range(4)).weights, train(model, range(4)).get_weights())


def test_pickling_and_set_weights(trained):
    assert_same_bits(state(pickle.loads(pickle.dumps(trained))), values_of(state(trained)))
    fresh = small_model(optimizer=tfo.RectifiedAdam())
    fresh.optimizer.build(fresh.trainable_variables)
    weights = values_of(trained.optimizer.variables)
    with pytest.raises(ValueError, match="15 weights for 16 variables"):
        fresh.optimizer.set_weights(weights[1:])
    fresh.optimizer.set_weights(weights)
    assert_same_bits(fresh.optimizer.variables, weights)


def test_a_saved_model_keeps_training(tmp_path):
    module = tf.Module()
    module.w, module.optimizer = tf.Variable([4.0]), FUSED.make("Ranger", 1.0, sync_period=2)
    module.step = tf.function(
        lambda: module.optimizer.apply([tf.ones(1)], [module.w]),
        input_signature=[],
        autograph=False,
    )
    module.step()
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    loaded.step()
    assert_close([loaded.w], [[3.0]])
