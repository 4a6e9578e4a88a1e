"""One optimizer step on TensorFlow variables. Nothing here knows Keras."""
