"""Emits the routines that work through a run of a table of gates, forward and backward."""

from collections.abc import Sequence

from nacc.backend.llvm import builder
from nacc.backend.llvm.arithmetic import EMITTERS, maximum
from nacc.backend.llvm.builder import POINTER, WORD, Function, Register, Value
from nacc.backend.llvm.routine import new_routine
from nacc.backend.loops.statements import WIDTH_SLOT, Base
from nacc.backend.planning.gate_list import LINK, PASS, TOP
from nacc.backend.planning.runs import Step
from nacc.ir.node import Map, Node
from nacc.transform.algebra import Algebra, Argument, Uniform
from nacc.transform.derivatives import gate_shares
from nacc.transform.lower import Lowering

ENTRY_WORDS = 3  # The slots of both operands, the scale and the shift.
_SINGLE = builder.vector(1)


def emit_run(name: str, pattern: Sequence[Step], *, soft: bool, backward: bool) -> Function:
    run = _Routine(name, pattern, soft=soft)
    if pattern[0].gate is LINK:
        (run.chain_backward if backward else run.chain_forward)()
    else:
        (run.backward if backward else run.forward)()
    return run.function


class _Routine:
    """Its arguments are a range of slots, the table's offset and the adjoints' distance."""

    def __init__(self, name: str, pattern: Sequence[Step], *, soft: bool) -> None:
        self.function, self._pattern = new_routine(name), pattern
        arguments, bases, _ = self.function.parameters
        self._first, self._stop, offset, distance = (arguments.at(at).load() for at in range(4))
        self._values = bases.at(Base.SHARED).load(POINTER)
        self._adjoints = self._values.at(distance)
        self._table = bases.at(Base.DATA).load(POINTER).at(offset)
        # How many gates before its own first the pattern reads.
        self._reach = max(max(step.distances) - at for at, step in enumerate(pattern))
        self._lowering = Lowering(Algebra(), [], soft=soft)
        self._known: dict[Node, Value] = {self._lowering.width: self._value(WIDTH_SLOT)}
        self._emit(self._lowering.curvature)

    def forward(self) -> None:
        earlier = [Register(self._value(self._first + back)) for back in range(-self._reach, 0)]
        with self.function.count(self._first, self._stop, len(self._pattern)) as first:
            values = [register.get() for register in earlier]
            for at, step in enumerate(self._pattern):
                slot = first + at
                operands = [
                    values[-distance] if distance else self._value(self._operand(slot, side))
                    for side, distance in enumerate(step.distances[: step.gate.arity])
                ]
                value = self._emit(self._node(step, operands))
                value = value * self._affine(slot, 1) if step.is_scaled else value
                values.append(value + self._affine(slot, 2) if step.is_shifted else value)
                self._values.at(slot).store(values[-1])
            for register, value in zip(earlier, values[len(self._pattern) :], strict=True):
                register.set(value)

    def backward(self) -> None:
        """What is owed to near operands waits in registers, and the rest is added in memory."""
        period, nothing = len(self._pattern), self.function.constant(_SINGLE, -0.0)
        waiting = [Register(nothing) for _ in range(self._reach)]
        with self.function.count(self._first, self._stop, period) as number:
            first = self._first + self._stop - period - number
            owed = [*[nothing] * period, *(register.get() for register in waiting)]
            for at, step in reversed(list(enumerate(self._pattern))):
                slot, distances = first + at, step.distances[: step.gate.arity]
                reads = [
                    slot - distance if distance else self._operand(slot, side)
                    for side, distance in enumerate(distances)
                ]
                node = self._node(step, [self._value(read) for read in reads])
                adjoint = self._adjoints.at(slot).load(_SINGLE) + owed.pop()
                adjoint = adjoint * self._affine(slot, 1) if step.is_scaled else adjoint
                shares = self._shares(node, adjoint)
                for read, distance, share in zip(reads, distances, shares, strict=False):
                    if distance:
                        owed[-distance] += share
                    else:
                        self._pass_back(read, share)
            for register, share in zip(waiting, owed, strict=True):
                register.set(share)
        for back, register in enumerate(waiting, -self._reach):
            self._pass_back(self._first + back, register.get())

    def chain_forward(self) -> None:
        total = Register(self._value(self._operand(self._first, 0)))
        with self.function.count(self._first, self._stop) as slot:
            total.set(total.get() + self._value(self._operand(slot, 1)))
        self._values.at(self._stop - 1).store(total.get())

    def chain_backward(self) -> None:
        adjoint = self._adjoints.at(self._stop - 1).load(_SINGLE)
        self._pass_back(self._operand(self._first, 0), adjoint)
        with self.function.count(self._first, self._stop) as slot:
            self._pass_back(self._operand(slot, 1), adjoint)

    def _value(self, slot: Value | int) -> Value:
        return self._values.at(slot).load(_SINGLE)

    def _operand(self, slot: Value, side: int) -> Value:
        return self._table.at(slot * ENTRY_WORDS).at(side, "i32").load("i32").convert("zext", WORD)

    def _affine(self, slot: Value, word: int) -> Value:
        return self._table.at(slot * ENTRY_WORDS).at(word).load(_SINGLE)

    def _pass_back(self, slot: Value, share: Value) -> None:
        self._adjoints.at(slot).store(self._adjoints.at(slot).load(_SINGLE) + share)

    def _leaf(self, value: Value) -> Node:
        self._known[leaf := Argument(None)] = value
        return leaf

    def _node(self, step: Step, operands: Sequence[Value]) -> Node:
        leaves = [self._leaf(operand) for operand in operands]
        return leaves[0] if step.gate is PASS else self._lowering.gate(step.gate, *leaves)

    def _shares(self, node: Node, adjoint: Value) -> list[Value]:
        if not isinstance(node, Map):
            return [adjoint]
        return list(map(self._emit, gate_shares(self._lowering.algebra, node, self._leaf(adjoint))))

    def _emit(self, node: Node) -> Value:
        if isinstance(node, Uniform):
            return self.function.constant(_SINGLE, node.number)
        if node not in self._known:
            assert isinstance(node, Map)
            emitter = maximum if node.gate is TOP else EMITTERS[node.gate]
            self._known[node] = emitter(*map(self._emit, node.operands))
        return self._known[node]
