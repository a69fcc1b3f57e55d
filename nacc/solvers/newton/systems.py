"""Newton's equations, [H + diag(shifts), E'; E, -diag(slackness)], dense or sparse.

H is a weighted sum of products of the Jacobian's rows, and E holds the equalities and the equations
of the slots that the Jacobian keeps. Everything runs on one thread, so the bits never vary.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from nacc.backend.jit import entry
from nacc.factoring.ldl import MOST_WORK, Solver, envelope_work, plan, with_diagonal
from nacc.ir.node import Array
from nacc.solvers.newton.model import Model
from nacc.solvers.newton.schur import MOST_PRODUCTS, DenseSchur, IterativeSchur

# Dense algebra does this many operations in the time of one sparse one.
DENSE_GAIN = 30
# Shares of the diagonal that keep a pivot from being lost to rounding.
_ROUNDING = 4e-15
# Beyond this condition number the dense columns are made orthogonal, and beyond this they are null.
_ILL_CONDITIONED, _SINGULAR = 1e3, 1e14
# Refinement stops after this many rounds, or at this share of the right side.
_MOST_REFINEMENTS, _REFINED = 4, 1e-13
# The changes in the unknowns, in the rows, and in the equalities' multipliers.
Step = tuple[Array, Array, Array]


class DenseSystem:
    """Where the rows never change, it works in a basis in which they are orthonormal."""

    def __init__(self, model: Model, rows: Any) -> None:
        self.model, self.basis = model, None
        self.rows: Any = rows.toarray()
        # The first terms are the squares of the first rows, which need no gathering.
        own = np.arange(len(model.left))
        self._squares = int(np.append((model.left == own) & (model.right == own), False).argmin())
        self._at = np.repeat(np.arange(rows.shape[0]) * rows.shape[1], np.diff(rows.indptr))
        self._at += rows.indices

    def orthogonalise(self, row_sizes: Array, column_sizes: Array) -> Array:
        """Gives the sizes of the new unknowns. Squaring would lose an ill-conditioned fit."""
        count, width = self.rows.shape
        if self.basis is not None:
            return np.ones(width)
        if count < width or self.model.condensed < self.model.count:
            return column_sizes
        scaled = self.rows * column_sizes / row_sizes[:, None]
        squares = np.linalg.eigvalsh(scaled.T @ scaled)
        if squares[0] * _ILL_CONDITIONED**2 >= squares[-1]:  # As when all the rows are 0.
            return column_sizes
        _, gains, directions = np.linalg.svd(np.linalg.qr(scaled, mode="r"))
        kept = gains * _SINGULAR > gains[0]
        self.basis = column_sizes[:, None] * directions[kept].T * (gains[0] / gains[kept])
        self.rows = self.rows @ self.basis
        return np.ones(kept.sum())

    def update(self, jacobian: Any) -> None:
        varying = jacobian.varying_entries
        self.rows.reshape(-1)[self._at[varying]] = jacobian.entries[varying]

    def assemble(self, weights: Array) -> None:
        rows, count = self.rows, self._squares
        self._hessian = rows[:count].T @ (weights[:count, None] * rows[:count])
        if count < len(weights):
            left, right = self.model.left[count:], self.model.right[count:]
            self._hessian += rows[left].T @ (weights[count:, None] * rows[right])

    def factor(self, shifts: Array, slackness: Array, guards: Array) -> bool:
        """Whether the curvature along the equalities is positive.

        Pivoting needs no guards. They only keep a flat unknown from loosening its equalities.
        """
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
        curvatures = np.abs(diagonal[:width]) + guards[:width]
        diagonal[width:] -= _ROUNDING * (np.square(equalities) @ (1 / curvatures))
        self._scales = scales = np.concatenate((scales, (lengths + slackness) ** -0.5))
        scaled = matrix * scales * scales[:, None]
        self._factor, self._pivots, failure = lapack.dsytrf(scaled, lower=1, lwork=64 * len(matrix))
        # Each 2 x 2 pivot has one eigenvalue of either sign.
        singles = self._factor.diagonal()[self._pivots > 0]
        negatives = np.count_nonzero(singles < 0) + (len(matrix) - len(singles)) // 2
        return not failure and negatives == len(slackness)

    def solve(self, forces: Array, gaps: Array, gradient: Array, *, is_rough: bool = False) -> Step:
        """A rough step may be less accurate."""
        gradient = gradient if self.basis is None else gradient @ self.basis
        right = self._scales * -np.concatenate((gradient + forces @ self.rows[: len(forces)], gaps))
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
        hessian = with_diagonal(pattern[model.left].T @ pattern[model.right])
        self._equalities = slice(*rows.indptr[[model.condensed, model.count]])
        # Each row of E is a column of the upper triangle, which then ends on the diagonal.
        lengths = np.diff(rows.indptr[model.condensed : model.count + 1]), np.diff(equations.indptr)
        ends = np.cumsum(np.concatenate(lengths) + 1) + hessian.nnz
        size, starts = width + len(ends), np.append(hessian.indptr, ends)
        self._diagonal = starts[1:] - 1
        indices = np.empty(starts[-1], np.int32)
        self._border = np.setdiff1d(
            np.arange(hessian.nnz, starts[-1]), self._diagonal[width:], assume_unique=True
        )
        indices[: hessian.nnz], indices[self._diagonal] = hessian.indices, np.arange(size)
        indices[self._border] = np.append(rows.indices[self._equalities], equations.indices)
        self.matrix = sparse.csc_matrix((np.ones(len(indices)), indices, starts), (size, size))
        self._leading = _first_rows(rows, model.forced).T
        self._solver: Any = self._choose_solver(is_diagonal=hessian.nnz == width)
        self._is_iterative = isinstance(self._solver, IterativeSchur)
        self.work: float = self._solver.work
        self.scales = np.ones(size)  # Those of the residuals, in refinement.

    def _choose_solver(self, *, is_diagonal: bool) -> Solver:
        matrix, width, entries = self.matrix, self.width, len(self._border)
        count, envelope = matrix.shape[0] - width, envelope_work(matrix)
        has_complement = self.model.signs.is_convex and count and is_diagonal
        dense_work = count**2 * width / DENSE_GAIN
        is_full = entries > count * width / 8
        if has_complement and is_full and dense_work < min(envelope / 4, MOST_WORK / 20):
            return DenseSchur(matrix, width, dense_work)
        factored, iterative_work = plan(matrix, envelope), 4.0 * MOST_PRODUCTS * entries
        if has_complement and factored.work > MOST_WORK / 4:
            return IterativeSchur(matrix, width, iterative_work)
        return factored

    def update(self, jacobian: Any) -> None:
        self.rows.data[:] = jacobian.entries
        self._leading.data[:] = self.rows.data[: self._leading.nnz]
        if jacobian.kept.size:
            self._equations.data[:] = jacobian.equation_entries()

    def assemble(self, weights: Array) -> None:
        rows, model, matrix = self.rows, self.model, self.matrix
        matrix.data[: matrix.indptr[self.width]] = 0.0
        _add_products(_parts(rows), (model.left, model.right, weights), _parts(matrix))
        border = rows.data[self._equalities], self._equations.data
        matrix.data[self._border] = np.concatenate(border)
        self._own = matrix.data[self._diagonal[: self.width]]

    def factor(self, shifts: Array, slackness: Array, guards: Array) -> bool:
        """`guards` are added for the factor alone, and refinement takes them out again."""
        kept = np.zeros(self._equations.shape[0])
        self._wanted = np.concatenate([self._own + shifts, -slackness, kept])
        diagonal = self._wanted + guards * (not self._is_iterative)
        diagonal[: self.width] += _ROUNDING * np.abs(self._own)
        self.matrix.data[self._diagonal] = diagonal
        if not self._solver.factor(self.matrix):
            return False
        is_convex = self.model.signs.is_convex
        return is_convex or np.count_nonzero(self._solver.pivots() > 0) == self.width

    def solve(self, forces: Array, gaps: Array, gradient: Array, *, is_rough: bool = False) -> Step:
        right = np.zeros(len(self._wanted))
        right[: self.width] -= self._leading @ forces
        right[: len(gradient)] -= gradient
        right[self.width : self.width + len(gaps)] -= gaps
        if self._is_iterative:
            solution = self._solver.solve(right, is_rough=is_rough)
        elif len(right) > self.width and not is_rough:
            solution = self._refined(right)
        else:
            solution = self._solver.solve(right)
        changes = self.rows @ solution[: self.width]
        return solution[: len(gradient)], changes, solution[self.width :][: len(gaps)]

    def _refined(self, right: Array) -> Any:
        matrix, residual = self.matrix, np.empty(len(right))
        upper = *_parts(matrix), self._wanted
        solution = best = self._solver.solve(right)
        least, goal = np.inf, _REFINED * np.abs(right * self.scales).max()
        for _ in range(_MOST_REFINEMENTS):
            size = _residual(upper, solution, right, self.scales, residual)
            if size <= goal or not size < least / 2:
                return solution if size < least else best
            best, least = solution, size
            solution = solution + self._solver.solve(residual)
        return solution


def _parts(matrix: Any) -> tuple[Any, Any, Any]:
    """Compiled loops are quicker with unsigned indices, which cannot wrap around."""
    ends, indices = (each.view(f"u{each.itemsize}") for each in (matrix.indptr, matrix.indices))
    return ends, indices, matrix.data


def _first_rows(matrix: Any, count: int) -> Any:
    ends = matrix.indptr[: count + 1]
    parts = matrix.data[: ends[-1]], matrix.indices[: ends[-1]], ends
    return sparse.csr_array(parts, (count, matrix.shape[1]))


def _pattern(matrix: Any) -> Any:
    return sparse.csr_array(
        (np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape
    )


@entry
def _residual(upper: Any, x: Any, right: Any, scales: Any, residual: Any) -> float:
    """Sets `residual` to `right` less the symmetric matrix times x, and gives its scaled size."""
    starts, rows, entries, diagonal = upper
    for column in range(len(x)):
        total = right[column] - diagonal[column] * x[column]
        for at in range(np.uint64(starts[column]), np.uint64(starts[column + 1] - 1)):
            total -= entries[at] * x[rows[at]]
            residual[rows[at]] -= entries[at] * x[column]
        residual[column] = total
    size = 0.0
    for row in range(len(x)):
        size = np.maximum(size, abs(residual[row]) * scales[row])
    return size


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
                    low, high = np.intp(tops[column]), np.intp(tops[np.intp(column) + 1]) - 1
                    # No entry lies farther from the diagonal than it would in a full column.
                    low = max(low, high - (np.intp(column) - np.intp(columns[a])))
                    while low < high and places[low] != columns[a]:
                        middle = (low + high) // 2
                        if places[middle] < columns[a]:
                            low = middle + 1
                        else:
                            high = middle
                    totals[low] += entries[a] * scaled
