"""Circular functions of f32. sin, cos and tan split |x| into n quarter turns and a rest r."""

from __future__ import annotations

import math

from tilewright.targets.numerics import coefficients
from tilewright.targets.numerics.exponentials import rounding_shifter
from tilewright.targets.numerics.lanes import Lanes
from tilewright.targets.numerics.library import call_library_where

# pi / 2 as a sum of three f32, which is close enough for arguments up to the limit.
_QUARTER_TURN_PARTS = (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15)
_LIMIT = 2.0**20


def sin(x: Lanes) -> Lanes:
    n, sine, cosine = _reduce(x)
    return _unless_huge("sin", x, _turn(n, sine, cosine).with_sign_flipped(x.sign_bit))


def cos(x: Lanes) -> Lanes:
    n, sine, cosine = _reduce(x)
    return _unless_huge("cos", x, _turn(n + 1, sine, cosine))


def tan(x: Lanes) -> Lanes:
    n, sine, cosine = _reduce(x)
    is_odd = (n << 31).has_sign_bit
    ratio = sine.unless(is_odd, -cosine) / cosine.unless(is_odd, sine)
    return _unless_huge("tan", x, ratio.with_sign_flipped(x.sign_bit))


def atan(x: Lanes) -> Lanes:
    magnitude = abs(x)
    is_steep = magnitude > 1
    slope = magnitude.unless(is_steep, 1 / magnitude)
    square = slope * slope
    angle = (square * slope).fma(square.polynomial(coefficients.ATAN), slope)
    return angle.unless(is_steep, math.pi / 2 - angle).with_sign_flipped(x.sign_bit)


def _reduce(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """An integer whose lowest bits are those of n, then sin r and cos r."""
    r = abs(x)
    tagged = r.fma(2 / math.pi, rounding_shifter(x))
    n = tagged - rounding_shifter(x)
    for part in _QUARTER_TURN_PARTS:
        r = n.fma(-part, r)
    square = r * r
    return tagged.bits, (square * r).fma(square.polynomial(coefficients.SIN), r), square.polynomial(coefficients.COS)


def _turn(n: Lanes, sine: Lanes, cosine: Lanes) -> Lanes:
    return sine.unless((n << 31).has_sign_bit, cosine).with_sign_flipped((n << 30).sign_bit)


def _unless_huge(name: str, x: Lanes, usual: Lanes) -> Lanes:
    return call_library_where(abs(x) > _LIMIT, name, x, usual)
