"""Finds elements that are the same function, being identical operations on equal data.

Elements with equal labels are that. A constant's label is its own bits, and every other label
is taken from the bit patterns of NaN, so the two kinds never meet.
"""

import math
import threading
from typing import Any

import numpy as np

from nacc.certify.floats.balls import unrepeated
from nacc.certify.floats.circuit import Subcircuit
from nacc.ir.arrays import AnyArray, merge_last, rearrange
from nacc.ir.node import (
    Array,
    Concat,
    Contract,
    Gather,
    Map,
    Node,
    Reduce,
    Variable,
    View,
    ordered,
)
from nacc.rigorous import linear

_FIRST_NAN = 0x7FF8 << 48
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class ValueNumbering:
    """Works out labels when they are first asked for. Threads may share it."""

    def __init__(self, circuit: Subcircuit) -> None:
        self._circuit = circuit
        self._labels: dict[Node, AnyArray] = {}
        self._masks: dict[Node, AnyArray] = {}
        self._unused = _FIRST_NAN
        self._lock = threading.RLock()

    def repeats(self, node: Map | Reduce) -> AnyArray:
        """Where a gate's operands are identical, or which entries of a reduction are repeats."""
        with self._lock:
            if node not in self._masks:
                self._masks[node] = self._repeats(node)
            return self._masks[node]

    def _repeats(self, node: Map | Reduce) -> AnyArray:
        labels = [self.labels(operand) for operand in node.operands]
        mask = linear.zeros((), node.operands[0].shape, np.bool_)
        if isinstance(node, Map):
            mask[...] = labels[0] == labels[1]
        else:
            moved = np.moveaxis(mask, node.axes, range(-len(node.axes), 0))
            moved[...] = _follows_equal(merge_last(labels[0], node.axes)).reshape(moved.shape)
        return mask

    def labels(self, root: Node) -> AnyArray:
        labels = self._labels
        with self._lock:
            for node in ordered([root], stop=lambda node: node in labels or not node.varies):
                if node not in labels:
                    labels[node] = np.asarray(self._label(node))
        return labels[root]

    def _label(self, node: Node) -> AnyArray:
        if not node.varies:
            return _bits(self._circuit.fixed[node])
        if isinstance(node, Variable):
            pinned, value = self._circuit.pinned(node)
            return np.where(
                pinned, _bits(value), self._fresh(np.arange(node.size)).reshape(node.shape)
            )
        operands: list[Any] = [self._labels[operand] for operand in node.operands]
        if isinstance(node, Gather):
            operands[1] = self._circuit.positions(node)
        if isinstance(node, View | Concat | Gather):
            return rearrange(node, operands)
        if isinstance(node, Reduce):
            return self._classes(merge_last(operands[0], node.axes))
        if isinstance(node, Contract):
            operands = [self._factor(node, at, labels) for at, labels in enumerate(operands)]
        return self._classes(np.stack(operands, axis=-1))

    def _factor(self, node: Contract, at: int, labels: AnyArray) -> AnyArray:
        """For each element of a contraction, one label for all that it reads of operand `at`."""
        names, kept = node.labels[at], node.labels[2]
        free = "".join(label for label in kept if label in names)
        summed = "".join(label for label in names if label not in kept)
        rows = labels.transpose([names.index(label) for label in free + summed])
        classes = self._classes(rows.reshape(*rows.shape[: len(free)], -1))
        lengths = [node.lengths[label] if label in free else 1 for label in kept]
        return np.broadcast_to(classes.reshape(lengths), node.shape)

    def _classes(self, rows: AnyArray) -> AnyArray:
        """New labels, equal only where the rows along the last axis are."""
        flat = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
        hashes = np.zeros(len(flat), np.uint64)
        for column in flat.view(np.uint64).T:
            hashes = (hashes ^ column) * _MIXER
            hashes ^= hashes >> np.uint64(32)
        order = np.argsort(hashes)
        ranked = flat[order]
        # The hash only brings equal rows together. It is the comparison that proves them equal.
        starts = np.ones(len(flat), np.bool_)
        starts[1:] = (ranked[1:] != ranked[:-1]).any(axis=1)
        numbers = np.empty(len(flat), np.int64)
        numbers[order] = np.cumsum(starts) - 1
        return self._fresh(numbers).reshape(rows.shape[:-1])

    def _fresh(self, numbers: AnyArray) -> AnyArray:
        self._unused += numbers.size
        return np.asarray(numbers + (self._unused - numbers.size))


def _bits(value: Array) -> AnyArray:
    # Adding 0 turns -0 into 0.
    bits = np.asarray(unrepeated(np.asarray(value)) + 0.0).view(np.int64)
    return np.broadcast_to(bits, np.shape(value))


def _follows_equal(rows: AnyArray) -> AnyArray:
    order = np.argsort(rows, axis=-1, kind="stable")
    ranked = np.take_along_axis(rows, order, axis=-1)
    follows = np.zeros(rows.shape, np.bool_)
    np.put_along_axis(follows, order[..., 1:], ranked[..., 1:] == ranked[..., :-1], axis=-1)
    return follows
