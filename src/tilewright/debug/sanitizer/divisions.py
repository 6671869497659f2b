"""Finds where an integer division by zero would matter.

Kernels divide whole tiles, whose masked-off elements are often zeros, and discard those quotients with a mask or a
`where`. So a flag follows each spoilt element, and is checked where the element has an effect. This runs before the
common passes, which may move a division out from under its `if`.
"""

from __future__ import annotations

from tilewright.debug.sanitizer.faults import MASK_POSITIONS, PENDING_CHECK
from tilewright.debug.sanitizer.shadows import add_beside
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import walk_ops
from tilewright.ir.fold import MOVES
from tilewright.ir.graph import Function, Operation
from tilewright.ir.match import is_uniform, scalar_of
from tilewright.ir.types import I1
from tilewright.ir.values import Argument, Constant, Value, literal


def mark_divisions(function: Function) -> None:
    """Leaves a pending check, of elements that must be false, wherever a division by zero would take effect."""
    order = list(walk_ops(function))
    for op in order:
        if op.kind in (ops.DIV, ops.REM) and op.result.type.is_integer and not literal(divisor := op.operands[1]):
            builder = Builder.before(op)
            is_guarded = all(user.kind is ops.SELECT for user in op.result.users)
            if not is_guarded and (not divisor.type.shape or is_uniform(divisor)):
                builder.op(PENDING_CHECK, (builder.eq(scalar_of(divisor) if divisor.type.shape else divisor, 0),))
            else:
                _follow(op, builder.eq(divisor, 0), order)


def _follow(division: Operation, is_zero: Value, order: list[Operation]) -> None:
    carried = {argument: add_beside(argument, I1) for argument in _arguments_reached(division.result)}
    spoilt: dict[Value, Value] = {division.result: is_zero}
    spoilt.update(carried.items())
    for op in order:
        flags = [spoilt[operand] for operand in op.operands if operand in spoilt]
        if not flags or op.kind is ops.JUMP:
            continue
        if op is division:  # in a loop, of its own last result
            spoilt[op.result] = Builder.before(op).or_(is_zero, _spread(Builder.before(op), op, spoilt))
            continue
        builder = Builder.before(op)
        builder.location = division.location
        if op.kind in MOVES:
            spoilt[op.result] = builder.value(op.kind, flags, op.result.type.with_element(I1), **op.attrs)
        elif op.kind.is_elementwise:
            spoilt[op.result] = _spread(builder, op, spoilt)
        elif op.kind in MASK_POSITIONS:
            mask = op.operands[MASK_POSITIONS[op.kind]]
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


def _arguments_reached(quotient: Value) -> list[Argument]:
    reached = dict.fromkeys(pending := [quotient])
    for value in pending:
        for user, index in value.uses:
            moves_on = user.kind.is_elementwise or user.kind in MOVES or (user.kind, index) == (ops.LOAD, 2)
            if user.kind is ops.JUMP or moves_on:
                following = user.result if moves_on else user.successors[0].arguments[index]
                pending += [following] * (following not in reached)
                reached[following] = None
    return [value for value in reached if isinstance(value, Argument)]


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
