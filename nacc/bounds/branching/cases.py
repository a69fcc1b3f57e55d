"""Writes a value as the least of several cases, each the greatest of several rows.

A property such as `min(margins) > 0` then needs no relaxation of its outer minima and maxima.
"""

import itertools
import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from nacc.ir import build
from nacc.ir.arrays import merge_last
from nacc.ir.node import Concat, Map, Node, Reduce, View, circuit_nodes
from nacc.ops import gates

# A row is a sum of terms: a sign, a node, and an element's place in C order.
Term = tuple[int, Node, int]
Row = tuple[Term, ...]
Cases = list[list[Row]]

_MOST_ROWS, _MOST_PRODUCT_ROWS, _MOST_DEPTH = 2048, 64, 40
_SIGNS = {gates.ADD: (1, 1), gates.SUBTRACT: (1, -1), gates.NEGATE: (-1,)}
_CHOICES = {gates.MAX: 1, gates.MIN: -1, gates.ABS: 1, "max": 1, "min": -1}


def cases_of(node: Node, element: int = 0, sign: int = 1) -> list[list[Node]]:
    """The rows of each case of `sign` times one element of `node`, as scalar nodes."""
    cases = _Expansion(node).cases((sign, node, element), _MOST_DEPTH)
    return [[_summed(row) for row in case] for case in cases]


def _summed(row: Row) -> Node:
    """A varying term comes first, so that no sum of constants is folded and rounded."""
    terms = sorted(row, key=lambda term: not term[1].varies)
    parts = [(sign, build.view(node, (), element, ())) for sign, node, element in terms]
    signed = [part if sign > 0 else build.apply(gates.NEGATE, part) for sign, part in parts]
    return reduce(lambda total, part: build.apply(gates.ADD, total, part), signed)


def _direction(node: Node) -> int:
    """1 for a maximum of varying values, -1 for such a minimum, else 0."""
    key = node.gate if isinstance(node, Map) else node.name if isinstance(node, Reduce) else None
    return _CHOICES.get(key, 0) * all(operand.varies for operand in node.operands)


class _Expansion:
    def __init__(self, root: Node) -> None:
        self._known: dict[Term, Cases] = {}
        self._has_choice: set[Node] = set()
        for node in circuit_nodes([root]):
            passes = isinstance(node, View | Concat) or getattr(node, "gate", None) in _SIGNS
            if _direction(node) or (passes and not self._has_choice.isdisjoint(node.operands)):
                self._has_choice.add(node)

    def cases(self, term: Term, depth: int) -> Cases:
        """What is too deep or too wide to expand stays one row."""
        if term not in self._known:
            found = (
                self._expanded(*term, depth - 1) if depth and term[1] in self._has_choice else []
            )
            self._known[term] = found if 0 < _size(found) <= _MOST_ROWS else [[(term,)]]
        return self._known[term]

    def _expanded(self, sign: int, node: Node, element: int, depth: int) -> Cases:
        terms = _operands(sign, node, element)
        if len(terms) > _MOST_ROWS or not any(operand.varies for _, operand, _ in terms):
            return []
        parts = [self.cases(term, depth) for term in terms]
        if (direction := sign * _direction(node)) < 0:
            return list(itertools.chain(*parts))
        is_product = sum((len if direction else _size)(part) > 1 for part in parts) > 1
        if is_product and math.prod(map(_size, parts)) > _MOST_PRODUCT_ROWS:
            return []
        choices = itertools.product(*parts)
        if direction:
            return [list(itertools.chain(*choice)) for choice in choices]
        return [[sum(rows, ()) for rows in itertools.product(*choice)] for choice in choices]


def _size(cases: Sequence[Sequence[Row]]) -> int:
    return sum(map(len, cases))


def _operands(sign: int, node: Node, element: int) -> list[Term]:
    """The terms of which this element is the sum, the maximum or the minimum."""
    first = node.operands[0]
    if isinstance(node, Reduce):
        places = merge_last(np.arange(first.size).reshape(first.shape), node.axes)
        return [(sign, first, int(at)) for at in places.reshape(node.size, -1)[element]]
    if isinstance(node, Map):
        if node.gate is gates.ABS:
            return [(1, first, element), (-1, first, element)]
        signs = _SIGNS.get(node.gate, (1, 1))
        return [(sign * way, z, element) for way, z in zip(signs, node.operands, strict=True)]
    place = list(np.unravel_index(element, node.shape))
    if isinstance(node, View):
        return [(sign, first, node.offset + int(np.dot(place, node.strides)))]
    assert isinstance(node, Concat)
    for part in node.operands:
        if place[node.axis] < part.shape[node.axis]:
            break
        place[node.axis] -= part.shape[node.axis]
    return [(sign, part, int(np.ravel_multi_index(place, part.shape)))]
