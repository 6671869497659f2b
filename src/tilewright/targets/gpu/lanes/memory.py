"""Accesses to global memory. A wide one that rests on needs has a narrow twin, for when they don't hold."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tilewright.analysis.index.alignment import NOTHING, Need, Needs
from tilewright.analysis.index_bits import log2, span
from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind, own_attrs
from tilewright.ir.match import made_by
from tilewright.ir.types import I1, I32, I64
from tilewright.ir.values import Constant, Value, literal
from tilewright.passes.share_addresses import MARGIN
from tilewright.targets.gpu import ops as gpu
from tilewright.targets.gpu.lanes.expansion import Element, Expansion, Handler
from tilewright.targets.gpu.lanes.packing import carrier, pack, unpack
from tilewright.targets.gpu.lanes.shared import SharedTile, exchange, region_of
from tilewright.targets.gpu.layout.coalescing import pointer_and_mask
from tilewright.targets.gpu.linear_layout import Layout
from tilewright.targets.gpu.machine import WORD
from tilewright.targets.gpu.shared_memory.exchanges import EXCHANGE

# Makes one access, given the indices of its elements, its address and its mask. Gives what it read, if anything.
_Mover = Callable[[list[int], Value, Value], Sequence[Element]]


def _for_each_vector(x: Expansion, op: Operation, vector: tuple[int, ...], move: _Mover) -> dict[int, Element]:
    layout, (pointer, mask) = x.layouts.work[op], pointer_and_mask(op)
    firsts, within = span(bit for bit in layout.registers if bit not in vector), span(vector)
    masks = x.scalars(mask, layout.threads, firsts)
    if x.accesses[op].writes or EXCHANGE in op.attrs:
        masks = [x.b.and_(each, x.is_owner(layout)) for each in masks]
    read: dict[int, Element] = {}
    access = x.accesses[op]._replace(sure=x.accesses[op].sure | _unwrapped_bits(x, pointer, layout))
    anchors = x.scalars(pointer, layout.threads, [first & ~access.sure for first in firsts])
    for first, anchor, is_live in zip(firsts, anchors, masks, strict=True):
        address = x.b.addptr(anchor, Constant(I64, access.distance(first)))
        indices = [first ^ offset for offset in within]
        read.update(zip(indices, move(indices, address, is_live), strict=False))
    return read


def _unwrapped_bits(x: Expansion, pointer: Value, layout: Layout) -> int:
    """The registers' bits that move a 32-bit offset into a parameter's array by a constant, ORed together.

    They move the address by as much unless the offset wraps, which within `MARGIN` of an element that is accessed it
    does not. So one address serves them all, as in `share_addresses`.
    """
    op = made_by(pointer, ops.ADDPTR)
    if not op or op.operands[1].type.element is not I32 or x.context.runner.options.wide_indices:
        return 0
    base = made_by(op.operands[0], ops.SPLAT)
    if not base or base.operands[0] not in x.function.parameters:
        return 0
    bits, found, reach = x.layouts.alignment[op.operands[1]].bits, 0, 0
    for bit in layout.registers:
        step, _, needs = bits[log2(bit)]
        if step is not None and needs == NOTHING and reach + abs(step) < MARGIN:
            found, reach = found | bit, reach + abs(step)
    return found


def _access(x: Expansion, op: Operation, move: _Mover) -> dict[int, Element]:
    layout, access = x.layouts.work[op], x.accesses[op]
    vector = access.vector(layout)
    holds = _all_met(x, access.needs_of(vector))
    if (known := literal(holds)) is not None:
        return _for_each_vector(x, op, vector if known else (), move)

    def arm(vector: tuple[int, ...]) -> list[Value]:
        with x.aside():
            read = _for_each_vector(x, op, vector, move)
            return [x.scalar(read[index], op.result.type.element) for index in layout.indices] if read else []

    return dict(zip(layout.indices, x.b.choose(holds, lambda: arm(vector), lambda: arm(()), likely=True), strict=False))


def _all_met(x: Expansion, needs: Needs) -> Value:
    """The same in every thread."""
    holds: Value = Constant(I1, 1)
    for need in sorted(needs, key=lambda need: (x.position(need.value), need.least)):
        with x.outside_loops(need.value):
            met = x.remembered(need, functools.partial(_is_met, x, need))
        holds = x.b.and_(holds, met)
    return holds


def _is_met(x: Expansion, need: Need) -> Value:
    low, high = x.scalars(need.value, (), [need.lowest, need.highest])
    return x.b.and_(x.b.ge(low, need.least), x.b.ge(high, low))


def _load(x: Expansion, op: Operation) -> None:
    threads, type, other = x.layouts.work[op].threads, op.result.type.element, op.operands[2]

    def move(indices: list[int], address: Value, mask: Value) -> Sequence[Element]:
        if literal(mask) == 0:
            return x.elements(other, threads, indices)
        if literal(mask) == 1 or (isinstance(other, Constant) and other.value is None):
            fill: Value = Constant(carrier(type, len(indices)), None)
        else:
            fill = pack(x, x.elements(other, threads, indices), type)
        attrs = own_attrs(op) | {"align": len(indices) * type.element_bytes}
        return unpack(x, x.b.load(x.b.pointing_at(address, fill.type), mask, fill, **attrs), type)

    _define(x, op, _access(x, op, move))


def _define(x: Expansion, op: Operation, found: dict[int, Element]) -> None:
    """If only the owners made the access, they pass on what they found."""
    if EXCHANGE in op.attrs:
        (found,) = exchange(x, op, op.attrs[EXCHANGE], [found], [op.result.type.element])
    x.define(op.result, found)


def _store(x: Expansion, op: Operation) -> None:
    threads, tile = x.layouts.work[op].threads, op.operands[1]

    def move(indices: list[int], address: Value, mask: Value) -> Sequence[Element]:
        if literal(mask) != 0:
            value = pack(x, x.elements(tile, threads, indices), tile.type.element)
            attrs = own_attrs(op) | {"align": len(indices) * tile.type.element_bytes}
            x.b.store(x.b.pointing_at(address, value.type), value, mask, **attrs)
        return ()

    _access(x, op, move)


def _atomic(x: Expansion, op: Operation) -> None:
    threads, is_read = x.layouts.work[op].threads, bool(op.result.uses)

    def move(indices: list[int], address: Value, mask: Value) -> Sequence[Element]:
        values = [x.b.vector(x.scalars(tile, threads, indices)) for tile in op.operands[1:-1]]
        old = x.b.value(op.kind, (address, *values, mask), values[0].type, **own_attrs(op))
        if not is_read:
            return ()
        return [x.b.extract(old, lane) for lane in range(len(indices))] if old.type.shape else [old]

    found = _access(x, op, move)
    if is_read:
        _define(x, op, found)


def _copy(x: Expansion, op: Operation) -> None:
    layout, access = x.layouts.work[op], x.accesses[op]
    vector, region = access.vector(layout), region_of(x, *op.operands[:2])
    size = access.element_bytes << len(vector)
    holds = _all_met(x, access.needs_of(vector)) if size >= WORD else Constant(I1, 0)
    is_started = x.b.and_(holds, x.is_owner(layout))

    def start(indices: list[int], address: Value, mask: Value) -> Sequence[Element]:
        to = region.address(x, layout.threads, indices[0])
        x.emitter.start_copy(x.b, *to, address, size, mask, is_started, **own_attrs(op))
        return ()

    if literal(holds) != 0:
        _for_each_vector(x, op, vector, start)
    x.b.choose(x.b.not_(holds), lambda: copy_slowly(x, op.operands[2], op.operands[3], layout, region), likely=False)


def copy_slowly(
    x: Expansion, pointer: Value, mask: Value, layout: Layout, region: SharedTile, outward: bool = False
) -> None:
    """Element by element. Derived addresses allow a loop, whose counter extends the thread's number."""
    b, derived, type = x.b, x.layouts.derived, pointer.type.pointee

    def move(thread: Value, threads: tuple[int, ...], indices: list[int]) -> None:
        with x.aside(thread):
            columns = [x.scalars(tile, threads, indices) for tile in (pointer, mask)]
            for index, address, is_live in zip(indices, *columns, strict=True):
                place = x.b.pointing_at(b.addptr(*region.address(x, threads, index)), type)
                if outward:
                    b.store(address, b.load(place), b.and_(is_live, x.is_owner(layout)))
                else:
                    b.store(place, b.load(address, is_live), x.is_owner(layout))

    def one_iteration(above: Value) -> list[Value]:
        move(b.or_(b.and_(x.thread, count - 1), above), (*layout.threads, *layout.registers), [0])
        return [b.add(above, count)]

    count = 1 << len(layout.threads)
    if any(derived.is_held(tile) or derived.has_leaves(tile) for tile in (pointer, mask)):
        move(x.thread, layout.threads, layout.indices)
    else:
        # Every thread has the same counter. A loop that might split a warp would slow the loop around it.
        b.loop_while([Constant(I32, 0)], lambda above: b.lt(above, count << len(layout.registers)), one_iteration)


HANDLERS: dict[OpKind, Handler] = {
    ops.LOAD: _load,
    ops.STORE: _store,
    ops.ATOMIC: _atomic,
    ops.CAS: _atomic,
    gpu.COPY_ASYNC: _copy,
    gpu.COMMIT: lambda x, op: x.emitter.commit_copies(x.b),
    gpu.WAIT: lambda x, op: x.emitter.wait_for_copies(x.b, op.attrs["pending"]),
}
