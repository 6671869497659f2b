"""Logarithms and `pow`. Each splits its argument into 2^n (1 + f), with 1 + f within a factor of sqrt 2 of 1."""

from __future__ import annotations

import math

from tilewright.ir.numbers import FLOAT_FORMATS
from tilewright.ir.types import F32, F64, I32, Type, integer_type
from tilewright.targets.numerics import coefficients
from tilewright.targets.numerics.exponentials import LN2, exp2_to_single
from tilewright.targets.numerics.lanes import Lanes

_SQRT_HALF_BITS: dict[Type, int] = {F32: 0x3F3504F3, F64: 0x3FE6A09E667F3BCD}


def log(x: Lanes) -> Lanes:
    n, f = _split(x)
    if x.element is F32:
        return n.fma(LN2, (f * f).fma(f.polynomial(coefficients.LOG1P), f))
    return n.fma(LN2, _log1p_by_series(f, terms=10))


def log2(x: Lanes) -> Lanes:
    n, f = _split(x)
    if x.element is F32:
        return f.fma(f.polynomial(coefficients.LOG2), n)
    return _log1p_by_series(f, terms=10).fma(1 / LN2, n)


def log10(x: Lanes) -> Lanes:
    return (_wide_log2(x) * math.log10(2)).cast(F32)


def log1p(x: Lanes) -> Lanes:
    rounded = x + 1
    lost = ((x - (rounded - 1)) / rounded).unless((rounded <= 0) | (rounded > 2.0**24), 0)
    return (log(rounded) + lost).unless(x.equals(0), x)


def power(x: Lanes, y: Lanes) -> Lanes:
    base = abs(x)
    is_one = y.equals(0) | x.equals(1) | (base.equals(1) & y.equals(y))
    magnitude = exp2_to_single(_wide_log2(base) * y.cast(F64)).unless(is_one, 1)
    is_whole = y.math("trunc").equals(y)
    is_odd = is_whole & (y * 0.5).math("trunc").differs(y * 0.5)
    has_no_real_power = (x < 0) & (base < math.inf) & (is_whole ^ 1)
    return magnitude.unless(is_odd & x.has_sign_bit, -magnitude).unless(has_no_real_power, math.nan)


def _split(x: Lanes) -> tuple[Lanes, Lanes]:
    """n and f. Where the logarithm is infinite or NaN, n is that, and f is still finite."""
    form = FLOAT_FORMATS[x.element]
    is_subnormal = x < 2.0**form.min_exponent
    normal = x.unless(is_subnormal, x * 2.0**form.mantissa_bits)
    shifted = normal.bitcast(integer_type(x.element.bits)) - _SQRT_HALF_BITS[x.element]
    significand = (shifted & (1 << form.mantissa_bits) - 1) + _SQRT_HALF_BITS[x.element]
    n = (shifted >> form.mantissa_bits).cast(I32).cast(x.element)
    # Adding an infinity or a NaN is cheaper than choosing it.
    offset = x.unless(x < math.inf, 0).unless(is_subnormal, -form.mantissa_bits)
    return n + offset.unless(x.equals(0), -math.inf).unless(x < 0, math.nan), significand.bitcast(x.element) - 1


def _log1p_by_series(f: Lanes, terms: int) -> Lanes:
    """2 atanh(s) for s = f / (2 + f), arranged so that the exact f is the leading term."""
    s = f / (f + 2)
    square = s * s
    return s.fma(square.fma(square.polynomial([2 / (2 * k + 3) for k in range(terms)]), -f), f)


def _wide_log2(x: Lanes) -> Lanes:
    """Of an f32, as an f64 with some 34 good bits."""
    n, f = _split(x)
    return _log1p_by_series(f.cast(F64), terms=5).fma(1 / LN2, n.cast(F64))
