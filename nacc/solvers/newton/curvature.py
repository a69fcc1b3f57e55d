"""The slopes and second derivatives of the smooth families, as weights on products of rows."""

from typing import Any

import numpy as np

from nacc.ir.node import Array
from nacc.solvers.newton import smooth
from nacc.tape.curves import Curve
from nacc.tape.table import Family, Indices, Mask

# A norm's dual stays this share of its way inside the unit ball.
_INSIDE = 0.99
# A norm is at its tip if its height is within this many times what the barrier alone would give.
TIP = 1e3


class Curvature:
    """Adds the sum of weight * row[left] * row[right] to the Hessian. Rows are `plus - minus`."""

    def __init__(self, family: Family, zero: int) -> None:
        self.family = family
        self.plus: Indices = family.operands.ravel()
        self.minus = np.broadcast_to(zero, self.plus.shape)
        self.left: Indices = np.arange(len(self.plus))
        self.right = self.left
        self.elements = self.left // family.edges.shape[1]

    def differentiate(self, values: Array, weights: Array) -> None:
        """Sets the slopes of its edges, where the compiled sweep has not."""

    def weights(self, values: Array, slopes: Array, adjoints: Array) -> Any:
        return 2 * adjoints[self.family.slots]

    def convex_part(self, weights: Array, adjoints: Array) -> Any:
        """The weights of the elements that are convex, and 0 for the others."""
        return weights * (adjoints[self.family.slots] > 0)[self.elements]

    def _pair_all(self) -> None:
        width = self.family.edges.shape[1]
        rows = self.left.reshape(-1, width)
        self.left, self.right = np.repeat(rows, width, 1).ravel(), np.tile(rows, width).ravel()

    def _add_own_rows(self, zero: int) -> None:
        """A term of rank one along the gradient then costs a row, and not a dense block."""
        self.plus = np.append(self.plus, self.family.slots)
        self.elements = np.append(self.elements, np.arange(len(self.family.slots)))
        self.minus = np.full(len(self.plus), zero)
        self.left = self.right = np.arange(len(self.plus))


class Product(Curvature):
    def __init__(self, family: Family, zero: int) -> None:
        super().__init__(family, zero)
        self.right = self.left ^ 1

    def weights(self, values: Array, slopes: Array, adjoints: Array) -> Any:
        return np.repeat(adjoints[self.family.slots], 2)

    def convex_part(self, weights: Array, adjoints: Array) -> Any:
        return 0 * weights


class Smooth(Curvature):
    def __init__(self, family: Family, zero: int) -> None:
        super().__init__(family, zero)
        assert isinstance(family.rule, Curve)
        self.curve, self.code = family.rule, smooth.code(family.rule)
        self._pair_all()

    def differentiate(self, values: Array, weights: Array) -> None:
        if self.code is None:
            weights[self.family.edges] = self.curve.derivative(values[self.family.operands], 1)

    def weights(self, values: Array, slopes: Array, adjoints: Array) -> Any:
        if self.code is not None:
            return smooth.bends(self.code, self.family, values, adjoints)
        hessians = self.curve.derivative(values[self.family.operands], 2)
        return (adjoints[self.family.slots, None] * hessians).ravel()

    def convex_part(self, weights: Array, adjoints: Array) -> Any:
        return np.maximum(weights, 0.0) * (self.curve.fixed.count(False) == 1)


class LogSumExp(Curvature):
    def __init__(self, family: Family, zero: int) -> None:
        super().__init__(family, zero)
        self.is_binary = family.edges.shape[1] == 2
        if self.is_binary:
            self.plus, self.minus = family.operands.T
            self.left = self.right = self.elements = np.arange(len(self.plus))
        else:
            self._add_own_rows(zero)

    def differentiate(self, values: Array, weights: Array) -> None:
        operands = values[self.family.operands]
        powers = np.exp(operands - operands.max(1, keepdims=True))
        weights[self.family.edges] = powers / powers.sum(1, keepdims=True)

    def weights(self, values: Array, slopes: Array, adjoints: Array) -> Any:
        shares, adjoint = slopes[self.family.edges], adjoints[self.family.slots]
        if self.is_binary:
            return adjoint * shares[:, 0] * shares[:, 1]
        return np.append(adjoint[:, None] * shares, -adjoint)


