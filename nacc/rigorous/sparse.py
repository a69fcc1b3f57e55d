"""Proofs that a sparse symmetric matrix is positive definite, or a tall one has full rank."""

import math
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from nacc.factoring.ldl import MOST_WORK, plan, with_diagonal
from nacc.ir.node import Array
from nacc.rigorous.intervals import Interval, centred
from nacc.rigorous.rounding import deflate, inflate, norm_up, relative_error

_FIRST_ALLOWANCE = 1e-13


def gram(left: Any, left_error: Any, right: Any, right_error: Any) -> tuple[Any, Array]:
    """The symmetric part of left' right, and at least the sums of its rows' errors."""
    product = (left.T @ right).tocsc()
    terms = max(int(np.bincount(each.indices).max(initial=0)) for each in (left, right)) + 4
    ones, sums = np.ones(left.shape[1]), 0.0
    sides = (abs(left), left_error), (abs(right), right_error)
    for (a, a_error), (b, b_error) in (sides, sides[::-1]):
        size, error = b @ ones, b_error @ ones
        sums += a.T @ (relative_error(terms) * size + error) + a_error.T @ (size + error)
    return (product + product.T) / 2, inflate(sums / 2, terms + len(ones) + 8)


def exceeds(matrix: Any, doubt: Array, shifts: Any) -> bool:
    """Whether matrix - diag(shifts) is positive definite, under any error with row sums in `doubt`.

    The diagonal should be near 1. A computed L D L' is within gamma |L| D |L'| of its matrix, where
    gamma counts the roundings in the longest row (Higham, Theorem 10.3).
    """
    if not (np.isfinite(matrix.data).all() and np.isfinite(doubt).all()):
        return False
    shifted = with_diagonal(matrix)
    solver, allowance = plan(shifted), _FIRST_ALLOWANCE
    if solver.work > MOST_WORK:
        return False
    for _ in range(2):
        diagonal = matrix.diagonal() - shifts - doubt - allowance
        shifted.data[shifted.indptr[1:] - 1] = diagonal
        if not ((diagonal > 0).all() and solver.factor(shifted)):
            return False
        if not ((pivots := solver.pivots()) > 0).all():
            return False
        factor = abs(solver.lower())
        spread = pivots * (1 + factor.T @ np.ones(len(pivots)))
        terms = int(np.bincount(factor.indices).max(initial=0)) + 4
        lost = relative_error(terms) * (spread + factor @ spread).max()
        size = (np.abs(matrix.diagonal()) + np.abs(shifts) + doubt).max() + allowance
        lost = inflate(lost + relative_error(3) * size, 2 * len(pivots) + 8)
        if lost <= allowance:
            return True
        allowance = 2 * lost
    return False


def unit_scales(sizes: Array) -> Any:
    """Powers of two that bring the sizes near 1, and so scale with no rounding."""
    return np.ldexp(1.0, -np.clip(np.frexp(sizes)[1], -500, 500))


def least_solution(rows: Array, errors: Array, target: Interval) -> float:
    """At least the norm of the shortest z with M' z = t, for any M and t within the bounds.

    Any T will do for the proof, which shows that the columns of M T are nearly orthonormal.
    """
    count, width = rows.shape
    if count < width or not np.isfinite(rows).all():
        return math.inf
    triangle = np.linalg.qr(rows, mode="r")
    if not np.diag(triangle).all():
        return math.inf
    inverse = solve_triangular(triangle, np.eye(width), check_finite=False)
    basis, sizes = rows @ inverse, np.abs(inverse)
    blur = inflate((errors + relative_error(width) * np.abs(rows)) @ sizes, width + 4)
    defect = norm_up(basis.T @ basis - np.eye(width))
    defect = inflate(defect + relative_error(count + 2) * norm_up(basis) ** 2, 6)
    smallest = deflate(1 - inflate(defect + norm_up(blur), 2))
    middle, radius = centred(target)
    doubt = inflate((radius + relative_error(width) * np.abs(middle)) @ sizes, width + 4)
    length = inflate(norm_up(np.abs(middle @ inverse) + doubt), 2)
    return float(inflate(length / smallest)) if smallest > 0 else math.inf
