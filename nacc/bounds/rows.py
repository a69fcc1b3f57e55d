"""The constants that stochastic methods need, which must hold for every point of R^d."""

import numpy as np

from nacc.bounds.intervals.ranges import Ranges
from nacc.bounds.intervals.slopes import Slopes
from nacc.ir.node import Array, Node
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment


def row_lipschitz(program: Program, losses: Node, *, boxed: bool = False) -> Array:
    """A Euclidean Lipschitz constant for each element of `losses`, infinite where none is proven.

    It holds over all of R^d, or over the box if `boxed`.
    """
    if not losses.varies:
        return np.zeros(losses.shape)
    with proof_environment():
        slopes = Slopes(_ranges(program, losses, boxed))
    return np.broadcast_to(slopes.euclidean[losses], losses.shape).copy()


def infimum_bound(program: Program, *, boxed: bool = False) -> float:
    """At most the output's infimum over all of R^d, or over the box if `boxed`."""
    with proof_environment():
        return float(_ranges(program, program.output, boxed).values[program.output].lower)


def _ranges(program: Program, root: Node, boxed: bool) -> Ranges:
    everywhere = np.full(program.dimension, np.inf)
    lower, upper = program.region[:2] if boxed else (-everywhere, everywhere)
    return Ranges(program, [root], lower, upper)
