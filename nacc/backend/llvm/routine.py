"""Emits a nest as `void routine(int64 *arguments, double **bases, int64 block)`.

One emitter serves maps, reductions and contractions: it unrolls a tile of results and computes
each term once for all the results that share it, which for a sum of products is the usual
register-blocked matrix kernel.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce

from nacc.backend.llvm.arithmetic import EMITTERS, maximum
from nacc.backend.llvm.builder import DOUBLE, POINTER, WORD, Function, Register, Value, vector
from nacc.backend.llvm.memory import Cursor, Memory
from nacc.backend.llvm.outer_product import emit_outer_product, outer_factors
from nacc.backend.loops.nest import Address, Nest, Number
from nacc.backend.loops.statements import Apply, Span, Window, Within
from nacc.backend.loops.tiling import Processor, choose_tile, partial_sums

Cell = dict[int, int]  # One result of a tile, as its shift along each tiled axis.


def new_routine(name: str) -> Function:
    return Function(name, "void", [POINTER, POINTER, WORD])


def emit_routine(name: str, nest: Nest, processor: Processor) -> Function:
    function = new_routine(name)
    if factors := outer_factors(nest):
        emit_outer_product(function, nest, factors, processor)
    else:
        _Emitter(function, nest, processor).emit()
    return function


def _inside(index: Value, span: Span) -> Value:
    return (index >= span[0]) & (index < span[1])


class _Scope:
    """One loop body: its indices, the terms that it has computed, and whether it masks lanes."""

    def __init__(self, parent: _Scope | None, index: dict[int, Value], *, masked: bool = False):
        self.index: dict[int, Value] = {**parent.index, **index} if parent else index
        self.values: dict[object, Value] = dict(parent.values) if parent else {}
        self.masked: bool = masked or bool(parent and parent.masked)
        self.origins: dict[int, Value] = {}

    def cursor(self, cell: Cell) -> Cursor:
        return Cursor(self.index, cell, self.origins)


class _Emitter:
    def __init__(self, function: Function, nest: Nest, processor: Processor) -> None:
        self.function = function
        self.nest = nest
        self.tile = choose_tile(nest, processor)
        self.memory = Memory(function, nest, self.tile.lanes)
        self.axes = nest.axes_of_terms()
        others = [a for a, length in enumerate(nest.lengths) if length > 1 and a != nest.lane]
        self.outer = [axis for axis in others if axis not in nest.reduced]
        self.inner = [axis for axis in others if axis in nest.reduced]
        self.identity = function.constant(
            vector(self.tile.lanes), -math.inf if nest.reduction == "max" else 0.0
        )
        self.first_row, self.count = self.memory.first_row, self.memory.count

    def emit(self) -> None:
        nest, sizes = self.nest, self.tile.sizes
        shifts = itertools.product(*map(range, sizes.values()))
        cells = [dict(zip(sizes, shift, strict=True)) for shift in shifts]
        top = _Scope(None, {})
        self._hoist(top, [{}], fixed=())
        step = self.tile.vectors * self.tile.lanes
        if nest.crosses_lanes:
            self._leave_if_all_zero(top)
            with self._tiles(top, cells) as (scope, repeats):
                self._store_totals(scope, cells, self._across_lanes(scope, cells), repeats)
        elif self.tile.panel:
            with self.function.count(0, nest.lengths[self.inner[0]], self.tile.panel) as first:
                self._lane_loop(top, step, lambda strip: self._panel(strip, cells, first))
        else:
            with self._tiles(top, cells) as (scope, repeats):
                self._lane_loop(scope, step, lambda body: self._along_lanes(body, cells, repeats))

    def _leave_if_all_zero(self, scope: _Scope) -> None:
        """Data times an adjoint that is 0 throughout the block, as under a max, add nothing."""
        number, lane = self.nest.sparse_factor(), self.nest.lane
        if number is None or lane is None:
            return
        seen = Register(self.identity)
        with self.function.count(0, self.count, self.tile.lanes) as index:
            body = _Scope(scope, {lane: index}, masked=True)
            size, mask = self._term(number, body, {}).intrinsic("fabs"), self._mask(body, {})
            seen.set(seen.get() + (size.where(mask, 0.0) if mask else size))
        nonzero = seen.get().compare("une", 0.0).convert("bitcast", f"i{self.tile.lanes}")
        with self.function.when(nonzero.equals(0)):
            self.function.leave()

    @contextmanager
    def _tiles(self, outer: _Scope, cells: list[Cell]) -> Iterator[tuple[_Scope, dict[int, Value]]]:
        """Each tile of results, and how many of its first cells the tile before has covered."""
        nest, sizes = self.nest, self.tile.sizes
        with self._loops(outer, self.outer) as counted:
            # A last tile that would stick out moves back, and so repeats a few results.
            moved = {
                axis: counted.index[axis].intrinsic("smin", nest.lengths[axis] - size)
                for axis, size in sizes.items()
                if nest.lengths[axis] % size
            }
            scope = _Scope(counted, moved)
            self._hoist(scope, cells, fixed=self.outer)
            yield scope, {axis: counted.index[axis] - index for axis, index in moved.items()}

    @contextmanager
    def _loops(self, scope: _Scope, axes: Sequence[int]) -> Iterator[_Scope]:
        with ExitStack() as stack:
            counts = (
                self.function.count(0, self.nest.lengths[axis], self.tile.sizes.get(axis, 1))
                for axis in axes
            )
            yield _Scope(scope, dict(zip(axes, map(stack.enter_context, counts), strict=True)))

    def _hoist(self, scope: _Scope, cells: list[Cell], fixed: Sequence[int]) -> None:
        for number, axes in enumerate(self.axes):
            if axes.issubset(fixed):
                for cell in cells:
                    self._term(number, scope, cell)

    def _lane_loop(self, scope: _Scope, step: int, body: Callable[[_Scope], None]) -> None:
        """Runs `body` on the block's rows: unmasked where it can be, and masked at the edges."""
        function, nest, lane = self.function, self.nest, self.nest.lane
        if lane is None:
            body(scope)
            return
        rows = nest.blocking.rows
        lowest, highest = self._interior(lane)
        cut = [axis for axis in self.outer if self._interior(axis) != (0, nest.lengths[axis])]
        addresses = [term for term in (*nest.terms, nest.target) if isinstance(term, Address)]
        is_padded = not nest.crosses_lanes and all(address.padded for address in addresses)
        is_even = rows % step == 0 and nest.blocking.length % step == 0
        all_plain = (lowest, highest) == (0, rows) and (is_padded or is_even) and not cut
        if all_plain or highest - lowest < step:
            with function.count(0, self.count, step) as index:
                body(_Scope(scope, {lane: index}, masked=not all_plain))
            return
        position = Register(function.word(0))
        begin = lowest - self.first_row if lowest else 0
        end = (highest - self.first_row).intrinsic("smin", self.count) - step
        for axis in cut:
            end = end.where(_inside(scope.index[axis], self._interior(axis)), -1)

        def advance(*, masked: bool) -> None:
            index = position.get()
            body(_Scope(scope, {lane: index}, masked=masked))
            position.set(index + step)

        def remains() -> Value:
            return position.get() < self.count

        with ExitStack() as stack:
            if lowest or highest < rows or cut:
                stack.enter_context(function.repeat(remains))
            with (
                function.when(position.get() >= begin),
                function.repeat(lambda: position.get() <= end),
            ):
                advance(masked=False)
            with function.when(remains()):
                advance(masked=True)

    def _interior(self, axis: int) -> Span:
        """The stretch around the middle on which every window is wholly open or wholly shut."""
        length, terms = self.nest.lengths[axis], self.nest.terms
        ends = [end for term in terms if isinstance(term, Within) for end in term.window[axis]]
        return (
            max((end for end in ends if end <= length // 2), default=0),
            min((end for end in ends if end > length // 2), default=length),
        )

    def _mask(self, scope: _Scope, cell: Cell, window: Window | None = None) -> Value | None:
        lane, lanes = self.nest.lane, self.tile.lanes
        if not scope.masked or lane is None:
            return None
        first = cell.get(lane, 0)
        key = ("mask", first, window)
        if key not in scope.values:
            numbers = self.function.numbers(WORD, range(first, first + lanes))
            if window:
                rows = (scope.index[lane] + self.first_row).splat(lanes) + numbers
                mask = _inside(rows, window[lane])
                for axis in self.outer:
                    mask = mask & _inside(scope.index[axis], window[axis]).splat(lanes)
            else:
                mask = numbers < (self.function.word(self.count) - scope.index[lane]).splat(lanes)
            scope.values[key] = mask
        return scope.values[key]

    def _term(self, number: int, scope: _Scope, cell: Cell) -> Value:
        key = (number, *(cell.get(axis, 0) for axis in self.axes[number]))
        if key not in scope.values:
            scope.values[key] = self._compute(number, scope, cell)
        return scope.values[key]

    def _compute(self, number: int, scope: _Scope, cell: Cell) -> Value:
        term = self.nest.terms[number]
        if isinstance(term, Number):
            arguments = self.function.parameters[0]
            return arguments.at(term.argument).load(DOUBLE).splat(self.tile.lanes)
        if isinstance(term, Address):
            mask, axis = self._mask(scope, cell, term.window), self.nest.row_axis(term)
            if axis is not None and axis in self.tile.sizes:
                if (term, 0) not in scope.values:
                    square = self.memory.load_square(term, scope.cursor({**cell, axis: 0}), mask)
                    scope.values.update({(term, shift): each for shift, each in enumerate(square)})
                return scope.values[term, cell[axis]]
            return self.memory.load(term, scope.cursor(cell), mask)
        if isinstance(term, Apply):
            return EMITTERS[term.gate](*(self._term(each, scope, cell) for each in term.operands))
        # Adding -0 changes no bit, so it does not matter which rows are masked.
        if mask := self._mask(scope, cell, term.window):
            return self._term(term.operand, scope, cell).where(mask, -0.0)
        spans = zip(self.nest.lengths, term.window, strict=True)
        is_open = all(length // 2 in range(*span) for length, span in spans)
        return self._term(term.operand, scope, cell) if is_open else self.identity.like(-0.0)

    def _vectors(self, cells: list[Cell], first: int = 0) -> list[Cell]:
        if (lane := self.nest.lane) is None:
            return cells
        shifts = range(first, first + self.tile.vectors * self.tile.lanes, self.tile.lanes)
        return [{**cell, lane: shift} for cell in cells for shift in shifts]

    def _merge(self, total: Value, value: Value) -> Value:
        return maximum(total, value) if self.nest.reduction == "max" else total + value

    def _accumulate(self, scope: _Scope, cells: list[Cell], totals: list[Register]) -> None:
        last = self.nest.terms[-1]
        # The loads of the tile's shortest side stay in registers, so that side turns fastest.
        sides = sorted(cells[0], key=lambda axis: -len({cell[axis] for cell in cells}))
        pairs = zip(cells, totals, strict=True)
        for cell, total in sorted(pairs, key=lambda pair: [pair[0][axis] for axis in sides]):
            before = total.get()
            if isinstance(last, Apply) and self.nest.is_product:
                left, right = (self._term(operand, scope, cell) for operand in last.operands)
                after = left.intrinsic("fma", right, before)
            else:
                after = self._merge(before, self._term(len(self.nest.terms) - 1, scope, cell))
            mask = self._mask(scope, cell) if self.nest.crosses_lanes else None
            total.set(after.where(mask, before) if mask else after)

    def _along_lanes(self, scope: _Scope, cells: list[Cell], repeats: dict[int, Value]) -> None:
        """Each lane has a result of its own."""
        cells = self._vectors(cells)
        if self.nest.reduced:
            totals = [Register(self.identity) for _ in cells]
            with self._loops(scope, self.inner) as body:
                self._accumulate(body, cells, totals)
            values = [total.get() for total in totals]
        else:
            values = [self._term(len(self.nest.terms) - 1, scope, cell) for cell in cells]
        if self.nest.row_axis(self.nest.target) is None:
            self._store(scope, cells, values)
            return
        for repeated in repeats.values():
            values = [value.where(repeated <= shift, -0.0) for shift, value in enumerate(values)]
        mask = self._mask(scope, cells[0])
        self.memory.add_square(self.nest.target, scope.cursor(cells[0]), mask, values)

    def _panel(self, strip: _Scope, tile: list[Cell], first: Value) -> None:
        """Every tile of a strip of rows, over the stretch of the reduced axis from `first` on."""
        nest, function, cells = self.nest, self.function, self._vectors(tile)
        axis, *deeper = self.inner
        with self._tiles(strip, tile) as (scope, repeats):
            totals = [Register(self.identity) for _ in cells]
            stop = (first + self.tile.panel).intrinsic("smin", nest.lengths[axis])
            is_cut = self.tile.panel < nest.lengths[axis]
            if is_cut:
                with function.when(first > 0):
                    for total, value in zip(totals, self._stored(scope, cells), strict=True):
                        total.set(value)
            with (
                function.count(first, stop) as index,
                self._loops(_Scope(scope, {axis: index}), deeper) as body,
            ):
                self._accumulate(body, cells, totals)
            values = [total.get() for total in totals]
            for moved, repeated in repeats.items() if is_cut else ():
                pairs = zip(cells, values, self._stored(scope, cells), strict=True)
                values = [new.where(repeated <= cell[moved], old) for cell, new, old in pairs]
            self._store(scope, cells, values)

    def _stored(self, outer: _Scope, cells: list[Cell]) -> list[Value]:
        scope, target = _Scope(outer, {}), self.nest.target
        return [self.memory.load(target, scope.cursor(c), self._mask(scope, c)) for c in cells]

    def _store(self, scope: _Scope, cells: list[Cell], values: list[Value]) -> None:
        for cell, value in zip(cells, values, strict=True):
            mask = self._mask(scope, cell)
            self.memory.store(
                self.nest.target, scope.cursor(cell), mask, value, adds=self.nest.adds
            )

    def _across_lanes(self, scope: _Scope, cells: list[Cell]) -> list[Value]:
        """Each cell's total as four lanes. Row i joins partial sum i mod `partial_sums`."""
        step, vectors = partial_sums(self.nest), self.tile.vectors
        pieces: list[list[Value]] = [[] for _ in cells]
        for first in range(0, step, vectors * self.tile.lanes):
            for at, total in enumerate(self._pass(scope, self._vectors(cells, first), step)):
                quarters = (range(lane, lane + 4) for lane in range(0, total.lanes, 4))
                pieces[at // vectors] += [total.shuffle(total, lanes) for lanes in quarters]
        return [reduce(self._merge, piece) for piece in pieces]

    def _pass(self, scope: _Scope, cells: list[Cell], step: int) -> list[Value]:
        totals = [Register(self.identity) for _ in cells]
        with self._loops(scope, self.inner) as outer:
            self._lane_loop(outer, step, lambda body: self._accumulate(body, cells, totals))
        return [total.get() for total in totals]

    def _store_totals(
        self, scope: _Scope, cells: list[Cell], totals: list[Value], repeats: dict[int, Value]
    ) -> None:
        """Sums four vectors across their lanes at once, by transposing them."""
        nest, function = self.nest, self.function

        def fold(left: Value, right: Value, low: list[int], high: list[int]) -> Value:
            return self._merge(left.shuffle(right, low), left.shuffle(right, high))

        for first in range(0, len(cells), 4):
            group = cells[first : first + 4]
            four = (totals[first : first + 4] * 4)[:4]
            halves = [fold(four[at], four[at + 1], [0, 4, 2, 6], [1, 5, 3, 7]) for at in (0, 2)]
            sums = fold(halves[0], halves[1], [0, 1, 4, 5], [2, 3, 6, 7])
            for axis, repeated in repeats.items() if nest.adds else ():
                shifts = function.numbers(WORD, ([cell[axis] for cell in group] * 4)[:4])
                nothing = -math.inf if nest.reduction == "max" else -0.0
                sums = sums.where(shifts >= repeated.splat(4), nothing)
            offsets = [sum(nest.target.strides[a] * n for a, n in cell.items()) for cell in group]
            is_run = offsets == list(range(offsets[0], offsets[0] + 4))
            for at, cell in enumerate(group[:1] if is_run else group):
                pointer = self.memory.pointer(nest.target, scope.cursor(cell))
                value = sums if is_run else sums.lane(at)
                pointer.store(self._merge(pointer.load(value.kind), value) if nest.adds else value)
