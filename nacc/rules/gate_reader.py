"""Builds a program from a networkx graph of single gates, refusing what is not a circuit."""

import math
import numbers
from collections.abc import Hashable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.frontend import declare
from nacc.frontend.expression import Expression
from nacc.ir import build
from nacc.ir.node import Constant, Node, Shape, View
from nacc.ops.gates import Gate
from nacc.program.program import Program, make_program
from nacc.rules.report import RULES
from nacc.transform.relus import KINDS

_GATES = {kind: gate for gate, kind in KINDS.items()}
# For each kind, its number of incoming edges and the rule that says so.
_INCOMING = {
    "input": (0, 1),
    "bias": (0, 2),
    "+": (2, 3),
    "*": (2, 3),
    "const": (0, 4),
    "relu": (1, 5),
    "output": (1, 6),
    **{kind: (gate.arity, 0) for kind, gate in _GATES.items() if gate.kind == "smooth"},
}


def from_networkx(graph: Any) -> Program:
    """Takes a DiGraph or a MultiDiGraph. Breaches that leave a general circuit are accepted."""
    import networkx

    if not isinstance(graph, networkx.DiGraph):
        raise NaccError(
            f"expected a directed networkx graph, not this {type(graph).__name__}",
            "Use a MultiDiGraph, in which x * x is a double edge.",
        )
    try:
        order = list(networkx.topological_sort(graph))
    except networkx.NetworkXUnfeasible:
        on_cycle = networkx.find_cycle(graph)[0][0]
        raise _breach(0, f"the graph has a cycle through node {on_cycle!r}") from None
    operands = {key: _operands(graph, key) for key in order}
    output = _output(graph)
    variables, made = _variables(graph)
    anchors = list(made.values())[:1]  # Any one variable, for `_gate`.
    for key in order:
        attributes = graph.nodes[key]
        if attributes["kind"] == "const":
            made[key] = _constant(key, attributes)
        elif attributes["kind"] in _GATES:
            inputs = [made[source] for source in operands[key]]
            made[key] = _gate(_GATES[attributes["kind"]], inputs, anchors)
    unread = [made[key] for key in graph if operands[key] and key in made and not graph.succ[key]]
    return make_program(Expression(_keeping(made[operands[output][0]], unread)), names=variables)


def _breach(rule: int, message: str) -> NaccError:
    return NaccError(f"rule {rule}: {message}", RULES[rule])


def _operands(graph: Any, key: Hashable) -> list[Hashable]:
    kind = graph.nodes[key].get("kind")
    if not isinstance(kind, str) or kind not in _INCOMING:
        raise NaccError(
            f"node {key!r} has the kind {kind!r}",
            f"Set its attribute `kind` to one of: {', '.join(_INCOMING)}.",
        )
    edges = list(graph.in_edges(key, data="operand"))
    needed, rule = _INCOMING[kind]
    if len(edges) != needed:
        raise _breach(
            rule, f"the {kind} node {key!r} has {len(edges)} incoming edges, not {needed}"
        )
    sides = [side for _, _, side in edges]
    is_numbered = all(number in sides for number in range(needed))
    if needed > 1 and kind not in "+*" and not is_numbered:
        raise NaccError(
            f"the edges into the {kind} node {key!r} do not say which is which",
            "Set their attribute `operand`: 0 for the first, such as a dividend, then 1.",
        )
    return [
        source
        for source, _, _ in (sorted(edges, key=lambda edge: edge[2]) if is_numbered else edges)
    ]


def _output(graph: Any) -> Hashable:
    outputs: list[Hashable] = [key for key, kind in graph.nodes(data="kind") if kind == "output"]
    if len(outputs) != 1:
        raise _breach(6, f"the graph has {len(outputs)} outputs")
    if graph.succ[outputs[0]]:
        raise _breach(6, f"the output node {outputs[0]!r} has an outgoing edge")
    return outputs[0]


def _number(key: Hashable, attributes: Mapping[str, Any], name: str, default: float) -> float:
    value = attributes.get(name, default)
    if not isinstance(value, numbers.Real) or value != value:
        raise NaccError(f"node {key!r} needs a number as its attribute `{name}`")
    return float(build.float_array(attributes.get(name, default)))


def _constant(key: Hashable, attributes: Mapping[str, Any]) -> Node:
    value = _number(key, attributes, "value", math.nan)
    if math.isinf(value):
        raise _breach(4, f"the const node {key!r} is infinite")
    return build.constant(value)


def _variables(graph: Any) -> tuple[dict[str, Expression], dict[Hashable, Node]]:
    """Nodes of one name form one array. Returns the arrays, and the element that each node is."""
    groups: dict[str, list[Hashable]] = {}
    for key, attributes in graph.nodes(data=True):
        if attributes["kind"] in ("input", "bias"):
            groups.setdefault(str(attributes.get("name", key)), []).append(key)
    variables, elements = {}, {}
    for name, keys in groups.items():
        shape, keys = _arranged(graph, name, keys)
        boxes = np.array([_box_and_start(key, graph.nodes[key]) for key in keys])
        lower, upper, start = boxes.T.reshape(3, *shape)
        declarer = declare.input if graph.nodes[keys[0]]["kind"] == "input" else declare.bias
        variables[name] = array = declarer(name, shape, lower=lower, upper=upper, start=start)
        for position, key in enumerate(keys):
            elements[key] = View(array.node, (), position, ()) if shape else array.node
    return variables, elements


def _arranged(graph: Any, name: str, keys: list[Hashable]) -> tuple[Shape, list[Hashable]]:
    """The shape that these nodes' indices fill, and the nodes in C order."""
    refusal = NaccError(
        f"the nodes named {name} do not form one array",
        "Give them one kind, and each its own `index`: a tuple of whole numbers, with no gaps.",
    )
    try:
        by_index = {tuple(graph.nodes[key].get("index", ())): key for key in keys}
        shape = tuple(int(last) + 1 for last in max(by_index))
        if math.prod(shape) != len(keys) or len({graph.nodes[key]["kind"] for key in keys}) > 1:
            raise refusal
        return shape, [by_index[index] for index in np.ndindex(shape)]
    except TypeError, ValueError, KeyError, OverflowError:
        raise refusal from None


def _box_and_start(key: Hashable, attributes: Mapping[str, Any]) -> tuple[float, float, float]:
    lower = _number(key, attributes, "lower", -math.inf)
    upper = _number(key, attributes, "upper", math.inf)
    return lower, upper, _number(key, attributes, "start", min(max(0.0, lower), upper))


def _gate(gate: Gate, operands: list[Node], anchors: list[Node]) -> Node:
    """A gate on constants is folded only where that changes neither variant of the function."""
    if not any(operand.varies for operand in operands) and not _folds_exactly(gate, operands):
        operands[0] = _keeping(operands[0], anchors)
    return build.apply(gate, *operands)


def _folds_exactly(gate: Gate, operands: list[Node]) -> bool:
    if gate.kind != "arithmetic" or not gate.evaluate:
        return False
    values = [float(operand.value) for operand in operands if isinstance(operand, Constant)]
    with np.errstate(over="ignore", under="ignore"):
        return bool(gate.evaluate(*map(Fraction, values)) == float(gate.evaluate(*values)))


def _keeping(result: Node, others: list[Node]) -> Node:
    """`result` as a choice among `others`, which adds no gate.

    That keeps gates which nothing reads, since the rules count them, and stops constants folding.
    """
    kept = [build.reshape(node, (1,)) for node in others if node.varies]
    if not kept:
        return result
    return View(build.concat([build.reshape(result, (1,)), *kept], 0), (), 0, ())
