"""exp and its relatives. Each splits its argument into n ln 2 + r, and gives 2^n times a polynomial in r."""

from __future__ import annotations

import math

from tilewright.ir.numbers import FLOAT_FORMATS
from tilewright.ir.types import F32, F64, Type
from tilewright.targets.numerics import coefficients
from tilewright.targets.numerics.lanes import Lanes

LN2 = math.log(2)
# ln 2 as the sum of two numbers of each type.
_LN2_PARTS: dict[Type, tuple[float, float]] = {
    F32: (0.6931471824645996, -1.9046542121259336e-09),
    F64: (LN2, 2.3190468138462996e-17),
}
# Past these powers of two a result is zero or infinite. The lower lie so far out that no step gives a subnormal
# number, which is slow on some processors; and -inf is a common argument.
_POWER_RANGES: dict[Type, tuple[float, float]] = {F32: (-180.0, 129.0), F64: (-1200.0, 1025.0)}


def exp(x: Lanes) -> Lanes:
    least, greatest = _POWER_RANGES[x.element]
    x = x.at_least(least * LN2).at_most(greatest * LN2)
    tagged, r = _reduce(x, 2 * _bias(x))
    return _scale(r.polynomial(coefficients.EXP if x.element is F32 else _taylor(13, 1)), tagged, x)


def exp2(x: Lanes) -> Lanes:
    least, greatest = _POWER_RANGES[x.element]
    x = x.at_least(least).at_most(greatest)
    shifter = rounding_shifter(x) + 2 * _bias(x)
    tagged = x + shifter
    r = x - (tagged - shifter)
    return _scale(r.polynomial(coefficients.EXP2 if x.element is F32 else _taylor(13, LN2)), tagged, x)


def exp2_to_single(x: Lanes) -> Lanes:
    """Of an f64, computed just closely enough to round to f32."""
    least, greatest = _POWER_RANGES[F32]
    x = x.at_least(least).at_most(greatest)
    shifter = rounding_shifter(x) + _bias(x)
    tagged = x + shifter
    return ((x - (tagged - shifter)).polynomial(_taylor(8, LN2)) * _power_of_two(tagged)).cast(F32)


def exp10(x: Lanes) -> Lanes:
    return exp2_to_single(x.cast(F64) * math.log2(10))


def expm1(x: Lanes) -> Lanes:
    # Half the result is computed, since 2^n alone may overflow.
    tagged, r = _reduce(x.at_least(-20).at_most(89), _bias(x) - 1)
    half_scale = _power_of_two(tagged)
    half = _expm1_near_zero(r).fma(half_scale, half_scale - 0.5)
    return (half + half).unless(abs(x) < 2.0**-25, x)


def tanh(x: Lanes) -> Lanes:
    magnitude = abs(x).at_most(10)
    grown = _moderate_expm1(magnitude + magnitude)
    return (grown / (grown + 2)).with_sign_flipped(x.sign_bit)


def erf(x: Lanes) -> Lanes:
    magnitude = abs(x).at_most(4)
    log_of_erfc = magnitude.fma(magnitude.polynomial(coefficients.LOG_ERFC), -magnitude)
    return _moderate_expm1(log_of_erfc).math("copysign", x)


def rounding_shifter(x: Lanes) -> float:
    """Adding this rounds a smaller number to an integer, which is then also in the lowest bits of the sum."""
    return 1.5 * 2.0 ** FLOAT_FORMATS[x.element].mantissa_bits


def _bias(x: Lanes) -> int:
    return 1 - FLOAT_FORMATS[x.element].min_exponent


def _taylor(degree: int, rate: float) -> list[float]:
    return [rate**power / math.factorial(power) for power in range(degree + 1)]


def _reduce(x: Lanes, offset: int, parts: int = 2) -> tuple[Lanes, Lanes]:
    """A number with n + offset in its lowest bits, and r."""
    shifter = rounding_shifter(x) + offset
    tagged = x.fma(1 / LN2, shifter)
    n = tagged - shifter
    for part in _LN2_PARTS[x.element][:parts]:
        x = n.fma(-part, x)
    return tagged, x


def _power_of_two(tagged: Lanes) -> Lanes:
    return (tagged.bits << FLOAT_FORMATS[tagged.element].mantissa_bits).bitcast(tagged.element)


def _scale(fraction: Lanes, tagged: Lanes, x: Lanes) -> Lanes:
    """2^n is applied as two factors, so that results overflow and become subnormal just where they should."""
    reach = (_bias(x) + 1) // 2
    outer = x.like(2.0**reach).unless(x.has_sign_bit, 2.0**-reach)
    inner = (_power_of_two(tagged).bits - outer.bits).bitcast(x.element)
    return fraction * inner * outer


def _expm1_near_zero(r: Lanes) -> Lanes:
    return (r * r).fma(r.polynomial(coefficients.EXPM1), r)


def _moderate_expm1(x: Lanes) -> Lanes:
    """For an argument within about 20 of zero, and a caller whose result barely changes at the far ends."""
    tagged, r = _reduce(x, _bias(x), parts=1)
    scale = _power_of_two(tagged)
    return _expm1_near_zero(r).fma(scale, scale - 1)
