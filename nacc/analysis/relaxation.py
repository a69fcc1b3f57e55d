"""Bounds a network's values and its gradient over batches of boxes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nacc.analysis.curves import relax_curves
from nacc.analysis.flatten import Flattened
from nacc.analysis.network import Indices, Kind, Network, reverse
from nacc.analysis.substitute import LANES, UNIT, Scratch, Table, bound_level
from nacc.graph.arrays import AnyArray
from nacc.graph.node import Array
from nacc.rigorous.rounding import inflate, norm_up

# The most work that substitution may take for one box, in each direction.
SWEEP_WORK = 400_000_000
# What NumPy's passes over a curved unit count as, its calls for one kind, and a call for a level.
CURVE_WORK, KIND_WORK, LEVEL_WORK = 400, 400_000, 10_000


@dataclass(frozen=True, eq=False)
class Sweep:
    """What is known of each unit in each box, and how much each input keeps it from being exact."""

    units: AnyArray
    blame: Array
    work: int


class Relaxation:
    """The forward and reverse sweeps of one network, which start from those over the whole box.

    With a `width`, they hold for every softrelu variant up to that width, gate by gate.
    """

    def __init__(self, flat: Flattened, lower: Array, upper: Array, width: float = 0.0) -> None:
        self.flat, self.width = flat, width
        self.reverse = reverse(flat.network, flat.dimension, flat.output)
        kinds = flat.network.kinds
        self.kinks = np.flatnonzero((kinds == Kind.RELU) | (kinds == Kind.ABS))
        self.sloped = np.flatnonzero(kinds > Kind.SCALE)
        self.units = _unknown(flat.network, flat.dimension)
        self.adjoints = _unknown(self.reverse.network, int(self.reverse.mirror[flat.output]))
        whole = self.forward(lower[None], upper[None], None)
        back = self.backward(whole.units, everything=True)
        self.units, self.adjoints, self.work = whole.units[0], back.units[0], whole.work + back.work

    def forward(self, lower: Array, upper: Array, sides: AnyArray | None) -> Sweep:
        """`sides` are those of the kinks in boxes that hold these, or None for the whole box."""
        boxes = _copies(self.units, len(lower))
        _set_sources(boxes[:, : self.flat.dimension], lower, upper)
        if sides is not None:
            for field, side, keep in (("low", 1, np.maximum), ("high", -1, np.minimum)):
                known = np.where(sides == side, side * self.width, -side * np.inf)
                boxes[field][:, self.kinks] = keep(self.units[field][self.kinks], known)
        return _sweep(self.flat.network, boxes, self.width, sides is None, self.flat.dimension)

    def backward(
        self, forward: AnyArray, chosen: AnyArray | slice = slice(None), *, everything: bool = False
    ) -> Sweep:
        """The adjoints in the `chosen` boxes of a forward sweep."""
        slopes = {field: forward[field][chosen] for field in ("slope_low", "slope_high")}
        boxes = _copies(self.adjoints, len(slopes["slope_low"]))
        for field, values in slopes.items():
            boxes[field][:, self.reverse.mirror[self.sloped]] = values[:, self.sloped]
        return _sweep(self.reverse.network, boxes, 0.0, everything, 0)

    def sides(self, forward: AnyArray) -> AnyArray:
        """1 for each relu that is on, -1 for each that is off, and 0 for the unstable."""
        low, high = forward["low"][..., self.kinks], forward["high"][..., self.kinks]
        sides: AnyArray = (low >= self.width).astype(np.int8) - (high <= -self.width)
        return sides

    def adjoint_sizes(self, adjoints: AnyArray, units: Indices) -> Array:
        """Bounds how strongly the output depends on each of `units`."""
        mirrored = self.reverse.mirror[units]
        sizes: Array = np.maximum(-adjoints["low"][..., mirrored], adjoints["high"][..., mirrored])
        return sizes

    def lipschitz(self, adjoints: AnyArray) -> tuple[Array, Array]:
        """The constants for the Euclidean and the maximum norm."""
        gradient = self.adjoint_sizes(adjoints, np.arange(self.flat.dimension))
        squares = adjoints["high"][..., self.reverse.squares]
        total = np.minimum(
            adjoints["high"][..., self.reverse.magnitudes],
            inflate(gradient.sum(-1), self.flat.dimension),
        )
        return np.minimum(inflate(np.sqrt(squares)), norm_up(gradient, -1)), total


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
    return np.tile(units.view(np.float64), (count, 1)).view(UNIT)


def _sweep(network: Network, boxes: AnyArray, width: float, everything: bool, inputs: int) -> Sweep:
    table = Table(network.kinds, network.starts, network.columns, network.weights, network.error)
    touched, reach = np.zeros(network.size, dtype=np.bool_), np.zeros((LANES // 2, inputs))
    scratch = Scratch(np.zeros((network.size, LANES)), touched, reach)
    blame = np.zeros((len(boxes), inputs))
    levels = len(network.spans)
    work = 16 * boxes.size + LEVEL_WORK * levels
    for level, (span, curved) in enumerate(zip(network.spans, network.curved, strict=True)):
        # The last levels hold the results, so they get their share however deep the network is.
        allowance = max(SWEEP_WORK // levels, SWEEP_WORK >> (levels - level + 1))
        work += bound_level(table, *span, boxes, width, everything, allowance, scratch, blame)
        relax_curves(boxes, curved)
        work += sum(KIND_WORK + CURVE_WORK * len(boxes) * len(each) for each in curved.values())
    return Sweep(boxes, blame, work)
