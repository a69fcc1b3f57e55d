"""Runs large circuits of scalars from tables, since compiling them would take too long.

Gates are sorted by depth and then by kind, and each run of one kind is one call of that kind's
routine. The shared area holds every gate's value and, after those, every gate's adjoint.
"""

from __future__ import annotations

import math

import numpy as np

from nacc.codegen import ir
from nacc.codegen.algebra import HOLD, ROOT, Algebra, Source, Uniform
from nacc.codegen.arithmetic import EMITTERS
from nacc.codegen.gradient import RULES
from nacc.codegen.ir import DOUBLE, POINTER, WORD, Function, Value
from nacc.codegen.layout import LINE, Placement, round_up
from nacc.codegen.lower import Lowering
from nacc.codegen.plan import Plan, Request, Step
from nacc.codegen.routine import new_routine
from nacc.codegen.statements import VALUE_SLOT, WIDTH_SLOT, Base
from nacc.graph import gates
from nacc.graph.arrays import AnyArray, pair_off
from nacc.graph.build import constant_value
from nacc.graph.gates import Gate
from nacc.graph.node import (
    Array,
    Constant,
    Contract,
    Gather,
    Map,
    Node,
    Reduce,
    Variable,
    circuit_nodes,
)
from nacc.graph.program import Program
from nacc.graph.scalarize import scalarize

FEWEST_NODES = 100
MOST_GATES_A_NODE = 4
# The hard maximum that shifts a logsumexp. Any shift gives the same value, so it has no gradient.
SHIFT = Gate("shift", 2, "smooth", np.maximum)
KINDS = (*gates.VARYING_GATES, ROOT, HOLD, SHIFT)
_CODES = {gate: code for code, gate in enumerate(KINDS)}
_LEAF = -1


def suits_tables(request: Request) -> bool:
    nodes = [node for node in circuit_nodes([request.value, *request.others]) if node.varies]
    if len(nodes) < FEWEST_NODES:
        return False
    count = 0
    for node in nodes:
        if isinstance(node, Gather) and constant_value(node.operands[1]) is None:
            return False
        count += 2 * math.prod(node.lengths.values()) if isinstance(node, Contract) else node.size
    return count <= MOST_GATES_A_NODE * len(nodes)


class _Gates:
    """Numbers the gates in the order in which they are made."""

    def __init__(self) -> None:
        self.codes: list[int] = []
        self.left: list[int] = []
        self.right: list[int] = []
        self.constants: list[tuple[int, Array]] = []
        self.data: list[tuple[int, Node]] = []

    def _append(self, code: int, left: list[int], right: list[int]) -> AnyArray:
        first = len(self.codes)
        self.codes += [code] * len(left)
        self.left += left
        self.right += right
        return np.arange(first, len(self.codes))

    def _leaves(self, node: Node) -> AnyArray:
        nothing = [0] * node.size
        return self._append(_LEAF, nothing, nothing).reshape(node.shape)

    def variable(self, node: Variable) -> AnyArray:
        return self._leaves(node)

    def constant(self, node: Node, value: Array) -> AnyArray:
        if isinstance(node, Constant):
            self.constants.append((len(self.codes), value))
        else:
            self.data.append((len(self.codes), node))
        return self._leaves(node)

    def gate(self, gate: Gate, node: Node, *operands: AnyArray) -> AnyArray:
        left, right = operands[0].ravel().tolist(), operands[-1].ravel().tolist()
        return self._append(_CODES[gate], left, right).reshape(operands[0].shape)

    def _paired(self, gate: Gate, node: Reduce, array: AnyArray) -> AnyArray:
        return pair_off(array, node.axes, lambda left, right: self.gate(gate, node, left, right))

    def norm(self, node: Reduce, array: AnyArray) -> AnyArray:
        squares = self.gate(gates.MULTIPLY, node, array, array)
        return self.gate(ROOT, node, self._paired(gates.ADD, node, squares))

    def logsumexp(self, node: Reduce, array: AnyArray) -> AnyArray:
        top = self.gate(HOLD, node, self._paired(SHIFT, node, array))
        spread = np.broadcast_to(np.expand_dims(top, node.axes), array.shape)
        powers = self.gate(gates.EXP, node, self.gate(gates.SUBTRACT, node, array, spread))
        logarithm = self.gate(gates.LOG, node, self._paired(gates.ADD, node, powers))
        return self.gate(gates.ADD, node, top, logarithm)

    def depths(self) -> list[int]:
        """A gate may share its operands' depth, unless their kind sorts after its own."""
        codes, depths = self.codes, [0] * len(self.codes)
        for gate, (code, left, right) in enumerate(zip(codes, self.left, self.right, strict=True)):
            if code != _LEAF:
                first = depths[left] + (codes[left] > code)
                depths[gate] = max(first, depths[right] + (codes[right] > code))
        return depths


