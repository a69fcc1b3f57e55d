"""A circuit as IPOPT's users would write it: in CasADi, with an unknown above each rising kink."""

import casadi
import numpy as np

from nacc.rigorous.environment import proof_environment
from nacc.solvers.newton.model import Model
from nacc.solvers.newton.signs import Signs
from nacc.tape.building import make_tape
from nacc.tape.curves import Monomial

OPTIONS = {
    "print_time": False,
    "show_eval_warnings": False,
    "ipopt": {"print_level": 0, "sb": "yes", "max_wall_time": 15.0},
}
RULES = {
    "max": lambda *z: casadi.mmax(casadi.vertcat(*z)),
    "norm": lambda *z: casadi.norm_2(casadi.vertcat(*z)),
    "logsumexp": lambda *z: casadi.logsumexp(casadi.vertcat(*z)),
    "square": lambda z: z * z,
    "product": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "reciprocal": lambda z: 1 / z,
    "sigmoid": lambda z: 1 / (1 + casadi.exp(-z)),
    "entropy": lambda z, shift: z * casadi.log(z + shift),
}


def function(rule):
    if isinstance(rule, Monomial):
        return lambda z: z**rule.degree
    name = getattr(rule, "name", rule)
    return RULES.get(name) or getattr(casadi, name)


def ipopt_solver(circuit):
    with proof_environment():
        signs = Signs(tape := make_tape(circuit.program))
        model = Model(signs)
        starts = model.evaluate(model.lift(circuit.start)).values
    rules, rising = {}, set()
    for family in tape.families:
        rules |= dict.fromkeys(family.slots.tolist(), function(family.rule))
        if family.rule == "max":
            rising.update(family.slots[signs.is_rising(family)].tolist())
    unknowns = casadi.vertsplit(casadi.SX.sym("x", tape.dimension))
    values, start, rows = [*unknowns, casadi.SX(1), casadi.SX(0)], list(circuit.start), []
    ends, sources, weights = (each.tolist() for each in (*tape.table[1:], tape.weights))
    for slot in range(len(values), tape.size):
        edges = slice(ends[slot], ends[slot + 1])
        operands = [values[each] for each in sources[edges]]
        if slot in rising:
            unknowns.append(value := casadi.SX.sym("t"))
            start.append(starts[slot])
            rows += [each - value for each in operands]
        elif slot in rules:
            value = rules[slot](*operands)
        else:
            value = sum(
                (w * z for w, z in zip(weights[edges], operands, strict=True)), casadi.SX(0)
            )
        values.append(value)
    is_equality = np.append(np.zeros(len(rows), bool), tape.is_equality)
    rows += [values[each] for each in tape.constraints]
    problem = {"x": casadi.vcat(unknowns), "f": values[tape.objective], "g": casadi.vcat(rows)}
    free = np.full(len(unknowns) - tape.dimension, np.inf)
    box = {"lbx": np.append(tape.lower, -free), "ubx": np.append(tape.upper, free)}

    def solve():
        solver = casadi.nlpsol("peer", "ipopt", problem, OPTIONS)
        return float(solver(x0=start, lbg=np.where(is_equality, 0, -np.inf), ubg=0, **box)["f"])

    return solve
