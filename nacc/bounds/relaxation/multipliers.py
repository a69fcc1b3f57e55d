"""Chooses the multipliers of the matrix bound. Nothing here needs to be exact.

With the rows q_i of `constraints`, and e_i the matching last coordinates, multipliers t give
N = diag(1, t) - sum t_i q_i q_i'. The aim is the least g' N^-1 g, which is convex in t.
"""

import math

import numpy as np
from scipy.linalg import lapack

from nacc.bounds.allowance import FLOPS_AN_OPERATION, Allowance
from nacc.bounds.relaxation.network import Indices
from nacc.ir.node import Array

_MOST_STEPS = 150
# The barrier's weight falls by this factor whenever a step ends near the central path.
_BARRIER_FALL = 6.0


def first_multipliers(constraints: Array, levels: Indices, budget: Allowance) -> Array:
    """Level by level, half the largest multiplier that keeps N positive definite."""
    count, columns = constraints.shape
    inverse, multipliers = np.eye(columns), np.ones(count)
    try:
        for level in np.unique(levels):
            first, last = np.searchsorted(levels, [level, level + 1])
            known = columns - count + first
            rows = constraints[first:last, :known]
            reach = rows @ inverse[:known, :known]
            gram = reach @ rows.T
            lengths = np.sqrt(np.maximum(np.diagonal(gram), 1e-30))
            top = max(np.linalg.eigvalsh(gram / lengths / lengths[:, None])[-1], 1.0)
            scales = 2 * top * lengths**2
            inverse[:known, :known] += reach.T @ np.linalg.solve(np.diag(scales) - gram, reach)
            np.fill_diagonal(inverse[known : known + len(rows), known:], scales)
            multipliers[first:last] = 1 / scales
            budget.spend(6 * len(rows) * columns**2 / FLOPS_AN_OPERATION)
    except np.linalg.LinAlgError:
        return np.full(count, np.nan)
    return multipliers


def tuned_multipliers(constraints: Array, output: Array, start: Array, budget: Allowance) -> Array:
    """Newton's method on weight * g' N^-1 g - log det N, as the weight grows."""
    problem = _Barrier(constraints, output)
    multipliers, state = start, problem.at(start)
    if state is None:
        return start
    best, least = start, state[1]
    weight = problem.size / least
    for _ in range(_MOST_STEPS):
        if budget.is_spent:
            break
        budget.spend(8 * problem.size**3 / FLOPS_AN_OPERATION + 40 * problem.size**2 + 200_000)
        moved = problem.step(multipliers, state, weight)
        if moved is None:
            break
        multipliers, state, decrement = moved
        if state[1] < least:
            best, least = multipliers, state[1]
        if decrement < 0.05 * problem.size:
            # On the central path, the optimum is within size / weight.
            if problem.size / weight < 5e-3 * least:
                break
            weight = _BARRIER_FALL * max(weight, problem.size / least / _BARRIER_FALL)
    return best


# The Cholesky factor of N, g' N^-1 g, and log det N.
_State = tuple[Array, float, float]


class _Barrier:
    def __init__(self, constraints: Array, output: Array) -> None:
        rows = np.vstack([constraints, output / np.abs(output).max()])
        inputs = rows.shape[1] - len(constraints)
        # Only the span of the rows matters among the inputs, and it is often far smaller.
        levels, axes = np.linalg.eigh(np.nan_to_num(rows[:, :inputs].T @ rows[:, :inputs]))
        spanned = rows[:, :inputs] @ axes[:, levels >= 1e-13 * levels[-1]]
        rows = np.hstack([spanned, rows[:, inputs:]])
        self.constraints, self.output = rows[:-1], rows[-1]
        self.inputs, self.size = spanned.shape[1], rows.shape[1]

    def at(self, multipliers: Array) -> _State | None:
        """None unless N is positive definite."""
        weighted = np.sqrt(multipliers)[:, None] * self.constraints
        diagonal = np.concatenate([np.ones(self.inputs), multipliers])
        factor, failed = lapack.dpotrf(np.diag(diagonal) - weighted.T @ weighted, lower=True)
        if failed:
            return None
        value = self.output @ lapack.dpotrs(factor, self.output, lower=True)[0]
        volume = 2 * np.log(np.diagonal(factor)).sum()
        return (factor, value, volume) if 0 < value < math.inf else None

    def step(
        self, multipliers: Array, state: _State, weight: float
    ) -> tuple[Array, _State, float] | None:
        """The next multipliers, their state, and the Newton decrement."""
        gradient, hessian = self._derivatives(state[0], weight)
        gradient, hessian = gradient * multipliers, hessian * multipliers * multipliers[:, None]
        _, direction, failed = lapack.dposv(hessian + 1e-9 * np.eye(len(hessian)), -gradient)
        decrement = -gradient @ direction
        if failed or not decrement >= 0:
            return None
        length = min(1.0, 0.9 / max(-direction.min(), 0.1))
        for _ in range(20):
            trial = multipliers * (1 + length * direction)
            if new := self.at(trial):
                change = weight * (new[1] - state[1]) - (new[2] - state[2])
                if change <= -0.1 * length * decrement:
                    return trial, new, decrement
            length /= 2
        return None

    def _derivatives(self, factor: Array, weight: float) -> tuple[Array, Array]:
        half = np.tril(lapack.dpotri(factor, lower=True)[0])
        inverse = half + np.tril(half, -1).T
        worst = inverse @ self.output
        e, q = worst[self.inputs :], self.constraints @ worst
        reach = self.constraints @ inverse
        ee, qe = inverse[self.inputs :, self.inputs :], reach[:, self.inputs :]
        qq = reach @ self.constraints.T

        def paired(block: Array, left: Array, right: Array) -> Array:
            return block * (block + np.outer(2 * weight * left, right))

        mixed = paired(qe, q, e)
        gradient = weight * (q * q - e * e) + np.diagonal(qq) - np.diagonal(ee)
        return gradient, paired(ee, e, e) + paired(qq, q, q) - mixed - mixed.T