class SoftMaximum(LogSumExp):
    """A maximum that may count either way, rounded off over a width that follows the barrier."""

    def __init__(self, family: Family, zero: int, widths: Array) -> None:
        super().__init__(family, zero)
        self.all_widths = widths

    def differentiate(self, values: Array, weights: Array) -> None:
        """The compiled sweep has set the slopes."""

    def weights(self, values: Array, slopes: Array, adjoints: Array) -> Any:
        widths = self.all_widths[self.family.slots]
        return super().weights(values, slopes, adjoints) / widths[self.elements]


class Norm(Curvature):
    """The barrier of the cone |u| <= t is least at t = w + hypot(w, |u|), for a width w.

    The slope there is u / t. `duals` are its Newton estimates, which keep the curvature along u
    from collapsing as the width falls, and stay accurate at the tip.
    """

    def __init__(self, family: Family, zero: int, is_rising: Mask, widths: Array) -> None:
        super().__init__(family, zero)
        self._add_own_rows(zero)
        self.is_rising, self.all_widths = is_rising, widths
        self.duals: Array = np.zeros(family.edges.shape)
        self.ones = np.ones(family.edges.shape[1])

    def differentiate(self, values: Array, weights: Array) -> None:
        self.operands, self.widths = (
            values[self.family.operands],
            self.all_widths[self.family.slots],
        )
        self.heights = smoothed_norm(self.operands, self.widths)[1]
        weights[self.family.edges] = self.slopes = self.operands / self.heights[:, None]

    def weights(self, values: Array, slopes: Array, adjoints: Array) -> Any:
        self.duals[~self.is_rising] = self.slopes[~self.is_rising]
        along = ((self.duals * self.operands) @ self.ones) / (self.heights - self.widths)
        squares = np.square(self.slopes) @ self.ones
        self.flattening = np.where(squares > 1e-30, np.clip(along, 0, 1) / squares, 0.0)
        scaled = adjoints[self.family.slots] / self.heights
        return np.append(np.repeat(scaled, len(self.ones)), -scaled * self.flattening)

    def is_tip(self, barrier: float) -> Mask:
        return np.asarray(self.is_rising & (self.heights < TIP * self.widths))

    def soften(self, slopes: Array, factor: float) -> None:
        """Makes the next step one that only balances the duals, with the tips less stiff."""
        slopes[self.family.edges] = self.slopes = self.duals
        self.heights = np.maximum(self.heights, factor * self.widths)
        self.operands = self.duals * (self.heights - self.widths)[:, None]

    def advance(self, changes: Array, step: float) -> None:
        """`changes` are those of its rows under the full Newton step."""
        count = self.duals.size
        moves, rises = changes[:count].reshape(self.duals.shape), changes[count:]
        moves = moves - self.slopes * (self.flattening * rises)[:, None]
        duals = self.duals + step * (self.slopes + moves / self.heights[:, None] - self.duals)
        before, after = (np.sqrt(np.square(each) @ self.ones) for each in (self.duals, duals))
        limit = np.minimum(before + _INSIDE * (1 - before), 1 - 1e-15 * (8 + len(self.ones)))
        self.duals = duals * np.fmin(1.0, limit / after)[:, None]


def smoothed_norm(operands: Array, widths: Array) -> tuple[Array, Array]:
    """The value under the barrier, which is 0 at 0, and the height t."""
    squares = np.einsum("ij,ij->i", operands, operands)
    rise = squares / (np.sqrt(widths * widths + squares) + widths)
    return rise - widths * np.log1p(rise / (2 * widths)), 2 * widths + rise


def curvature(family: Family, zero: int) -> Curvature:
    kinds = {"square": Curvature, "product": Product, "logsumexp": LogSumExp}
    kind = Smooth if isinstance(family.rule, Curve) else kinds[family.rule]
    return kind(family, zero)
