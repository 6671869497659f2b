"""Which pointers may reach the same memory.

Memory is divided into regions that never overlap: one for each parameter with the `disjoint` fact, one for each
`alloca`, one for a GPU's shared memory, and one for all the rest. A pointer stays in the regions of the pointers that
it was computed from. One of unknown origin, such as a cast integer, may be anywhere.
"""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.fold import MOVES
from tilewright.ir.graph import Function, Operation
from tilewright.ir.kinds import Effect
from tilewright.ir.types import PointerType
from tilewright.ir.values import Argument, Constant, Value

Regions = int  # one bit for each region

NOWHERE, EVERYWHERE = 0, -1
_SHARED, _COMMON = 1, 2
_KEEP_REGIONS = (*MOVES, ops.ADDPTR, ops.BITCAST, ops.HINT, ops.SELECT, ops.CONCAT, ops.GATHER, ops.EXTRACT,
                 ops.INSERT, ops.SHUFFLE)  # fmt: skip


class Aliases:
    """Answers on demand, so it stays true while a pass adds and moves operations."""

    def __init__(self, function: Function) -> None:
        self._entry = function.entry
        self._regions: dict[Value, Regions] = {}
        self._last_region = _COMMON

    def may_alias(self, first: Value, second: Value) -> bool:
        return bool(self.regions(first) & self.regions(second))

    def regions(self, pointer: Value) -> Regions:
        if pointer not in self._regions:
            self._trace(pointer)
        return self._regions[pointer]

    def written_by(self, op: Operation) -> Regions:
        """Where a load may not cross the operation."""
        if op.kind is ops.STORE and not op.attrs.get("volatile"):
            return self.regions(op.all_operands[0])
        effects = op.effects
        return NOWHERE if effects is Effect.NONE or effects is Effect.READ or op.kind is ops.ALLOCA else EVERYWHERE

    def touched_by(self, op: Operation) -> Regions:
        """Where a store may not cross the operation."""
        if op.effects is not Effect.READ:
            return self.written_by(op)
        return self.regions(op.all_operands[0]) if op.kind is ops.LOAD else EVERYWHERE

    def _trace(self, pointer: Value) -> None:
        """Walk back to the roots, then spread their regions forward until nothing changes."""
        regions = self._regions
        derived: dict[Value, list[Value]] = {}
        pending = [pointer]
        while pending:
            value = pending.pop()
            if value not in regions:
                sources = self._sources(value)
                regions[value] = NOWHERE if sources else self._root_regions(value)
                for source in sources:
                    derived.setdefault(source, []).append(value)
                pending += sources
        pending = list(derived)
        while pending:
            source = pending.pop()
            for value in derived.get(source, ()):
                if regions[source] & ~regions[value]:
                    regions[value] |= regions[source]
                    pending.append(value)

    def _sources(self, pointer: Value) -> list[Value]:
        if isinstance(pointer, Argument):
            return pointer.passed
        if pointer.op is None or pointer.op.kind not in _KEEP_REGIONS:
            return []
        pointers = [operand for operand in pointer.op.operands if operand.type.is_pointer]
        return [source for source in pointers if not (isinstance(source, Constant) and source.value is None)]

    def _root_regions(self, root: Value) -> Regions:
        element = root.type.element
        if isinstance(element, PointerType) and element.space == "shared":
            return _SHARED
        if isinstance(root, Argument) and root.block is self._entry:
            return self._new_region() if root.facts.get("disjoint") else _COMMON
        return self._new_region() if root.op and root.op.kind is ops.ALLOCA else EVERYWHERE

    def _new_region(self) -> Regions:
        self._last_region <<= 1
        return self._last_region
