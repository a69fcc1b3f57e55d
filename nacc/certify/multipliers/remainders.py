"""Bounds each nonlinear slot's term, a (Dv - s . Du), from below. See docs/certificates.md.

A term may also have to carry a change of its slopes: a load times the change of one of its rows.
The costs here are sums and products of nonnegative numbers, which `total` rounds up.
"""

from typing import Any, NamedTuple

import numpy as np

from nacc.certify.multipliers.expansion import Expansion, distance
from nacc.ir.node import Array
from nacc.rigorous.intervals import Interval, multiply, outward, point, reciprocal
from nacc.rigorous.rounding import deflate, inflate, norm_down, norm_up, round_up, sum_error
from nacc.tape.curves import Curve
from nacc.tape.table import Family, Indices, Mask, taken


class LoadedRows(NamedTuple):
    """Differences of slots, and the load that each can carry at a cost near the budget."""

    plus: Indices
    minus: Indices
    margins: Array


class Bound(NamedTuple):
    """Over the ranges, each term is at least -(costs + sum of bends * Du^2).

    `costs` is inf where a load is too heavy.
    """

    costs: Array
    bends: Array
    is_convex: Mask


class Remainder:
    """The terms of one family. `loads` have the shape of its edges."""

    def __init__(self, expansion: Expansion, family: Family) -> None:
        self.expansion, self.family = expansion, family
        self.operands = taken(expansion.values, family.operands)
        self.slopes = taken(expansion.slopes, family.edges)
        self.adjoint = taken(expansion.adjoints, family.slots)
        self.ones = np.ones(family.edges.shape[1])
        self.minus = np.full(family.edges.shape, expansion.tape.zero)

    def rows(self, budget: float) -> LoadedRows:
        margins = np.fmax(self._margins(budget), 0.0)
        # A load passes on to the terms below, whose adjoints must keep their signs.
        passed = self.adjoint.clearance[:, None] * self.slopes.clearance
        is_affine = self.expansion.tape.is_affine[self.family.operands]
        margins = np.where(is_affine, margins, np.minimum(margins, passed))
        return LoadedRows(self.family.operands.ravel(), self.minus.ravel(), margins.ravel())

    def bound(self, adjoints: Interval, ranges: Interval, loads: Array | None = None) -> Bound:
        adjoint, region = taken(adjoints, self.family.slots), taken(ranges, self.family.operands)
        is_convex = self._is_convex(adjoint, region) | (adjoint.magnitude == 0)
        costs, bends = self._costs(adjoint), np.zeros(self.family.edges.shape)
        if loads is not None and loads.any():
            carried = self._carried(adjoint, loads)
            costs = costs + np.where(loads.any(1), np.where(is_convex, carried, np.inf), 0.0)
        if not is_convex.all():
            more, curvature = self._concave(adjoint, region)
            costs = costs + np.where(is_convex, 0.0, more)
            bends += np.where(is_convex[:, None], 0.0, curvature)
            is_convex |= (more == 0) & ~bends.any(1)
        return Bound(costs, bends, is_convex)

    def _margins(self, budget: float) -> Any:
        return np.zeros(self.family.edges.shape)

    def _is_convex(self, adjoint: Interval, region: Interval) -> Any:
        return adjoint.lower >= 0

    def _costs(self, adjoint: Interval) -> Any:
        """Those of the convex part: the Fenchel-Young gaps, which true slopes do not have."""
        return np.zeros(len(self.family.slots))

    def _carried(self, adjoint: Interval, loads: Array) -> Any:
        return np.inf

    def _concave(self, adjoint: Interval, region: Interval) -> tuple[Any, Any]:
        """The costs and bends of the terms that are not convex."""
        return 0.0, inflate(-adjoint.lower[:, None])


class ProductRemainder(Remainder):
    def _is_convex(self, adjoint: Interval, region: Interval) -> Any:
        return np.zeros(len(self.family.slots), bool)

    def _concave(self, adjoint: Interval, region: Interval) -> tuple[Any, Any]:
        # 2 |p q| <= t p^2 + q^2 / t for any t, and the ranges' widths give the two their units.
        widths = region.upper - region.lower
        ratio = widths[:, ::-1] / widths
        ratio = np.where((ratio > 1e-100) & (ratio < 1e100), ratio, 1.0)
        return 0.0, inflate(adjoint.magnitude[:, None] * ratio / 2, 4)


