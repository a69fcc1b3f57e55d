"""A table that repeats a time step keeps values and adjoints in registers, and must lose none."""

import numpy as np
import pytest

from nacc.backend.kernel import compile_program
from nacc.frontend import declare
from nacc.frontend import functions as f
from nacc.program.program import make_program
from tests.oracles import reference

STEPS = 90
FORMS = [
    lambda a, b, k: 0.4 * a - 0.3 * b,
    lambda a, b, k: f.relu(0.5 * a + b) * 0.6 - 0.1,
    lambda a, b, k: f.tanh(a * b + a),
    lambda a, b, k: f.max(a, 0.9 * b) * (0.5 + k / 300),
    lambda a, b, k: f.sin(a) / (2 + b * b) + 1 / (k + 1),
    lambda a, b, k: 0.3 - f.abs(a - 0.7 * b) / 2,
    lambda a, b, k: -a,
]


def random_simulation(random):
    """Each statement reads the one before, and a control, a parameter or a value from far back."""
    controls, gain = declare.input("u", 2 * STEPS), declare.input("gain")
    pushes = declare.input("pushes", STEPS) if random.random() < 0.7 else controls
    count = random.integers(1, 4)
    statements = [(FORMS[random.integers(len(FORMS))], random.integers(12)) for _ in range(count)]
    shuffled, values, cost = random.permutation(STEPS), [gain * 0.5] * 9, 0.0
    for k in range(STEPS):
        for form, source in statements:
            others = [controls[2 * k], gain, controls[shuffled[k]], *values[-9:]]
            values.append(form(values[-1], others[source], k))
        values[-1] = values[-1] + 0.5 * pushes[k]
        cost = cost + f.abs(values[-1] - 0.2)
    return [cost, values[-1], cost + values[STEPS // 2] * values[-3]][random.integers(3)]


@pytest.mark.parametrize("seed", range(12))
def test_random_simulations_match_the_reference(seed):
    random, smoothing = np.random.default_rng(seed), 0.05 * (seed % 2)
    program = make_program(random_simulation(random))
    point, kernel = random.normal(size=program.dimension), compile_program(program, smoothing)
    assert "tables" in kernel.summary()
    kernel.value_and_grad(-point)
    found, expected = (
        kernel.value_and_grad(point),
        reference.value_and_grad(program, point, smoothing),
    )
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), 1e-9, 1e-11)
