"""The bounds over the whole box that need the circuit as a network: relaxations and matrices."""

import itertools

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.bounds.attained import SLOPES, Quantity
from nacc.bounds.branching.problem import FEW_VARIABLES
from nacc.bounds.facts import Facts
from nacc.bounds.intervals.broadcast import plus, times
from nacc.bounds.intervals.ranges import count_relus
from nacc.bounds.relaxation.curves import argument, bends
from nacc.bounds.relaxation.flatten import Flattened
from nacc.bounds.relaxation.matrix import MatrixBound, unit_slopes
from nacc.bounds.relaxation.network import Kind, curved_units
from nacc.bounds.relaxation.relaxation import Relaxation, Swept, Wanted, sizes
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array
from nacc.rigorous.rounding import inflate, norm_up, round_up

_LEAST_ALLOWANCE = 10_000_000
SOFT_GOALS = (Quantity.SMOOTHNESS, Quantity.DISTANCE)


def row_norms(tangents: Swept, members: Wanted, slope: Quantity, prefix: str = "value_") -> Array:
    """The Lipschitz constants of some units in each box, or of their arguments for no prefix."""
    parts = sizes(tangents.units, members, prefix)
    found = (
        norm_up(parts, 1) if slope is Quantity.EUCLIDEAN else inflate(parts.sum(1), parts.shape[1])
    )
    return np.asarray(found)


class Dense:
    """Tightens `facts`: at once by linear relaxation, and by matrices on request.

    `soft_slopes` are Lipschitz constants of the units' arguments in the softrelu variant.
    """

    def __init__(self, flat: Flattened, facts: Facts, budget: Allowance) -> None:
        self.flat, self.facts = flat, facts
        allowance = int(np.clip(budget.left / 6, _LEAST_ALLOWANCE, 2**60))
        # The relu circuit comes first: its values and gradients decide the range and the slope.
        self.relu = self.soft = Relaxation(flat, *facts.box, 0.0, 4 * allowance)
        if len(self.relu.kinks) and facts.width:
            self.soft = Relaxation(flat, *facts.box, facts.width, allowance // 2)
        budget.spend(self.relu.work + self.soft.work)
        units = self.relu.units
        slopes = unit_slopes(flat, units)[1]
        widths = round_up(self.soft.units["value_high"] - self.soft.units["value_low"])
        for node, members in flat.units.items():
            facts.tighten(node, Quantity.DISTANCE, widths[members].max())
            facts.tighten(node, Quantity.LOWEST, -units["value_low"][members].min())
            facts.tighten(node, Quantity.HIGHEST, units["value_high"][members].max())
            facts.tighten(node, Quantity.MAXIMUM, slopes[members].max())
        self.has_tangents = flat.dimension <= FEW_VARIABLES and self.relu.work < allowance / 40
        if self.has_tangents:
            along = self.relu.tangents(units[None])
            budget.spend(2 * along.work)
            for (node, members), slope in itertools.product(flat.units.items(), SLOPES):
                facts.tighten(node, slope, row_norms(along, members, slope).max())
        self.settle(self.relu.sides(units))
        whole = [*self.ends(units), *self.relu.lipschitz(self.relu.adjoints)]
        facts.tighten_output(dict(zip(Quantity, whole, strict=False)))
        self.soft_slopes = np.full(flat.network.size, np.inf)
        self._use_soft_slopes(unit_slopes(flat, self.soft.units)[0])

    def ends(self, units: AnyArray) -> list[Array]:
        """Upper bounds on the negated output and on the output."""
        return [-units["low"][..., self.flat.output], units["high"][..., self.flat.output]]

    def settle(self, sides: AnyArray) -> None:
        """Counts each node's relus, given the side that each kink keeps over the whole box."""
        known = np.zeros(self.flat.network.size, dtype=np.int8)
        known[self.relu.kinks] = sides
        for node, (members, sign) in self.flat.kinks.items():
            on, off = (int(np.count_nonzero(known[members] == way * sign)) for way in (1, -1))
            self.facts.settle(node, count_relus(node, on, off, len(members)))

    def use_matrices(self, budget: Allowance, *, tune: bool) -> None:
        matrices = MatrixBound(self.flat, self.relu.units)
        if not matrices.fits(budget):
            return
        slopes = matrices.slopes(budget.share(0.85), tune=tune)
        for node, members in self.flat.units.items():
            self.facts.tighten(node, Quantity.EUCLIDEAN, slopes[1, members].max())
        self.facts.tighten_output({Quantity.EUCLIDEAN: slopes[0, self.flat.output]})
        if self.soft is self.relu:
            self._use_soft_slopes(slopes[0])
        elif (matrices := MatrixBound(self.flat, self.soft.units)).fits(budget):
            self._use_soft_slopes(matrices.slopes(budget, tune=False)[0])

    def _use_soft_slopes(self, slopes: Array) -> None:
        self.soft_slopes = np.fmin(self.soft_slopes, slopes)
        found = self.softness(self.soft.units, self.soft.adjoints, self.soft_slopes)
        self.facts.tighten_output(dict(zip(SOFT_GOALS, found, strict=True)))

    def softness(self, units: AnyArray, adjoints: AnyArray, slopes: Array) -> list[Array]:
        """Each unit's share of the Hessian and its gap from relu, summed with their adjoints."""
        sloped, width = self.soft.sloped, self.soft.width
        kinds, slopes = self.flat.network.kinds[sloped], slopes[..., sloped]
        steps = np.where(
            kinds < Kind.CURVED, (units["slope_high"] - units["slope_low"])[..., sloped], 0
        )
        curvatures = times(times(steps, round_up(np.divide(0.5, width))), times(slopes, slopes))
        for gate, members in curved_units(kinds).items():
            found = bends(gate, [argument(units[..., sloped[each]]) for each in members])
            pairs = zip(found, itertools.product(members, repeat=2), strict=True)
            terms = (times(size, times(slopes[..., a], slopes[..., b])) for size, (a, b) in pairs)
            curvatures[..., members[0]] = plus(*terms)
        gaps = times(steps / 4, width)
        low, high = (
            adjoints[end][..., self.soft.reverse.mirror[sloped]] for end in ("low", "high")
        )
        rise, fall = (times(gaps, np.maximum(end, 0.0)).sum(-1) for end in (high, -low))
        sums = times(curvatures, np.maximum(high, -low)).sum(-1), np.maximum(rise, fall)
        return [inflate(each, len(sloped)) for each in sums]
