"""One file for each rule: its arguments, its state and its portable formulas. No Keras.

In a formula, `x` is the view of one variable, `t` the number of the update from 1, `h` the op's
arguments, and `c` the coefficients that the rule computes from those once in a step.
"""
