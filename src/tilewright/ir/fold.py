"""Folding: finds an operation's result among constants and existing values, without making any operation."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from tilewright.ir import ops
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import Type, integer_range, wrap_integer
from tilewright.ir.values import Constant, Value, identity, literal


def _divide(a: int, b: int) -> int:
    quotient = abs(a) // abs(b or 1)
    return -quotient if (a < 0) != (b < 0) else quotient


ON_NUMBERS: dict[OpKind, Callable[..., Any]] = {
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
_FLOAT_FUNCTIONS = {
    kind: ON_NUMBERS[kind] for kind in (ops.ADD, ops.SUB, ops.MUL, ops.MIN, ops.MAX, ops.NEG, ops.ABS)
} | {ops.DIV: operator.truediv}
_FLOAT_NEUTRALS = {ops.ADD: "-0.0", ops.SUB: "0.0", ops.MUL: "1.0", ops.DIV: "1.0"}  # as text, since -0.0 == 0.0
MOVES = (ops.SPLAT, ops.BROADCAST, ops.RESHAPE, ops.PERMUTE, ops.SLICE)
_IDLE_IF_TYPE_STAYS = (ops.CAST, ops.BITCAST, ops.BROADCAST, ops.RESHAPE)


def fold(kind: OpKind, operands: Sequence[Value], type: Type, attrs: dict[str, Any]) -> Value | None:
    """What an operation with one result of `type` would give, if that is plain already."""
    if not operands:
        return None
    first = operands[0]
    if kind in ON_NUMBERS:
        if first.type.is_float:
            return _fold_floats(kind, operands, type)
        return _fold_integers(kind, operands, type) if first.type.is_integer else None
    if kind is ops.EXTRACT:
        return _fold_extract(first, literal(operands[1]))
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
    if kind in MOVES or kind is ops.HINT:
        return Constant(type, number)
    if kind is ops.CAST and not attrs:
        return _fold_cast(number, first.type, type)
    if kind is ops.BITCAST and first.type.is_integer and type.is_integer and first.type.bits == type.bits:
        return Constant(type, number)
    return None


def _fold_extract(vector: Value, lane: int | None) -> Value | None:
    while (op := vector.op) and lane is not None and 0 <= lane < vector.type.size:
        if op.kind is ops.SHUFFLE:
            side, lane = divmod(op.attrs["lanes"][lane], op.operands[0].type.size)
            vector = op.operands[side]
        elif op.kind is ops.INSERT and (written := literal(op.operands[2])) is not None:
            if written == lane:
                return op.operands[1]
            vector = op.operands[0]
        else:
            break
    if op and op.kind is ops.SPLAT:
        return op.operands[0]
    if not isinstance(vector, Constant):
        return None
    if not isinstance(vector.value, tuple):
        return Constant(vector.type.element, vector.value)
    is_inside = lane is not None and 0 <= lane < vector.type.size
    return Constant(vector.type.element, vector.value[lane or 0]) if is_inside else None


def _fold_floats(kind: OpKind, operands: Sequence[Value], type: Type) -> Value | None:
    """Only what is exact. A double has over twice the digits of the narrower types, so rounding twice does no harm."""
    numbers = [literal(operand) for operand in operands]
    if None in numbers:
        neutral = _FLOAT_NEUTRALS.get(kind)
        if repr(numbers[-1]) == neutral:
            return operands[0]
        return operands[1] if kind.is_commutative and repr(numbers[0]) == neutral else None
    if kind in ops.COMPARISONS:
        return Constant(type, ON_NUMBERS[kind](*numbers))
    if kind not in _FLOAT_FUNCTIONS or any(map(math.isnan, numbers)) or (kind is ops.DIV and numbers[1] == 0):
        return None
    return Constant(type, _FLOAT_FUNCTIONS[kind](*numbers))


def _fold_cast(number: Any, source: Type, to: Type) -> Value | None:
    if to.bits == 1:
        return Constant(to, number != 0)
    if to.is_float:
        # A wider integer would round twice on its way through a Python float.
        return Constant(to, number) if source.is_float or abs(number) <= 1 << 53 else None
    if source.is_float:
        least, greatest = integer_range(to)
        return Constant(to, 0 if math.isnan(number) else min(max(number, least), greatest))
    return Constant(to, number)


def _fold_integers(kind: OpKind, operands: Sequence[Value], type: Type) -> Value | None:
    left, right = operands[0], operands[-1]
    left_number, right_number = literal(left), literal(right)
    if left_number is None:
        if right_number is not None:
            return _fold_with_number(kind, left, right_number)
        return _fold_with_itself(kind, left, type) if left is right else None
    if right_number is None:
        return _fold_with_number(kind, right, left_number) if kind.is_commutative else None
    return Constant(type, ON_NUMBERS[kind](*(left_number, right_number)[: len(operands)]))


def _fold_with_itself(kind: OpKind, value: Value, type: Type) -> Value | None:
    if kind in (ops.AND, ops.OR, ops.MIN, ops.MAX):
        return value
    return Constant(type, ON_NUMBERS[kind](0, 0)) if kind in (ops.SUB, ops.XOR, *ops.COMPARISONS) else None


def _fold_with_number(kind: OpKind, value: Value, number: int) -> Value | None:
    neutral, absorbing = _special_operands(value.type)
    if neutral.get(kind) == number:
        return value
    return Constant(value.type, absorbing[kind, number]) if (kind, number) in absorbing else None


@cache
def _special_operands(type: Type) -> tuple[dict[OpKind, int], dict[tuple[OpKind, int], int]]:
    """The right operands that leave an integer as it is, and those that decide the result, each with that result."""
    all_ones = wrap_integer(-1, type)
    neutral = dict.fromkeys((ops.ADD, ops.SUB, ops.OR, ops.XOR, ops.SHL, ops.SHR), 0)
    neutral |= {ops.MUL: 1, ops.DIV: 1, ops.AND: all_ones, ops.MIN: type.greatest, ops.MAX: type.least}
    return neutral, {(ops.MUL, 0): 0, (ops.AND, 0): 0, (ops.OR, all_ones): all_ones, (ops.REM, 1): 0}
