"""Splits a sum over many rows into pieces of bounded size, whose exact sum is the function."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from nacc.certify.packing import packed
from nacc.certify.rebuilding import rebuilt
from nacc.graph import build, gates
from nacc.graph.node import (
    Array,
    Concat,
    Constant,
    Contract,
    Gather,
    Map,
    Node,
    Reduce,
    Shape,
    View,
    circuit_nodes,
)
from nacc.graph.strides import Affine, dense_strides, substitute, unflatten

# The most elements that one array of a piece should hold.
PIECE_ELEMENTS = 1 << 19
_MOST_TERMS = 256

# A node, and the axis along which it is cut.
Cut = tuple[Node, int]


def pieces(output: Node, fixed: Mapping[Node, Array]) -> Iterator[Node]:
    """Scalar nodes that add up to `output`. They are made as they are needed."""
    peaks = _peaks(output)
    for term, factors in _terms(output, peaks):
        for piece in _blocks(term, peaks[term], fixed):
            for factor in factors:
                piece = Map(gates.MULTIPLY, (piece, factor))
            yield packed(piece, fixed)


def _peaks(root: Node) -> dict[Node, int]:
    """For each node, the size of the largest array that is computed on the way to it."""
    peaks: dict[Node, int] = {}
    for node in circuit_nodes([root]):
        # Fixed arrays exist already, and are copied once where computed ones are at every point.
        peaks[node] = 0 if node.varies else node.size // 4
        if node.varies and node.operands:
            own = 0 if isinstance(node, View) else node.size
            peaks[node] = max(own, *map(peaks.__getitem__, node.operands))
    return peaks


def _terms(output: Node, peaks: dict[Node, int]) -> list[tuple[Node, tuple[Node, ...]]]:
    """Opens sums and fixed multiples of large scalars, into terms with their fixed factors."""
    terms: list[tuple[Node, tuple[Node, ...]]] = []
    pending: list[tuple[Node, tuple[Node, ...]]] = [(output, ())]
    minus = (build.constant(-1.0),)
    while pending:
        node, factors = pending.pop()
        opens = peaks[node] > PIECE_ELEMENTS and len(terms) + len(pending) < _MOST_TERMS
        gate = node.gate if opens and isinstance(node, Map) else None
        if gate in (gates.ADD, gates.SUBTRACT):
            left, right = node.operands
            pending += [(left, factors), (right, factors + minus * (gate is gates.SUBTRACT))]
        elif gate is gates.NEGATE:
            pending.append((node.operands[0], factors + minus))
        elif gate is gates.MULTIPLY and not all(operand.varies for operand in node.operands):
            factor, rest = sorted(node.operands, key=lambda operand: operand.varies)
            pending.append((rest, (*factors, factor)))
        elif node.varies:
            terms.append((node, factors))
    return terms


def _blocks(term: Node, peak: int, fixed: Mapping[Node, Array]) -> Iterator[Node]:
    """A sum or an inner product in blocks of its longest axis, if that makes its arrays smaller."""
    is_sum = isinstance(term, Contract) or (isinstance(term, Reduce) and term.kind == "sum")
    shape = term.operands[0].shape if is_sum else ()
    if peak > PIECE_ELEMENTS and shape:
        length = max(shape)
        count = min(-(-peak // PIECE_ELEMENTS), length)
        cutter = _Cutter(term, shape.index(length), fixed)
        while count > 1:
            ends = [length * block // count for block in range(count + 1)]
            trial = cutter.block(slice(ends[-2], length))
            # An array that the cut does not reach would be computed again for each block.
            if _peaks(trial)[trial] * count <= 2 * peak:
                yield from map(cutter.block, map(slice, ends, ends[1:]))
                return
            count //= 2
    yield term


class _Cutter:
    """Pushes a slice of one summed axis down toward the data."""

    def __init__(self, term: Node, axis: int, fixed: Mapping[Node, Array]) -> None:
        self.term = term
        self.fixed = fixed
        self.first_axes: list[int | None] = [axis]
        if isinstance(term, Contract):
            self.first_axes.append(term.labels[1].index(term.labels[0][axis]))
        self.plan: dict[Cut, list[int | None] | None] = {}
        pending = _cuts(term, self.first_axes)
        while pending:
            if (cut := pending.pop()) not in self.plan:
                self.plan[cut] = axes = _operand_axes(*cut)
                pending += _cuts(cut[0], axes) if axes else []

    def block(self, rows: slice) -> Node:
        made: dict[Cut, Node] = {}

        def operands(node: Node, axes: list[int | None]) -> list[Node]:
            pairs = zip(node.operands, axes, strict=True)
            return [operand if axis is None else made[operand, axis] for operand, axis in pairs]

        for node, axis in sorted(self.plan, key=lambda cut: (cut[0].serial, cut[1])):
            shape = (*node.shape[:axis], rows.stop - rows.start, *node.shape[axis + 1 :])
            if axes := self.plan[node, axis]:
                sources = operands(node, axes)
                made[node, axis] = (
                    _cut_view(node, shape, *sources)
                    if isinstance(node, View)
                    else rebuilt(node, sources)
                )
            elif node.varies:
                strides = dense_strides(node.shape)
                made[node, axis] = build.view(node, shape, rows.start * strides[axis], strides)
            else:
                made[node, axis] = Constant(self.fixed[node][(*[slice(None)] * axis, rows)])
        return rebuilt(self.term, operands(self.term, self.first_axes))


def _cuts(node: Node, axes: list[int | None]) -> list[Cut]:
    pairs = zip(node.operands, axes, strict=True)
    return [(operand, axis) for operand, axis in pairs if axis is not None]


def _operand_axes(node: Node, axis: int) -> list[int | None] | None:
    """The axis of each operand that a slice of `axis` cuts, or None if the slice stops here."""
    if not node.varies:
        return None
    if isinstance(node, Map) or (isinstance(node, Concat) and node.axis != axis):
        return [axis] * len(node.operands)
    if isinstance(node, Reduce):
        return [[at for at in range(len(node.operands[0].shape)) if at not in node.axes][axis]]
    if isinstance(node, Contract):
        label = node.labels[2][axis]
        return [names.index(label) if label in names else None for names in node.labels[:2]]
    if isinstance(node, Gather) and axis < len(node.operands[1].shape):
        return [None, axis]
    return _viewed_axis(node, axis) if isinstance(node, View) else None


def _viewed_axis(node: View, axis: int) -> list[int | None] | None:
    """The operand's axis that moves in step with `axis`, and with no other."""
    source, length = node.operands[0].shape, node.shape[axis]
    indices = unflatten(Affine(node.offset, node.strides), node.shape, source)
    if indices is not None:
        moving = [at for at, index in enumerate(indices) if index.strides[axis]]
        unit = Affine(0, tuple(int(at == axis) for at in range(len(node.shape))))
        follows = len(moving) == 1 and indices[moving[0]] == unit and source[moving[0]] == length
        return [moving[0]] if follows else None
    # A reshape that merges later axes still keeps the first one apart.
    row = dense_strides(source)[0]
    lowest, highest = Affine(node.offset, node.strides[1:]).span(node.shape[1:])
    apart = axis == 0 and (source[0], row) == (length, node.strides[0])
    return [0] if apart and lowest >= 0 and highest < row else None


def _cut_view(node: View, shape: Shape, source: Node) -> Node:
    flat = Affine(node.offset, node.strides)
    if (indices := unflatten(flat, node.shape, node.operands[0].shape)) is not None:
        flat = substitute(Affine(0, dense_strides(source.shape)), indices, len(shape))
    return build.view(source, shape, *flat)
