"""Turns a circuit into a network: expands it into gates, and merges the trees of linear ones."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nacc.backend import jit
from nacc.bounds.relaxation.network import (
    FIRST_KINDS,
    RECIPROCAL,
    SOFTPLUS,
    SQUARE,
    Indices,
    Kind,
    Network,
    curved_units,
    sorted_network,
)
from nacc.ir.arrays import AnyArray, pair_off
from nacc.ir.node import Array, Contract, Node, Reduce, Variable, circuit_nodes
from nacc.ops import gates
from nacc.ops.dispatch import Rules
from nacc.ops.gates import Gate
from nacc.program.program import Program
from nacc.rules.counts import written_gates
from nacc.transform.scalarize import scalarize

MOST_GATES, MOST_UNITS = 12_000_000, 300_000
MOST_LEVELS, MOST_CURVED_LEVELS = 20_000, 600
# Gates that are no units: a sum, which is merged into its reader, and a constant.
_SUM, _CONSTANT = -1, -2
_KINKS = Rules({gates.RELU: Kind.RELU, gates.ABS: Kind.ABS})
# Weights stay this far inside float64, so that their roundings are purely relative.
_SMALLEST_WEIGHT, _LARGEST_WEIGHT = 1e-305, 1e305


@dataclass(frozen=True, eq=False)
class Flattened:
    """A network that begins with the inputs and the number 1, and the units that stand for nodes.

    `kinks` gives the units of each node's relus, and -1 if their arguments are negated, else 1.
    """

    network: Network
    dimension: int
    results: Indices
    units: dict[Node, Indices]
    kinks: dict[Node, tuple[Indices, int]]

    @property
    def output(self) -> int:
        return int(self.results[0])


def is_tractable(flat: Flattened) -> bool:
    network = flat.network
    return len(network.spans) <= MOST_LEVELS and sum(map(len, network.curved)) <= MOST_CURVED_LEVELS


def gate_count(nodes: Sequence[Node]) -> int:
    """About how many gates the varying nodes expand into."""
    varying = [node for node in nodes if node.varies]
    return sum(max(node.size, sum(n for _, n in written_gates(node))) for node in varying)


def _unit_count(nodes: Sequence[Node]) -> int:
    """How many of those gates are not linear."""
    return sum(
        count
        for node in nodes
        if node.varies
        for gate, count in written_gates(node)
        if gate.kind != "arithmetic"
        or (gate is gates.MULTIPLY and all(operand.varies for operand in node.operands))
    )


class _Gates:
    """Numbers the gates as they are made. A gate's argument is a weighted sum of others."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.kinds: list[int] = [Kind.SOURCE]
        self.counts = [program.dimension + 1]
        self.count = program.dimension + 1
        self.edges: list[tuple[AnyArray, AnyArray, AnyArray]] = []
        self.values = np.zeros(1024)
        self.kinks: dict[Node, tuple[list[AnyArray], int]] = {}

    def make(self, kind: int, *terms: tuple[AnyArray, float | AnyArray]) -> AnyArray:
        made = self._number(kind, terms[0][0].shape)
        for operand, weight in terms:
            self.edges.append((made, operand, np.full(made.shape, weight)))
        return made

    def _number(self, kind: int, shape: tuple[int, ...]) -> AnyArray:
        first, size = self.count, math.prod(shape)
        self.count += size
        self.kinds.append(kind)
        self.counts.append(size)
        return np.arange(first, self.count).reshape(shape)

    def variable(self, node: Variable) -> AnyArray:
        return np.arange(node.size).reshape(node.shape) + self.program.offsets[node]

    def constant(self, node: Node, value: Array) -> AnyArray:
        made = self._number(_CONSTANT, value.shape)
        if self.count > len(self.values):
            self.values = np.pad(self.values, (0, 2 * self.count))
        self.values[made] = value
        return made

    def gate(self, gate: Gate, node: Node, *operands: AnyArray) -> AnyArray:
        first, last = np.asarray(operands[0]), np.asarray(operands[-1])
        # The gates inside a reduction, and the sums of a contraction, all vary.
        varies = [operand.varies for operand in node.operands]
        if isinstance(node, Contract) and not all(varies):
            # The products have made the whole sum already, so its additions have nothing to do.
            pair = (first, last) if varies[0] else (last, first)
            return self._weighted_sum(node, *pair) if gate is gates.MULTIPLY else first
        if gate in (gates.ADD, gates.SUBTRACT):
            return self.make(_SUM, (first, 1.0), (last, 1.0 if gate is gates.ADD else -1.0))
        if gate is gates.NEGATE:
            return self.make(_SUM, (first, -1.0))
        if gate is gates.DIVIDE:
            return self._product(first, self._curve(RECIPROCAL, last), varies[0], True)
        if gate is gates.MULTIPLY:
            return self._product(first, last, varies[0], varies[-1])
        if gate in (gates.MAX, gates.MIN):
            return self._choice(node, first, last, 1.0 if gate is gates.MAX else -1.0, varies[-1])
        if gate.kind != "kink":
            return self._curve(gate, *map(np.asarray, operands))
        made = self.make(_KINKS[gate], (first, 1.0))
        self.kinks[node] = ([made], 1)
        return made

    def _curve(self, gate: Gate, *operands: AnyArray) -> AnyArray:
        units = [self.make(kind, (z, 1.0)) for kind, z in enumerate(operands, FIRST_KINDS[gate])]
        return units[0] if len(units) == 1 else self.make(_SUM, *((unit, 1.0) for unit in units))

    def _weighted_sum(self, node: Contract, terms: AnyArray, weights: AnyArray) -> AnyArray:
        made = self._number(_SUM, node.shape + (1,) * (terms.ndim - len(node.shape)))
        readers = np.broadcast_to(made, terms.shape)
        self.edges.append((readers, terms, self.values[weights]))
        return readers

    def _product(
        self, left: AnyArray, right: AnyArray, left_varies: bool, right_varies: bool
    ) -> AnyArray:
        if not left_varies:
            return self.make(_SUM, (right, self.values[left]))
        if not right_varies:
            return self.make(_SUM, (left, self.values[right]))
        if (left == right).all():
            return self._curve(SQUARE, left)
        return self._curve(gates.MULTIPLY, left, right)

    def _choice(
        self, node: Node, base: AnyArray, other: AnyArray, sign: float, other_varies: bool
    ) -> AnyArray:
        """base + relu(other - base) for a maximum. A constant base keeps the range exact."""
        if not other_varies:
            base, other = other, base
        excess = self.make(Kind.RELU, (other, sign), (base, -sign))
        self.kinks.setdefault(node, ([], 1 if other_varies else -1))[0].append(excess)
        return self.make(_SUM, (base, 1.0), (excess, sign))

    def logsumexp(self, node: Reduce, array: AnyArray) -> AnyArray:
        """Pairs off by a + softplus(b - a), whose slopes stay in [0, 1] over any box."""

        def join(left: AnyArray, right: AnyArray) -> AnyArray:
            excess = self.make(FIRST_KINDS[SOFTPLUS], (right, 1.0), (left, -1.0))
            return self.make(_SUM, (left, 1.0), (excess, 1.0))

        return pair_off(array, node.axes, join)


