"""The order of the pivots, and the fronts: runs of the factor's columns that share their rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spilu

from nacc.backend.jit import entry

Indices = NDArray[np.intp]
# A factor of more entries would take over 2 GB.
_MOST_ENTRIES = 250_000_000
# A front takes a column while the zeros that it stores stay within this share, or this number.
_ZERO_SHARE, _FREE_ZEROS = 0.08, 12


class EliminationTree(NamedTuple):
    """The elimination tree in postorder. `heights` count each column's entries, with its pivot."""

    order: Indices
    parents: Indices
    heights: Indices


class Fronts(NamedTuple):
    """Front f has the columns from `firsts[f]`, and the rows from `rows[starts[f]]`, its own first.

    `places` are those of the rows in the parent's front. Its block of L lies by columns from
    `blocks[f]`, and what it leaves for its parent lies by columns from `updates[f]`.
    """

    firsts: Indices
    starts: Indices
    rows: NDArray[np.uint32]
    places: NDArray[np.uint32]
    blocks: Indices
    updates: Indices
    last_children: Indices
    siblings: Indices


def eliminate(upper: Any) -> EliminationTree | None:
    """None if the factor would not fit."""
    order = _minimum_degree(upper)
    size = len(order)
    parents, heights, positions = np.full(size, -1), np.ones(size, np.intp), np.ones(size, np.intp)
    ends, columns, _ = _permuted(upper, order)
    if not _grow_tree(ends, columns, parents, heights, np.full(size, -1)):
        return None
    _postorder(parents, positions, np.empty(size + 1, np.intp))
    nodes = _inverse(positions)
    return EliminationTree(order[nodes], np.append(positions, -1)[parents[nodes]], heights[nodes])


def make_fronts(upper: Any, tree: EliminationTree) -> tuple[Fronts, Indices, int]:
    """Also where each of the matrix's entries lies in L, and the room that the updates need."""
    size = len(tree.order)
    owners = np.empty(size, np.intp)
    _amalgamate(tree.parents, tree.heights, owners)
    firsts = np.append(np.flatnonzero(np.diff(owners, prepend=-1)), size)
    widths, lasts = np.diff(firsts), firsts[1:] - 1
    below, parents = tree.heights[lasts] - 1, np.append(owners, -1)[tree.parents[lasts]]
    starts = np.append(0, np.cumsum(widths + below))
    blocks = np.append(0, np.cumsum(widths * (widths + below)))
    rows, places = np.zeros((2, starts[-1]), np.uint32)
    fronts = Fronts(firsts, starts, rows, places, blocks, *np.full((3, len(widths)), -1))
    ends, columns, sources = _permuted(upper, tree.order)
    targets = np.empty(upper.nnz, np.intp)
    _fill_rows(fronts, parents, owners, (ends, columns, sources), starts[:-1].copy(), targets)
    room = _stack_updates(fronts, parents, np.square(below), np.zeros(len(widths), np.intp))
    return fronts, targets, room


def _minimum_degree(upper: Any) -> Any:
    """SuperLU's order, which comes with an incomplete factor that is made to drop everything."""
    size = upper.shape[0]
    degrees = np.diff(upper.indptr) + np.bincount(upper.indices, minlength=size)
    # Full rows would take it quadratic time, and belong last anyway. The limit is AMD's.
    is_light = degrees <= 10 * np.sqrt(size)
    light = np.flatnonzero(is_light)
    if not light.size:
        return np.arange(size)
    pattern = sparse.csc_array((np.ones(upper.nnz), upper.indices, upper.indptr), upper.shape)
    pattern = pattern if is_light.all() else pattern[:, light][light]
    dominant = (pattern + size * sparse.eye_array(len(light))).tocsc()
    options = {"SymmetricMode": True, "Equil": False, "RowPerm": "NOROWPERM"}
    factor = spilu(dominant, 1.0, 1.0, None, "MMD_AT_PLUS_A", 0.0, 1, 1, options)
    return np.append(light[_inverse(factor.perm_c)], np.flatnonzero(~is_light))


def _inverse(permutation: Any) -> Indices:
    inverse = np.empty(len(permutation), np.intp)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


