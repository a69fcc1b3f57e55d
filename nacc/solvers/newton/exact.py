"""Puts a variable exactly on the bound or the kink that an interior point has only come near."""

import numpy as np

from nacc.ir.node import Array
from nacc.solvers.newton.cones import Cones
from nacc.solvers.newton.curvature import Norm
from nacc.solvers.newton.path import Path
from nacc.tape.table import Mask

# A root this much smaller than x is 0.
_CANCELLED = 1e-6


def loose_slacks(path: Path) -> Mask:
    """Those that are larger than their duals, in natural units. A row with none is held at 0."""
    slacks = path.slacks
    return np.asarray(slacks.values > slacks.duals * path.equations.compliance[path.model.owners])


def snapped(path: Path) -> Array:
    model, equations, point = path.model, path.equations, path.point
    is_loose = loose_slacks(path)
    is_held = np.zeros(len(model.plus), bool)
    is_held[: model.count] = np.bincount(model.owners, is_loose, model.count) == 0
    norms: list[tuple[Norm | Cones, slice]] = [*model.norms, *model.cones]
    for norm, at in norms:
        edges = norm.family.edges
        is_held[at][: edges.size] = np.repeat(norm.is_tip(path.barrier), edges.shape[1])
    is_affine = model.tape.is_affine
    rows = equations.jacobian.rows()
    is_single = (np.diff(rows.indptr) == 1) & is_affine[model.plus] & is_affine[model.minus]
    held = np.flatnonzero(is_held & is_single)
    columns, slopes = rows.indices[rows.indptr[held]], rows.data[rows.indptr[held]]
    values = point.values[model.plus] - point.values[model.minus]
    values[: model.count] = point.rows
    is_own = (columns < len(model.free)) & (slopes != 0)
    held, columns, slopes = held[is_own], columns[is_own], slopes[is_own]
    if path.is_convex and not held.size:
        return model.variables(point.unknowns)
    # The other variables follow, so that the rows which they share still hold.
    unknowns = point.unknowns + path.closing_step(np.where(is_held[: model.count], point.rows, 0.0))
    near = point.unknowns[columns]
    roots = near - values[held] / slopes
    unknowns[columns] = np.where(np.abs(roots) < _CANCELLED * np.abs(near), 0.0, roots)
    x = model.variables(unknowns)
    is_on_face = ~is_loose[model.faces]
    x[model.bounded[is_on_face]] = model.bounds[is_on_face]
    return x
