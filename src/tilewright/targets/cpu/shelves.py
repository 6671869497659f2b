"""Keeps packed operands in scratch from one program to the next, so that each is packed about once on each thread.

Every shared operand has a shelf of slots, filled in order, and a hash table from keys to slots. A table entry counts
only if its slot is filled and holds the same key, so emptying a shelf clears nothing. A full shelf is emptied if it has
been of use, and otherwise closed for the rest of the launch. Each store keeps the range of addresses that it has
written, and a tile that reaches into one is packed afresh.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.ir.graph import Operation
from tilewright.ir.types import I64, U16, U64
from tilewright.ir.values import Value
from tilewright.targets.cpu.evaluate import Evaluator
from tilewright.targets.cpu.extents import extent_of
from tilewright.targets.cpu.frame import Frame
from tilewright.targets.cpu.reach import REACH_BYTES, Reach
from tilewright.targets.cpu.scoped import position_value
from tilewright.targets.cpu.scratch import bytes_of
from tilewright.targets.cpu.steps import Shared

SHELF_BYTES = 6 << 20
_TABLE_BITS = 14
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


class Place(NamedTuple):
    """Where an operand is, or is to be made."""

    is_ready: Value
    address: Value


class _Shelf:
    def __init__(self, frame: Frame, shared: Shared) -> None:
        self.slot_bytes = bytes_of(shared.tile)
        self.capacity = SHELF_BYTES // self.slot_bytes
        self.counters = frame.reserve_lasting(16)  # slots filled; whether one has been found since it was emptied
        self.table = frame.reserve_lasting(2 << _TABLE_BITS)
        self.keys = frame.reserve_lasting(8 * len(shared.key) * self.capacity)
        self.slots = frame.reserve_lasting(self.slot_bytes * self.capacity)


class Shelves:
    def __init__(self, frame: Frame, operands: Sequence[Shared], stores: Sequence[Operation]) -> None:
        self._frame = frame
        self._shelves = {shared.tile: _Shelf(frame, shared) for shared in operands}
        self._written = {store: frame.reserve_lasting(REACH_BYTES) for store in stores if operands}

    def _counters(self, shelf: _Shelf) -> list[Value]:
        return [self._frame.address(shelf.counters + 8 * k, I64) for k in range(2)]

    def _reach(self, store: Operation) -> Reach:
        return Reach(self._frame.b, self._frame.address(self._written[store], I64))

    def begin_call(self) -> None:
        b, has_begun = self._frame.b, self._frame.address(0, I64)

        def begin_launch() -> None:
            b.store(has_begun, position_value(1))
            for shelf in self._shelves.values():
                for counter in self._counters(shelf):
                    b.store(counter, position_value(0))
            for store in self._written:
                self._reach(store).clear()

        if self._shelves:
            b.choose(b.eq(b.load(has_begun), 0), begin_launch)

    def note_store(self, scalars: Evaluator, store: Operation) -> None:
        if store in self._written:
            self._reach(store).cover(extent_of(scalars, store))

    def find(self, scalars: Evaluator, shared: Shared) -> Place:
        frame, b, shelf = self._frame, self._frame.b, self._shelves[shared.tile]
        key = [b.cast(frame.scalar(scalar), I64) for scalar in shared.key]
        mixed = b.cast(position_value(0), U64)
        for part in key:
            mixed = b.mul(b.add(b.xor(mixed, b.shr(mixed, 29)), b.cast(part, U64)), _GOLDEN_RATIO)
        entry = b.addptr(frame.address(shelf.table, U16), b.shr(mixed, 64 - _TABLE_BITS))
        filled_at, used_at = self._counters(shelf)
        filled, is_fresh = b.load(filled_at), self._is_untouched(scalars, shared)
        slot = b.min(b.cast(b.load(entry), I64), shelf.capacity - 1)

        def key_of(slot: Value) -> list[Value]:
            return [
                b.element_address(frame.address(shelf.keys, I64), (slot, k), (len(key), 1)) for k in range(len(key))
            ]

        def address_of(slot: Value) -> Value:
            element = shared.tile.type.element
            return b.addptr(frame.address(shelf.slots, element), b.mul(slot, shelf.slot_bytes // element.element_bytes))

        def found() -> list[Value]:
            b.store(used_at, position_value(1))
            return [address_of(slot)]

        def add() -> list[Value]:
            is_full = b.eq(filled, shelf.capacity)
            new = b.select(is_full, 0, filled)
            b.store(used_at, b.select(is_full, 0, b.load(used_at)))
            b.store(filled_at, b.add(new, 1))
            b.store(entry, b.cast(new, U16))
            for address, part in zip(key_of(new), key, strict=True):
                b.store(address, part)
            return [address_of(new)]

        def missing() -> Sequence[Value]:
            is_open = b.or_(b.lt(filled, shelf.capacity), b.ne(b.load(used_at), 0))
            return b.choose(b.and_(is_fresh, is_open), add, lambda: [frame.buffer(shared.tile)])

        matches = [b.eq(b.load(address), part) for address, part in zip(key_of(slot), key, strict=True)]
        is_ready = b.all_of([is_fresh, b.lt(slot, filled), *matches])
        return Place(is_ready, b.choose(is_ready, found, missing)[0])

    def _is_untouched(self, scalars: Evaluator, shared: Shared) -> Value:
        extents = [extent_of(scalars, load) for load in shared.nest.loads]
        return scalars.b.all_of(self._reach(store).misses(extent) for store in self._written for extent in extents)
