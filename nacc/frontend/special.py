"""The elementary and special functions of NumPy and SciPy that are written with other gates."""

import math
from collections.abc import Callable

import numpy as np

from nacc.frontend import functions
from nacc.frontend.activations import softplus
from nacc.frontend.expression import Expression, Operand, as_expression, operation
from nacc.frontend.functions import add, divide, exp, log, multiply, named, sqrt, subtract
from nacc.ir import build
from nacc.ir.evaluate import evaluate
from nacc.ir.node import Map, Node
from nacc.ops import gates

atan2, expm1, log1p = map(functions.of_gate, (gates.ATAN2, gates.EXPM1, gates.LOG1P))
gammaln, log_ndtr = map(functions.of_gate, (gates.GAMMALN, gates.LOG_NDTR))

# Keeps x log x and its slope finite at 0, and moves its value by less than 1e-300.
_NEGLIGIBLE = 2.0**-1000


def _exponential(z: Operand) -> Expression:
    """exp(p * log(t)) is t**p, also where a constant t is 0."""
    z = as_expression(z)
    return _power_of_zeros(z) if _infinite_factor(z.node) is not None else exp(z)


def _infinite_factor(node: Node) -> int | None:
    if node.varies and isinstance(node, Map) and node.gate is gates.MULTIPLY:
        for at, value in enumerate(map(build.constant_value, node.operands)):
            if value is not None and np.isneginf(value).any():
                return at
    return None


@operation
def _power_of_zeros(z: Expression) -> Expression:
    at = _infinite_factor(z.node) or 0
    logarithms, p = evaluate([z.node.operands[at]])[0], Expression(z.node.operands[1 - at])
    is_finite = ~np.isneginf(logarithms)
    return multiply(exp(p * np.where(is_finite, logarithms, 0.0)), functions.power(is_finite, p))


def _other_leg(z: Operand) -> Expression:
    """sqrt(1 - z^2), with all its digits near 1."""
    return sqrt(subtract(1.0, z) * add(1.0, z))


def arccosh(z: Operand) -> Expression:
    excess = subtract(z, 1.0)
    return log1p(excess + sqrt(excess) * sqrt(add(z, 1.0)))


def _times_log(x: Operand, logarithm: Callable[..., Expression], y: Operand) -> Expression:
    x, y = as_expression(x), as_expression(y)
    if x.node.varies:
        return multiply(x, logarithm(y))
    # A fixed y is moved into the domain first, since a constant is computed at once.
    return multiply(x, logarithm(multiply(x != 0, y) + (x == 0)))


@operation
def xlogy(x: Operand, y: Operand) -> Expression:
    """x log y, which is 0 where x is 0."""
    x, y = as_expression(x), as_expression(y)
    if x.node is y.node and x.node.varies:
        return named("xlogx", x * log(x + _NEGLIGIBLE), x)
    return _times_log(x, log, y)


@operation
def rel_entr(x: Operand, y: Operand) -> Expression:
    return subtract(xlogy(x, x), xlogy(x, y))


@operation
def huber(delta: Operand, r: Operand) -> Expression:
    """r^2 / 2 up to delta, and straight from there on. The arguments are in SciPy's order."""
    delta, size = as_expression(delta), functions.abs(r)
    if not delta.node.varies:
        # The root refuses a negative threshold, in data that are yet to come as well.
        delta = add(delta, 0.0 * sqrt(delta))
    inner = functions.min(size, delta)
    value = multiply(inner, size - 0.5 * inner)
    return value if delta.node.varies else named("huber", value, as_expression(r), delta)


def pseudo_huber(delta: Operand, r: Operand) -> Expression:
    return divide(multiply(r, r), 1.0 + sqrt(1.0 + divide(r, delta) ** 2))


def _standard(x: Operand, loc: Operand, scale: Operand) -> Expression:
    return divide(subtract(x, loc), scale)


def normal_logpdf(x: Operand, loc: Operand = 0.0, scale: Operand = 1.0) -> Expression:
    return subtract(-0.5 * _standard(x, loc, scale) ** 2, log(scale) + math.log(math.tau) / 2)


def normal_pdf(x: Operand, loc: Operand = 0.0, scale: Operand = 1.0) -> Expression:
    return exp(normal_logpdf(x, loc, scale))


def normal_logcdf(x: Operand, loc: Operand = 0.0, scale: Operand = 1.0) -> Expression:
    return log_ndtr(_standard(x, loc, scale))


def normal_cdf(x: Operand, loc: Operand = 0.0, scale: Operand = 1.0) -> Expression:
    """Through its logarithm, which keeps the digits of the lower tail."""
    return exp(normal_logcdf(x, loc, scale))


_NAMES: dict[str, Callable[..., Expression]] = {
    "exp": _exponential,
    "tan": lambda z: divide(functions.sin(z), functions.cos(z)),
    "arcsin asin": lambda z: atan2(z, _other_leg(z)),
    "arccos acos": lambda z: atan2(_other_leg(z), z),
    "arctan atan": lambda z: atan2(z, 1.0),
    "sinh": lambda z: 0.5 * (expm1(z) - expm1(functions.negative(z))),
    "cosh": lambda z: 0.5 * (exp(z) + exp(functions.negative(z))),
    "arccosh acosh": arccosh,
    "arctanh atanh": lambda z: 0.5 * (log1p(z) - log1p(functions.negative(z))),
    "deg2rad radians": lambda z: multiply(z, math.pi / 180),
    "rad2deg degrees": lambda z: multiply(z, 180 / math.pi),
    "exp2": lambda z: functions.power(2.0, z),
    "log2": lambda z: log(z) / math.log(2),
    "log10": lambda z: log(z) / math.log(10),
    "square": lambda z: functions.power(z, 2),
    "reciprocal": lambda z: divide(1.0, z),
    "pow float_power": functions.power,
    "logit": lambda p: log(p) - log1p(functions.negative(p)),
    "log_expit": lambda z: -softplus(functions.negative(z)),
    "xlogy": xlogy,
    "xlog1py": operation(lambda x, y: _times_log(x, log1p, y)),
    "entr": operation(lambda x: -xlogy(x, x)),
    "rel_entr": rel_entr,
    "kl_div": lambda x, y: rel_entr(x, y) + subtract(y, x),
    "huber": huber,
    "pseudo_huber": pseudo_huber,
    "gamma": lambda z: exp(gammaln(z)),
    "betaln": lambda a, b: gammaln(a) + gammaln(b) - gammaln(add(a, b)),
    "erfc": lambda z: 2.0 * exp(log_ndtr(multiply(z, -math.sqrt(2)))),
    "ndtr": lambda z: exp(log_ndtr(z)),
    **{each.__name__: each for each in (normal_pdf, normal_logpdf, normal_cdf, normal_logcdf)},
}
FUNCTIONS = {name: function for names, function in _NAMES.items() for name in names.split()}
