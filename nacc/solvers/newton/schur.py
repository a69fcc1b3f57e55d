"""Solves [diag(h), E'; E, -diag(d)] through its Schur complement, d + E E' / h.

That serves where the rows of E are few and dense, and where any factor would be too large.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from nacc.ir.node import Array

# Conjugate gradients stop after this many products, or at this share of the first residual.
MOST_PRODUCTS, _TOLERANCE = 400, 1e-7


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

    def solve(self, right: Array) -> Array:
        forces, gaps = np.split(right, [self._width])
        multipliers = self._solve(self.rows @ (forces / self.pivots) - gaps)
        return np.append((forces - multipliers @ self.rows) / self.pivots, multipliers)

    @abstractmethod
    def _prepare(self) -> bool:
        """Readies the complement of the present rows and pivots. False if it is singular."""

    @abstractmethod
    def _solve(self, right: Array) -> Any:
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

    def _solve(self, right: Array) -> Any:
        return linalg.cho_solve(self._factor, right, check_finite=False)


class IterativeSchur(Schur):
    """Conjugate gradients. What they leave is an error in E's equations, which later steps mend."""

    def _prepare(self) -> bool:
        rows = self.rows
        scaled = sparse.csr_array(
            (rows.data * self.pivots[rows.indices] ** -0.5, rows.indices, rows.indptr), rows.shape
        )
        transposed, shape = scaled.T, (rows.shape[0],) * 2
        self._complement = LinearOperator(
            shape, lambda z: scaled @ (transposed @ z) - self.corner * z, dtype=float
        )
        self._scales = (
            np.add.reduceat(np.square(scaled.data), rows.indptr[:-1]) - self.corner
        ) ** -0.5
        return True

    def _solve(self, right: Array) -> Any:
        scales = self._scales
        balanced = LinearOperator(
            self._complement.shape,
            lambda z: scales * self._complement.matvec(scales * z),
            dtype=float,
        )
        return scales * cg(balanced, scales * right, rtol=_TOLERANCE, maxiter=MOST_PRODUCTS)[0]
