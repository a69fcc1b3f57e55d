"""The first slacks and duals: on the central path, or near those of an earlier result."""

from typing import Any

import numpy as np

from nacc.files.results import Record
from nacc.ir.node import Array
from nacc.solvers.newton.equations import Equations
from nacc.solvers.newton.model import Model, Point
from nacc.tape import sweeps


def inside(model: Model, unknowns: Array, sizes: Array, push: float) -> Array:
    """The unknowns, with each variable at least this share of its size inside the box."""
    lower, upper = model.tape.lower[model.free], model.tape.upper[model.free]
    depths = np.minimum(push * sizes[: len(lower)], min(push, 0.5) * (upper - lower))
    return model.lift(
        model.variables(np.clip(unknowns[: len(lower)], lower + depths, upper - depths))
    )


def objective_size(model: Model, equations: Equations, adjoints: Array) -> float:
    """How much the objective changes over the natural sizes of the unknowns."""
    rows, first = equations.row_sizes, model.count
    size = np.abs(adjoints[model.unknowns]) @ equations.sizes[: len(model.unknowns)]
    size += model.costs @ rows[model.owners]
    for part in model.curvatures:
        own, weights = rows[first : first + len(part.plus)], np.abs(adjoints[part.family.slots])
        first += len(part.plus)
        if part.family.rule == "norm":
            size += weights @ own[: part.family.edges.size].reshape(part.family.edges.shape).max(1)
        elif model.signs.is_convex and part.family.rule == "square":
            size += weights @ np.square(own)
    return float(size)


def central(model: Model, point: Point, pushes: Array, barrier: float) -> tuple[Array, Array]:
    """Slacks that are at least their pushes, and duals that give each the same product."""
    depths = _depths(model, point)
    is_added = model.signs.is_convex | (model.shares < 1)
    slacks = np.where(is_added, depths + pushes, np.maximum(depths, pushes))
    slacks[model.faces] = depths[model.faces]
    return slacks, _balanced(model, barrier / slacks)


def fits(model: Model, record: Record) -> bool:
    """Whether the record's slopes and multipliers may be those of this model, on other data."""
    arrays = record.slopes, record.multipliers
    lengths = len(model.tape.kink_edges), len(model.tape.constraints)
    return record.status != "infeasible" and all(
        array is not None and len(array) == length and np.isfinite(array).all()
        for array, length in zip(arrays, lengths, strict=True)
    )


def recorded_slopes(model: Model, point: Point, record: Record) -> Array:
    """Those of the point's edges, with the record's at the kinks."""
    slopes = point.slopes.copy()
    slopes[model.tape.kink_edges] = record.slopes
    return slopes


def resumed(
    model: Model, point: Point, record: Record, compliance: Array, barrier: float
) -> tuple[Array, Array, Array]:
    """The slacks, duals and multipliers of a record, with no product under the barrier weight."""
    assert record.multipliers is not None
    tape, slopes = model.tape, recorded_slopes(model, point, record)
    adjoints, multipliers = np.zeros(tape.size), np.zeros(model.count)
    adjoints[tape.objective], adjoints[tape.constraints] = 1.0, record.multipliers
    sweeps.reverse(tape.table, slopes, adjoints)
    multipliers[model.constraints] = record.multipliers[model.is_live]
    duals = multipliers[model.owners]
    duals[model.faces] = adjoints[model.bounded] * np.where(
        model.bounds == tape.lower[model.bounded], 1, -1
    )
    for family, slacks in model.pairs + model.epigraphs:
        duals[slacks] = adjoints[family.slots, None] * slopes[family.edges]
    depths = _depths(model, point)
    least = barrier / np.maximum(depths, np.sqrt(barrier * compliance[model.owners]))
    duals = _balanced(model, np.maximum(duals, least))
    slacks = np.maximum(depths, barrier / duals)
    slacks[model.faces] = depths[model.faces]
    return slacks, duals, multipliers


def _depths(model: Model, point: Point) -> Any:
    return np.maximum(-model.sides * point.rows[model.owners], 0.0)


def _balanced(model: Model, duals: Array) -> Array:
    """The two duals of one row must sum to their costs."""
    costs, sums = (np.bincount(model.owners, each)[model.owners] for each in (model.costs, duals))
    return np.where(model.shares < 1, duals * costs / sums, duals)
