"""Joins gates to their only readers in a wide table, so that no memory lies between them."""

from typing import NamedTuple

import numpy as np

from nacc.backend.planning.gate_list import KINDS, LEAF, LINK, GateList
from nacc.ir.arrays import AnyArray

# A kind of pair costs a compile, and a call at each depth.
FEWEST_PAIRS, FEWEST_A_DEPTH = 256, 4
_IS_CHEAP = np.array([gate.kind in ("arithmetic", "kink") and gate is not LINK for gate in KINDS])


class Grouping(NamedTuple):
    """Gates of one depth run in order of `ranks`, and within those in order of `ends`.

    A gate alone has its code for a rank. Both of a pair have a higher one, and end at the reader.
    """

    ranks: AnyArray
    ends: AnyArray


def paired(listed: GateList, needed: AnyArray, results: AnyArray, depth: int) -> Grouping | None:
    """None if no kind of pair is common."""
    codes, operands = listed.codes, listed.operands
    readers = listed._replace(codes=np.where(needed, codes, LEAF)).readers(results)
    is_cheap = needed & (codes != LEAF) & _IS_CHEAP[codes]
    may_join = is_cheap[:, None] & (is_cheap & (readers == 1))[operands]
    outers = np.flatnonzero(may_join.any(axis=1))
    taken: dict[int, int] = {}
    for outer, choices, allowed in zip(
        outers.tolist(), operands[outers].tolist(), may_join[outers].tolist(), strict=True
    ):
        for side in (1, 0):
            if allowed[side] and choices[side] not in taken:
                taken[outer] = side
    outers, sides = (np.array(list(each), np.int64) for each in (taken, taken.values()))
    inners = operands[outers, sides]
    kinds = (codes[inners] * len(KINDS) + codes[outers]) * 2 + sides
    is_common = np.bincount(kinds)[kinds] >= max(FEWEST_PAIRS, FEWEST_A_DEPTH * depth)
    if not is_common.any():
        return None
    ranks, ends = codes.copy(), listed.ends.copy()
    for members in (inners[is_common], outers[is_common]):
        ranks[members], ends[members] = len(KINDS) + kinds[is_common], outers[is_common]
    return Grouping(ranks, ends)
