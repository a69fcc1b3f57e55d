"""Decides what a run of `pisgd` will do, and puts it in words."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.floating import ieee_mode
from nacc.program.program import Program
from nacc.solvers.contract import Options
from nacc.solvers.pisgd import schedules
from nacc.solvers.pisgd.options import StochasticOptions, stochastic_options
from nacc.solvers.pisgd.rows import RowLosses, find_rows
from nacc.solvers.pisgd.schedules import Constants, Schedule
from nacc.solvers.validation import resolved

# The default run is sized in operations and never by the clock, so that it repeats exactly.
PRACTICAL_WORK = 5 * 10**8
FEWEST_STEPS, MOST_STEPS = 2_000, 100_000
PRACTICAL_BATCH = 8


@dataclass(frozen=True)
class Plan:
    """A practical schedule, or the `stages` of a guarantee, whose last the other fields repeat.

    With no `step_size`, trial runs choose the first, and it falls linearly to 0. `guarantee` is
    None where nothing is promised.
    """

    rows: int
    steps: int
    batch: int
    sigma: float
    step_size: float | None
    guarantee: str | None = None
    constants: Constants | None = None
    stages: tuple[Schedule, ...] = ()

    @property
    def calls(self) -> int:
        """The most one-row gradients that it takes, trial runs apart."""
        return sum(stage.calls for stage in self.stages) if self.stages else self.steps * self.batch

    def as_dict(self) -> dict[str, Any]:
        return {
            **vars(self),
            "calls": self.calls,
            "constants": self.constants and self.constants._asdict(),
            "stages": [stage._asdict() for stage in self.stages],
            "promise": self.promise(),
        }

    def describe(self) -> str:
        lines = [f"RowLosses: {self.rows:,}."]
        if self.constants:
            lines.append("L0 = {:.6g}, Q = {:.6g}, Delta = {:.6g}, d = {}.".format(*self.constants))
        lines += [f"Schedule: {_in_words(stage)}." for stage in self.stages]
        if not self.stages:
            size = (
                f"{self.step_size:.3g}" if self.step_size else "chosen by trial runs, falling to 0"
            )
            lines.append(f"Schedule: {steps_in_words(self)}, step size {size}.")
        return "\n".join([*lines, f"Cost: {_count(self.calls)} row gradients.", self.promise()])

    def promise(self) -> str:
        if not self.stages:
            return "The last iterate carries no guarantee."
        if self.guarantee is None:
            return "Steps are projected into the box, so no guarantee holds."
        last = self.stages[-1]
        sense = f"with probability {_chance(last.gamma)}" if last.gamma else "in expectation"
        return (
            f"Guarantee, {sense}: the distance from 0 to the {_upward(last.sigma)}-subdifferential"
            f" is at most {_upward(last.bound)}. This is not a certificate."
        )


def steps_in_words(schedule: Plan | Schedule) -> str:
    steps, batch = _count(schedule.steps), _count(schedule.batch)
    return f"{steps} steps, batch {batch}, sigma {schedule.sigma:.3g}"


def _in_words(stage: Schedule) -> str:
    run = f"up to {steps_in_words(stage)}, step size {stage.step_size:.3g}, beta {stage.beta:.3g}"
    if not stage.samples:
        return run
    return f"{stage.runs} runs of {run}, each judged by {_count(stage.samples)} gradients"


def _upward(bound: float) -> str:
    return f"{float(Context(prec=4, rounding=ROUND_CEILING).create_decimal(str(bound))):g}"


def _chance(gamma: float) -> str:
    """Rounded down, so that a small chance of failure never reads as none."""
    return f"at least {Context(prec=12, rounding=ROUND_FLOOR).subtract(1, Decimal(str(gamma))):g}"


def _count(number: int) -> str:
    return f"{number:,}" if number < 10**12 else f"{Decimal(number):.2e}"


@ieee_mode()
def plan(program: Program, options: Options) -> Plan:
    """The schedule, its cost and its guarantee, without running anything."""
    options = resolved(program, options)
    assert options.delta is not None
    if program.constraints:
        raise NaccError(
            "pisgd cannot hold a constraint to a tolerance",
            "Use the method auto, or write the constraint as a box or as a penalty in the output.",
            program.constraints[0].place,
        )
    chosen, rows = stochastic_options(options.stochastic), find_rows(program)
    if chosen.guarantee is None:
        batch = chosen.batch or (PRACTICAL_BATCH if rows.count > 1 else 1)
        steps = min(MOST_STEPS, max(FEWEST_STEPS, PRACTICAL_WORK // (rows.work * batch)))
        sigma = chosen.sigma or options.delta
        return Plan(rows.count, int(chosen.steps or steps), int(batch), sigma, chosen.step_size)
    try:
        constants = _constants(program, rows, chosen, options)
        stages = _stages(constants, chosen, options.delta, options.epsilon)
    except OverflowError, ZeroDivisionError:
        raise NaccError(
            "the counts of this schedule are beyond floating point",
            "Ask for a larger delta and epsilon, or for fewer stages.",
        ) from None
    boxed = np.isfinite([program.region.lower, program.region.upper]).any()
    return Plan(rows.count, *stages[-1][:4], None if boxed else chosen.guarantee, constants, stages)


def _stages(
    constants: Constants, chosen: StochasticOptions, delta: float, epsilon: float
) -> tuple[Schedule, ...]:
    if chosen.guarantee == "expectation":
        if chosen.steps is None:
            return (schedules.for_target(constants, delta, epsilon),)
        beta, theta = chosen.beta or 0.5, chosen.theta or 1.0
        return (schedules.in_expectation(constants, int(chosen.steps), beta, theta),)
    gamma, c, phi = chosen.gamma or 0.05, chosen.c or 0.5, chosen.phi or 2.0
    count = (chosen.stages or 3) if chosen.guarantee == "clarke" else 1
    return tuple(
        schedules.with_probability(constants, delta * scale, epsilon * scale, gamma * scale, c, phi)
        for scale in (0.5**stage for stage in range(count))
    )


def _constants(
    program: Program, rows: RowLosses, chosen: StochasticOptions, options: Options
) -> Constants:
    from nacc.bounds.rows import infimum_bound, row_lipschitz

    lipschitz, square, gap = chosen.lipschitz, chosen.lipschitz_square, chosen.gap
    if lipschitz and not square and rows.count == 1:
        square = lipschitz**2
    if square and not lipschitz:
        lipschitz = math.sqrt(square)
    if not (lipschitz and square):
        each = row_lipschitz(program, rows.losses)
        with np.errstate(over="ignore"):
            lipschitz, square = lipschitz or float(each.mean()), float(np.square(each).mean())
    if not 0 < square < math.inf:
        raise NaccError(
            "the analysis finds no positive Lipschitz constant that holds over all of R^d",
            "Give lipschitz and lipschitz_square, or clip the factors of each product.",
        )
    if gap is None:
        gap = float(program.values([program.output], options.start)[0]) - infimum_bound(program)
    if not math.isfinite(gap):
        raise NaccError(
            "the analysis finds no lower bound that holds over all of R^d",
            "Give gap: how far the value at the start can be above the infimum.",
        )
    return Constants(lipschitz, square, max(gap, 0.0), program.dimension)
