"""The package's version, and those of TensorFlow and Keras that it works with.

The build reads this file too, before either of them is installed.
"""

import re

PACKAGE = "0.1.0"

# Each is a major and a minor version.
OLDEST_PORTABLE = (2, 16)  # The first TensorFlow that Keras 3 runs on.
OLDEST_COMPILED = (2, 17)
OLDEST_WITH_XLA = (2, 20)
NEWEST_COMPILED = (2, 22)
OLDEST_KERAS, TOO_NEW_KERAS = (3, 12), (4, 0)
# From this Keras on, saving a model fails with NumPy 1, which TensorFlow before 2.18 needs.
TOO_NEW_KERAS_FOR_NUMPY_1 = (3, 16)


def minor(version: str) -> tuple[int, ...]:
    """(2, 17) for "2.17.0+nv24.12"."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def text(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


KERAS_REQUIREMENT = f"keras>={text(OLDEST_KERAS)},<{text(TOO_NEW_KERAS)}"
