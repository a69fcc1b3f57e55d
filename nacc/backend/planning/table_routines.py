"""Emits the routines that work through a run of a table of gates, forward and backward.

Their arithmetic is built as lowered nodes, and only what a store needs is ever emitted.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nacc.backend.llvm import builder
from nacc.backend.llvm.arithmetic import EMITTERS, maximum
from nacc.backend.llvm.builder import POINTER, POSITION, Function, Register, Value
from nacc.backend.llvm.routine import new_routine
from nacc.backend.loops.layout import LINE
from nacc.backend.loops.statements import WIDTH_SLOT, Base
from nacc.backend.planning.gate_list import LINK, PASS, TOP
from nacc.backend.planning.runs import Numbers, PatternStep
from nacc.ir.node import Map, Node
from nacc.ops import gates
from nacc.ops.gates import Gate
from nacc.transform.algebra import Algebra, Argument, Uniform
from nacc.transform.derivatives import gate_shares
from nacc.transform.lower import Lowering

ENTRY_WORDS = 3  # The slots of both operands, the scale and the shift.
_SCALE, _SHIFT = 1, 2
_SINGLE = builder.vector(1)
_FUSED = Gate("fused", 3, "internal")


def _soft_relu(z: Value, width: Value, curvature: Value) -> Value:
    """One more operation than the vector form, but half its wait, which sets a time step's cost."""
    parabola = z.intrinsic("fma", curvature, 0.5) * z.intrinsic("fma", 0.5, width * 0.5)
    return parabola.where(z.intrinsic("fabs") < width, EMITTERS[gates.RELU](z))


_EMITTERS: dict[Gate, Callable[..., Value]] = {
    **EMITTERS,
    TOP: maximum,
    gates.SOFT[gates.RELU]: _soft_relu,
    _FUSED: lambda left, right, addend: left.intrinsic("fma", right, addend),
}


class _Share(NamedTuple):
    """Part of an adjoint, as a product that is put off until something is added to it.

    Slopes multiply the `factor`, which waits for nothing. So from one time step to the next the
    adjoint takes just one multiply-add for each sum. A share is `late` if it is on that path.
    """

    factor: Node
    adjoint: Node
    late: bool = False


class _Occurrence(NamedTuple):
    """A step in one repeat: its gate on its operands, their slots, and its scale."""

    gate: Node
    reads: list[Value]
    scale: Node


def emit_run(name: str, pattern: Sequence[PatternStep], *, soft: bool, backward: bool) -> Function:
    run = _Routine(name, pattern, soft=soft)
    if pattern[0].gate is LINK:
        (run.chain_backward if backward else run.chain_forward)()
    else:
        (run.backward if backward else run.forward)()
    return run.function


