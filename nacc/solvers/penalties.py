"""Measures a constrained program: how far each constraint fails, how steep it is, how it pulls.

Arrays run over the elements of all the constraints, in the order of the penalty weights.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nacc.backend.kernel import compile_values
from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.solvers.contract import Solution
from nacc.solvers.proven import element_name

PROBES = 16


class PenaltySample(NamedTuple):
    x: Array
    objective: float
    violations: Array

    @property
    def violation(self) -> float:
        return float(self.violations.max(initial=0.0))

    def penalty(self, weights: Array) -> float:
        return self._replace(objective=0.0).penalized(weights)

    def penalized(self, weights: Array) -> float:
        with np.errstate(all="ignore"):
            value = self.objective + float(np.sum(weights * self.violations))
        return value if math.isfinite(value) else math.inf


class ConstraintEvaluator:
    def __init__(self, program: Program, threads: int | None) -> None:
        self._program = program
        _, *excesses = program.roots
        self._kernel = compile_values(program, program.roots, threads=threads)
        self._owners = np.repeat(np.arange(len(excesses)), [node.size for node in excesses])
        self._equal = np.array([each.equality for each in program.constraints])[self._owners]

    def sample(self, x: Array) -> PenaltySample:
        values = self._kernel.values(x)
        violations = np.where(self._equal, np.abs(values[1:]), np.maximum(values[1:], 0.0))
        return PenaltySample(
            x, float(values[0]), np.where(np.isnan(violations), np.inf, violations)
        )

    def probes(self, x: Array, distance: float) -> list[Array]:
        """Points of the box at about that distance from x, always in the same directions."""
        lower, upper, _ = self._program.region
        steps = np.random.default_rng(0).standard_normal((PROBES, x.size))
        steps *= distance / math.sqrt(x.size)
        inside = (lower <= x + steps) & (x + steps <= upper)
        return list(np.clip(x + np.where(inside, steps, -steps), lower, upper))

    def slopes(self, x: Array, distance: float) -> tuple[float, Array]:
        """Estimates the length of the objective's gradient and of each constraint's, or gives 0.

        Secants serve a million constraints as cheaply as one, and see past a flat or kinked x.
        """
        centre = self._kernel.values(x)
        lengths, moved = np.zeros(centre.size), np.zeros(centre.size)
        for probe in self.probes(x, distance):
            with np.errstate(all="ignore"):
                change = self._kernel.values(probe) - centre
            finite = np.isfinite(change)
            lengths[finite] = _hypot(lengths[finite], np.abs(change[finite]))
            moved[finite] += np.mean(np.square(probe - x))
        slopes = np.divide(lengths, np.sqrt(moved), out=np.zeros(centre.size), where=moved > 0)
        return float(slopes[0]), slopes[1:]

    def pulls(self, solution: Solution) -> tuple[Array, NDArray[np.bool_]]:
        """Each multiplier as a share of its weight, and which constraints fail at some point."""
        total, touched = np.zeros(self._owners.size), self._equal.copy()
        for point, weight in zip(solution.points, solution.weights, strict=True):
            signs = np.sign(self._kernel.values(point)[1:])
            total += weight * np.where(self._equal, signs, np.maximum(signs, 0.0))
            touched |= signs >= 0
        return np.abs(total) / float(solution.weights.sum()), touched

    def worst(self, sample: PenaltySample) -> str:
        """Names the constraint that fails by most, and by how much."""
        name = element_name(self._program, int(np.argmax(sample.violations)))
        return f"{name} fails by {sample.violation:.3g}"


def _hypot(left: Array, right: Array) -> Array:
    """Of sizes. NumPy's comes from the C library, whose last bit differs between platforms."""
    larger = np.maximum(left, right)
    ratio = np.minimum(left, right) / np.where(larger > 0, larger, 1.0)
    return larger * np.sqrt(1.0 + ratio * ratio)
