"""Logarithms that undo exponentials, as likelihoods are written."""

from nacc.ir.node import Map, Node, View
from nacc.ops import gates
from nacc.tape.curves import PLUS_LOG
from nacc.tape.forms.patterns import (
    Values,
    added_to_one,
    aggregate,
    equals,
    filled,
    is_gate,
    negated,
    over,
    scaled,
)


def softplus(z: Node) -> Node:
    return over("logsumexp", [z, filled(0.0, z)])


def logarithm(z: Node, values: Values) -> Node | None:
    """log(z) with no logarithm in it, if z is of a form that allows that, and so is positive."""
    if is_gate(z, gates.EXP):
        return z.operands[0]
    if logit := _logit(z, values):
        return negated(softplus(negated(logit)))
    if is_gate(z, gates.SUBTRACT) and equals(z.operands[0], 1, values):
        logit = _logit(z.operands[1], values)
        return logit and negated(softplus(logit))
    if is_gate(z, gates.DIVIDE) and is_gate(z.operands[0], gates.EXP):
        divisor = logarithm(z.operands[1], values)
        return divisor and Map(gates.SUBTRACT, (z.operands[0].operands[0], divisor))
    if isinstance(z, View):
        whole = logarithm(z.operands[0], values)
        return whole and z.rebuilt([whole])
    if (pair := scaled(z, values)) and (inner := logarithm(pair[0], values)):
        return Map(PLUS_LOG, (inner, pair[1]))

    def exponent(term: Node) -> Node | None:
        if is_gate(term, gates.EXP):
            return term.operands[0]
        return filled(0.0, term) if equals(term, 1, values) else None

    return aggregate("logsumexp", z, exponent)


def _logit(chance: Node, values: Values) -> Node | None:
    """z, if the chance is sigmoid(z), 1 / (1 + exp(-z)) or exp(z) / (1 + exp(z))."""
    if is_gate(chance, gates.SIGMOID):
        return chance.operands[0]
    if is_gate(chance, gates.DIVIDE):
        top, power = chance.operands[0], added_to_one(chance.operands[1], values)
        if power and is_gate(power, gates.EXP):
            z = power.operands[0]
            is_same = is_gate(top, gates.EXP) and top.operands[0] is z
            return z if is_same else negated(z) if equals(top, 1, values) else None
    return None
