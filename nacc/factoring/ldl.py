"""Chooses how to factor a matrix: by QDLDL, or in dense fronts where the factor is heavy.

A matrix is given as its upper triangle, by columns, with every diagonal entry stored.
"""

from typing import Any, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from nacc.ir.node import Array

# The most `work` that a matrix may take to be factored.
MOST_WORK = 1e11
# Fronts repay their analysis from this work in the envelope, if that is this wide.
_HEAVY_WORK, _WIDE = 2e7, 30
# They do this many operations in the time of one of QDLDL's, or more.
_FRONTAL_GAIN = 4
# But each entry of an update that they pass on costs this many.
_UPDATE_COST = 2.5
# A mesh's factor may take this many times less than its envelope. Ordering a worse one is slow.
_ENVELOPE_EXCESS = 30
# Up to this work, finding an envelope takes longer than the factor.
_TRIVIAL_WORK = 3e5


class Solver(Protocol):
    """`work` is about the time of one factor, in operations of a sparse loop."""

    work: float

    def factor(self, upper: Any) -> bool:
        """Takes new values in the same pattern. False if a pivot is 0."""

    def solve(self, right: Array) -> Array: ...


class LDL(Solver, Protocol):
    def pivots(self) -> Array: ...

    def lower(self) -> Any:
        """L without its diagonal, by columns, in the order of the pivots."""


class Simplicial:
    """QDLDL, which orders the matrix as it first factors it."""

    def __init__(self, work: float) -> None:
        self.work = work
        self._solver: Any = None

    def factor(self, upper: Any) -> bool:
        import qdldl

        try:
            if self._solver is None:
                self._solver = qdldl.Solver(upper, upper=True)
            else:
                self._solver.update(upper, upper=True)
        except RuntimeError:
            return False
        return True

    def solve(self, right: Array) -> Any:
        return self._solver.solve(right)

    def pivots(self) -> Any:
        return self._solver.factors()[1]

    def lower(self) -> Any:
        return self._solver.factors()[0]


def plan(upper: Any, envelope: float | None = None) -> LDL:
    """Factors nothing yet. `envelope` is the matrix's `envelope_work`, if that is known."""
    work = envelope_work(upper) if envelope is None else envelope
    is_wide = work > _WIDE**2 * upper.shape[0]
    if not (is_wide and _HEAVY_WORK < work < _ENVELOPE_EXCESS * MOST_WORK):
        return Simplicial(work)
    from nacc.factoring.frontal import Multifrontal
    from nacc.factoring.symbolic import eliminate

    if not (tree := eliminate(upper)):
        return Simplicial(np.inf)
    works = np.square(tree.heights, dtype=float)
    # A run of nested columns passes on one update, which is as large as its last column's square.
    is_last = np.append(np.diff(tree.heights) != -1, True)
    if _UPDATE_COST * works[is_last].sum() > works.sum():
        return Simplicial(float(works.sum()))
    return Multifrontal(upper, tree, float(works.sum()) / _FRONTAL_GAIN)


def with_diagonal(matrix: Any) -> Any:
    """The strict upper triangle of a symmetric matrix, with each column ending on a diagonal 1."""
    size, ends = matrix.shape[0], matrix.indptr
    matrix.sort_indices()
    columns = np.repeat(np.arange(size), np.diff(ends))
    is_above = matrix.indices < columns
    ends = np.cumsum(np.bincount(columns[is_above], minlength=size))
    entries = np.insert(matrix.data[is_above].astype(float), ends, 1.0)
    rows = np.insert(matrix.indices[is_above], ends, np.arange(size))
    return sparse.csc_matrix(
        (entries, rows, np.append(0, ends + np.arange(1, size + 1))), matrix.shape
    )


def envelope_work(upper: Any) -> float:
    """About the most operations that factoring takes: those within a narrow envelope."""
    size = upper.shape[0]
    if size**3 / 3 < _TRIVIAL_WORK:
        return float(size**3 / 3)
    half = sparse.csr_array((np.ones(upper.nnz, bool), upper.indices, upper.indptr), upper.shape)
    pattern = half + half.T
    degrees = np.diff(pattern.indptr)
    works = []
    # The fullest rows go last, where each adds one entry to every column.
    for limit in {degrees.max(), min(degrees.max(), 8 * np.median(degrees) + 16)}:
        light = np.flatnonzero(degrees <= limit)
        rest = pattern if len(light) == size else pattern[light][:, light]
        position = np.empty(len(light), int)
        position[reverse_cuthill_mckee(rest, symmetric_mode=True)] = np.arange(len(light))
        band = position - np.minimum.reduceat(position[rest.indices], rest.indptr[:-1])
        heavy = size - len(light)
        works.append(float(np.square(band + float(heavy)).sum()) + heavy**3 / 3)
    return float(min(works))
