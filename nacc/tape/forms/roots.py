"""Roots of sums of squares, which are norms."""

import math
from fractions import Fraction

import numpy as np

from nacc.ir.node import Map, Node
from nacc.ops import gates
from nacc.tape.curves import OVER, TIMES_ROOT
from nacc.tape.forms.patterns import (
    Values,
    added_to_one,
    aggregate,
    equals,
    filled,
    is_gate,
    scaled,
    squared,
)


def square_root(z: Node, values: Values) -> Node | None:
    if (pair := scaled(z, values)) and (inner := square_root(pair[0], values)):
        return Map(TIMES_ROOT, (inner, pair[1]))

    def root(term: Node) -> Node | None:
        if term.varies:
            return squared(term)
        if not term.size or (square := values(term)).min() < 0:
            return None
        side = math.sqrt(top := float(np.max(square)))
        if Fraction(side) ** 2 == top and equals(term, top, values):
            return filled(side, term)
        # No float is its root, so the tape has to compute that, from a 1 that seems to vary.
        varying = next(each for each in z.operands if each.varies)
        if varying.shape != term.shape or not square.min() > 0:
            return None
        one = Map(gates.ADD, (Map(gates.MULTIPLY, (filled(0.0, term), varying)), filled(1.0, term)))
        return Map(TIMES_ROOT, (one, term))

    return aggregate("norm", z, root)


def pseudo_huber(top: Node, bottom: Node, values: Values) -> Node | None:
    """r^2 / (1 + sqrt(1 + (c r)^2)) is (sqrt(1 + (c r)^2) - 1) / c^2."""
    r, root = squared(top), added_to_one(bottom, values)
    square = root and is_gate(root, gates.SQRT) and added_to_one(root.operands[0], values)
    pair = square and (base := squared(square)) and scaled(base, values)
    if not (root and pair and pair[0] is r):
        return None
    rise = Map(gates.SUBTRACT, (root, filled(1.0, root)))
    return Map(OVER, (Map(OVER, (rise, pair[1])), pair[1]))
