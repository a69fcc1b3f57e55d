"""Writes LLVM IR as text, with Python's operators and `with` blocks for control flow.

llvmlite's own builder takes longer than LLVM does to compile what it builds.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

WORD, DOUBLE, POINTER = "i64", "double", "ptr"
POSITION = "i32"  # A row of a gather's table, without a sign.


def float_bits(number: float) -> int:
    bits: int = struct.unpack("q", struct.pack("d", number))[0]
    return bits


def vector(lanes: int, element: str = DOUBLE) -> str:
    return f"<{lanes} x {element}>"


def _alignment(kind: str) -> int:
    return 4 if POSITION in kind else 8


def _arithmetic(whole: str, real: str = "", *, swap: bool = False) -> Callable[..., Value]:
    def method(self: Value, other: Value | float) -> Value:
        left, right = (self.like(other), self) if swap else (self, self.like(other))
        name = real if self.element == DOUBLE else whole
        return self.function.value(self.kind, f"{name} {left}, {right.text}")

    return method


class Value:
    __slots__ = ("function", "kind", "text")

    def __init__(self, function: Function, kind: str, text: str) -> None:
        self.function = function
        self.kind = kind
        self.text = text

    def __str__(self) -> str:
        return f"{self.kind} {self.text}"

    @property
    def element(self) -> str:
        return self.kind.rpartition(" ")[2].rstrip(">")

    @property
    def lanes(self) -> int:
        return int(self.kind[1:].partition(" ")[0])

    def retyped(self, element: str) -> str:
        return self.kind.replace(self.element, element)

    def like(self, other: Value | float) -> Value:
        """`other`, as a constant of this type if it is a number."""
        return other if isinstance(other, Value) else self.function.constant(self.kind, other)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swap=True)
    __floordiv__ = _arithmetic("udiv")
    __and__, __or__ = _arithmetic("and"), _arithmetic("or")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("lshr")

    def __neg__(self) -> Value:
        return self.function.value(self.kind, f"fneg {self}")

    def compare(self, predicate: str, other: Value | float) -> Value:
        name = "fcmp" if self.element == DOUBLE else "icmp"
        text = f"{name} {predicate} {self}, {self.like(other).text}"
        return self.function.value(self.retyped("i1"), text)

    def __lt__(self, other: Value | float) -> Value:
        return self.compare("olt" if self.element == DOUBLE else "slt", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.compare("ogt" if self.element == DOUBLE else "sgt", other)

    def __le__(self, other: Value | float) -> Value:
        return self.compare("ole" if self.element == DOUBLE else "sle", other)

    def __ge__(self, other: Value | float) -> Value:
        return self.compare("oge" if self.element == DOUBLE else "sge", other)

    def equals(self, other: Value | float) -> Value:
        return self.compare("oeq" if self.element == DOUBLE else "eq", other)

    def where(self, condition: Value, otherwise: Value | float) -> Value:
        return self.function.value(self.kind, f"select {condition}, {self}, {self.like(otherwise)}")

    def convert(self, instruction: str, kind: str) -> Value:
        return self.function.value(kind, f"{instruction} {self} to {kind}")

    def reinterpret(self, element: str) -> Value:
        return self.convert("bitcast", self.retyped(element))

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        suffix = "f64" if self.element == DOUBLE else self.element
        suffix = f"v{self.lanes}{suffix}" if self.kind != self.element else suffix
        return self.function.call(self.kind, f"llvm.{name}.{suffix}", self, *map(self.like, others))

    def bit_length(self) -> Value:
        return 64 - self.intrinsic("ctlz", self.function.constant("i1", 0))

    def lane(self, number: int) -> Value:
        return self.function.value(self.element, f"extractelement {self}, i32 {number}")

    def shuffle(self, other: Value, lanes: Sequence[int]) -> Value:
        mask = self.function.numbers("i32", lanes)
        kind = vector(len(lanes), self.element)
        return self.function.value(kind, f"shufflevector {self}, {other}, {mask}")

    def splat(self, lanes: int) -> Value:
        single = self.function.pack([self])
        return single.shuffle(single, [0] * lanes)

    def at(self, offset: Value | int, element: str = WORD) -> Value:
        """This pointer, moved by whole elements."""
        if isinstance(offset, int) and offset == 0:
            return self
        steps = offset if isinstance(offset, Value) else f"i64 {offset}"
        return self.function.value(POINTER, f"getelementptr {element}, {self}, {steps}")

    def load(self, kind: str = WORD) -> Value:
        return self.function.value(kind, f"load {kind}, {self}, align {_alignment(kind)}")

    def prefetch(self) -> None:
        """Asks for the data here, which need not exist."""
        read, locality, data = (self.function.constant("i32", number) for number in (0, 3, 1))
        self.function.call("void", "llvm.prefetch.p0", self, read, locality, data)

    def load_position(self) -> Value:
        return self.load(POSITION).convert("zext", WORD)

    def store(self, value: Value | int) -> None:
        stored = value if isinstance(value, Value) else f"i64 {value}"
        alignment = _alignment(value.kind if isinstance(value, Value) else WORD)
        self.function.lines.append(f"store {stored}, {self}, align {alignment}")

    def atomic(self, operation: str, value: Value | int) -> Value:
        """Changes the word here, and returns what it was."""
        operand = self.function.word(value)
        return self.function.value(WORD, f"atomicrmw {operation} {self}, {operand} seq_cst")

    def store_atomic(self, number: int) -> None:
        self.function.lines.append(f"store atomic i64 {number}, {self} release, align 8")

    def load_atomic(self) -> Value:
        return self.function.value(WORD, f"load atomic i64, {self} seq_cst, align 8")

    def replace_atomic(self, old: Value | int, new: Value | int) -> Value:
        """Whether the word here was `old`, in which case it is now `new`."""
        word = self.function.word
        pair = self.function.value(
            "{i64, i1}", f"cmpxchg {self}, {word(old)}, {word(new)} seq_cst seq_cst"
        )
        return self.function.value("i1", f"extractvalue {pair}, 1")


class Register:
    """A value that loops can change. LLVM keeps it in a register."""

    def __init__(self, first: Value) -> None:
        self._kind = first.kind
        self._slot = first.function.allocate(first.kind)
        self.set(first)

    def get(self) -> Value:
        return self._slot.load(self._kind)

    def set(self, value: Value) -> None:
        self._slot.store(value)


class Function:
    def __init__(self, name: str, returns: str, parameters: Sequence[str]) -> None:
        self.name = name
        self.returns = returns
        self.parameters = [Value(self, kind, f"%a{at}") for at, kind in enumerate(parameters)]
        self.lines: list[str] = []
        self.callees: dict[str, str] = {}
        self._allocations: list[str] = []

    def value(self, kind: str, instruction: str) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return Value(self, kind, name)

    def constant(self, kind: str, number: float) -> Value:
        result = Value(self, kind, "")
        text = f"0x{float_bits(number) % 2**64:016X}" if result.element == DOUBLE else str(number)
        result.text = text if kind == result.element else f"splat ({result.element} {text})"
        return result

    def word(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.constant(WORD, number)

    def numbers(self, element: str, numbers: Sequence[int]) -> Value:
        listed = ", ".join(f"{element} {number}" for number in numbers)
        return Value(self, vector(len(numbers), element), f"<{listed}>")

    def pack(self, values: Sequence[Value]) -> Value:
        result = Value(self, vector(len(values), values[0].kind), "poison")
        for lane, value in enumerate(values):
            result = self.value(result.kind, f"insertelement {result}, {value}, i32 {lane}")
        return result

    def symbol(self, name: str) -> Value:
        return Value(self, POINTER, name if name == "null" else f"@{name}")

    def allocate(self, kind: str, count: int = 1) -> Value:
        name = f"%s{len(self._allocations)}"
        self._allocations.append(f"{name} = alloca {kind}, i32 {count}, align 8")
        return Value(self, POINTER, name)

    def call(self, returns: str, callee: str | Value, *arguments: Value) -> Value:
        if isinstance(callee, str):
            kinds = ", ".join(argument.kind for argument in arguments)
            self.callees[callee] = f"declare {returns} @{callee}({kinds})"
            callee = self.symbol(callee)
        instruction = f"call {returns} {callee.text}({', '.join(map(str, arguments))})"
        if returns != "void":
            return self.value(returns, instruction)
        self.lines.append(instruction)
        return self.symbol("null")

    def leave(self, result: Value | None = None) -> None:
        self.lines += [f"ret {result or 'void'}", f"after{len(self.lines)}:"]

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        label = len(self.lines)
        self.lines += [f"br {condition}, label %then{label}, label %end{label}", f"then{label}:"]
        yield
        self.lines += [f"br label %end{label}", f"end{label}:"]

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A while loop, tested at its foot so that a pass takes one branch."""
        with self.when(condition()):
            label = len(self.lines)
            self.lines += [f"br label %loop{label}", f"loop{label}:"]
            yield
            self.lines += [f"br {condition()}, label %loop{label}, label %done{label}"]
            self.lines += [f"done{label}:"]

    @contextmanager
    def count(
        self, first: Value | int, stop: Value | int, step: Value | int = 1
    ) -> Iterator[Value]:
        known = [number for number in (first, stop, step) if isinstance(number, int)]
        if len(known) == 3 and len(range(*known)) == 1:
            yield self.word(first)
            return
        counter = Register(self.word(first))
        with self.repeat(lambda: counter.get() < stop):
            index = counter.get()
            yield index
            counter.set(index + step)

    def __str__(self) -> str:
        head = f"define {self.returns} @{self.name}({', '.join(map(str, self.parameters))}) #0 {{"
        ending = "ret void" if self.returns == "void" else "unreachable"
        return "\n  ".join([head, *self._allocations, *self.lines, ending]) + "\n}\n"


def module(functions: Sequence[Function]) -> str:
    callees = {name: text for function in functions for name, text in function.callees.items()}
    for function in functions:
        callees.pop(function.name, None)
    attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }\n'
    return "\n".join([*map(str, functions), *callees.values(), attributes])
