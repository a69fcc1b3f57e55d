"""The parts of the search that only large networks need, on networks small enough to enumerate."""

import itertools
import math

import numpy as np
import pytest
from scipy.optimize import linprog

import nacc
from nacc.bounds import minimum
from nacc.bounds.allowance import Allowance
from nacc.bounds.branching import problem
from nacc.bounds.branching.duals import Duals
from nacc.bounds.branching.ranges import RangeBranching
from nacc.bounds.branching.search import Search
from nacc.bounds.branching.tree import Quest, Tree, thread_tasks
from tests.bounds.test_search import searched
from tests.bounds.test_soundness import extreme_network, trial_points
from tests.oracles import reference


def deep_network(seed, kink):
    """A program on [-1, 1]^3, and its minimum by a linear program for each pattern of signs."""
    random = np.random.default_rng(seed)
    layers, last = random.normal(size=(3, 2, 4)), random.normal(size=2)
    layers[1:, :, 2] = 0.0
    layers[..., 3] /= 4
    z = nacc.input("x", 3, lower=-1, upper=1)
    for layer in layers:
        z = kink(layer[:, : z.size] @ z + layer[:, 3])
    least, left = math.inf, 0.0 if kink is nacc.relu else -1.0
    for pattern in itertools.product([1, -1], repeat=6):
        plane, rows = np.eye(4), []
        for layer, signs in zip(layers, np.reshape(pattern, (3, 2, 1)), strict=True):
            arguments = layer @ plane
            rows.append(-signs * arguments)
            plane = np.vstack([np.where(signs > 0, 1.0, left) * arguments, np.zeros(4), plane[3]])
        rows, cost = np.vstack(rows), last @ plane[:2]
        if (found := linprog(cost[:3], rows[:, :3], -rows[:, 3], bounds=(-1, 1))).success:
            least = min(least, found.fun + cost[3])
    return nacc.Circuit(z @ last).program, least


def posed(program):
    return problem.pose(program, [[program.output]], *program.region[:2])


def bound_by_ranges(program, threads):
    """The root's bound, the whole tree's, and the work."""
    budget, quest = Allowance.start(None), Quest()
    quest.target = math.inf
    with thread_tasks(threads) as tasks:
        search = Search(posed(program), budget, tasks)
        tree = Tree(RangeBranching(search.problem, search.tightened(budget), budget), quest, budget)
        root = tree.bounds[0]
        while tree.step(budget, tasks):
            pass
    return root, tree.bounds[0], budget.spent


@pytest.mark.parametrize("kink", [nacc.relu, nacc.abs])
def test_tightening_at_each_branch_nears_the_minimum_from_below(kink):
    gaps = []
    for seed in range(4):
        program, least = deep_network(seed, kink)
        root, bound, _ = found = bound_by_ranges(program, 1)
        assert bound <= least + 1e-9
        assert bound_by_ranges(program, 3) == found
        gaps.append((least - root, least - bound))
    before, after = np.sum(gaps, 0)
    assert after < before / 4


def test_a_bound_that_two_trees_raced_for_is_confirmed(monkeypatch):
    monkeypatch.setattr(problem, "FEW_VARIABLES", -1)
    monkeypatch.setattr(minimum, "TIGHTENING_WORK", 0)
    monkeypatch.setattr(minimum, "_SPARE_WORK", 0)
    monkeypatch.setattr(minimum, "_DESCENT_WORK", 0)
    program, least = deep_network(1, nacc.abs)
    found = searched(program, gap=1e-3)
    assert least - 0.01 < found.lower_bound <= least + 1e-9
    assert minimum.confirm_bound(program, found.lower_bound, found.work, 2)


def bounds_by_chords_and_planes(program):
    budget = Allowance.start(None)
    with thread_tasks(1) as tasks:
        search = Search(posed(program), budget, tasks)
        duals, units, rows = Duals(search.problem), search.relaxation.units, search.problem.rows
        dual = duals.start(units, rows)
        duals.tune(units, 100, 0.3, math.inf)
        return dual.bounds[0, 0], duals.with_planes(units, rows, math.inf)[0][0]


@pytest.mark.parametrize("kinks", ["relu(z)", "(abs(z) + x[0] + x[1] - 1) / 2"])
def test_planes_follow_the_box_where_a_chord_does_not(kinks):
    text = f"input x[2] in [0, 1]\nz = x[0] + x[1] - 1\noutput x[0] - {kinks}"
    chord, planes = bounds_by_chords_and_planes(nacc.parse(text).program)
    assert chord < -0.49
    assert -0.02 < planes <= 0


@pytest.mark.parametrize("seed", range(12))
def test_planes_are_sound_with_extreme_constants(seed):
    program = extreme_network(seed)
    if posed(program):
        bound = bounds_by_chords_and_planes(program)[1]
        for point in trial_points(program, seed):
            assert bound <= reference.node_values(program, [program.output], point, exact=True)[0]
