"""One variant's statements, from the kernels' own passes, with each array's name and line."""

from collections import Counter
from collections.abc import Mapping
from contextvars import copy_context

from nacc.backend.loops.fuse import fuse
from nacc.backend.loops.statements import Buffer, needed_for
from nacc.errors import current_place
from nacc.ir.node import Gather, Map, Node, Reduce, View, ordered, viewed
from nacc.program.program import Program
from nacc.transform.algebra import Algebra, Argument, Assemble
from nacc.transform.derivatives import reverse
from nacc.transform.lower import Lowering

# An expression of more gates than this is cut, so that it fits a line or two.
_LONGEST_EXPRESSION = 6


class _PlacedLowering(Lowering):
    """Nodes remember their source line, and a soft maximum is spelt out round by round."""

    def _rewrite(self, node: Node) -> Node:
        current_place.set(node.place)
        return super()._rewrite(node)

    def _maximum(self, array: Node, node: Reduce) -> Node:
        return self._pair_off(array, node.axes) if self.soft else super()._maximum(array, node)


class Variant:
    """`forward` leaves the value in `result`, and `backward` then fills the `gradients`.

    `names` are wishes, by lowered node. A buffer's node is the one whose elements it holds.
    """

    def __init__(self, program: Program, written_names: Mapping[Node, str], *, soft: bool) -> None:
        lowering = _PlacedLowering(Algebra(), program.variables, soft=soft)
        self.width = lowering.width
        self.names = {lowering.curvature: "curvature"}
        output, *slopes = copy_context().run(self._differentiate, program, lowering, written_names)
        self.result = Buffer(1, node=output)
        self.gradients = {
            variable: Buffer(slope.size, node=slope)
            for variable, slope in zip(program.variables, slopes, strict=True)
            if slope.size
        }
        results = [
            (each.node, each) for each in (self.result, *self.gradients.values()) if each.node
        ]
        nodes = ordered([output, *slopes])
        self.arguments = {
            node: Buffer(node.size, node=node) for node in nodes if isinstance(node, Argument)
        }
        statements = fuse(results, self.arguments, self._kept(nodes))
        self.forward = needed_for(self.result, statements)
        is_forward = set(self.forward)
        self.backward = [each for each in statements if each not in is_forward]

    def _differentiate(
        self, program: Program, lowering: Lowering, written_names: Mapping[Node, str]
    ) -> list[Node]:
        algebra = lowering.algebra
        (output,) = lowering.lower([program.output])
        for written, node in lowering.lowered.items():
            if written in written_names:
                self._name(node, written_names[written])

        def visit(node: Node, adjoint: Node) -> None:
            current_place.set(node.place)
            if node in self.names and adjoint.serial > output.serial:
                self._name(adjoint, f"d_{self.names[node]}")

        sources = [lowering.lowered[variable] for variable in program.variables]
        return [output, *reverse(algebra, {output: algebra.uniform(1.0, ())}, sources, visit)]

    def _name(self, node: Node, name: str) -> None:
        if viewed(node).shape == node.shape:
            self.names.setdefault(viewed(node), name)

    def _kept(self, nodes: list[Node]) -> set[Node]:
        """What is stored for the reader's sake: no line repeats another or reaches into it."""
        uses = Counter(
            viewed(each) for node in nodes if not isinstance(node, View) for each in node.operands
        )
        kept = {node for node in nodes if isinstance(node, Assemble) or node in self.names}
        kept.update(node for node, count in uses.items() if count > 1)
        gates = Counter[Node]()
        for node in nodes:
            operands = [] if isinstance(node, View) else list(map(viewed, node.operands))
            kept.update(each for each in operands if _line(each) != _line(node))
            if isinstance(node, Map | Gather):
                gates[node] = 1 + sum(gates[each] for each in operands if each not in kept)
                if gates[node] >= _LONGEST_EXPRESSION:
                    kept.add(node)
        return kept


def _line(node: Node) -> object:
    return node.place and node.place[:2]
