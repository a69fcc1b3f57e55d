"""Bounds a network's values and derivatives over batches of boxes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nacc.bounds.relaxation.curves import relax_curves
from nacc.bounds.relaxation.flatten import Flattened
from nacc.bounds.relaxation.network import Indices, Kind, Network, reverse, tangent
from nacc.bounds.relaxation.substitute import UNIT, bound_level, new_scratch
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array
from nacc.rigorous.rounding import inflate, norm_up

# What NumPy's passes over a curved unit count as, its calls for one kind, and a call for a level.
_CURVE_WORK, _KIND_WORK, _LEVEL_WORK = 400, 400_000, 10_000
_LEVEL_ALLOWANCE = 500_000_000
_SLOPE_FIELDS = ("slope_low", "slope_high")

# The units to bound afresh even where they are linear.
Wanted = Indices | slice
_NONE, _ALL = slice(0), slice(None)


@dataclass(frozen=True, eq=False)
class Swept:
    """What is known of each unit in each box, and how much each input keeps it from being exact."""

    units: AnyArray
    branching_score: Array
    work: int
    is_shortened: bool = False
    overhead: int = 0  # The part of the work that more boxes would share.


class ValueRelaxation:
    """Forward sweeps. Those over a part of the box start from that over the whole.

    With a `width`, they hold for every softrelu variant up to that width, gate by gate.
    `allowance` is the most work that substitution may take for one box in one sweep.
    Nothing in `flat` reads a relu that is off over the whole box.
    """

    def __init__(
        self, flat: Flattened, lower: Array, upper: Array, width: float, allowance: int
    ) -> None:
        self.flat, self.width, self.allowance = flat, width, allowance
        self.box, self.kinks = (lower, upper), np.flatnonzero(flat.network.is_kink)
        self.units = _unknown(flat.network, flat.dimension)
        whole = self.forward(lower[None], upper[None], np.zeros((1, len(self.kinks))), _ALL)
        self.units, self.work, self.is_shortened = whole.units[0], whole.work, whole.is_shortened
        self.overhead = whole.overhead
        self.is_off = (flat.network.kinds == Kind.RELU) & (self.units["slope_high"] == 0)
        self.flat = replace(flat, network=flat.network.without(self.is_off))

    def forward(self, lower: Array, upper: Array, sides: AnyArray, wanted: Wanted = _NONE) -> Swept:
        """`sides` are those of the kinks in boxes that hold these."""
        boxes = _copies(self.units, len(lower))
        _set_sources(boxes[:, : self.flat.dimension], lower, upper)
        for field, side, keep in (("low", 1, np.maximum), ("high", -1, np.minimum)):
            known = np.where(sides == side, side * self.width, -side * np.inf)
            boxes[field][:, self.kinks] = keep(self.units[field][self.kinks], known)
        return _sweep(
            self.flat.network, boxes, wanted, self.allowance, self.width, self.flat.dimension
        )

    def sides(self, forward: AnyArray) -> AnyArray:
        """1 for each relu that is on, -1 for each that is off, and 0 for the unstable."""
        low, high = forward["low"][..., self.kinks], forward["high"][..., self.kinks]
        sides: AnyArray = (low >= self.width).astype(np.int8) - (high <= -self.width)
        return sides


class Relaxation(ValueRelaxation):
    """With the sweeps for derivatives too."""

    def __init__(
        self, flat: Flattened, lower: Array, upper: Array, width: float, allowance: int
    ) -> None:
        super().__init__(flat, lower, upper, width, allowance)
        self.reverse = reverse(self.flat.network, flat.dimension, flat.output, self.is_off)
        self.sloped = np.flatnonzero(flat.network.kinds > Kind.SCALE)
        self.adjoints = _unknown(self.reverse.network, int(self.reverse.mirror[flat.output]))
        back = self.backward(self.units[None], wanted=_ALL)
        self.adjoints, self.work = back.units[0], self.work + back.work
        self.overhead += back.overhead
        self.is_shortened |= back.is_shortened

    def backward(self, forward: AnyArray, chosen: Wanted = _ALL, wanted: Wanted = _NONE) -> Swept:
        """The adjoints in the `chosen` boxes of a forward sweep."""
        slopes = [forward[field][chosen][:, self.sloped] for field in _SLOPE_FIELDS]
        boxes = _copies(self.adjoints, len(slopes[0]))
        for field, values in zip(_SLOPE_FIELDS, slopes, strict=True):
            boxes[field][:, self.reverse.mirror[self.sloped]] = values
        return _sweep(self.reverse.network, boxes, wanted, self.allowance)

    def tangents(self, forward: AnyArray, wanted: Wanted = _NONE) -> Swept:
        """The derivatives by each input in each box of a forward sweep, as [box, input, unit]."""
        return self._tangents(*self._tangent, forward, wanted)

    @cached_property
    def _tangent(self) -> tuple[Network, AnyArray]:
        network, dimension = tangent(self.flat.network), self.flat.dimension
        start, directions = _copies(_unknown(network, dimension), dimension), np.eye(dimension + 1)
        _set_sources(start[:, : dimension + 1], directions[:-1], directions[:-1])
        return network, self._tangents(network, start, self.units[None], _ALL).units[0]

    def _tangents(
        self, network: Network, start: AnyArray, forward: AnyArray, wanted: Wanted
    ) -> Swept:
        boxes = _copies(start, len(forward))
        for field in _SLOPE_FIELDS:
            boxes[field] = forward[field][:, None]
        swept = _sweep(network, boxes.reshape(-1, network.size), wanted, self.allowance)
        return Swept(boxes, swept.branching_score, swept.work)

    def lipschitz(self, adjoints: AnyArray) -> tuple[Array, Array]:
        """The output's constants for the Euclidean and the maximum norm."""
        gradient = sizes(adjoints, self.reverse.mirror[: self.flat.dimension])
        squares, total = (adjoints["high"][..., at] for at in self.reverse.totals)
        return (
            np.minimum(inflate(np.sqrt(squares)), norm_up(gradient, -1)),
            np.minimum(total, inflate(gradient.sum(-1), self.flat.dimension)),
        )


