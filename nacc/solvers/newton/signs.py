"""What the signs of the adjoints say of a tape, at any point and for any multipliers."""

from functools import cached_property

import numpy as np

from nacc.certify.multipliers.quadratic import is_in_form, prove_quadratic
from nacc.errors import Place
from nacc.rigorous.intervals import Interval, point
from nacc.tape.curves import Curve
from nacc.tape.table import Family, Mask, Tape, taken


class Signs:
    """`weight` is that of the objective."""

    def __init__(self, tape: Tape, weight: float = 1.0) -> None:
        self.tape, self.weight = tape, weight
        self._multipliers = Interval(np.where(tape.is_equality, -np.inf, 0.0), np.inf)
        seeds = tape.seeds(weight, self._multipliers)
        lower, upper = tape.adjoints(tape.slopes(tape.ranges), seeds)
        # Whether a rise of each slot may lower the Lagrangian, and whether it may raise it.
        self._may_gain, self._may_cost = ~(lower >= 0), ~(upper <= 0)

    def is_read(self, family: Family) -> Mask:
        """Where the slot counts at all."""
        return np.asarray(self._may_gain[family.slots] | self._may_cost[family.slots])

    def is_rising(self, family: Family) -> Mask:
        """Where the problem only loses as the slot rises, so that a bound above may stand in."""
        return np.asarray(self._may_cost[family.slots] & ~self._may_gain[family.slots])

    def is_mixed(self, family: Family) -> Mask:
        """Where a rise of the slot may count either way."""
        return np.asarray(self._may_cost[family.slots] & self._may_gain[family.slots])

    def constant_adjoints(self) -> Interval:
        """Finite for the slots that reach only the objective, and that linearly."""
        least, most = self.tape.weights.copy(), self.tape.weights.copy()
        for family in self.tape.families:
            least[family.edges], most[family.edges] = -np.inf, np.inf
        seeds = self.tape.seeds(self.weight, self._multipliers)
        return self.tape.adjoints(Interval(least, most), seeds)

    @property
    def has_mixed_kinks(self) -> bool:
        """Whether a maximum may count either way, as in a network."""
        return any(self.is_mixed(each).any() for each in self.tape.families if each.rule == "max")

    @property
    def nonconvex(self) -> Place | None:
        """Where the first slot is whose sign is wrong, unless the whole is convex."""
        if self.is_convex:
            return None
        slots = np.concatenate([each.slots[~self._is_convex(each)] for each in self.tape.families])
        return self.tape.place(int(slots.min()))

    @cached_property
    def is_convex(self) -> bool:
        tape = self.tape
        concave = [family.where(~self._is_convex(family)) for family in tape.families]
        if not any(family.slots.size for family in concave):
            return True
        if not all(is_in_form(tape, family).all() for family in concave):
            return False
        if not tape.is_affine[tape.constraints[tape.is_equality]].all():
            return False
        adjoints = tape.adjoints(tape.slopes(tape.ranges), tape.seeds(self.weight, point(1.0)))
        return prove_quadratic(tape, adjoints, np.clip(0.0, tape.lower, tape.upper)) is not None

    def _is_convex(self, family: Family) -> Mask:
        may_gain, may_cost = self._may_gain[family.slots], self._may_cost[family.slots]
        bends = 0 if family.rule == "product" else 1
        if isinstance(family.rule, Curve):
            bends = family.rule.bends(taken(self.tape.ranges, family.operands))
        return np.asarray((~may_gain | (bends < 0)) & (~may_cost | (bends > 0)))
