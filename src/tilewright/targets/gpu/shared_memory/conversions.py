"""Puts in the conversions that the layouts call for, and the shared memory that operations need.

A conversion goes where it is used, but outside any loop that doesn't change the tile, and serves every use below it. A
dot's operand is stored and loaded by two operations instead: both operands then share one barrier, and the loads can be
dealt out among the multiplications.

    %d = dot %a, %b, %c      ->      gpu.shared_store %s, 0, %a; gpu.shared_store %t, 0, %b
                                     %d = dot (gpu.shared_load %s, 0), (gpu.shared_load %t, 0), %c
"""

from __future__ import annotations

from tilewright.analysis.index_bits import all_bits, apply, log2, under_views
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Operation
from tilewright.ir.match import is_poll
from tilewright.ir.types import I32
from tilewright.ir.values import Constant, Value
from tilewright.targets.gpu import ops as gpu
from tilewright.targets.gpu.context import GpuContext
from tilewright.targets.gpu.layout.annotations import LAYOUT, RESULT_LAYOUT, Layouts
from tilewright.targets.gpu.linear_layout import Layout, Swizzle
from tilewright.targets.gpu.machine import WORD
from tilewright.targets.gpu.shared_memory.allocation import allocate
from tilewright.targets.gpu.shared_memory.exchanges import (
    EXCHANGE,
    LEVELS,
    Exchange,
    plan_exchange,
    plan_reduction,
    plan_scan,
    stays_in_warps,
)
from tilewright.targets.gpu.shared_memory.swizzles import Side, design_swizzle, plan_transfer

_MOST_KEPT_WORDS = 32  # of a dot's operand, in each thread, that stay in registers throughout a loop


def insert_conversions(function: Function, context: GpuContext) -> None:
    """Afterwards every operand is in the layout that its user wants, and every buffer of tiles has a swizzle."""
    _Converter(Layouts(function, context), context).run()


