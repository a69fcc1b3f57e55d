"""nacc: a neural arithmetic circuit compiler.

It compiles nonsmooth functions to fast kernels, bounds them, minimises them, and proves the answer
stationary. Start with `load`, `parse`, `trace` or `Circuit`.
"""

from nacc.api import Circuit, Result, bias, data, from_networkx, input, load, parse, trace
from nacc.errors import NaccError
from nacc.graph.declare import normal, uniform
from nacc.graph.expression import Constraint, Expression
from nacc.graph.functions import (
    abs,
    arange,
    clip,
    concat,
    cos,
    cross_entropy,
    exp,
    eye,
    log,
    logsumexp,
    max,
    maximum,
    mean,
    min,
    minimum,
    norm,
    one_hot,
    ones,
    relu,
    reshape,
    sigmoid,
    sin,
    sqrt,
    stack,
    std,
    sum,
    tanh,
    transpose,
    zeros,
)
from nacc.graph.layers import avgpool2d, conv2d, maxpool2d
from nacc.onnx_import import onnx
from nacc.solvers.scipy_method import minimize

__version__ = "0.1.0"

# fmt: off
__all__ = [  # noqa: RUF022
    "Circuit", "Constraint", "Expression", "NaccError", "Result",
    "load", "parse", "trace", "from_networkx", "minimize",
    "input", "bias", "data", "normal", "uniform",
    "relu", "abs", "max", "maximum", "min", "minimum", "clip", "sum", "mean", "std",
    "reshape", "transpose", "concat", "stack", "arange", "zeros", "ones", "eye", "one_hot",
    "conv2d", "maxpool2d", "avgpool2d", "onnx",
    "exp", "log", "sqrt", "tanh", "sigmoid", "sin", "cos", "norm", "logsumexp", "cross_entropy",
]
# fmt: on
