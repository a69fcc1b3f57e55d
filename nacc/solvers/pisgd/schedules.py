"""The schedules for which Metel and Takeda prove a guarantee. Counts are exact integers."""

import math
from typing import NamedTuple

from nacc.errors import NaccError


class Constants(NamedTuple):
    """L0, Q and Delta, which must hold over all of R^d, and d."""

    lipschitz: float
    lipschitz_square: float
    gap: float
    dimension: int

    @property
    def noise(self) -> float:
        return self.lipschitz * self.gap + self.lipschitz_square

    @property
    def curvature(self) -> float:
        return math.sqrt(self.dimension) * self.lipschitz**2


class Schedule(NamedTuple):
    """Each of `runs` runs ends at an iterate drawn uniformly from the first `steps`.

    The distance from 0 to the sigma-subdifferential there is below `bound`: in expectation, or,
    if there is a `gamma`, with probability 1 - gamma for the run whose mean of `samples` fresh
    gradients is shortest.
    """

    steps: int
    batch: int
    sigma: float
    step_size: float
    beta: float
    bound: float
    runs: int = 1
    samples: int = 0
    gamma: float | None = None

    @property
    def calls(self) -> int:
        return self.runs * ((self.steps - 1) * self.batch + self.samples)


def in_expectation(constants: Constants, steps: int, beta: float, theta: float = 1.0) -> Schedule:
    lipschitz, lipschitz_square, gap, dimension = constants
    decay = steps**-beta
    terms = lipschitz * gap / theta + constants.curvature * decay + lipschitz_square
    return Schedule(
        steps=steps,
        batch=math.ceil(steps ** (1 - beta)),
        sigma=theta * math.sqrt(dimension) * decay,
        step_size=theta * decay / lipschitz,
        beta=beta,
        bound=steps ** ((beta - 1) / 2) * math.sqrt(2 * terms),
    )


def for_target(constants: Constants, delta: float, epsilon: float) -> Schedule:
    """The fewest steps that give a sigma of at most delta and a bound of epsilon."""
    if epsilon >= constants.lipschitz:
        raise NaccError(
            f"no gradient is longer than {constants.lipschitz:g}, so every point meets the target",
            "Ask for a smaller epsilon.",
        )
    noise, curvature = constants.noise, constants.curvature
    steps = max(
        math.floor(2 * (noise + curvature) / epsilon**2 + 1),
        math.ceil(2 * (math.sqrt(constants.dimension) * noise / delta + curvature) / epsilon**2),
    )
    beta = math.log((steps * epsilon**2 - 2 * curvature) / (2 * noise)) / math.log(steps)
    return in_expectation(constants, steps, beta)


def with_probability(
    constants: Constants, delta: float, epsilon: float, gamma: float, c: float, phi: float
) -> Schedule:
    runs = math.ceil(-math.log(c * gamma))
    spread = 6 * runs / ((1 - c) * gamma) * constants.lipschitz_square
    samples = math.ceil(phi * spread / epsilon**2)
    each = for_target(constants, delta, math.sqrt((epsilon**2 - spread / samples) / (4 * math.e)))
    return each._replace(bound=epsilon, runs=runs, samples=samples, gamma=gamma)
