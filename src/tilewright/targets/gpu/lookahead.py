"""Finds the loads of a counted loop that can start rounds ahead, and works out their addresses for any round."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tilewright.analysis.aliasing import NOWHERE, Aliases, Regions
from tilewright.analysis.index_bits import VIEWS
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Operation
from tilewright.ir.loops import Loop, Loops
from tilewright.ir.match import is_plain_load
from tilewright.ir.values import Argument, Value
from tilewright.targets.gpu import ops as gpu


def is_computed(op: Operation) -> bool:
    """Whether it needs neither memory nor other threads, and so can be done again elsewhere."""
    return op.kind.is_elementwise or op.kind in (*VIEWS, ops.ARANGE, ops.PROGRAM_ID, ops.NUM_PROGRAMS)


def early_loads(loop: Loop, loops: Loops, aliases: Aliases) -> list[Operation]:
    """The loads of tiles that every round reaches, that nothing in the loop writes, and whose addresses come early."""
    if not (loop.counted and loop.preheader and loop.latch) or loop.children or len(loop.exits) > 1:
        return []
    written = NOWHERE
    for op in loop.ops():
        written |= changed_by(op, aliases)

    def is_safe(op: Operation) -> bool:
        return is_plain_load(op) and not written & aliases.regions(op.operands[0])

    def is_early(source: Operation | Value) -> bool:
        if isinstance(source, Value):
            return source.block is loop.header
        return is_computed(source) or is_safe(source)

    every_round = [block for block in loop.blocks if loops.dominators.dominates(block, loop.latch)]
    loads = [op for block in every_round for op in block.ops if is_safe(op) and op.result.type.shape]
    return [load for load in loads if all(map(is_early, _sources(loop, load.operands[:2])))]


def changed_by(op: Operation, aliases: Aliases) -> Regions:
    """Where a later load may not start before the operation. An atomic acquires nothing unless its result is read."""
    if op.kind in (ops.ATOMIC, ops.CAS) and (op.attrs["sem"] in ("relaxed", "release") or not op.result.uses):
        return aliases.regions(op.operands[0])
    return NOWHERE if op.kind is gpu.PRINT_ELEMENT else aliases.written_by(op)


def dot_fed_by(value: Value) -> Operation | None:
    """A dot whose left or right operand the tile becomes, through views and elementwise operations."""
    pending, seen = [value], {value}
    while pending:
        for user, index in pending.pop().uses:
            if user.kind is ops.DOT and index < 2:
                return user
            passes = user.kind.is_elementwise or user.kind in (ops.RESHAPE, ops.PERMUTE, ops.SLICE)
            if passes and user.result not in seen:
                seen.add(user.result)
                pending.append(user.result)
    return None


def _sources(loop: Loop, values: Iterable[Value]) -> Iterator[Operation | Value]:
    """The loop's operations and arguments on which the values depend, in this round or an earlier one."""
    assert loop.latch is not None
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        if value not in seen and not loop.is_invariant(value):
            seen.add(value)
            yield value.op or value
            if value.op:
                pending += value.op.operands
            elif isinstance(value, Argument) and value.block is loop.header:
                pending.append(loop.latch.terminator.operands[value.index])


class Lookahead:
    """The part of a loop that computes some values. Its state is the arguments that it needs, the counter first."""

    def __init__(self, loop: Loop, values: Iterable[Value]) -> None:
        assert loop.counted and loop.preheader and loop.latch
        counter, self._count = loop.counted.operands
        needed = set(_sources(loop, [counter, *values]))
        self.arguments = [counter, *(each for each in loop.header.arguments if each in needed and each is not counter)]
        self._ops = [op for op in loop.ops() if op in needed]
        places = [argument.index for argument in self.arguments if isinstance(argument, Argument)]
        self.initial = [loop.preheader.terminator.operands[index] for index in places]
        self._next = [loop.latch.terminator.operands[index] for index in places]

    def round(self, b: Builder, state: list[Value]) -> tuple[dict[Value, Value], Value, list[Value]]:
        """The values of the round that starts in this state, whether the loop has that round, and the next state."""
        values: dict[Any, Value] = dict(zip(self.arguments, state, strict=True))
        exists = b.lt(state[0], self._count)
        for op in self._ops:
            operands = [values.get(operand, operand) for operand in op.operands]
            b.location = op.location
            if op.kind is ops.LOAD:
                operands[1] = b.and_(operands[1], b.splat(exists, operands[1].type))
            values[op.result] = b.value(op.kind, operands, op.result.type, **op.attrs)
        return values, exists, [values.get(value, value) for value in self._next]
