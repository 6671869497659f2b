"""Dots, one step of k at a time, so that few of the operands' registers are live together."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from tilewright.analysis.index_bits import log2, span
from tilewright.errors import CompilationError
from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.match import made_by
from tilewright.ir.types import F32, I32
from tilewright.ir.values import Constant, Value
from tilewright.targets.gpu import ops as gpu
from tilewright.targets.gpu.lanes.expansion import Element, Expansion, Handler
from tilewright.targets.gpu.lanes.packing import pack, to_words
from tilewright.targets.gpu.lanes.shared import read_load
from tilewright.targets.gpu.layout.dots import DOT_PLAN, instruction_for
from tilewright.targets.gpu.linear_layout import Layout
from tilewright.targets.gpu.machine import WORD

_MOST_UNROLLED = 9  # as an exponent: more multiply-adds than this, in one thread, are worth a loop

# Gives the elements of the left (0) or right (1) operand that have these indices.
_Fetch = Callable[[int, list[int]], Sequence[Element]]


class _Dot:
    def __init__(self, x: Expansion, op: Operation) -> None:
        self.x, self.op = x, op
        plan = op.attrs[DOT_PLAN]
        self.layouts, self.named = plan.layouts, plan.named(op)
        found = self.instruction = instruction_for(op, x.machine)
        if plan.instruction != (found.name if found else None):
            raise CompilationError(f"this dot was planned for another machine, with {plan.instruction}", op.location)
        fragments = (found.a.registers, found.b.registers, found.c.registers) if found else ((), (), ())
        self.within = [span(bits[name] for name in names) for names, bits in zip(fragments, self.named, strict=True)]
        self.steps = [name for name in self.named[0] if name[0] == "k"][log2(found.k) if found else 0 :]
        outside = set(self.layouts[2].registers).difference(self.within[2])
        self.pieces = sorted((name for name, bit in self.named[2].items() if bit in outside), key=lambda n: n[0] != "n")
        self.dropped_bits = found.dropped_bits if found and found.compensated else 0

    def run(self) -> None:
        x, op = self.x, self.op
        indices = [c ^ offset for _, _, c in self._offsets(self.pieces) for offset in self.within[2]]
        totals = x.scalars(op.operands[2], self.layouts[2].threads, indices)
        is_rare = gpu.IS_RARE in op.attrs
        unrolled = 0 if is_rare and self.instruction else max(_MOST_UNROLLED - len(self.pieces), 2)
        is_unread = all(
            tile in x.unread and made_by(tile, gpu.SHARED_LOAD) and len(tile.uses) == 1 for tile in op.operands[:2]
        )
        if is_unread and (is_rare or not self.instruction) and len(self.steps) > unrolled:
            totals = self._in_a_loop(totals, self.steps[:unrolled], self.steps[unrolled:])
        else:
            totals = self._multiply(
                totals, self.steps, lambda k, at: x.elements(op.operands[k], self.layouts[k].threads, at)
            )
        x.define(op.result, dict(zip(indices, totals, strict=True)))

    def _offsets(self, names: list[str]) -> list[tuple[int, ...]]:
        """Where each combination of these bits lies in the three operands."""
        return list(zip(*(span(bits.get(name, 0) for name in names) for bits in self.named), strict=True))

    def _in_a_loop(self, totals: list[Value], unrolled: list[str], rolled: list[str]) -> list[Value]:
        """The loop's counter extends the thread's number, and so picks the steps that are read."""
        x, b, tiles = self.x, self.x.b, self.op.operands[:2]
        x.unread[:] = [tile for tile in x.unread if tile not in tiles]
        layouts = [
            Layout.of(layout.size, (*layout.threads, *map(bits.__getitem__, rolled)), layout.registers)
            for layout, bits in zip(self.layouts[:2], self.named, strict=False)
        ]

        def one_iteration(counter: Value, *totals: Value) -> list[Value]:
            with x.aside(b.or_(x.thread, b.shl(counter, x.context.thread_bits))):
                read = [read_load(x, tile, layout) for tile, layout in zip(tiles, layouts, strict=True)]
                return [
                    b.add(counter, 1),
                    *self._multiply(list(totals), unrolled, lambda k, at: [read[k][i] for i in at]),
                ]

        count: Value = Constant(I32, 1 << len(rolled))
        if gpu.IS_RARE in self.op.attrs:  # a factor of 1 that the assembler cannot see, or it would unroll the loop
            count = b.mul(count, b.min(b.value(ops.NUM_PROGRAMS, (), I32, axis=0), 1))
        return list(b.loop_while([Constant(I32, 0), *totals], lambda i, *_: b.lt(i, count), one_iteration)[1:])

    def _multiply(self, totals: list[Value], steps: list[str], fetch: _Fetch) -> list[Value]:
        fragments: dict[tuple[int, int], list[Sequence[Value]]] = {}
        count, places = len(self.within[2]), self._offsets(self.pieces)
        sums: list[Sequence[Value]] = [totals[first : first + count] for first in range(0, len(totals), count)]
        for step in self._offsets(steps):
            for number, place in enumerate(places):
                keys = [(side, place[side] ^ step[side]) for side in (0, 1)]
                for side, first in keys:
                    if (side, first) not in fragments:
                        fragments[side, first] = self._prepared(
                            side, fetch(side, [first ^ k for k in self.within[side]])
                        )
                sums[number] = self._add_product(fragments[keys[0]], fragments[keys[1]], sums[number])
        values, extract = itertools.chain(*sums), self.x.b.extract
        return [extract(each, k) if each.type.shape else each for each in values for k in range(each.type.size)]

    def _prepared(self, side: int, elements: Sequence[Element]) -> list[Sequence[Value]]:
        """An operand that a loop does not change, such as attention's queries, is packed before it."""
        x, tile = self.x, self.op.operands[side]
        if not self.instruction:
            return [[x.b.cast(x.scalar(elements[0], tile.type.element), self.op.result.type.element)]]
        with x.outside_loops(tile):
            return [x.emitter.operand(x.b, self.instruction, form) for form in self._forms(side, elements)]

    def _forms(self, side: int, elements: Sequence[Element]) -> list[list[Value]]:
        """A fragment; and if it is split, what the instruction keeps and drops, which for an infinity are both 0."""
        x, b, type = self.x, self.x.b, self.op.operands[side].type.element
        if side == 0 and self.instruction and self.instruction.left_bytes < WORD:
            count = self.instruction.left_bytes // type.element_bytes
            return [[pack(x, elements[first : first + count], type) for first in range(0, len(elements), count)]]
        words = to_words(x, elements, type)
        if not self.dropped_bits:
            return [words]
        kept, dropped = [], []
        for word in words:
            rest = b.sub(b.bitcast(word, F32), b.bitcast(b.and_(word, -1 << self.dropped_bits), F32))
            is_finite = b.eq(rest, rest)
            kept.append(b.select(is_finite, word, 0))
            dropped.append(b.select(is_finite, b.bitcast(rest, I32), 0))
        return [words, kept, dropped]

    def _add_product(
        self, left: list[Sequence[Value]], right: list[Sequence[Value]], totals: Sequence[Value]
    ) -> Sequence[Value]:
        b = self.x.b
        if not self.instruction:
            factors, (total,) = (left[0][0], right[0][0]), totals
            return [b.fma(*factors, total) if total.type.is_float else b.add(b.mul(*factors), total)]
        for first, second in ((2, 1), (1, 2), (0, 0)) if self.dropped_bits else ((0, 0),):
            totals = self.x.emitter.multiply(b, self.instruction, left[first], right[second], totals)
        return totals


HANDLERS: dict[OpKind, Handler] = {ops.DOT: lambda x, op: _Dot(x, op).run()}
