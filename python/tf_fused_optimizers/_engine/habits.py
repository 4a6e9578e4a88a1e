"""Which lists of variables deserve an eager op call of their own.

TensorFlow keeps a kernel for ever for each list that it is called with eagerly, at about 15 KB a
variable. So steps on ever new subsets would leak, and call each variable alone instead.
"""

import dataclasses
import weakref
from collections.abc import Sequence

from .parameters import Parameter

# A variable joins this many lists at once. Each further one must come twice as often in a row.
FREE_LISTS = 8


@dataclasses.dataclass
class _History:
    lists_joined: int = 0
    # Hashes of the lists that this variable leads, and of the one that waits for admission.
    admitted: set[int] = dataclasses.field(default_factory=set)
    waiting: int | None = None
    times_in_a_row: int = 0


_histories: weakref.WeakKeyDictionary[Parameter, _History] = weakref.WeakKeyDictionary()


def admits(parameters: Sequence[Parameter]) -> bool:
    leader, key = _histories.setdefault(parameters[0], _History()), hash(tuple(parameters))
    if key not in leader.admitted:
        leader.times_in_a_row = leader.times_in_a_row + 1 if key == leader.waiting else 1
        leader.waiting = key
        members = [_histories.setdefault(parameter, _History()) for parameter in parameters]
        excess = max(member.lists_joined for member in members) - FREE_LISTS
        if excess >= 0 and leader.times_in_a_row <= 2**excess:
            return False
        leader.admitted.add(key)
        for member in members:
            member.lists_joined += 1
    leader.waiting = None
    return True