def plan_tables(program: Program, request: Request) -> Plan:
    made = _Gates()
    reductions = {"norm": made.norm, "logsumexp": made.logsumexp}
    value, *others = scalarize(program, [request.value, *request.others], made, reductions)
    # Gates that copy the other results come last of all, so that they lie together.
    inner = len(made.codes)
    for other in others:
        made.gate(HOLD, request.value, np.asarray(other))
    codes, depths = np.array(made.codes), np.array(made.depths())
    depths[inner:] = depths.max() + 1
    order = np.lexsort((codes, depths))
    slots = np.empty_like(order)
    slots[order] = np.arange(len(order)) + LINE
    operands = slots[np.array([made.left, made.right]).T[order]].astype(np.int32)
    codes, depths = codes[order], depths[order]

    # The data area holds the fixed leaves, a 1 to seed the adjoints, and the table of operands.
    variables, leaves = program.dimension, int(np.count_nonzero(codes == _LEAF))
    fixed = np.ones(leaves - variables + 1)
    for first, array in made.constants:
        at = slots[first] - LINE - variables
        fixed[at : at + array.size] = array.ravel()
    table, adjoints = round_up(len(fixed)), round_up(len(order)) + LINE
    starts = (np.flatnonzero(np.diff(codes) | np.diff(depths)) + 1).tolist()
    runs = [
        (KINDS[codes[start]], [start + LINE, stop + LINE, table - LINE, adjoints])
        for start, stop in zip(starts, [*starts[1:], len(order)], strict=False)
    ]
    result, slopes = int(slots[value]), sum(node.size for node in request.differentiated)
    forward = [
        _copy(Base.SHARED, LINE, Base.POINT, 0, variables),
        _copy(Base.SHARED, LINE + variables, Base.DATA, 0, len(fixed) - 1),
        *(Step(f"forward_{gate.name}", arguments) for gate, arguments in runs),
        _copy(Base.SHARED, VALUE_SLOT, Base.SHARED, result, 1),
    ]
    backward = [
        Step("clear", [Base.SHARED, adjoints, adjoints]),
        _copy(Base.SHARED, adjoints + result, Base.DATA, len(fixed) - 1, 1),
        *(Step(f"backward_{gate.name}", arguments) for gate, arguments in reversed(runs)),
        _copy(Base.OUT, 0, Base.SHARED, adjoints + LINE, slopes),
    ]
    rest = _copy(Base.OUT, slopes, Base.SHARED, LINE + inner, len(order) - inner)
    used = {gate for gate, _ in runs}
    routines = [
        _routine(gate, soft=request.soft, backward=direction)
        for gate in KINDS
        if gate in used
        for direction in (False, True)
    ]
    return Plan(
        module=ir.module(routines),
        steps=[*forward, *(backward if slopes else []), rest],
        value_steps=forward,
        sizes={Base.DATA: table + len(order), Base.SHARED: 2 * adjoints, Base.SCRATCH: 0},
        work=40 * len(order),
        chunks=1,
        summary=f"tables of {len(order) - leaves:,} gates in {len(runs):,} runs",
        data=[
            (Source(node), Placement(Base.DATA, int(slots[first]) - LINE - variables))
            for first, node in made.data
        ],
        tables=[(0, fixed), (table, np.ascontiguousarray(operands).view(np.float64).ravel())],
    )


def _copy(target: Base, target_offset: int, source: Base, source_offset: int, count: int) -> Step:
    return Step("copy", [source, source_offset, target, target_offset, count])


def _routine(gate: Gate, *, soft: bool, backward: bool) -> Function:
    """Its arguments are a range of slots, the table's offset, and the distance to the adjoints."""
    algebra = Algebra()
    lowering = Lowering(algebra, [], soft=soft)
    inputs, adjoint = [Source(None) for _ in range(gate.arity)], Source(None)
    node = algebra.apply(gates.MAX, *inputs) if gate is SHIFT else lowering.gate(gate, *inputs)
    assert isinstance(node, Map)
    function = new_routine(f"{'backward' if backward else 'forward'}_{gate.name}")
    arguments, bases, _ = function.parameters
    first, stop, offset, distance = (arguments.at(number).load() for number in range(4))
    values = bases.at(Base.SHARED.value).load(POINTER)
    table, adjoints = bases.at(Base.DATA.value).load(POINTER).at(offset), values.at(distance)
    single = ir.vector(1)
    known: dict[Node, Value] = {lowering.width: values.at(WIDTH_SLOT).load(single)}

    def emit(wanted: Node) -> Value:
        if isinstance(wanted, Uniform):
            return function.constant(single, wanted.number)
        if wanted not in known:
            assert isinstance(wanted, Map)
            known[wanted] = EMITTERS[wanted.gate](*map(emit, wanted.operands))
        return known[wanted]

    emit(lowering.curvature)
    with function.count(first, stop) as number:
        slot = first + stop - 1 - number if backward else number
        entry = table.at(slot)
        reads = [entry.at(side, "i32").load("i32").convert("zext", WORD) for side in (0, 1)]
        for source, read in zip(inputs, reads, strict=False):
            known[source] = values.at(read).load(single)
        if backward:
            known[node] = values.at(slot).load(single)
            known[adjoint] = adjoints.at(slot).load(single)
            shares = RULES[node.gate](algebra, adjoint, node, *node.operands)
            for read, share in zip(reads, [emit(share) for share in shares], strict=False):
                adjoints.at(read).store(adjoints.at(read).load(DOUBLE) + share.lane(0))
        else:
            values.at(slot).store(emit(node))
    return function
