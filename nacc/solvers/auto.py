"""Chooses between Newton's method and first-order descent, or uses one after the other."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from nacc.errors import NaccError
from nacc.factoring.ldl import MOST_WORK
from nacc.ir.node import Array, Contract, Node, circuit_nodes
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment
from nacc.solvers.contract import Monitor, Options, Solution
from nacc.solvers.first_order import descend, minimize_first_order
from nacc.solvers.ledger import Ledger
from nacc.solvers.lifting import minimize_lifted
from nacc.solvers.long_data.method import convex_rows, minimize_by_rows
from nacc.solvers.newton.method import Newton
from nacc.solvers.newton.signs import Signs
from nacc.solvers.proven import NEAR, anchored, by_its_bound, described, goal_of, is_near, rank
from nacc.tape.building import make_tape
from nacc.tape.lifting import lifted

# Without convexity Newton's method may take hundreds of steps, so each must be cheaper.
_LOCAL_WORK = 1e9
# It then takes only this much of a budget, in case descent is needed after all.
_NEWTON_SHARE = 0.7
# With more variables, a second solve to rule out a saddle or a plateau would cost too much.
_FEW_VARIABLES = 100
# A trial descent gets this many calls, which cost about as much as one run of Newton's method.
_TRIAL_CALLS = 1000
_WIDE_LAYER, _DEEPEST_KINK = 64, 12


def minimize_newton(program: Program, options: Options, monitor: Monitor) -> Solution:
    assert options.start is not None
    if _is_one_point(program):
        return minimize_first_order(program, options, monitor)
    if convex := _convex_lifting(program):
        return minimize_lifted(minimize_newton, convex, program, options, monitor)
    signs = _signs(program)
    newton = Newton(program, signs, options.start) if signs else None
    if not newton or not newton.work < math.inf:
        raise NaccError("this circuit is too large for Newton's method", "Use the method auto.")
    return newton.run(program, options, monitor)


def minimize_auto(program: Program, options: Options, monitor: Monitor) -> Solution:
    ledger = Ledger(options, monitor)
    found = _judged(program, _route(program, ledger), options)
    if found.status == "certified":
        found = described(program, found, options)
    return ledger.close(found)


def _route(program: Program, ledger: Ledger) -> Solution:
    if _is_one_point(program):
        return ledger.run(minimize_first_order, program)
    if convex := _convex_lifting(program):
        found = ledger.run(partial(minimize_lifted, minimize_auto, convex), program)
        return _descended(program, found, ledger)
    if network := program.memo.get(_network_node, program):
        return replace(ledger.run(minimize_first_order, program), nonconvex=network.place)
    if terms := convex_rows(program):
        found = _judged(program, minimize_by_rows(terms, ledger), ledger.options)
        if (found.status == "stalled" or found.lower_bound is None) and (signs := _signs(program)):
            found = _with_range(_polished(program, signs, found, ledger), signs)
        return _descended(program, found, ledger)
    if signs := _signs(program):
        return _with_range(_newton_first(program, signs, ledger), signs)
    return ledger.run(minimize_first_order, program)


def _descended(program: Program, found: Solution, ledger: Ledger) -> Solution:
    """Seeks a certificate of points where a bound has not been enough."""
    if found.status != "stalled" or ledger.ending():
        return found
    return _better(ledger.run(minimize_first_order, program, start=found.x), found, ledger.options)


def _newton_first(program: Program, signs: Signs, ledger: Ledger) -> Solution:
    options = ledger.options
    assert options.start is not None
    if not (newton := _affordable(program, signs, options.start)):
        return _polished(program, signs, ledger.run(minimize_first_order, program), ledger)
    second = ledger.run(newton.run, program, 1.0 if signs.is_convex else _NEWTON_SHARE)
    is_small = program.dimension <= _FEW_VARIABLES
    is_doubtful = newton.is_doubtful and is_small
    if second.status == "certified" and not is_doubtful and _may_be_bettered(newton, second):
        is_doubtful = _finds_lower(program, second.fun, ledger)
    is_final = second.status == "certified" and not is_doubtful
    if is_final or newton.is_infeasible or ledger.ending():
        return second
    if is_doubtful or not second.evidence:
        first = ledger.run(minimize_first_order, program)
        return _polished(program, signs, _better(first, second, options), ledger)
    # A checked point is near a minimum, so descent has only to prove it.
    first = ledger.run(minimize_first_order, program, start=second.x)
    # Descent learns the curvature on its way, which it may need for a proof.
    if first.status == "stalled" and is_small:
        again = ledger.run(minimize_first_order, program)
        first = again if again.status == "certified" else first
    return _better(first, second, options)


def _may_be_bettered(newton: Newton, found: Solution) -> bool:
    """Descent smooths kinks and leaves saddles, so it may find a lower valley than Newton's."""
    is_local = found.lower_bound is None and not newton.signs.is_convex
    has_kinks = bool(newton.signs.tape.kink_edges.size)
    return is_local and not newton.program.constraints and (has_kinks or newton.is_doubtful)


