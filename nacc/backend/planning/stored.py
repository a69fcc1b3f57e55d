"""Keeps the plans of long circuits on disk, since scheduling a loop of many steps takes seconds.

A plan follows from the graph's structure and its constants. It holds none of the data.
"""

import hashlib
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard, cast

from nacc.backend.loops.tiling import Processor
from nacc.backend.planning.plan import KernelPlan, Request, plan_loops
from nacc.backend.planning.tables import plan_tables, suits_tables
from nacc.files import cache as disk
from nacc.ir.node import Constant, Named, Node, Variable, View, ordered
from nacc.program.program import Program
from nacc.transform.algebra import Argument
from nacc.transform.calculus import Pullback, Pushforward

FEWEST_NODES = 200
_PLANNER = [Path(__file__).parents[2] / name for name in ("backend", "transform", "ir", "ops")]


def stored_plan(program: Program, request: Request, processor: Processor) -> KernelPlan:
    """A plan of tables or of loops, from the cache if it is there."""
    nodes: list[Node] = []
    if not (graph := _by_provenance(program, request)):
        nodes = _nodes(request)
        # Describing single gates would take about as long as tabulating them. And a cluster needs
        # the plan's statements, which are not kept.
        if len(nodes) < FEWEST_NODES or suits_tables(nodes) or program.row_workers(request.roots):
            return _new_plan(program, request, processor, nodes)
        graph = _by_structure(program, request, nodes)
    facts = (graph, len(request.others), request.soft, processor, disk.sources_digest(*_PLANNER))
    key = hashlib.sha256(repr(facts).encode()).hexdigest()
    if stored := disk.read(key):
        plan, data = cast(tuple[KernelPlan, Any], pickle.loads(stored))
        nodes = nodes or (_nodes(request) if data else [])
        plan.data = [(_argument(nodes, *source), place) for source, place in data]
        return plan
    nodes = nodes or _nodes(request)
    plan, numbers = _new_plan(program, request, processor, nodes), _numbers(nodes)
    data = [(_reference(source, numbers), place) for source, place in plan.data]
    disk.write(key, pickle.dumps((replace(plan, data=[], loops=None), data)))
    return plan


def _new_plan(
    program: Program, request: Request, processor: Processor, nodes: list[Node]
) -> KernelPlan:
    if suits_tables(nodes):
        return plan_tables(program, request)
    return plan_loops(program, request, processor)


def _nodes(request: Request) -> list[Node]:
    """All that planning may look at."""
    roots = [node for node in (*request.roots, *request.differentiated) if not _is_number(node)]
    nodes = ordered(roots, stop=_is_opaque)
    arguments = [each for node in nodes if isinstance(node, Named) for each in node.arguments]
    return ordered([*roots, *arguments], stop=_is_opaque) if arguments else nodes


def _numbers(nodes: list[Node]) -> dict[Node, int]:
    return {node: number for number, node in enumerate(nodes)}


def _is_number(node: Node) -> TypeGuard[Constant]:
    return isinstance(node, Constant) and not node.shape


def _name(root: Node, numbers: dict[Node, int]) -> object:
    """A kernel of other values has a number for its own value, which is no part of the source."""
    return root.value.tobytes() if _is_number(root) else numbers.get(root)


def _by_provenance(program: Program, request: Request) -> object:
    """What names the request without a walk, if it asks only for what a stored source defines."""
    if not program.provenance:
        return None
    digest, numbers = program.provenance.digest, _numbers(list(program.provenance.nodes))
    parts = (request.roots, request.differentiated, program.variables)
    places = [[_name(node, numbers) for node in part] for part in parts]
    return None if any(None in part for part in places) else (digest, places)


def _by_structure(program: Program, request: Request, nodes: list[Node]) -> object:
    numbers = _numbers(nodes)
    roots = [_name(root, numbers) for root in (*request.roots, *request.differentiated)]
    return [_description(program, node, numbers) for node in nodes], roots


def _is_opaque(node: Node) -> bool:
    return not node.varies and not isinstance(node, View)


def _description(program: Program, node: Node, numbers: dict[Node, int]) -> tuple[Any, ...]:
    """All that lowering reads of a node."""
    if isinstance(node, Variable):
        return node.shape, "variable", program.offsets[node]
    if isinstance(node, Constant) and node.size == 1:
        return node.shape, "number", node.value.tobytes()
    if _is_opaque(node):
        return node.shape, "fixed"
    parameters = None if isinstance(node, Pullback | Pushforward) else node.parameters
    if isinstance(node, Named):
        parameters = [node.function, [numbers[each] for each in node.arguments]]
    return node.shape, type(node).__name__, parameters, [numbers[each] for each in node.operands]


def _reference(source: Argument, numbers: dict[Node, int]) -> tuple[Any, ...]:
    """A source is a node of the graph, or a view of one that lowering made."""
    node = source.written
    if node in numbers:
        return numbers[node], source.whole, None
    assert isinstance(node, View)
    return numbers[node.operands[0]], source.whole, (node.shape, node.offset, node.strides)


def _argument(nodes: list[Node], number: int, whole: bool, view: Any) -> Argument:
    return Argument(View(nodes[number], *view) if view else nodes[number], whole=whole)
