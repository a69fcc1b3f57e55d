"""The derivatives of chosen differences of slots, as sparse rows."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nacc.backend.jit import entry, inner
from nacc.ir.node import Array
from nacc.rigorous.intervals import Interval
from nacc.rigorous.rounding import TINY, UNIT
from nacc.tape.sweeps import LINEAR
from nacc.tape.table import Indices, Table

MOST_ENTRIES = 1 << 27
NO_LIMIT = 1 << 60
# A whole row is copied at each slot that it passes, so only the last few may be long.
_WHOLE_DEPTH = 5
# In place of a column: for a slot that has none yet, and for one that is never given one.
_NONE, _WHOLE = -1, -2
# How a slot's row is used: not at all, once and for all, or afresh at each point.
_UNUSED, _CONSTANT, _VARYING = range(3)


class Jacobian:
    """Row i is the derivative of slot `plus[i]` less slot `minus[i]` by the `unknowns`.

    A slot whose own row is over `longest` is kept as one more unknown, with its row as an equation.
    That keeps long sums and recurrences from filling the rest. The pattern never changes.

    The compiled loops take the rows as further slots, after those of the table.
    """

    def __init__(
        self, table: Table, plus: Indices, minus: Indices, unknowns: Indices, longest: int
    ) -> None:
        self._size, self.count = len(table.kinds), len(plus)
        self._unknowns, self._longest = unknowns, longest
        self._graph: Any = (
            *table,
            *(np.ascontiguousarray(each, np.intp) for each in (plus, minus)),
        )
        self._columns = np.full(self._size + self.count, _NONE, np.int32)
        self._columns[unknowns] = np.arange(len(unknowns))
        self._uses = np.full(len(self._columns), _UNUSED, np.int8)
        _mark_used(self._graph, self._columns, self._uses)
        self._ends = np.zeros(len(self._columns) + 1, np.int32)

    def keep_whole(self, rows: slice) -> None:
        """Before `compute`: lets these rows be long, so that the sums they end in are not kept."""
        kinds, starts, sources, plus, minus = self._graph
        readers = sum(np.bincount(each, minlength=self._size) for each in (sources, plus, minus))
        is_own = (readers == 1) & (self._uses[: self._size] != _UNUSED) & (kinds == LINEAR)
        slots = np.append(plus[rows], minus[rows])
        for _ in range(_WHOLE_DEPTH):
            slots = slots[is_own[slots]]
            self._columns[slots] = _WHOLE
            slots = sources[_spans(starts[slots], starts[slots + 1] - starts[slots])]

    def compute(self, weights: Array) -> bool:
        """False if the rows would not fit in memory."""
        return self._compose(Interval(weights, weights), has_errors=False)

    def enclose(self, weights: Interval) -> bool:
        """As `compute`, for any weights in these ranges, with proven radii in `errors`."""
        return self._compose(weights, has_errors=True)

    def _compose(self, weights: Interval, *, has_errors: bool) -> bool:
        capacity = 2 * len(weights.lower) + 4 * self.count + 64
        while capacity <= MOST_ENTRIES:
            self._indices, self._entries = np.empty(capacity, np.int32), np.empty(capacity)
            self._errors = np.zeros(capacity * has_errors)
            # Where each column was last written, plus 1. Zeros take no memory until they are used.
            places = np.zeros(len(self._columns), np.int32)
            self.width: int = _compose(
                self._graph,
                tuple(weights),
                (self._uses, self._columns, places),
                (self._ends, self._indices, self._entries, self._errors),
                (len(self._unknowns), self._longest),
            )
            if self.width >= 0:
                self.kept = np.flatnonzero(self._columns >= len(self._unknowns))
                return True
            capacity *= 3
        return False

    def refresh(self, weights: Array) -> None:
        """After `compute`, for weights that differ only on the edges of nonlinear slots."""
        rows, places = (self._ends, self._indices, self._entries), np.empty(self.width, np.intp)
        _refresh(self._graph, weights, (self._uses, self._columns, places), rows)

    @property
    def is_constant(self) -> bool:
        return not (self._uses == _VARYING).any()

    @cached_property
    def varying_entries(self) -> slice:
        """A stretch of `entries` that holds all those which depend on the point."""
        rows, ends = np.flatnonzero(self._uses[self._size :] == _VARYING), self._ends[self._size :]
        return slice(*(ends[[rows[0], rows[-1] + 1]] - ends[0])) if rows.size else slice(0)

    @property
    def entries(self) -> Array:
        """Those of `rows`."""
        return self._entries[self._ends[self._size] : self._ends[-1]]

    @property
    def lengths(self) -> Any:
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
        parts = entries[own].copy(), self._indices[own].copy(), ends - ends[0]
        return csr_array(parts, (self.count, self.width))


def _spans(firsts: Any, lengths: Any) -> Any:
    """The ranges of these lengths, one after another."""
    return np.arange(lengths.sum()) + np.repeat(firsts + lengths - np.cumsum(lengths), lengths)


@inner
def _edges(graph: Any, slot: int) -> tuple[int, int]:
    """Their range. A row's are -2, to its `plus`, and -1."""
    kinds, starts = graph[0], graph[1]
    return (starts[slot], starts[slot + 1]) if slot < len(kinds) else (-2, 0)


