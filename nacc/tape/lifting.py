"""Writes a sum of the k largest as k t + sum(relu(z - t)), with one more variable t.

The two are equal where t is the k-th largest. So whatever bounds the lifted program from below
bounds the written one too, and the lifted one shows its convexity.
"""

from dataclasses import replace
from typing import TypeIs

import numpy as np

from nacc.ir import build
from nacc.ir.node import Constant, Named, Node, Variable
from nacc.ops import gates
from nacc.program.program import Memo, Program
from nacc.tape.copying import copied, depth_first, parts


def lifted(program: Program) -> Program:
    """The program itself if it has no such sum. The new variables come last."""
    plan = program.memo.get(_plan, program)
    if not any(map(_is_lifted, plan)):
        return program
    made: dict[Node, Node] = {}
    thresholds: list[Variable] = []
    for node, needed in plan.items():
        new = tuple(made[each] for each in needed)
        if _is_lifted(node):
            box = Constant(np.full(node.shape, -np.inf)), Constant(np.full(node.shape, np.inf))
            name = f"threshold {len(thresholds)}"
            thresholds.append(Variable(name, "input", node.shape, box, None))
            made[node] = _above(thresholds[-1], *new)
            made[node].place = node.place
        else:
            made[node] = node if new == needed else copied(node, new)
    constraints = [each.over(made[each.excess.node]) for each in program.constraints]
    return replace(
        program,
        output=made[program.output],
        constraints=tuple(constraints),
        variables=(*program.variables, *thresholds),
        memo=Memo(),
    )


def _is_lifted(node: Node) -> TypeIs[Named]:
    return isinstance(node, Named) and node.function == "sum_largest"


def _plan(program: Program) -> dict[Node, tuple[Node, ...]]:
    def needs(node: Node) -> tuple[Node, ...]:
        return node.arguments if _is_lifted(node) else parts(node) if node.varies else ()

    return {node: tuple(needed) for node, needed in depth_first(program.roots, needs).items()}


def _above(threshold: Node, lines: Node, count: Node) -> Node:
    column = build.reshape(threshold, (*threshold.shape, 1))
    excess = build.apply(gates.RELU, build.apply(gates.SUBTRACT, lines, column))
    total = build.reduce("sum", excess, (len(threshold.shape),))
    return build.apply(gates.ADD, build.apply(gates.MULTIPLY, count, threshold), total)
