"""Groups of nodes that an exporter writes for one function, which is read in their place."""

from collections.abc import Callable

from onnx import GraphProto, NodeProto, helper

from nacc.ir.node import Array
from nacc.onnx_import.network import STANDARD_DOMAINS

# From here on softplus(z) and z differ by a relative 1e-10, far below float32's resolution.
_SOFTPLUS_THRESHOLD = 20


def without_softplus_guards(
    graph: GraphProto, weight: Callable[[str], Array | None]
) -> list[NodeProto]:
    """The nodes, with PyTorch's `where(b z > 20, z, softplus(b z) / b)` read as its last part.

    The branch only guards against an overflow that nacc's softplus does not have.
    """
    nodes = list(graph.node)
    makers = {name: node for node in nodes for name in node.output}

    def operands(name: str, operator: str, count: int) -> list[str]:
        node = makers.get(name, NodeProto())
        fits = node.op_type == operator and node.domain in STANDARD_DOMAINS
        return list(node.input) if fits and len(node.input) == count else [""] * count

    for position, node in enumerate(nodes):
        if node.op_type != "Where" or len(node.output) != 1:
            continue
        condition, z, smooth = operands(node.output[0], "Where", 3)
        argument, threshold = operands(condition, "Greater", 2)
        softplus, divisor = operands(smooth, "Div", 2)
        if argument == z:
            softplus = smooth
        elif operands(argument, "Mul", 2) != [z, divisor]:
            continue
        if argument and operands(softplus, "Softplus", 1) == [argument]:
            limit = weight(threshold)
            if limit is not None and not limit.ndim and limit >= _SOFTPLUS_THRESHOLD:
                nodes[position] = helper.make_node("Identity", [smooth], node.output)
    return nodes
