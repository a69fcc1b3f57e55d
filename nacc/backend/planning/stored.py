"""Keeps the plans of long circuits on disk, since scheduling a loop of many steps takes seconds.

A plan follows from the graph's structure and its single numbers. It holds none of the data.
"""

import hashlib
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from nacc.backend.loops.tiling import Processor
from nacc.backend.planning.plan import KernelPlan, Request, plan_loops
from nacc.files import cache as disk
from nacc.ir.node import Constant, Named, Node, Variable, View, ordered
from nacc.program.program import Program
from nacc.streaming.remote import RemoteData
from nacc.transform.algebra import Argument
from nacc.transform.calculus import Pullback, Pushforward

FEWEST_NODES = 200
_PLANNER = [Path(__file__).parents[2] / name for name in ("backend", "transform", "ir", "ops")]


def stored_plan(program: Program, request: Request, processor: Processor) -> KernelPlan:
    """As `plan_loops`. A cluster needs the plan's statements too, and those are not kept."""
    roots = [*request.roots, *request.differentiated]
    nodes = ordered(roots, stop=_is_opaque)
    if arguments := [each for node in nodes if isinstance(node, Named) for each in node.arguments]:
        nodes = ordered([*roots, *arguments], stop=_is_opaque)
    if len(nodes) < FEWEST_NODES or any(isinstance(each, RemoteData) for each in ordered(roots)):
        return plan_loops(program, request, processor)
    numbers = {node: number for number, node in enumerate(nodes)}
    facts = (
        [_description(program, node, numbers) for node in nodes],
        [numbers[root] for root in roots],
        (len(request.others), request.soft, processor, disk.sources_digest(*_PLANNER)),
    )
    key = hashlib.sha256(repr(facts).encode()).hexdigest()
    if stored := disk.read(key):
        plan, data = cast(tuple[KernelPlan, Any], pickle.loads(stored))
        plan.data = [(_argument(nodes, *source), place) for source, place in data]
        return plan
    plan = plan_loops(program, request, processor)
    data = [(_reference(source, numbers), place) for source, place in plan.data]
    disk.write(key, pickle.dumps((replace(plan, data=[], loops=None), data)))
    return plan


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
