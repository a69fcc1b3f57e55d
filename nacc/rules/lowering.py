"""Writes the composite gates with +, * and relu, once for every pass that follows the gate view."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from nacc.graph import gates
from nacc.graph.gates import Gate
from nacc.graph.penalty import penalized
from nacc.graph.program import Program

Value = TypeVar("Value")

# What the gate view calls each gate that is not lowered. A negation is a product with -1.
KINDS = {
    gates.ADD: "+",
    gates.MULTIPLY: "*",
    gates.RELU: "relu",
    **{gate: gate.name for gate in gates.VARYING_GATES if gate.kind == "smooth"},
}


def lower_gate(gate: Gate, operands: Sequence[Value], apply: Callable[..., Value]) -> Value:
    """Builds `gate` by calls of `apply(gate, *operands)` on NEGATE and the gates of `KINDS`."""
    if gate in KINDS or gate is gates.NEGATE:
        return apply(gate, *operands)
    first, last = operands[0], operands[-1]
    if gate is gates.ABS:
        mirrored = apply(gates.RELU, apply(gates.NEGATE, first))
        return apply(gates.ADD, apply(gates.RELU, first), mirrored)
    if gate is gates.MAX:
        rise = apply(gates.RELU, apply(gates.ADD, last, apply(gates.NEGATE, first)))
        return apply(gates.ADD, first, rise)
    difference = apply(gates.ADD, first, apply(gates.NEGATE, last))
    if gate is gates.SUBTRACT:
        return difference
    return apply(gates.ADD, first, apply(gates.NEGATE, apply(gates.RELU, difference)))


def doublings(value: Any) -> Any:
    """How many times a const gate in [-1, 1] is added to itself to give each value exactly."""
    fraction, exponent = np.frexp(value)
    return np.maximum(exponent - (np.abs(fraction) == 0.5), 0)


def with_penalties(program: Program) -> Program:
    """One circuit for the whole problem: each constraint is a relu penalty of weight 1."""
    count = sum(constraint.excess.size for constraint in program.constraints)
    return penalized(program, np.ones(count)) if program.constraints else program
