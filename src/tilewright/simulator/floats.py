"""Exact IEEE arithmetic in every format and rounding mode, out of NumPy's doubles.

A result is first computed as a double *rounded to odd*: if it is inexact, its last bit is set. Rounding that to a
narrower format gives what rounding the exact result would have given.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from .types import Array, Type

ROUNDINGS = ("rn", "rz", "rm", "rp")

# Fraction bits, least normal exponent, largest finite value.
_FORMATS = {
    "e4m3": (3, -6, 448.0),
    "e5m2": (2, -14, 57344.0),
    "f16": (10, -14, 65504.0),
    "bf16": (7, -126, (2 - 2.0**-7) * 2.0**127),
    "tf32": (10, -126, (2 - 2.0**-10) * 2.0**127),
    "f32": (23, -126, (2 - 2.0**-23) * 2.0**127),
}
TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


def widen(x: Array) -> Array:
    return x.astype(np.float64)


def narrow(x: Array, to: Type, mode: str = "rn", finite: bool = False) -> Array:
    """Rounds doubles to a narrower format. With `finite`, what overflows becomes the largest finite value."""
    name = to.element.name
    if mode == "rn" and name in ("f32", "f16") and not finite:
        return x.astype(to.dtype)
    fraction_bits, least_exponent, largest = _FORMATS[name]
    quantum = np.maximum(np.frexp(x)[1] - 1, least_exponent) - fraction_bits
    rounded = np.ldexp(TO_INTEGER[mode](np.ldexp(x, -quantum)), quantum)
    if finite:
        rounded = np.clip(rounded, -largest, largest)
    elif mode in ("rz", "rm", "rp"):
        bounded = np.clip(rounded, -np.inf if mode == "rm" else -largest, np.inf if mode == "rp" else largest)
        rounded = np.where(np.isinf(x), x, bounded)
    return rounded.astype(np.float32).astype(to.dtype)


def flush(x: Array, type: Type) -> Array:
    """Subnormal numbers become zeros of the same sign."""
    tiny = 2.0 ** (_FORMATS[type.element.name][1] if type.name != "f64" else -1022)
    small = np.abs(x) < x.dtype.type(tiny)
    return np.where(small, x * x.dtype.type(0), x) if np.count_nonzero(small) else x


def saturate(x: Array) -> Array:
    """Clamps to [0, 1]; NaN becomes 0."""
    return np.where(x > 0, np.minimum(x, x.dtype.type(1)), x.dtype.type(0))


def canonical_nan(x: Array) -> Array:
    """Gives every NaN the pattern that the hardware produces: all ones but the sign."""
    nan = x != x
    if not np.count_nonzero(nan):
        return x
    raw = x.view(f"u{x.itemsize}")
    return np.where(nan, raw.dtype.type((1 << (8 * x.itemsize - 1)) - 1), raw).view(x.dtype)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def sum_to_odd(a: Array, b: Array, mode: str = "rn") -> Array:
    """`a + b`, rounded to odd. The mode decides only the sign of an exact zero."""
    if mode == "rm":
        return -sum_to_odd(-a, -b)
    total, error = two_sum(a, b)
    inexact = np.abs(error) > 0
    if not np.count_nonzero(inexact):
        return total
    overshot = inexact & (np.signbit(error) != np.signbit(total))
    return ((total.view(np.int64) - overshot) | inexact).view(np.float64)


def fma_single(a: Array, b: Array, c: Array) -> Array:
    """To nearest. Rounding to a double first does harm only if that lands on a tie, or among the subnormals."""
    product = widen(a) * b
    total = product + c
    bits = total.view(np.uint64)
    if np.count_nonzero((bits << 35 == 1 << 63) | (bits * 2 - 1 < (1023 - 126) << 53)):
        total = sum_to_odd(product, widen(c))
    return total.astype(np.float32)


def round_double(nearest: Array, error: Array, mode: str) -> Array:
    """Turns a double that was rounded to nearest, losing `error`, into one rounded in the given mode."""
    if mode == "rn":
        return nearest
    downward = nearest > 0 if mode == "rz" else np.full(nearest.shape, mode == "rm")
    wrong_side = np.where(downward, error < 0, error > 0)
    return np.where(wrong_side, np.nextafter(nearest, np.where(downward, -np.inf, np.inf)), nearest)


def fma_double(a: Array, b: Array, c: Array, mode: str) -> Array:
    """Boldo and Melquiond's emulation where no step can overflow or underflow, and fractions elsewhere."""
    high = a * b
    (a1, a2), (b1, b2) = _split(a), _split(b)
    low = ((a1 * b1 - high) + a1 * b2 + a2 * b1) + a2 * b2
    head, tail = two_sum(c, high)
    result, error = two_sum(head, sum_to_odd(tail, low))
    result = round_double(result, error, mode)
    finite_factors = np.isfinite(a) & np.isfinite(b)
    ordinary = finite_factors & np.isfinite(c) & (a != 0) & (b != 0)
    plain = -(-high - c) if mode == "rm" else high + c
    result = np.where(ordinary & (result != 0), result, np.where(finite_factors & np.isinf(c), c, plain))
    extreme = (np.abs(np.frexp(a)[1]) > 400) | (np.abs(np.frexp(b)[1]) > 400) | (np.abs(np.frexp(c)[1]) > 800)
    for lane in np.flatnonzero(ordinary & extreme):
        result[lane] = _round_fraction(Fraction(a[lane]) * Fraction(b[lane]) + Fraction(c[lane]), mode)
    return result


def divide_double(a: Array, b: Array, mode: str) -> Array:
    result = a / b
    if mode != "rn":
        for lane in np.flatnonzero(np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)):
            result[lane] = _round_fraction(Fraction(a[lane]) / Fraction(b[lane]), mode)
    return result


def sqrt_double(a: Array, mode: str) -> Array:
    root = np.sqrt(a)
    error = np.zeros_like(root)
    if mode != "rn":
        for lane in np.flatnonzero(np.isfinite(root)):
            error[lane] = _sign(Fraction(a[lane]) - Fraction(root[lane]) ** 2)
    return round_double(root, error, mode)


def _split(x: Array) -> tuple[Array, Array]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _sign(x: Fraction) -> int:
    return (x > 0) - (x < 0)


def _round_fraction(exact: Fraction, mode: str) -> float:
    if exact == 0:
        return -0.0 if mode == "rm" else 0.0
    try:
        nearest = float(exact)
        error = _sign(exact - Fraction(nearest))
    except OverflowError:
        nearest, error = math.inf * _sign(exact), -_sign(exact)
    if mode == "rz":
        mode = "rm" if exact > 0 else "rp"
    return float(round_double(np.array(nearest), np.array(error), mode))
