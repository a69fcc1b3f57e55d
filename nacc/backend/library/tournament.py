"""Emits the soft maximum of a long vector, with each element's share of its gradient.

A round lifts a value by at most a/4, and a pair farther apart than a is decided outright. So an
element more than 2a a round below the hard maximum cannot matter, and only the others play.
"""

from nacc.backend.library.arguments import unpack
from nacc.backend.llvm import builder
from nacc.backend.llvm.arithmetic import EMITTERS
from nacc.backend.llvm.builder import DOUBLE, POINTER, Function, Register, Value
from nacc.backend.llvm.routine import new_routine
from nacc.backend.loops.statements import WIDTH_SLOT, Base
from nacc.ops import gates

# The result is the shares, the value, and then room to work: a count and three lists.
_PLAYER = _SLOT, _SCORE, _ELEMENT = range(3)
_MATCH = _LEFT, _RIGHT, _SLOPE = range(3)
_SCANNED = 16


def emit_tournament() -> list[Function]:
    function = new_routine("tournament")
    elements, top, shares, length = unpack(function, 3, 1)
    bases = function.parameters[1]
    width = bases.at(Base.SHARED).load(POINTER).at(WIDTH_SLOT).load(DOUBLE)
    value, entered = shares.at(length), shares.at(length + 1)
    candidates = entered.at(1)
    players, matches = candidates.at(length), candidates.at(length * (1 + len(_PLAYER)))

    # The result keeps its contents between calls, so only the last candidates need clearing.
    with function.count(0, entered.load()) as number:
        shares.at(candidates.at(number).load()).store(0)
    rounds = length.bit_length()
    floor = top.load(DOUBLE) - width * (rounds * 2).convert("sitofp", DOUBLE)
    count = _select(elements, length, floor, candidates)
    entered.store(count)
    value.store(top.load(DOUBLE))
    with function.count(0, count) as number:
        element, player = candidates.at(number).load(), players.at(number * len(_PLAYER))
        player.at(_SLOT).store(element)
        player.at(_ELEMENT).store(element)
        player.at(_SCORE).store(elements.at(element).load(DOUBLE))
    with function.when(count > 0):
        _play(players, count, matches, width)
        value.store(players.at(_SCORE).load(DOUBLE))
        # A pair's share waits in the place of its left element, and is split from the final back.
        shares.at(players.at(_ELEMENT).load()).store(function.constant(DOUBLE, 1.0))
        with function.count(1, count) as number:
            match = matches.at((count - 1 - number) * len(_MATCH))
            left, right = (shares.at(match.at(side).load()) for side in (_LEFT, _RIGHT))
            share = left.load(DOUBLE)
            taken = share * match.at(_SLOPE).load(DOUBLE)
            left.store(taken)
            right.store(share - taken)
    return [function]


def _select(elements: Value, length: Value, floor: Value, candidates: Value) -> Value:
    """Lists the elements that reach the floor, and returns how many there are."""
    function = elements.function
    count, floors = Register(function.word(0)), floor.splat(_SCANNED)
    with function.count(0, length, _SCANNED) as first:
        stop = (first + _SCANNED).intrinsic("smin", length)
        reached = elements.at(stop - _SCANNED).load(builder.vector(_SCANNED)) >= floors
        any_reached = reached.convert("bitcast", f"i{_SCANNED}").compare("ne", 0)
        with function.when(any_reached), function.count(first, stop) as element:
            candidates.at(count.get()).store(element)
            is_in = elements.at(element).load(DOUBLE) >= floor
            count.set(count.get() + is_in.convert("zext", builder.WORD))
    return count.get()


def _play(players: Value, count: Value, matches: Value, width: Value) -> None:
    """Players in neighbouring slots meet. Slots halve each round, until one player is left."""
    function, curvature = players.function, 0.5 / width
    remaining, match = Register(count), Register(matches)
    with function.repeat(lambda: remaining.get() > 1):
        kept, last_slot = Register(function.word(0)), Register(function.word(-1))
        with function.count(0, remaining.get()) as number:
            player = players.at(number * len(_PLAYER))
            slot, element = player.at(_SLOT).load() >> 1, player.at(_ELEMENT).load()
            score, meets = player.at(_SCORE).load(DOUBLE), slot.equals(last_slot.get())
            place = players.at(kept.get() * len(_PLAYER))
            with function.when(meets):
                opponent = place.at(-len(_PLAYER))
                other = opponent.at(_SCORE).load(DOUBLE)
                opponent.at(_SCORE).store(
                    EMITTERS[gates.SOFT[gates.MAX]](other, score, width, curvature)
                )
                slope = EMITTERS[gates.SOFT_STEP](other - score, curvature)
                for field, entry in enumerate([opponent.at(_ELEMENT).load(), element, slope]):
                    match.get().at(field).store(entry)
                match.set(match.get().at(len(_MATCH)))
            with function.when(meets.equals(0)):
                for field, entry in enumerate([slot, score, element]):
                    place.at(field).store(entry)
                kept.set(kept.get() + 1)
            last_slot.set(slot)
        remaining.set(kept.get())
