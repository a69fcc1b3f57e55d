"""What a search bounds from below, as a network with a result for each row and constraint."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nacc.bounds.relaxation.flatten import Flattened, flatten, is_tractable
from nacc.bounds.relaxation.network import Indices
from nacc.ir import build
from nacc.ir.node import Array, Map, Node, Reduce
from nacc.ops import gates
from nacc.program.program import Program
from nacc.rigorous.rounding import inflate

# With more variables than this, a sweep for each costs too much, and halving sides seldom pays.
FEW_VARIABLES = 12


@dataclass(frozen=True, eq=False)
class Problem:
    """The least over the cases of the greatest of each one's rows, where no constraint exceeds 0.

    `rows` and `constraints` are units, and case k has the rows from `starts[k]` to the next start.
    """

    flat: Flattened
    lower: Array
    upper: Array
    rows: Indices
    starts: Indices
    constraints: Indices

    @property
    def cases(self) -> int:
        return len(self.starts) - 1

    @property
    def is_small(self) -> bool:
        return _is_small(self.lower, self.upper)


def _is_small(lower: Array, upper: Array) -> bool:
    return bool(np.count_nonzero(lower < upper) <= FEW_VARIABLES)


def pose(
    program: Program, cases: Sequence[Sequence[Node]], lower: Array, upper: Array
) -> Problem | None:
    """None if the circuit is too large, deep or extreme for a network.

    With many variables each case is one row, whose kinks can be tuned and split like any others.
    """
    rows = [[build.reshape(row, (1,)) for row in case] for case in cases]
    if not _is_small(lower, upper):
        rows = [[_greatest(case)] for case in rows]
    results = [row for case in rows for row in case]
    return _posed(program, results, np.cumsum([0, *map(len, rows)]), lower, upper)


def pose_each(program: Program, node: Node, lower: Array, upper: Array) -> Problem | None:
    """A case for each element, and then one for the negation of each."""
    vector = build.reshape(node, (node.size,))
    results = [vector, build.apply(gates.NEGATE, vector)]
    return _posed(program, results, np.arange(2 * node.size + 1), lower, upper)


def _posed(
    program: Program, rows: list[Node], starts: Indices, lower: Array, upper: Array
) -> Problem | None:
    flat = flatten(program, results=build.concat([*rows, *_excesses(program)], 0))
    if flat is None or not is_tractable(flat):
        return None
    count = starts[-1]
    return Problem(flat, lower, upper, flat.results[:count], starts, flat.results[count:])


def _greatest(rows: list[Node]) -> Node:
    if len(rows) == 1:
        return rows[0]
    return build.reshape(build.reduce("max", build.concat(rows, 0), (0,)), (1,))


def _excesses(program: Program) -> Iterator[Node]:
    for constraint in program.constraints:
        excess = constraint.excess.node
        if constraint.equality:
            sides = [excess, build.apply(gates.NEGATE, excess)]
        else:
            sides = [_squared(program, excess)]
        yield from (build.reshape(side, (side.size,)) for side in sides)


def _squared(program: Program, excess: Node) -> Node:
    """A ball as a bound on squares, since the chord under their root would say almost nothing."""
    if not (isinstance(excess, Map) and excess.gate is gates.SUBTRACT):
        return excess
    length, limit = excess.operands
    if limit.varies or not length.varies or ((radius := program.values([limit])[0]) < 0).any():
        return excess
    (z, *_) = length.operands or (length,)
    if isinstance(length, Reduce) and length.name == "norm":
        z = build.reduce("sum", build.apply(gates.MULTIPLY, z, z), length.axes)
    elif not (isinstance(length, Map) and length.gate is gates.SQRT):
        return excess
    return build.apply(gates.SUBTRACT, z, build.constant(inflate(radius * radius)))
