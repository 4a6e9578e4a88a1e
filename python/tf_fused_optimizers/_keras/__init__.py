"""What adapts the engine to Keras 3: the base classes and the wrappers."""

from . import internals

internals.refuse_other_versions()
