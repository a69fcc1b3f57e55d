"""Runs large circuits of scalars from tables, since compiling them would take too long.

Gates are sorted by depth and then by kind, and each of the table's `runs` is one call of a
routine. The shared area holds every gate's value and, after those, every gate's adjoint.
"""

import math
from collections.abc import Iterable
from itertools import batched, chain

import numpy as np

from nacc.backend.llvm import builder
from nacc.backend.loops.layout import LINE, Placement, round_up
from nacc.backend.loops.statements import VALUE_SLOT, Base
from nacc.backend.planning.gate_list import LEAF, Collector, GateList, unlink_deep_chains
from nacc.backend.planning.pairs import paired
from nacc.backend.planning.plan import KernelPlan, Request, RoutineCall
from nacc.backend.planning.runs import NEAR_PERIODS, PatternStep, Repetition, direct_stretches, runs
from nacc.backend.planning.table_routines import ENTRY_WORDS, emit_run
from nacc.ir.build import constant_value
from nacc.ir.node import Contract, Gather, Map, Node
from nacc.ops import gates
from nacc.ops.reductions import REDUCTIONS
from nacc.program.program import Program
from nacc.transform.algebra import Argument
from nacc.transform.calculus import Pullback, Pushforward
from nacc.transform.scalarize import scalarize

FEWEST_NODES = 100
MOST_GATES_A_NODE = 4


def suits_tables(circuit: Iterable[Node]) -> bool:
    nodes = [node for node in circuit if node.varies]
    if len(nodes) < FEWEST_NODES:
        return False
    count = 0
    for node in nodes:
        if isinstance(node, Gather) and constant_value(node.operands[1]) is None:
            return False
        # An entry has room for two operands, and derivatives need the lowered DAG.
        if (isinstance(node, Map) and node.gate.arity > 2) or isinstance(
            node, Pullback | Pushforward
        ):
            return False
        count += 2 * math.prod(node.lengths.values()) if isinstance(node, Contract) else node.size
    return count <= MOST_GATES_A_NODE * len(nodes)


def plan_tables(program: Program, request: Request) -> KernelPlan:
    made = Collector()
    reductions = dict.fromkeys(REDUCTIONS, made.reduction)
    value, *others = scalarize(program, [request.value, *request.others], made, reductions)
    # Gates that copy the other results come last of all, so that they lie together.
    copies = [np.ravel(made.gate(gates.HOLD, request.value, np.asarray(other))) for other in others]
    results = np.concatenate([np.ravel(value), *copies])
    listed, constants, needed = made.finish(results)
    depths = listed.depths()
    if unlink_deep_chains(listed, depths):
        depths = listed.depths()
    ranks, ends = listed.codes, listed.ends
    if grouping := paired(listed, needed, results, int(depths.max())):
        ranks, ends = grouping
        depths = listed._replace(codes=ranks, ends=ends).depths()
    depths[results[1:]] = depths.max() + 1
    order = np.lexsort((ends, ranks, depths))
    order = order[needed[order]]
    slots = np.zeros_like(depths)
    slots[order] = np.arange(len(order)) + LINE
    ranked = GateList(
        listed.codes[order],
        slots[listed.operands[order]] - LINE,
        listed.affine[order],
        listed.ends[order],
    )
    entries = np.empty((len(order), ENTRY_WORDS))
    entries[:, :1].view(np.int32)[...] = ranked.operands + LINE
    entries[:, 1:] = ranked.affine

    # The data area holds the fixed leaves, a 1 to seed the adjoints, and an entry for each gate.
    variables, leaves = program.dimension, int(np.count_nonzero(ranked.codes == LEAF))
    fixed = np.append(constants[order[variables:leaves]], 1.0)
    table, adjoints = round_up(len(fixed)), round_up(len(order)) + LINE
    result, slopes = int(slots[value]), sum(node.size for node in request.differentiated)
    readers = ranked.readers(slots[results] - LINE)
    listed_runs = runs(ranked, ranks[order], depths[order], readers, slopes)
    direct = direct_stretches(listed_runs, ranked)
    names = _names(run.pattern for run in listed_runs)
    calls = [
        (
            names[pattern],
            [start + LINE, (stop - start) // len(pattern), table - ENTRY_WORDS * LINE, adjoints],
        )
        for pattern, start, stop in listed_runs
    ]
    forward = [
        *(_copy(Base.SHARED, LINE + at, Base.POINT, at, n) for at, n in _gaps(direct, variables)),
        _copy(Base.SHARED, LINE + variables, Base.DATA, 0, len(fixed) - 1),
        *(RoutineCall(f"forward_{name}", arguments) for name, arguments in calls),
        _copy(Base.SHARED, VALUE_SLOT, Base.SHARED, result, 1),
    ]
    backward = [
        *(
            RoutineCall("clear", [Base.SHARED, adjoints + LINE + at, count])
            for at, count in _gaps([*direct, *_in_registers(listed_runs)], len(order))
        ),
        _copy(Base.SHARED, adjoints + result, Base.DATA, len(fixed) - 1, 1),
        *(RoutineCall(f"backward_{name}", arguments) for name, arguments in reversed(calls)),
        *(
            _copy(Base.OUT, at, Base.SHARED, adjoints + LINE + at, n)
            for at, n in _gaps(direct, slopes)
        ),
    ]
    count = len(results) - 1
    rest = _copy(Base.OUT, slopes, Base.SHARED, LINE + len(order) - count, count)
    routines = [
        emit_run(
            f"{direction}_{name}", pattern, soft=request.soft, backward=direction == "backward"
        )
        for pattern, name in names.items()
        for direction in ("forward", "backward")
    ]
    return KernelPlan(
        module=builder.module(routines),
        steps=[*forward, *(backward if slopes else []), rest],
        value_steps=forward,
        sizes={Base.DATA: table + entries.size, Base.SHARED: 2 * adjoints, Base.SCRATCH: 0},
        work=40 * len(order),
        chunks=1,
        summary=f"tables of {len(order) - leaves:,} gates in {len(calls):,} runs",
        data=[
            (Argument(node), Placement(Base.DATA, int(slots[first]) - LINE - variables))
            for first, node in made.data
        ],
        tables=[(0, fixed), (table, entries.ravel())],
    )


def _in_registers(listed_runs: Iterable[Repetition]) -> list[tuple[int, int]]:
    """The stretches of gates whose adjoints never reach memory."""
    return [
        (start, stop - NEAR_PERIODS * len(pattern))
        for pattern, start, stop in listed_runs
        if not any(step.is_owed for step in pattern)
    ]


def _gaps(stretches: Iterable[tuple[int, int]], length: int) -> list[tuple[int, int]]:
    """The start and the length of each part of a range that these leave out."""
    ends = [0, *chain.from_iterable(sorted(stretches)), length]
    return [(start, stop - start) for start, stop in batched(ends, 2, strict=True)]


def _names(patterns: Iterable[tuple[PatternStep, ...]]) -> dict[tuple[PatternStep, ...], str]:
    """Circuits with the same patterns get the same module, whose code is then in the cache."""
    ranked = sorted(dict.fromkeys(patterns), key=repr)
    return {pattern: f"{pattern[0].gate.name}{at}" for at, pattern in enumerate(ranked)}


def _copy(
    target: Base, target_offset: int, source: Base, source_offset: int, count: int
) -> RoutineCall:
    return RoutineCall("copy", [source, source_offset, target, target_offset, count])
