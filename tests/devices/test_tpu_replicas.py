"""Steps under the real `TPUStrategy` with several replicas, traced and then run on the CPU."""

import keras
import linear
import numpy as np
import pytest
import replicated
import tensorflow as tf
import tf_fused_optimizers as tfo
import tf_keras
from records import REPRESENTATIVES, legacy_class
from support import assert_close, normal

SHAPES = [(9, 4), (3,)]
# For each replica. One id is repeated within a replica, and one across them.
IDS = [[3, 8, 3], [0, 8, 1], [5, 5, 5]]
RATE = 0.125


class Job:
    def __init__(self, make, replicas=2, index_dtype="int32"):
        self.strategy, self.replicas = replicated.tpu_strategy(replicas), replicas
        with self.strategy.scope():
            self.variables, self.optimizer = [tf.Variable(w) for w in normal(SHAPES)], make()
            if isinstance(self.optimizer, keras.optimizers.Optimizer):
                self.optimizer.build(self.variables)
        self.index_dtype = index_dtype

    def gradients(self, seed=0):
        """The ids, their rows and a dense gradient for each replica. The ids move with the seed."""
        return [
            ((np.array(ids) + seed) % 9, *normal([(3, 4), (3,)], 10 * seed + replica + 1))
            for replica, ids in enumerate(IDS[: self.replicas])
        ]

    def tensors(self, gradients):
        return [
            (tf.constant(ids, self.index_dtype), tf.constant(rows), tf.constant(dense))
            for ids, rows, dense in gradients
        ]

    def step(self, ids, rows, dense):
        gradients = [tf.IndexedSlices(rows, ids, tf.constant(SHAPES[0])), dense]
        self.optimizer.apply_gradients(zip(gradients, self.variables, strict=True))

    def trace(self):
        return replicated.trace(self.strategy, self.step, self.tensors(self.gradients()))

    def assert_follows(self, oracle, steps):
        run = replicated.on_the_cpu(self.trace(), self.replicas)
        for gradients in steps:
            run(self.tensors(gradients))
            ids, rows, dense = zip(*gradients, strict=True)
            ids, rows = np.concatenate(ids), np.concatenate(rows)
            expected = oracle.step([(rows[ids >= 0], ids[ids >= 0]), np.sum(dense, 0)])
        for replica in range(self.replicas):
            assert_close([v._values[replica] for v in self.variables], expected)


def collectives(traced):
    """The kind and the shape of what each op sends, also in branches."""
    graphs = [traced.graph]
    for graph in graphs:
        for op in graph.get_operations():
            if op.type in ("CrossReplicaSum", "AllToAll"):
                yield op.type, tuple(op.inputs[0].shape)
            elif op.type in ("If", "StatelessIf"):
                graphs += op._true_graph, op._false_graph


def oracle_for(name, **arguments):
    return linear.oracle_for(name, normal(SHAPES), learning_rate=RATE, **arguments)


MAKERS = {
    **{name: lambda name=name: getattr(tfo, name)(lazy=True) for name in REPRESENTATIVES},
    **{
        f"legacy {name}": lambda name=name: legacy_class(name)(lazy=True)
        for name in REPRESENTATIVES
    },
    "our loss scale": lambda: tfo.LossScaleOptimizer(tfo.Ranger(lazy=True, clipnorm=1.0)),
    "Keras's loss scale": lambda: keras.optimizers.LossScaleOptimizer(tfo.LAMB(lazy=True)),
    "nested": lambda: tfo.legacy.Lookahead(tfo.legacy.Ranger(lazy=True)),
    "accumulation": lambda: tfo.Adam(lazy=True, gradient_accumulation_steps=2),
}


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.quick_cases(4)
def test_replicas_exchange_ids_and_rows_and_never_a_table(name):
    sent = set(collectives(Job(MAKERS[name]).trace()))
    assert {("AllToAll", (2, 3)), ("AllToAll", (2, 3, 4)), ("CrossReplicaSum", (3,))} <= sent
    assert SHAPES[0] not in {shape for _, shape in sent}


def test_keras_2s_own_optimizers_get_the_dense_gradient_that_they_need():
    job = Job(lambda: tfo.legacy.Lookahead(tf_keras.optimizers.legacy.SGD(momentum=0.9)))
    assert set(collectives(job.trace())) == {("CrossReplicaSum", shape) for shape in SHAPES}


@pytest.mark.parametrize(
    ("legacy", "name", "replicas", "arguments"),
    [
        (False, "RectifiedAdam", 2, {"weight_decay": 0.1}),
        (False, "LAMB", 3, {"lazy": True, "global_clipnorm": 1.0}),
        (False, "Adafactor", 2, {"lazy": True}),
        (False, "Ranger", 2, {"lazy": True, "sync_period": 2}),
        (True, "Adam", 2, {"lazy": True}),
        (True, "Ranger", 2, {"sync_period": 2}),
    ],
)
@pytest.mark.quick_cases(1)
def test_every_replica_gets_the_numbers_of_one_device(legacy, name, replicas, arguments):
    make = legacy_class(name) if legacy else getattr(tfo, name)
    job = Job(lambda: make(RATE, **arguments), replicas, "int64" if legacy else "int32")
    job.assert_follows(oracle_for(name, **arguments), map(job.gradients, range(3)))


def test_replicas_may_list_different_numbers_of_rows():
    class Ragged(Job):
        def step(self, ids, rows, dense):
            super().step(ids[ids >= 0], rows[ids >= 0], dense)

    job = Ragged(lambda: tfo.LAMB(RATE, lazy=True))
    steps = [job.gradients(seed) for seed in range(3)]
    steps[1][0][0][1:] = steps[2][1][0][:] = -1
    job.assert_follows(oracle_for("LAMB", lazy=True), steps)


def test_one_replicas_infinity_does_not_reach_anothers_rows():
    job = Job(lambda: tfo.Adam(RATE, lazy=True, clipvalue=0.5))
    gradients = job.gradients()
    gradients[1][1][0] = np.inf
    job.assert_follows(oracle_for("Adam", lazy=True, clipvalue=0.5), [gradients])
