"""What adapts the engine to Keras 3: the base classes and the wrappers."""
