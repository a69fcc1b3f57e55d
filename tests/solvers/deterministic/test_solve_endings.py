"""Budgets, callbacks, failures and repeatability, for both methods and for black boxes."""

import itertools

import numpy as np
import pytest

import nacc
from benchmarks.solvers import problems
from nacc.backend.kernel import compile_program
from nacc.certify import check_certificate
from nacc.errors import NaccError
from nacc.language import load_program, parse_program
from nacc.solvers.contract import Monitor, Options
from nacc.solvers.deterministic import circuit, minimize_black_box, minimize_program
from nacc.solvers.deterministic.loops.sampling import Sampler
from nacc.solvers.deterministic.objective import CheckedNorm
from nacc.solvers.deterministic.run import Run

BOTH = pytest.mark.parametrize("method", ["auto", "goldstein"])


@pytest.fixture(scope="module")
def chain():
    return problems.standard("chained_lq", 50).program


def solve(program, monitor=None, **options):
    return minimize_program(program, Options(**options), monitor or Monitor())


@BOTH
@pytest.mark.parametrize("calls", [1, 2, 40, 150])
def test_the_call_budget_is_exact(chain, method, calls):
    solution = solve(chain, method=method, max_calls=calls)
    assert (solution.status, solution.nfev) == ("budget", calls)
    assert solution.fun == compile_program(chain).value(solution.x) <= 49


@BOTH
def test_a_time_limit_that_has_passed_returns_the_start(chain, method):
    solution = solve(chain, method=method, time_limit=1e-9)
    assert (solution.status, solution.fun, solution.gradient_norm) == ("budget", 49, np.inf)


@BOTH
def test_pauses_and_threads_change_no_bit(chain, method):
    seen = []
    options = {"method": method, "delta": 1e-2, "epsilon": 1e-2}
    plain = solve(chain, threads=1, **options)
    paused = solve(chain, Monitor(callback=seen.append), threads=3, **options)
    for name in ("x", "points", "weights", "nfev", "fun"):
        np.testing.assert_array_equal(getattr(plain, name), getattr(paused, name))
    assert [progress.nit for progress in seen] == list(range(1, plain.nit + 1))
    assert all(later.fun <= earlier.fun for earlier, later in itertools.pairwise(seen))


@BOTH
def test_a_callback_or_an_interrupt_ends_the_solve(chain, method):
    stopped = solve(chain, Monitor(callback=lambda progress: progress.nit == 40), method=method)
    assert (stopped.status, stopped.nit) == ("interrupted", 40)
    assert stopped.fun < 49
    interrupted = solve(chain, Monitor(interrupt=np.ones(1, np.int64)), method=method)
    assert (interrupted.status, interrupted.nfev) == ("interrupted", 1)


@pytest.mark.parametrize(
    "output", ["x[0]", "-0.001 * x[0] + abs(0.3 * x[0] - x[1] + 1)", "-exp(x[0])", "sum(x ** 3)"]
)
def test_unbounded_functions_are_reported_promptly(output):
    solution = solve(parse_program(f"input x[2]\noutput {output}"))
    assert solution.status == "unbounded"
    assert solution.nfev < 2000
    assert -np.inf < solution.fun < -1e10


def test_a_start_outside_the_domain_names_its_line():
    with pytest.raises(NaccError, match="not finite") as caught:
        solve(parse_program("input x = -1\ny = log(x)\noutput abs(y)"))
    assert caught.value.place.line == 2
    assert "at the start" in caught.value.message


def test_the_default_start_is_blamed_in_a_constraint_too():
    with pytest.raises(NaccError, match=r"(?s):2:9: at the start.*begins at 0"):
        nacc.parse("input x[2]\nrequire log(x) >= 1\noutput sum(x)").solve()


def test_the_start_is_not_blamed_for_the_data():
    with pytest.raises(NaccError, match="not finite") as caught:
        nacc.parse("data c = [1, -1]\ninput x[2]\noutput sum(abs(x - log(c)))").solve()
    assert "start" not in str(caught.value)


def test_a_count_may_be_a_whole_float(chain):
    assert solve(chain, max_calls=1e2).nfev == 100
    for calls in (2.5, 0.0, np.inf, np.nan, True):
        with pytest.raises(NaccError, match="whole number"):
            solve(chain, max_calls=calls)