def _finds_lower(program: Program, fun: float, ledger: Ledger) -> bool:
    def briefly(program: Program, options: Options, monitor: Monitor) -> Solution:
        calls = min(options.max_calls or _TRIAL_CALLS, _TRIAL_CALLS)
        return descend(program, replace(options, max_calls=calls, asks_stationarity=False), monitor)

    return not ledger.ending() and ledger.run(briefly, program).fun < fun - NEAR * abs(fun)


def _polished(program: Program, signs: Signs, found: Solution, ledger: Ledger) -> Solution:
    """Stationarity depends on units and says little of a gap, so Newton has the last word."""
    if found.status not in ("certified", "stalled") or ledger.ending():
        return found
    if not (newton := _affordable(program, signs, found.x)):
        return found
    return _better(found, ledger.run(newton.run, program, start=found.x, warm=None), ledger.options)


def _is_one_point(program: Program) -> bool:
    return np.array_equal(*program.region[:2])


def _signs(program: Program) -> Signs | None:
    with proof_environment():
        tape = make_tape(program)
        return Signs(tape) if tape else None


def _convex_lifting(program: Program) -> Program | None:
    if (relaxed := lifted(program)) is program:
        return None
    with proof_environment():
        is_convex = convex_rows(relaxed) or ((signs := _signs(relaxed)) and signs.is_convex)
    return relaxed if is_convex else None


def _affordable(program: Program, signs: Signs, start: Array) -> Newton | None:
    if signs.has_mixed_kinks:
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
    """The lower of a descent's result and Newton's, or the certified one of two at one minimum."""
    apart = abs(first.fun - second.fun)
    is_tied = apart <= NEAR * min(1.0, 1e-6 + abs(second.fun))
    is_proven = first.status == "certified" and second.status != "certified"
    is_lower = rank(first, options.feasibility) <= rank(second, options.feasibility)
    if not (is_lower or (is_proven and is_tied) or first.status in ("interrupted", "unbounded")):
        has_own_status = "certified" in (first.status, second.status)
        status = "stalled" if is_proven else second.status if has_own_status else first.status
        return replace(second, status=status)
    first = replace(first, nonconvex=second.nonconvex)
    if not second.evidence or apart > NEAR * (1 + abs(second.fun)):
        return first
    if first.evidence:  # Its own claims rest on that, so it cannot take the other's.
        is_closer = second.gap is not None and (first.gap is None or second.gap < first.gap)
        return second if is_closer and not is_proven else first
    return replace(
        first,
        lower_bound=None if second.lower_bound is None else min(second.lower_bound, first.fun),
        multipliers=second.multipliers,
        evidence=anchored(second),
    )


def _with_range(found: Solution, signs: Signs) -> Solution:
    """With the place that is not convex, and with the range of f as a bound if that is near."""
    if found.status not in ("certified", "stalled"):
        return found
    if not found.nonconvex and not found.evidence:
        with proof_environment():
            found = replace(found, nonconvex=signs.nonconvex)
    least = signs.tape.least_value
    if found.lower_bound is None and is_near(found.fun, least, 1.0):
        return replace(found, lower_bound=min(least, found.fun))
    return found


def _judged(program: Program, found: Solution, options: Options) -> Solution:
    """A small gap certifies a result that has stalled, and a large one overrules stationarity."""
    goal, found = goal_of(options), by_its_bound(program, found, options)
    is_far = found.lower_bound is not None and not is_near(found.fun, found.lower_bound, 1.0)
    if found.status == "certified" and is_far and goal.gap is None and not goal.asks_stationarity:
        found = replace(found, status="stalled")
        return described(program, found, options, "The gap could not be closed.")
    return found
