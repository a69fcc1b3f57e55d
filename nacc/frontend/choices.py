"""NumPy's other ways to choose by a condition, written with `where` and comparisons."""

from collections.abc import Callable, Sequence
from typing import Any

from nacc.errors import NaccError
from nacc.frontend import functions
from nacc.frontend.expression import Expression, Operand, as_expression, elementwise, operation
from nacc.ir import build
from nacc.ir.node import Map, View
from nacc.ops import gates
from nacc.ops.gates import Gate


def sign(z: Operand) -> Expression:
    z = as_expression(z)
    return functions.subtract(z > 0, z < 0)


def heaviside(z: Operand, at_zero: Operand = 0.5) -> Expression:
    z = as_expression(z)
    return functions.where(z > 0, 1.0, functions.where(z < 0, 0.0, at_zero))


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0.0) -> Expression:
    if len(condlist) != len(choicelist):
        raise NaccError("np.select needs one choice for each condition")
    result = as_expression(default)
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        result = functions.where(condition, choice, result)
    return result


def piecewise(x: Operand, condlist: Any, funclist: Sequence[Any], *arguments: Any) -> Expression:
    """Each function is given all of x. As in NumPy, the last condition that holds wins."""
    conditions = condlist if isinstance(condlist, list | tuple) else [condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        raise NaccError("np.piecewise needs one function for each condition, or one more")
    values = [each(x, *arguments) if callable(each) else each for each in funclist]
    default = values.pop() if len(values) > len(conditions) else 0.0
    chosen = select(conditions[::-1], values[::-1], default)
    return functions.add(chosen, functions.zeros(as_expression(x).shape))


def sides(mask: Expression) -> tuple[Expression, Expression, Gate] | None:
    """The operands and the gate, if the mask is one `<` or `<=`, or a part of one."""
    node = mask.node
    whole = node.operands[0] if isinstance(node, View) else node
    if not (isinstance(whole, Map) and whole.gate in (gates.LESS, gates.LESS_EQUAL)):
        return None
    left, right = (node.rebuilt([z]) if node is not whole else z for z in whole.operands)
    return Expression(left), Expression(right), whole.gate


@operation
def over_all(condition: Any, axis: Any = None, *, some: bool) -> Expression:
    """np.any or np.all, as one comparison, which an `if` can then ask."""
    mask = functions.truth(condition)
    if not mask.node.varies:
        return elementwise(
            gates.LESS, 0.0, (functions.largest if some else functions.smallest)(mask, axis)
        )
    if not (found := sides(mask)):
        raise NaccError("np.any and np.all take one comparison of variables", "Ask twice.")
    extreme = functions.smallest if some else functions.largest
    return elementwise(found[2], extreme(found[0] - found[1], axis), 0.0)


@operation
def interp(x: Operand, xp: Operand, fp: Operand) -> Expression:
    """A sum of ramps, one between each two knots, which must rise."""
    knots, heights = as_expression(xp), as_expression(fp)
    places = build.constant_value(knots.node)
    if knots.ndim != 1 or knots.shape != heights.shape or not knots.size:
        raise NaccError("interp takes a vector of knots, and a height for each")
    if places is not None and (places[1:] <= places[:-1]).any():
        raise NaccError("the knots of interp must rise")
    ramps = functions.clip(as_expression(x)[..., None], knots[:-1], knots[1:]) - knots[:-1]
    slopes = (heights[1:] - heights[:-1]) / (knots[1:] - knots[:-1])
    return functions.add(heights[0], functions.sum(ramps * slopes, -1))


FUNCTIONS: dict[str, Callable[..., Expression]] = {
    **{each.__name__: each for each in (sign, heaviside, interp)},
    "logical_and": lambda a, b: elementwise(gates.MULTIPLY, functions.truth(a), functions.truth(b)),
    "logical_or": lambda a, b: elementwise(gates.MAX, functions.truth(a), functions.truth(b)),
    "logical_not": lambda a: elementwise(gates.EQUAL, functions.truth(a), 0.0),
}
