"""Identifies a written function, its box, its constraints and its raw data.

Saved results hold this fingerprint, so its definition is part of their format and must not change.

A node's digest is the SHA-256 of its `signature` as compact JSON, then its operands' digests, then
for a constant its elements as little-endian float64 in C order. A variable's signature ends with
its number in the point, and a data node's with its number among the data that are read, in order
of declaration. The fingerprint is two SHA-256 digests in hexadecimal, joined by a hyphen:

1. of the output's digest; for each variable "v" and the digests of it, its lower bound and its
   upper bound; and for each constraint "=" or "<" and the digest of its excess;
2. of the elements of the data that are read, in the same order and encoding as above. An array of
   over 4,096 rows gives instead the digest of each 4,096 in turn, so that workers can share it.

Names, roles, starts, seeds and source places stay out, as do values that the function never reads.
What only mends rounding stays out too: log1p(z) counts as log(1 + z), a guarded z as z,
and a product of factors that pair off as one that is taken from the left.
"""

import hashlib
import json
import weakref
from typing import Any

import numpy as np

from nacc.frontend.indexing import index
from nacc.ir import build
from nacc.ir.cuts import Piece
from nacc.ir.node import (
    Array,
    Constant,
    Contract,
    Data,
    Guarded,
    Map,
    Named,
    Node,
    ordered,
)
from nacc.ops import gates
from nacc.program.program import Program
from nacc.streaming.blockwise import Values
from nacc.streaming.workers import Share, Subject

_HASHED_ROWS = 4096
_known: weakref.WeakKeyDictionary[Program, str] = weakref.WeakKeyDictionary()
_ONE = build.constant(1.0)
_compact = json.JSONEncoder(separators=(",", ":")).encode


def signature(node: Node) -> list[Any]:
    """The node's kind, its shape, and what else it needs besides operands and stored values."""
    details = node.parameters
    if isinstance(node, Contract):
        # Labels are lettered in order of appearance, since their spelling means nothing.
        letters = {ord(label): ord("a") + at for at, label in enumerate(node.lengths)}
        details = [labels.translate(letters) for labels in details]
    return [
        "map"
        if isinstance(node, Map)
        else "data"
        if isinstance(node, Data)
        else type(node).__name__.lower(),
        node.shape,
        *details,
    ]


def elements(array: Array) -> memoryview:
    """The bytes of an array, the same on every machine."""
    return np.ascontiguousarray(array, dtype="<f8").reshape(-1).view(np.uint8).data


def defining_nodes(program: Program) -> list[Node]:
    """All that the output, the box and the constraints read, operands first."""
    roots = program.roots
    for variable in program.variables:
        roots += [variable, variable.lower, variable.upper]
    return ordered(roots, stop=program.given.__contains__)


def fingerprint(program: Program) -> str:
    if program not in _known:
        _known[program] = _fingerprint(program)
    return _known[program]


def _fingerprint(program: Program) -> str:
    nodes = defining_nodes(program)
    data = [node for node in nodes if isinstance(node, Data) or node in program.given]
    leaves: dict[Node, list[Any]] = {
        node: [kind, node.shape, number]
        for kind, group in (("variable", program.variables), ("data", data))
        for number, node in enumerate(group)
    }
    digests: dict[Node, bytes] = {}
    for node in nodes:
        if isinstance(node, Guarded):
            digests[node] = digests[node.operands[0].operands[1]]
        elif node in leaves:
            digests[node] = hashlib.sha256(_compact(leaves[node]).encode()).digest()
        else:
            digests[node] = _digest(node, digests)
    function, values = hashlib.sha256(digests[program.output]), hashlib.sha256()
    for variable in program.variables:
        function.update(b"v" + digests[variable])
        function.update(digests[variable.lower] + digests[variable.upper])
    for constraint in program.constraints:
        function.update((b"=" if constraint.equality else b"<") + digests[constraint.excess.node])
    for node in data:
        values.update(_contents(program, node))
    return f"{function.hexdigest()}-{values.hexdigest()}"


def _digest(node: Node, digests: dict[Node, bytes]) -> bytes:
    if isinstance(node, Map) and node.gate is gates.LOG1P:
        node = Map(
            gates.LOG, (Map(gates.ADD, (build.broadcast(_ONE, node.shape), *node.operands)),)
        )
        _add_digests(node.operands, digests)
    if isinstance(node, Named) and node.function == "prod":
        (factors,) = node.arguments
        node = build.broadcast(_ONE, node.shape)
        for at in range(factors.shape[0]):
            node = Map(gates.MULTIPLY, (node, index(factors, [at])))
        _add_digests(node.operands, digests)
    digest = hashlib.sha256(_compact(signature(node)).encode())
    digest.update(b"".join(digests[operand] for operand in node.operands))
    if isinstance(node, Constant):
        digest.update(elements(node.value))
    return digest.digest()


def _add_digests(roots: tuple[Node, ...], digests: dict[Node, bytes]) -> None:
    for part in ordered(roots, stop=digests.__contains__):
        digests[part] = digests.get(part) or _digest(part, digests)


def _contents(program: Program, node: Node) -> bytes | memoryview:
    if not node.shape or node.shape[0] <= _HASHED_ROWS:
        return elements(program.values([node])[0])
    blocks = -(-node.shape[0] // _HASHED_ROWS)
    if workers := program.row_workers([node]):
        answers = workers.map_shares(_digests, Subject((Values(), node)), blocks)
        return b"".join(digests for _, digests in answers)
    return _digests((Values({node: program.values([node])[0]}), node), Share(0, blocks, 1))


def _digests(subject: tuple[Values, Node], share: Share) -> bytes:
    values, node = subject
    first, end = share.start * _HASHED_ROWS, min(share.stop * _HASHED_ROWS, node.shape[0])
    values.read_ahead(Piece(node, 0, first, end))
    starts = range(first, end, _HASHED_ROWS)
    blocks = (values.piece(Piece(node, 0, at, min(at + _HASHED_ROWS, end))) for at in starts)
    return b"".join(hashlib.sha256(elements(block)).digest() for block in blocks)


def same_function(first: str, second: str) -> bool:
    """Whether two fingerprints differ at most in the values of their data."""
    return first.partition("-")[0] == second.partition("-")[0]
