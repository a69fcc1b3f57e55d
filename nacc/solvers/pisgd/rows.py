"""Finds the data rows of which a function is the mean."""

import functools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from nacc.ir import build
from nacc.ir.node import (
    Array,
    Concat,
    Contract,
    Map,
    Node,
    Reduce,
    Variable,
    View,
    circuit_nodes,
)
from nacc.ir.strides import Affine, injective
from nacc.ir.terms import summands
from nacc.ops import gates
from nacc.program.program import Memo, Program
from nacc.solvers.pisgd.slicing import Cut, data_cuts, one_row

# Drawing, adding and accumulating a perturbation cost about this many operations for each variable.
PERTURBATION_WORK = 5


@dataclass(frozen=True)
class RowLosses:
    """The function is the mean of `losses`. `output` is one of them, given its row's `parameters`.

    Each parameter stands for one row of a fixed node. `work` estimates a sample's operations.
    """

    losses: Node
    output: Node
    parameters: dict[Cut, Variable]
    work: int
    memo: Memo = field(default_factory=Memo)

    @property
    def count(self) -> int:
        return self.losses.size

    def circuit(self, program: Program) -> Program:
        """The one-row circuit, whose point is the variables and then a row of the table."""
        if not self.parameters:
            return program
        variables = (*program.variables, *self.parameters.values())
        return replace(program, output=self.output, variables=variables, memo=self.memo)

    def table(self, program: Program) -> Array:
        values = program.values([node for node, _ in self.parameters])
        columns = [
            np.moveaxis(value, axis, 0).reshape(self.count, -1)
            for (_, axis), value in zip(self.parameters, values, strict=True)
        ]
        return np.ascontiguousarray(np.hstack([np.zeros((self.count, 0)), *columns]))


def find_rows(program: Program) -> RowLosses:
    """The longest axis of data that the function sums over, or else the function as one row."""
    return program.memo.get(_rows, program)


def _rows(program: Program) -> RowLosses:
    overhead, whole = PERTURBATION_WORK * program.dimension, program.output
    if losses := _losses(whole):
        output, parameters = one_row(losses)
        # A row that needs all the others, as when it is centred on their mean, saves nothing.
        if 2 * _work(output) <= _work(whole):
            return RowLosses(losses, output, parameters, overhead + _work(output))
    return RowLosses(build.reshape(whole, (1,)), whole, {}, overhead + _work(whole))


def _work(output: Node) -> int:
    computed = (
        node for node in circuit_nodes([output]) if isinstance(node, Map | Reduce | Contract)
    )
    return sum(math.prod(node.work_shape) for node in computed if node.varies)


def _losses(output: Node) -> Node | None:
    """A vector whose mean is the output, and whose elements each read one row of data."""
    terms = _terms(output)
    cuts = [(node, axis) for node, axis in data_cuts(terms) if node in terms and node.varies]
    count = max((term.shape[axis] for term, axis in cuts), default=0)
    axes = {term: axis for term, axis in reversed(cuts) if term.shape[axis] == count}
    if not axes:
        return None
    parts = []
    for term, factor in terms.items():
        others = tuple(axis for axis in range(len(term.shape)) if axis != axes.get(term))
        scale = _times(factor, build.constant(float(count))) if term in axes else factor
        parts.append(_times(scale, build.reduce("sum", term, others)))
    # The scalars go first, so that they are added before they are spread over the rows.
    parts.sort(key=lambda part: part.size)
    return functools.reduce(functools.partial(build.apply, gates.ADD), parts)


def _terms(output: Node) -> dict[Node, Node]:
    """Arrays with fixed factors: the output is the total of factor * sum(array)."""
    factors: dict[Node, Node] = {output: build.constant(1.0)}
    terms = {}
    for node in reversed(circuit_nodes([output])):
        if (factor := factors.pop(node, None)) is None:
            continue
        parts = _parts(node, factor) if node.varies else []
        for part, share in parts:
            factors[part] = (
                build.apply(gates.ADD, factors[part], share) if part in factors else share
            )
        if not parts:
            terms[_products(node)] = factor
    return terms


def _parts(node: Node, factor: Node) -> list[tuple[Node, Node]]:
    """Splits factor * sum(node) further. Sums of arrays stay whole, to keep a row's loss intact."""
    if isinstance(node, Concat) or (isinstance(node, Reduce) and node.name == "sum"):
        return [(operand, factor) for operand in node.operands]
    if isinstance(node, View):
        (operand,) = node.operands
        once_each = node.size == operand.size and injective(Affine(0, node.strides), node.shape)
        return [(operand, factor)] if once_each else []
    parts = summands(node)
    if len(parts) > 1 and node.size > 1:
        return []
    return [(part, _times(factor, scale) if scale else factor) for part, scale in parts]


def _products(node: Node) -> Node:
    """A dot product as the array that it sums, and any other node as it is."""
    if isinstance(node, Contract) and node.labels[0] == node.labels[1]:
        return _times(*node.operands)
    return node


def _times(left: Node, right: Node) -> Node:
    return build.apply(gates.MULTIPLY, left, right)
