"""Which variable of a file is which of ours. docs/saving.md states the rule."""

import collections
import hashlib
import re
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .parameters import has_value

_SAMPLE_SIZE = 256

# For the position of one of our variables, that of its state in the file.
Pairs = dict[int, int]


class Identity(NamedTuple):
    path: str
    fingerprint: str | None = None


class Match(NamedTuple):
    sources: Pairs
    # For a warning, if position and path do not agree on the pairs.
    doubt: str | None
    # Whether the weights have paired every variable.
    certain: bool


def fingerprint(weights: tf.Tensor) -> str | None:
    """A hash of a sample. A constant tells nothing, as many variables start as the same one."""
    flat = tf.reshape(weights, [-1])
    # An odd stride does not stay in one column of a table whose width is a power of two.
    stride = flat.shape[0] // _SAMPLE_SIZE
    if stride % 2 == 0:
        stride += 1
    sample = flat[::stride].numpy().astype("<f4")
    if np.unique(sample).size < 2:
        return None
    return hashlib.blake2b(sample.tobytes(), digest_size=8).hexdigest()


def current_fingerprint(variable: tf.Variable) -> str | None:
    if not (variable.dtype.is_floating and has_value(variable)):
        return None
    return fingerprint(tf.convert_to_tensor(variable))


def same_distinct_paths(ours: Sequence[str], saved: Sequence[str]) -> bool:
    return list(ours) == list(saved) and len(set(ours)) == len(ours)


def match(
    ours: Sequence[Identity],
    saved: Sequence[Identity],
    fits: Callable[[int, int], bool],
    weights_loaded: bool,
) -> Match:
    """`fits(i, j)` compares shapes. Unless `weights_loaded`, some weights may be yet to come."""
    evidence = _Evidence(ours, saved, weights_loaded)
    known, positional = evidence.known, evidence.allows_position(fits)
    if positional:
        guessed = _rest({i: i for i in range(len(ours))}, known)
    else:
        guessed = _rest(evidence.by_path, known) if evidence.allows_paths() else {}
    sources = {i: j for i, j in (known | guessed).items() if fits(i, j)}

    against_position = len(ours) == len(saved) and any(i != j for i, j in sources.items())
    unsupported = positional and not evidence.supports(guessed)
    doubt = None
    if against_position or evidence.against_paths(sources) or unsupported:
        ways = {"by their weights": known, "by position" if positional else "by path": guessed}
        doubt = " and ".join(way for way, pairs in ways.items() if pairs)
    return Match(sources, doubt, certain=len(known) == len(ours))


class _Evidence:
    """The pairs that the weights give, and which guess at the others agrees with them."""

    def __init__(
        self, ours: Sequence[Identity], saved: Sequence[Identity], weights_loaded: bool
    ) -> None:
        self.our_paths, self.saved_paths = [v.path for v in ours], [v.path for v in saved]
        self._our_prints = [v.fingerprint for v in ours]
        self._saved_prints = [v.fingerprint for v in saved]
        self._weights_loaded = weights_loaded
        self._renumbered = len(ours) == len(saved) and all(
            map(_alike, self.our_paths, self.saved_paths)
        )
        self.by_path = _equal_and_unique(self.our_paths, self.saved_paths)
        by_weights = _equal_and_unique(self._our_prints, self._saved_prints)
        self.known = _with_rest_of_layer(by_weights, self.our_paths, self.saved_paths)

    def allows_position(self, fits: Callable[[int, int], bool]) -> bool:
        count = len(self.our_paths)
        if count != len(self.saved_paths) or any(i != j for i, j in self.known.items()):
            return False
        unnamed = {i: i for i in range(count) if self.by_path.get(i) != i}
        if unnamed and not all(fits(i, i) for i in range(count)):
            return False
        if self._renumbered:
            return not self._disproved(unnamed)
        return not self.by_path and not self._other_weights(unnamed)

    def allows_paths(self) -> bool:
        reused = self._renamed(self.known) and self._disproved(self.by_path)
        return not (reused or self.against_paths(self.known))

    def against_paths(self, pairs: Pairs) -> bool:
        owners = {j: i for i, j in self.by_path.items()}
        return any(self.by_path.get(i, j) != j or owners.get(j, i) != i for i, j in pairs.items())

    def supports(self, guess: Pairs) -> bool:
        """Whether pairs by position have the same paths, or could be a renumbered model's."""
        renamed = self._renamed(guess)
        differ = self._weights_loaded and self._other_weights(renamed)
        return not renamed or (self._renumbered and not differ)

    def _renamed(self, pairs: Pairs) -> Pairs:
        return {i: j for i, j in pairs.items() if self.our_paths[i] != self.saved_paths[j]}

    def _other_weights(self, guess: Pairs) -> bool:
        pairs = _rest(guess, self.known).items()
        prints = [(self._our_prints[i], self._saved_prints[j]) for i, j in pairs]
        return any(ours and theirs and ours != theirs for ours, theirs in prints)

    def _disproved(self, guess: Pairs) -> bool:
        """Where the file's weights have reached some variables, they have reached all."""
        return bool(self.known) and self._other_weights(guess)


def _equal_and_unique(ours: Sequence[Hashable], saved: Sequence[Hashable]) -> Pairs:
    theirs = _positions_of_unique(saved)
    return {i: theirs[key] for key, i in _positions_of_unique(ours).items() if key in theirs}


def _positions_of_unique(keys: Sequence[Hashable]) -> dict[Hashable, int]:
    counts = collections.Counter(keys)
    return {key: i for i, key in enumerate(keys) if key is not None and counts[key] == 1}


def _with_rest_of_layer(known: Pairs, ours: Sequence[str], saved: Sequence[str]) -> Pairs:
    """A kernel that was recognised also tells where its bias is."""
    layers = {ours[i].rpartition("/")[0]: saved[j].rpartition("/")[0] for i, j in known.items()}
    translated = [
        f"{layers[layer]}/{name}" if layer and layer in layers else None
        for layer, _, name in (path.rpartition("/") for path in ours)
    ]
    return known | _rest(_equal_and_unique(translated, saved), known)


def _rest(guess: Pairs, known: Pairs) -> Pairs:
    taken = set(known.values())
    return {i: j for i, j in guess.items() if i not in known and j not in taken}


def _alike(ours: str, saved: str) -> bool:
    """Whether two paths differ only as those of one model can.

    Keras numbers the names of layers anew for each model that a process makes, and Keras 3.13 loads
    a Sequential's layers without the scopes around them.
    """
    short, long = sorted((re.sub(r"_\d+(?=[/:]|$)", "", path) for path in (ours, saved)), key=len)
    return short == long or ("/" in short and long.endswith(f"/{short}"))
