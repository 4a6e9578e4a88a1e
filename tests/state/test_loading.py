"""Files that do not quite fit the model, or come before it: the rule of docs/saving.md."""

import contextlib
import copy
import json
import pickle
import re
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from processes import run_forked
from resuming import FORMATS, load_into
from stacks import (
    DEEP,
    X,
    dense_layers,
    is_fresh,
    layers_of,
    saved,
    slots_by_weight,
    stack,
    step,
)
from support import assert_same_bits, built_or_not, values_of
from tf_fused_optimizers import legacy

KerasLossScale = keras.optimizers.LossScaleOptimizer
AUTOMATIC = [None] * 3
each_format = pytest.mark.parametrize("form", FORMATS[1:])


@contextlib.contextmanager
def one_warning(pattern):
    with pytest.warns(UserWarning, match=pattern) as caught:
        yield
    assert sum(issubclass(w.category, UserWarning) for w in caught) == 1


@contextlib.contextmanager
def edited(path):
    """The optimizer's entries in a `.weights.h5` file."""
    with h5py.File(path, "r+") as file:
        yield file["optimizer/vars"]


def edit_header(path, change):
    with edited(path) as stored:
        header = change(json.loads(bytes(stored.pop("header")[:])))
        stored["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return path


def as_first_released(path):
    return edit_header(path, lambda h: {name: h[name] for name in ("format", "kind", "variables")})


def assert_own_state(model, source, fresh=()):
    theirs = slots_by_weight(source, source.optimizer._trainable_variables)
    for position, slots in slots_by_weight(model).items():
        assert is_fresh(slots) if position in fresh else slots == theirs[position], position
    assert int(model.optimizer.iterations) == int(source.optimizer.iterations)


@each_format
@pytest.mark.parametrize("earlier", FORMATS[1:])
def test_the_last_load_wins_whole(tmp_path, earlier, form):
    pretrained, latest = step(stack(tfo.Ranger())), step(step(stack(tfo.Ranger(), frozen=[0])))
    model = load_into(stack(tfo.Ranger()), saved(pretrained, tmp_path, earlier))
    load_into(model, saved(latest, tmp_path, form))
    with one_warning("afresh: all of 'a/kernel', all of 'a/bias'"):
        assert_own_state(model, latest, fresh=[0, 1])


@pytest.mark.parametrize("second", FORMATS)
@each_format
def test_state_that_waits_for_build_is_saved_again(tmp_path, form, second):
    source = step(stack(tfo.Ranger(gradient_accumulation_steps=2)))
    model = source
    for each in (form, second):
        path = saved(model, tmp_path, each)
        model = load_into(stack(tfo.Ranger(gradient_accumulation_steps=2)), path)
    assert not model.optimizer.built
    assert_own_state(model, source)
    assert_same_bits(model.optimizer.variables, values_of(source.optimizer.variables))


@pytest.mark.parametrize("names", ["abc", DEEP], ids=["unpacked", "packed"])
@pytest.mark.parametrize("waiting", [False, True], ids=["built", "waiting"])
def test_the_variables_of_a_saved_model_restore(tmp_path, names, waiting):
    def holder(model):
        return tf.train.Checkpoint(optimizer=model.optimizer)

    model = source = step(stack(tfo.Ranger(), names))
    if waiting:
        model = load_into(stack(tfo.Ranger(), names), saved(source, tmp_path, "weights.h5"))
    tf.saved_model.save(holder(model), str(tmp_path))
    other = stack(tfo.Ranger(), names)
    holder(other).read(f"{tmp_path}/variables/variables").expect_partial()
    assert_own_state(other, source)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_an_optimizer_finds_its_variables_in_any_order(duplicate):
    source = step(stack(tfo.Ranger()))
    expected, source.optimizer = slots_by_weight(source), duplicate(duplicate(source.optimizer))
    with one_warning("matched by their weights"):
        assert slots_by_weight(source, source.trainable_variables[::-1]) == expected


@built_or_not
@each_format
@pytest.mark.parametrize("names", ["bca", ["dense_1", "dense_2", "dense_3"]])
def test_state_follows_the_weights_and_not_the_names(tmp_path, names, form, build):
    source = step(stack(tfo.Ranger(), "abc" if names == "bca" else ["dense", *names[:2]]))
    with one_warning("another order.*matched by their weights"):
        model = load_into(stack(tfo.Ranger(), names, build=build), saved(source, tmp_path, form))
        assert_own_state(model, source)


@built_or_not
@each_format
@pytest.mark.parametrize("names", ["abc", AUTOMATIC], ids=["named", "automatic"])
@pytest.mark.parametrize(
    ("frozen_then", "frozen_now"), [([2], [0]), ([1], [0]), ([0, 1], []), ([], [1])], ids=str
)
def test_state_stays_with_its_layer_whichever_are_frozen(
    tmp_path, frozen_then, frozen_now, names, form, build
):
    source = step(stack(tfo.Ranger(), names, frozen_then))
    model = stack(tfo.Ranger(), names, frozen_now, build)
    with one_warning("afresh" if frozen_then else "no use for"):
        load_into(model, saved(source, tmp_path, form))
        assert_own_state(model, source, [2 * k + n for k in frozen_then for n in range(2)])


@each_format
def test_another_named_layer_never_inherits_state(tmp_path, form):
    source = step(stack(tfo.Adam(), "ab", frozen=[1]))
    with one_warning("afresh: all of 'b/kernel'"):
        model = load_into(stack(tfo.Adam(), "ab", [0], True), saved(source, tmp_path, form))
    assert_own_state(model, source, fresh=[2, 3])


def load_optimizer_first(model, source, folder):
    path = tf.train.Checkpoint(optimizer=source.optimizer).write(f"{folder}/a")
    tf.train.Checkpoint(optimizer=model.optimizer).read(path).expect_partial()
    model.set_weights(source.get_weights())


def test_weights_that_load_after_the_optimizer_still_decide(tmp_path):
    source, model = (
        step(stack(tfo.Ranger(), AUTOMATIC, [2])),
        stack(tfo.Ranger(), AUTOMATIC, [0], True),
    )
    load_optimizer_first(model, source, tmp_path)
    with one_warning("matched again.*afresh"):
        assert_own_state(model, source, fresh=[4, 5])


def test_the_same_paths_for_other_layers_give_no_wrong_state(tmp_path):
    source, model = step(stack(tfo.Ranger(), "bcd", [2])), stack(tfo.Ranger(), "abc", [0], True)
    load_into(model, saved(source, tmp_path, "checkpoint"))
    with one_warning("matched again.*afresh"):
        assert_own_state(model, source, fresh=range(6))


def test_a_file_without_an_optimizer_is_told_once(tmp_path):
    with one_warning("holds no RAdam state, so"):
        stack(tfo.Ranger()).load_weights(saved(stack(None), tmp_path, "weights.h5"))


def test_a_step_that_was_traced_before_the_load_is_not_undone(tmp_path):
    source, model = step(stack(tfo.Ranger(), AUTOMATIC)), stack(tfo.Ranger(), AUTOMATIC, build=True)
    ones = [tf.ones(v.shape) for v in model.weights]
    traced = tf.function(lambda: model.optimizer.apply(ones)).get_concrete_function()
    load_optimizer_first(model, source, tmp_path)
    traced()
    source.optimizer.apply(ones)
    assert_own_state(model, source)


@built_or_not
@each_format
@pytest.mark.parametrize("subclassed", [False, True], ids=["functional", "subclassed"])
@pytest.mark.parametrize("names", ["xyz", AUTOMATIC], ids=["renamed", "automatic"])
def test_a_plain_resume_under_other_names_is_quiet(tmp_path, names, subclassed, form, build):
    source = step(stack(tfo.Ranger(), "abc" if names == "xyz" else names, subclassed=subclassed))
    model = stack(tfo.Ranger(), names, build=build, subclassed=subclassed)
    assert_own_state(load_into(model, saved(source, tmp_path, form)), source)


@pytest.mark.parametrize(
    ("then", "now", "frozen_now", "fresh", "warning"),
    [
        ("abc", "abc", [0], [4, 5], "matched by path"),
        ("abc", "xyz", [2], [], "matched by position"),
        (["dense", "dense_1", "z"], ["dense_1", "dense", "z"], [2], [], "matched by position"),
        (AUTOMATIC, AUTOMATIC, [], range(6), "afresh"),
    ],
)
def test_without_fingerprints_the_warning_says_what_was_used(
    tmp_path, then, now, frozen_now, fresh, warning
):
    source = step(stack(tfo.Adam(), then, frozen=[2]))
    path = as_first_released(saved(source, tmp_path, "weights.h5"))
    with one_warning(warning):
        model = load_into(stack(tfo.Adam(), now, frozen_now, build=True), path)
        assert_own_state(model, source, fresh)


@built_or_not
def test_a_checkpoint_of_plain_variables_in_another_order(tmp_path, build):
    def start():
        return tf.train.Checkpoint(
            a=tf.Variable([1.0, 2.0]), z=tf.Variable([3.0, 4.0]), optimizer=tfo.Adam()
        )

    first, second = start(), start()
    gradients = [tf.constant([1.0, 2.0]), tf.constant([-3.0, 5.0])]
    first.optimizer.apply(gradients, [first.a, first.z])
    if build:
        second.optimizer.build([second.z, second.a])
    with one_warning("matched by their weights"):
        status = second.read(first.write(f"{tmp_path}/a"))
        second.optimizer.apply(gradients, [second.z, second.a])
    status.assert_consumed()
    first.optimizer.apply(gradients, [first.z, first.a])
    assert_same_bits([second.a, second.z], values_of([first.a, first.z]))


@pytest.mark.parametrize("way", ["load_model", "deepcopy"])
def test_lora_on_a_trained_model(tmp_path, way):
    source = step(stack(tfo.Adam()))
    expected = slots_by_weight(source)
    layers_of(source)[0].enable_lora(2)
    with one_warning("afresh: all of 'a/lora_kernel_a'"):
        if way == "deepcopy":
            model = copy.deepcopy(source)
        else:
            model = keras.saving.load_model(saved(source, tmp_path, "keras"))
    bias, *lora, b_kernel = list(slots_by_weight(model).values())[:4]
    assert [bias, b_kernel] == [expected[1], expected[2]] and all(map(is_fresh, lora))
    assert np.isfinite(model.train_on_batch(X, X))


@built_or_not
def test_weights_trained_with_lora_into_a_plain_model(tmp_path, build):
    source = stack(tfo.Adam(), AUTOMATIC)
    layers_of(source)[0].enable_lora(2)
    path, model = (
        saved(step(source), tmp_path, "weights.h5"),
        stack(tfo.Adam(), AUTOMATIC, (), build),
    )
    with one_warning("afresh: all of 'dense_?[0-9]*/kernel'.*no use for.*lora_kernel_a"):
        kernel, *rest = slots_by_weight(load_into(model, path)).values()
    bias, _, _, *others = slots_by_weight(source).values()
    assert is_fresh(kernel) and rest == [bias, *others]


@built_or_not
@pytest.mark.parametrize("names", ["abc", AUTOMATIC], ids=["named", "automatic"])
@pytest.mark.filterwarnings("ignore:A total of 1 objects", "ignore:Skipping nested container")
def test_a_wider_head_starts_afresh(tmp_path, names, build):
    source, model = step(stack(tfo.Ranger(), names)), stack(tfo.Ranger(), names, (), build, 6)
    with pytest.warns(UserWarning, match="another shape. This starts afresh"):
        load_into(model, saved(source, tmp_path, "weights.h5"), skip_mismatch=True)
        assert_own_state(model, source, fresh=[4, 5])


@pytest.mark.parametrize("nested", [False, True])
def test_a_sequential_model_with_constant_weights_resumes_quietly(tmp_path, nested):
    """Keras 3.13 loads it without its name in the paths, and such weights identify nothing."""
    inputs = keras.Input(X.shape[1:])
    source = keras.Sequential([inputs, keras.layers.Dense(1, kernel_initializer="ones")])
    if nested:
        source = keras.Model(inputs, keras.layers.Dense(2)(source(inputs)))
    source.compile(tfo.Adam(), "mse")
    source.optimizer.apply(list(map(tf.ones_like, source.weights)), source.weights)
    model = keras.saving.load_model(saved(source, tmp_path, "keras"))
    assert_same_bits(model.optimizer.variables, values_of(source.optimizer.variables))


@pytest.mark.parametrize(
    "wrap",
    [
        KerasLossScale,
        lambda inner: KerasLossScale(tfo.Lookahead(inner)),
        pytest.param(
            lambda inner: keras.optimizers.MultiOptimizer(keras.optimizers.OptimizerMap(inner)),
            marks=pytest.mark.skipif(
                not hasattr(keras.optimizers, "MultiOptimizer"), reason="This Keras has none."
            ),
        ),
    ],
)
def test_a_layer_frozen_before_saving_inside_a_wrapper_of_keras(tmp_path, wrap):
    names = [*DEEP, "head"]
    source = step(stack(wrap(theirs := tfo.Adam()), names))
    model = stack(wrap(ours := tfo.Adam()), names, frozen=[0], build=True)
    with one_warning("no use for the file's state of 'layer0/kernel'"):
        model.load_weights(saved(source, tmp_path, "weights.h5"))
    model.optimizer, source.optimizer = ours, theirs
    assert_own_state(model, source)


def test_a_float16_model_with_packed_slots_and_a_layer_frozen_since(tmp_path, request):
    request.addfinalizer(lambda: keras.config.set_dtype_policy("float32"))
    keras.config.set_dtype_policy("mixed_float16")
    source = step(stack(tfo.Adam(), DEEP))
    assert type(source.optimizer) is KerasLossScale
    layers_of(source)[0].trainable = False
    with one_warning("no use for"):
        model = keras.saving.load_model(saved(source, tmp_path, "keras"))
    assert_own_state(model, source)
    assert np.isfinite(model.train_on_batch(X, X))


def test_the_variables_that_a_wrapper_of_keras_lists_can_be_assigned():
    source = step(stack(KerasLossScale(tfo.Adam()), DEEP))
    model = stack(KerasLossScale(tfo.Adam()), DEEP, build=True)
    for ours, theirs in zip(model.optimizer.variables, source.optimizer.variables, strict=True):
        ours.assign(theirs)
    assert_own_state(model, source)


@built_or_not
@each_format
@pytest.mark.parametrize(
    "wrap", [lambda x: x, tfo.Lookahead, tfo.LossScaleOptimizer, KerasLossScale]
)
@pytest.mark.parametrize("other", [tfo.LAMB, keras.optimizers.Adam])
@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer 'loss_scale")
def test_nothing_of_another_rule_is_loaded(tmp_path, other, wrap, form, build):
    source, model = step(stack(wrap(other(0.5)))), stack(wrap(tfo.Adam()), build=build)
    with pytest.warns(UserWarning) as caught:
        load_into(model, saved(source, tmp_path, form))
    told = [str(w.message) for w in caught if issubclass(w.category, UserWarning)]
    (message,) = [text for text in told if "Skipping" not in text]
    assert "no AdamW state" in message and ("LAMB" if other is tfo.LAMB else "Keras's") in message
    assert_same_bits(model.weights, source.get_weights())
    assert all(map(is_fresh, slots_by_weight(model).values()))
    assert int(model.optimizer.iterations) == 0
    assert model.optimizer.learning_rate == np.float32(0.001)


@built_or_not
@each_format
def test_a_rate_that_the_file_replaces_is_told(tmp_path, form, build):
    path, model = saved(step(stack(tfo.Ranger(0.01))), tmp_path, form), stack(tfo.Ranger(1e-5))
    if build:
        model.optimizer.build(model.trainable_variables)
    with one_warning(
        r"of 0\.01 replaces this optimizer's 1e-05.*`optimizer.learning_rate = 1e-05`"
    ):
        load_into(model, path)
    assert model.optimizer.learning_rate == np.float32(0.01)
    model.optimizer.learning_rate = 1e-5
    assert step(model).optimizer.learning_rate == np.float32(1e-5)


@each_format
def test_a_rate_that_a_callback_lowered_resumes_quietly(tmp_path, form):
    source = step(stack(tfo.Adam(0.01)))
    early = saved(source, tmp_path, form)
    source.optimizer.learning_rate = 0.005
    reloaded = step(keras.saving.load_model(saved(source, tmp_path, "keras")))
    reloaded.optimizer.learning_rate = 0.002
    model = load_into(stack(tfo.Adam(0.01)), saved(reloaded, tmp_path, form))
    assert model.optimizer.learning_rate == np.float32(0.002)
    assert load_into(source, early).optimizer.learning_rate == np.float32(0.01)


SCHEDULE = keras.optimizers.schedules.CosineDecay(0.01, 9)


@pytest.mark.parametrize(
    ("ours", "theirs", "build"),
    [
        (lambda: tfo.Adam(SCHEDULE), keras.optimizers.Adam, True),
        (tfo.Adam, keras.optimizers.Nadam, True),
        (tfo.Ranger, lambda: keras.optimizers.Adam(SCHEDULE), True),
        (lambda: tfo.LossScaleOptimizer(tfo.Adam()), lambda: KerasLossScale(tfo.Adam(SCHEDULE)), 0),
    ],
)
def test_the_weights_of_our_file_load_under_an_optimizer_of_keras(tmp_path, ours, theirs, build):
    source = step(stack(ours()))
    with pytest.warns(UserWarning, match="Skipping variable loading"):
        model = load_into(stack(theirs(), build=build), saved(source, tmp_path, "weights.h5"))
    assert_same_bits(model.weights, source.get_weights())


@built_or_not
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("header", None),
        ("header", np.frombuffer(b'{"format": 1, "ki', np.uint8)),
        ("header", np.frombuffer(b'{"format": 1}', np.uint8)),
        ("step", None),
        ("step", np.ones(2)),
        ("learning_rate", None),
        ("v_3", None),
    ],
)
def test_damage_is_named_and_changes_no_state(tmp_path, name, value, build):
    source, model = step(stack(tfo.Adam())), stack(tfo.Adam(), build=build)
    with edited(path := saved(source, tmp_path, "weights.h5")) as stored:
        del stored[name]
        if value is not None:
            stored[name] = value
    with pytest.raises(ValueError, match=f"damaged: .*`{name}`"):
        model.load_weights(path)
    assert_same_bits(model.weights, source.get_weights())
    assert all(map(is_fresh, slots_by_weight(model).values()))
    assert int(model.optimizer.iterations) == 0


