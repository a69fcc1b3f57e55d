"""Newton's equations, [H + diag(shifts), E'; E, -diag(slackness)], dense or sparse.

H is a weighted sum of products of the Jacobian's rows, and E holds the equalities and the equations
of the slots that the Jacobian keeps. Everything runs on one thread, so the bits never vary.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from nacc.backend.jit import entry
from nacc.ir.node import Array
from nacc.rigorous.sparse import MOST_WORK, factor_work
from nacc.solvers.newton.model import Model
from nacc.solvers.newton.schur import MOST_PRODUCTS, DenseSchur, IterativeSchur

# Dense algebra does this many operations in the time of one sparse one.
DENSE_GAIN = 30
# Shares of the diagonal that keep a pivot from being lost to rounding.
_ROUNDING = 4e-15
# Beyond this condition number the dense columns are made orthogonal, and beyond this they are null.
_ILL_CONDITIONED, _SINGULAR = 1e3, 1e14
_MOST_REFINEMENTS, _REFINED = 4, 1e-13


class DenseSystem:
    """Where the rows never change, it works in a basis in which they are orthonormal."""

    def __init__(self, model: Model, rows: Any) -> None:
        self.model, self.basis = model, None
        self.rows: Any = rows.toarray()
        self._is_paired = not np.array_equal(model.left, model.right)
        self._at = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr)), rows.indices

    def orthogonalise(self, row_sizes: Array, column_sizes: Array) -> Array:
        """Gives the sizes of the new unknowns. Squaring would lose an ill-conditioned fit."""
        count, width = self.rows.shape
        if self.basis is not None:
            return np.ones(width)
        if count < width or self.model.condensed < self.model.count:
            return column_sizes
        scaled = self.rows * column_sizes / row_sizes[:, None]
        squares = np.linalg.eigvalsh(scaled.T @ scaled)
        if squares[0] * _ILL_CONDITIONED**2 > squares[-1]:
            return column_sizes
        _, gains, directions = np.linalg.svd(np.linalg.qr(scaled, mode="r"))
        kept = gains * _SINGULAR > gains[0]
        self.basis = column_sizes[:, None] * directions[kept].T * (gains[0] / gains[kept])
        self.rows = self.rows @ self.basis
        return np.ones(kept.sum())

    def update(self, jacobian: Any) -> None:
        self.rows[self._at] = jacobian.entries

    def assemble(self, weights: Array) -> None:
        model, rows = self.model, self.rows
        if len(model.left) == len(rows) and not self._is_paired:
            self._hessian = rows.T @ (weights[:, None] * rows)
        else:
            self._hessian = rows[model.left].T @ (weights[:, None] * rows[model.right])

    def factor(self, shifts: Array, slackness: Array) -> bool:
        """Whether the curvature along the equalities is positive."""
        width, equalities = len(shifts), self.rows[self.model.condensed : self.model.count]
        matrix = np.zeros((width + len(slackness),) * 2)
        matrix[:width, :width], matrix[width:, :width] = self._hessian, equalities
        diagonal = matrix.reshape(-1)[:: len(matrix) + 1]
        diagonal[:width] += shifts + _ROUNDING * np.abs(diagonal[:width])
        diagonal[width:] = -slackness
        scales = np.abs(diagonal[:width]) ** -0.5
        if not len(slackness):
            self._scales = scales
            self._factor, failure = lapack.dpotrf(
                matrix * scales * scales[:, None], lower=1, clean=0
            )
            self._pivots = None
            return not failure
        lengths = np.square(equalities * scales).sum(1)
        diagonal[width:] -= _ROUNDING * lengths
        self._scales = scales = np.append(scales, (lengths + slackness) ** -0.5)
        scaled = matrix * scales * scales[:, None]
        self._factor, self._pivots, failure = lapack.dsytrf(scaled, lower=1, lwork=64 * len(matrix))
        # Each 2 x 2 pivot has one eigenvalue of either sign.
        is_single = self._pivots > 0
        negatives = (np.diag(self._factor)[is_single] < 0).sum() + (~is_single).sum() // 2
        return not failure and negatives == len(slackness)

    def solve(self, forces: Array, gaps: Array, gradient: Array) -> tuple[Array, Array, Array]:
        """The step in the unknowns, in the rows, and in the equalities' multipliers."""
        gradient = gradient if self.basis is None else gradient @ self.basis
        right = self._scales * -np.append(gradient + forces @ self.rows[: len(forces)], gaps)
        if self._pivots is None:
            solution = lapack.dpotrs(self._factor, right, lower=1)[0] * self._scales
        else:
            solution = lapack.dsytrs(self._factor, self._pivots, right, lower=1)[0] * self._scales
        step = solution[: len(gradient)]
        moves = step if self.basis is None else self.basis @ step
        return moves, self.rows @ step, solution[len(gradient) :]


