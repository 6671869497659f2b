"""Special functions that the C library lacks, mostly computed in fp64 from those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce, wraps
from typing import Any

from tilewright.language.arithmetic import apply, at_least_single, floats, fma, maximum, minimum, where
from tilewright.language.context import compiling_for
from tilewright.language.dtypes import float64
from tilewright.language.tensors import convert

cos, erf, exp, log, sin, sqrt = (partial(apply, name) for name in ("cos", "erf", "exp", "log", "sin", "sqrt"))

_ROOT_PI = math.sqrt(math.pi)
_ERFCX_SERIES_FROM = {32: 9.0, 64: 25.0}  # by the type's bits: erfc is about to underflow
_BESSEL_SERIES_UNTIL = 20.0
# Least-squares fits of erfinv(x) / x at Chebyshev nodes, within 7e-9, constant term first. With w = -log(1 - x * x),
# the first is in w - 2.5 for w below 5, and the second in sqrt(w) - 3 as far as fp32 reaches.
_ERFINV_CENTRAL = (
    1.50140936, 0.246640278, -0.00417738847, -0.00125272523, 0.000218345887,
    -4.97306967e-06, -3.46309307e-06, 4.68266974e-07, 2.32648001e-08, -8.9414141e-09,
)  # fmt: skip
_ERFINV_TAIL = (
    2.83297679, 1.00167509, 0.0094458209, -0.00763948628, 0.00568204909,
    -0.00358626702, 0.00149881632, -7.87915231e-05, -0.00032117199, 0.000130970294,
)  # fmt: skip


def in_double(function: Callable[..., Any], is_exact: bool = False) -> Callable[..., Any]:
    """On a device with no fp64 it computes in fp32, unless its result must be exact."""

    @wraps(function)
    def rounded_once(*operands: Any) -> Any:
        if getattr(compiling_for.get(None), "lacks_fp64", False) and not is_exact:
            return at_least_single(function, *operands)
        values = floats(*operands)
        return convert(function(*(convert(value, float64) for value in values)), values[0].dtype)

    return rounded_once


def _series(x: Any, ratios: Sequence[float]) -> Any:
    """`1 + r0 x (1 + r1 x (1 + ...))`."""
    total: Any = 1.0
    for ratio in reversed(ratios):
        total = fma(x * ratio, total, 1.0)
    return total


@in_double
def erfcx(x: Any) -> Any:
    """`exp(x * x) * erfc(x)`, without overflow."""
    limit = _ERFCX_SERIES_FROM[x.dtype.primitive_bitwidth]
    near = maximum(minimum(x, limit), -30.0)
    square = near * near
    direct = exp(square) * (1 + fma(near, near, -square)) * apply("erfc", near)
    far = _series(1 / x / x, [0.5 - k for k in range(1, 9)]) / x / _ROOT_PI
    return where(x < limit, direct, far)


def _inverse(value: Any, complement: Any) -> Any:
    """The x >= 0 whose erf is `value` and whose erfc is `complement`, of which the smaller is exact."""
    # Winitzki's approximation is within 1%, and each of Newton's steps doubles the digits.
    logarithm = where(value < 0.5, apply("log1p", -value * value), log(complement * (1 + value)))
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    x = where(value < 0.01, value * _ROOT_PI / 2, sqrt(sqrt(middle * middle - logarithm / 0.147) - middle))
    target = log(complement)
    for _ in range(4):
        scaled = erfcx(x)
        x += where(value < 0.5, (value - erf(x)) * exp(x * x), (log(scaled) - x * x - target) * scaled) * (_ROOT_PI / 2)
    return where(complement == 0, math.inf, x)


def erfinv(x: Any) -> Any:
    """The inverse of `erf`."""
    (x,) = floats(x)
    if x.dtype == float64:
        return apply("copysign", _inverse(abs(x), 1 - abs(x)), x)
    return at_least_single(_single_erfinv, x)


def _single_erfinv(x: Any) -> Any:
    w = -log((1 - x) * (1 + x))
    central, tail = _polynomial(w - 2.5, _ERFINV_CENTRAL), _polynomial(sqrt(w) - 3, _ERFINV_TAIL)
    return x * where(w < 5, central, tail)


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    return reduce(lambda total, coefficient: fma(total, x, coefficient), reversed(coefficients))


@in_double
def erfcinv(x: Any) -> Any:
    """The inverse of `erfc`."""
    return apply("copysign", _inverse(abs(1 - x), minimum(x, 2 - x)), 1 - x)


@in_double
def normcdf(x: Any) -> Any:
    """The standard normal distribution function."""
    return apply("erfc", x * -math.sqrt(0.5)) / 2


@in_double
def normcdfinv(x: Any) -> Any:
    """The inverse of `normcdf`."""
    return erfcinv(2 * x) * -math.sqrt(2)


def _modified_bessel(x: Any, order: int) -> Any:
    size = abs(x)
    near = _series(size * size / 4, [1 / (k * (k + order)) for k in range(1, 38)]) * (size / 2) ** order
    ratios = [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 26)]
    half = exp(size / 2)
    far = where(size == math.inf, size, half * (_series(1 / size, ratios) / sqrt(math.tau * size)) * half)
    return where(size < _BESSEL_SERIES_UNTIL, near, far)


@in_double
def cyl_bessel_i0(x: Any) -> Any:
    """The modified Bessel function of the first kind, of order 0."""
    return _modified_bessel(x, 0)


@in_double
def cyl_bessel_i1(x: Any) -> Any:
    """The modified Bessel function of the first kind, of order 1."""
    return apply("copysign", _modified_bessel(x, 1), x)


def _half_turns(x: Any, quarter: int) -> Any:
    """The sine of `x` half turns and `quarter` quarter turns. The angle is reduced exactly."""
    x = x - 2 * apply("rint", x / 2)
    quarters = apply("rint", 2 * x)
    angle, quadrant = (x - quarters / 2) * math.pi, (quarters + 4 + quarter) % 4
    value = where((quadrant == 1) | (quadrant == 3), cos(angle), sin(angle))
    return where(quadrant >= 2, 0 - value, value)


@in_double
def sinpi(x: Any) -> Any:
    """`sin(pi * x)`."""
    return _half_turns(x, 0)


@in_double
def cospi(x: Any) -> Any:
    """`cos(pi * x)`."""
    return _half_turns(x, 1)
