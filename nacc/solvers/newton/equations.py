"""Newton's equations of a model: their form, their scales, and a factor with the right inertia."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from nacc.ir.node import Array
from nacc.solvers.newton.model import Model, Point
from nacc.solvers.newton.scaling import natural_sizes
from nacc.solvers.newton.systems import DENSE_GAIN, DenseSystem, SparseSystem
from nacc.tape.jacobian import NO_LIMIT, Jacobian

# A slot that reads more unknowns than this is kept as one of them.
_LONGEST_ROW = 24
# Under this work dense algebra is chosen unseen, and over these entries it would not fit.
_SMALL_WORK, _DENSE_ENTRIES = 2e6, 4e7
# In sparse operations: what a product in the Hessian costs, and a sparse step beyond a dense one.
_PRODUCT_WORK, _SPARSE_OVERHEAD = 4, 5e4
# The whole dense step gains less from BLAS than one product, and envelopes overstate sparse work.
_STEP_GAIN, _OVERSTATED = 10, 4
# In natural units: proximal terms on the unknowns and the multipliers, and the factor's guard.
_PRIMAL, _DUAL, _GUARD = 1e-14, 1e-12, 1e-9
# A dense factor counts no unknown as flatter than this.
_FLAT = 1e-6
# The most that the proximal term on a multiplier may be softened to.
_SOFT_DUAL = 1e-4
# Rounds that even out the sizes of a convex program's columns, and when a size is out of date.
_BALANCINGS, _OUTGROWN = 4, 30
# Shifts of the Hessian, in natural units: beside its convex part, the first tried, and the last.
_LEAST_SHIFT, _FIRST_SHIFT, _LARGEST_SHIFT = 1e-6, 1e-4, 1e25
# With more unknowns, at least this share of the concave terms is left out before any shift.
_MANY_UNKNOWNS, _LEAST_DROP = 100, 1e-6


class Equations:
    """`work` estimates the operations of one factor, and is inf if it would not fit."""

    def __init__(self, model: Model, point: Point) -> None:
        self.model, self.work = model, math.inf
        self.system: Any = None
        size = len(model.unknowns) + model.count - model.condensed
        dense_work = len(model.left) * len(model.unknowns) ** 2 + size**3 / 3
        fits = max(len(model.plus), len(model.left), size) * size <= _DENSE_ENTRIES
        is_sparse = not (fits and dense_work <= _SMALL_WORK) and self._compose(point, _LONGEST_ROW)
        rival = dense_work / _STEP_GAIN if fits else math.inf
        assembly = self._assembly_work() if is_sparse else 0.0
        # Where long rows outnumber the unknowns and are a fair share of all, the factor is dense.
        long_rows = len(self.jacobian.kept) if is_sparse and fits else 0
        is_sparse &= long_rows < max(len(model.unknowns), len(model.left) / _STEP_GAIN, 1)
        if is_sparse and assembly < rival:
            self.system = SparseSystem(model, self.jacobian.rows(), self.jacobian.equations())
            self.work = self.system.work
        if rival < self.work / _OVERSTATED + assembly and self._compose(point, NO_LIMIT):
            self.system = DenseSystem(model, self.jacobian.rows())
            self.work = dense_work / DENSE_GAIN
        self._dropped = 1.0
        self.shift, self.sizes, self.row_sizes = 0.0, np.zeros(1), np.zeros(1)

    def _assembly_work(self) -> float:
        lengths = self.jacobian.lengths.astype(float)
        products = float(lengths[self.model.left] @ lengths[self.model.right])
        return _PRODUCT_WORK * products / 2 + _SPARSE_OVERHEAD

    def _compose(self, point: Point, longest: int) -> bool:
        model = self.model
        self.jacobian = Jacobian(model.table, model.plus, model.minus, model.unknowns, longest)
        if longest < NO_LIMIT and model.condensed < model.count:  # An equality fills nothing.
            self.jacobian.keep_whole(slice(model.condensed, model.count))
        fits = self.jacobian.compute(point.slopes)
        self.is_constant = self.jacobian.is_constant
        return fits

    def measure(self, point: Point, step: Array | float = 0.0) -> bool:
        """Finds the natural sizes of the rows and the unknowns, which never shrink.

        They allow for a step from the point. Says whether any has grown much.
        """
        model, jacobian, tape = self.model, self.jacobian, self.model.tape
        values = point.values[model.plus] - point.values[model.minus]
        values[: model.count] = point.rows
        rows, kept = jacobian.rows(), jacobian.kept
        if kept.size:
            rows = sparse.vstack([rows, jacobian.equations()], "csr")
            values = np.append(values, np.zeros(len(kept)))
        widths = np.full(jacobian.width, np.inf)
        widths[: len(model.free)] = (tape.upper - tape.lower)[model.free]
        balancings = _BALANCINGS * (model.signs.is_convex and bool(model.constraints.size))
        unknowns = np.append(np.abs(point.unknowns) + np.abs(step), point.values[kept])
        row_sizes, sizes = natural_sizes(rows, values, unknowns, widths, balancings)
        has_grown = bool((sizes > 3 * self.sizes).any())
        self.row_sizes, self.sizes = np.fmax(row_sizes, self.row_sizes), np.fmax(sizes, self.sizes)
        return has_grown and getattr(self.system, "basis", None) is None

    def grow(self, point: Point, energy: float) -> bool:
        """Takes new sizes if the point has outgrown the old ones, which regularise too much."""
        sizes = self.sizes
        is_outgrown = (np.abs(point.unknowns) > _OUTGROWN * sizes[: len(point.unknowns)]).any()
        if not is_outgrown or getattr(self.system, "basis", None) is not None:
            return False
        self.measure(point)
        self._set_units(self.sizes, max(energy, self.energy))
        return True

    def prepare(self, energy: float) -> None:
        """`energy` is the objective's natural size, for each row or unknown."""
        sizes = self.sizes
        if isinstance(self.system, DenseSystem) and self.is_constant:
            sizes = self.system.orthogonalise(self.row_sizes, sizes)
        self._set_units(sizes, energy)

    def _set_units(self, sizes: Array, energy: float) -> None:
        model, self.energy = self.model, energy
        self.metric = energy / np.square(sizes)
        self.compliance = np.square(self.row_sizes) / energy
        self._guards = _FLAT * self.metric
        if isinstance(self.system, SparseSystem):
            border = np.r_[model.condensed : model.count, len(model.plus) : len(self.row_sizes)]
            units = np.append(self.metric, -self.compliance[border])
            self._guards = _GUARD * units * bool(border.size)
            self.system.scales = np.abs(units) ** -0.5
        self.soften()

    def soften(self, wanted: Array | float = 0.0) -> None:
        """Sets the proximal term on each row's multiplier."""
        model = self.model
        self.slackness = proximal(wanted, self.compliance[: model.count])
        self.slackness[model.owners[model.faces]] = 0.0

    def update(self, point: Point) -> None:
        if not self.is_constant:
            self.jacobian.refresh(self.model.row_slopes(point))
            self.system.update(self.jacobian)

    def factor(self, stiffness: Array, point: Point, adjoints: Array, damping: float) -> bool:
        """Shifts the Hessian by no less than `damping`, and by as much as makes it definite."""
        parts = self.model.curvatures
        bends = [part.weights(point.values, point.slopes, adjoints) for part in parts]
        if not np.isfinite(weights := np.concatenate([stiffness, *bends])).all():
            return False
        self.system.assemble(weights)
        self.is_shifted = not self._has_inertia(damping)
        self.is_partial = self.is_shifted and len(self.metric) > _MANY_UNKNOWNS
        if self.is_partial:
            # A shift for the worst of many concave terms would hold back all the other unknowns.
            convex = [
                part.convex_part(own, adjoints) for part, own in zip(parts, bends, strict=True)
            ]
            if self._drop_concave(weights, np.concatenate([stiffness, *convex]), damping):
                return True
        if self.is_shifted:
            self.shift = max(8 * damping, self.shift / 3 or _FIRST_SHIFT)
            while not self._has_inertia(self.shift):
                self.shift *= 8
                if self.shift > _LARGEST_SHIFT:
                    return False
        return True

    def _drop_concave(self, weights: Array, convex: Array, damping: float) -> bool:
        """Leaves out a share of the concave terms: half the last, doubled until it is enough."""
        self._dropped = max(self._dropped / 2, _LEAST_DROP)
        while True:
            self.system.assemble((1 - self._dropped) * weights + self._dropped * convex)
            if (is_definite := self._has_inertia(damping + _LEAST_SHIFT)) or self._dropped == 1:
                return is_definite
            self._dropped = min(2 * self._dropped, 1.0)

    def is_flat(self) -> bool:
        """Whether the last equations were nearly flat in some direction. Spoils their factor."""
        return not self._has_inertia(-_LEAST_SHIFT)

    def _has_inertia(self, shift: float) -> bool:
        slackness = self.slackness[self.model.condensed :]
        return bool(self.system.factor((_PRIMAL + shift) * self.metric, slackness, self._guards))


def proximal(wanted: Array | float, compliance: Array) -> Array:
    """The term on a multiplier that is nearest to the one wanted, within its limits."""
    return np.minimum(np.maximum(wanted, _DUAL * compliance), _SOFT_DUAL * compliance)
