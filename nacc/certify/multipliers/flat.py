"""Pins a variable for each open direction along which the circuit is exactly constant.

Collinear columns leave such a direction, as dummies that sum to an intercept do. No load can cancel
rounding along it. But every point has an equal one with that variable at its pin.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from nacc.certify.multipliers.closure import row_jacobian
from nacc.certify.multipliers.expansion import Expansion
from nacc.ir.node import Array
from nacc.rigorous.rounding import TINY
from nacc.tape import sweeps
from nacc.tape.table import Indices, Tape

# The search is dense. It takes a pivot under this share of the largest for a 0.
_MOST_VARIABLES, _MOST_PRODUCTS, _RANK_TOLERANCE = 3000, 3e9, 1e-11


def pinned(expansion: Expansion, plus: Indices, minus: Indices) -> Tape | None:
    """None if no direction is proven flat. Those that the rows `plus - minus` miss are tried."""
    tape = expansion.tape
    is_open = np.isinf(tape.lower) & np.isinf(tape.upper) & (expansion.linear_term == 0)
    if not 0 < len(columns := np.flatnonzero(is_open)) <= _MOST_VARIABLES:
        return None
    found = row_jacobian(tape, expansion.slopes, plus, minus, columns, len(columns))
    if not found or np.square(np.diff(found[0].indptr), dtype=float).sum() > _MOST_PRODUCTS:
        return None
    gram = (found[0].T @ found[0]).toarray()
    scales = (np.diag(gram) + TINY) ** -0.5
    if not np.isfinite(gram := gram * scales * scales[:, None]).all():
        return None
    triangle, order = linalg.qr(gram, mode="r", pivoting=True)
    rank = int((np.abs(np.diag(triangle)) > _RANK_TOLERANCE).sum())
    kept, spare = order[:rank], order[rank:]
    shares = linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:])
    lower, upper = tape.lower.copy(), tape.upper.copy()
    for column, share in zip(spare, shares.T, strict=True):
        # It moves no other spare variable, so that their pins do not disturb each other.
        direction, pin = np.zeros(tape.dimension), columns[column]
        direction[pin] = 1.0
        direction[columns[kept]] = np.round(-share * scales[kept] / scales[column])
        if np.isfinite(direction).all() and _is_flat(tape, direction):
            lower[pin] = upper[pin] = expansion.x[pin]
    return None if np.array_equal(lower, tape.lower) else replace(tape, lower=lower, upper=upper)


def _is_flat(tape: Tape, direction: Array) -> bool:
    """Encloses each slot's change. A maximum moves with its operands if they all move alike."""
    kinds = tape.table.kinds.copy()
    for family in tape.families:
        kinds[family.slots] = sweeps.MAXIMUM
    lower, upper = np.zeros((2, tape.size))
    lower[: tape.dimension] = upper[: tape.dimension] = direction
    table = tape.table._replace(kinds=kinds)
    sweeps.enclose_forward(table, tape.weights, lower, upper, tape.zero + 1, tape.size)
    for family in tape.families:
        moves = lower[family.slots, None] if family.rule in ("max", "logsumexp") else 0.0
        if ((lower[family.operands] != moves) | (upper[family.operands] != moves)).any():
            return False
    roots = np.append(tape.constraints, tape.objective)
    return not (lower[roots].any() or upper[roots].any())