class _Routine:
    """Its arguments are the first slot, the repeats, and where the table and the adjoints lie."""

    def __init__(self, name: str, pattern: Sequence[PatternStep], *, soft: bool) -> None:
        self.function, self._pattern = new_routine(name), pattern
        arguments, bases, _ = self.function.parameters
        self._first, self._repeats, offset, distance = (arguments.at(at).load() for at in range(4))
        self._stop = self._first + self._repeats * len(pattern)
        self._values = bases.at(Base.SHARED).load(POINTER)
        # Indexed by slot, as the values are.
        self._point, self._gradient = (
            bases.at(base).load(POINTER).at(-LINE) for base in (Base.POINT, Base.OUT)
        )
        self._adjoints = self._values.at(distance)
        self._table = bases.at(Base.DATA).load(POINTER).at(offset)
        self._make = Algebra()
        self._lowering = Lowering(self._make, [], soft=soft)
        self._one, self._nothing = (self._make.uniform(number, ()) for number in (1.0, -0.0))
        self._known: dict[Node, Value] = {
            self._lowering.width: self._load(self._values, WIDTH_SLOT)
        }
        self._aliases: dict[Node, Node] = {}
        self._emit(self._lowering.curvature)
        # The gates that pass from one repeat to the next, counted back from the next one's first.
        sources = (at - each.distance for at, step in enumerate(pattern) for each in step.operands)
        self._carried = sorted({at for source in sources for at in range(source, 0, len(pattern))})
        # What is the same for every repeat is read once, from the first one's entries.
        self._origins = {
            (at, side): self._listed(self._first + at, side)
            for at, step in enumerate(pattern)
            for side, operand in enumerate(step.operands)
            if operand.stride is not None
        }
        self._equal = {
            (at, word): self._entry(self._first + at, word)
            for at, step in enumerate(pattern)
            for word, numbers in ((_SCALE, step.scale), (_SHIFT, step.shift))
            if numbers is Numbers.EQUAL
        }

    def forward(self) -> None:
        period = len(self._pattern)
        carried = {at: Register(self._load(self._values, self._first + at)) for at in self._carried}
        with self.function.count(0, self._repeats) as repeat:
            first = self._first + repeat * period
            values = {at: self._leaf(register.get()) for at, register in carried.items()}
            for at, step in enumerate(self._pattern):
                self._instance(at, repeat, values)
                if step.is_kept:
                    self._values.at(first + at).store(self._emit(values[at]))
            for at, register in carried.items():
                register.set(self._emit(values[at + period]))

    def backward(self) -> None:
        """What is owed to near operands waits in registers, and the rest is added in memory."""
        pattern, period, cycles = self._pattern, len(self._pattern), _cycles(self._pattern)
        carried = {}
        for at in self._carried:
            # The gates after the run have left their shares in memory.
            is_read = pattern[at % period].is_owed
            factor = self._nothing if is_read else self._held(self._adjoints, self._stop + at)
            carried[at] = [Register(self._emit(each)) for each in (factor, self._one)]
        totals = {
            key: Register(self._emit(self._nothing))
            for key in self._origins
            if pattern[key[0]].operands[key[1]].stride == 0
        }
        with self.function.count(0, self._repeats) as number:
            repeat = self._repeats - 1 - number
            first = self._first + repeat * period
            instances = self._recall(repeat)
            owed: dict[int, list[_Share]] = defaultdict(list)
            for at, registers in carried.items():
                factor, adjoint = (self._leaf(register.get()) for register in registers)
                owed[at + period].append(_Share(factor, adjoint, bool(cycles[at % period])))
            for at, step in reversed(list(enumerate(pattern))):
                if step.is_owed:
                    owed[at].append(_Share(self._held(self._adjoints, first + at), self._one))
                gate, reads, scale = instances[at]
                factor, adjoint, _ = self._merged(owed[at])
                factor = self._make.times(factor, scale)
                factors = (
                    gate_shares(self._make, gate, factor) if isinstance(gate, Map) else [factor]
                )
                for side, (operand, slope) in enumerate(zip(step.operands, factors, strict=False)):
                    source = at - operand.distance
                    share = _Share(slope, adjoint, at in cycles[source % period])
                    if operand.distance:
                        owed[source].append(share)
                    elif operand.is_direct:
                        slope = self._make.times(slope, adjoint)
                        self._gradient.at(reads[side]).store(self._emit(slope))
                    elif total := totals.get((at, side)):
                        total.set(self._emit(self._plus(self._leaf(total.get()), share)))
                    else:
                        self._pass_back(reads[side], share)
            for at, registers in carried.items():
                for register, part in zip(registers, self._merged(owed[at])[:2], strict=True):
                    register.set(self._emit(part))
        for at, registers in carried.items():
            factor, adjoint = (self._leaf(register.get()) for register in registers)
            self._pass_back(self._first + at, _Share(factor, adjoint))
        for key, total in totals.items():
            self._pass_back(self._origins[key], _Share(self._leaf(total.get()), self._one))

    def chain_forward(self) -> None:
        total = Register(self._load(self._values, self._listed(self._first, 0)))
        with self.function.count(self._first, self._stop) as slot:
            total.set(total.get() + self._load(self._values, self._listed(slot, 1)))
        self._values.at(self._stop - 1).store(total.get())

    def chain_backward(self) -> None:
        share = _Share(self._held(self._adjoints, self._stop - 1), self._one)
        self._pass_back(self._listed(self._first, 0), share)
        with self.function.count(self._first, self._stop) as slot:
            self._pass_back(self._listed(slot, 1), share)

    def _instance(self, at: int, repeat: Value, values: dict[int, Node]) -> _Occurrence:
        """Adds the step's value to those before it."""
        step, slot = self._pattern[at], self._first + repeat * len(self._pattern) + at
        reads, operands = [], []
        for side, (distance, stride, is_direct) in enumerate(step.operands):
            if stride is None:
                reads.append(slot - distance if distance else self._listed(slot, side))
            else:
                reads.append(self._origins[at, side] + repeat * stride)
            area = self._point if is_direct else self._values
            operands.append(values[at - distance] if distance else self._held(area, reads[-1]))
        # The gate's own operands are opaque, so that no simplification can change its form.
        opaque = [self._alias(operand) for operand in operands]
        gate = value = opaque[0] if step.gate is PASS else self._lowering.gate(step.gate, *opaque)
        if step.gate is gates.ADD:
            value = self._sum(*operands)
        elif step.gate is gates.SUBTRACT:
            value = self._sum(operands[0], self._make.apply(gates.NEGATE, opaque[1]))
        scale, shift = (
            self._equal.get((at, word)) or self._entry(slot, word) if numbers else idle
            for word, numbers, idle in (
                (_SCALE, step.scale, self._one),
                (_SHIFT, step.shift, self._nothing),
            )
        )
        value = self._make.times(value, scale)
        value = self._sum(value, shift) if step.shift else value
        # The backward pass sees a kept product only rounded, so no sum may fuse with it.
        values[at] = self._alias(value) if step.is_kept else value
        return _Occurrence(gate, reads, scale)

    def _recall(self, repeat: Value) -> list[_Occurrence]:
        """The steps of a repeat, from the values that the forward pass has kept."""
        first = self._first + repeat * len(self._pattern)
        values = {at: self._held(self._values, first + at) for at in self._carried}
        instances = []
        for at, step in enumerate(self._pattern):
            instances.append(self._instance(at, repeat, values))
            if step.is_kept:
                values[at] = self._held(self._values, first + at)
                if not (step.scale or step.shift):
                    self._aliases[instances[-1].gate] = values[at]
        return instances

    def _sum(self, left: Node, right: Node) -> Node:
        for product, addend in ((left, right), (right, left)):
            if isinstance(product, Map) and product.gate is gates.MULTIPLY:
                return Map(_FUSED, (*product.operands, addend))
        return self._make.apply(gates.ADD, left, right)

    def _plus(self, total: Node, share: _Share) -> Node:
        return self._sum(self._make.times(share.factor, share.adjoint), total)

    def _merged(self, shares: list[_Share]) -> _Share:
        if len(shares) < 2:
            return shares[0] if shares else _Share(self._nothing, self._one)
        first, *others = sorted(shares, key=lambda share: share.late)
        total = self._alias(self._make.times(first.factor, first.adjoint))
        for share in others:
            total = self._plus(total, share)
        return _Share(self._one, total)

    def _pass_back(self, slot: Value, share: _Share) -> None:
        total = self._plus(self._held(self._adjoints, slot), share)
        self._adjoints.at(slot).store(self._emit(total))

    def _load(self, area: Value, slot: Value | int) -> Value:
        return area.at(slot).load(_SINGLE)

    def _held(self, area: Value, slot: Value) -> Node:
        return self._leaf(self._load(area, slot))

    def _listed(self, slot: Value, side: int) -> Value:
        return self._table.at(slot * ENTRY_WORDS).at(side, POSITION).load_position()

    def _entry(self, slot: Value, word: int) -> Node:
        return self._held(self._table.at(word), slot * ENTRY_WORDS)

    def _leaf(self, value: Value) -> Node:
        self._known[leaf := Argument(None)] = value
        return leaf

    def _alias(self, node: Node) -> Node:
        self._aliases[leaf := Argument(None)] = node
        return leaf

    def _emit(self, node: Node) -> Value:
        while node in self._aliases:
            node = self._aliases[node]
        if isinstance(node, Uniform):
            return self.function.constant(_SINGLE, node.number)
        if node not in self._known:
            assert isinstance(node, Map)
            self._known[node] = _EMITTERS[node.gate](*map(self._emit, node.operands))
        return self._known[node]


def _cycles(pattern: Sequence[PatternStep]) -> list[set[int]]:
    """For each step, those that both depend on it and feed it, over the repeats."""
    period = len(pattern)
    feeding = [
        {(at - each.distance) % period for each in step.operands if each.distance}
        for at, step in enumerate(pattern)
    ]
    for between in range(period):
        for steps in feeding:
            if between in steps:
                steps |= feeding[between]
    return [{other for other in feeding[at] if at in feeding[other]} for at in range(period)]
