"""The search along x - t u for a gradient that shortens g, where u = g / |g|."""

from nacc.backend.jit import Record, inner

# The fields that a loop's state needs for this search. `distance` is t, and `norm` is |g|.
INTEGERS = "halvings"
REALS = "radius norm value distance near far far_height"

_MOST_HALVINGS = 100


@inner
def restart(state: Record) -> None:
    state.halvings, state.near, state.far, state.distance = 0, 0.0, state.radius, state.radius


@inner
def descends(state: Record, value: float) -> bool:
    """Whether the full step lowers f by half of what g predicts."""
    return bool(state.halvings == 0 and value - state.value <= -0.5 * state.radius * state.norm)


@inner
def halve(state: Record, value: float) -> bool:
    """Keeps the half over which f(x - t u) + t |g| / 2 rises. False if no new point is left."""
    height = value - state.value + 0.5 * state.distance * state.norm
    if state.halvings > 0 and state.far_height > height:
        state.near = state.distance
    else:
        state.far, state.far_height = state.distance, height
    middle = 0.5 * (state.near + state.far)
    if state.halvings == _MOST_HALVINGS or not state.near < middle < state.far:
        return False
    state.halvings += 1
    state.distance = middle
    return True
