"""Python's text for numbers, gates and the elements of arrays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nacc.backend.source import functions
from nacc.ir.strides import Affine
from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError
from nacc.ops.gates import Gate

_SUM, _PRODUCT, _SIGNED, _ATOM = range(4)
_OPERATORS = {
    gates.ADD: _SUM,
    gates.SUBTRACT: _SUM,
    gates.MULTIPLY: _PRODUCT,
    gates.DIVIDE: _PRODUCT,
}
_CALLS = {gates.ABS: "abs", gates.ERF: "math.erf", gates.ROOT: "np.sqrt"}


class Code(NamedTuple):
    """An expression, and how tightly its outermost operator binds."""

    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def number(value: float) -> Code:
    text = repr(value)
    if not math.isfinite(value):
        text = text.replace("inf", "np.inf").replace("nan", "np.nan")
    return Code(text, _SIGNED if text.startswith("-") else _ATOM)


def applied(gate: Gate, operands: Sequence[Code]) -> Code:
    """Brackets keep the order of operations, and with it the rounding."""
    first, last = operands[0], operands[-1]
    if (binding := _OPERATORS.get(gate)) is not None:
        return Code(f"{first.within(binding)} {gate.symbol} {last.within(binding + 1)}", binding)
    if gate is gates.NEGATE:
        return Code(f"-{first.within(_ATOM)}", _SIGNED)
    if gate is gates.HOLD:
        return first
    if gate in gates.COMPARISONS:
        return Code(f"(1.0 if {first.text} {gate.symbol} {last.text} else 0.0)")
    return Code(f"{_function(gate)}({', '.join(operand.text for operand in operands)})")


def _function(gate: Gate) -> str:
    if gate in _CALLS:
        return _CALLS[gate]
    if hasattr(functions, gate.name):
        return gate.name
    if isinstance(gate.evaluate, np.ufunc):
        return f"np.{gate.evaluate.__name__}"
    raise MissingRuleError(gate)


def index(position: Affine, counters: Sequence[str]) -> str:
    """Such as `2 * i - j + 1`."""
    terms = [
        (stride, counter if abs(stride) == 1 else f"{abs(stride)} * {counter}")
        for stride, counter in zip(position.strides, counters, strict=True)
        if stride
    ]
    if position.offset or not terms:
        terms.append((position.offset, str(abs(position.offset))))
    terms.sort(key=lambda term: term[0] < 0)
    text = "".join(f" {'-' if sign < 0 else '+'} {term}" for sign, term in terms)
    return text.removeprefix(" + ").strip()
