"""The parts of Keras's step that a subclass can replace there, and not here."""

from .. import _hooks
from . import internals

_UNCALLED = ("update_step", *internals.STEP_HOOKS)
_INSTEAD = (
    "Override `apply` instead: change the gradients or the variables before or after "
    "`super().apply(grads, variables)`."
)


def refuse_uncalled(optimizer: object) -> None:
    _hooks.refuse(optimizer, _UNCALLED, _INSTEAD)
