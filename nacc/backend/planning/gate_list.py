"""A circuit as a list of single gates, each followed by a scale and a shift.

Multiplying by a constant and adding one are most of many circuits. As part of the gate before
them they need no slot, no adjoint and no operand of their own, and take one multiply-add.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from nacc.ir.arrays import AnyArray, pair_off
from nacc.ir.node import Array, Constant, Node, Reduce, Variable
from nacc.ops import gates
from nacc.ops.dispatch import Rules
from nacc.ops.gates import Gate
from nacc.ops.reductions import expanded

# The hard maximum that steadies a logsumexp.
TOP = Gate("top", 2, "internal", derivative=gates.HOLD.derivative)
PASS = Gate("pass", 1, "arithmetic", np.positive)
# An addition in a long running sum, whose total can stay in a register.
LINK = Gate("link", 2, "arithmetic", np.add)
SHORTEST_CHAIN, MOST_TERMS_A_STEP = 16, 4
KINDS = (PASS, *gates.VARYING_GATES, gates.ROOT, gates.HOLD, TOP, LINK)
CODES = Rules({gate: code for code, gate in enumerate(KINDS)})
LEAF = -1


class GateList(NamedTuple):
    """Gate i is `KINDS[codes[i]](operands[i]) * affine[i, 0] + affine[i, 1]`. Operands come first.

    `ends` gives, for a link, the last link of its chain, and -1 for any other gate.
    """

    codes: AnyArray
    operands: AnyArray
    affine: Array
    ends: AnyArray

    def unshifted(self) -> AnyArray:
        return np.asarray(self.affine[:, 1].view(np.int64) == np.float64(-0.0).view(np.int64))

    def readers(self, results: AnyArray) -> AnyArray:
        """How often each gate is read, by other gates or as a result."""
        arities = np.where(self.codes == LEAF, 0, np.array([g.arity for g in KINDS])[self.codes])
        reads = (self.operands[arities > side, side] for side in (0, 1))
        return np.bincount(np.concatenate([results, *reads]), minlength=len(self.codes))

    def depths(self) -> AnyArray:
        """A gate may share its operands' depth, unless their kind sorts after its own."""
        codes, depths = self.codes.tolist(), [0] * len(self.codes)
        for gate, (code, (left, right)) in enumerate(
            zip(codes, self.operands.tolist(), strict=True)
        ):
            if code != LEAF:
                first = depths[left] + (codes[left] > code)
                depths[gate] = max(first, depths[right] + (codes[right] > code))
        # A chain runs in one piece, when its last link is ready.
        return np.array(depths)[np.where(self.ends < 0, np.arange(len(codes)), self.ends)]


class Collector:
    """A maker for `scalarize`, which numbers the gates in the order in which they are made."""

    def __init__(self) -> None:
        self.data: list[tuple[int, Node]] = []
        self._codes: list[int] = []
        self._left: list[int] = []
        self._right: list[int] = []
        self._constants: dict[int, float] = {}

    def _append(self, code: int, left: list[int], right: list[int]) -> AnyArray:
        first = len(self._codes)
        self._codes += [code] * len(left)
        self._left += left
        self._right += right
        return np.arange(first, len(self._codes))

    def _one(self, code: int, left: int, right: int) -> AnyArray:
        """The quick way, for a node that holds one number."""
        self._codes.append(code)
        self._left.append(left)
        self._right.append(right)
        return np.array(len(self._codes) - 1)

    def _leaves(self, node: Node) -> AnyArray:
        if not node.shape:
            return self._one(LEAF, 0, 0)
        nothing = [0] * node.size
        return self._append(LEAF, nothing, nothing).reshape(node.shape)

    def variable(self, node: Variable) -> AnyArray:
        return self._leaves(node)

    def constant(self, node: Node, value: Array) -> AnyArray:
        if isinstance(node, Constant):
            self._constants.update(enumerate(value.ravel().tolist(), len(self._codes)))
        else:
            self.data.append((len(self._codes), node))
        return self._leaves(node)

    def gate(self, gate: Gate, node: Node, *operands: AnyArray) -> AnyArray:
        left, right = operands[0], operands[-1]
        if not left.shape:
            return self._one(CODES[gate], int(left), int(right))
        made = self._append(CODES[gate], left.ravel().tolist(), right.ravel().tolist())
        return made.reshape(left.shape)

    def reduction(self, node: Reduce, array: AnyArray) -> AnyArray:
        def apply(gate: Gate, *operands: AnyArray) -> AnyArray:
            return self.gate(gate, node, *operands)

        def paired(gate: Gate, array: AnyArray) -> AnyArray:
            return pair_off(array, node.axes, partial(apply, gate))

        def shifts(array: AnyArray) -> tuple[AnyArray, AnyArray]:
            top = apply(gates.HOLD, paired(TOP, array))
            return top, np.broadcast_to(np.expand_dims(top, node.axes), array.shape)

        return expanded(node.reduction, array, apply, paired, shifts)

    def finish(self, results: AnyArray) -> tuple[GateList, Array, AnyArray]:
        """The gates, each constant's value (else NaN), and a mask of the gates that are needed."""
        count = len(self._codes)
        operands = np.array([self._left, self._right]).T.copy()
        # Scaling by 1 and adding -0 change no bit.
        affine = np.tile([1.0, -0.0], (count, 1))
        listed = GateList(np.array(self._codes), operands, affine, np.full(count, -1))
        constants = np.full(count, np.nan)
        constants[list(self._constants)] = list(self._constants.values())
        _constants_to_affine(listed, constants)
        readers = listed.readers(results)
        needed = np.isnan(constants) | (readers > 0)
        needed[_merge_affine(listed, readers == 1)] = False
        _link_chains(listed, needed, readers == 1)
        return listed, constants, needed


