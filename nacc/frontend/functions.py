"""The functions of the language and of the Python API, written once over the primitives.

Several names shadow Python's own, as NumPy's do.
"""

import builtins
import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nacc import limits
from nacc.errors import NaccError
from nacc.frontend import sparse
from nacc.frontend.expression import (
    Constraint,
    Expression,
    Operand,
    as_expression,
    elementwise,
    operation,
    whole_number,
    whole_numbers,
)
from nacc.ir import build
from nacc.ir.node import Array, Constant, Map, Masked, Node, Shape
from nacc.ops import gates
from nacc.ops.gates import Gate


def of_gate(gate: Gate) -> Callable[..., Expression]:
    def function(*operands: Operand) -> Expression:
        if len(operands) != gate.arity:
            raise NaccError(f"{gate.name} takes {gate.arity} operand(s), not {len(operands)}")
        return elementwise(gate, *operands)

    function.__name__ = function.__qualname__ = gate.name
    return function


add, subtract, multiply = map(of_gate, (gates.ADD, gates.SUBTRACT, gates.MULTIPLY))
floor_divide, remainder = map(of_gate, (gates.FLOOR_DIVIDE, gates.REMAINDER))
negative, relu, abs = map(of_gate, (gates.NEGATE, gates.RELU, gates.ABS))
exp, log, sqrt, tanh = map(of_gate, (gates.EXP, gates.LOG, gates.SQRT, gates.TANH))
sigmoid, sin, cos = map(of_gate, (gates.SIGMOID, gates.SIN, gates.COS))


@operation
def divide(left: Operand, right: Operand) -> Expression:
    """Dividing a variable by something fixed multiplies by the rounded reciprocal."""
    left, right = as_expression(left), as_expression(right)
    if left.node.varies and not right.node.varies:
        return multiply(left, elementwise(gates.DIVIDE, 1.0, right))
    return elementwise(gates.DIVIDE, left, right)


@operation
def power(base: Operand, exponent: Operand) -> Expression:
    base, exponent = as_expression(base), as_expression(exponent)
    if not base.node.varies and not exponent.node.varies:
        return elementwise(gates.POWER, base, exponent)
    value = build.constant_value(exponent.node)
    if value is not None and not value.shape and value == 0.5:
        return sqrt(base)
    if value is None or (value != np.floor(value)).all():
        return elementwise(gates.POWER, base, exponent)
    if value.shape:
        return _powers(base, value)
    if value < 0:
        return divide(1.0, power(base, -value))
    if value > limits.EXPONENT:
        raise NaccError(f"an exponent may be at most {limits.EXPONENT:,}")
    if value == 0:
        return Expression(build.broadcast(build.constant(1.0), base.shape), new_axis=base.new_axis)
    result = base
    for digit in f"{int(value):b}"[1:]:
        result = multiply(result, result)
        if digit == "1":
            result = multiply(result, base)
    return result


def _powers(base: Expression, exponents: Array) -> Expression:
    """The whole ones among the exponents are products, so that they take a negative base too."""
    is_whole = exponents == np.floor(exponents)
    if np.abs(exponents[is_whole]).max() > limits.EXPONENT:
        raise NaccError(f"an exponent may be at most {limits.EXPONENT:,}")

    def only(chosen: Any, z: Expression) -> Expression:
        return add(multiply(chosen, z), ~chosen)

    result = only(np.zeros(exponents.shape, bool), base)
    if not is_whole.all():
        result = elementwise(gates.POWER, only(~is_whole, base), exponents)
    for sign, combine in ((1, multiply), (-1, divide)):
        counts = np.where(is_whole, np.maximum(sign * exponents, 0), 0).astype(np.int64)
        factor = only(counts > 0, base)
        while counts.any():
            result = combine(result, only(counts % 2 == 1, factor))
            counts //= 2
            factor = only(counts > 0, factor) ** 2
    return result


