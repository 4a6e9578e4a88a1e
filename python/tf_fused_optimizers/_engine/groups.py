"""A step's gradients, split into what one op call can take."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence

import tensorflow as tf

from . import habits, pooling
from .parameters import Gradient, Parameter
from .portable import rows

MAX_GROUP_SIZE = 1024


@dataclasses.dataclass
class Group:
    """Gradients that one op call can take, and their positions in the whole step."""

    device: str
    gradients: list[Gradient]
    positions: list[int]
    # What sorts each list of indices. The fused norms leave it, so that a step sorts once.
    order: Sequence[tf.Tensor] = ()

    @property
    def parameters(self) -> list[Parameter]:
        return [gradient.parameter for gradient in self.gradients]

    @property
    def sparse(self) -> bool:
        return self.gradients[0].indices is not None

    @property
    def marked(self) -> bool:
        return self.gradients[0].marked

    @property
    def paths(self) -> list[str]:
        return [gradient.parameter.path for gradient in self.gradients]

    @property
    def values(self) -> list[tf.Tensor]:
        return [gradient.values for gradient in self.gradients]

    @property
    def indices(self) -> list[tf.Tensor]:
        return [gradient.indices for gradient in self.gradients] if self.sparse else []

    @functools.cached_property
    def operands(self) -> dict[str, list[tf.Tensor]]:
        """The gradients as a fused op takes them, which leaves pooled ones unexpanded."""
        return pooling.operands(self.gradients)

    @functools.cached_property
    def summed_rows(self) -> list[rows.Rows]:
        """Of sparse gradients on the portable path, for the norms and the update alike."""
        return [rows.sum_repeats(gradient) for gradient in self.gradients]

    def one_by_one(self) -> list["Group"]:
        pairs = zip(self.gradients, self.positions, strict=True)
        return [Group(self.device, [gradient], [position]) for gradient, position in pairs]


def group(gradients: Sequence[Gradient]) -> list[Group]:
    """Splits by device, dtype and kind of state and gradient. The largest group is first."""
    groups: list[Group] = []
    open_groups: dict[Hashable, Group] = {}
    for position, gradient in enumerate(gradients):
        parameter, _, indices = gradient
        device = parameter.variable.device
        index_dtype = None if indices is None else indices.dtype.name
        lazy = indices is not None and parameter.lazy
        modes = (lazy, parameter.rowwise, parameter.stochastic_rounding)
        key = (device, parameter.dtype, index_dtype, modes, *parameter.state)
        if key not in open_groups or len(open_groups[key].positions) == MAX_GROUP_SIZE:
            open_groups[key] = Group(device, [], [])
            groups.append(open_groups[key])
        open_groups[key].gradients.append(gradient)
        open_groups[key].positions.append(position)
    if tf.executing_eagerly():
        groups = [found for whole in groups for found in _for_eager_calls(whole)]
    return sorted(groups, key=lambda found: len(found.positions), reverse=True)


def _for_eager_calls(whole: Group) -> list[Group]:
    return [whole] if habits.admits(whole.parameters) else whole.one_by_one()
