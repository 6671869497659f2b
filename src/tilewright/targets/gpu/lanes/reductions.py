"""Reductions and scans: within a thread, then by shuffles within a warp, then through shared memory."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilewright.analysis.index_bits import apply, axis_bits, span
from tilewright.ir import ops
from tilewright.ir.clone import inline
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.match import made_by
from tilewright.ir.types import I1, I32
from tilewright.ir.values import Constant, Value
from tilewright.targets.gpu.lanes.expansion import Expansion, Handler
from tilewright.targets.gpu.lanes.moves import shuffled
from tilewright.targets.gpu.lanes.routines import Row, for_each_row
from tilewright.targets.gpu.lanes.shared import exchange
from tilewright.targets.gpu.layout.annotations import kept_bits
from tilewright.targets.gpu.layout.combiners import single_operation
from tilewright.targets.gpu.linear_layout import Layout
from tilewright.targets.gpu.shared_memory.exchanges import EXCHANGE, LEVELS, Exchange, ScanLevel

Rows = dict[int, Row]  # a row is one element of each operand

_CHEAP_COMBINER = 2  # operations for each operand, its return among them


class _Combining:
    def __init__(self, x: Expansion, op: Operation) -> None:
        self.x, self.op, self.layout = x, op, x.layouts.work[op]
        self.simple = single_operation(op.attrs["combine"])
        self.axis = axis_bits(op.operands[0].type.shape, op.attrs["axis"])
        self._known: dict[tuple[Row, Row], Row] = {}

    def lanes_along_axis(self, layout: Layout) -> list[int]:
        """The bits of a lane's number."""
        return [1 << k for k, bit in enumerate(layout.threads[: self.x.machine.lane_bits]) if bit in self.axis]

    def operands(self) -> Rows:
        columns = [self.x.scalars(operand, self.layout.threads, self.layout.indices) for operand in self.op.operands]
        return dict(zip(self.layout.indices, zip(*columns, strict=True), strict=True))

    def combine(self, old: Row, new: Row) -> Row:
        if self.simple and self.op.kind is ops.REDUCE:
            return (self.x.b.value(self.simple.kind, (*old, *new), old[0].type, **self.simple.attrs),)
        if (old, new) not in self._known:
            self._known[old, new] = tuple(inline(self.x.b, self.op.attrs["combine"], [*old, *new]))
        return self._known[old, new]

    def moved(self, row: Row, move: Callable[[Value], Value]) -> Row:
        return tuple(shuffled(self.x, value, move) for value in row)

    def from_lane(self, row: Row, lane: Value) -> Row:
        return self.moved(row, lambda word: self.x.emitter.shuffle(self.x.b, word, lane))

    def exchanged(self, rows: Rows, plan: Exchange) -> Rows:
        types = [operand.type.element for operand in self.op.operands]
        tiles = [{index: row[k] for index, row in rows.items()} for k in range(len(types))]
        read = exchange(self.x, self.op, plan, tiles, types)
        return {index: tuple(map(self.x.scalar, (tile[index] for tile in read), types)) for index in read[0]}

    def define(self, rows: Rows) -> None:
        for k, result in enumerate(self.op.results):
            self.x.define(result, {index: row[k] for index, row in rows.items()})


def _reduce(x: Expansion, op: Operation) -> None:
    c = _Combining(x, op)
    rows, layout = _within_threads(c, c.operands(), c.layout), c.layout
    plan = op.attrs.get(EXCHANGE)
    lanes_agree = c.simple is not None and (plan is not None or not _may_fuse(c.simple, rows))
    if plan:
        layout = plan.reader
        rows = _by_one_instruction(c, rows, c.layout) or _by_shuffles(c, rows, c.layout)
        rows = _within_threads(c, c.exchanged(rows, plan), layout)
    if totals := _by_one_instruction(c, rows, layout):
        rows = totals
    elif lanes := c.lanes_along_axis(layout):
        rows = _by_shuffles(c, rows, layout)
        # Lanes that combine in different orders may round differently, but the copies of an element must be equal.
        if not lanes_agree:
            first = x.b.and_(x.thread, (1 << x.machine.lane_bits) - 1 - sum(lanes))
            rows = {index: c.from_lane(row, first) for index, row in rows.items()}
        # An assembler cannot tell that they are, but it knows that a whole warp's total is. After a branch that might
        # split a warp, it gives each shuffle a second path for that case, which takes registers.
        if not x.steering.isdisjoint(op.results):
            rows = {0: c.moved(rows[0], lambda word: x.emitter.reduce_warp(x.b, ops.OR, word) or word)}
    kept = kept_bits(op)
    c.define({apply(kept, index): row for index, row in rows.items()})


def _may_fuse(combine: Operation, rows: Rows) -> bool:
    """Whether a lane might add its own term as an unrounded product, while its partner gets that term rounded."""
    is_float_sum = combine.kind is ops.ADD and combine.result.type.is_float
    return is_float_sum and not all(made_by(value, ops.ADD, ops.LOAD) for (value,) in rows.values())


