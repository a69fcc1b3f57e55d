"""Walks a network's nodes in order, and builds each from the table of operators."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import checker, helper

from nacc import limits
from nacc.errors import NaccError
from nacc.floating import ieee_mode
from nacc.frontend.expression import Expression, Operand, as_expression, operation
from nacc.ir import build
from nacc.ir.evaluate import evaluate
from nacc.ir.node import Array, Constant, Contract, Masked, Node, View, next_serial, ordered
from nacc.onnx_import import arithmetic, layers, resize, shapes
from nacc.onnx_import.call import SUPPORTED, Call, Operator, Tensor, constant_tensor
from nacc.onnx_import.idioms import without_softplus_guards
from nacc.onnx_import.layer_names import LAYERS, Layer
from nacc.onnx_import.network import (
    EXPORT_AGAIN,
    REAL_TYPES,
    STANDARD_DOMAINS,
    WHOLE_TYPES,
    OnnxFile,
    Store,
    type_name,
)
from nacc.program.masking import guarded

Step = tuple[int, onnx.NodeProto]

OPERATORS: dict[str, Operator] = (
    arithmetic.OPERATORS | layers.OPERATORS | resize.OPERATORS | shapes.OPERATORS
)
# A product of two constants is charged one stored number for this many multiplications.
_PRODUCTS_PER_ELEMENT = 64
_JUMPS = (
    "Floor",
    "Ceil",
    "Mod",
    "Range",
    "Equal",
    "Less",
    "LessOrEqual",
    "Greater",
    "GreaterOrEqual",
)


@operation
@ieee_mode()
def translate(network: OnnxFile, x: Operand, output: str | None) -> Expression:
    """The tensor named `output`, or the only output, when the network's input is `x`."""
    argument = as_expression(x).node
    try:
        result = _Translation(network, argument).build(_output_name(network.graph, output))
        if _needs_guards(result, argument):
            (result,) = guarded([result])
    except NaccError as error:
        raise NaccError(f"{network.path.name}: {error.message}", error.advice) from None
    return Expression(result)


def _needs_guards(result: Node, argument: Node) -> bool:
    nodes = ordered([result], stop=lambda older: older.serial <= argument.serial)
    return any(
        isinstance(node, Masked) or (isinstance(node, Constant) and np.isinf(node.value).any())
        for node in nodes
    )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "")


def _output_name(graph: onnx.GraphProto, chosen: str | None) -> str:
    names = [output.name for output in graph.output]
    if chosen is None and len(names) == 1:
        return str(names[0])
    if chosen and (chosen in names or any(chosen in node.output for node in graph.node)):
        return chosen
    raise NaccError(
        f"no tensor is named {chosen!r}" if chosen is not None else "it has several outputs",
        f'Choose one with output="name". The outputs are {_listed(names)}.',
    )


def _fitted(x: Node, declared: onnx.ValueInfoProto) -> tuple[Node, int]:
    """`x` in the shape of the network's input, and the number of examples that it holds."""
    kind = declared.type.tensor_type
    if kind.elem_type not in REAL_TYPES:
        raise NaccError(
            f"its input {declared.name!r} has the type {type_name(kind.elem_type)}",
            "A circuit's inputs are real numbers. Export the part that takes them.",
        )
    if not kind.HasField("shape"):
        return x, x.size
    # Exporters write an open length as a name, as nothing, as 0 or as -1.
    shape = tuple(max(axis.dim_value, 0) or -1 for axis in kind.shape.dim)
    build.check_size(tuple(map(abs, shape)))
    example = abs(math.prod(shape))
    if len(shape) == len(x.shape) and all(
        length in (-1, given) for length, given in zip(shape, x.shape, strict=True)
    ):
        return x, x.size // example
    shown = "(" + ", ".join("any" if length < 0 else str(length) for length in shape) + ")"
    if shape.count(-1) > 1:
        advice = "Several lengths are open, so reshape the value to all of its axes yourself."
    elif x.size % example:
        advice = f"One example has {example:,} numbers."
    elif x.size != example and -1 not in shape:
        advice = "Its batch size is fixed. Export it with a dynamic batch axis, or give one batch."
    else:
        return build.reshape(x, shape), x.size // example
    raise NaccError(f"a value of shape {x.shape} does not fit its input of shape {shown}", advice)


