"""Proves global minima to 1e-6, beside SCIP on the same expressions.

    python -m benchmarks.minima [FOLDER] [--time-limit 10] [--only PATTERN]

It runs the Dixon-Szegő functions, a breakpoint fit, and the folder's .nac files that have a finite
box and at most five variables. It needs PySCIPOpt.
"""

import argparse
import re
from functools import partial
from pathlib import Path

import numpy as np
import pyscipopt

import nacc
from benchmarks.timing import timed
from nacc.transform.scalarize import scalarize

GAP = 1e-6
SHEKEL = np.array(
    [
        *([4, 4, 4, 4], [1, 1, 1, 1], [8, 8, 8, 8], [6, 6, 6, 6], [3, 7, 3, 7]),
        *([2, 9, 2, 9], [5, 5, 3, 3], [8, 1, 8, 1], [6, 2, 6, 2], [7, 3.6, 7, 3.6]),
    ]
)
SHEKEL_WIDTHS = np.array([0.1, 0.2, 0.2, 0.4, 0.4, 0.6, 0.3, 0.7, 0.5, 0.5])
HARTMANN = {
    3: (
        [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]],
        [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
    ),
    6: (
        [
            *([10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14]),
            *([3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]),
        ],
        [
            *([1312, 1696, 5569, 124, 8283, 5886], [2329, 4135, 8307, 3736, 1004, 9991]),
            *([2348, 1451, 3522, 2883, 3047, 6650], [4047, 8828, 8732, 5743, 1091, 381]),
        ],
    ),
}


def standard_outputs():
    a, b = nacc.input("x", 2, lower=[-5, 0], upper=[10, 15])
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    yield "Branin", valley**2 + 10 * (1 - 1 / (8 * np.pi)) * nacc.cos(a) + 10
    a, b = nacc.input("x", 2, lower=-2, upper=2)
    first = 1 + (a + b + 1) ** 2 * (19 - 14 * a + 3 * a**2 - 14 * b + 6 * a * b + 3 * b**2)
    second = 18 - 32 * a + 12 * a**2 + 48 * b - 36 * a * b + 27 * b**2
    yield "Goldstein-Price", first * (30 + (2 * a - 3 * b) ** 2 * second)
    for count in (5, 7, 10):
        squares = ((nacc.input("x", 4, lower=0, upper=10) - SHEKEL[:count]) ** 2).sum(1)
        yield f"Shekel {count}", -(1 / (squares + SHEKEL_WIDTHS[:count])).sum()
    for size, (scales, middles) in HARTMANN.items():
        x = nacc.input("x", size, lower=0, upper=1)
        squares = ((x - np.array(middles) / 1e4) ** 2 * np.array(scales)).sum(1)
        yield f"Hartmann {size}", -(nacc.exp(-squares) * np.array([1, 1.2, 3, 3.2])).sum()
    s = np.linspace(0, 1, 30)
    y = 1 - s + 3 * np.maximum(s - 0.4, 0) + 0.1 * np.random.default_rng(0).normal(size=30)
    level, slope, bend, knot = nacc.input("x", 4, lower=[-5, -5, -5, 0], upper=[5, 5, 5, 1])
    yield "breakpoint fit", nacc.abs(level + slope * s + bend * nacc.relu(s - knot) - y).sum()


class Expressions:
    """Writes each gate as an expression of SCIP's. A named value gets a variable of its own.

    PySCIPOpt copies an expression wherever it is used, which a long chain of names makes endless.
    """

    def __init__(self, program, model):
        sides = zip(*program.region[:2], strict=True)
        x = np.array([model.addVar(lb=lower, ub=upper) for lower, upper in sides])
        self.variables = dict(zip(program.variables, program.split(x), strict=True))
        self.model, self.named = model, {each.node for each in program.names.values()}
        self.rules = {"relu": lambda z: (z + abs(z)) / 2, "abs": abs}

    def variable(self, node):
        return self.variables[node]

    def constant(self, node, value):
        return np.asarray(value).astype(object)

    def gate(self, gate, node, *operands):
        rule = self.rules.get(gate.name) or getattr(pyscipopt, gate.name, None)
        if gate.kind == "arithmetic" or gate.name == "divide":
            rule = {
                "add": lambda a, b: a + b,
                "subtract": lambda a, b: a - b,
                "multiply": lambda a, b: a * b,
                "divide": lambda a, b: a / b,
                "negate": lambda a: -a,
            }[gate.name]
        found = np.empty(np.shape(boxed(operands[0])), dtype=object)
        for place in np.ndindex(found.shape):
            found[place] = rule(*(boxed(each)[place] for each in operands))
            if node in self.named:
                value, found[place] = found[place], self.model.addVar(lb=None)
                self.model.addCons(found[place] - value == 0)
        return found


def boxed(value):
    if isinstance(value, np.ndarray):
        return value
    array = np.empty((), dtype=object)
    array[()] = value
    return array


def scip(program, seconds):
    model = pyscipopt.Model()
    model.hideOutput()
    model.setParams({"limits/time": seconds, "limits/gap": GAP, "limits/absgap": GAP})
    output, *excesses = scalarize(program, program.roots, Expressions(program, model))
    top = model.addVar(lb=None)
    model.addCons(boxed(output).item() - top <= 0)
    for constraint, excess in zip(program.constraints, excesses, strict=True):
        for each in boxed(excess).flat:
            model.addCons(each == 0 if constraint.equality else each <= 0)
    model.setObjective(top)
    elapsed, _ = timed(model.optimize)
    return elapsed, model.getDualbound(), model.getPrimalbound()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--time-limit", type=float, default=10)
    parser.add_argument("--only", type=re.compile, default="")
    arguments = parser.parse_args()
    circuits = {name: nacc.Circuit(output) for name, output in standard_outputs()}
    for path in sorted(arguments.folder.glob("*.nac")) if arguments.folder else []:
        circuit = nacc.load(path)
        if circuit.dimension <= 5 and np.isfinite(circuit.upper - circuit.lower).all():
            circuits[path.stem] = circuit
    # A first run builds the compiled code, which later runs find on disk.
    circuits["Shekel 5"].solve(gap=GAP)
    circuits = {name: each for name, each in circuits.items() if arguments.only.search(name)}
    print(f"{'':16}{'minimum':>14}{'gap':>10}{'seconds':>9}{'SCIP gap':>10}{'seconds':>9}")
    for name, circuit in circuits.items():
        elapsed, result = timed(partial(circuit.solve, gap=GAP, time_limit=arguments.time_limit))
        gap = np.inf if result.gap is None else result.gap / (1 + abs(result.fun))
        seconds, lower, upper = scip(circuit.program, arguments.time_limit)
        peer = f"{(upper - lower) / (1 + abs(upper)):10.1e}{seconds:9.2f}"
        print(f"{name:16}{result.fun:14.8g}{gap:10.1e}{elapsed:9.2f}{peer}", flush=True)


if __name__ == "__main__":
    main()
