"""Accumulation and the moving average in lazy mode: the results of whole passes, without them."""

import re
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_fused_optimizers as tfo
from comparison import stored_state
from oracle import Oracle, Training
from resuming import FORMATS
from routes import COMPILED_PORTABLE, CUSTOM_CALL, FUSED, PLAIN_HLO, PORTABLE, UPKEEP_OPS
from support import address, as_tensors, assert_close, assert_same_bits, normal, values_of, variable
from tensorflow.compiler.xla.service import hlo_pb2
from tf_fused_optimizers._library import library

pytestmark = pytest.mark.gpu

# A table whose last row is never listed, and a dense variable. Whole vectors do not fill a row.
SHAPES, RATE = [(12, 7), (3,)], 0.125
EMA = {"use_ema": True, "ema_momentum": 0.75}
ACCUMULATION = {"gradient_accumulation_steps": 2}


def variables_of_shapes():
    return [variable(value, f"w{i}") for i, value in enumerate(normal(SHAPES))]


def batch(step):
    """Three ids, one of them twice."""
    first, second = np.random.default_rng(step).integers(0, SHAPES[0][0] - 1, 2)
    rows, dense = normal([(3, SHAPES[0][1]), SHAPES[1]], step)
    return [(rows, np.array([first, second, first])), dense]


def lookahead(inner):
    return tfo.Lookahead(inner, sync_period=3)


def scaled_lookahead(inner):
    return tfo.LossScaleOptimizer(lookahead(inner), initial_scale=1.0)


# The features, and the wrappers if there are any.
BUNDLES = {
    "all": ({**EMA, **ACCUMULATION}, scaled_lookahead),
    "average": (EMA, None),
    "overwritten": ({**EMA, "ema_overwrite_frequency": 4}, lookahead),
}


class Run:
    def __init__(self, route, features, wrap=None, traced=False, name="LAMB"):
        options = {"learning_rate": RATE, "lazy": True, "global_clipnorm": 2.0}
        self.variables, self.rule = variables_of_shapes(), route.make(name, **options, **features)
        self.optimizer = wrap(self.rule) if wrap else self.rule
        self.optimizer.build(self.variables)
        self._step = route.stepper(self.optimizer, self.variables, traced)
        self.oracle = Oracle(name, normal(SHAPES), sync_period=3 if wrap else None, **options)
        self.training = Training(self.oracle, {}, **features)

    def step(self, gradients):
        self._step(as_tensors(gradients))
        no_rows = np.zeros((0, SHAPES[0][1])), []
        self.training.step([no_rows if own is None else own for own in gradients])

    def finalize(self):
        assert_close(self.variables, self.oracle.weights)
        self.optimizer.finalize_variable_values(self.variables)
        self.oracle.weights = list(map(np.array, self.training.final_weights()))
        assert_close(self.variables, self.oracle.weights)


def train_twice(route, bundle):
    """`fit` ends by assigning the averages, which changes rows that no gradient lists."""
    run = Run(route, *BUNDLES[bundle], traced=True)
    spies = {op: mock.Mock(wraps=getattr(library.ops, op)) for op in UPKEEP_OPS}
    with mock.patch.multiple(library.ops, **spies):
        for steps in (range(14), range(14, 24)):
            for step in steps:
                run.step(batch(step))
            run.finalize()
    wanted = UPKEEP_OPS if bundle == "all" else ["TfoCatchUpAverages"]
    assert [op for op, spy in spies.items() if spy.called] == (wanted if route.fused else [])


@pytest.mark.emulator
@pytest.mark.parametrize("bundle", BUNDLES)
@pytest.mark.quick_cases(2)
def test_the_results_are_those_of_whole_passes(route, bundle):
    train_twice(route, bundle)


@pytest.mark.emulator
@pytest.mark.parametrize("bundle", ["all", "overwritten"])
@pytest.mark.quick_cases(1)
def test_so_they_are_under_xla(xla_route, bundle):
    train_twice(xla_route, bundle)