@inner
def _source(graph: Any, slot: int, edge: int) -> Any:
    kinds, _, sources, plus, minus = graph
    if edge >= 0:
        return np.uint64(sources[edge])
    return np.uint64(plus[slot - len(kinds)] if edge == -2 else minus[slot - len(kinds)])


@inner
def _weight(weights: Any, edge: int) -> Any:
    return weights[edge] if edge >= 0 else 1.0 if edge == -2 else -1.0


@entry
def _mark_used(graph: Any, columns: Any, uses: Any) -> None:
    size = len(graph[0])
    for slot in range(len(uses) - 1, -1, -1):
        if slot >= size or uses[slot]:
            uses[slot] = _CONSTANT
            first, last = _edges(graph, slot)
            for edge in range(first, last):
                source = _source(graph, slot, edge)
                uses[source] = _CONSTANT if columns[source] < 0 else _UNUSED


@entry
def _compose(graph: Any, weights: Any, plan: Any, rows: Any, counts: Any) -> int:
    """Writes each used slot's derivative as a sparse row, and gives the number of columns, or -1.

    A slot that has a column stands for itself wherever it is read.
    """
    kinds, (least, most) = graph[0], weights
    uses, columns, places = plan
    ends, indices, entries, errors = rows
    width, longest = counts
    used = 0
    for slot in range(len(uses)):
        first = used
        first_edge, last_edge = _edges(graph, slot) if uses[slot] else (0, 0)
        for edge in range(first_edge, last_edge):
            source, low, high = (
                _source(graph, slot, edge),
                _weight(least, edge),
                _weight(most, edge),
            )
            weight = low if low == high else low / 2 + high / 2
            radius = max(high - weight, weight - low)  # Its rounding is in the last factor below.
            is_column = columns[source] >= 0
            is_passed = uses[source] == _VARYING and not is_column
            if is_passed or (edge >= 0 and kinds[slot] != LINEAR):
                uses[slot] = _VARYING
            begin, end = (0, 1) if is_column else (ends[source], ends[np.intp(source) + 1])
            if used + end - begin > len(indices):
                return -1
            for at in range(begin, end):
                column = columns[source] if is_column else indices[at]
                entry = 1.0 if is_column else entries[at]
                place = places[column] - 1
                if place < first:
                    place, places[column] = used, used + 1
                    indices[place], entries[place] = column, 0.0
                    used += 1
                entries[place] += weight * entry
                if len(errors):
                    error = 0.0 if is_column else errors[at]
                    error = (abs(weight) + radius) * error + radius * abs(entry)
                    error += UNIT * (abs(weight * entry) + abs(entries[place])) + TINY
                    errors[place] = (errors[place] + error) * (1 + 16 * UNIT)
        ends[slot + 1] = used
        if used - first > longest and slot < len(kinds) and columns[slot] != _WHOLE:
            columns[slot] = width
            width += 1
    return int(width)


@entry
def _refresh(graph: Any, weights: Any, plan: Any, rows: Any) -> None:
    """The sums of `_compose` that vary, into the pattern that it left."""
    uses, columns, places = plan
    ends, indices, entries = rows
    for slot in range(len(uses)):
        if uses[slot] != _VARYING:
            continue
        for at in range(ends[slot], ends[slot + 1]):
            places[indices[at]], entries[at] = at, 0.0
        first, last = _edges(graph, slot)
        for edge in range(first, last):
            source, weight = _source(graph, slot, edge), _weight(weights, edge)
            if columns[source] >= 0:
                entries[places[columns[source]]] += weight
            else:
                for at in range(ends[source], ends[np.intp(source) + 1]):
                    entries[places[indices[at]]] += weight * entries[at]