def flatten(
    program: Program, named: Sequence[Node] = (), results: Node | None = None
) -> Flattened | None:
    """None if the circuit is too large, or a product of its constants nears float64's limits.

    The elements of `results` take the place of the output.
    """
    roots = [results or program.output, *named]
    nodes = circuit_nodes(roots)
    if gate_count(nodes) > MOST_GATES or _unit_count(nodes) + program.dimension > MOST_UNITS:
        return None
    made = _Gates(program)
    expanded = scalarize(program, roots, made, {"logsumexp": made.logsumexp})
    output = made.make(Kind.RESULT, (np.asarray(expanded[0]), 1.0))
    kinds = np.repeat(made.kinds, made.counts)
    readers, operands, weights = (_joined(part) for part in zip(*made.edges, strict=True))
    is_shared = np.bincount(operands, minlength=made.count) > 1
    is_shared[_joined(expanded[1:])] = True
    kinds[is_shared & (kinds == _SUM)] = Kind.LINK
    with np.errstate(all="ignore"):
        merged = _merge(kinds, made.values, program.dimension, readers, operands, weights)
    if merged is None or np.count_nonzero(kinds >= Kind.SOURCE) > 2 * MOST_UNITS:
        return None
    rows, columns, weights, roundings = merged
    partners = np.arange(made.count)
    for members in curved_units(kinds).values():
        for earlier, later in itertools.pairwise(members):
            partners[later] = earlier
    order = np.argsort(rows, kind="stable")
    levels = (kinds > Kind.SOURCE).astype(np.int64)
    _raise_levels(rows[order], columns[order], partners, levels)
    is_unit = kinds >= Kind.SOURCE
    compact = np.cumsum(is_unit) - 1
    network, numbers = sorted_network(
        kinds[is_unit], levels[is_unit], compact[rows], compact[columns], weights, roundings
    )
    units = numbers[compact]
    return Flattened(
        network,
        program.dimension,
        units[np.ravel(output)],
        {
            node: units[np.ravel(made_gates)]
            for node, made_gates in zip(named, expanded[1:], strict=True)
            if is_unit[made_gates].all()
        },
        {node: (units[_joined(parts)], sign) for node, (parts, sign) in made.kinks.items()},
    )


