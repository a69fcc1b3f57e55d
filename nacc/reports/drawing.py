"""A circuit in Graphviz's DOT language, with a node for each operation on whole arrays."""

from collections.abc import Mapping

from nacc.ir.node import Node, Variable, circuit_nodes
from nacc.program.program import Program
from nacc.reports.outline import fixed_name, kind_of, node_names, operation_name
from nacc.reports.text import shape_text, shortened

_FILLS = {"variable": "#dbeafe", "linear": "#f1f5f9", "kink": "#ffedd5", "smooth": "#dcfce7"}
# Graphviz reads escapes and HTML entities even within quotes.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def dot(program: Program) -> str:
    """Nodes are numbered in order of evaluation, so equal circuits give equal text."""
    names, ends = node_names(program), program.roots
    numbers = {node: number for number, node in enumerate(circuit_nodes(ends))}
    lines = ["digraph circuit {", "  node [shape=box, style=filled, fontname=monospace];"]
    for node, number in numbers.items():
        fill = _FILLS[kind_of(node)] if node.varies else "white"
        lines.append(f'  n{number} [label="{_label(node, names)}", fillcolor="{fill}"];')
        if node.varies:
            lines += [f"  n{numbers[operand]} -> n{number};" for operand in node.operands]
    titles = ["output", *("== 0" if each.equality else "<= 0" for each in program.constraints)]
    for number, (end, title) in enumerate(zip(ends, titles, strict=True)):
        lines.append(f'  end{number} [label="{title}", shape=ellipse, fillcolor=white];')
        lines.append(f"  n{numbers[end]} -> end{number};")
    return "\n".join([*lines, "}", ""])


def _label(node: Node, names: Mapping[Node, str]) -> str:
    if isinstance(node, Variable):
        title = f"{node.role} {node.name}"
    elif not node.varies:
        title = fixed_name(node, names)
    else:
        title = f"{names[node]} = {operation_name(node)}" if node in names else operation_name(node)
    label = shortened(title, 60).translate(_ESCAPES)
    return f"{label}\\n{shape_text(node.shape)}" if node.shape else label
