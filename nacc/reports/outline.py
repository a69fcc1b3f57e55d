"""A circuit as a few labelled boxes: one an operation if that is readable, else one a stretch."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nacc.ir.node import (
    Concat,
    Constant,
    Contract,
    Gather,
    Map,
    Node,
    Reduce,
    Variable,
    View,
    circuit_nodes,
)
from nacc.onnx_import.layer_names import LAYERS
from nacc.program.program import Program
from nacc.reports.numbers import nearest
from nacc.reports.text import counted, shaped

MOST_BOXES = 18
MOST_VARIABLES = 10
MOST_ARROWS = 48

_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_STRUCTURE = {Contract: "@", Concat: "concat", Gather: "gather"}


class Box(NamedTuple):
    """`kind` is "variable", "linear", "kink", "smooth" or "result"."""

    kind: str
    title: str
    detail: str = ""


class Outline(NamedTuple):
    """An arrow joins the positions of two boxes, the smaller first."""

    boxes: list[Box]
    arrows: list[tuple[int, int]]
    caption: str


def node_names(program: Program) -> dict[Node, str]:
    named = {expression.node: name for name, expression in reversed([*program.names.items()])}
    return named | {variable: variable.name for variable in program.variables}


def operation_name(node: Node) -> str:
    if isinstance(node, Map):
        return _SYMBOLS.get(node.gate.name, node.gate.name)
    if isinstance(node, Reduce):
        return node.name
    if isinstance(node, View):
        if not node.shape and len(node.operands[0].shape) == 1:
            return f"[{node.offset}]"
        return "slice" if node.size < node.operands[0].size else "view"
    return _STRUCTURE[type(node)]


def kind_of(node: Node) -> str:
    if isinstance(node, Map) and node.kind != "arithmetic":
        return node.kind
    if isinstance(node, Reduce) and node.name != "sum":
        return "kink" if node.name in ("max", "min") else "smooth"
    return "variable" if isinstance(node, Variable) else "linear"


def fixed_name(node: Node, names: Mapping[Node, str]) -> str:
    """A fixed operand, by its name, else its value, else its shape."""
    whole = node
    while isinstance(node, View) and node not in names:
        node = node.operands[0]
    if node in names:
        return names[node] + ("[…]" if whole.size < node.size else "")
    if isinstance(node, Constant) and node.size == 1:
        return nearest(node.value.item())
    return shaped("", node.shape) or "fixed"


def outline(program: Program) -> Outline:
    names = node_names(program)
    nodes = [node for node in circuit_nodes(program.roots) if node.varies]
    variables = [node for node in nodes if isinstance(node, Variable)]
    steps = [node for node in nodes if not (isinstance(node, Variable) or _is_silent(node, names))]
    stretches, caption = _stretches(steps, names)
    sources = _variable_groups(variables)
    boxes = [_variable_box(group) for group in sources]
    boxes += [_stretch_box(stretch, names) for stretch in stretches]
    groups: list[Sequence[Node]] = [*sources, *stretches]
    home = {node: at for at, group in enumerate(groups) for node in group}
    arrows: set[tuple[int, int]] = set()
    for node in nodes:
        if node not in home:
            home[node] = home[node.operands[0]]
        arrows.update((home[each], home[node]) for each in node.operands if each.varies)
    for box, ends in _results(program):
        arrows.update((home[end], len(boxes)) for end in ends if end.varies)
        boxes.append(box)
    kept = sorted(arrow for arrow in arrows if arrow[0] != arrow[1])
    if len(kept) > MOST_ARROWS:
        import networkx

        kept = sorted(networkx.transitive_reduction(networkx.DiGraph(kept)).edges)
        caption += " An arrow is left out where a longer path joins the same boxes."
    return Outline(boxes, kept, caption)


def _is_silent(node: Node, names: Mapping[Node, str]) -> bool:
    """Reshapes, broadcasts and windows, which would crowd out the arithmetic."""
    return isinstance(node, View) and node not in names and node.size >= node.operands[0].size


def _line(node: Node) -> int:
    return node.place.line if node.place else 0


def _stretches(steps: list[Node], names: Mapping[Node, str]) -> tuple[list[list[Node]], str]:
    """Consecutive steps in the order of evaluation, so that the boxes can form no cycle."""
    if len(steps) <= MOST_BOXES:
        return [[step] for step in steps], "Each box is one operation on whole arrays."
    summary = f"The {len(steps):,} operations on whole arrays are drawn"
    for ends, unit in ((_layer_ends(steps, names), "layer"), (_line_ends(steps), "line or loop")):
        if 3 <= len(cuts := [0, *ends, len(steps)]) - 1 <= MOST_BOXES:
            return _cut(steps, cuts), f"{summary} one {unit} to a box."
    parts = MOST_BOXES // 3
    cuts = [len(steps) * part // parts for part in range(parts + 1)]
    return _cut(steps, cuts), f"{summary} in {parts} equal stretches, in order of evaluation."


def _cut(steps: list[Node], cuts: list[int]) -> list[list[Node]]:
    return [steps[first:last] for first, last in itertools.pairwise(cuts)]


def _layer_ends(steps: list[Node], names: Mapping[Node, str]) -> Iterator[int]:
    """A layer ends at a name, at the end of a line, or after its activations."""
    for at, (step, following) in enumerate(itertools.pairwise(steps), 1):
        activated = kind_of(step) != "linear" and kind_of(following) == "linear"
        if step in names or activated or _line(step) != _line(following):
            yield at


def _line_ends(steps: list[Node]) -> Iterator[int]:
    """The places after which no earlier line is used again."""
    last_use, reach = {_line(step): at for at, step in enumerate(steps)}, 0
    for at, step in enumerate(steps[:-1]):
        reach = max(reach, last_use[_line(step)])
        if reach == at:
            yield at + 1


def _variable_groups(variables: list[Variable]) -> list[list[Variable]]:
    if len(variables) <= MOST_VARIABLES:
        return [[variable] for variable in variables]
    groups = [[each for each in variables if each.role == role] for role in ("input", "bias")]
    return [group for group in groups if group]


def _variable_box(group: list[Variable]) -> Box:
    title, role = ", ".join(variable.name for variable in group[:20]), group[0].role
    if len(group) > 1:
        return Box("variable", title, counted(len(group), f"{role} variable"))
    return Box("variable", shaped(title, group[0].shape), role)


def _stretch_box(stretch: list[Node], names: Mapping[Node, str]) -> Box:
    last, kinds = stretch[-1], set(map(kind_of, stretch))
    if len(stretch) <= 4:
        title = " → ".join(_formula(step, names) for step in stretch)
    else:
        counts = Counter(operation_name(step) for step in stretch if not isinstance(step, View))
        listed = (f"{name} ({count:,})" for name, count in counts.most_common())
        title = ", ".join(listed) or "slices"
    lines = sorted(set(map(_line, stretch)) - {0})
    where = [f"lines {lines[0]}-{lines[-1]}"] if len(lines) > 1 else [f"line {at}" for at in lines]
    name = names.get(last, "")
    if layers := [LAYERS[step].name for step in stretch if step in LAYERS]:
        name, where = name or layers[-1], []
    detail = ", ".join(filter(None, [shaped(name, last.shape), *where]))
    return Box(
        next((kind for kind in ("kink", "smooth") if kind in kinds), "linear"), title, detail
    )


def _formula(node: Node, names: Mapping[Node, str]) -> str:
    """The operation with its fixed operands in their places, such as `X @` or `+ 1`."""
    name = operation_name(node)
    if isinstance(node, Concat) or len(node.operands) != 2:
        return name
    left, right = ("" if each.varies else fixed_name(each, names) for each in node.operands)
    if node.operands[0] is node.operands[1] and name == "*":
        return "square"
    return (f"{name} {left}{right}" if name.isalpha() else f"{left} {name} {right}").strip()


def _results(program: Program) -> list[tuple[Box, Sequence[Node]]]:
    output, *excesses = program.roots
    results: list[tuple[Box, Sequence[Node]]] = [(Box("result", "output"), [output])]
    if excesses:
        results.append((Box("result", counted(len(excesses), "constraint")), excesses))
    return results