def _permuted(upper: Any, order: Indices) -> tuple[Indices, ...]:
    """The lower triangle by rows: their ends, and each entry's column and place in `upper`."""
    positions = _inverse(order)
    left, right = positions[upper.indices], np.repeat(positions, np.diff(upper.indptr))
    at = np.maximum(left, right), np.minimum(left, right)
    lower = sparse.csr_array((np.arange(upper.nnz), at), upper.shape)
    return tuple(each.astype(np.intp) for each in (lower.indptr, lower.indices, lower.data))


@entry
def _grow_tree(ends: Any, columns: Any, parents: Any, heights: Any, marks: Any) -> bool:
    """Row i of L is the paths up the tree from the columns of the matrix's row i."""
    entries = 0
    for row in range(len(parents)):
        marks[row] = row
        for at in range(ends[row], ends[row + 1]):
            column = columns[at]
            while marks[column] != row:
                if parents[column] < 0:
                    parents[column] = row
                marks[column] = row
                heights[column] += 1
                entries += 1
                column = parents[column]
        if entries > _MOST_ENTRIES:
            return False
    return True


@entry
def _postorder(parents: Any, sizes: Any, ends: Any) -> None:
    """Turns `sizes`, all 1, into positions. The last of `ends` serves the roots' parent, -1."""
    for node in range(len(parents)):
        if parents[node] >= 0:
            sizes[parents[node]] += sizes[node]
    ends[-1] = len(parents)
    for node in range(len(parents) - 1, -1, -1):
        position = ends[parents[node]] - 1
        ends[parents[node]] -= sizes[node]
        ends[node] = sizes[node] = position


@entry
def _amalgamate(parents: Any, heights: Any, owners: Any) -> None:
    owners[0], width, zeros = 0, 1, 0
    for column in range(1, len(parents)):
        zeros += width * (heights[column] + 1 - heights[column - 1])
        allowed = _FREE_ZEROS + _ZERO_SHARE * width * (heights[column] + width / 2)
        if parents[column - 1] == column and zeros <= allowed:
            owners[column], width = owners[column - 1], width + 1
        else:
            owners[column], width, zeros = owners[column - 1] + 1, 1, 0


@entry
def _fill_rows(fronts: Any, parents: Any, owners: Any, lower: Any, tops: Any, targets: Any) -> None:
    """The same paths as in `_grow_tree`, over fronts. `tops` are where their next rows go."""
    firsts, starts, rows, places, blocks = fronts[:5]
    ends, columns, sources = lower
    for row in range(len(owners)):
        # Every front's own columns are its first rows, wherever the matrix has entries.
        tops[owners[row]] += 1
        rows[tops[owners[row]] - 1] = row
        for at in range(ends[row], ends[row + 1]):
            own = front = owners[columns[at]]
            child = -1
            while True:
                is_new = rows[tops[front] - 1] != row
                if is_new:
                    rows[tops[front]] = row
                    tops[front] += 1
                if child >= 0:
                    places[tops[child] - 1] = tops[front] - 1 - starts[front]
                if not is_new:
                    break
                child, front = front, parents[front]
            column = (columns[at] - firsts[own]) * (starts[own + 1] - starts[own])
            targets[sources[at]] = blocks[own] + column + tops[own] - 1 - starts[own]


@entry
def _stack_updates(fronts: Any, parents: Any, sizes: Any, sides: Any) -> int:
    """Updates lie on two stacks, a front's and its children's apart, so that none is moved."""
    updates, last_children, siblings = fronts[5:]
    for front in range(len(parents) - 1, -1, -1):
        if parents[front] >= 0:
            sides[front] = 1 - sides[parents[front]]
    low = high = room = 0
    for front in range(len(parents)):
        if sides[front]:
            updates[front], high = high, high + sizes[front]
        else:
            updates[front], low = low, low + sizes[front]
        room = max(room, low + high)
        child = last_children[front]
        while child >= 0:
            low, high = low - sizes[child] * sides[front], high - sizes[child] * sides[child]
            child = siblings[child]
        if parents[front] >= 0:
            siblings[front], last_children[parents[front]] = last_children[parents[front]], front
    for front in range(len(parents)):
        if sides[front]:  # That stack grows down from the far end.
            updates[front] = room - updates[front] - sizes[front]
    return room
