"""Long cumulative sums take linear work, and what only resembles one is left as it is."""

import numpy as np
import pytest

import nacc
from tests.oracles import reference


def compiled(text):
    """The kernel, once its value and gradient have agreed exactly with the reference's."""
    circuit = nacc.parse(text)
    point = np.random.default_rng(0).integers(-9, 9, circuit.dimension).astype(float)
    kernel = circuit.compile()
    expected = reference.value_and_grad(circuit.program, point)
    np.testing.assert_array_equal(np.hstack(kernel.value_and_grad(point)), np.hstack(expected))
    return kernel


@pytest.mark.parametrize(
    ("shape", "total"),
    [
        ("16", "cumsum(x)"),
        ("17", "cumsum(x)"),
        ("256", "cumsum(x)"),
        ("259, 6", "cumsum(x, axis=0)"),
        ("40, 2001", "cumsum(x, axis=1)"),
        ("257", "cumsum(-x)"),
        ("1203", "cumsum(x[::-3])"),
        ("3, 300", "cumsum(x, axis=1)"),
        ("3, 301", "cumsum(x.T, axis=0)"),
        ("20, 21", "cumsum(cumsum(x.T))"),
    ],
)
def test_cumulative_sums_are_exact_on_whole_numbers(shape, total):
    compiled(f"input x[{shape}]\noutput sum(abs({total} - 3))")


def test_the_work_is_linear():
    kernel = compiled("input x[40000]\noutput sum(abs(cumsum(x)))")
    work = kernel._instance.executable.plan.work
    assert work < 25 * 40000


@pytest.mark.parametrize(
    "last", ["z[256:] + z[:-256]", "z[256:] + z[1:-255]", "z[256:] + x[:-256]"]
)
@pytest.mark.parametrize("rounds", ["range(8)", "range(1, 8)"])
def test_other_sums_of_windows_stay_what_they_are(rounds, last):
    compiled(f"""input x[300]
        z = x
        for k in {rounds} {{ z = concat([z[:2 ** k], z[2 ** k:] + z[:-2 ** k]]) }}
        output sum(abs(concat([z[:256], {last}]) - 3)) + sum(z)""")