def named(function: str, value: Expression, *arguments: Expression) -> Expression:
    node = build.named(function, value.node, *(each.node for each in arguments))
    return value if node is value.node else Expression(node, new_axis=value.new_axis)


def compare(relation: str, left: Operand, right: Operand) -> Expression | Constraint:
    """A mask, or for variables a constraint if it could be one. That serves as a mask too."""
    left, right = as_expression(left), as_expression(right)
    if relation in ("<=", ">=", "==") and (left.node.varies or right.node.varies):
        return require(relation, left, right)
    if relation == "!=" and (left.node.varies or right.node.varies):
        raise NaccError("`!=` takes constants and data only", "Compare variables by < or >.")
    if relation.startswith(">"):
        relation, left, right = relation.replace(">", "<"), right, left
    return elementwise(gates.named(relation), left, right)


def require(relation: str, left: Operand, right: Operand) -> Constraint:
    """The constraint `left <= right`, `left >= right` or `left == right`."""
    excess = subtract(right, left) if relation == ">=" else subtract(left, right)
    return Constraint(excess, equality=relation == "==")


@operation
def matmul(left: Operand, right: Operand) -> Expression:
    first, second = as_expression(left).node, as_expression(right).node
    if not first.shape or not second.shape:
        raise NaccError("`@` needs arrays on both sides", "Multiply by a scalar with `*`.")
    if first.shape[-1] != second.shape[-2:][0]:
        raise NaccError(
            f"the shapes {first.shape} and {second.shape} do not fit for `@`",
            f"The inner lengths, {first.shape[-1]} and {second.shape[-2:][0]}, must be equal. "
            "Is a .T missing?",
        )
    if product := sparse.matmul(first, second):
        return Expression(product)
    batch = build.common_shape(first.shape[:-2], second.shape[:-2])
    stacked = string.ascii_uppercase[: len(batch)]
    rows, columns = "i" * (len(first.shape) > 1), "j" * (len(second.shape) > 1)

    def labelled(node: Node, labels: str) -> tuple[Node, str]:
        if len(node.shape) <= 2:
            return node, labels
        return build.broadcast(node, batch + node.shape[-2:]), stacked + labels

    first, first_labels = labelled(first, rows + "k")
    second, second_labels = labelled(second, "k" + columns)
    subscripts = f"{first_labels},{second_labels}->{stacked}{rows}{columns}"
    return Expression(build.contract(first, second, subscripts))


def normal_axes(array: Expression, axis: Any) -> Shape:
    if axis is None:
        return tuple(range(array.ndim))
    axes = tuple(build.normal_axis(each, array.ndim) for each in whole_numbers(axis, "an axis"))
    if len(set(axes)) < len(axes):
        raise NaccError("an axis is named twice")
    return axes


def _reduction(kind: str) -> Callable[..., Expression]:
    def function(array: Operand, axis: Any = None, *, keepdims: bool = False) -> Expression:
        array = as_expression(array)
        axes = normal_axes(array, axis)
        node = sparse.total(array.node, axes) if kind == "sum" else None
        node = node or build.reduce(kind, array.node, axes)
        if keepdims:
            kept = tuple(1 if at in axes else length for at, length in enumerate(array.shape))
            node = build.reshape(node, kept)
        return Expression(node, new_axis=keepdims)

    function.__name__ = function.__qualname__ = kind
    return operation(function)


sum, norm, logsumexp = _reduction("sum"), _reduction("norm"), _reduction("logsumexp")
largest, smallest = _reduction("max"), _reduction("min")


@operation
def mean(array: Operand, axis: Any = None, *, keepdims: bool = False) -> Expression:
    array = as_expression(array)
    count = math.prod(array.shape[each] for each in normal_axes(array, axis))
    if count == 0:
        raise NaccError("an empty array has no mean", "Check the slice or mask that made it.")
    return divide(sum(array, axis, keepdims=keepdims), float(count))


