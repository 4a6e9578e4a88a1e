"""One file for each rule: its portable formulas and its Keras class."""