class SparseSystem:
    """The matrix is made quasidefinite, so that any order of pivots serves, and then refined."""

    def __init__(self, model: Model, rows: Any, equations: Any) -> None:
        self.model, self.rows, self._equations = model, rows, equations
        self.width = width = rows.shape[1]
        pattern = _pattern(rows)
        hessian = sparse.triu(
            pattern[model.left].T @ pattern[model.right] + sparse.eye_array(width)
        )
        hessian = hessian.tocsc()
        hessian.sort_indices()
        self._columns = hessian.indptr.astype(np.intp), hessian.indices.astype(np.intp)
        self._hessian = np.zeros(hessian.nnz)
        self._equalities = slice(*rows.indptr[[model.condensed, model.count]])
        border = sparse.vstack([pattern[model.condensed : model.count], _pattern(equations)], "csr")
        count = border.shape[0]
        border.data = hessian.nnz + np.arange(1.0, border.nnz + 1)
        hessian.data = np.arange(1.0, hessian.nnz + 1)
        corner = sparse.diags_array(np.ones(count), shape=(count, count))
        self.matrix = sparse.csc_matrix(sparse.block_array([[hessian, border.T], [None, corner]]))
        self.matrix.sort_indices()
        self._order, self._diagonal = (
            self.matrix.data.astype(np.intp) - 1,
            self.matrix.indptr[1:] - 1,
        )
        self._solver: Any = None
        self.scales = np.ones(self.matrix.shape[0])  # Those of the residuals, in refinement.
        self.work = factor_work(self.matrix)
        if model.signs.is_convex and count and hessian.nnz == width:
            dense_work = count**2 * width / DENSE_GAIN
            if border.nnz > count * width / 8 and dense_work < min(self.work / 4, MOST_WORK / 20):
                self._solver, self.work = DenseSchur(self.matrix, width), dense_work
            elif self.work > MOST_WORK:
                self._solver = IterativeSchur(self.matrix, width)
                self.work = 4.0 * MOST_PRODUCTS * border.nnz

    def update(self, jacobian: Any) -> None:
        self.rows.data[:] = jacobian.entries
        self._equations = jacobian.equations() if jacobian.kept.size else self._equations

    def assemble(self, weights: Array) -> None:
        rows, model = self.rows, self.model
        self._hessian[:] = 0.0
        _add_products(
            (rows.indptr, rows.indices, rows.data),
            (model.left, model.right, weights),
            (*self._columns, self._hessian),
        )
        entries = np.concatenate([self._hessian, rows.data[self._equalities], self._equations.data])
        self.matrix.data[:] = entries[self._order]
        self._own = self.matrix.data[self._diagonal[: self.width]]

    def factor(self, shifts: Array, slackness: Array, guards: Array) -> bool:
        """`guards` are added for the factor alone, and refinement takes them out again."""
        import qdldl

        kept = np.zeros(self._equations.shape[0])
        self._wanted = np.concatenate([self._own + shifts, -slackness, kept])
        self._guards = guards * (not isinstance(self._solver, IterativeSchur))
        self._guards[: self.width] += _ROUNDING * np.abs(self._own)
        self.matrix.data[self._diagonal] = self._wanted + self._guards
        try:
            if self._solver is None:
                self._solver = qdldl.Solver(self.matrix, upper=True)
            else:
                self._solver.update(self.matrix, upper=True)
        except RuntimeError:
            return False
        if self.model.signs.is_convex:
            return True
        return bool((self._solver.factors()[1] > 0).sum() == self.width)

    def solve(self, forces: Array, gaps: Array, gradient: Array) -> tuple[Array, Array, Array]:
        right = np.zeros(len(self._wanted))
        right[: self.width] = self.rows.T @ np.pad(forces, (0, self.rows.shape[0] - len(forces)))
        right[: len(gradient)] += gradient
        right[self.width : self.width + len(gaps)] = gaps
        is_guarded = len(right) > self.width and not isinstance(self._solver, IterativeSchur)
        solution = self._refined(-right) if is_guarded else self._solver.solve(-right)
        changes = self.rows @ solution[: self.width]
        return solution[: len(gradient)], changes, solution[self.width :][: len(gaps)]

    def _refined(self, right: Array) -> Array:
        matrix, scales = self.matrix, self.scales
        doubled = self._wanted + 2 * self._guards
        solution, best, least = self._solver.solve(right), None, np.inf
        for _ in range(_MOST_REFINEMENTS):
            residual = right - matrix @ solution - matrix.T @ solution + doubled * solution
            size = np.abs(residual * scales).max()
            if not size < least / 2:
                return solution if best is None or size < least else best  # type: ignore[no-any-return]
            best, least = solution, size
            if size <= _REFINED * np.abs(right * scales).max():
                break
            solution = solution + self._solver.solve(residual)
        return solution  # type: ignore[no-any-return]


def _pattern(matrix: Any) -> Any:
    return sparse.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)


@entry
def _add_products(rows: Any, terms: Any, upper: Any) -> None:
    """Adds weight * row[left]' row[right] to the upper triangle, whose columns are sorted."""
    starts, columns, entries = rows
    lefts, rights, weights = terms
    tops, places, totals = upper
    for term in range(len(weights)):
        left, right = lefts[term], rights[term]
        for b in range(starts[right], starts[right + 1]):
            column, scaled = columns[b], weights[term] * entries[b]
            for a in range(starts[left], starts[left + 1]):
                if columns[a] <= column:
                    low, high = tops[column], tops[column + 1] - 1
                    while low < high:
                        middle = (low + high) // 2
                        if places[middle] < columns[a]:
                            low = middle + 1
                        else:
                            high = middle
                    totals[low] += entries[a] * scaled
