"""Forward and reverse differentiation, as transforms of the lowered DAG.

A derivative is more nodes of the same kinds, so either transform applies to the other's output,
and to its own. The rules for gates are in their records.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

from nacc.ir.node import Gather, Map, Node, Reduce, Shape, View, circuit_nodes
from nacc.ir.strides import Affine, dense_strides, injective
from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError, Rules
from nacc.transform.algebra import Algebra, Assemble, Part, Scan, Scatter, SparseProduct, Winner


def reverse(
    make: Algebra,
    seeds: Mapping[Node, Node],
    sources: Sequence[Node],
    visit: Callable[[Node, Node], None] = lambda node, adjoint: None,
) -> list[Node]:
    """The gradient by each source of the outputs' sum, each weighted by its seed.

    `visit` is shown each node's adjoint, just before that is handed on.
    """
    adjoints = _Adjoints(make)
    for output, seed in seeds.items():
        adjoints.add(output, seed)
    for node in reversed(circuit_nodes(seeds)):
        if node.operands and (adjoint := adjoints.total(node)):
            visit(node, adjoint)
            shares = _PULLBACKS[type(node)](make, node, adjoint)
            for operand, share in zip(node.operands, shares, strict=False):
                adjoints.add(operand, share)
    return [adjoints.total(source) or make.uniform(0.0, source.shape) for source in sources]


def forward(make: Algebra, outputs: Sequence[Node], directions: Mapping[Node, Node]) -> list[Node]:
    """How fast each output moves while each source moves in its direction."""
    tangents = dict(directions)
    for node in circuit_nodes(outputs):
        moving = [tangents.get(operand) for operand in node.operands]
        moves = node.varies and any(moving)
        if moves and (tangent := _PUSHFORWARDS[type(node)](make, node, *moving)):
            tangents[node] = tangent
    return [tangents.get(output) or make.uniform(0.0, output.shape) for output in outputs]


def gate_shares(make: Algebra, node: Map, adjoint: Node) -> Sequence[Node]:
    """The adjoint times the partial derivative by each of the first operands."""
    if not node.gate.derivative:
        raise MissingRuleError(node.gate)
    return node.gate.derivative(make, adjoint, node, *node.operands)


def _gate_tangent(make: Algebra, node: Map, *tangents: Node | None) -> Node | None:
    terms = [
        share
        for at, tangent in enumerate(tangents)
        for share in (gate_shares(make, node, tangent)[at : at + 1] if tangent else ())
    ]
    return reduce(partial(make.apply, gates.ADD), terms) if terms else None


def _winners(make: Algebra, node: Reduce) -> tuple[Node, Node]:
    """A mask of the elements that attain a maximum, and how many share each."""
    if node.name != "max":
        raise MissingRuleError(node.name)
    (array,) = node.operands
    wins = make.apply(gates.EQUAL, array, make.broadcast(node, array.shape, node.axes))
    return wins, make.reduce("sum", wins, node.axes)


def _reduction_shares(make: Algebra, node: Reduce, adjoint: Node) -> list[Node]:
    shape = node.operands[0].shape
    if node.name == "sum":
        return [make.broadcast(adjoint, shape, node.axes)]
    wins, count = _winners(make, node)
    return [
        make.times(make.broadcast(make.apply(gates.DIVIDE, adjoint, count), shape, node.axes), wins)
    ]


def _reduction_tangent(make: Algebra, node: Reduce, tangent: Node) -> Node:
    if node.name == "sum":
        return make.reduce("sum", tangent, node.axes)
    wins, count = _winners(make, node)
    return make.apply(gates.DIVIDE, make.reduce("sum", make.times(tangent, wins), node.axes), count)


def _winner_shares(make: Algebra, node: Winner, adjoint: Node) -> list[Node]:
    vector, tournament = node.operands
    shares = make.view(tournament, vector.shape, Affine(0, (1,)))
    return [make.times(make.broadcast(adjoint, vector.shape, (0,)), shares)]


def _scan_shares(make: Algebra, node: Scan, adjoint: Node) -> list[Node]:
    return [make.reshape(make.scan(adjoint, node.axis, -node.step), node.operands[0].shape)]


def _sparse_shares(make: Algebra, node: SparseProduct, adjoint: Node) -> list[Node]:
    dense, values, rows, columns = node.operands
    return [Scatter(make.times(values, make.gather(adjoint, rows)), columns, dense.shape)]


def _assembled_tangent(make: Algebra, node: Assemble, *tangents: Node | None) -> Node:
    parts = [part._replace(node=z) for part, z in zip(node.parts, tangents, strict=True) if z]
    return make.assemble(node.shape, parts, tile=node.tile and all(tangents))


# A view has no rule here, since `_Adjoints` hands its shares straight on.
_PULLBACKS: Rules[Callable[..., Sequence[Node]]] = Rules(
    {
        Map: gate_shares,
        Reduce: _reduction_shares,
        Winner: _winner_shares,
        Scan: _scan_shares,
        SparseProduct: _sparse_shares,
        Assemble: lambda make, node, a: [make.view(a, z.shape, at) for z, at in node.parts],
        Gather: lambda make, node, a: [Scatter(a, node.operands[1], node.operands[0].shape)],
        Scatter: lambda make, node, a: [make.gather(a, node.operands[1])],
    }
)
_PUSHFORWARDS: Rules[Callable[..., Node | None]] = Rules(
    {
        Map: _gate_tangent,
        Reduce: _reduction_tangent,
        Assemble: _assembled_tangent,
        SparseProduct: lambda make, node, z, *_: SparseProduct((z, *node.operands[1:]), node.shape),
        Scan: lambda make, node, z: make.scan(make.reshape(z, node.shape), node.axis, node.step),
        View: lambda make, node, z: make.view(z, node.shape, Affine(node.offset, node.strides)),
        Gather: lambda make, node, z, _: make.gather(z, node.operands[1]),
        Scatter: lambda make, node, z, _: Scatter(z, node.operands[1], node.shape),
    }
)


class _Adjoints:
    """What each node has received: arrays of its own shape, and parts that cover some of it."""

    def __init__(self, make: Algebra) -> None:
        self._make = make
        self._whole: dict[Node, list[Node]] = defaultdict(list)
        self._parts: dict[Node, dict[tuple[Shape, Affine], list[Node]]] = defaultdict(dict)

    def add(self, node: Node, share: Node) -> None:
        """A view hands each share on at once, so that a sum of products stays one contraction."""
        while isinstance(node, View) and node.varies:
            share, position = self._in_memory_order(share, node)
            node = node.operands[0]
            if share.size != node.size or not injective(position, share.shape):
                self._add_part(node, share, position)
                return
            share = self._make.reshape(share, node.shape)
        if node.varies:
            self._whole[node].append(share)

    def _add_part(self, node: Node, share: Node, position: Affine) -> None:
        if isinstance(node, View):
            self.add(node, self._make.assemble(node.shape, [Part(share, position)], tile=False))
        else:
            self._parts[node].setdefault((share.shape, position), []).append(share)

    def _in_memory_order(self, share: Node, view: View) -> Part:
        """Sorts and reverses the axes to run as the operand's memory does, and sums the repeats."""
        strides, steps = view.strides, dense_strides(view.shape)
        order = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
        turned = tuple(-steps[axis] if strides[axis] < 0 else steps[axis] for axis in order)
        shape = tuple(view.shape[axis] for axis in order)
        share = self._make.view(share, shape, Affine(-Affine(0, turned).span(shape)[0], turned))
        kept = tuple(abs(strides[axis]) for axis in order if strides[axis])
        share = self._make.reduce("sum", share, tuple(range(len(kept), len(shape))))
        return Part(share, Affine(Affine(view.offset, strides).span(view.shape)[0], kept))

    def total(self, node: Node) -> Node | None:
        plus = partial(self._make.apply, gates.ADD)
        shares = self._whole.pop(node, [])
        if placed := self._parts.pop(node, None):
            parts = [Part(reduce(plus, group), position) for (_, position), group in placed.items()]
            shares.append(self._make.assemble(node.shape, parts, tile=False))
        return reduce(plus, shares) if shares else None
