from pathlib import Path

import numpy as np
import pytest
from numba import njit
from scipy import stats

import nacc
from nacc.solvers.pisgd import loop

EXAMPLES = Path(__file__).parents[2] / "examples"
# Only compiled code can call these as they are.
fill_normals, perturb = njit(loop.fill_normals.py_func), njit(loop.perturb.py_func)


@pytest.fixture(scope="module")
def regression():
    return nacc.load(EXAMPLES / "diabetes_linear.nac")


def test_normals_are_normal_and_unrelated():
    blocks = np.empty((2, 1 << 17), np.float32)
    for number, block in enumerate(blocks):
        fill_normals(1, number, block)
    assert stats.kstest(blocks.ravel(), "norm").pvalue > 0.01
    halves = blocks.reshape(4, -1).astype(float)
    for power in (1, 2):
        assert np.abs(np.corrcoef(halves**power) - np.eye(4)).max() < 4 / 256


@pytest.mark.parametrize("dimension", [1, 2, 3, 40])
def test_perturbations_are_uniform_in_the_ball(dimension):
    normals = np.empty((8000, dimension + 2), np.float32)
    fill_normals(dimension, 0, normals.ravel())
    points = np.empty((8000, dimension))
    for row, point in zip(normals, points, strict=True):
        perturb(np.ones(dimension), 0.5, row, point)
    points = (points - 1) / 0.5
    radii = np.linalg.norm(points, axis=1)
    assert radii.max() <= 1
    assert stats.kstest(radii**dimension, "uniform").pvalue > 0.001
    shadow = stats.beta((dimension + 1) / 2, (dimension + 1) / 2, loc=-1, scale=2)
    for direction in (np.eye(dimension)[-1], np.full(dimension, dimension**-0.5)):
        assert stats.kstest(points @ direction, shadow.cdf).pvalue > 0.001


def test_each_sampled_row_has_its_own_perturbation():
    """One perturbation for the whole batch would make the step 1 long."""
    circuit = nacc.parse("input x\noutput mean(abs(x - zeros(5) * arange(5)))")
    result = circuit.solve(method="pisgd", steps=1, batch=10_000, step_size=1.0, sigma=1.0)
    assert 0 < abs(result.x[0]) < 0.04
    assert (result.nit, result.nfev) == (1, 10_000)


def test_rows_are_drawn_evenly():
    circuit = nacc.parse("input x[5]\noutput sum(eye(5) @ x)")
    shares = -circuit.solve(method="pisgd", steps=1, batch=20_000, step_size=0.2).x
    assert stats.chisquare(20_000 * shares).pvalue > 0.001
    assert shares.std() > 0


def test_the_default_schedule_trains_the_bounded_classifier():
    result = nacc.load(EXAMPLES / "digits_bounded.nac").solve(method="pisgd")
    assert result.fun < 0.2
    assert (result.status, result.success, result.certified) == ("finished", True, False)
    assert "no guarantee" in result.message
    assert result.details["plan"]["rows"] == 1797


@pytest.mark.parametrize(("height", "length"), [(1e-8, 1), (1e8, 1), (1, 1e5), (1, 1e-5)])
def test_the_default_step_size_follows_the_scale(height, length):
    text = "data a = 1\ndata b = 1\ninput x[3]\noutput a * sum(abs(x / b - [1, -2, 3]))"
    circuit = nacc.parse(text, data={"a": height, "b": length})
    result = circuit.solve(method="pisgd", steps=5000, delta=1e-4 * length)
    assert result.fun < 0.01 * height


def test_a_seed_fixes_the_result_however_the_run_is_cut(regression):
    options = {"method": "pisgd", "steps": 300}
    first = regression.solve(threads=1, **options)
    second = regression.solve(threads=2, callback=lambda _: False, **options)
    assert (first.x.tobytes(), first.fun) == (second.x.tobytes(), second.fun)
    assert regression.solve(seed=1, **options).fun != first.fun


def test_the_expected_stationarity_meets_its_bound():
    """The sigma-subdifferential of |x - 1| holds 0 within sigma of 1, and is {1} or {-1} beyond."""
    circuit = nacc.parse("input x\noutput abs(x - 1)")
    options = {"guarantee": "expectation", "steps": 900, "lipschitz": 1, "gap": 1}
    (stage,) = circuit.plan(**options).stages
    ends = np.array([circuit.solve(method="pisgd", seed=k, **options).x[0] for k in range(150)])
    distances = np.abs(ends - 1) > stage.sigma
    # The drawn iterate is sometimes one of the first 29, which are still on their way.
    assert 0 < distances.mean() <= stage.bound < 0.4


@pytest.mark.parametrize("guarantee", ["probability", "clarke"])
def test_the_guarantees_with_high_probability(guarantee):
    circuit = nacc.parse("input x\noutput abs(x - 1)")
    options = {"guarantee": guarantee, "gamma": 0.5, "delta": 0.5, "epsilon": 0.9}
    options |= {"stages": 2} if guarantee == "clarke" else {}
    plan, result = circuit.plan(**options), circuit.solve(method="pisgd", **options)
    assert abs(result.x[0] - 1) <= plan.sigma
    assert sum(stage.runs * stage.samples for stage in plan.stages) < result.nfev <= plan.calls
    assert (result.status, result.certified) == ("finished", False)
    assert "not a certificate" in result.message


def test_polish_ends_in_a_certificate(regression):
    result = regression.solve(method="pisgd", steps=500, polish=True)
    assert regression.verify(result).valid
    assert result.fun == pytest.approx(0.5589388, abs=1e-4)
    assert result.nfev > 500 * 8


def test_no_point_leaves_the_box():
    circuit = nacc.parse("input x[2] in [1, 2] = 1.5\noutput x[0] + sqrt(2.001 - x[1])")
    result = circuit.solve(method="pisgd", steps=500, sigma=0.1)
    assert result.x.tolist() == [1, 2]


def test_a_step_out_of_a_domain_is_taken_back():
    circuit = nacc.parse("input x = 5\noutput 10 * x - log(x)")
    assert circuit.solve(method="pisgd", steps=5000).x[0] == pytest.approx(0.1, abs=1e-3)
    with pytest.raises(nacc.NaccError, match=":2:"):
        circuit.solve(method="pisgd", start=[-1])


def test_divergence_returns_the_best_point():
    result = nacc.parse("input x = 3\noutput x ** 4").solve(method="pisgd", step_size=1, steps=99)
    assert (result.status, result.fun) == ("stalled", 81)


def test_budgets_and_callbacks_end_the_run(regression):
    cut = regression.solve(method="pisgd", max_calls=5003)
    assert (cut.status, cut.nfev) == ("budget", 5003)
    assert cut.fun == regression.compile().value(cut.x) < 0.6
    assert regression.solve(method="pisgd", steps=10**10, time_limit=0.05).status == "budget"
    stopped = regression.solve(method="pisgd", step_size=0.01, callback=lambda at: at.nit == 3)
    assert (stopped.status, stopped.nit, stopped.nfev) == ("interrupted", 3, 24)
