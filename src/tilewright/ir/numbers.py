"""The numbers that each scalar type holds, in plain Python."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilewright.ir.types import BF16, F8E4M3, F8E5M2, F16, F32, F64, Type


class FloatFormat(NamedTuple):
    mantissa_bits: int
    min_exponent: int
    largest: float
    saturates: bool = False


FLOAT_FORMATS: dict[Type, FloatFormat] = {
    F8E4M3: FloatFormat(3, -6, 448.0, saturates=True),
    F8E5M2: FloatFormat(2, -14, 57344.0, saturates=True),
    F16: FloatFormat(10, -14, 65504.0),
    BF16: FloatFormat(7, -126, math.ldexp(255, 120)),
    F32: FloatFormat(23, -126, math.ldexp(2**24 - 1, 104)),
    F64: FloatFormat(52, -1022, math.ldexp(2**53 - 1, 971)),
}


def round_float(value: float, to: Type) -> float:
    """The nearest number of a float type, ties to even. Overflow gives infinity; the fp8 types saturate."""
    if to is F64 or value == 0 or math.isnan(value):
        return value
    form = FLOAT_FORMATS[to]
    magnitude = abs(value)
    if magnitude < 2 * form.largest:
        spacing = math.ldexp(1, max(math.frexp(magnitude)[1] - 1, form.min_exponent) - form.mantissa_bits)
        magnitude = round(magnitude / spacing) * spacing
    if magnitude > form.largest:
        magnitude = form.largest if form.saturates else math.inf
    return math.copysign(magnitude, value)
