"""Turns constraints into relu penalties, so that a constrained problem is still a circuit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nacc.graph import functions
from nacc.graph.expression import Expression
from nacc.graph.node import Array, Data, Node
from nacc.graph.program import Program


def violations(program: Program) -> list[Node]:
    """By how much each constraint fails, elementwise and flat: 0 where it holds."""
    return [
        (functions.abs if constraint.equality else functions.relu)(constraint.excess).ravel().node
        for constraint in program.constraints
    ]


def penalized(program: Program, weights: Array) -> Program:
    """The objective plus weighted violations, with one weight for each element of each constraint.

    The weights are data, so that changing them needs no new compile.
    """
    if "penalized" not in program.shared:
        total, holders = Expression(program.output), []
        for violation in violations(program):
            holders.append(Data("penalty", np.ones(violation.shape)))
            total = total + functions.sum(Expression(holders[-1]) * Expression(violation))
        program.shared["penalized"] = (total.node, holders, {})
    output, holders, shared = program.shared["penalized"]
    ends = np.cumsum([holder.size for holder in holders])
    given = {**program.given, **dict(zip(holders, np.split(weights, ends[:-1]), strict=False))}
    return replace(program, output=output, constraints=(), given=given, shared=shared)
