"""Writes the composite gates with +, * and relu, once for every pass that follows the gate view."""

from collections.abc import Callable, Sequence

from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError
from nacc.ops.gates import Gate

# What the gate view calls each gate that is not lowered. A negation is a product with -1.
KINDS = {
    gates.ADD: "+",
    gates.MULTIPLY: "*",
    gates.RELU: "relu",
    **{gate: gate.name for gate in gates.SMOOTH_GATES},
}


def lower_gate[Value](gate: Gate, operands: Sequence[Value], apply: Callable[..., Value]) -> Value:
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
    if gate not in (gates.SUBTRACT, gates.MIN):
        raise MissingRuleError(gate)
    difference = apply(gates.ADD, first, apply(gates.NEGATE, last))
    if gate is gates.SUBTRACT:
        return difference
    return apply(gates.ADD, first, apply(gates.NEGATE, apply(gates.RELU, difference)))
