"""Rules about numbers. Integers wrap, so they may be regrouped freely; floats may not."""

from __future__ import annotations

import math

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Operation
from tilewright.ir.match import made_by
from tilewright.ir.numbers import FLOAT_FORMATS
from tilewright.ir.types import I32, Type, integer_range
from tilewright.ir.values import Value, literal


def gather_constants(builder: Builder, op: Operation) -> Value | None:
    """(x + 1) + 2 is x + 3, and likewise for the other associative operations."""
    left, right = op.all_operands
    inner = made_by(left, op.kind)
    if not inner or literal(right) is None or literal(inner.all_operands[1]) is None or not left.type.is_integer:
        return None
    value, constant = inner.operands
    gathered = builder.binary(op.kind, constant, right)
    if op.kind is ops.MUL and left.type.element is I32 and literal(gathered) != literal(constant) * literal(right):
        return None  # the sanitizer must still see an offset overflow
    return builder.binary(op.kind, value, gathered)


def add_back(builder: Builder, op: Operation) -> Value | None:
    """(x - y) + y is x."""
    for difference, term in (op.all_operands, op.all_operands[::-1]):
        if (inner := made_by(difference, ops.SUB)) and inner.all_operands[1] is term and term.type.is_integer:
            return inner.all_operands[0]
    return None


def cancel_term(builder: Builder, op: Operation) -> Value | None:
    """(x + y) - x is y."""
    total, term = op.all_operands
    if not (inner := made_by(total, ops.ADD)) or not term.type.is_integer:
        return None
    first, second = inner.operands
    return second if first is term else first if second is term else None


def negate_twice(builder: Builder, op: Operation) -> Value | None:
    inner = made_by(op.all_operands[0], ops.NEG)
    return inner.all_operands[0] if inner else None


def absorb_negation(builder: Builder, op: Operation) -> Value | None:
    """x + -y is x - y, x - -y is x + y, and -x * 2 is x * -2."""
    left, right = op.all_operands
    if op.kind is ops.MUL:
        inner = made_by(left, ops.NEG)
        return builder.mul(inner.all_operands[0], -number) if inner and (number := literal(right)) else None
    if inner := made_by(right, ops.NEG):
        return builder.binary(ops.SUB if op.kind is ops.ADD else ops.ADD, left, inner.all_operands[0])
    inner = made_by(left, ops.NEG)
    return builder.sub(right, inner.all_operands[0]) if inner and op.kind is ops.ADD and left.type.is_float else None


def divide_by_power_of_two(builder: Builder, op: Operation) -> Value | None:
    """x / 4.0 is x * 0.25, if both constants are normal numbers."""
    dividend, divisor = op.all_operands
    if not dividend.type.is_float or (number := literal(divisor)) is None:
        return None
    fraction, exponent = math.frexp(number)
    is_exact = abs(fraction) == 0.5 and abs(exponent - 1) <= -FLOAT_FORMATS[dividend.type.element].min_exponent
    return builder.mul(dividend, 1 / number) if is_exact else None


def merge_casts(builder: Builder, op: Operation) -> Value | None:
    """Skips a type in the middle that loses nothing that the last one keeps."""
    if not (inner := made_by(op.all_operands[0], ops.CAST)):
        return None
    source = inner.all_operands[0]
    first, middle, last = source.type, inner.result.type, op.result.type
    if first.is_float and middle.is_float:
        # The way back to fp8 would saturate infinities.
        return source if last is first and 8 < first.bits < middle.bits else None
    if not (first.is_integer and middle.is_integer) or last.is_pointer or op.attrs:
        return None
    only_truncates = last.is_integer and 1 < last.bits <= middle.bits
    return builder.cast(source, last.element) if only_truncates or _holds(middle, first) else None


def skip_widening(builder: Builder, op: Operation) -> Value | None:
    """`addptr` widens its offset by itself."""
    pointer, offset = op.all_operands
    source = cast.all_operands[0] if (cast := made_by(offset, ops.CAST)) else None
    if source and source.type.is_integer and source.type.bits == 32 and _holds(offset.type, source.type):
        return builder.addptr(pointer, source)
    return None


def _holds(wide: Type, narrow: Type) -> bool:
    (wide_least, wide_greatest), (least, greatest) = integer_range(wide), integer_range(narrow)
    return wide_least <= least and greatest <= wide_greatest