def test_an_entry_that_one_of_the_first_files_lacks_is_named(tmp_path):
    path = as_first_released(saved(step(stack(tfo.Adam())), tmp_path, "weights.h5"))
    with edited(path) as stored:
        del stored["step"], stored["v_3"]
    with one_warning("afresh: `step`, `v` of 'b/bias'"):
        stack(tfo.Adam(), build=True).load_weights(path)


def test_a_sharded_file(tmp_path):
    source, model = step(stack(tfo.Ranger())), stack(tfo.Ranger())
    source.save_weights(f"{tmp_path}/a.weights.json", max_shard_size=1000 / 2**30)
    assert len(list(tmp_path.iterdir())) > 2
    assert_own_state(load_into(model, f"{tmp_path}/a.weights.json"), source)


@each_format
def test_an_average_that_the_file_lacks_starts_from_its_weights(tmp_path, form):
    source = step(stack(tfo.Adam(), subclassed=True))
    model = stack(tfo.Adam(use_ema=True), build=True, subclassed=True)
    with one_warning("afresh: `average` of"):
        load_into(model, saved(source, tmp_path, form))
        averages = [slots["average"] for slots in slots_by_weight(model).values()]
    assert averages == [weights.tolist() for weights in source.get_weights()]


def test_a_later_format_is_refused(tmp_path):
    path = saved(step(stack(tfo.Adam())), tmp_path, "weights.h5")
    with edited(path) as stored:
        assert {"header", "step", "learning_rate", "m_0", "v_5"} <= set(stored)
    with pytest.raises(ValueError, match="has format 2"):
        stack(tfo.Adam()).load_weights(edit_header(path, lambda header: {"format": 2}))


