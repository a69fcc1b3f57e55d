"""Norms of affine rows that add straight into f, as second-order cones with their own duals.

The primal (t, u) has t above |u|, and u should equal the rows. The dual is (a, -a s), for the
norm's constant adjoint a and its slope s. Steps use Nesterov and Todd's scaling W. Each column of
an array is one cone.
"""

from typing import Any, NamedTuple

import numpy as np

from nacc.ir.node import Array
from nacc.solvers.newton.curvature import TIP, Curvature
from nacc.tape.table import Family, Mask


class ConeStep(NamedTuple):
    primal: Array
    dual: Array


class Cones(Curvature):
    """Its Hessian is a multiple of the identity, less a term along each slot's own row."""

    def __init__(self, family: Family, zero: int, costs: Array) -> None:
        super().__init__(family, zero)
        self._add_own_rows(zero)
        self._shape = family.edges.shape
        self.primal, self.dual = np.zeros((2, 1 + self._shape[1], len(costs)))
        self.dual[0] = costs
        self.axes: Array = np.zeros(self._shape)  # The slopes of the own rows.

    @property
    def slopes(self) -> Any:
        return (self.dual[1:] / -self.dual[0]).T

    def differentiate(self, values: Array, weights: Array) -> None:
        self._rows = values[self.family.operands.T]
        weights[self.family.edges] = self.slopes

    def start(self, barrier: float, slopes: Array | None) -> None:
        """On the central path, or with these slopes, which must be inside the unit ball."""
        half = barrier / (2 * self.dual[0])
        heights = half + np.sqrt(half * half + _dot(self._rows, self._rows))
        self.primal[0], self.primal[1:] = heights, self._rows
        self.dual[1:] = -self.dual[0] * (self._rows / heights if slopes is None else slopes.T)

    def is_tip(self, barrier: float) -> Mask:
        return np.asarray(self.primal[0] * self.dual[0] < TIP * barrier)

    def linearise(self, slackness: Array) -> None:
        """Sets W^2 = gain (2 w w' - J), where J is the reflection that `_reflected` makes."""
        primal_size, dual_size = _size(self.primal), _size(self.dual)
        self._units = self.primal / primal_size, self.dual / dual_size
        self._sizes, self._gain = (primal_size, dual_size), primal_size / dual_size
        primal, dual = self._units
        self._w = (primal + _reflected(dual)) / np.sqrt(2 + 2 * _dot(primal, dual))
        self._slackness, self.axes = slackness, self._w[1:].T
        # How far the rows give for a unit of the dual: across w, and along it.
        self._across = self._gain + slackness
        self._along = self._across + 2 * self._gain * _dot(self._w[1:], self._w[1:])

    def weights(self, values: Array, slopes: Array, adjoints: Array) -> Any:
        own = -2 * self._gain / (self._across * self._along)
        return np.concatenate((np.repeat(1 / self._across, self._shape[1]), own))

    def convex_part(self, weights: Array, adjoints: Array) -> Any:
        return weights

    def lags(self, barrier: float, prediction: ConeStep | None, trust: float) -> Array:
        """The primal step, were the dual to stay."""
        lags: Array = _reflected(self._units[1]) * (barrier / self._sizes[1]) - self.primal
        if prediction:
            w, root = self._w, np.sqrt(self._gain)
            scaled = root * _boosted(w, self.dual)
            error = _product(
                _boosted(_reflected(w), prediction.primal), _boosted(w, prediction.dual)
            )
            determinant = self._sizes[0] * self._sizes[1]
            lags -= trust * root * _boosted(w, _quotient(error, scaled, determinant))
        return lags

    def forces(self, lags: Array) -> Any:
        """Those on the operands' rows, as `Slacks` finds them for its own."""
        return self._dual_step(self._residuals - lags[1:])[0].T.ravel()

    def step(self, lags: Array, changes: Array) -> ConeStep:
        """`changes` are those of the rows under Newton's step."""
        moves = changes[: self._rows.size].reshape(self._shape).T + self._residuals
        primal, dual = np.zeros((2, *lags.shape))
        dual[1:], along = self._dual_step(lags[1:] - moves)
        primal[0] = lags[0] - 2 * self._gain * self._w[0] * along
        primal[1:] = moves + self._slackness * dual[1:]
        return ConeStep(primal, dual)

    def falls(self, step: ConeStep) -> tuple[float, float]:
        """The inverses of the longest steps that stay inside."""
        parts = zip(self._units, self._sizes, step, strict=True)
        moves = (_boosted(_reflected(unit), each / size) for unit, size, each in parts)
        primal, dual = (float((np.sqrt(_dot(z[1:], z[1:])) - z[0]).max()) for z in moves)
        return primal, dual

    def advance(self, step: ConeStep, primal: float, dual: float) -> None:
        self.primal += primal * step.primal
        self.dual += dual * step.dual

    @property
    def _residuals(self) -> Any:
        return self._rows - self.primal[1:]

    def _dual_step(self, gaps: Array) -> tuple[Array, Array]:
        """The one that closes these gaps, and its product with w, which would cancel."""
        along = _dot(self._w[1:], gaps) / self._along
        return (gaps - 2 * self._gain * along * self._w[1:]) / self._across, along


def _dot(left: Array, right: Array) -> Any:
    return np.einsum("ij,ij->j", left, right)


def _reflected(z: Array) -> Array:
    reflected = -z
    reflected[0] = z[0]
    return reflected


def _size(z: Array) -> Any:
    length = np.sqrt(_dot(z[1:], z[1:]))
    return np.sqrt(z[0] - length) * np.sqrt(z[0] + length)


def _boosted(w: Array, z: Array) -> Array:
    """The hyperbolic rotation of z that takes (1, 0) to w."""
    boosted, inner = np.empty(z.shape), _dot(w[1:], z[1:])
    boosted[0] = w[0] * z[0] + inner
    boosted[1:] = z[1:] + (z[0] + inner / (1 + w[0])) * w[1:]
    return boosted


def _product(left: Array, right: Array) -> Any:
    """Jordan's, which stands in for that of a slack and its dual."""
    product = left[0] * right + right[0] * left
    product[0] = _dot(left, right)
    return product


def _quotient(top: Array, bottom: Array, determinant: Array) -> Any:
    """The z whose `_product` with `bottom` is `top`."""
    first = (bottom[0] * top[0] - _dot(bottom[1:], top[1:])) / determinant
    quotient = (top - first * bottom) / bottom[0]
    quotient[0] = first
    return quotient
