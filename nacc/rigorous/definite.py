"""Proofs about the singular values of float matrices, which trust no factorisation."""

import math

import numpy as np

from nacc.ir.node import Array
from nacc.rigorous.rounding import UNIT, deflate, inflate, norm_up, relative_error


def factor_below(matrix: Array, error: float) -> tuple[Array, float] | None:
    """A triangular F and an m > 0 such that I - Q'Q - F F' - m I is positive semidefinite.

    That holds for every Q within `error` of `matrix` in the Frobenius norm. F is only a guess:
    the proof is the bound on its residual.
    """
    rows, columns = matrix.shape
    size = norm_up(matrix)
    doubt = inflate(
        relative_error(rows + 4) * (size * size + columns) + error * (2 * size + error), 8
    )
    shift = 2 * (doubt + 2 * columns * (columns + 4) * UNIT)
    if not shift < 1:
        return None
    shifted = -(matrix.T @ matrix)
    shifted[np.diag_indices(columns)] += 1 - shift
    try:
        factor = np.asarray(np.linalg.cholesky(shifted), dtype=np.float64)
    except np.linalg.LinAlgError:
        return None
    rounding = relative_error(columns) * norm_up(factor) ** 2
    lost = inflate(norm_up(shifted - factor @ factor.T) + rounding + doubt, 6)
    return (factor, float(deflate(shift - lost))) if lost < 0.99 * shift else None


def spectral_norm(matrix: Array) -> float:
    """At least the largest singular value, or infinity if the proof fails."""
    top = np.abs(matrix).max()
    if not 1e-290 < top < 1e290:
        return math.inf
    tall = matrix if len(matrix) >= matrix.shape[1] else matrix.T
    unit = tall / top
    guess = top * math.sqrt(np.linalg.eigvalsh(unit.T @ unit)[-1]) * (1 + 1e-6)
    scaled = tall / guess
    return guess if factor_below(scaled, inflate(2 * UNIT * norm_up(scaled))) else math.inf


def spectral_norms(matrices: Array) -> Array:
    """At least the spectral norm of each matrix on the last two axes, looser but quick for many.

    It is the Schatten norm of order 32, from powers of the Gram matrix G. With E for the error
    of a product, |G|^2 <= |fl(G G)| + |E|, in spectral norms that Frobenius norms bound.
    """
    if matrices.shape[-2] > matrices.shape[-1]:
        matrices = np.swapaxes(matrices, -1, -2)
    steps = []
    for _ in range(4):
        # Scaling by a power of 2 is exact, but for underflows that the error terms dwarf.
        scale = np.ldexp(1.0, np.frexp(norm_up(matrices, (-2, -1)))[1])
        matrices = matrices / scale[..., None, None]
        steps.append((scale, 2 * relative_error(matrices.shape[-1] + 2)))
        matrices = matrices @ np.swapaxes(matrices, -1, -2)
    bound = norm_up(matrices, (-2, -1))
    for scale, error in reversed(steps):
        bound = inflate(scale * np.sqrt(bound + error), 3)
    return np.where(bound >= 0, bound, np.inf)
