"""The reductions. As gates, the elements pair off with their neighbours, round by round."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from nacc.ops import gates
from nacc.ops.dispatch import Rules
from nacc.ops.gates import Gate


class Reduction(NamedTuple):
    """`before` is applied to each element, as all of its operands, and `after` to the total."""

    kind: Literal["arithmetic", "kink", "smooth"]
    evaluate: Callable[..., Any]
    pairing: Gate
    before: Gate | None = None
    after: Gate | None = None
    takes_empty: bool = False


def _logsumexp(array: Any, axes: tuple[int, ...]) -> Any:
    top = array.max(axes, keepdims=True)
    return np.log(np.exp(array - top).sum(axes)) + top.squeeze(axes)


def _norm(array: Any, axes: tuple[int, ...]) -> Any:
    return np.sqrt(np.square(array).sum(axes))


REDUCTIONS = Rules(
    sum=Reduction("arithmetic", np.sum, gates.ADD, takes_empty=True),
    max=Reduction("kink", np.max, gates.MAX),
    min=Reduction("kink", np.min, gates.MIN),
    norm=Reduction("smooth", _norm, gates.ADD, gates.MULTIPLY, gates.SQRT, takes_empty=True),
    logsumexp=Reduction("smooth", _logsumexp, gates.ADD, gates.EXP, gates.LOG),
)


def expanded[Value](
    reduction: Reduction,
    array: Value,
    apply: Callable[..., Value],
    pair_off: Callable[[Gate, Value], Value],
    shifts: Callable[[Value], tuple[Value, Value]] | None = None,
) -> Value:
    """The reduction in gates. With `shifts` it takes the form that a kernel can compute.

    There, a norm has the slope 0 at 0, and a logsumexp is shifted so that it cannot overflow:
    `shifts` gives the maximum, with no derivative, and the same broadcast to the array's shape.
    """
    _, _, pairing, before, after, _ = reduction
    if shifts and before is gates.EXP:
        top, repeated = shifts(array)
        rest = expanded(reduction, apply(gates.SUBTRACT, array, repeated), apply, pair_off)
        return apply(gates.ADD, top, rest)
    total = pair_off(pairing, apply(before, *[array] * before.arity) if before else array)
    return apply(gates.ROOT if shifts and after is gates.SQRT else after, total) if after else total
