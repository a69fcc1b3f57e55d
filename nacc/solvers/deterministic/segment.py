"""Reads a certificate off the softrelu variant, without searching for its points.

Near a minimiser of the variant of width a, kink j has an argument z_j in (-a, a), and its slope is
the mean of relu's slope over z_j + t, for t in [-a, a]. So if some line moves every such argument
by exactly a, up or down, the mean relu gradient from x - line to x + line is the softrelu gradient,
which is 0. The pieces of that segment give the points, and their lengths the weights.

The line is how far the minimiser moves under a linear_term that shifts every slope by a half, and
that linear_term is half the difference between the relu gradients on the two sides of all those
kinks.
"""

import numpy as np

from nacc.ir.node import Array
from nacc.solvers.deterministic.descents import Descents
from nacc.solvers.deterministic.loops.pieces import cut, new_pieces
from nacc.solvers.deterministic.loops.problem import FINISHED
from nacc.solvers.deterministic.run import POINT_NUMBERS, Run, length

_WIDTHS = _CORRECTIONS = 3


def certify_on_segment(run: Run, descents: Descents) -> bool:
    """Works where the near kinks are independent, and none lies inside another."""
    path = descents.path
    if len(path) < 2:
        return False
    near = (k for k in range(1, len(path)) if length(path[k].x - run.best) < 0.05 * run.delta)
    chosen = next(near, len(path) - 1)
    (width, x), wider = path[chosen], path[chosen - 1]
    # The kinks' arguments are proportional to the width, so they grow along this drift.
    drift = (wider.x - x) / (wider.width - width)
    for _ in range(_WIDTHS):
        run.set_width(width)
        segment = _find_segment(run, descents, x, 4 * width * drift)
        if segment is None:
            return False
        x, line = segment
        if length(line) < 0.9 * run.delta:
            return _certify(run, descents, x, line)
        narrower = width * 0.3 * run.delta / length(line)
        x, width = run.clipped(x - (width - narrower) * drift), narrower
    return False


def _find_segment(
    run: Run, descents: Descents, x: Array, outward: Array
) -> tuple[Array, Array] | None:
    """The minimiser near x, and the line. `outward` leads across the near kinks, and no others."""
    settled = descents.settle(x)
    if settled is None:
        return None
    x = settled.x
    outward = run.jittered(x + outward, 1e-3 * length(outward) / np.sqrt(x.size)) - x
    line = np.zeros(x.size)
    # Curvature adds to that term, so it is measured again across the far shorter line.
    for _ in range(2):
        sides = [run.evaluate(run.clipped(x + side * outward))[1] for side in (-1, 1)]
        linear_term = (sides[0] - sides[1]) / 2 + settled.gradient
        perturbed = descents.settle(x + line, linear_term)
        if perturbed is None:
            return None
        line = perturbed.x - x
        outward = -1.01 * line
    return x, line


def _certify(run: Run, descents: Descents, middle: Array, line: Array) -> bool:
    """Cuts the segment, and moves it for as long as errors in the line leave its mean too long."""
    capacity = min(2 * middle.size, POINT_NUMBERS // middle.size)
    for _ in range(1 + _CORRECTIONS):
        pieces = new_pieces(middle, line, run.epsilon, capacity)
        if run.drive(cut, pieces) != FINISHED:
            return False
        ends = pieces.ends[: pieces.state.count + 1]
        weights = np.diff(ends) / (ends[-1] - ends[0])
        points = run.clipped(middle + np.outer((ends[:-1] + ends[1:]) / 2, line))
        mean = np.zeros(middle.size)
        for weight, point in zip(weights, points, strict=True):
            mean += weight * run.evaluate(point)[1]
        gaps = np.where(mean > 0, middle - run.problem.lower, run.problem.upper - middle)
        residual = np.where(gaps > run.delta, mean, 0.0)
        if length(residual) <= run.epsilon:
            return _prove(run, middle, points, weights, 1e3 * descents.worthwhile)
        if length(residual) > 100 * run.epsilon:
            return False
        # The mean responds to a move of the segment as the softrelu gradient does.
        slopes = run.evaluate(middle, smooth=True)[1]
        corrected = descents.settle(middle, np.where(gaps > run.delta, slopes - mean, 0.0))
        if corrected is None:
            return False
        middle = corrected.x
    return False


def _prove(run: Run, middle: Array, points: Array, weights: Array, negligible: float) -> bool:
    """For the best point if the segment is within its reach, and else for the segment's middle."""
    x, value = middle, run.value(middle)
    if all(length(run.best - end) < 0.99 * run.delta for end in (points[0], points[-1])):
        x, value = run.best, run.best_value
    if value - run.best_value > negligible:
        return False
    proof = run.prove(x, value, points, weights)
    if 0 < len(proof.refused) < weights.size:
        # A piece too short to be clear of its kinks hands its weight to a neighbour.
        kept = np.delete(np.arange(weights.size), proof.refused)
        merged = np.add.reduceat(weights, np.append(0, kept[1:]))
        proof = run.prove(x, value, points[kept], merged)
    return proof.norm <= run.epsilon
