"""Conversions between f32 and the narrow floats, and roundings that machines lack, as operations on bits."""

from __future__ import annotations

import math
import struct

from tilewright.ir import ops
from tilewright.ir.numbers import FLOAT_FORMATS
from tilewright.ir.types import BF16, F8E4M3, F16, F32, I8, I16, U16, U32, Type, integer_type
from tilewright.targets.numerics.lanes import Lanes


def decode(x: Lanes) -> Lanes:
    """A narrow float as f32."""
    type, code = x.element, x.bits.cast(U32)
    if type is BF16:
        return (code << 16).bitcast(F32)
    form = FLOAT_FORMATS[type]
    magnitude = code & _all_but_sign(type)
    normal = (magnitude << 23 - form.mantissa_bits) + _bias_difference(type)
    subnormal = (magnitude | _single_bits(_subnormal_shifter(type))).bitcast(F32) - _subnormal_shifter(type)
    bits = normal.unless(magnitude < 1 << form.mantissa_bits, subnormal.bits)
    bits = bits.unless(magnitude >= _first_special(type), normal | _single_bits(math.inf))
    return bits.bitcast(F32).with_sign_flipped((code << 32 - type.bits).sign_bit)


def decode_through_half(x: Lanes) -> Lanes:
    """An fp8 as f32, on a machine that converts f16."""
    code = x.bitcast(I8).cast(I16)
    if x.element is not F8E4M3:
        return (code << 8).bitcast(F16).cast(F32)
    # The top bit of the exponent now holds a copy of the sign. It must be clear, but for the all-ones code of NaN.
    moved = code << 7
    return (moved ^ (moved + 0x80) & 0x4000).bitcast(F16).cast(F32) * 256


def encode(x: Lanes, to: Type, toward_zero: bool) -> Lanes:
    """An f32 as a narrow float."""
    if to is BF16:
        return (_drop_bits(x.bits.unless(x.differs(x), _single_bits(math.nan)), 16, toward_zero)).cast(U16).bitcast(to)
    form = FLOAT_FORMATS[to]
    magnitude = abs(x).at_most(form.largest if form.saturates or toward_zero else 2.0 ** (2 - form.min_exponent))
    # Adding a number whose last place is the result's makes the machine round, and leaves the significand in the
    # lowest bits of the sum. That number's own lowest bits correct the exponent's bias.
    dropped = 23 - form.mantissa_bits
    binade = x.holding(x.builder.max((magnitude.bits & _single_bits(math.inf)).value, _least_normal_bits(to)))
    correction = -(_least_normal_bits(to) >> dropped) % (1 << to.bits)
    shifter = (binade + ((dropped << 23) + correction)).bitcast(F32)
    shifted = magnitude + shifter
    code = shifted.bits + (binade >> dropped)
    if toward_zero:
        code = code - (shifted - shifter > magnitude).cast(U32)
    if toward_zero and not form.saturates:
        code = code.unless(abs(x).equals(math.inf), _first_special(to))
    code = code.unless(x.differs(x), _all_but_sign(to)) | x.sign_bit >> 32 - to.bits
    return code.cast(integer_type(to.bits, signed=False)).bitcast(to)


def truncate(x: Lanes, to: Type, sticky: bool) -> Lanes:
    """An integer or an f64 as f32 or f64, rounded toward zero.

    If `sticky`, an inexact result gets an odd last bit. Rounding that to a narrow float is as good as rounding once.
    """
    if x.element.is_float:
        nearest = x.cast(to)
        back = nearest.cast(x.element)
        bits = nearest.bits - (abs(back) > abs(x)).cast(U32)
        return (bits | back.differs(x).cast(U32) if sticky else bits).bitcast(to)
    magnitude = abs(x).bits
    leading_zeros = magnitude.holding(x.builder.unary(ops.CLZ, magnitude.value))
    droppable = magnitude.like(-1) >> leading_zeros + (FLOAT_FORMATS[to].mantissa_bits + 1)
    dropped = magnitude & droppable
    kept = magnitude - dropped
    result = (kept.unless(dropped.differs(0), kept | droppable + 1) if sticky else kept).cast(to)
    return result.unless(x < 0, -result)


def sticky_sum(a: Lanes, b: Lanes) -> Lanes:
    """a + b rounded toward zero, with an odd last bit if that is inexact."""
    total = a + b
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)
    overshoots = (error.bits ^ total.bits) >> total.element.bits - 1
    return total.unless(abs(error) > 0, (total.bits - overshoots | 1).bitcast(total.element))


def _drop_bits(bits: Lanes, count: int, toward_zero: bool) -> Lanes:
    if not toward_zero:
        bits = bits + ((1 << count - 1) - 1) + (bits >> count & 1)
    return bits >> count


def _single_bits(number: float) -> int:
    return int.from_bytes(struct.pack("<f", number), "little")


def _least_normal_bits(type: Type) -> int:
    return _single_bits(2.0 ** FLOAT_FORMATS[type].min_exponent)


def _all_but_sign(type: Type) -> int:
    return (1 << type.bits - 1) - 1


def _first_special(type: Type) -> int:
    """The code of infinity, or of NaN where there is no infinity."""
    mantissa_bits = FLOAT_FORMATS[type].mantissa_bits
    return _all_but_sign(type) if type is F8E4M3 else _all_but_sign(type) >> mantissa_bits << mantissa_bits


def _bias_difference(type: Type) -> int:
    return FLOAT_FORMATS[type].min_exponent - FLOAT_FORMATS[F32].min_exponent << 23


def _subnormal_shifter(type: Type) -> float:
    """The f32 whose last place is worth the narrow type's least subnormal."""
    form = FLOAT_FORMATS[type]
    return 2.0 ** (form.min_exponent - form.mantissa_bits + 23)
