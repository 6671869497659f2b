"""IR values as NumPy arrays, and the conversions that NumPy would round twice or leave undefined."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from tilewright.ir.numbers import FLOAT_FORMATS
from tilewright.ir.types import BF16, F8E4M3, F8E5M2, F16, F32, F64, I1, SCALAR_TYPES, Type, integer_range
from tilewright.ir.values import Constant

Array = np.ndarray[Any, Any]

_DTYPES: dict[Type, np.dtype[Any]] = {
    I1: np.dtype(np.bool_),
    F8E4M3: np.dtype(ml_dtypes.float8_e4m3fn),
    F8E5M2: np.dtype(ml_dtypes.float8_e5m2),
    BF16: np.dtype(ml_dtypes.bfloat16),
} | {
    t: np.dtype(f"{t.name[0]}{t.element_bytes}") for t in SCALAR_TYPES.values() if t.name[1:] in ("8", "16", "32", "64")
}


def dtype_of(type: Type) -> np.dtype[Any]:
    """How the elements of a type are held. A pointer is a host address."""
    return np.dtype(np.uint64) if type.is_pointer else _DTYPES[type.element]


def unsigned(values: Array) -> Array:
    """The same bits as unsigned integers."""
    return values.view(f"u{values.itemsize}")


def constant_array(constant: Constant) -> Array:
    number = 0 if constant.value is None else constant.value
    return np.broadcast_to(np.array(number, dtype_of(constant.type)), constant.type.shape)


def convert(values: Array, source: Type, to: Type, toward_zero: bool = False) -> Array:
    """The `cast` operation."""
    source, to = source.element, to.element
    if to is I1:
        return (values.astype(np.float64) if source.is_float else values) != 0
    if not to.is_float:
        return _saturate(values.astype(np.float64), to) if source.is_float else values.astype(dtype_of(to))
    if source is to:
        return values
    if source.is_float and (to.bits > source.bits or (source is F32 and to in (F16, BF16) and not toward_zero)):
        return values.astype(dtype_of(to)) if to.bits > 16 else values.astype(np.float32).astype(dtype_of(to))
    if source.is_float or source.bits < 64:
        return round_to(values.astype(np.float64), to, toward_zero)
    low = values & values.dtype.type(0xFFFFFFFF)
    return round_sum((values - low).astype(np.float64), low.astype(np.float64), to, toward_zero)


def _saturate(values: Array, to: Type) -> Array:
    least, greatest = integer_range(to)
    too_large = values >= float(greatest + 1)
    inside = np.where(too_large | np.isnan(values), 0.0, np.maximum(values, float(least)))
    return np.where(too_large, np.array(greatest, dtype_of(to)), np.trunc(inside).astype(dtype_of(to)))


def round_to(values: Array, to: Type, toward_zero: bool = False) -> Array:
    """Round f64 values once."""
    to = to.element
    if to is F64 or (to is F32 and not toward_zero):
        return values.astype(dtype_of(to))
    form = FLOAT_FORMATS[to]
    spacing = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, form.min_exponent) - form.mantissa_bits)
    rounded = (np.trunc if toward_zero else np.rint)(values / spacing) * spacing
    limit = form.largest if form.saturates else np.where(np.isfinite(values) & toward_zero, form.largest, np.inf)
    rounded = np.where(np.abs(rounded) > form.largest, np.copysign(limit, values), rounded)
    return rounded.astype(np.float32).astype(dtype_of(to))


def round_sum(a: Array, b: Array, to: Type, toward_zero: bool = False) -> Array:
    """The exact sum of two f64 values, rounded once."""
    total = np.asarray(a + b)
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)
    inexact = np.isfinite(total) & (error != 0)
    if to.element is F64 and not toward_zero:
        return total
    truncated = np.where(inexact & (np.signbit(error) != np.signbit(total)), np.nextafter(total, 0), total)
    if to.element is F64:
        return truncated
    # An odd last bit records that something was lost, which makes a second, coarser rounding right.
    return round_to(np.asarray(unsigned(truncated) | inexact).view(np.float64), to, toward_zero)


def fused_multiply_add(a: Array, b: Array, c: Array, type: Type) -> Array:
    if type.element is F64:
        return np.vectorize(_exact_fma, otypes=[np.float64])(a, b, c)
    return round_sum(a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64), type)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