@pytest.mark.cpu_only
@pytest.mark.parametrize("route", [FUSED, PORTABLE], ids=str)
def test_idle_rows_are_neither_read_nor_written_and_no_table_is_copied(route, traced):
    """Without the spies of `Route.taken`, which would hold on to the sum that an op was given."""
    run = Run(route, {**EMA, **ACCUMULATION}, lookahead, traced, "Adam")
    for step in range(6):  # The first sync covers all rows.
        run.step(batch(step))
    tables = [v for v in run.variables + run.rule.variables if v.shape == SHAPES[0]]
    for table, value in zip(tables, [np.nan, 7.0, 7.0, 7.0, 7.0], strict=True):
        table.assign(tf.concat([table[:-1], tf.fill([1, SHAPES[0][1]], value)], 0))
    addresses = list(map(address, tables))
    for step in range(6, 12):
        run.step(batch(step))
        assert list(map(address, tables)) == addresses
    assert all(np.all(table.numpy()[-1] == 7) for table in tables[1:])
    assert_close([tables[0][:-1]], [run.oracle.weights[0][:-1]])


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("route", "features"),
    [
        (CUSTOM_CALL, {**EMA, **ACCUMULATION}),
        (CUSTOM_CALL, EMA),
        (PLAIN_HLO, EMA),
        (COMPILED_PORTABLE, EMA),
    ],
    ids=["all", "custom-call", "plain-hlo", "portable"],
)
@pytest.mark.quick_cases(1)
def test_xla_copies_no_table(route, features):
    table = tf.Variable(tf.ones((1009, 8)))
    optimizer = route.make("Adam", lazy=True, **features)
    optimizer.build([table])

    @tf.function(jit_compile=True, autograph=False)
    def step(ids):
        optimizer.apply([tf.IndexedSlices(tf.gather(table, ids), ids)], [table])

    with route.taken():
        compiled = step.experimental_get_compiler_ir(tf.range(5))
        hlo = compiled(stage="optimized_hlo")
        proto = hlo_pb2.HloProto.FromString(compiled(stage="optimized_hlo_proto_serialized"))
    assert "f32[1009,8]" in hlo
    copying = [part for part in hlo.split("\n\n") if re.search(r"= \w+\[1009\S* copy\(", part)]
    if "gradient_accumulation_steps" in features and tf.__version__.startswith(("2.20.", "2.21.")):
        # An older XLA leaves copies in the branch that makes no update. That branch changes
        # nothing, and every table lies in a variable's buffer, so each is copied onto itself.
        for part in copying:
            kinds = set(re.findall(r" ([a-z-]+)\(", part))
            assert kinds == {"parameter", "get-tuple-element", "copy", "tuple"}
        in_a_variable = [
            allocation.is_entry_computation_parameter
            for allocation in proto.buffer_assignment.buffer_allocations
            for buffer in allocation.assigned
            if buffer.size and buffer.size % 1009 == 0
        ]
        assert in_a_variable and all(in_a_variable)
    else:
        assert not copying


def test_a_lookahead_that_syncs_after_the_rules_step(route):
    run = Run(route, EMA, lambda inner: lookahead(tfo.Lookahead(inner, sync_period=1000)), True)
    run.oracle.sync_period, slow = None, normal(SHAPES)
    for step in range(1, 9):
        run.step(batch(step))
        if step % 3 == 0:
            slow = [(own + fast) / 2 for own, fast in zip(slow, run.oracle.weights, strict=True)]
            run.oracle.weights = list(map(np.array, slow))
    run.finalize()


@pytest.mark.filterwarnings("ignore:Gradients do not exist", "ignore:`lazy=True` has no effect")
def test_dense_and_missing_gradients_and_a_new_momentum_come_between_lazy_steps(route):
    momentum = tf.Variable(0.75)
    run = Run(route, {**EMA, "ema_momentum": momentum})
    for step, value in enumerate([0.75, 0.75, 0.5, 0.0, 0.875, 1.0, 0.875, 0.875]):
        if step < 6:
            momentum.assign(value)
        else:
            run.rule.ema_momentum = value
        run.training.momentum, gradients = value, batch(step)
        run.step({4: [None, gradients[1]], 6: normal(SHAPES, step)}.get(step, gradients))
    run.finalize()


