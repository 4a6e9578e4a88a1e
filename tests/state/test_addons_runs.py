"""Whole runs of `tfo.legacy` end where those of Addons did: from the start, and from files."""

import addons_runs
import pytest
import stored_models
import tf_keras
from addons_runs import ADDONS, SAVED_AFTER, STORED, Run, checkpoint_of
from places import DATA
from processes import run_forked
from routes import CUSTOM_CALL, FUSED, PORTABLE
from support import assert_close, assert_same_bits
from tf_fused_optimizers import legacy

RUNS = sorted(path.parent.name for path in ADDONS.glob("*/data.npz"))
FROM_THE_START = [name for name in RUNS if Run(name).arrays("start")]
# Addons' files hold no state of the optimizers inside its MultiOptimizer.
RESUMABLE = [name for name in RUNS if not name.startswith("multi")]


def portable(optimizer):
    for each in (optimizer, *optimizer._ours_inside()):
        each.fused = False
    return optimizer


@pytest.mark.parametrize("name", FROM_THE_START)
def test_fit_gives_the_numbers_of_addons(name):
    run = Run(name)
    model = run.model()
    with FUSED.taken():
        run.train(model)
    run.assert_ends_as_addons_did(model)


@pytest.mark.parametrize("name", ["moving_average", "sgdw", "multi"])
@pytest.mark.quick_cases(1)
def test_on_the_portable_path(name):
    run = Run(name)
    model = run.model(portable)
    with PORTABLE.taken():
        run.train(model)
    run.assert_ends_as_addons_did(model)


@pytest.mark.parametrize("name", ["moving_average", "multi"])
@pytest.mark.quick_cases(1)
def test_compiled(name):
    run = Run(name)
    model = run.model(jit_compile=True)
    with CUSTOM_CALL.taken():
        run.train(model)
    run.assert_ends_as_addons_did(model)


@pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
@pytest.mark.parametrize("name", ["moving_average", "multi_keras"])
@pytest.mark.quick_cases(1)
def test_with_a_loss_scale(name, tmp_path):
    run = Run(name)
    model = run.model(legacy.LossScaleOptimizer)
    with FUSED.taken():
        run.train(model)
    model.save(tmp_path / "a.h5")
    inner = type(model.optimizer.inner_optimizer)
    loaded = tf_keras.models.load_model(tmp_path / "a.h5", {inner.__name__: inner})
    run.assert_ends_as_addons_did(model)
    run.assert_ends_as_addons_did(loaded)


@pytest.mark.slow
@pytest.mark.long
def test_mirrored():
    run_forked("""
        import tensorflow as tf
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        from addons_runs import Run
        from loops import assert_replicas_equal
        from routes import FUSED
        from support import assert_close

        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        for name in ["moving_average", "swa_lookahead", "multi", "multi_keras"]:
            run = Run(name)
            with strategy.scope():
                model = run.model()
            with FUSED.taken():
                run.train(model)
            if averages := run.arrays("average"):
                with strategy.scope():
                    model.optimizer.swap_weights()
                assert_close(model.weights, averages, 5e-5)
                model.optimizer.swap_weights()
            run.assert_ends_as_addons_did(model)
            assert_replicas_equal(strategy, model.weights + model.optimizer.weights)
    """)


@pytest.mark.parametrize("name", RESUMABLE)
def test_a_checkpoint_of_addons_goes_on_as_it_did_there(name):
    """Restored before the optimizer is built, and then after."""
    run = Run(name)
    model = run.model()
    with FUSED.taken():
        for _ in range(2):
            status = checkpoint_of(model).restore(str(run.folder / "ckpt-1"))
            run.train(model, SAVED_AFTER)
            status.assert_consumed()
            run.assert_ends_as_addons_did(model)


@pytest.mark.parametrize("name", ["adamw_scheduled", "moving_average"])
def test_an_h5_model_of_addons_goes_on_as_it_did_there(name):
    run = Run(name)
    model = tf_keras.models.load_model(run.folder / "model.h5")
    with FUSED.taken():
        run.train(model, SAVED_AFTER)
    run.assert_ends_as_addons_did(model)


def test_the_averages_of_a_checkpoint_serve_before_any_step():
    run = Run("moving_average")
    restored, loaded = run.model(), tf_keras.models.load_model(run.folder / "model.h5")
    checkpoint_of(restored).restore(str(run.folder / "ckpt-1")).expect_partial()
    weights = loaded.get_weights()
    restored.optimizer.swap_weights()
    loaded.optimizer.assign_average_vars(loaded.variables)
    assert_same_bits(restored.weights, loaded.get_weights())
    assert (loaded.get_weights()[0] != weights[0]).any()


def test_what_the_files_of_addons_multi_optimizer_lack_is_told(caplog):
    run = Run("multi")
    model, loaded = run.model(), tf_keras.models.load_model(run.folder / "model.h5")
    assert "freshly initialized optimizer" in caplog.text
    with pytest.warns(UserWarning, match="stored nothing of the optimizers inside"):
        checkpoint_of(model).restore(str(run.folder / "ckpt-1")).assert_consumed()
    assert int(model.optimizer.iterations) == SAVED_AFTER
    assert_close(model.weights, loaded.get_weights(), 0)
    kinds = [type(spec["optimizer"]) for spec in loaded.optimizer.optimizer_specs]
    assert kinds == [legacy.LazyAdam, legacy.AdamW]


def resume(name, path):
    run = Run(name)
    if path.suffix == ".h5":
        model = stored_models.load_model(path)
    else:
        model = run.model()
        checkpoint_of(model).read(str(path)).expect_partial()
    run.train(model, SAVED_AFTER)
    run.assert_ends_as_addons_did(model)


@pytest.mark.parametrize("form", ["checkpoint", "h5"])
@pytest.mark.parametrize("name", STORED)
def test_our_stored_files_open_in_every_later_release(name, form):
    """Never write them anew."""
    resume(name, DATA / "legacy_runs" / f"{name}.{form}")


@pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
@pytest.mark.parametrize("name", ["moving_average", "multi"])
@pytest.mark.quick_cases(1)
def test_our_files_of_today_resume(name, tmp_path):
    addons_runs.store(tmp_path, [name])
    for form in ("checkpoint", "h5"):
        resume(name, tmp_path / f"{name}.{form}")
