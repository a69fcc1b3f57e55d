"""The circuit as single gates, to and from networkx. docs/rules.md lists the attributes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from nacc.errors import NaccError
from nacc.floating import ieee_mode
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array, Node, Variable, circuit_nodes
from nacc.ops import gates
from nacc.ops.gates import Gate
from nacc.program.program import Program
from nacc.rules.counts import count_gates
from nacc.rules.gate_reader import from_networkx
from nacc.rules.lowering import doublings, with_penalties
from nacc.transform.relus import KINDS, lower_gate
from nacc.transform.scalarize import scalarize

if TYPE_CHECKING:
    import networkx

__all__ = ["from_networkx", "to_networkx"]

# networkx needs about a kilobyte a gate.
GATE_LIMIT = 2_000_000


@ieee_mode()
def to_networkx(program: Program, limit: int = GATE_LIMIT) -> networkx.MultiDiGraph[int]:
    """Nodes are numbered in topological order, the variables first and the output last."""
    import networkx

    circuit = with_penalties(program)
    size = sum(count_gates(circuit, circuit_nodes([circuit.output])).values())
    if size > limit:
        raise NaccError(
            f"this circuit has {size:,} gates, and the gate view is limited to {limit:,}",
            "Use fewer rows or smaller arrays. Checking, bounding and solving need no gate view.",
        )
    writer = _Writer(circuit)
    (result,) = scalarize(circuit, [circuit.output], writer)
    writer.add("output", circuit.output, result)
    graph: networkx.MultiDiGraph[int] = networkx.MultiDiGraph()
    graph.add_nodes_from(enumerate(writer.attributes))
    graph.add_edges_from(writer.edges)
    return graph


class _Writer:
    """A GateMaker that lists nodes and edges."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.attributes: list[dict[str, Any]] = []
        self.edges: list[tuple[int, int, dict[str, int]]] = []
        self.minus_one: AnyArray | None = None

    def add(self, kind: str, node: Node, *operands: AnyArray, count: int = 1) -> AnyArray:
        """New gates in the operands' shape, or `count` gates that have no operands."""
        first, shape = len(self.attributes), np.shape(operands[0]) if operands else (count,)
        numbers = range(first, first + np.size(operands[0]) if operands else first + count)
        line = {"line": node.place.line} if node.place else {}
        self.attributes += [{"kind": kind, **line} for _ in numbers]
        for at, operand in enumerate(operands):
            pairs = zip(np.ravel(operand).tolist(), numbers, strict=True)
            self.edges += [(source, target, {"operand": at}) for source, target in pairs]
        return np.arange(numbers.start, numbers.stop).reshape(shape)

    def variable(self, node: Variable) -> AnyArray:
        numbers = self.add(node.role, node, count=node.size)
        lower, upper, start = self.program.region
        # Variables come first, so a variable's number is its position in the point.
        for number, index in zip(numbers.tolist(), np.ndindex(node.shape), strict=True):
            box = {"lower": float(lower[number]), "upper": float(upper[number])}
            self.attributes[number].update(
                name=node.name, index=index, **box, start=float(start[number])
            )
        return numbers.reshape(node.shape)

    def constant(self, node: Node, value: Array) -> AnyArray:
        flat = value.ravel()
        rounds = doublings(flat)
        numbers = self.add("const", node, count=flat.size)
        for number, seed in zip(numbers.tolist(), np.ldexp(flat, -rounds).tolist(), strict=True):
            self.attributes[number]["value"] = seed
        for done in range(rounds.max(initial=0)):
            growing = numbers[rounds > done]
            numbers[rounds > done] = self.add("+", node, growing, growing)
        return numbers.reshape(value.shape)

    def gate(self, gate: Gate, node: Node, *operands: AnyArray) -> AnyArray:
        def apply(part: Gate, *inputs: AnyArray) -> AnyArray:
            if part is not gates.NEGATE:
                return self.add(KINDS[part], node, *inputs)
            if self.minus_one is None:
                self.minus_one = self.constant(node, np.array(-1.0))
            return self.add("*", node, *np.broadcast_arrays(self.minus_one, *inputs))

        return lower_gate(gate, operands, apply)
