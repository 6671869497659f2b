"""Rules about comparisons, selects and masks."""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.fold import MOVES
from tilewright.ir.graph import Operation
from tilewright.ir.match import is_plain_load, made_by, negated
from tilewright.ir.types import I1, integer_range
from tilewright.ir.values import Constant, Value, literal

_OPPOSITE = {ops.EQ: ops.NE, ops.NE: ops.EQ, ops.LT: ops.GE, ops.GE: ops.LT, ops.GT: ops.LE, ops.LE: ops.GT}
_MIRRORED = {ops.LT: ops.GT, ops.GT: ops.LT, ops.LE: ops.GE, ops.GE: ops.LE}


def invert_comparison(builder: Builder, op: Operation) -> Value | None:
    """not (x < y) is x >= y, except for floats, where a NaN makes both false."""
    opposite = negated(op.result)
    if not opposite or not (comparison := made_by(opposite, *ops.COMPARISONS)):
        return None
    left, right = comparison.operands
    if left.type.is_float and comparison.kind not in (ops.EQ, ops.NE):
        return None
    return builder.binary(_OPPOSITE[comparison.kind], left, right)


def put_constant_right(builder: Builder, op: Operation) -> Value | None:
    left, right = op.all_operands
    if op.kind in _MIRRORED and isinstance(left, Constant) and not isinstance(right, Constant):
        return builder.binary(_MIRRORED[op.kind], right, left)
    return None


def decide_by_range(builder: Builder, op: Operation) -> Value | None:
    """arange(64) < 64 always holds, and an unsigned x < 0 never does."""
    value, bound = op.all_operands[0], literal(op.all_operands[1])
    if bound is None or not value.type.is_integer:
        return None
    least, greatest = _range_of(value)
    if op.kind in (ops.EQ, ops.NE):
        return None if least <= bound <= greatest else Constant(op.result.type, op.kind is ops.NE)
    first_above = bound + (op.kind in (ops.LE, ops.GT))
    if least < first_above <= greatest:
        return None
    return Constant(op.result.type, (greatest < first_above) == (op.kind in (ops.LT, ops.LE)))


def _range_of(value: Value) -> tuple[int, int]:
    while move := made_by(value, *MOVES):
        value = move.all_operands[0]
    return (0, value.type.size - 1) if made_by(value, ops.ARANGE) else integer_range(value.type)


def compare_widened_boolean(builder: Builder, op: Operation) -> Value | None:
    """cast(b) != 0 is b."""
    cast = made_by(op.all_operands[0], ops.CAST)
    if op.kind is ops.NE and cast and cast.all_operands[0].type.element is I1 and literal(op.all_operands[1]) == 0:
        return cast.all_operands[0]
    return None


def select_on_opposite(builder: Builder, op: Operation) -> Value | None:
    condition, chosen, other = op.all_operands
    opposite = negated(condition)
    return builder.select(opposite, other, chosen) if opposite else None


def select_booleans(builder: Builder, op: Operation) -> Value | None:
    """What `and` and `or` become once their branches are selects."""
    condition, chosen, other = op.all_operands
    if chosen.type.element is not I1:
        return None
    if chosen is condition or literal(chosen) == 1:
        return builder.or_(condition, other)
    if other is condition or literal(other) == 0:
        return builder.and_(condition, chosen)
    return None


def load_with_constant_mask(builder: Builder, op: Operation) -> Value | None:
    """Either the load or its fill is not needed."""
    pointer, mask, other = op.all_operands
    if literal(mask) == 0:
        return other
    if literal(mask) == 1 and not isinstance(other, Constant) and is_plain_load(op):
        return builder.load(pointer, mask, Constant(other.type, 0), **op.attrs)
    return None
