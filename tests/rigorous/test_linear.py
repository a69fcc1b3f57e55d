"""Whole numbers keep these sums exact, so the results must be equal."""

import numpy as np
import pytest

from nacc.ir.arrays import rearrange
from nacc.ir.node import Concat, Contract, Gather, View, circuit_nodes
from nacc.rigorous import linear
from tests.oracles.random_circuits import random_program


def whole(random, batch, shape):
    array = linear.zeros(batch, shape, np.float64)
    array[...] = random.integers(-9, 10, batch + shape)
    return array


def nodes_of(kind):
    for seed in range(60):
        program = random_program(seed, longest=7)
        for node in circuit_nodes([program.output]):
            if node.varies and isinstance(node, kind):
                yield program, node


@pytest.mark.parametrize("batches", [((), ()), ((3,), ()), ((1,), (3,)), ((3,), (3,))])
def test_contractions_and_their_pullbacks_match_einsum(batches):
    random = np.random.default_rng(0)
    cases = [(("k", "k", ""), {"k": 4}), (("bik", "bkj", "bij"), {"b": 2, "i": 3, "k": 4, "j": 5})]
    for _, node in nodes_of(Contract):
        every = [node.labels, linear.pullback_labels(node, 0), linear.pullback_labels(node, 1)]
        cases += [(labels, node.lengths) for labels in every]
    assert len(cases) > 50
    for labels, lengths in cases:
        left, right = (
            whole(random, batch, tuple(map(lengths.get, names)))
            for batch, names in zip(batches, labels, strict=False)
        )
        expected = np.einsum("...{},...{}->...{}".format(*labels), left, right)
        assert np.array_equal(linear.contract(labels, left, right), expected)


@pytest.mark.parametrize("kind", [View, Concat, Gather])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_transposes_are_adjoint_to_the_moves(kind, batch):
    random = np.random.default_rng(1)
    cases = list(nodes_of(kind))
    assert cases
    for program, node in cases:
        positions = program.values(node.operands[1:])[0] if kind is Gather else None
        sources = node.operands if kind is Concat else node.operands[:1]
        arrays = [whole(random, batch, source.shape) for source in sources]
        operands = [*arrays, positions] if kind is Gather else arrays
        moved = linear.select(node, operands)
        assert np.array_equal(moved, rearrange(node, operands))
        adjoint = whole(random, batch, node.shape)
        back = [linear.transpose(node, adjoint, at, positions) for at in range(len(arrays))]
        assert (moved * adjoint).sum() == sum(map(np.vdot, arrays, back, strict=True))
        copies = linear.transpose(node, np.ones(node.shape), 0, positions)
        assert copies.max() <= linear.most_copies(node, positions)
