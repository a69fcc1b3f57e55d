"""Elementwise operators, activations and reductions."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from nacc.errors import NaccError
from nacc.frontend import functions
from nacc.frontend.activations import scaled
from nacc.frontend.expression import Expression, Operand, as_expression, elementwise
from nacc.frontend.library import FUNCTIONS
from nacc.frontend.numpy_extras import along
from nacc.ir import build
from nacc.onnx_import.call import Call, Operator
from nacc.onnx_import.network import REAL_TYPES, WHOLE_TYPES, type_name
from nacc.ops import gates

# Exporters write a side of a Clip that is open as the largest float32, or as infinity.
_OPEN_SIDE = float(np.finfo(np.float32).max)


def _plain(function: Callable[..., Expression]) -> Operator:
    return lambda call: function(*call.inputs())


def _variadic(function: Callable[..., Expression]) -> Operator:
    return lambda call: function(*call.inputs()) if call.has(1) else call[0]


def _total(*terms: Expression) -> Expression:
    return functools.reduce(functions.add, terms)


def _truncated(z: Expression) -> Expression:
    sign = elementwise(gates.LESS, 0.0, z) - elementwise(gates.LESS, z, 0.0)
    return functions.multiply(sign, abs(z) // 1.0)


def _divide(call: Call) -> Expression:
    quotient = functions.divide(call[0], call[1])
    return _truncated(quotient) if call.whole else quotient


def _modulo(call: Call) -> Expression:
    if call.attribute("fmod", 0):
        return functions.subtract(call[0], call[1] * _truncated(call[0] / call[1]))
    return functions.remainder(call[0], call[1])


def _power(call: Call) -> Expression:
    if call.tensor(1).live:
        return functions.power(call[0], call[1])
    exponents = call.fixed(1)
    if not call.tensor(0).live:
        result = functions.power(call[0], exponents)
        return _truncated(result) if call.whole else result
    if exponents.size > 1:
        return functions.power(call[0], exponents)
    exponent = call.scalar(1)
    base = functions.reshape(call[0], (1,) * (exponents.ndim - call[0].ndim) + call[0].shape)
    if not (2 * exponent).is_integer():
        return functions.exp(exponent * functions.log(base))
    if not exponent.is_integer():
        base, exponent = functions.sqrt(base), 2 * exponent
    result = functions.power(base, abs(exponent))
    return result if exponent >= 0 else functions.divide(1.0, result)


def _comparison(gate: gates.Gate, *, swap: bool = False) -> Operator:
    def operator(call: Call) -> Expression:
        if call.tensor(0).live or call.tensor(1).live:
            raise NaccError(
                "a comparison of values that depend on the input is not supported",
                "A circuit has no branches. Write the choice with relu, max, min or clip.",
            )
        call.dtype = np.dtype(bool)
        return elementwise(gate, call[int(swap)], call[int(not swap)])

    return operator


def _where(call: Call) -> Expression:
    call.dtype = call.tensor(1).dtype
    return functions.masked_sum(call.fixed(0), call[1], call[2])


def _cast(call: Call) -> Expression:
    # These two concern 8-bit types only.
    call.asked.update(("saturate", "round_mode"))
    target = call.attribute("to")
    if target not in REAL_TYPES + (() if call.tensor(0).live else WHOLE_TYPES):
        raise NaccError(
            f"a cast of this value to {type_name(target)} is not supported",
            "A circuit computes with real numbers, and cannot round them.",
        )
    call.dtype = helper.tensor_dtype_to_np_dtype(target)
    if type_name(target) == "bool":
        return elementwise(gates.NOT_EQUAL, call[0], 0.0)
    return _truncated(call[0]) if call.whole else call[0]


def _cast_like(call: Call) -> Expression:
    call.asked.update(("saturate", "round_mode"))
    if call.tensor(1).whole and not call.whole:
        raise NaccError("a cast of real numbers to whole ones is not supported here")
    call.dtype = call.tensor(1).dtype
    return call[0]


def _clip(call: Call) -> Expression:
    def side(name: str, position: int, sign: float) -> Operand | None:
        if call.has(position) and call.tensor(position).live:
            return call[position]
        bound: float = call.attribute(name, sign * math.inf)
        bound = call.scalar(position) if call.has(position) else bound
        return None if sign * bound >= _OPEN_SIDE else bound

    return functions.clip(call[0], side("min", 1, -1.0), side("max", 2, 1.0))


def _with_attributes(name: str, **defaults: Any) -> Operator:
    """The function of this name, with the attributes as its further arguments."""
    return lambda call: FUNCTIONS[name](
        *call.inputs(), *itertools.starmap(call.attribute, defaults.items())
    )


def _softmax(name: str) -> Operator:
    def operator(call: Call) -> Expression:
        z = call[0]
        # Before opset 13, all the axes from `axis` on counted as one.
        axis = call.axis(-1 if call.opset >= 13 else 1, z.ndim)
        return FUNCTIONS[name](z, axis if call.opset >= 13 else tuple(range(axis, z.ndim)))

    return operator


def _cumulative_sum(call: Call) -> Expression:
    z, axis = call[0], build.normal_axis(int(call.scalar(1)), call[0].ndim)
    order = slice(None, None, -1 if call.attribute("reverse", 0) else 1)
    z = along(z, axis, order)
    if call.attribute("exclusive", 0):
        first = along(z, axis, slice(1))
        z = functions.concat([functions.zeros(first.shape), along(z, axis, slice(-1))], axis)
    return along(FUNCTIONS["cumsum"](z, axis), axis, order)


def _triangle(call: Call) -> Expression:
    function = FUNCTIONS["triu" if call.attribute("upper", 1) else "tril"]
    return function(call[0], int(call.scalar(1)) if call.has(1) else 0)


def _reduction(
    function: Callable[..., Expression], before: Callable[[Expression], Expression] = as_expression
) -> Operator:
    def operator(call: Call) -> Expression:
        axes = call.axes(1, call[0].ndim)
        if not call.attribute("noop_with_empty_axes", 0):
            axes = axes or tuple(range(call[0].ndim))
        result = function(before(call[0]), axes, keepdims=bool(call.attribute("keepdims", 1)))
        return _truncated(result) if call.whole else result

    return operator


def _reduce_product(call: Call) -> Expression | list[Expression]:
    """Exporters use it to count the elements of a shape."""
    if call.tensor(0).live:
        return _reduction(FUNCTIONS["prod"])(call)
    value = call.constant(0)
    axes = call.axes(1, value.ndim)
    everything = None if not call.attribute("noop_with_empty_axes", 0) else ()
    keeps: Any = bool(call.attribute("keepdims", 1))  # NumPy's stubs take only a literal.
    with np.errstate(all="ignore"):
        product = np.prod(value, axes or everything, keepdims=keeps)
    return as_expression(product)


_SAME_AS = {
    "Reciprocal": "reciprocal",
    "PRelu": "leaky_relu",
    "HardSwish": "hard_swish",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "Mish": "mish",
    **{
        name.title(): name
        for name in ["tan", "asin", "acos", "atan", "sinh", "cosh", "acosh", "atanh"]
    },
}
OPERATORS: dict[str, Operator] = {
    **{gate.onnx: _plain(functions.of_gate(gate)) for gate in gates.GATES.values() if gate.onnx},
    **{operator: _with_attributes(name) for operator, name in _SAME_AS.items()},
    "Div": _divide,
    "Mod": _modulo,
    "Pow": _power,
    "Sum": _plain(_total),
    "Mean": lambda call: scaled(_total(*call.inputs()), 1 / len(call.tensors)),
    "Clip": _clip,
    "Min": _variadic(functions.min),
    "Max": _variadic(functions.max),
    "LeakyRelu": _with_attributes("leaky_relu", alpha=float(np.float32(0.01))),
    "HardSigmoid": _with_attributes("hard_sigmoid", alpha=float(np.float32(0.2)), beta=0.5),
    "Elu": _with_attributes("elu", alpha=1.0),
    "Selu": _with_attributes(
        "selu", alpha=1.67326319217681884765625, gamma=1.05070102214813232421875
    ),
    "Celu": lambda call: FUNCTIONS["elu"](call[0], *[call.attribute("alpha", 1.0)] * 2),
    "Gelu": _with_attributes("gelu", approximate="none"),
    "Swish": _with_attributes("swish", alpha=1.0),
    "Softmax": _softmax("softmax"),
    "LogSoftmax": _softmax("log_softmax"),
    "CumSum": _cumulative_sum,
    "Trilu": _triangle,
    "Einsum": lambda call: FUNCTIONS["einsum"](call.attribute("equation"), *call.inputs()),
    "ReduceSum": _reduction(functions.sum),
    "ReduceMean": _reduction(functions.mean),
    "ReduceMax": _reduction(functions.largest),
    "ReduceMin": _reduction(functions.smallest),
    "ReduceL1": _reduction(functions.sum, functions.abs),
    "ReduceL2": _reduction(functions.norm),
    "ReduceSumSquare": _reduction(functions.sum, lambda z: functions.multiply(z, z)),
    "ReduceLogSumExp": _reduction(functions.logsumexp),
    "ReduceProd": _reduce_product,
    "Cast": _cast,
    "CastLike": _cast_like,
    "Equal": _comparison(gates.EQUAL),
    "Less": _comparison(gates.LESS),
    "LessOrEqual": _comparison(gates.LESS_EQUAL),
    "Greater": _comparison(gates.LESS, swap=True),
    "GreaterOrEqual": _comparison(gates.LESS_EQUAL, swap=True),
    "Not": lambda call: elementwise(gates.EQUAL, call[0], 0.0),
    "Floor": lambda call: functions.floor_divide(call[0], 1.0),
    "Ceil": lambda call: functions.negative(-call[0] // 1.0),
    "Where": _where,
}