def _constants_to_affine(listed: GateList, constants: Array) -> None:
    codes, operands, affine, _ = listed
    negated = codes == CODES[gates.NEGATE]
    codes[negated], affine[negated, 0] = CODES[PASS], -1.0
    for side in (1, 0):
        values = constants[operands[:, side]]
        for gate in (gates.MULTIPLY, gates.ADD, gates.SUBTRACT):
            chosen = (codes == CODES[gate]) & ~np.isnan(values)
            if gate is gates.SUBTRACT:
                affine[chosen, 0] = 1.0 if side else -1.0
            is_negated = gate is gates.SUBTRACT and side == 1
            affine[chosen, int(gate is not gates.MULTIPLY)] = values[chosen] * (-1.0) ** is_negated
            codes[chosen], operands[chosen] = CODES[PASS], operands[chosen, 1 - side, None]


def _merge_affine(listed: GateList, read_once: AnyArray) -> AnyArray:
    """A scale, and then a shift, takes the place of the gate that only it reads. Returns those."""
    codes, operands, affine, _ = listed
    merged = []
    for scaling in (True, False):
        below, unshifted = operands[:, 0], listed.unshifted()
        if scaling:
            fits = (affine[:, 0] != 1) & (codes[below] != CODES[PASS])
        else:
            fits = (affine[:, 0] == 1) & ~unshifted & unshifted[below]
        chosen = (codes == CODES[PASS]) & fits & read_once[below] & (codes[below] != LEAF)
        merged.append(taken := below[chosen])
        codes[chosen], operands[chosen] = codes[taken], operands[taken]
        affine[chosen, 0] *= affine[taken, 0]
    return np.concatenate(merged)


def _link_chains(listed: GateList, needed: AnyArray, read_once: AnyArray) -> None:
    codes, operands, affine, ends = listed
    is_plain = needed & (codes == CODES[gates.ADD]) & (affine[:, 0] == 1) & listed.unshifted()
    before = operands[:, 0]
    last = np.arange(len(codes))
    for gate in np.flatnonzero(is_plain & is_plain[before] & read_once[before])[::-1].tolist():
        last[before[gate]] = last[gate]
    links = np.flatnonzero(np.bincount(last)[last] >= SHORTEST_CHAIN)
    codes[links], ends[links] = CODES[LINK], last[links]


def unlink_deep_chains(listed: GateList, depths: AnyArray) -> bool:
    """A sum with a term or two from each time step is best added up as the steps go by."""
    codes, operands, _, ends = listed
    links = np.flatnonzero(ends >= 0)
    chains = ends[links]
    levels = np.unique(chains * len(codes) + depths[operands[links, 1]]) // len(codes)
    is_deep = np.bincount(levels)[chains] * MOST_TERMS_A_STEP >= np.bincount(chains)[chains]
    deep = links[is_deep & (np.bincount(levels)[chains] >= SHORTEST_CHAIN)]
    codes[deep], ends[deep] = CODES[gates.ADD], -1
    return len(deep) > 0
