"""The options that only `pisgd` reads. The command line builds its flags from these fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from nacc.errors import NaccError
from nacc.solvers.validation import check_between, check_count

GUARANTEES = ("expectation", "probability", "clarke")


def _option(kind: Any, description: str, default: Any = None) -> Any:
    """`kind` is int, float, bool or a tuple of choices."""
    return field(default=default, metadata={"kind": kind, "help": description})


@dataclass(frozen=True)
class StochasticOptions:
    """A guarantee's target is the solve's delta and epsilon."""

    steps: int | None = _option(int, "Steps to take (K, under a guarantee).")
    batch: int | None = _option(int, "RowLosses sampled in each step.")
    step_size: float | None = _option(float, "A constant step size.")
    sigma: float | None = _option(float, "The radius of the perturbations.")
    guarantee: str | None = _option(GUARANTEES, "Follow the schedule that proves this guarantee.")
    beta: float | None = _option(float, "With --steps, the schedule's exponent [default: 0.5].")
    theta: float | None = _option(float, "With --steps, the schedule's scale [default: 1].")
    gamma: float | None = _option(float, "The chance that the guarantee fails [default: 0.05].")
    c: float | None = _option(float, "The part of gamma left to the runs' luck [default: 0.5].")
    phi: float | None = _option(float, "Above 1: more samples, shorter runs [default: 2].")
    stages: int | None = _option(int, "Stages toward Clarke stationarity [default: 3].")
    lipschitz: float | None = _option(float, "L0, the mean of the rows' Lipschitz constants.")
    lipschitz_square: float | None = _option(float, "Q, the mean of their squares.")
    gap: float | None = _option(float, "Delta, how far the start is above the infimum at most.")
    polish: bool = _option(bool, "Go on with the deterministic solver, to a certificate.", False)


def stochastic_options(given: Mapping[str, Any]) -> StochasticOptions:
    """The checked options. An option that the chosen schedule would ignore is an error."""
    kinds = {each.name: each.metadata["kind"] for each in fields(StochasticOptions)}
    chosen = chosen_options(given)
    for name, value in chosen.items():
        if name not in kinds:
            raise NaccError(f"there is no option {name}", f"pisgd takes {', '.join(kinds)}.")
        if kinds[name] is int:
            check_count(name, value)
        elif name in ("beta", "gamma", "c"):
            check_between(name, value, 0, 1)
        elif kinds[name] is float:
            check_between(name, value, 1 if name == "phi" else 0)
    options = StochasticOptions(**chosen)
    if options.guarantee not in (None, *GUARANTEES):
        raise NaccError(
            f"there is no guarantee {options.guarantee!r}", f"Choose from {', '.join(GUARANTEES)}."
        )
    schedule, read = _options_read(options)
    for name in chosen:
        if name not in (*read, "guarantee", "polish"):
            raise NaccError(
                f"{name} has no part in {schedule}", f"That schedule takes {', '.join(read)}."
            )
    return options


def chosen_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the options that are unset."""
    return {
        name: value for name, value in given.items() if value is not None and value is not False
    }


def _options_read(options: StochasticOptions) -> tuple[str, tuple[str, ...]]:
    constants = ("lipschitz", "lipschitz_square", "gap")
    if options.guarantee is None:
        return "a schedule without a guarantee", ("steps", "batch", "step_size", "sigma")
    if options.guarantee == "probability":
        return "the guarantee with high probability", ("gamma", "c", "phi", *constants)
    if options.guarantee == "clarke":
        return "the stages toward Clarke stationarity", ("gamma", "c", "phi", "stages", *constants)
    if options.steps is None:
        return "the best schedule for a target", ("steps", *constants)
    return "the guarantee in expectation", ("steps", "beta", "theta", *constants)
