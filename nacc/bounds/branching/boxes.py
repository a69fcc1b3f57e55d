"""Branching on inputs: a node is a box, which is relaxed afresh and then halved."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from nacc.bounds.branching.tree import Bounded, Nodes, twins
from nacc.bounds.relaxation.relaxation import ValueRelaxation
from nacc.ir.node import Array

_BATCH_UNITS, _BATCH_WORK = 40_000, 100_000_000
_SHORTEST_SIDE = 2.0**-40


class BoxBranching(ABC):
    """A node is a box, the sides of its stable kinks, the `known` columns, and an axis to cut.

    One box costs about `sweeps` times what the relaxation of the whole box did.
    """

    def __init__(self, relaxation: ValueRelaxation, known: Nodes, sweeps: int = 1) -> None:
        self.relaxation, (lower, upper) = relaxation, relaxation.box
        self._whole = {"lower": lower, "upper": upper, "sides": relaxation.sides(relaxation.units)}
        self._whole |= known
        self.has_curves = any(relaxation.flat.network.curved)
        self.box_work = relaxation.work - relaxation.overhead
        most = min(_BATCH_UNITS // len(relaxation.units), _BATCH_WORK // self.box_work)
        self.batch = max(most // (2 * sweeps), 1)
        self.least_round = 2 * self.batch

    def roots(self, target: Any) -> Bounded:
        whole = {key: row[None].copy() for key, row in self._whole.items()}
        return self.bound(whole, target, math.inf)

    def expand(self, nodes: Nodes, target: Any, level: float) -> Bounded:
        children, axes = twins(nodes), nodes["choice"]
        lower, upper, rows = children["lower"], children["upper"], 2 * np.arange(len(axes))
        upper[rows, axes] = lower[rows + 1, axes] = lower[rows, axes] / 2 + upper[rows, axes] / 2
        return self.bound(children, target, level)

    @abstractmethod
    def bound(self, nodes: Nodes, target: Any, level: float) -> Bounded:
        """Renews the columns of boxes that hold what their parents knew."""

    def choose(self, nodes: Nodes, scores: Array) -> None:
        """The input that scores most. A mild preference for long sides keeps any from starving.

        A short side settles kinks, and so loses its score. Curves stay open however short their
        ranges, so with them the score is in proportion to the side.
        """
        lower, upper = nodes["lower"], nodes["upper"]
        middles = lower / 2 + upper / 2
        lengths = np.nan_to_num((upper - lower) / (self._whole["upper"] - self._whole["lower"]))
        # Where nothing is known, as when the bounds are infinite, the longest side is halved.
        scores = np.where(scores.any(1, keepdims=True), scores, 1.0)
        scores = scores * (lengths if self.has_curves else np.sqrt(np.sqrt(np.sqrt(lengths))))
        scores *= (lower < middles) & (middles < upper) & (lengths > _SHORTEST_SIDE)
        nodes["choice"] = np.where(scores.any(1), scores.argmax(1), -1)