@each_format
def test_a_file_without_accumulation_ends_a_sum_that_was_begun(tmp_path, form):
    source, model = step(stack(tfo.Adam())), step(stack(tfo.Adam(gradient_accumulation_steps=2)))
    with one_warning("afresh: `micro_step`, `gradient_sum` of 'a/kernel'"):
        load_into(model, saved(source, tmp_path, form))
    begun = [v for v in model.optimizer.variables if v.name.endswith(("micro_step", "_sum"))]
    assert len(begun) == 7 and not any(map(np.any, values_of(begun)))


@built_or_not
def test_a_checkpoint_that_lacks_the_weights_is_told(tmp_path, build):
    class Listed(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden = dense_layers("ab")  # Keras hides a list from `tf.train.Checkpoint`.
            for layer in self.hidden:
                layer.build(X.shape)
            self.compile(tfo.Ranger(), "mse")

    source, model = step(Listed()), Listed()
    if build:
        model.optimizer.build(model.trainable_variables)
    with one_warning("restores no weights into 'a/kernel'"):
        load_into(model, saved(source, tmp_path, "checkpoint"))


def test_a_checkpoint_reaches_variables_that_the_first_traced_step_makes(tmp_path):
    def start():
        holder = tf.train.Checkpoint(optimizer=tfo.Ranger(0.1, sync_period=2))

        @tf.function(autograph=False)
        def train():
            if not hasattr(holder, "w"):
                holder.w = tf.Variable(lambda: tf.constant([1.0, 2.0]))
            holder.optimizer.apply([holder.w * holder.w], [holder.w])

        return holder, train

    (first, train_first), (second, train_second) = start(), start()
    train_first()
    status = second.read(first.write(f"{tmp_path}/a"))
    train_first(), train_second()
    status.assert_consumed()
    assert_same_bits(
        [second.w, *second.optimizer.variables], values_of([first.w, *first.optimizer.variables])
    )


@pytest.mark.parametrize("way", ["traced", "asynchronous"])
@pytest.mark.parametrize("make", [tfo.Adam, legacy.Adafactor])
def test_a_checkpoint_whose_header_is_made_at_another_time(tmp_path, make, way):
    """`idle` would vouch for a header that knows `busy` by weights that the file lacks."""

    def start():
        idle, busy = tf.Variable([1.0, 2.0]), tf.Variable([[3.0, 4.0], [5.0, 7.0]])
        return tf.train.Checkpoint(idle=idle, busy=busy, optimizer=make())

    def train(run):
        run.optimizer.apply_gradients([(tf.zeros(2), run.idle), (run.busy**2, run.busy)])
        return [run.busy.numpy()]

    first, second, path = start(), start(), f"{tmp_path}/a"
    train(first)
    if way == "traced":
        write = tf.function(lambda: first.write(path), autograph=False).get_concrete_function()
        train(first)
        write()
        expected = train(first)
    else:
        first.write(path, tf.train.CheckpointOptions(enable_async=True))
        expected = train(first)
        first.sync()
        assert not re.search(
            rb'"fingerprints": \[[^]]', b"".join(map(Path.read_bytes, tmp_path.iterdir()))
        )
    second.read(path).expect_partial()
    train(second)
    assert_same_bits([second.busy], expected)


def test_state_that_waited_reaches_every_replica(tmp_path):
    run_forked(
        """
        import sys, tensorflow as tf
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(*tf.config.list_physical_devices("CPU"), halves)
        import tf_fused_optimizers as tfo
        from resuming import load_into
        from stacks import DEEP, saved, stack
        from support import assert_same_bits

        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

        def train(model):
            gradients = [tf.ones(v.shape) for v in model.weights]
            step = lambda: model.optimizer.apply(gradients, model.weights)
            tf.function(lambda: strategy.run(step), autograph=False)()
            return model

        for names, form in [("ab", "weights.h5"), (DEEP, "checkpoint")]:
            with strategy.scope():
                source, model = (stack(tfo.Adam(), names) for _ in range(2))
            train(load_into(model, saved(train(source), sys.argv[1], form)))
            train(source)
            for replica in range(2):
                copies = [v.value.values[replica] for v in model.weights]
                assert_same_bits(copies, source.get_weights())
        """,
        tmp_path,
    )


@pytest.mark.parametrize("form", FORMATS[1:])
def test_an_integer_variable_may_be_listed(tmp_path, form):
    def start():
        model = keras.Sequential(
            [keras.Input((4,)), keras.layers.Dense(4), keras.layers.Dropout(0.5)]
        )
        model.compile(tfo.Ranger(), "mse")
        model.optimizer.build(model.variables)
        return model

    source, model = step(start()), start()
    load_into(model, saved(source, tmp_path, form))
    assert_same_bits(model.optimizer.variables, values_of(source.optimizer.variables))
    with pytest.raises(TypeError, match=r"seed_generator_state' is .*int.*to take a gradient"):
        model.optimizer.apply([tf.ones_like(v) for v in model.variables])
    assert_same_bits(model.weights, source.get_weights())
