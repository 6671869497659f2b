"""Folding: finds an operation's result among constants and existing values, without making any operation."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.ir import ops
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import Type, integer_range, wrap_integer
from tilewright.ir.values import Constant, Value, identity, literal


def _divide(a: int, b: int) -> int:
    quotient = abs(a) // abs(b or 1)
    return -quotient if (a < 0) != (b < 0) else quotient


_INTEGER_FUNCTIONS: dict[OpKind, Callable[..., Any]] = {
    ops.ADD: operator.add,
    ops.SUB: operator.sub,
    ops.MUL: operator.mul,
    ops.DIV: _divide,
    ops.REM: lambda a, b: a - _divide(a, b) * (b or 1),
    ops.MIN: min,
    ops.MAX: max,
    ops.NEG: operator.neg,
    ops.ABS: abs,
    ops.AND: operator.and_,
    ops.OR: operator.or_,
    ops.XOR: operator.xor,
    ops.SHL: lambda a, b: a << b if 0 <= b < 64 else 0,
    ops.SHR: lambda a, b: a >> (b if 0 <= b < 64 else 64),
    ops.EQ: operator.eq,
    ops.NE: operator.ne,
    ops.LT: operator.lt,
    ops.LE: operator.le,
    ops.GT: operator.gt,
    ops.GE: operator.ge,
}
_MOVES = (ops.SPLAT, ops.BROADCAST, ops.RESHAPE, ops.PERMUTE, ops.SLICE)
_IDLE_IF_TYPE_STAYS = (ops.CAST, ops.BITCAST, ops.BROADCAST, ops.RESHAPE)


def fold(kind: OpKind, operands: Sequence[Value], type: Type, attrs: dict[str, Any]) -> Value | None:
    """What an operation with one result of `type` would give, if that is plain already."""
    if not operands:
        return None
    first = operands[0]
    if kind in _INTEGER_FUNCTIONS:
        return _fold_integers(kind, operands, type) if first.type.is_integer else None
    if kind is ops.ADDPTR:
        return first if literal(operands[1]) == 0 else None
    number = literal(first)
    if kind is ops.SELECT:
        if number is not None:
            return operands[1 if number else 2]
        return operands[1] if identity(operands[1]) == identity(operands[2]) else None
    if kind in _IDLE_IF_TYPE_STAYS and first.type is type:
        return first
    if number is None:
        return None
    if kind in _MOVES or kind is ops.EXTRACT:
        return Constant(type, number)
    if kind is ops.CAST and not attrs:
        return _fold_cast(number, first.type, type)
    return None


def _fold_cast(number: Any, source: Type, to: Type) -> Value | None:
    if to.bits == 1:
        return Constant(to, number != 0)
    if to.is_float:
        # A wider integer would round twice on its way through a Python float.
        return Constant(to, number) if source.is_float or abs(number) <= 1 << 53 else None
    return None if source.is_float else Constant(to, number)


def _fold_integers(kind: OpKind, operands: Sequence[Value], type: Type) -> Value | None:
    numbers = [literal(operand) for operand in operands]
    if None not in numbers:
        return Constant(type, _INTEGER_FUNCTIONS[kind](*numbers))
    if len(operands) == 1:
        return None
    (value, other), number = operands, numbers[1]
    if value is other:
        if kind in (ops.AND, ops.OR, ops.MIN, ops.MAX):
            return value
        if kind in (ops.SUB, ops.XOR, *ops.COMPARISONS):
            return Constant(type, _INTEGER_FUNCTIONS[kind](0, 0))
    if number is None and kind.is_commutative:
        value, number = other, numbers[0]
    if number is None:
        return None
    least, greatest = integer_range(type)
    all_ones = wrap_integer(-1, type)
    neutral = {ops.MUL: 1, ops.DIV: 1, ops.AND: all_ones, ops.MIN: greatest, ops.MAX: least}.get(kind)
    if number == (0 if kind in (ops.ADD, ops.SUB, ops.OR, ops.XOR, ops.SHL, ops.SHR) else neutral):
        return value
    if (kind, number) in ((ops.MUL, 0), (ops.AND, 0), (ops.OR, all_ones)):
        return Constant(type, number)
    return Constant(type, 0) if (kind, number) == (ops.REM, 1) else None