def _within_threads(c: _Combining, rows: Rows, layout: Layout) -> Rows:
    for bit in layout.registers:
        if bit in c.axis:
            rows = {index: c.combine(row, rows[index | bit]) for index, row in rows.items() if not index & bit}
    return rows


def _by_one_instruction(c: _Combining, rows: Rows, layout: Layout) -> Rows:
    """The totals of whole warps. Empty if the machine has no instruction for them."""
    x = c.x
    if not c.simple or c.simple.attrs.get("propagate_nan") or len(c.lanes_along_axis(layout)) < x.machine.lane_bits:
        return {}
    return {i: (total,) for i, (value,) in rows.items() if (total := x.emitter.reduce_warp(x.b, c.simple.kind, value))}


def _by_shuffles(c: _Combining, rows: Rows, layout: Layout) -> Rows:
    x, lanes = c.x, c.lanes_along_axis(layout)

    def build(own: Sequence[Row]) -> Sequence[Row]:
        for lane in lanes:
            swap = functools.partial(x.emitter.shuffle_xor, x.b, lanes=lane)
            own = [c.combine(row, c.moved(row, swap)) for row in own]
        return own

    key = "reduce", c.op.attrs["combine"], *lanes
    return dict(zip(rows, for_each_row(x, key, list(rows.values()), build), strict=True)) if lanes else rows


class _Prefix(NamedTuple):
    """All that comes before some elements, combined, if anything does."""

    row: Row
    exists: Value