class SquareRemainder(Remainder):
    def _margins(self, budget: float) -> Any:
        return 4 * np.sqrt(self.adjoint.lower[:, None]) * np.sqrt(budget)

    def _carried(self, adjoint: Interval, loads: Array) -> Any:
        return inflate(loads[:, 0] / np.abs(adjoint.lower)) * loads[:, 0] / 4


class SmoothRemainder(Remainder):
    def __init__(self, expansion: Expansion, family: Family) -> None:
        super().__init__(expansion, family)
        assert isinstance(family.rule, Curve)
        self.curve = family.rule

    def _is_convex(self, adjoint: Interval, region: Interval) -> Any:
        bends = self.curve.bends(region)
        return ((bends > 0) & (adjoint.lower >= 0)) | ((bends < 0) & (adjoint.upper <= 0))

    def _margins(self, budget: float) -> Any:
        if self.curve.fixed.count(False) > 1:
            return super()._margins(budget)
        stiffness = self.adjoint.clearance[:, None] * self._least_bend(self.operands)
        margins = np.sqrt(stiffness) * np.sqrt(budget)
        for factor in (1e-3, 0.0):
            margins[~np.isfinite(self._carried(self.adjoint, margins))] *= factor
        return margins

    def _least_bend(self, ranges: Interval) -> Any:
        return self.curve.enclose(ranges, 2).clearance[:, :: len(self.ones) + 1]

    def _carried(self, adjoint: Interval, loads: Array) -> Any:
        """The loaded term is least within a reach over which its slope has made up for the load."""
        weight = adjoint.clearance[:, None]
        reach = np.where(loads > 0, 2 * loads / (weight * self._least_bend(self.operands)), 0.0)
        near = outward(self.operands.lower - reach, self.operands.upper + reach)
        regained = deflate(deflate(weight * reach) * self._least_bend(near))
        holds = ((regained >= loads) | (loads == 0)).all(1) & self.curve.is_defined(near)
        return np.where(holds, (loads * reach) @ self.ones, np.inf)

    def _concave(self, adjoint: Interval, region: Interval) -> tuple[Any, Any]:
        count = len(self.ones)
        hessian = self.curve.enclose(region, 2).magnitude.reshape(-1, count, count)
        bends = inflate(adjoint.magnitude[:, None] * hessian.sum(2) / 2, count + 2)
        return np.where(self.curve.is_defined(region), 0.0, np.inf), bends


class Shares(Remainder):
    """Slopes that sum to 1. A load moves from the operand with the largest share to another."""

    def __init__(self, expansion: Expansion, family: Family) -> None:
        super().__init__(expansion, family)
        self.top = np.arange(len(family.slots))[:, None], self.slopes.lower.argmax(1)[:, None]
        self.minus[...] = family.operands[self.top]

    def _room(self) -> Any:
        room = np.minimum(self.slopes.lower, self.slopes.lower[self.top] / len(self.ones))
        room[self.top] = 0.0
        return self.adjoint.lower[:, None] * room

    def _moved(self, adjoint: Interval, loads: Array) -> tuple[Array, Array, Any]:
        """How far each weighted share may move, how large it is, and whether it stays 0 or more."""
        moved = loads.copy()
        moved[self.top] = inflate(loads @ self.ones, len(self.ones))[:, None]
        held = deflate(adjoint.lower[:, None] * self.slopes.lower)
        return moved, held, (moved <= held).all(1)


