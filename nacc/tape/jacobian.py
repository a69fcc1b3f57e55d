"""The derivatives of chosen differences of slots, as sparse rows."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nacc.backend.jit import entry
from nacc.ir.node import Array
from nacc.tape import sweeps
from nacc.tape.table import Indices, Table

MOST_ENTRIES = 1 << 27
NO_LIMIT = 1 << 60
# A whole row is copied at each slot that it passes, so only the last few may be long.
_WHOLE_DEPTH = 5
_NO_RADII = np.zeros(0)


class Jacobian:
    """Row i is the derivative of slot `plus[i]` less slot `minus[i]` by the `unknowns`.

    A slot whose own row is over `longest` is kept as one more unknown, with its row as an equation.
    That keeps long sums and recurrences from filling the rest. The pattern never changes.
    """

    def __init__(
        self, table: Table, plus: Indices, minus: Indices, unknowns: Indices, longest: int
    ) -> None:
        self._size, self.count = len(table.kinds), len(plus)
        self._unknowns, self._longest = unknowns, longest
        self._table = Table(
            np.append(table.kinds, np.full(self.count, sweeps.LINEAR, np.int8)),
            np.append(table.starts, table.starts[-1] + 2 * np.arange(1, self.count + 1)),
            np.append(table.sources, np.stack([plus, minus], 1)),
        )
        reach = np.append(np.zeros(self._size), np.ones(self.count))
        passes = np.ones(len(self._table.sources))
        cut = unknowns[table.starts[unknowns + 1] > table.starts[unknowns]]
        if cut.size:
            is_open = np.ones(len(reach))
            is_open[cut] = 0
            passes = np.repeat(is_open, np.diff(self._table.starts))
        sweeps.reverse(self._table, passes, reach)
        self.needed = reach != 0
        self.needed[unknowns] = False
        self._columns, self._ends = (
            np.full(len(reach), -1, np.int32),
            np.zeros(len(reach) + 1, np.int32),
        )
        self._columns[unknowns] = np.arange(len(unknowns))
        self._reserve(min(2 * len(self._table.sources) + 64, MOST_ENTRIES))

    def keep_whole(self, rows: slice) -> None:
        """Before `compute`: lets these rows be long, so that the sums they end in are not kept."""
        _, starts, sources = self._table
        is_own = np.bincount(sources, minlength=len(self.needed)) == 1
        is_own &= self.needed & (self._table.kinds == sweeps.LINEAR)
        slots = np.arange(self._size, len(self.needed))[rows]
        for _ in range(_WHOLE_DEPTH):
            slots = sources[_spans(starts[slots], starts[slots + 1] - starts[slots])]
            slots = slots[is_own[slots]]
            self._columns[slots] = sweeps.WHOLE

    def _reserve(self, capacity: int) -> None:
        self._indices, self._entries = np.empty(capacity, np.int32), np.empty(capacity)

    def compute(self, weights: Array, radii: Array | None = None) -> bool:
        """False if the rows would not fit in memory."""
        weights = np.append(weights, np.tile([1.0, -1.0], self.count))
        radii = _NO_RADII if radii is None else np.append(radii, np.zeros(2 * self.count))
        while True:
            self._errors = np.zeros(len(self._entries) if radii.size else 0)
            places = np.full(len(self.needed), -1, np.int32)
            self.width = sweeps.compose(
                self._table,
                weights,
                radii,
                (self.needed, self._columns, places),
                (self._ends, self._indices, self._entries, self._errors),
                (len(self._unknowns), self._longest, self._size),
            )
            if self.width >= 0:
                break
            if 3 * len(self._entries) > MOST_ENTRIES:
                return False
            self._reserve(3 * len(self._entries))
        self.kept = np.flatnonzero(self._columns >= len(self._unknowns))
        return True

    def refresh(self, weights: Array) -> None:
        """After `compute`, for weights that differ only on the edges of nonlinear slots."""
        rows, places = (self._ends, self._indices, self._entries), np.empty(self.width, np.intp)
        _refresh(self._table, weights, self.varying, self._columns, rows, places)

    @cached_property
    def varying(self) -> Indices:
        """The slots, and after them the rows, whose entries depend on the point."""
        is_varying = np.zeros(len(self.needed), bool)
        _mark_varying(self._table, self.needed, self._columns, is_varying)
        return np.flatnonzero(is_varying)

    @cached_property
    def varying_entries(self) -> slice:
        """A stretch of `entries` that holds all those which depend on the point."""
        rows, first = self.varying[self.varying >= self._size], self._ends[self._size]
        if not rows.size:
            return slice(0)
        return slice(self._ends[rows[0]] - first, self._ends[rows[-1] + 1] - first)

    @property
    def entries(self) -> Array:
        """Those of `rows`."""
        return self._entries[self._ends[self._size] : self._ends[-1]]

    @property
    def lengths(self) -> Indices:
        """Those of `rows`."""
        return np.diff(self._ends[self._size :])

    def rows(self) -> csr_array:
        return self._matrix(self._entries)

    def errors(self) -> csr_array:
        return self._matrix(self._errors)

    def equations(self) -> csr_array:
        """For each kept slot, its derivative by the earlier unknowns, less its own unknown."""
        at, ends = self._equation_places
        indices = self._indices[at]
        indices[ends[1:] - 1] = np.arange(len(self._unknowns), self.width)
        return csr_array((self.equation_entries(), indices, ends), (len(self.kept), self.width))

    def equation_entries(self) -> Array:
        at, ends = self._equation_places
        entries = self._entries[at]
        entries[ends[1:] - 1] = -1.0
        return entries

    @cached_property
    def _equation_places(self) -> tuple[Indices, Indices]:
        lengths = self._ends[self.kept + 1] - self._ends[self.kept] + 1
        ends = np.append(0, np.cumsum(lengths))
        at = _spans(self._ends[self.kept], lengths)
        at[ends[1:] - 1] = 0
        return at, ends

    def _matrix(self, entries: Array) -> csr_array:
        ends = self._ends[self._size :]
        own = slice(ends[0], ends[-1])
        parts = entries[own].copy(), self._indices[own].copy(), (ends - ends[0]).astype(np.int32)
        return csr_array(parts, (self.count, self.width))


def _spans(firsts: Any, lengths: Any) -> Any:
    """The ranges of these lengths, one after another."""
    return np.arange(lengths.sum()) + np.repeat(firsts + lengths - np.cumsum(lengths), lengths)


@entry
def _mark_varying(table: Any, needed: Any, columns: Any, is_varying: Any) -> None:
    kinds, starts, sources = table
    for slot in range(len(needed)):
        for edge in range(starts[slot], starts[slot + 1] if needed[slot] else 0):
            is_passed = is_varying[sources[edge]] and columns[sources[edge]] < 0
            is_varying[slot] |= is_passed or kinds[slot] != sweeps.LINEAR


@entry
def _refresh(table: Any, weights: Any, slots: Any, columns: Any, rows: Any, places: Any) -> None:
    """The sums of `sweeps.compose`, into the pattern that it left."""
    _, starts, sources = table
    ends, indices, entries = rows
    for slot in slots:
        for at in range(ends[slot], ends[slot + 1]):
            places[indices[at]], entries[at] = at, 0.0
        for edge in range(starts[slot], starts[slot + 1]):
            # The edges of the rows themselves come last, in pairs.
            source, beyond = sources[edge], edge - len(weights)
            weight = weights[edge] if beyond < 0 else 1.0 - 2 * (beyond % 2)
            if columns[source] >= 0:
                entries[places[columns[source]]] += weight
            else:
                for at in range(ends[source], ends[source + 1]):
                    entries[places[indices[at]]] += weight * entries[at]
