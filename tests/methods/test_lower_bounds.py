"""The constructions that show why a solver needs the circuit, and a certificate the relus."""

from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import nnls

import nacc
from examples import black_box_bound, gradients_alone
from nacc.certify import check_certificate

each_method = pytest.mark.parametrize("name", black_box_bound.METHODS)


def optimizer(name):
    return black_box_bound.scipy_optimizer(black_box_bound.METHODS[name])


def shortest_in_hull(vectors):
    system = np.vstack([vectors.T, np.ones(len(vectors))])
    weights, _ = nnls(system, np.eye(len(system))[-1])
    return np.linalg.norm(weights @ vectors) / weights.sum()


@each_method
def test_the_first_queries_of_a_black_box_method_all_miss(name):
    dimension, lipschitz, gap = 12, 3.5, 2.0
    circuit, queries, radius = black_box_bound.resisting_circuit(
        optimizer(name), dimension, lipschitz, gap
    )
    function = circuit.compile().value_and_grad
    replayed = black_box_bound.record_queries(optimizer(name), function, dimension, dimension - 2)
    assert len(queries) == dimension - 2
    np.testing.assert_array_equal(replayed, queries)

    generator = np.random.default_rng(0)
    delta = 0.99 * gap / lipschitz
    for query in queries:
        value, gradient = function(query)
        assert (value, gradient.tolist()) == (0, [lipschitz / 7] + [0] * (dimension - 1))
        steps = generator.standard_normal((1000, dimension))
        steps /= np.linalg.norm(steps, axis=1, keepdims=True)
        lengths = generator.random(1000) * np.resize([delta, min(delta, radius)], 1000)
        gradients = np.array([function(x)[1] for x in query + lengths[:, None] * steps])
        assert np.linalg.norm(gradients, axis=1).max() <= lipschitz
        assert shortest_in_hull(gradients) >= lipschitz / 252
    assert min(function(x)[0] for x in 100 * steps) == -gap


@each_method
def test_gradients_alone_cannot_tell_where_to_stop(name):
    circuit, queries, answer = gradients_alone.resisting_circuit(optimizer(name), delta=0.5)
    function = circuit.compile().value_and_grad
    near_answer = answer + np.linspace(-0.5, 0.5, 101)
    assert {function([x])[1][0] for x in (*queries, *near_answer)} == {1}
    for x in np.add.outer([answer, *np.unique(queries)], np.linspace(-1.5, 1.5, 61)).ravel():
        value, (slope,) = function([x])
        assert abs(value) <= 1
        assert abs(slope) <= 1


def test_a_query_far_from_the_answer_gets_a_tooth():
    def wanderer(function, start):
        for x in (-7, -0.75, 0.1, 3, 3.01):
            function(start + x)
        return type("Result", (), {"x": start})

    circuit, queries, _ = gradients_alone.resisting_circuit(wanderer, delta=0.5)
    function = circuit.compile().value_and_grad
    assert [function([x])[1][0] for x in (*queries, 3.005, 5)] == [1] * 5 + [0, 0]


def test_smoothing_a_shared_bias_invents_a_stationary_point():
    circuit = nacc.load(Path(__file__).parents[2] / "examples" / "shared_bias.nac")
    width = 2.0**-6
    x = np.array([width / 4, 0.0])
    assert circuit.compile(smoothing=width).value_and_grad(x)[1].tolist() == [0, 0]
    verdict = check_certificate(circuit.program, x, x[None], np.ones(1), 0.1, 0.1)
    assert not verdict.valid
    assert verdict.gradient_norm == pytest.approx(2**0.5)
