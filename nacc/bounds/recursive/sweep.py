"""Carries a few magnitudes for each gate through a circuit, an array at a time, in bounded memory.

Nodes too large to hold are streamed: whatever reads one computes it again, a block at a time.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from nacc.bounds.recursive.step import Constants, MagnitudeRules, apply_rules, is_uniform
from nacc.ir import build
from nacc.ir.cuts import Piece, cut, stand_in
from nacc.ir.node import Array, Concat, Node, Reduce, View, ordered
from nacc.program.program import Program
from nacc.rigorous import magnitudes
from nacc.rigorous.environment import proof_environment
from nacc.rigorous.magnitudes import Magnitude

HELD_ELEMENTS = 1 << 22
BLOCK_ELEMENTS = 1 << 18


def propagate(
    program: Program, roots: Sequence[Node], extent: Array, rules: MagnitudeRules
) -> list[tuple[float, ...]]:
    """The largest of each magnitude over each root, where `extent` bounds the variables."""
    with proof_environment():
        return _MagnitudeSweep(program, extent, rules).run(roots)


def _is_leaf(node: Node) -> bool:
    """Fixed views are followed, since a broadcast constant may be too large to hold."""
    return not node.operands or not (node.varies or isinstance(node, View))


class _MagnitudeSweep:
    def __init__(self, program: Program, extent: Array, rules: MagnitudeRules) -> None:
        self.program, self.rules = program, rules
        self.extents = dict(zip(program.variables, program.split(extent), strict=True))
        self.held: dict[Node, Constants] = {}
        self.streamed: set[Node] = set()
        self.readers: Counter[Node] = Counter()

    def run(self, roots: Sequence[Node]) -> list[tuple[float, ...]]:
        nodes = ordered(roots, stop=_is_leaf)
        fixed = [node for node in nodes if not node.varies and _is_leaf(node)]
        values = dict(zip(fixed, self.program.values(fixed), strict=True))
        values.update(self.extents.items())
        self.readers.update(
            [part for node in nodes if node not in values for part in node.operands]
        )
        peaks: dict[Node, tuple[float, ...]] = dict.fromkeys(roots, ())
        for node in nodes:
            if node in values:
                self.held[node] = self.rules.leaf(node, _absolute(values.pop(node)))
            else:
                self._visit(node)
            if node in peaks:
                peaks[node] = self._peak(node)
                if not self.readers[node]:
                    self.readers[node] = 1
                    self._release([node])
        return [peaks[root] for root in roots]

    def _visit(self, node: Node) -> None:
        operands = [self.held[part] for part in node.operands if part in self.held]
        at_hand = len(operands) == len(node.operands)
        # A single float can stand for any number of alike elements, but not for a join of unlike.
        if node.size > HELD_ELEMENTS and (
            isinstance(node, Concat) or not (at_hand and all(map(is_uniform, operands)))
        ):
            self.streamed.add(node)
            return
        self.held[node] = (
            apply_rules(node, operands, self.rules) if at_hand else self._from_blocks(node)
        )
        self._release(list(node.operands))

    def _release(self, read: list[Node]) -> None:
        """Forgets what has no reader left. A streamed node reads its operands until then."""
        for node in read:
            self.readers[node] -= 1
            if not self.readers[node]:
                self.held.pop(node, None)
                if node in self.streamed:
                    read += node.operands

    def _peak(self, node: Node) -> tuple[float, ...]:
        if node in self.held:
            return tuple(map(magnitudes.largest, self.held[node]))
        pieces = self._blocks(node, int(np.argmax(node.shape)))
        peaks = [list(map(magnitudes.largest, self._compute(piece))) for piece in pieces]
        return tuple(np.max(peaks, axis=0).tolist())

    def _from_blocks(self, node: Node) -> Constants:
        if isinstance(node, Reduce) and node.name in ("max", "min"):
            node = _over_one_axis(node)
        if not (lengths := node.work_shape):
            return self._compute(Piece(node))
        axis = int(np.argmax(lengths))
        pieces = list(self._blocks(node, axis))
        parts = map(self._compute, pieces)
        if axis >= len(node.shape):
            return self._combine(node, parts)
        joined = Concat(tuple(stand_in(piece.shape) for piece in pieces), axis)
        return apply_rules(joined, list(parts), self.rules)

    def _combine(self, node: Node, parts: Iterator[Constants]) -> Constants:
        """Reduces the blocks' results in the tree that pairing off neighbours makes."""
        pair = Concat((stand_in((1, *node.shape)),) * 2, 0)
        merge = Reduce(node.name if isinstance(node, Reduce) else "sum", pair, (0,))

        def merge_last_two() -> None:
            both = [_reshaped(part, (1, *node.shape)) for part in waiting[-2:]]
            waiting[-2:] = [apply_rules(merge, [apply_rules(pair, both, self.rules)], self.rules)]

        waiting: list[Constants] = []
        for count, part in enumerate(parts, 1):
            waiting.append(part)
            while len(waiting) > count.bit_count():
                merge_last_two()
        while len(waiting) > 1:
            merge_last_two()
        return waiting[0]

    def _blocks(self, node: Node, axis: int) -> Iterator[Piece]:
        """A block's length is a power of two, so that it is a whole subtree of a reduction."""
        pieces = self._plan(Piece(node, axis, 0, 1))
        widths = [math.prod(piece.shape) for piece in pieces if piece.axis is not None]
        step = 1 << max(0, (BLOCK_ELEMENTS // max(widths)).bit_length() - 1)
        length = node.work_shape[axis]
        return (Piece(node, axis, at, min(at + step, length)) for at in range(0, length, step))

    def _plan(self, goal: Piece) -> dict[Piece, tuple[Node, list[Piece]]]:
        """How to compute the goal, and each piece under it that is not held."""
        plan, pending = {}, [goal]
        while pending:
            piece = pending.pop()
            if piece not in plan and piece.node not in self.held:
                plan[piece] = cut(piece)
                pending += plan[piece][1]
        return dict(sorted(plan.items(), key=lambda item: item[0].node.serial))

    def _compute(self, goal: Piece) -> Constants:
        plan = self._plan(goal)
        readers = Counter(part for _, needed in plan.values() for part in needed)
        made: dict[Piece, Constants] = {}
        for piece, (small, needed) in plan.items():
            operands = [made[part] if part in made else self._slice(part) for part in needed]
            made[piece] = apply_rules(small, operands, self.rules)
            if piece.axis is None:
                # Every block would need all of it again.
                self.held[piece.node] = made[piece]
            readers.subtract(needed)
            for part in needed:
                if not readers[part]:
                    made.pop(part, None)
        return made[goal]

    def _slice(self, piece: Piece) -> Constants:
        if piece.axis is None:
            return self.held[piece.node]
        key = (*[slice(None)] * piece.axis, slice(piece.start, piece.stop))
        return tuple(m if isinstance(m, float) else m[key] for m in self.held[piece.node])


def _absolute(value: Array) -> Magnitude:
    if not value.ndim:
        return abs(float(value))
    bound = np.abs(value)
    return top if bound.min(initial=math.inf) >= (top := magnitudes.largest(bound)) else bound


def _reshaped(constants: Constants, shape: tuple[int, ...]) -> Constants:
    return tuple(m if isinstance(m, float) else m.reshape(shape) for m in constants)


def _over_one_axis(node: Reduce) -> Node:
    """The same reduction over a last axis that holds the entrants in their order."""
    (operand,) = node.operands
    kept = [axis for axis in range(len(operand.shape)) if axis not in node.axes]
    merged = build.reshape(build.transpose(operand, [*kept, *node.axes]), (*node.shape, -1))
    return Reduce(node.name, merged, (len(kept),))