class _Scanning(_Combining):
    def run(self) -> None:
        """Only the first element of each run in registers takes what other threads have; the rest follow from it."""
        rows, levels = self.operands(), self.op.attrs[LEVELS]
        bits: tuple[int, ...] = ()
        if levels and levels[0].kind == "registers":
            bits, levels = levels[0].bits, levels[1:]
        offsets, totals = self._in_order(bits), self._sums(rows, bits)
        heads = self._scanned({first: rows[first | offsets[0]] for first in totals}, totals, levels)
        results: Rows = {}
        for first, head in heads.items():
            run = itertools.accumulate((rows[first | offset] for offset in offsets[1:]), self.combine, initial=head)
            results.update(zip((first | offset for offset in offsets), run, strict=True))
        self.define(results)

    def _scanned(self, heads: Rows, totals: Rows, levels: Sequence[ScanLevel]) -> Rows:
        """A level's prefix goes into the head as soon as it is known, so it holds no register during the next level."""
        is_cheap = sum(1 for _ in self.op.attrs["combine"].ops()) <= _CHEAP_COMBINER * len(self.op.operands)
        while levels and levels[0].kind != "registers":
            _, bits, plan = levels[0]
            if plan and bits[0] in plan.reader.registers and is_cheap:
                heads, totals = self._after_warps(heads, totals, bits, plan)
            else:
                inner, totals = self._across_threads(totals, levels)
                heads = {index: self._then(inner[index], head) for index, head in heads.items()}
            levels = levels[1:]
        outer = self._prefixes(totals, levels)
        return {index: self._then(outer[index], head) for index, head in heads.items()}

    def _sums(self, totals: Rows, bits: tuple[int, ...]) -> Rows:
        offsets, firsts = self._in_order(bits), [index for index in totals if not index & sum(bits)]
        return {i: functools.reduce(self.combine, (totals[i | offset] for offset in offsets)) for i in firsts}

    def _select(self, condition: Value, chosen: Row, other: Row) -> Row:
        return tuple(self.x.b.select(condition, a, b) for a, b in zip(chosen, other, strict=True))

    def _then(self, prefix: _Prefix | None, row: Row) -> Row:
        return self._select(prefix.exists, self.combine(prefix.row, row), row) if prefix else row

    def _joined(self, outer: _Prefix | None, inner: _Prefix) -> _Prefix:
        if outer is None:
            return inner
        row = self._select(inner.exists, self._then(outer, inner.row), outer.row)
        return _Prefix(row, self.x.b.or_(outer.exists, inner.exists))

    def _in_order(self, bits: Sequence[int]) -> list[int]:
        return span(bits)[:: -1 if self.op.attrs.get("reverse") else 1]

    def _rank(self, bits: tuple[int, ...], layout: Layout) -> Value:
        """This thread's place among those that differ in these bits, in the direction of the scan."""
        place = self.x.thread_part(tuple(1 << bits.index(bit) if bit in bits else 0 for bit in layout.threads))
        return self.x.b.xor(place, (1 << len(bits)) - 1 if self.op.attrs.get("reverse") else 0)

    def _prefixes(self, totals: Rows, levels: Sequence[ScanLevel]) -> dict[int, _Prefix | None]:
        """Each of the totals stands for a block that spans the levels below these."""
        if not levels:
            return dict.fromkeys(totals)
        if levels[0].kind == "registers":
            return self._across_registers(totals, levels[0].bits, levels[1:])
        inner, sums = self._across_threads(totals, levels)
        outer = self._prefixes(sums, levels[1:])
        return {index: self._joined(outer[index], inner[index]) for index in totals}

    def _across_threads(self, totals: Rows, levels: Sequence[ScanLevel]) -> tuple[dict[int, _Prefix], Rows]:
        """The prefixes within the first of the levels, and the sums that the others need."""
        (_, bits, plan), *higher = levels
        if plan and bits[0] in plan.reader.registers:
            return self._across_warps(totals, bits, plan)
        if plan:
            return self._across_lanes(self.exchanged(totals, plan), bits, plan.reader, bool(higher))
        return self._across_lanes(totals, bits, self.layout, bool(higher))

    def _across_registers(
        self, totals: Rows, bits: tuple[int, ...], higher: Sequence[ScanLevel]
    ) -> dict[int, _Prefix | None]:
        prefixes: dict[int, _Prefix | None] = {}
        for first, prefix in self._prefixes(self._sums(totals, bits), higher).items():
            for offset in self._in_order(bits):
                prefixes[first | offset] = prefix
                prefix = _Prefix(self._then(prefix, totals[first | offset]), Constant(I1, 1))
        return prefixes

    def _across_lanes(
        self, totals: Rows, bits: tuple[int, ...], layout: Layout, needs_sums: bool
    ) -> tuple[dict[int, _Prefix], Rows]:
        """`layout` has the bits on consecutive lanes. They may hold the totals of warps, of which this is one."""
        places = tuple(tuple(map(each.threads.index, bits)) for each in (layout, self.layout))
        key = "scan", self.op.attrs["combine"], self.op.attrs.get("reverse"), places, needs_sums
        build = functools.partial(self._scan_lanes, bits, layout, needs_sums)
        scanned = dict(zip(totals, for_each_row(self.x, key, list(totals.values()), build), strict=True))
        exists, width = self.x.b.ge(self._rank(bits, self.layout), 1), len(self.op.operands)
        prefixes = {index: _Prefix(row[:width], exists) for index, row in scanned.items()}
        return prefixes, {index: row[width:] for index, row in scanned.items()}

    def _scan_lanes(self, bits: tuple[int, ...], layout: Layout, needs_sums: bool, rows: Sequence[Row]) -> list[Row]:
        """For each row, all that comes before it, and after that the sum of all if it is needed."""
        b, thread, rank = self.x.b, self.x.thread, self._rank(bits, layout)
        stride = 1 << layout.threads.index(bits[0])
        everyone, is_reversed = stride * ((1 << len(bits)) - 1), self.op.attrs.get("reverse")

        def behind(distance: int) -> Value:
            lane = b.add(thread, distance * stride * (1 if is_reversed else -1))
            return b.and_(lane, (1 << self.x.machine.lane_bits) - 1)

        def lane_at(place: Value) -> Value:
            along = b.mul(b.not_(place) if is_reversed else place, stride)
            return b.or_(b.and_(behind(0), ~everyone), b.and_(along, everyone))

        for distance in (1 << k for k in range(len(bits))):
            lane, exists = behind(distance), b.ge(rank, distance)
            rows = [self._then(_Prefix(self.from_lane(row, lane), exists), row) for row in rows]
        sources = [behind(1) if layout is self.layout else lane_at(b.sub(self._rank(bits, self.layout), 1))]
        if needs_sums:
            sources.append(lane_at(Constant(I32, -1)))
        return [tuple(value for lane in sources for value in self.from_lane(row, lane)) for row in rows]

    def _across_warps(self, totals: Rows, bits: tuple[int, ...], plan: Exchange) -> tuple[dict[int, _Prefix], Rows]:
        b, rank, everyone = self.x.b, self._rank(bits, self.layout), self.exchanged(totals, plan)
        first, *later = self._in_order(bits)
        is_after = [b.gt(rank, place) for place in range(len(later))]
        prefixes, sums = {}, {}
        for index in totals:
            running = before = everyone[index | first]
            for offset, condition in zip(later, is_after, strict=True):
                before = self._select(condition, running, before)
                running = self.combine(running, everyone[index | offset])
            prefixes[index], sums[index] = _Prefix(before, is_after[0]), running
        return prefixes, sums

    def _after_warps(self, heads: Rows, totals: Rows, bits: tuple[int, ...], plan: Exchange) -> tuple[Rows, Rows]:
        """The heads, with each earlier warp's total put before them, and the sums. This combines up to twice as often
        as `_across_warps`, but keeps no prefix."""
        rank, everyone = self._rank(bits, self.layout), self.exchanged(totals, plan)
        *earlier, last = self._in_order(bits)
        sums = {index: everyone[index | last] for index in heads}
        for place, offset in reversed(list(enumerate(earlier))):
            is_after = self.x.b.gt(rank, place)
            heads = {i: self._then(_Prefix(everyone[i | offset], is_after), head) for i, head in heads.items()}
            sums = {i: self.combine(everyone[i | offset], total) for i, total in sums.items()}
        return heads, sums


HANDLERS: dict[OpKind, Handler] = {ops.REDUCE: _reduce, ops.SCAN: lambda x, op: _Scanning(x, op).run()}
