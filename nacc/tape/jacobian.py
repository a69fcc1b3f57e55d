"""The derivatives of chosen differences of slots, as sparse rows."""

import numpy as np
from scipy.sparse import csr_array

from nacc.ir.node import Array
from nacc.tape import sweeps
from nacc.tape.table import Indices, Table

MOST_ENTRIES = 1 << 27
NO_LIMIT = 1 << 60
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
        self._signs = np.tile([1.0, -1.0], self.count)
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
        self._capacity = 2 * len(self._table.sources) + 64

    def compute(self, weights: Array, radii: Array | None = None) -> bool:
        """False if the rows would not fit in memory."""
        weights = np.append(weights, self._signs)
        radii = _NO_RADII if radii is None else np.append(radii, 0 * self._signs)
        size = len(self.needed)
        while self._capacity <= MOST_ENTRIES:
            columns = np.full(size, -1)
            columns[self._unknowns] = np.arange(len(self._unknowns))
            self._ends, self._indices = np.zeros(size + 1, int), np.empty(self._capacity, np.int32)
            self._entries = np.empty(self._capacity)
            self._errors = np.zeros(self._capacity if radii.size else 0)
            self.width: int = sweeps.compose(
                self._table,
                weights,
                radii,
                (self.needed, columns, np.full(size, -1)),
                (self._ends, self._indices, self._entries, self._errors),
                (len(self._unknowns), self._longest, self._size),
            )
            if self.width >= 0:
                self.kept = np.flatnonzero(columns >= len(self._unknowns))
                return True
            self._capacity *= 3
        return False

    @property
    def entries(self) -> Array:
        """Those of `rows`."""
        return self._entries[self._ends[self._size] : self._ends[-1]]

    def rows(self) -> csr_array:
        return self._matrix(self._entries)

    def errors(self) -> csr_array:
        return self._matrix(self._errors)

    def equations(self) -> csr_array:
        """For each kept slot, its derivative by the earlier unknowns, less its own unknown."""
        lengths = self._ends[self.kept + 1] - self._ends[self.kept] + 1
        ends = np.append(0, np.cumsum(lengths))
        at = np.arange(ends[-1]) + np.repeat(self._ends[self.kept] - ends[:-1], lengths)
        at[ends[1:] - 1] = 0
        indices, entries = self._indices[at], self._entries[at]
        indices[ends[1:] - 1] = np.arange(len(self._unknowns), self.width)
        entries[ends[1:] - 1] = -1.0
        return csr_array((entries, indices, ends), (len(self.kept), self.width))

    def _matrix(self, entries: Array) -> csr_array:
        ends = self._ends[self._size :]
        own = slice(ends[0], ends[-1])
        parts = entries[own].copy(), self._indices[own].copy(), (ends - ends[0]).astype(np.int32)
        return csr_array(parts, (self.count, self.width))
