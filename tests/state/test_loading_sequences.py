"""Random sequences of what users do to a model, against a record of whose state is whose."""

import copy
import random
import warnings

import keras
import pytest
import tf_fused_optimizers as tfo
from resuming import FORMATS, load_into
from stacks import is_fresh, layers_of, saved, slots_by_weight, stack, step

MAKERS = {
    "Adam": tfo.Adam,
    "Adafactor": lambda: tfo.Adafactor(beta_1=0.5),
    "Ranger": lambda: tfo.Ranger(0.01, sync_period=2),
    "MultiOptimizer": lambda: tfo.MultiOptimizer(tfo.Adam(), {"bias": tfo.Ranger(sync_period=2)}),
    "our loss scale": lambda: tfo.LossScaleOptimizer(tfo.Lookahead(tfo.LAMB())),
    "Keras's loss scale": lambda: keras.optimizers.LossScaleOptimizer(tfo.Adam()),
}
ACTIONS = ["build", "train", "freeze", "unfreeze", "save", "load", "copy", "recompile", "new_model"]
FREQUENCIES = [1, 3, 2, 1, 3, 5, 1, 1, 3]


class Session:
    def __init__(self, make, depth, rng, folder, caught):
        self.make, self.depth, self.rng, self.folder, self.caught = make, depth, rng, folder, caught
        self.subclassed, self.naming = rng.random() < 0.4, rng.choice(["same", "new", "shuffled"])
        self.files = []
        self.new_model()

    def new_model(self):
        names = [None if self.naming == "new" else f"dense_{i}" for i in range(self.depth)]
        if self.naming == "shuffled":
            self.rng.shuffle(names)
        frozen = self.rng.sample(range(self.depth - 1), self.rng.randrange(2))
        self.expect(stack(self.make(), names, frozen, subclassed=self.subclassed), {}, 0)

    def expect(self, model, slots, updates):
        self.model, self.slots, self.updates = model, slots, updates
        self.variables = model.trainable_variables if model.optimizer.built else None

    def recompile(self):
        self.model.compile(self.make(), "mse")
        self.expect(self.model, {}, 0)

    def freeze(self, trainable=False):
        self.rng.choice(layers_of(self.model)[:-1]).trainable = trainable

    def unfreeze(self):
        self.freeze(trainable=True)

    def build(self):
        self.variables = self.variables or self.model.trainable_variables
        found = slots_by_weight(self.model, self.variables)
        assert int(self.model.optimizer.iterations) == self.updates
        for position, slots in found.items():
            if position in self.slots:
                assert slots == self.slots[position], f"weight {position} lacks its own state"
            else:
                assert is_fresh(slots), f"weight {position} has another's state"
                assert not self.slots or any("afresh" in str(w.message) for w in self.caught)
        self.slots = found

    def train(self):
        self.build()
        step(self.model, self.variables)
        self.slots, self.updates = slots_by_weight(self.model, self.variables), self.updates + 1

    def save(self):
        if self.variables:
            self.build()
        form = self.rng.choice(FORMATS)
        self.files.append((saved(self.model, self.folder, form), self.slots, self.updates))

    def load(self):
        path, slots, updates = self.rng.choice(self.files)
        self.caught.clear()
        if path.endswith("keras") and self.rng.random() < 0.5:
            self.expect(keras.saving.load_model(path), slots, updates)
        else:
            load_into(self.model, path)
            self.slots, self.updates = slots, updates

    def copy(self):
        if self.variables:
            self.build()
        self.caught.clear()
        self.expect(copy.deepcopy(self.model), self.slots, self.updates)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("depth", [3, 9], ids=["unpacked", "packed"])
@pytest.mark.parametrize("name", MAKERS)
def test_each_variable_has_its_own_state_or_fresh_state_and_a_warning(tmp_path, name, depth, seed):
    rng = random.Random(f"{name} {depth} {seed}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session = Session(MAKERS[name], depth, rng, tmp_path, caught)
        for action in ["train", "save", *rng.choices(ACTIONS, FREQUENCIES, k=14), "load", "build"]:
            print(action)  # pytest shows the sequence that failed.
            getattr(session, action)()
