"""The ways in which a step can run, each with a proof that it was taken."""

import contextlib
import dataclasses
from unittest import mock

import tensorflow as tf
import tf_fused_optimizers as tfo
from tf_fused_optimizers._library import library

assert library.problem is None, library.problem
INSTRUCTION_SETS = library.native.instruction_sets()
UPDATE_OPS = list(tfo.raw_ops.__all__)


@dataclasses.dataclass(frozen=True)
class Route:
    name: str
    fused: bool
    instruction_set: str = INSTRUCTION_SETS[-1]

    def __str__(self):
        return self.name

    def make(self, name, *args, **kwargs):
        return getattr(tfo, name)(*args, fused=self.fused, **kwargs)

    def stepper(self, optimizer, variables, traced=False):
        """A function of the gradients that makes one step."""

        def step(gradients):
            optimizer.apply_gradients(zip(gradients, variables, strict=True))

        return tf.function(step, autograph=False) if traced else step

    @contextlib.contextmanager
    def taken(self):
        """Fails unless the block calls a fused op on a fused route, and none otherwise."""
        previous = library.instruction_set
        with contextlib.ExitStack() as stack:
            stack.callback(library.use_instruction_set, previous)
            library.use_instruction_set(self.instruction_set)
            spies = [
                stack.enter_context(
                    mock.patch.object(library.ops, op, wraps=getattr(library.ops, op))
                )
                for op in UPDATE_OPS
            ]
            yield self
            assert any(spy.called for spy in spies) == self.fused


FUSED = Route("fused", True)
PORTABLE = Route("portable", False)
MAIN_ROUTES = [FUSED, PORTABLE]
ALL_ROUTES = [*(Route(name, True, name) for name in INSTRUCTION_SETS), PORTABLE]
