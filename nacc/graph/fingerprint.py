"""Identifies a written function, its box, its constraints and its raw data.

Saved results hold this fingerprint, so its definition is part of their format and must not change.

A node's digest is the SHA-256 of its `signature` as compact JSON, then its operands' digests, then
for a constant its elements as little-endian float64 in C order. A variable's signature ends with
its number in the point, and a data node's with its number among the data that are read, in order
of declaration. The fingerprint is two SHA-256 digests in hexadecimal, joined by a hyphen:

1. of the output's digest; for each variable "v" and the digests of it, its lower bound and its
   upper bound; and for each constraint "=" or "<" and the digest of its excess;
2. of the elements of the data that are read, in the same order and encoding as above.

Names, roles, starts, seeds and source places stay out, as do values that the function never reads.
"""

from __future__ import annotations

import hashlib
import json
from typing import Any

import numpy as np

from nacc.graph.node import (
    Array,
    Concat,
    Constant,
    Contract,
    Data,
    Map,
    Node,
    Positions,
    Reduce,
    View,
    ordered,
)
from nacc.graph.program import Program

_compact = json.JSONEncoder(separators=(",", ":")).encode


def signature(node: Node) -> list[Any]:
    """The node's kind, its shape, and what else it needs besides operands and stored values."""
    details: list[Any] = []
    if isinstance(node, Map):
        details = [node.gate.name]
    elif isinstance(node, View):
        details = [node.offset, node.strides]
    elif isinstance(node, Reduce):
        details = [node.kind, node.axes]
    elif isinstance(node, Contract):
        # Labels are lettered in order of appearance, since their spelling means nothing.
        letters = {ord(label): ord("a") + at for at, label in enumerate(node.lengths)}
        details = [labels.translate(letters) for labels in node.labels]
    elif isinstance(node, Concat):
        details = [node.axis]
    elif isinstance(node, Positions):
        details = [node.lowest, node.length]
    return [type(node).__name__.lower(), node.shape, *details]


def elements(array: Array) -> memoryview:
    """The bytes of an array, the same on every machine."""
    return np.ascontiguousarray(array, dtype="<f8").reshape(-1).view(np.uint8).data


def defining_nodes(program: Program) -> list[Node]:
    """All that the output, the box and the constraints read, operands first."""
    roots = [program.output, *(constraint.excess.node for constraint in program.constraints)]
    for variable in program.variables:
        roots += [variable, variable.lower, variable.upper]
    return ordered(roots, stop=program.given.__contains__)


def fingerprint(program: Program) -> str:
    nodes = defining_nodes(program)
    data = [node for node in nodes if isinstance(node, Data) or node in program.given]
    leaves: dict[Node, list[Any]] = {
        node: [kind, node.shape, number]
        for kind, group in (("variable", program.variables), ("data", data))
        for number, node in enumerate(group)
    }
    digests: dict[Node, bytes] = {}
    for node in nodes:
        digest = hashlib.sha256(_compact(leaves.get(node) or signature(node)).encode())
        if node not in leaves:
            digest.update(b"".join(digests[operand] for operand in node.operands))
            if isinstance(node, Constant):
                digest.update(elements(node.value))
        digests[node] = digest.digest()

    function, values = hashlib.sha256(digests[program.output]), hashlib.sha256()
    for variable in program.variables:
        function.update(b"v" + digests[variable])
        function.update(digests[variable.lower] + digests[variable.upper])
    for constraint in program.constraints:
        function.update((b"=" if constraint.equality else b"<") + digests[constraint.excess.node])
    for array in program.values(data):
        values.update(elements(array))
    return f"{function.hexdigest()}-{values.hexdigest()}"


def same_function(first: str, second: str) -> bool:
    """Whether two fingerprints differ at most in the values of their data."""
    return first.partition("-")[0] == second.partition("-")[0]
