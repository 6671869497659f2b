"""Which values are still needed at the start and at the end of each block."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.ir.cfg import reverse_post_order
from tilewright.ir.graph import Block, Function
from tilewright.ir.values import Value


def bytes_held(value: Value) -> int:
    return value.type.size * value.type.element_bytes


class Liveness:
    """Covers the reachable blocks, and the values that `tracks` accepts. Constants are never live.

    A block's own arguments are not in its `live_in`. What a jump passes is used by the jump, so it is in `live_out`
    only if it is needed again. The sets are dictionaries, for their fixed order.
    """

    def __init__(self, function: Function, tracks: Callable[[Value], object] = lambda value: True) -> None:
        order = reverse_post_order(function)
        self.live_in: dict[Block, dict[Value, None]] = {block: {} for block in order}
        self.live_out: dict[Block, dict[Value, None]] = {block: {} for block in order}
        for block in order:
            for op in block.ops:
                for operand in op.all_operands:
                    if operand.block is not block and operand.block is not None and tracks(operand):
                        self._mark_back_to_definition(operand, block)

    def _mark_back_to_definition(self, value: Value, user: Block) -> None:
        pending = [user]
        while pending:
            block = pending.pop()
            if block is value.block or value in self.live_in[block]:
                continue
            self.live_in[block][value] = None
            for predecessor in block.predecessors:
                if predecessor in self.live_out:
                    self.live_out[predecessor][value] = None
                    pending.append(predecessor)

    def pressure(self, block: Block, weight: Callable[[Value], int]) -> list[int]:
        """The total weight of the values that are live just before each of the block's operations."""
        live = set(self.live_out[block])
        total = sum(map(weight, live))
        totals = []
        for op in reversed(block.ops):
            for result in op.results:
                if result in live:
                    live.remove(result)
                    total -= weight(result)
            for operand in op.all_operands:
                if operand not in live and operand.block is not None:
                    live.add(operand)
                    total += weight(operand)
            totals.append(total)
        return totals[::-1]
