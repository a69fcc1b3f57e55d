"""The plain algorithm on the softrelu variant, with its answer checked on the relu circuit."""

from nacc.solvers.deterministic.loops.plain import advance, new_walk, walk_weights
from nacc.solvers.deterministic.loops.problem import FINISHED, FULL
from nacc.solvers.deterministic.run import POINT_NUMBERS, Run, Stop

_ROUNDS = 6


def minimize_goldstein(run: Run, width: float | None = None) -> None:
    """Walks from the best point so far. Returns once it has a certificate, or raises `Stop`."""
    width = width or run.delta / 100
    x = run.best
    for _ in range(_ROUNDS):
        if run.objective.smooth:
            run.set_width(width)
        walk = new_walk(x, run.delta / 2, run.epsilon / 2, max(2, POINT_NUMBERS // x.size))
        run.estimate = walk.state
        outcome = run.drive(advance, walk)
        value = run.value(walk.x)
        if outcome == FULL:
            raise Stop("stalled", "The certificate outgrew its memory. Use the method auto.")
        if outcome == FINISHED:
            weights = walk_weights(walk)
            points = walk.points[: weights.size][weights > 0]
            proof = run.prove(walk.x, value, points, weights[weights > 0])
            if proof.norm <= run.epsilon:
                return
        elif walk.state.count:
            raise Stop("stalled", "In float64, a bisection found no gradient that shortens g.")
        # Symmetry can hold x on a kink at every width, so it moves by more than the next one.
        x, width = run.jittered(walk.x, width), width / 100
    raise Stop("stalled", "No width gave points that are a certificate for the relu circuit.")