def test_what_reads_the_averages_or_assigns_the_weights_lets_them_catch_up(route):
    run = Run(route, EMA, lookahead)

    def average_after(steps, action):
        for step in steps:
            run.step(batch(step))
        action()
        assert_close([tf.constant(stored_state(run.rule)["average_0"])], run.training.averages[:1])

    def enter_slow_weights():
        with run.optimizer.use_slow_weights():
            pass

    average_after(range(4), lambda: list(run.optimizer._model_variables_moving_average))
    average_after(range(4, 7), enter_slow_weights)
    average_after(range(7, 11), run.optimizer.sync)


def test_lazy_mode_after_build_has_the_right_average_and_warns_of_its_cost():
    variables, optimizer = variables_of_shapes(), FUSED.make("Adam", RATE, **EMA)
    optimizer.build(variables)
    optimizer.lazy = True
    training = Training(Oracle("Adam", normal(SHAPES), learning_rate=RATE, lazy=True), {}, **EMA)
    with pytest.warns(UserWarning, match="average of variable 'w0' takes a pass over all rows"):
        for step in range(3):
            optimizer.apply(as_tensors(batch(step)), variables)
            training.step(batch(step))
    optimizer.finalize_variable_values(variables)
    assert_close(variables, training.final_weights())


@keras.saving.register_keras_serializable("tests")
class Table(keras.Model):
    """Keras loads the attribute `weighted` after `optimizer`."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.weighted = keras.layers.Embedding(*SHAPES[0], name="table")

    def build(self, shape):
        self.weighted.build(shape)

    def call(self, ids):
        return self.weighted(ids)


def table_model(seed, **options):
    keras.utils.set_random_seed(seed)
    model = Table(name="model")
    model.build((None,))
    model.compile(FUSED.make("Adam", RATE, **EMA, **ACCUMULATION, **options), "mse")
    return model


def train(model, steps):
    for step in steps:
        model.optimizer.apply(as_tensors(batch(step)[:1]), model.trainable_variables)
    return model


def through_a_file(source, path, **options):
    if path.endswith(".keras"):
        source.save(path)
        return keras.saving.load_model(path)
    model = table_model(1, **options)
    if path.endswith("checkpoint"):
        tf.train.Checkpoint(model=source).write(path)
        tf.train.Checkpoint(model=model).read(path).expect_partial()
    else:
        source.save_weights(path)
        model.optimizer.build(model.trainable_variables)
        model.load_weights(path)
    return model


def averages(model):
    model.optimizer.build(model.trainable_variables)
    model.optimizer.finalize_variable_values(model.trainable_variables)
    return model.weights


@pytest.mark.parametrize("form", FORMATS)
def test_a_resumed_run_and_the_one_that_was_saved_have_the_bits_of_an_unbroken_one(form, tmp_path):
    unbroken, saved = (train(table_model(0, lazy=True), range(7)) for _ in range(2))
    resumed = through_a_file(saved, str(tmp_path / f"a.{form}"), lazy=True)
    wanted = values_of(train(unbroken, range(7, 14)).optimizer.variables + unbroken.weights)
    for model in (saved, resumed):
        assert_same_bits(train(model, range(7, 14)).optimizer.variables + model.weights, wanted)


@pytest.mark.filterwarnings("ignore:.*`gradient_rows`")
@pytest.mark.parametrize("form", ["weights.h5", "checkpoint"])
@pytest.mark.parametrize("lazy", [False, True], ids=["without stamps", "with stamps"])
def test_a_files_averages_load_whole_into_the_other_mode(form, lazy, tmp_path):
    """Earlier releases wrote no stamps in either mode."""
    source = train(table_model(0, lazy=lazy), range(8))
    model = through_a_file(source, str(tmp_path / f"a.{form}"), lazy=not lazy)
    last = source.get_weights()
    assert_close(averages(model), values_of(averages(source)))
    assert not np.allclose(model.get_weights(), last, atol=0.01)