def test_a_minimum_on_the_edge_of_the_domain_says_so():
    solution = solve(parse_program("input x = 1\noutput sqrt(x)"))
    assert solution.status == "stalled"
    assert "domain" in solution.message


def test_an_epsilon_beyond_float64_reports_what_was_proven():
    program = load_program(problems.EXAMPLES / "diabetes_linear.nac")
    solution = solve(program, epsilon=1e-25)
    assert solution.status == "stalled"
    assert "float64" in solution.message
    assert 1e-25 < solution.gradient_norm < 1e-9
    certificate = (solution.x, solution.points, solution.weights)
    assert check_certificate(program, *certificate, solution.delta, 1e-9).valid


def test_refused_points_are_replaced(chain, monkeypatch):
    check, refused = circuit._check, []

    def refuse_once(*arguments):
        if refused:
            return check(*arguments)
        refused.append(arguments[-2][0].copy())
        return CheckedNorm(refused=(0,))

    monkeypatch.setattr(circuit, "_check", refuse_once)
    solution = solve(chain)
    assert solution.status == "certified"
    assert not (solution.points == refused[0]).all(axis=1).any()


@pytest.mark.parametrize(
    "name", ["strict", "boxed", "strict_network", "standard/chained_lq", "shared_bias"]
)
def test_the_plain_algorithm_certifies(name):
    program = load_program(problems.EXAMPLES / f"{name}.nac")
    solution = solve(program, method="goldstein", delta=1e-2, epsilon=1e-2)
    assert solution.status == "certified"
    assert check_certificate(
        program, solution.x, solution.points, solution.weights, 1e-2, 1e-2
    ).valid


def test_the_plain_algorithm_leaves_a_kink_that_every_width_calls_stationary():
    solution = solve(parse_program("input x[2]\noutput sum(abs(x))"), method="goldstein")
    assert solution.status == "certified"
    assert np.abs(solution.x).max() <= solution.delta


def test_the_plain_algorithm_steps_by_half_of_delta_against_the_gradient():
    calls = []

    def plane(x):
        calls.append(x)
        return 3 * x[0] + 4 * x[1], [3, 4]

    options = Options(method="goldstein", delta=0.2, max_calls=4)
    minimize_black_box(plane, np.zeros(2), *np.outer([-1, 1], [9.0, 9.0]), options, Monitor())
    np.testing.assert_allclose(calls[1:], [[0, 0], [-0.06, -0.08], [-0.12, -0.16]])


def test_a_black_box_stays_in_its_box_and_is_never_certified():
    calls = []

    def distance(x):
        calls.append(x)
        return np.abs(x - [0.5, 3]).sum(), np.sign(x - [0.5, 3])

    solution = minimize_black_box(
        distance, np.zeros(2), np.zeros(2), np.ones(2), Options(), Monitor()
    )
    assert (solution.status, solution.gradient_norm) == ("finished", np.inf)
    np.testing.assert_allclose(solution.x, [0.5, 1], atol=1e-9)
    assert solution.nfev == len(calls)
    assert 0 <= np.min(calls) <= np.max(calls) <= 1


def test_what_a_black_box_raises_reaches_the_caller_at_once():
    calls = []

    def fragile(x):
        calls.append(x)
        if len(calls) == 5:
            raise KeyError("the fifth call")
        return x @ x, 2 * x

    with pytest.raises(KeyError, match="fifth"):
        minimize_black_box(fragile, np.ones(2), -np.ones(2), np.ones(2), Options(), Monitor())
    assert len(calls) == 5


def test_a_solve_can_end_while_the_faces_of_a_large_hull_settle(monkeypatch):
    text = "input x[50000] in [0, 1]\noutput sum(abs(x[1:] - x[:-1])) + sum(x) / 10"
    monitor, drive, counts = Monitor(), Run.drive, []

    def interrupting(run, loop, *state):
        def watched(*arguments):
            outcome = loop(*arguments)
            if isinstance(state[0], Sampler) and state[0].state.unread:
                counts.append(int(state[1].state.count))
                monitor.interrupt[0] = 1
            return outcome

        return drive(run, watched, *state)

    monkeypatch.setattr(Run, "drive", interrupting)
    assert solve(parse_program(text), monitor, max_calls=5000).status == "interrupted"
    assert len(counts) == 1
    assert counts[0] < 50