def sizes(units: AnyArray, members: Wanted, prefix: str = "") -> Array:
    """The magnitudes of some units' arguments, or of their values for the prefix "value_"."""
    low, high = (units[prefix + end][..., members] for end in ("low", "high"))
    return np.asarray(np.maximum(-low, high))


def _unknown(network: Network, one: int) -> AnyArray:
    units = np.zeros(network.size, UNIT)
    has_argument = network.kinds != Kind.SOURCE
    units["low"][has_argument], units["high"][has_argument] = -np.inf, np.inf
    units["slope_low"] = units["slope_high"] = 1.0
    _set_sources(units[one : one + 1], np.ones(1), np.ones(1))
    return units


def _set_sources(units: AnyArray, lower: Array, upper: Array) -> None:
    units["low"] = units["value_low"] = units["lower_offset"] = lower
    units["high"] = units["value_high"] = units["upper_offset"] = upper


def _copies(units: AnyArray, count: int) -> AnyArray:
    # NumPy copies records field by field, and plain numbers as one block.
    return np.repeat(units.view(np.float64)[None], count, 0).view(UNIT)


def sweep_level(network: Network, level: int, units: AnyArray, *, substitute: bool = True) -> int:
    """Bounds and relaxes one level of one box again, in place, and returns the work done."""
    allowance = _LEVEL_ALLOWANCE if substitute else 0
    return _sweep(network, units[None], _NONE, allowance, only=slice(level, level + 1)).work


def _sweep(
    network: Network,
    boxes: AnyArray,
    wanted: Wanted,
    allowance: int,
    width: float = 0.0,
    inputs: int = 0,
    only: slice = _ALL,
) -> Swept:
    is_wanted = np.zeros(network.size, dtype=np.bool_)
    is_wanted[wanted] = True
    table, scratch = network.arrays, new_scratch(network.size, inputs)
    branching_score = np.zeros((len(boxes), inputs))
    steps = list(zip(network.spans[only], network.curved[only], strict=True))
    overhead = _LEVEL_WORK * len(steps)
    work = 16 * boxes.size + overhead
    for level, (span, curved) in enumerate(steps):
        # The last levels hold the results, so they get their share however deep the network is.
        share = max(allowance // len(steps), allowance >> (len(steps) - level + 1))
        if wanted is _ALL:
            # Early errors grow the most, so a level may take from what later ones would have.
            share = max(share, (allowance - work) // min(len(steps) - level, 3))
        work += bound_level(table, *span, boxes, width, is_wanted, share, scratch, branching_score)
        relax_curves(boxes, curved)
        groups = [each for members in curved.values() for each in members]
        work += sum(_KIND_WORK + _CURVE_WORK * len(boxes) * len(each) for each in groups)
        overhead += _KIND_WORK * len(groups)
    return Swept(boxes, branching_score, work, bool(scratch.shortened[0]), overhead)