class MaximumRemainder(Shares):
    def _margins(self, budget: float) -> Any:
        return np.minimum(self._room(), budget / self._gaps())

    def _gaps(self) -> Any:
        return distance(self.operands, taken(self.operands, self.top))

    def _costs(self, adjoint: Interval) -> Any:
        tops = self.expansion.values.upper[self.family.slots][:, None]
        # An operand that is surely the only winner has no gap, however wide its enclosure.
        may_win = self.operands.upper >= self.expansion.values.lower[self.family.slots][:, None]
        is_sure = may_win & (may_win @ self.ones == 1)[:, None]
        gaps = np.where(is_sure, 0.0, tops - self.operands.lower)
        weighted = inflate((self.slopes.upper * gaps) @ self.ones, len(self.ones) + 1)
        return np.maximum(adjoint.upper, 0.0) * weighted

    def _carried(self, adjoint: Interval, loads: Array) -> Any:
        holds = self._moved(adjoint, loads)[2]
        return np.where(holds, inflate((loads * self._gaps()) @ self.ones, len(self.ones)), np.inf)

    def _concave(self, adjoint: Interval, region: Interval) -> tuple[Any, Any]:
        """v - s . u is at most the sum of each share times how far any other operand leads."""
        ranked = np.sort(region.upper, 1)
        others = np.where(region.upper == ranked[:, -1:], ranked[:, -2:][:, :1], ranked[:, -1:])
        counts = (self.slopes.upper > 0) & (others > region.lower)
        leads = np.where(counts, self.slopes.upper * (others - region.lower), 0.0) @ self.ones
        return np.where(
            counts.any(1), -adjoint.lower * inflate(leads, len(self.ones) + 2), 0.0
        ), 0.0


class LogSumExpRemainder(Shares):
    def _margins(self, budget: float) -> Any:
        return np.minimum(self._room(), np.sqrt(self._room()) * np.sqrt(budget))

    def _carried(self, adjoint: Interval, loads: Array) -> Any:
        """The cost is a Kullback-Leibler divergence, which is at most the chi-squared one."""
        moved, held, holds = self._moved(adjoint, loads)
        terms = np.where(moved > 0, inflate(moved / held) * moved, 0.0)
        return np.where(holds, inflate(terms @ self.ones, len(self.ones) + 1), np.inf)


class NormRemainder(Remainder):
    def _margins(self, budget: float) -> Any:
        room = self.adjoint.lower * (1 - norm_up(self.slopes.lower, 1)) / np.sqrt(len(self.ones))
        return (
            np.minimum(room[:, None], budget / norm_up(self.operands.magnitude, 1)[:, None])
            * self.ones
        )

    def _costs(self, adjoint: Interval) -> Any:
        products = np.minimum(*(self.slopes.lower * end for end in self.operands))
        error = sum_error(np.abs(products) @ self.ones, len(self.ones) + 1)
        gaps = round_up(self.expansion.values.upper[self.family.slots] - products @ self.ones)
        costs = np.maximum(adjoint.upper, 0.0) * inflate(np.maximum(gaps, 0.0) + error)
        return np.where((norm_up(self.slopes.lower, 1) <= 1) | (adjoint.upper <= 0), costs, np.inf)

    def _carried(self, adjoint: Interval, loads: Array) -> Any:
        moved = inflate(np.abs(self.slopes.lower) + loads / np.abs(adjoint.lower)[:, None], 2)
        costs = inflate((loads * self.operands.magnitude) @ self.ones, len(self.ones))
        return np.where(norm_up(moved, 1) <= 1, costs, np.inf)

    def _concave(self, adjoint: Interval, region: Interval) -> tuple[Any, Any]:
        """|u + d| <= |u| + d . u / |u| + |d|^2 / 2|u|, and s is only near u / |u|."""
        least, most = norm_down(self.operands.clearance, 1), norm_up(self.operands.magnitude, 1)
        true = multiply(self.operands, reciprocal(Interval(least[:, None], most[:, None])))
        errors = distance(true, point(self.slopes.lower)) * distance(region, self.operands)
        costs = -adjoint.lower * inflate(errors @ self.ones, len(self.ones))
        return costs, inflate(-adjoint.lower / (2 * least))[:, None]


_REMAINDERS = {
    "max": MaximumRemainder,
    "norm": NormRemainder,
    "logsumexp": LogSumExpRemainder,
    "square": SquareRemainder,
    "product": ProductRemainder,
}


def remainder(expansion: Expansion, family: Family) -> Remainder:
    kind = SmoothRemainder if isinstance(family.rule, Curve) else _REMAINDERS[family.rule]
    return kind(expansion, family)
