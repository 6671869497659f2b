"""Moves work down to its first use wherever that leaves fewer bytes live, also into the loop that it was hoisted from.

Pure operations may run anywhere below their operands. A load stops above anything that may write what it reads.
Index arithmetic counts as free to keep, because `recompute_indices` comes next.

    %w = load %p ...                 jump ^head
    jump ^head                       ^case: %w = load %p ...
    ^case: %y = mul %x, %w ...       %y = mul %x, %w ...
"""

from __future__ import annotations

from tilewright.analysis.aliasing import NOWHERE, Aliases, Regions
from tilewright.analysis.indexing import index_arithmetic
from tilewright.analysis.liveness import Liveness, bytes_held
from tilewright.ir import ops
from tilewright.ir.fold import MOVES
from tilewright.ir.graph import Block, Function, Operation
from tilewright.ir.loops import Loops
from tilewright.ir.match import is_movable, is_plain_load
from tilewright.ir.values import Value

_DEEPEST_CONE = 8  # how many operations are looked through for the values that they would keep alive


def sink_to_uses(function: Function) -> None:
    sinker = _Sinker(function)
    for block in reversed(sinker.loops.dominators.order):
        for op in reversed(block.ops):
            if _may_sink(op) and op.results[0].uses:
                sinker.sink(op, block)


def _may_sink(op: Operation) -> bool:
    return is_plain_load(op) or (is_movable(op) and (op.kind.is_elementwise or op.kind in MOVES))


class _Sinker:
    def __init__(self, function: Function) -> None:
        self.loops = Loops(function)
        self._entry = function.entry
        self._aliases = Aliases(function)
        self._indexing = index_arithmetic(function)
        self._liveness = Liveness(function)
        self._written: dict[tuple[Block, Block], Regions] = {}

    def sink(self, op: Operation, home: Block) -> None:
        block = self._meeting_point(op.result, home)
        if block is home or not self._pays_to_leave(op, home, block):
            block = home
        users = set(op.result.users)
        read = self._aliases.regions(op.all_operands[0]) if op.kind is ops.LOAD else NOWHERE
        landing = op.next if block is home else block.first
        assert landing is not None
        while landing.next and landing not in users and not (read and self._aliases.written_by(landing) & read):
            landing = landing.next
        if block is not home or (landing is not op.next and self._pays_within_block(op, landing)):
            op.move_before(landing)

    def _meeting_point(self, value: Value, home: Block) -> Block:
        """The last block that every use comes after. A counted loop's header takes nothing."""
        dominators = self.loops.dominators
        blocks = [user.block for user in value.users if user.block and dominators.is_reachable(user.block)]
        meeting = blocks[0] if blocks else home
        while meeting is not home and (
            meeting.terminator.kind is ops.LOOP or not all(dominators.dominates(meeting, block) for block in blocks)
        ):
            meeting = dominators.parent[meeting]
        return meeting

    def _pays_to_leave(self, op: Operation, home: Block, block: Block) -> bool:
        if not self._can_reach(op, block):
            return False
        freed = bytes_held(op.result) - self._kept_for(op, block, _DEEPEST_CONE)
        loop = self.loops.innermost(block)
        if loop is None or home in loop:
            return freed >= 0
        # A scalar is not worth work on every trip, and a dot's operand waits in shared memory, not in registers.
        runs_every_trip = all(self.loops.dominators.dominates(block, latch) for latch in loop.latches)
        if (runs_every_trip and not op.result.type.shape) or any(user.kind is ops.DOT for user in op.result.users):
            return False
        return freed > 0

    def _kept_for(self, op: Operation, block: Block, depth: int) -> int:
        """The bytes that must newly stay alive to run `op` in `block`, if all that only it uses follows it there."""
        total = 0
        for operand in set(op.all_operands):
            if self._is_free(operand) or operand in self._liveness.live_in[block]:
                continue
            source, kept = operand.op, bytes_held(operand)
            if depth and source and _may_sink(source) and operand.users == [op] and self._can_reach(source, block):
                kept = min(kept, self._kept_for(source, block, depth - 1))
            total += kept
        return total

    def _pays_within_block(self, op: Operation, landing: Operation) -> bool:
        assert op.block is not None
        kept = {operand for operand in op.all_operands if not self._is_free(operand)}
        kept.difference_update(self._liveness.live_out[op.block])
        later: Operation | None = landing
        while later and sum(map(bytes_held, kept)) > bytes_held(op.result):
            kept.difference_update(later.all_operands)
            later = later.next
        return sum(map(bytes_held, kept)) <= bytes_held(op.result)

    def _is_free(self, value: Value) -> bool:
        is_parameter = value.block is self._entry and value.op is None
        return value.block is None or is_parameter or (bool(value.type.shape) and value.op in self._indexing)

    def _can_reach(self, op: Operation, block: Block) -> bool:
        if op.kind is not ops.LOAD:
            return True
        assert op.block is not None
        written, later = self._written_between(op.block, block), op.next
        while later:
            written |= self._aliases.written_by(later)
            later = later.next
        return not written & self._aliases.regions(op.all_operands[0])

    def _written_between(self, above: Block, below: Block) -> Regions:
        """What may be written on the way from the end of one block to the start of another that it dominates."""
        if (above, below) not in self._written:
            written, seen, pending = NOWHERE, {above}, below.predecessors
            while pending:
                block = pending.pop()
                if block not in seen:
                    seen.add(block)
                    pending += block.predecessors
                    for op in block.ops:
                        written |= self._aliases.written_by(op)
            self._written[above, below] = written
        return self._written[above, below]