class _Converter:
    def __init__(self, layouts: Layouts, context: GpuContext) -> None:
        self._layouts, self._machine, self._recompute = layouts, context.machine, context.recompute
        self._versions: dict[tuple[Value, tuple[int, ...]], list[Value]] = {}
        self._buffers: dict[Value, dict[Value, Swizzle]] = {}  # those that hold each tile
        self._traced: set[tuple[Value, tuple[int, ...]]] = set()
        self._anchors: dict[Value, Operation | None] = {}  # the operation that each version or buffer went before
        self._positions: dict[Operation | None, int] = {
            op: position for block in layouts.loops.dominators.order for position, op in enumerate(block.ops)
        }

    def run(self) -> None:
        for op in self._layouts.ops:
            self._meet_demands(op)
            self._give_scratch(op, self._plan_scratch(op))
        for op in self._layouts.ops:
            if op.kind is gpu.COPY_ASYNC and (ring := op.operands[0].op) and "swizzle" not in ring.attrs:
                ring.attrs["swizzle"] = self._design_ring(op)

    def _placed(self, op: Operation, work: Layout) -> Operation:
        op.attrs[LAYOUT] = work
        self._layouts.add(op)
        return op

    def _meet_demands(self, op: Operation) -> None:
        layouts = self._layouts
        stored: list[tuple[int, Value, Swizzle, Layout]] = []
        for index, (operand, layout) in enumerate(zip(op.operands, layouts.demands(op), strict=True)):
            if layout is None:
                continue
            for broadcast, needed in list(layouts.derived.leaves(operand, layout, self._traced)):
                version = self._converted(broadcast.operands[0], needed, broadcast)
                if version not in broadcast.all_operands:
                    broadcast.set_operands(broadcast.operands, [*broadcast.hidden, version])
            if not layouts.derived.is_held(operand):
                continue
            if (
                op.kind is ops.DOT
                and index < 2
                and not stays_in_warps(layouts.homes[operand], layout, self._machine.lane_bits)
            ):
                stored.append((index, *self._store(operand, layout, op), layout))
            else:
                op.set_operand(index, self._converted(operand, layout, op))
        for index, buffer, swizzle, layout in stored:
            operand = op.operands[index]
            is_kept = (
                not self._recompute and operand.type.element_bytes << len(layout.registers) <= _MOST_KEPT_WORDS * WORD
            )
            b = self._outside_loops(operand, op) if is_kept else Builder.before(op)
            load = b.op(gpu.SHARED_LOAD, (buffer, Constant(I32, 0)), (operand.type,), swizzle=swizzle)
            op.set_operand(index, self._placed(load, layout).result)

    def _outside_loops(self, value: Value, user: Operation) -> Builder:
        anchor, loop = user, self._layouts.loops.innermost(user.home)
        while loop and loop.preheader and loop.is_invariant(value):
            anchor, loop = loop.preheader.terminator, loop.parent
        return Builder(anchor.home, anchor, user.location)

    def _converted(self, value: Value, layout: Layout, user: Operation) -> Value:
        layouts = self._layouts
        if layouts.homes[value].threads == layout.threads:
            return value
        b, versions = self._outside_loops(value, user), self._versions.setdefault((value, layout.threads), [])
        for version in versions:
            if self._is_available(version, b):
                return version
        op = b.op(gpu.CONVERT, (value,), (value.type,))
        op.attrs[RESULT_LAYOUT] = layout
        self._give_scratch(op, self._plan_scratch(self._placed(op, layouts.homes[value])))
        versions.append(op.result)
        self._anchors[op.result] = b.anchor
        return op.result

    def _is_available(self, value: Value, b: Builder) -> bool:
        if value.block is not b.block:
            return self._layouts.loops.dominators.dominates(value.definition.home, b.block)
        return self._positions[self._anchors[value]] <= self._positions[b.anchor]

    def _store(self, operand: Value, reader: Layout, user: Operation) -> tuple[Value, Swizzle]:
        """The buffer, and its swizzle as the operand sees it. One buffer serves a tile and its transposition."""
        (tile, columns), size = under_views(operand, all_bits(operand.type.size)), operand.type.element_bytes
        machine, b = self._machine, self._outside_loops(tile, user)
        side = Side(reader.mapped(columns, tile.type.size), machine.collective_loads)
        earlier = (each for each in self._buffers.get(tile, {}).items() if self._is_available(each[0], b))
        buffer, swizzle = next(
            (each for each in earlier if plan_transfer(machine, side, each[1], size).move), (None, ())
        )
        if buffer is None:
            writer = Side(self._layouts.homes[tile], machine.collective_stores)
            swizzle = design_swizzle(machine, tile.type.size, writer, side, size)
            buffer = allocate(b, machine, tile.type.size * size, swizzle=swizzle)
            self._placed(b.op(gpu.SHARED_STORE, (buffer, Constant(I32, 0), tile)), writer.layout)
            self._buffers.setdefault(tile, {})[buffer] = swizzle
            self._anchors[buffer] = b.anchor
        return buffer, tuple(apply(swizzle, bit) for bit in columns)

    def _design_ring(self, copy: Operation) -> Swizzle:
        machine, access, writer = self._machine, self._layouts.accesses[copy], self._layouts.work[copy]
        readers = (self._layouts.work[user] for user in copy.operands[0].users if user.kind is gpu.SHARED_LOAD)
        reader = Side(next(readers, writer), machine.collective_loads)
        run = tuple(access.order[: log2(machine.widest_access // access.element_bytes)])
        return design_swizzle(machine, writer.size, Side(writer), reader, access.element_bytes, run)

    def _give_scratch(self, op: Operation, size: int) -> None:
        if size:
            op.set_operands(op.operands, [*op.hidden, allocate(Builder.before(op), self._machine, size)])

    def _plan_scratch(self, op: Operation) -> int:
        """Gives the bytes that the operation needs."""
        if op.kind is ops.GATHER:
            return op.operands[0].type.size * op.operands[0].type.element_bytes
        if op.kind is ops.HISTOGRAM:
            return op.result.type.size * WORD
        if op.kind is ops.SCAN:
            levels = op.attrs[LEVELS] = plan_scan(op, self._layouts.work[op], self._machine)
            return max((level.exchange.offsets[-1] for level in levels if level.exchange), default=0)
        if op in self._layouts.work and (exchange := self._exchange_for(op, self._layouts.work[op])):
            op.attrs[EXCHANGE] = exchange
            return exchange.offsets[-1]
        return 0

    def _exchange_for(self, op: Operation, layout: Layout) -> Exchange | None:
        machine = self._machine
        if op.kind is ops.REDUCE:
            return plan_reduction(op, layout, machine)
        if op.kind is gpu.CONVERT and not stays_in_warps(layout, target := op.attrs[RESULT_LAYOUT], machine.lane_bits):
            return plan_exchange(machine, layout.size, layout, target, [op.result.type], is_collective=True)
        flips_warps = op.kind is gpu.FLIP and any(bit & op.attrs["bits"] for bit in layout.threads[machine.lane_bits :])
        # One thread polls, and tells the others that hold the element. Else they could part ways before a barrier.
        if flips_warps or (op.kind in (ops.LOAD, ops.ATOMIC, ops.CAS) and is_poll(op) and not all(layout.threads)):
            return plan_exchange(machine, layout.size, layout, layout, [op.result.type])
        return None
