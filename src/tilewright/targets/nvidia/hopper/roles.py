"""Splits a kernel into consumer warps, which run it, and a producer warp, which runs ahead and only fetches.

The producer follows a copy of the control flow, stripped of all but the scalars that steer it and place its boxes.

    ^entry: ...                    ^entry: branch (lt (start), num_warps), ^consumer, ^producer
    loop { fetch; acquire; ... }   ^consumer: ...; loop { acquire; ... }
                                   ^producer: loop { fetch }; return
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from tilewright.analysis.aliasing import NOWHERE, Aliases, Regions
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import reverse_post_order
from tilewright.ir.clone import clone_blocks
from tilewright.ir.graph import Block, Function, Operation
from tilewright.ir.match import is_plain_load, is_removable
from tilewright.ir.types import I32
from tilewright.ir.values import Argument, Value
from tilewright.passes.dead_code import dead_code
from tilewright.targets.gpu.lookahead import changed_by, is_computed
from tilewright.targets.nvidia.architectures import MAX_THREADS, REGISTER_FILE, WARP_SIZE
from tilewright.targets.nvidia.hopper import ops as hopper

WARPGROUP = 4  # warps
MOST_CONSUMERS = MAX_THREADS // WARP_SIZE // 2
_PRODUCER_REGISTERS = 40


class Budget(NamedTuple):
    """Registers for each thread: of the launch, and of a consumer once the producer has given its own up."""

    launched: int
    consumer: int


def register_budget(warps: int, accumulators: int) -> Budget | None:
    """`accumulators` is how many registers those take. None if a plain producer warp leaves enough."""
    groups = warps // WARPGROUP
    if accumulators * groups <= (64 if groups == 1 else 128) or (groups == 1 and accumulators > 128):
        return None
    # One group of consumers leaves room for a second block on the multiprocessor.
    pool = REGISTER_FILE // (WARPGROUP * WARP_SIZE) // (2 if groups == 1 else 1)
    launched = pool // (groups + 1) // 8 * 8
    return Budget(launched, (launched * (groups + 1) - _PRODUCER_REGISTERS) // groups // 8 * 8)


def leading_to(blocks: Iterable[Block]) -> set[Block]:
    """These blocks, and all from which one of them can be reached."""
    found, pending = set(), list(blocks)
    while pending:
        if (block := pending.pop()) not in found:
            found.add(block)
            pending += block.predecessors
    return found


def can_run_ahead(load: Operation, aliases: Aliases) -> bool:
    """Whether a producer can find its way to the load and its addresses, and would read there what a consumer would."""
    assert load.block is not None
    before = leading_to([load.block])
    earlier = stored = NOWHERE
    for block in load.block.function.blocks:
        for op in block.ops:
            earlier |= changed_by(op, aliases) if block in before else NOWHERE
            stored |= _stored_by(op, aliases)
    if earlier & aliases.regions(load.operands[0]):
        return False
    steering = [v for block in before if block.terminator.kind is not ops.JUMP for v in block.terminator.operands]
    pending, seen = [*load.operands[:2], *steering], set()
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        if isinstance(value, Argument) and not value.type.shape:
            pending += value.passed
        elif source := value.op:
            is_steady = is_plain_load(source) and not (earlier | stored) & aliases.regions(source.operands[0])
            if not (is_computed(source) or (is_steady and not value.type.shape)):
                return False
            pending += source.operands
        elif value.block:
            return False
    return True


def _stored_by(op: Operation, aliases: Aliases) -> Regions:
    if op.kind in (ops.ATOMIC, ops.CAS):
        return aliases.regions(op.operands[0])
    return aliases.written_by(op) if op.kind in (ops.STORE, ops.INLINE_ASM) else NOWHERE


def split_roles(kernel: Function, first: Operation, channels: list[Value], warps: int, budget: Budget | None) -> None:
    """Only the channels' buffers come before `first`, in the entry block."""
    consumer = kernel.entry.split_before(first, "consumer")
    b = Builder(kernel.entry, location=first.location)
    others, producer, done = (b.new_block(name) for name in ("others", "producer", "done"))
    warp = b.op(hopper.START, channels, (I32,)).result
    b.branch(b.lt(warp, warps), consumer, others)
    b.move_to(others)
    if budget:
        b.op(hopper.SET_REGISTERS, count=_PRODUCER_REGISTERS, grows=False)
    b.branch(b.eq(warp, warps), producer, done)
    b.move_to(done)
    b.return_()

    fetches = list(kernel.ops(hopper.FETCH))
    followed = leading_to(op.block for op in fetches if op.block) - {kernel.entry}
    mapping: dict[Any, Any] = {block: done for block in kernel.blocks if block not in followed} | {consumer: producer}
    clone_blocks([block for block in reverse_post_order(kernel) if block in followed], kernel, mapping)
    for op in (op for block in followed for op in mapping[block].ops):
        if not (is_removable(op) or op.kind.is_terminator or op.kind is hopper.FETCH):
            op.erase()
    for op in fetches:
        op.erase()
    if budget:
        b.move_to(consumer, consumer.first)
        b.op(hopper.SET_REGISTERS, count=budget.consumer, grows=True)
    dead_code(kernel)
