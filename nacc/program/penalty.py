"""Turns constraints into relu penalties, so that a constrained problem is still a circuit."""

from dataclasses import replace

import numpy as np

from nacc.frontend import functions
from nacc.frontend.expression import Expression
from nacc.ir import build
from nacc.ir.node import Array, Data, Node
from nacc.program.program import Memo, Program


def violations(program: Program) -> list[Node]:
    """By how much each constraint fails, elementwise and flat: 0 where it holds."""
    return [
        (functions.abs if constraint.equality else functions.relu)(constraint.excess).ravel().node
        for constraint in program.constraints
    ]


def worst_violation(program: Program) -> Node:
    """The most by which any constraint fails, or 0."""
    parts = build.concat([build.constant([0.0]), *violations(program)], 0)
    return build.reduce("max", parts, (0,))


def penalized(program: Program, weights: Array) -> Program:
    """The objective plus weighted violations, with one weight for each element of each constraint.

    The weights are data, so that changing them needs no new compile.
    """
    output, parts, memo = program.memo.get(_penalty_function, program)
    ends = np.cumsum([part.size for part in parts])
    given = {**program.given, **dict(zip(parts, np.split(weights, ends[:-1]), strict=False))}
    return replace(program, output=output, constraints=(), given=given, memo=memo)


def _penalty_function(program: Program) -> tuple[Node, list[Node], Memo]:
    total = Expression(program.output)
    weights: list[Node] = []
    for violation in violations(program):
        weights.append(Data("penalty", np.ones(violation.shape)))
        total = total + functions.sum(Expression(weights[-1]) * Expression(violation))
    return total.node, weights, Memo()
