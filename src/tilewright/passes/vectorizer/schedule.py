"""Numbers a function's operations, so that every vector can be given its place before any is made."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.ir.graph import Function, Operation
from tilewright.ir.loops import Loops
from tilewright.ir.values import Value

_TRIPS = 8  # what a loop is taken to run


class Schedule:
    """Operations are numbered in reverse post-order. Slot `n` is the place just before operation `n`."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._loops = Loops(function)
        self.ops = [op for block in self._loops.dominators.order for op in block.ops]
        self.index = {op: index for index, op in enumerate(self.ops)}
        self._start = {op.block: index for index, op in enumerate(self.ops) if op.previous is None}

    def slot_after(self, values: Iterable[Value]) -> int:
        """The first slot where all are defined. They must have a use in common, so that one's block is the last."""
        slot = 0
        for value in values:
            slot = max(slot, self.index[value.op] + 1 if value.op else self._start.get(value.block, 0))
        return slot

    def frequency(self, slot: int) -> int:
        block = self.ops[slot].block
        return _TRIPS ** self._loops.depth(block) if block else 1

    def depend_on_each_other(self, lanes: list[Operation]) -> bool:
        first, members = min(map(self.index.__getitem__, lanes)), set(lanes)
        pending, seen = list(lanes), set()
        while pending:
            for operand in pending.pop().all_operands:
                op = operand.op
                if op in members:
                    return True
                if op and op not in seen and self.index[op] > first:
                    seen.add(op)
                    pending.append(op)
        return False