def _steps(nodes: Sequence[onnx.NodeProto], output: str) -> tuple[list[Step], set[str]]:
    """The nodes and the tensors that the output needs. ONNX lists operands before their users."""
    needed, steps = {output}, []
    for position, node in reversed(list(enumerate(nodes))):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, node.input))
            steps.append((position, node))
    return steps[::-1], needed


def _before_jumps(steps: Sequence[Step]) -> set[str]:
    """The tensors whose last bit can decide a whole number, and so must be that of their type."""
    found: set[str] = set()
    for _, node in reversed(steps):
        is_whole_cast = node.op_type == "Cast" and any(
            each.name == "to" and each.i in WHOLE_TYPES for each in node.attribute
        )
        passes_on = node.op_type not in ("Shape", "Size") and not found.isdisjoint(node.output)
        if node.op_type in _JUMPS or is_whole_cast or passes_on:
            found.update(node.input)
    return found


def _refuse_unknown(steps: Sequence[Step]) -> None:
    """Names every missing operator at once, so that one new export can mend them all."""
    unknown = [(at, node) for at, node in steps if _operator_name(node) not in OPERATORS]
    if unknown:
        others = list(dict.fromkeys(_operator_name(node) for _, node in unknown))[1:]
        raise NaccError(
            f"{_describe(*unknown[0])} is not supported"
            + (f", nor is {_listed(others)}" if others else ""),
            f"{SUPPORTED} To stop before this node, choose one of its inputs with output=: "
            f"{_listed(unknown[0][1].input)}.",
        )