@operation
def var(array: Operand, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Expression:
    centred = subtract(array, mean(array, axis, keepdims=True))
    variance = mean(centred * centred, axis, keepdims=keepdims)
    count, ddof = centred.size // builtins.max(variance.size, 1), whole_number(ddof, "ddof")
    return multiply(variance, divide(count, count - ddof)) if ddof else variance


@operation
def std(array: Operand, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Expression:
    """For variables it is a norm, whose slope stays finite where all the elements are equal."""
    array, ddof = as_expression(array), whole_number(ddof, "ddof")
    centred = array - mean(array, axis, keepdims=True)
    if ddof or array.node.varies:
        length = norm(centred, axis, keepdims=keepdims)
        return divide(length, sqrt(centred.size // builtins.max(length.size, 1) - ddof))
    # The mean of equal numbers can be off by a rounding error, which must not pass for a spread.
    differs = largest(array, axis, keepdims=keepdims) != smallest(array, axis, keepdims=keepdims)
    return multiply(sqrt(mean(centred * centred, axis, keepdims=keepdims)), differs)


def _extreme(gate: Gate, reduction: Callable[..., Expression]) -> Callable[..., Expression]:
    def function(*operands: Operand, axis: Any = None, keepdims: bool = False) -> Expression:
        """The reduction of one array, or the elementwise choice among several."""
        if len(operands) == 1:
            return reduction(operands[0], axis, keepdims=keepdims)
        if not operands or axis is not None or keepdims:
            raise NaccError(
                f"{gate.name} takes one array with an optional axis=, or several operands"
            )
        while len(operands) > 1:
            pairs = zip(operands[::2], operands[1::2], strict=False)
            waiting = operands[len(operands) - len(operands) % 2 :]
            operands = (*(elementwise(gate, *pair) for pair in pairs), *waiting)
        return as_expression(operands[0])

    function.__name__ = function.__qualname__ = gate.name
    return operation(function)


max = maximum = _extreme(gates.MAX, largest)
min = minimum = _extreme(gates.MIN, smallest)


@operation
def clip(z: Operand, lower: Operand | None, upper: Operand | None) -> Expression:
    result = as_expression(z) if lower is None else max(z, lower)
    return result if upper is None else min(result, upper)


@operation
def where(condition: Any, chosen: Operand, otherwise: Operand) -> Expression:
    """What it drops need not be defined. On variables, the branches must meet."""
    return masked_sum(truth(condition), as_expression(chosen), as_expression(otherwise))


def truth(condition: Any) -> Expression:
    mask = as_expression(condition)
    if mask.node.varies and not mask.boolean:
        raise NaccError("a condition on variables must be a comparison", "Write, say, z > 0.")
    return mask if mask.node.varies else elementwise(gates.NOT_EQUAL, mask, 0)


def masked_sum(mask: Expression, chosen: Expression, otherwise: Expression) -> Expression:
    """`where`, for a mask of zeros and ones."""
    return add(_masked(mask, chosen), _masked(1 - mask, otherwise))


def _masked(mask: Expression, value: Expression) -> Expression:
    kept, known = build.constant_value(mask.node), build.constant_value(value.node)
    if kept is not None and known is not None and not np.isfinite(known).all():
        return Expression(build.constant(np.where(kept, known, 0.0)), new_axis=True)
    product = multiply(mask, value)
    if isinstance(product.node, Map):
        return Expression(Masked(gates.MULTIPLY, product.node.operands), new_axis=product.new_axis)
    return product


@operation
def cross_entropy(logits: Operand, labels: Operand) -> Expression:
    """One loss for each row of logits. Labels are class numbers."""
    logits, labels = as_expression(logits), as_expression(labels)
    if not logits.shape or labels.shape != logits.shape[:-1]:
        raise NaccError(
            f"logits of shape {logits.shape} do not fit labels of shape {labels.shape}",
            "Give one row of logits and one class number for each example.",
        )
    return subtract(logsumexp(logits, -1), sum(logits * one_hot(labels, logits.shape[-1]), -1))


@operation
def reshape(array: Operand, shape: Any) -> Expression:
    array = as_expression(array)
    node = build.reshape(array.node, whole_numbers(shape, "a shape"))
    return Expression(node, boolean=array.boolean)


@operation
def transpose(array: Operand, axes: Any = None) -> Expression:
    array = as_expression(array)
    order = normal_axes(array, None)[::-1] if axes is None else normal_axes(array, axes)
    if len(order) != array.ndim:
        raise NaccError(f"a transpose of shape {array.shape} must name all {array.ndim} axes")
    return Expression(
        build.transpose(array.node, order), boolean=array.boolean, new_axis=array.new_axis
    )


def _parts(arrays: Sequence[Operand] | Expression) -> list[Expression]:
    listed = arrays if isinstance(arrays, Sequence) else as_expression(arrays)
    return [as_expression(array) for array in listed]


@operation
def concat(arrays: Sequence[Operand], axis: Any = 0) -> Expression:
    parts = _parts(arrays)
    if any(not part.shape for part in parts):
        raise NaccError("a scalar has no axis to join along", "Write [c] for a vector of one.")
    node = build.concat([part.node for part in parts], whole_number(axis, "an axis"))
    return Expression(node, boolean=all(part.boolean for part in parts))


@operation
def stack(arrays: Sequence[Operand], axis: Any = 0) -> Expression:
    parts = _parts(arrays)
    at = build.normal_axis(whole_number(axis, "an axis"), parts[0].ndim + 1) if parts else 0
    return concat([reshape(part, (*part.shape[:at], 1, *part.shape[at:])) for part in parts], at)


@operation
def shape_of(array: Operand) -> Expression:
    """The shape as a constant vector, which follows the array when its rows are replaced."""
    return as_expression(np.array(as_expression(array).shape, dtype=np.float64))


def checked_shape(shape: Any) -> Shape:
    """The shape of an array that will be held whole."""
    lengths = whole_numbers(shape, "a shape")
    if builtins.min(lengths, default=0) < 0:
        raise NaccError(f"the shape {lengths} has a negative length")
    build.check_size(lengths)
    return lengths


@operation
def zeros(shape: Any) -> Expression:
    return Expression(build.broadcast(build.constant(0.0), checked_shape(shape)))


@operation
def ones(shape: Any) -> Expression:
    return Expression(build.broadcast(build.constant(1.0), checked_shape(shape)))


@operation
def eye(length: Any) -> Expression:
    positions = arange(checked_shape((length, length))[0])
    return Expression(elementwise(gates.EQUAL, positions[:, None], positions).node)


@operation
def arange(*arguments: Operand) -> Expression:
    """arange(stop), arange(start, stop) or arange(start, stop, step), on constants."""
    values = [build.constant_value(as_expression(argument).node) for argument in arguments]
    numbers = [float(value) for value in values if value is not None and not value.shape]
    if not 1 <= len(arguments) == len(numbers) <= 3:
        raise NaccError("arange takes one to three constant numbers: start, stop and step")
    start, stop, step = ([0.0, *numbers, 1.0] if len(numbers) == 1 else [*numbers, 1.0])[:3]
    if step == 0 or not math.isfinite(count := (stop - start) / step) or math.isinf(step):
        raise NaccError("arange needs finite ends and a finite step that is not 0")
    build.check_size((builtins.max(0, math.ceil(count)),), limits.RANGE_ELEMENTS)
    numbers_in_range = np.arange(start, stop, step) if count > 0 else np.zeros(0)
    return Expression(Constant(numbers_in_range))


@operation
def one_hot(labels: Operand, classes: Any) -> Expression:
    count = whole_number(classes, "the number of classes")
    checked = Expression(build.positions(as_expression(labels).node, count, wrap=False))
    return Expression(elementwise(gates.EQUAL, checked[..., None], arange(count)).node)
