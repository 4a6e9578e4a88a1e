"""The ways in which a step can run, each with a proof that it was taken."""

import contextlib
import dataclasses
import os
from unittest import mock

import emulator
import haste  # noqa: F401
import tensorflow as tf
import tf_fused_optimizers as tfo
from tf_fused_optimizers._library import library

assert library.xla_problem is None, library.xla_problem
INSTRUCTION_SETS = library.native.instruction_sets()
# "cpu", "gpu" or "emulator". test_gpu.py runs the tests again with the last two.
DEVICE = os.environ.get("TFO_TEST_DEVICE", "cpu")
assert DEVICE != "gpu" or tf.config.get_visible_devices("GPU")
EMULATOR = emulator.Emulator(library) if DEVICE == "emulator" else None
CUSTOM_CALL_TARGET = "tfo_cpu" if DEVICE == "cpu" else "tfo_gpu"
UPDATE_OPS = list(tfo.raw_ops.__all__)
UPKEEP_OPS = ["TfoCatchUpAverages", "TfoClearSums", "TfoMarkRows"]


@dataclasses.dataclass(frozen=True)
class Route:
    name: str
    fused: bool
    instruction_set: str = INSTRUCTION_SETS[-1]
    compiled: bool = False
    xla_route: str = "auto"

    def __str__(self):
        return self.name

    def make(self, name, *args, **kwargs):
        return getattr(tfo, name)(*args, fused=self.fused, **kwargs)

    def stepper(self, optimizer, variables, traced=False):
        """A function of the gradients that makes one step."""

        def step(gradients):
            optimizer.apply_gradients(zip(gradients, variables, strict=True))

        if not self.compiled:
            return tf.function(step, autograph=False) if traced else step
        compiled, seen = tf.function(step, jit_compile=True, autograph=False), []

        def checked_step(gradients):
            if not seen:
                seen.append(self._has_custom_call(compiled, gradients))
                assert seen[0] == (self.fused and self.xla_route == "auto")
            compiled(gradients)

        return checked_step

    def _has_custom_call(self, compiled, gradients):
        # Only our ops become one. Lowering the portable path's many others is slow.
        if not self.fused:
            graph = compiled.get_concrete_function(gradients).graph.as_graph_def()
            bodies = [graph.node, *(function.node_def for function in graph.library.function)]
            if not any(hasattr(library.ops, node.op) for body in bodies for node in body):
                return False
        return CUSTOM_CALL_TARGET in compiled.experimental_get_compiler_ir(gradients)(stage="hlo")

    @contextlib.contextmanager
    def taken(self):
        """Fails unless the block calls a fused op on a fused route, and none otherwise."""
        with contextlib.ExitStack() as stack:
            stack.callback(library.use_instruction_set, library.instruction_set)
            stack.callback(library.use_xla_route, library.xla_route)
            library.use_instruction_set(self.instruction_set)
            library.use_xla_route(self.xla_route)
            spies = [
                stack.enter_context(
                    mock.patch.object(library.ops, op, mock.Mock(wraps=getattr(library.ops, op)))
                )
                for op in UPDATE_OPS
            ]
            launches = EMULATOR and EMULATOR.launches()
            yield self
            assert any(spy.called for spy in spies) == self.fused
            if EMULATOR and self.xla_route == "auto":
                assert (EMULATOR.launches() > launches) == self.fused


FUSED = Route("fused", True)
PORTABLE = Route("portable", False)
CUSTOM_CALL = Route("custom-call", True, compiled=True)
PLAIN_HLO = Route("plain-hlo", True, compiled=True, xla_route="plain")
COMPILED_PORTABLE = Route("compiled-portable", False, compiled=True)

MAIN_ROUTES = [FUSED, PORTABLE]
XLA_ROUTES = [CUSTOM_CALL, PLAIN_HLO, COMPILED_PORTABLE]
ALL_ROUTES = [*(Route(name, True, name) for name in INSTRUCTION_SETS), PORTABLE, *XLA_ROUTES]
if DEVICE == "gpu":
    ALL_ROUTES = [*MAIN_ROUTES, *XLA_ROUTES]
elif DEVICE == "emulator":
    MAIN_ROUTES, XLA_ROUTES, ALL_ROUTES = [FUSED], [CUSTOM_CALL], [FUSED, CUSTOM_CALL]
