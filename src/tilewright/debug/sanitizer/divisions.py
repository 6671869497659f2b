"""Finds where an integer division by zero would matter.

Kernels divide whole tiles, whose masked-off elements are often zeros, and discard those quotients with a mask or a
`where`. So a flag follows each spoilt element, and is checked where the element has an effect. This runs before the
common passes, which may move a division out from under its `if`.
"""

from __future__ import annotations

import functools

from tilewright.debug.sanitizer.faults import PENDING_CHECK, Faults
from tilewright.debug.sanitizer.shadows import add_beside, carriers
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import walk_ops
from tilewright.ir.fold import MOVES
from tilewright.ir.graph import Function, Operation
from tilewright.ir.match import MASK_POSITIONS, is_uniform, made_by, mask_of, scalar_of
from tilewright.ir.types import I1
from tilewright.ir.values import Argument, Constant, Value, literal

_DEEPEST = 16  # operations through which flags are traced to scalars


def mark_divisions(function: Function) -> None:
    """Leaves a pending check, of elements that must be false, wherever a division by zero would take effect."""
    order = list(walk_ops(function))
    for op in order:
        if op.kind in (ops.DIV, ops.REM) and op.result.type.is_integer and not literal(divisor := op.operands[1]):
            builder = Builder.before(op)
            is_zero = builder.eq(divisor, 0)
            if divisor.type.shape or _may_be_discarded(op.result):
                _follow(op, is_zero, order)
            else:
                builder.op(PENDING_CHECK, (is_zero,))


def check_division(pending: Operation, faults: Faults) -> None:
    """Builds a pending check. Most divisors are one number, whose test spares that of each element."""
    b, (spoilt,) = Builder.before(pending), pending.operands

    @functools.cache
    def may_hold(flags: Value, depth: int) -> Value:
        if not flags.type.shape or is_uniform(flags):
            return scalar_of(flags) if flags.type.shape else flags
        op = made_by(flags, ops.AND, ops.OR, ops.SELECT, *MOVES)
        if op is None or depth == _DEEPEST:
            return Constant(I1, 1)
        sources = (may_hold(source, depth + 1) for source in carriers(op))
        return functools.reduce(b.and_ if op.kind is ops.AND else b.or_, sources)

    b.choose(may_hold(spoilt, 0), lambda: faults.stop_if(b, spoilt, "division", pending), likely=False)


def _follow(division: Operation, is_zero: Value, order: list[Operation]) -> None:
    carried = {value: add_beside(value, I1) for value in _reached(division.result) if isinstance(value, Argument)}
    spoilt: dict[Value, Value] = {division.result: is_zero}
    spoilt.update(carried.items())
    for op in order:
        flags = [spoilt[operand] for operand in op.operands if operand in spoilt]
        if not flags or op.kind is ops.JUMP:
            continue
        if op is division:  # in a loop, of its own last result
            spoilt[op.result] = Builder.before(op).or_(is_zero, _spread(Builder.before(op), op, spoilt))
            continue
        builder = Builder.before(_entry_of(op) if op.kind is ops.LOOP else op)
        builder.location = division.location
        if op.kind in MOVES:
            spoilt[op.result] = builder.value(op.kind, flags, op.result.type.with_element(I1), **op.attrs)
        elif op.kind.is_elementwise:
            spoilt[op.result] = _spread(builder, op, spoilt)
        elif op.kind in MASK_POSITIONS:
            mask = mask_of(op)
            counts = builder.or_(mask, _flag(mask, spoilt))
            if op.kind is ops.LOAD and op.operands[2] in spoilt:
                spoilt[op.result] = builder.and_(builder.not_(mask), spoilt[op.operands[2]])
            for operand in op.operands[: MASK_POSITIONS[op.kind] + 1]:
                if operand in spoilt:
                    builder.op(PENDING_CHECK, (builder.and_(counts, spoilt[operand]),))
        else:
            for flag in flags:
                builder.op(PENDING_CHECK, (flag,))
    for argument, beside in carried.items():
        for jump in argument.block.incoming:
            jump.set_operand(beside.index, _flag(jump.operands[argument.index], spoilt))


def _entry_of(loop: Operation) -> Operation:
    """The jump from a counted loop's preheader. Its header has no room for a check."""
    counter = loop.operands[0]
    assert isinstance(counter, Argument)
    return next(jump for jump in counter.block.incoming if literal(jump.operands[counter.index]) == 0)


def _may_be_discarded(quotient: Value) -> bool:
    choices = (use for value in _reached(quotient) for use in value.uses if use[0].kind is ops.SELECT)
    return any(index > 0 for _, index in choices)


def _reached(quotient: Value) -> list[Value]:
    """The values that a spoilt element may pass into before it has an effect."""
    reached = dict.fromkeys(pending := [quotient])
    for value in pending:
        for user, index in value.uses:
            moves_on = user.kind.is_elementwise or user.kind in MOVES or (user.kind, index) == (ops.LOAD, 2)
            if user.kind is ops.JUMP or moves_on:
                following = user.result if moves_on else user.successors[0].arguments[index]
                if following not in reached:
                    reached[following] = None
                    pending.append(following)
    return pending


def _flag(value: Value, spoilt: dict[Value, Value]) -> Value:
    return spoilt.get(value) or Constant(value.type.with_element(I1), 0)


def _spread(builder: Builder, op: Operation, spoilt: dict[Value, Value]) -> Value:
    first, *others = flags = [_flag(operand, spoilt) for operand in op.operands]
    if op.kind is ops.SELECT:
        return builder.or_(first, builder.select(op.operands[0], *others))
    for other in others:
        first = builder.or_(first, other)
    if op.kind in (ops.AND, ops.OR) and op.result.type.bits == 1:  # a sound operand may decide it alone
        for operand, flag in zip(op.operands, flags, strict=True):
            first = builder.and_(first, builder.or_(flag, operand if op.kind is ops.AND else builder.not_(operand)))
    return first