def _joined(arrays: Sequence[AnyArray]) -> AnyArray:
    return np.concatenate([np.zeros(0, dtype=np.int64), *arrays], axis=None)


def _merge(
    kinds: Indices, values: Array, one: int, readers: Indices, operands: Indices, weights: Array
) -> tuple[Indices, Indices, Array, int] | None:
    """The entries between units, and the most roundings in a weight.

    Every sum left has at most one reader, so pointer jumping finds its unit in a few passes.
    """
    is_inner = kinds[operands] == _SUM
    owners, factors = np.arange(len(kinds)), np.ones(len(kinds))
    owners[operands[is_inner]], factors[operands[is_inner]] = readers[is_inner], weights[is_inner]
    inexact = (np.abs(factors) != 1).astype(np.int64)
    pending = operands[is_inner]
    while len(pending := pending[owners[owners[pending]] != owners[pending]]):
        above = owners[pending]
        factors[pending] = _times(factors[pending], factors[above])
        inexact[pending] += inexact[above]
        owners[pending] = owners[above]
    kept = ~is_inner & (kinds[owners[readers]] > Kind.SOURCE)
    readers, operands = readers[kept], operands[kept]
    weights = _times(weights[kept], factors[readers])
    is_constant = kinds[operands] == _CONSTANT
    weights[is_constant] = _times(weights[is_constant], values[operands[is_constant]])
    operands[is_constant] = one
    if np.isnan(weights).any():
        return None
    kept = weights != 0
    return owners[readers[kept]], operands[kept], weights[kept], int(inexact.max()) + 2


def _times(left: Array, right: Array) -> Array:
    """The product, or NaN where its error might not be relative."""
    size = np.abs(product := left * right)
    is_safe = (size > _SMALLEST_WEIGHT) & (size < _LARGEST_WEIGHT) | (left == 0) | (right == 0)
    return np.where(is_safe, product, np.nan)


@jit.entry
def _raise_levels(rows: Indices, columns: Indices, partners: Indices, levels: Indices) -> None:
    """To the longest path to each gate. The units of one curve share a level."""
    entry = 0
    for gate in range(len(partners)):
        level = max(levels[gate], levels[partners[gate]])
        while entry < len(rows) and rows[entry] == gate:
            level = max(level, levels[columns[entry]] + 1)
            entry += 1
        levels[gate], other = level, gate
        while partners[other] != other:
            other = partners[other]
            levels[other] = level
