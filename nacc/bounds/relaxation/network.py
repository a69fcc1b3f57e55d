"""A circuit as a network of scalar units, each a function of one weighted sum of earlier units."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nacc.ir.node import Array
from nacc.ops import gates
from nacc.ops.dispatch import Rules
from nacc.ops.gates import Gate
from nacc.rigorous.rounding import inflate

Indices = NDArray[np.int64]


class Kind(IntEnum):
    """What a unit does to its argument."""

    SOURCE = 0  # Has no argument: an input, or the number 1 that carries constant terms.
    LINK = 1  # The identity, for a sum with several readers.
    RESULT = 2  # The identity, for a sum whose bounds are wanted in every box.
    SCALE = 3  # Multiplies by an unknown number in a given interval.
    RELU = 4
    ABS = 5
    CURVED = 6  # The first of the kinds that `CURVES` numbers.


# A curve is a smooth gate, or one of these. It has a unit for each operand, which are always read
# together: the first holds its value, and the others hold 0.
SQUARE, RECIPROCAL, SOFTPLUS = (Gate(name, 1, "internal") for name in ("square", "1 /", "softplus"))
CURVES = [
    (gate, at)
    for gate in (gates.MULTIPLY, SQUARE, RECIPROCAL, SOFTPLUS, *gates.SMOOTH_GATES)
    for at in range(gate.arity)
]
FIRST_KINDS = Rules({gate: kind for kind, (gate, at) in enumerate(CURVES, Kind.CURVED) if not at})


def curved_units(kinds: Indices, first: int = 0) -> dict[Gate, list[Indices]]:
    """For each curve among these kinds, the units of each of its operands, counted from `first`."""
    present = set(np.unique(kinds).tolist())
    return {
        gate: [first + np.flatnonzero(kinds == kind + at) for at in range(gate.arity)]
        for gate, kind in FIRST_KINDS.items()
        if kind in present
    }


class NetworkArrays(NamedTuple):
    """A network's arrays, as the compiled code reads them."""

    kinds: Indices
    starts: Indices
    columns: Indices
    weights: Array
    error: float


@dataclass(frozen=True, eq=False)
class Network:
    """Units in order of level: a unit reads only lower levels.

    Entry k adds `weights[k]` times unit `columns[k]` to the argument of unit `rows[k]`. Entries are
    sorted by row, and repeats are kept apart so that no weight suffers cancellation: each is exact
    but for at most `roundings` roundings.
    """

    kinds: Indices
    levels: Indices
    rows: Indices
    columns: Indices
    weights: Array
    roundings: int

    @property
    def size(self) -> int:
        return len(self.kinds)

    @cached_property
    def starts(self) -> Indices:
        """Where each unit's entries begin."""
        return np.searchsorted(self.rows, np.arange(self.size + 1))

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """The first unit of each level, and the one after its last."""
        changes = np.flatnonzero(np.diff(self.levels)) + 1
        return list(pairwise([0, *changes.tolist(), self.size]))

    @cached_property
    def curved(self) -> list[dict[Gate, list[Indices]]]:
        """For each level, its units that are not piecewise linear."""
        return [curved_units(self.kinds[first:last], first) for first, last in self.spans]

    @cached_property
    def is_kink(self) -> NDArray[np.bool_]:
        return np.asarray((self.kinds == Kind.RELU) | (self.kinds == Kind.ABS))

    def without(self, is_zero: NDArray[np.bool_]) -> Network:
        """The same units, none of which reads these any more."""
        kept = ~is_zero[self.columns]
        entries = {name: getattr(self, name)[kept] for name in ("rows", "columns", "weights")}
        return replace(self, **entries)

    @cached_property
    def error(self) -> float:
        """Bounds the relative error of any sum along a row, a column or the units, twice over."""
        longest = max(np.diff(self.starts).max(), np.bincount(self.columns, minlength=1).max())
        return float((longest + self.size + self.roundings + 16) * np.finfo(np.float64).eps)

    @cached_property
    def arrays(self) -> NetworkArrays:
        return NetworkArrays(self.kinds, self.starts, self.columns, self.weights, self.error)

    def apply(self, first: int, last: int, earlier: Array) -> Array:
        """The weighted sums that the units from `first` to `last` take of the rows of `earlier`."""
        from scipy.sparse import csr_array

        chosen = slice(self.starts[first], self.starts[last])
        starts = self.starts[first : last + 1] - chosen.start
        block = csr_array(
            (self.weights[chosen], self.columns[chosen], starts), (last - first, first)
        )
        return np.asarray(block @ earlier)

    def apply_sizes(self, first: int, last: int, earlier: Array) -> Array:
        """At least those sums with every weight positive, for a nonnegative vector."""
        chosen = slice(self.starts[first], self.starts[last])
        terms = np.abs(self.weights[chosen]) * earlier[self.columns[chosen]]
        sums = np.bincount(self.rows[chosen] - first, terms, last - first)
        return np.asarray(inflate(sums * (1 + self.error)))


def sorted_network(
    kinds: Indices, levels: Indices, rows: Indices, columns: Indices, weights: Array, roundings: int
) -> tuple[Network, Indices]:
    """A network from units and entries in any order, and the number that each unit has in it."""
    order = np.argsort(levels, kind="stable")
    numbers = np.empty_like(order)
    numbers[order] = np.arange(len(order))
    entries = np.argsort(numbers[rows], kind="stable")
    renumbered = (numbers[rows[entries]], numbers[columns[entries]], weights[entries])
    return Network(kinds[order], levels[order], *renumbered, roundings), numbers


def tangent(network: Network) -> Network:
    """The forward derivative of a network, whose sources take a direction in place of a point."""
    return replace(network, kinds=np.where(network.kinds == Kind.SOURCE, Kind.SOURCE, Kind.SCALE))


@dataclass(frozen=True, eq=False)
class Reverse:
    """The reverse sweep of a network, as another network.

    Unit `mirror[i]` has the adjoint of unit i as its argument, and scales it by i's slope.
    The `totals` sum the squares of the gradient, and its absolute values.
    """

    network: Network
    mirror: Indices
    totals: tuple[int, int]


def reverse(network: Network, dimension: int, output: int, is_off: NDArray[np.bool_]) -> Reverse:
    """Nothing may read `output`. The inputs come first, and then the number 1.

    A unit that `is_off` passes nothing back.
    """
    count, top = network.size, int(network.levels[-1])
    kinds = np.full(count, Kind.SCALE)
    kinds[[dimension, output]] = Kind.SOURCE
    kinds[:dimension] = Kind.RESULT
    inputs = np.arange(dimension)
    measures = np.repeat([FIRST_KINDS[SQUARE], Kind.ABS, Kind.RESULT], [dimension, dimension, 2])
    terms = count + np.arange(2 * dimension)
    totals = count + 2 * dimension + np.repeat([0, 1], dimension)
    varying = (network.columns != dimension) & ~is_off[network.rows]
    mirrored, numbers = sorted_network(
        np.concatenate([kinds, measures]),
        np.concatenate([top - network.levels, top + 1 + (measures == Kind.RESULT)]),
        np.concatenate([network.columns[varying], terms, totals]),
        np.concatenate([network.rows[varying], inputs, inputs, terms]),
        np.concatenate([network.weights[varying], np.ones(4 * dimension)]),
        network.roundings,
    )
    return Reverse(mirrored, numbers[:count], (int(numbers[-2]), int(numbers[-1])))
