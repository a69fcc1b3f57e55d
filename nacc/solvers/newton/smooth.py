"""The common smooth gates and their derivatives, compiled, so that a deep tape takes one call.

Any other takes its value from NumPy and its derivatives from the middle of its enclosures.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nacc.backend.jit import entry, outlined
from nacc.ir.node import Array
from nacc.tape import sweeps
from nacc.tape.curves import Curve, Monomial
from nacc.tape.table import Family, Indices, Table, Tape

_NAMES = ("divide", "power", "reciprocal", "exp", "log", "sqrt", "sin", "cos", "tanh", "sigmoid")
_DIVIDE, _POWER, _RECIPROCAL, _EXP, _LOG, _SQRT, _SIN, _COS, _TANH, _SIGMOID = range(len(_NAMES))
# A maximum that is rounded off over its own width w, as w logsumexp(operands / w).
_SOFT_MAXIMUM = len(_NAMES)


class CompiledSpan(NamedTuple):
    """The slots that one call computes, and the stage that NumPy computes next.

    Each row of `stages` is a stage's first slot, its end and its code.
    """

    begin: int
    end: int
    stages: Indices
    then: Family | None


def code(rule: object) -> int | None:
    """None unless it is compiled here. That of a whole power is minus its degree."""
    if isinstance(rule, Monomial):
        return -rule.degree
    if not isinstance(rule, Curve) or rule.name not in _NAMES:
        return None
    fixed = {"divide": (False, False), "power": (False, True)}.get(rule.name, (False,))
    return _NAMES.index(rule.name) if rule.fixed == fixed else None


def runs(tape: Tape, softened: Indices) -> list[CompiledSpan]:
    """`softened` are the slots of the maxima to round off."""
    spans: list[tuple[int, int, Any]] = [
        (int(stage.slots[0]), int(stage.slots[-1]) + 1, stage) for stage in tape.stages
    ]
    if softened.size:
        neighbours = np.split(softened, np.flatnonzero(np.diff(softened) != 1) + 1)
        spans += [(int(slots[0]), int(slots[-1]) + 1, None) for slots in neighbours]
    found, begin, stages = [], 0, []
    for first, end, stage in sorted(spans):
        if (own := code(stage.rule) if stage else _SOFT_MAXIMUM) is not None:
            stages.append((first, end, own))
        else:
            found.append(CompiledSpan(begin, first, np.array(stages, np.intp), stage))
            begin, stages = end, []
    return [*found, CompiledSpan(begin, tape.size, np.array(stages, np.intp), None)]


def sweep(table: Table, slopes: Array, values: Array, widths: Array, run: CompiledSpan) -> None:
    """A tape without these gates does not wait for them to compile."""
    if len(run.stages):
        _forward(table, slopes, values, widths, (run.begin, run.end, run.stages))
    else:
        sweeps.forward(table, slopes, values, run.begin, run.end)


def bends(own: int, family: Family, values: Array, adjoints: Array) -> Array:
    """Each slot's adjoint times its Hessian, row by row."""
    found = np.zeros((len(family.slots), family.operands.shape[1] ** 2))
    _bends(own, values[family.operands], adjoints[family.slots], found)
    return found.ravel()


@outlined
def _unary(own: int, z: float, exponent: float) -> tuple[float, float, float]:
    """The value, the slope and the second derivative."""
    if own < 0 or own == _POWER:
        p = exponent if own == _POWER else float(-own)
        slope = p * z ** (p - 1) if p else 0.0
        return z**p, slope, p * (p - 1) * z ** (p - 2) if p * (p - 1) else 0.0
    if own == _EXP:
        value = math.exp(z)
        return value, value, value
    if own in (_SIN, _COS):
        sine, cosine = math.sin(z), math.cos(z)
        return (sine, cosine, -sine) if own == _SIN else (cosine, -sine, -cosine)
    if own in (_TANH, _SIGMOID):
        decay = math.exp(-abs(z if own == _SIGMOID else 2 * z))
        slope = decay / ((1 + decay) * (1 + decay))
        if own == _SIGMOID:
            return (1.0 if z >= 0 else decay) / (1 + decay), slope, -slope * math.tanh(z / 2)
        value = math.tanh(z)
        return value, 4 * slope, -8 * slope * value
    if own == _SQRT:
        value = math.sqrt(z)
        return value, 0.5 / value, -0.25 / (value * z)
    inverse = 1 / z
    if own == _LOG:
        return math.log(z), inverse, -inverse * inverse
    return inverse, -inverse * inverse, 2 * inverse * inverse * inverse


@outlined
def _soft_maximum(values: Any, operands: Any, shares: Any, width: float) -> float:
    top, total = -math.inf, 0.0
    for operand in operands:
        top = max(top, values[operand])
    for at in range(len(operands)):
        shares[at] = math.exp((values[operands[at]] - top) / width)
        total += shares[at]
    for at in range(len(operands)):
        shares[at] /= total
    return top + width * math.log(total)


@entry
def _forward(table: Any, slopes: Any, values: Any, widths: Any, run: Any) -> None:
    _, starts, sources = table
    begin, end, stages = run
    for at in range(len(stages)):
        first, last, own = stages[at, 0], stages[at, 1], stages[at, 2]
        sweeps.forward(table, slopes, values, begin, first)
        for slot in range(first, last):
            edge, other = starts[slot], starts[slot + 1] - 1
            a, b = values[sources[edge]], values[sources[other]]
            if own == _SOFT_MAXIMUM:
                operands, shares = sources[edge : other + 1], slopes[edge : other + 1]
                values[slot] = _soft_maximum(values, operands, shares, widths[slot])
            elif own == _DIVIDE:
                values[slot], slopes[edge], slopes[other] = a / b, 1 / b, -a / b / b
            else:
                slopes[other] = 0.0
                values[slot], slopes[edge], _ = _unary(own, a, b)
        begin = last
    sweeps.forward(table, slopes, values, begin, end)


@entry
def _bends(own: int, operands: Any, adjoints: Any, found: Any) -> None:
    for at in range(len(adjoints)):
        a, b = operands[at, 0], operands[at, -1]
        if own == _DIVIDE:
            found[at, 1] = found[at, 2] = -adjoints[at] / b / b
            found[at, 3] = -2 * found[at, 1] * a / b
        else:
            found[at, 0] = adjoints[at] * _unary(own, a, b)[2]
