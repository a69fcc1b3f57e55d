"""Chooses between Newton's method and first-order descent, or uses one after the other."""

import math
from dataclasses import replace

import numpy as np

from nacc.errors import NaccError
from nacc.ir.node import Array, Contract, Node, circuit_nodes
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment
from nacc.rigorous.sparse import MOST_WORK
from nacc.solvers.contract import Monitor, Options, Solution
from nacc.solvers.ledger import Ledger
from nacc.solvers.newton.method import Newton
from nacc.solvers.newton.signs import Signs
from nacc.solvers.proven import NEAR, described, goal_of, is_near
from nacc.tape.building import make_tape

# Without convexity Newton's method may take hundreds of steps, so each must be cheaper.
_LOCAL_WORK = 1e9
# It then takes only this much of a budget, in case descent is needed after all.
_NEWTON_SHARE = 0.7
# With more variables, a second solve to rule out a saddle or a plateau would cost too much.
_FEW_VARIABLES = 100
_WIDE_LAYER, _DEEPEST_KINK = 64, 12


def minimize_first_order(program: Program, options: Options, monitor: Monitor) -> Solution:
    """Imports only what will run, since each part loads compiled code."""
    if program.constraints:
        from nacc.solvers.constraints import minimize_constrained

        return minimize_constrained(program, options, monitor)
    from nacc.solvers.deterministic import minimize_program

    return minimize_program(program, options, monitor)


def minimize_newton(program: Program, options: Options, monitor: Monitor) -> Solution:
    assert options.start is not None
    if np.array_equal(*program.region[:2]):  # There is no step to take.
        return minimize_first_order(program, options, monitor)
    signs = _signs(program)
    newton = Newton(program, signs, options.start) if signs else None
    if not newton or not newton.work < math.inf:
        raise NaccError(
            "this circuit is too large for Newton's method",
            "Use the method auto.",
        )
    return newton.run(program, options, monitor)


def minimize_auto(program: Program, options: Options, monitor: Monitor) -> Solution:
    assert options.start is not None
    ledger = Ledger(options, monitor)
    product = program.memo.get(_network_node, program)
    signs = None if product else _signs(program)
    second, is_doubtful = None, False
    if signs and (newton := _affordable(program, signs, options.start)):
        second = ledger.run(newton.run, program, 1.0 if signs.is_convex else _NEWTON_SHARE)
        is_doubtful = newton.is_doubtful and program.dimension <= _FEW_VARIABLES
        is_final = second.status == "certified" and not is_doubtful
        if is_final or newton.is_infeasible or ledger.ending():
            return ledger.close(second)
    # A checked point is near a minimum, so descent has only to prove it.
    is_close = second and second.evidence and not is_doubtful
    start = second.x if second and is_close else options.start
    first = ledger.run(minimize_first_order, program, start=start)
    # Descent learns the curvature on its way, which it may need for a proof.
    if is_close and first.status == "stalled" and program.dimension <= _FEW_VARIABLES:
        again = ledger.run(minimize_first_order, program)
        first = again if again.status == "certified" else first
    if second:
        first = _better(first, second, options)
    elif product:
        first = replace(first, nonconvex=product.place)
    if signs:
        first = _finished(program, signs, first, ledger, is_tried=start is not options.start)
    if first.status == "certified":
        first = described(program, first, options)
    return ledger.close(first)


def _signs(program: Program) -> Signs | None:
    with proof_environment():
        tape = make_tape(program)
        return Signs(tape) if tape else None


def _affordable(program: Program, signs: Signs, start: Array) -> Newton | None:
    if signs.has_mixed_kinks or np.array_equal(*program.region[:2]):
        return None
    newton = Newton(program, signs, start)
    return newton if newton.work <= (MOST_WORK if signs.is_convex else _LOCAL_WORK) else None


def _network_node(program: Program) -> Node | None:
    """A node that makes it a network, of relus or of sorting, whose tape would be built in vain.

    That is a product of unknowns over a kink, or a kink over many others.
    """
    depths: dict[Node, int] = {}
    for node in circuit_nodes(program.roots):
        below = max((depths.get(each, 0) for each in node.operands), default=0)
        depths[node] = below + (node.varies and node.kind == "kink" and node.size > _WIDE_LAYER)
        is_layer = isinstance(node, Contract) and node.is_product and below
        if is_layer or depths[node] > _DEEPEST_KINK:
            return node
    return None


def _better(first: Solution, second: Solution, options: Options) -> Solution:
    """The lower of the two, or the certified one of two at one minimum. A bound serves either."""

    def rank(solution: Solution) -> tuple[float, float]:
        allowance = NEAR * abs(solution.fun) * (solution.status == "certified")
        return max(solution.violation, options.feasibility), solution.fun - allowance

    is_tied = abs(first.fun - second.fun) <= NEAR * min(1.0, 1e-6 + abs(second.fun))
    is_proven = first.status == "certified" and second.status != "certified"
    if (
        first.status in ("interrupted", "unbounded")
        or (is_proven and is_tied)
        or rank(first) <= rank(second)
    ):
        first = replace(first, nonconvex=second.nonconvex)
        if not second.evidence or abs(first.fun - second.fun) > NEAR * (1 + abs(second.fun)):
            return first
        anchor = second.x if second.evidence.anchor is None else second.evidence.anchor
        return replace(
            first,
            lower_bound=None if second.lower_bound is None else min(second.lower_bound, first.fun),
            multipliers=second.multipliers,
            evidence=second.evidence._replace(anchor=anchor),
        )
    return (
        second
        if second.status == "certified"
        else replace(second, status=first.status if first.status != "certified" else "stalled")
    )


def _finished(
    program: Program, signs: Signs, found: Solution, ledger: Ledger, *, is_tried: bool
) -> Solution:
    """Stationarity depends on units and says little of a gap, so Newton has the last word."""
    options = ledger.options
    if found.status not in ("certified", "stalled"):
        return found
    if not is_tried and not ledger.ending() and (newton := _affordable(program, signs, found.x)):
        found = _better(found, ledger.run(newton.run, program, start=found.x, warm=None), options)
    if not found.nonconvex and not found.evidence:
        with proof_environment():
            found = replace(found, nonconvex=signs.nonconvex)
    least = float(signs.tape.ranges.lower[signs.tape.objective])
    if found.lower_bound is None and is_near(found.fun, least, 1.0):
        found = replace(found, lower_bound=min(least, found.fun))
    goal = goal_of(options)
    if found.status == "stalled":  # Its gradient norm is no proof, but its gap may be.
        is_met = goal.is_met(found.fun, found.lower_bound, math.inf, found.violation)
        return replace(found, status="certified") if is_met else found
    if found.lower_bound is None or is_near(found.fun, found.lower_bound, 1.0):
        return found
    if goal.gap is not None or goal.asks_stationarity:
        return found
    return described(
        program, replace(found, status="stalled"), options, "The gap could not be closed."
    )
