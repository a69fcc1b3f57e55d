"""Solves [diag(h), E'; E, -diag(d)] through its Schur complement, d + E E' / h.

That serves where the rows of E are few and dense, and where any factor would be too large.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from nacc.backend.jit import entry
from nacc.ir.node import Array

# Conjugate gradients stop after this many products, or at this share of the right side: for a step,
# and for a prediction, which the step then starts from.
MOST_PRODUCTS, _TOLERANCE, _ROUGH_TOLERANCE = 400, 1e-6, 1e-2


class Schur(ABC):
    """`matrix` is the upper triangle, by columns that end on the diagonal. `width` hold h."""

    def __init__(self, matrix: Any, width: int, work: float) -> None:
        self.work = work
        self._width, self._diagonal = width, matrix.indptr[1:] - 1
        self._border = np.ones(matrix.nnz, bool)
        self._border[self._diagonal] = False
        ends = matrix.indptr[width:] - np.arange(width, matrix.shape[0] + 1)
        parts = matrix.data[self._border], matrix.indices[self._border], ends
        self.rows = sparse.csr_array(parts, (matrix.shape[0] - width, width))

    def factor(self, upper: Any) -> bool:
        self.rows.data[:] = upper.data[self._border]
        self.pivots, self.corner = np.split(upper.data[self._diagonal], [self._width])
        return bool((self.pivots > 0).all()) and self._prepare()

    def solve(self, right: Array, *, is_rough: bool = False) -> Array:
        forces, gaps = np.split(right, [self._width])
        multipliers = self._solve(
            self.rows @ (forces / self.pivots) - gaps, _ROUGH_TOLERANCE if is_rough else _TOLERANCE
        )
        return np.append((forces - multipliers @ self.rows) / self.pivots, multipliers)

    @abstractmethod
    def _prepare(self) -> bool:
        """Readies the complement of the present rows and pivots. False if it is singular."""

    @abstractmethod
    def _solve(self, right: Array, tolerance: float) -> Any:
        """The multipliers that the complement maps to `right`."""


class DenseSchur(Schur):
    def _prepare(self) -> bool:
        scaled = self.rows.toarray() * self.pivots**-0.5
        complement = scaled @ scaled.T
        complement[np.diag_indices_from(complement)] *= 1 + 1e-14
        try:
            self._factor = linalg.cho_factor(complement - np.diag(self.corner), check_finite=False)
        except linalg.LinAlgError:
            return False
        return True

    def _solve(self, right: Array, tolerance: float) -> Any:
        return linalg.cho_solve(self._factor, right, check_finite=False)


class IterativeSchur(Schur):
    """Conjugate gradients. What they leave is an error in E's equations, which later steps mend."""

    def __init__(self, matrix: Any, width: int, work: float) -> None:
        super().__init__(matrix, width, work)
        rows = self.rows
        places = sparse.csr_array(
            (np.arange(rows.nnz), rows.indices, rows.indptr), rows.shape
        ).tocsc()
        # Columns of one length go together, so that the processor predicts where each ends.
        self._order = np.argsort(np.diff(places.indptr), kind="stable")
        places = places[:, self._order]
        self._places = places.data
        self._pattern = places.indptr.astype(np.uint32), places.indices.astype(np.uint32)

    def _prepare(self) -> bool:
        """The complement is scaled to a unit diagonal."""
        starts, rows = self._pattern
        entries = self.rows.data[self._places] * np.repeat(
            self.pivots[self._order] ** -0.5, np.diff(starts)
        )
        count = len(self.corner)
        self._scales = (np.bincount(rows, np.square(entries), count) - self.corner) ** -0.5
        entries *= self._scales[rows]
        diagonal = -self.corner * np.square(self._scales)

        def times(z: Array) -> Any:
            product = diagonal * z
            _add_gram_product(starts, rows, entries, z, product)
            return product

        self._complement, self._last = LinearOperator((count, count), times, dtype=float), None
        return True

    def _solve(self, right: Array, tolerance: float) -> Any:
        limits = {"rtol": tolerance, "maxiter": MOST_PRODUCTS}
        self._last = cg(self._complement, self._scales * right, self._last, **limits)[0]
        return self._scales * self._last


@entry
def _add_gram_product(starts: Any, rows: Any, entries: Any, z: Any, product: Any) -> None:
    """Adds E E' z, in one pass over the columns of E."""
    for column in range(len(starts) - 1):
        total = 0.0
        for at in range(starts[column], starts[column + 1]):
            total += entries[np.uint64(at)] * z[rows[np.uint64(at)]]
        for at in range(starts[column], starts[column + 1]):
            product[rows[np.uint64(at)]] += total * entries[np.uint64(at)]
