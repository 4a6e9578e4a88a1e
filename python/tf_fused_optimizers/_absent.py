"""What to write for each name of `tfa.optimizers` that `tfo` or `tfo.legacy` lacks."""

import sys
from typing import NoReturn

_DECOUPLED = (
    "`tfo.legacy.AdamW` or `SGDW`. Every other rule here takes a `weight_decay` too, but most "
    "multiply it by the rate"
)
_NEAREST = {
    "AdaBelief": "`{module}.RectifiedAdam`, whose second moment is not centred",
    "AveragedOptimizerWrapper": "`tfo.legacy.MovingAverage` or `SWA`",
    "COCOB": "`{module}.Adafactor`, which needs no learning rate either",
    "ConditionalGradient": "`{module}.SGD`, with a `MaxNorm` constraint on the weights",
    "DecoupledWeightDecayExtension": _DECOUPLED,
    "KerasLegacyOptimizer": "`tf_keras.optimizers.legacy.Optimizer`",
    "NovoGrad": "`{module}.LAMB`, which also scales the step of each variable",
    "ProximalAdagrad": "`{module}.Ftrl`, or `Adagrad` if you use no L1 or L2 term",
    "Yogi": "`{module}.Adam`",
    "extend_with_decoupled_weight_decay": _DECOUPLED,
    "utils": "a loop that calls `model(x, training=True)` on each batch, in place of `fit_bn`",
    # Only `tfo` lacks these.
    "LazyAdam": "`tfo.Adam(lazy=True)`, or `tfo.legacy.LazyAdam` for Keras 2",
    "MovingAverage": "`use_ema=True` on any rule, or `tfo.legacy.MovingAverage` for Keras 2",
    "SGDW": (
        "`tfo.SGD`, with the `weight_decay` divided by the rate, or `tfo.legacy.SGDW` for Keras 2"
    ),
    "SWA": "`use_ema=True` on any rule, or `tfo.legacy.SWA` for Keras 2",
}
# Addons has a module for each class, or for a few.
_MODULES = {
    "adabelief": "AdaBelief",
    "average_wrapper": "AveragedOptimizerWrapper",
    "cocob": "COCOB",
    "conditional_gradient": "ConditionalGradient",
    "constants": "KerasLegacyOptimizer",
    "cyclical_learning_rate": "CyclicalLearningRate",
    "discriminative_layer_training": "MultiOptimizer",
    "lamb": "LAMB",
    "lazy_adam": "LazyAdam",
    "lookahead": "Lookahead",
    "moving_average": "MovingAverage",
    "novograd": "NovoGrad",
    "proximal_adagrad": "ProximalAdagrad",
    "rectified_adam": "RectifiedAdam",
    "stochastic_weight_averaging": "SWA",
    "weight_decay_optimizers": "AdamW",
    "yogi": "Yogi",
}


def refuse(module_name: str, name: str) -> NoReturn:
    """For a module's `__getattr__` to call."""
    if name not in _NEAREST and name not in _MODULES:
        raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
    module, wanted = module_name.replace(__package__, "tfo"), _MODULES.get(name, name)
    is_here = wanted in sys.modules[module_name].__all__
    nearest = f"`{module}.{wanted}`" if is_here else _NEAREST[wanted].format(module=module)
    message = f"Addons' `{name}` is not in `{module}`. The nearest thing is {nearest}."
    # `from ... import` would put its own words in place of those of an AttributeError.
    is_import = sys._getframe(2).f_code.co_name == "_handle_fromlist"
    raise (ImportError if is_import else AttributeError)(message)
