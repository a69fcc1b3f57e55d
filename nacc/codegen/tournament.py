"""Emits the soft maximum of a long vector, with each element's share of its gradient.

A round lifts a value by at most a/4, and a pair farther apart than a is decided outright. So an
element more than 2a a round below the hard maximum cannot matter, and only the others play.
"""

from __future__ import annotations

from nacc.codegen import ir
from nacc.codegen.algebra import SOFT_MAX, SOFT_STEP
from nacc.codegen.arithmetic import EMITTERS
from nacc.codegen.ir import DOUBLE, POINTER, Function, Value, Variable
from nacc.codegen.routine import new_routine
from nacc.codegen.statements import WIDTH_SLOT, Base

# The result is the shares, the value, and then room to work: a count and three lists.
_PLAYER = _SEAT, _SCORE, _ELEMENT = range(3)
_MATCH = _LEFT, _RIGHT, _SLOPE = range(3)
_SCANNED = 16


def emit_tournament() -> Function:
    """Its arguments are the base and offset of the vector, its maximum and the result, then n."""
    function = new_routine("tournament")
    arguments, bases, _ = function.parameters
    elements, top, shares = (
        bases.at(arguments.at(at).load()).load(POINTER).at(arguments.at(at + 1).load())
        for at in (0, 2, 4)
    )
    length = arguments.at(6).load()
    width = bases.at(Base.SHARED).load(POINTER).at(WIDTH_SLOT).load(DOUBLE)
    value, entered = shares.at(length), shares.at(length + 1)
    entrants = entered.at(1)
    players, matches = entrants.at(length), entrants.at(length * (1 + len(_PLAYER)))

    # The result keeps its contents between calls, so only the last entrants need clearing.
    with function.count(0, entered.load()) as number:
        shares.at(entrants.at(number).load()).store(0)
    rounds = 64 - function.call(ir.WORD, "llvm.ctlz.i64", length, function.constant("i1", 0))
    floor = top.load(DOUBLE) - width * (rounds * 2).convert("sitofp", DOUBLE)
    count = _select(elements, length, floor, entrants)
    entered.store(count)
    value.store(top.load(DOUBLE))
    with function.count(0, count) as number:
        element, player = entrants.at(number).load(), players.at(number * len(_PLAYER))
        player.at(_SEAT).store(element)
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
    return function


def _select(elements: Value, length: Value, floor: Value, entrants: Value) -> Value:
    """Lists the elements that reach the floor, and returns how many there are."""
    function = elements.function
    count, floors = Variable(function.word(0)), floor.splat(_SCANNED)
    with function.count(0, length, _SCANNED) as first:
        stop = (first + _SCANNED).intrinsic("smin", length)
        reached = elements.at(stop - _SCANNED).load(ir.vector(_SCANNED)) >= floors
        any_reached = reached.convert("bitcast", f"i{_SCANNED}").compare("ne", 0)
        with function.when(any_reached), function.count(first, stop) as element:
            entrants.at(count.get()).store(element)
            is_in = elements.at(element).load(DOUBLE) >= floor
            count.set(count.get() + is_in.convert("zext", ir.WORD))
    return count.get()


def _play(players: Value, count: Value, matches: Value, width: Value) -> None:
    """Players in neighbouring seats meet. Seats halve each round, until one player is left."""
    function, curvature = players.function, 0.5 / width
    remaining, match = Variable(count), Variable(matches)
    with function.repeat(lambda: remaining.get() > 1):
        kept, last_seat = Variable(function.word(0)), Variable(function.word(-1))
        with function.count(0, remaining.get()) as number:
            player = players.at(number * len(_PLAYER))
            seat, element = player.at(_SEAT).load() >> 1, player.at(_ELEMENT).load()
            score, meets = player.at(_SCORE).load(DOUBLE), seat.equals(last_seat.get())
            place = players.at(kept.get() * len(_PLAYER))
            with function.when(meets):
                rival = place.at(-len(_PLAYER))
                other = rival.at(_SCORE).load(DOUBLE)
                rival.at(_SCORE).store(EMITTERS[SOFT_MAX](other, score, width, curvature))
                slope = EMITTERS[SOFT_STEP](other - score, curvature)
                for field, entry in enumerate([rival.at(_ELEMENT).load(), element, slope]):
                    match.get().at(field).store(entry)
                match.set(match.get().at(len(_MATCH)))
            with function.when(meets.equals(0)):
                for field, entry in enumerate([seat, score, element]):
                    place.at(field).store(entry)
                kept.set(kept.get() + 1)
            last_seat.set(seat)
        remaining.set(kept.get())