class _Translation:
    def __init__(self, network: OnnxFile, x: Node) -> None:
        self.graph = network.graph
        self.store = Store(network)
        self.weights = {tensor.name: tensor for tensor in self.graph.initializer}
        if self.graph.sparse_initializer:
            raise NaccError("sparse weights are not supported", "Export them as dense tensors.")
        inputs = [entry for entry in self.graph.input if entry.name not in self.weights]
        if len(inputs) != 1:
            raise NaccError(
                f"it has {len(inputs)} inputs, not one: [{_listed([i.name for i in inputs])}]",
                "Export a network that takes one tensor, and slices it if need be.",
            )
        fitted, examples = _fitted(x, inputs[0])
        self.largest = limits.STORED_ELEMENTS * max(examples, 1)
        dtype = helper.tensor_dtype_to_np_dtype(inputs[0].type.tensor_type.elem_type)
        self.tensors = {inputs[0].name: Tensor(fitted, True, dtype)}
        self.context = checker.C.CheckerContext()
        self.context.ir_version = onnx.IR_VERSION
        self.context.opset_imports = {"": network.opset}

    def build(self, output: str) -> Node:
        steps, needed = _steps(without_softplus_guards(self.graph, self._weight), output)
        _refuse_unknown(steps)
        rounded = _before_jumps(steps)
        for position, node in steps:
            try:
                first = next_serial()
                self._run(node, needed, rounded)
                self._name_layer(node, first)
            except NaccError as error:
                message = f"{_describe(position, node)}: {error.message}"
                raise NaccError(message, error.advice) from None
        return self._tensor(output).node

    def _name_layer(self, node: onnx.NodeProto, first: int) -> None:
        """`first` is a serial number from before the layer was built."""
        for output in filter(self.tensors.__contains__, node.output):
            name = node.name or f"{node.op_type} {output}"
            result = self.tensors[output].node
            for made in ordered([result], stop=lambda older: older.serial < first):
                if made.varies and made.serial > first:
                    LAYERS[made] = Layer(name, made is result)

    def _weight(self, name: str) -> Array | None:
        return build.constant_value(self._tensor(name).node) if name in self.weights else None

    def _tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            if name not in self.weights:
                raise NaccError(f"the tensor {name!r} is used before it is made", EXPORT_AGAIN)
            self.tensors[name] = constant_tensor(self.store.read(self.weights[name]))
        return self.tensors[name]

    def _run(self, node: onnx.NodeProto, needed: set[str], rounded: set[str]) -> None:
        attributes = self._attributes(node)
        tensors = [self._tensor(name) if name else None for name in node.input]
        dtype = tensors[0].dtype if tensors and tensors[0] else np.dtype(np.float32)
        # The builder folds constants at once, so a rehearsal on shapes finds the cost first.
        rehearsal, call = (
            Call(tensors, attributes, len(node.output), self.store, rehearsing, dtype)
            for rehearsing in (True, False)
        )
        outlines = _results(node, rehearsal)
        self._charge(outlines)
        if unread := sorted(set(attributes) - rehearsal.asked):
            raise NaccError(f"the attribute {unread[0]} is not supported", SUPPORTED)
        if unmade := needed.intersection(node.output[len(outlines) :]):
            raise NaccError(f"its further output {min(unmade)!r} is not supported", SUPPORTED)
        for name, outline, result in zip(node.output, outlines, _results(node, call), strict=False):
            if name and (name in self.tensors or name in self.weights):
                raise NaccError(f"the tensor {name!r} is made twice", EXPORT_AGAIN)
            tensor = Tensor(_packed(result), outline.varies, call.dtype)
            if name in rounded and not (tensor.live or tensor.whole):
                with np.errstate(over="ignore"):
                    tensor = constant_tensor(evaluate([result])[0].astype(tensor.dtype))
            self.tensors[name] = tensor

    def _attributes(self, node: onnx.NodeProto) -> dict[str, Any]:
        """The attributes as Python values, once ONNX's own schema has accepted the node."""
        # The checker would look for a tensor's data file in the working directory.
        plain = onnx.NodeProto(op_type=node.op_type)
        try:
            plain.input.extend(node.input)
            plain.output.extend(node.output)
            for attribute in node.attribute:
                copy = plain.attribute.add()
                copy.CopyFrom(attribute)
                if copy.HasField("t"):
                    copy.t.CopyFrom(helper.make_tensor("", onnx.TensorProto.FLOAT, (), [0]))
            checker.check_node(plain, self.context)
            values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        except (checker.ValidationError, ValueError) as error:
            raise NaccError(str(error).partition("\n")[0], EXPORT_AGAIN) from None
        for name, value in values.items():
            if isinstance(value, onnx.TensorProto):
                values[name] = self.store.read(value)
            elif isinstance(value, bytes):
                values[name] = value.decode(errors="replace")
        return values

    def _charge(self, outlines: Sequence[Node]) -> None:
        """Views within an operator, such as a bias spread over a batch, take no room."""
        results = {node for node in outlines if node.operands}
        for node in ordered(outlines):
            if node.varies:
                build.check_size(node.shape, self.largest)
            elif isinstance(node, Contract):
                products = math.prod(node.lengths.values())
                self.store.reserve(node.size + products // _PRODUCTS_PER_ELEMENT)
            elif node in results or (node.operands and not isinstance(node, View)):
                self.store.reserve(node.size)


def _results(node: onnx.NodeProto, call: Call) -> list[Node]:
    results = OPERATORS[node.op_type](call)
    return [each.node for each in (results if isinstance(results, list) else [results])]


def _packed(node: Node) -> Node:
    """A constant in C order, so that no later slice of it starts by copying the whole."""
    if isinstance(node, Constant) and not node.value.flags.c_contiguous:
        return build.constant(node.value)
    return node


def _operator_name(node: onnx.NodeProto) -> str:
    return f"{node.op_type}" if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def _describe(position: int, node: onnx.NodeProto) -> str:
    operator = repr(_operator_name(node))[1:-1]
    return f"the {operator} node {repr(node.name) if node.name else f'at position {position}'}"
