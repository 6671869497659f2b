"""LLVM's spelling of strings and numbers."""

from __future__ import annotations

import functools
import math
import struct

from tilewright.ir.numbers import FLOAT_FORMATS
from tilewright.ir.types import BF16, F16, Type


@functools.lru_cache(maxsize=256)
def quoted(text: str) -> str:
    """A string literal in which nothing of `text` can be read as syntax."""
    encoded = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in encoded) + '"'


def float_bits(number: float, type: Type) -> int:
    """The encoding of a number that `type` holds exactly."""
    form = FLOAT_FORMATS[type]
    sign = (math.copysign(1, number) < 0) << type.bits - 1
    magnitude_mask = (1 << type.bits - 1) - 1
    if math.isnan(number):
        return sign | magnitude_mask
    if math.isinf(number):
        return sign | magnitude_mask >> form.mantissa_bits << form.mantissa_bits
    exponent = max(math.frexp(number)[1] - 1, form.min_exponent) if number else form.min_exponent
    # The leading bit of a normal number carries into the exponent field, which is what biases it.
    significand = int(math.ldexp(abs(number), form.mantissa_bits - exponent))
    return sign | ((exponent - form.min_exponent << form.mantissa_bits) + significand)


def float_literal(number: float, type: Type) -> str:
    if type in (F16, BF16):
        return f"0x{'H' if type is F16 else 'R'}{float_bits(number, type):04X}"
    return "0x" + struct.pack(">d", number).hex().upper()  # f32 too is written as the f64 of equal value
