"""Arithmetic and conversions with a stated rounding: "rn" to nearest, "rz" toward zero, "rd" down and "ru" up.

The result is rounded to nearest, and then moved by one step if it lies on the wrong side of the exact one.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tilewright.errors import CompilationError
from tilewright.language.arithmetic import where
from tilewright.language.dtypes import dtype, float32, float64, get_int_dtype, int32, int64, uint32, uint64
from tilewright.language.math import apply, div_rn, floats, fma, sqrt_rn
from tilewright.language.tensors import cast, convert

_TO_WHOLE = {"rn": "rint", "rz": "trunc", "rd": "floor", "ru": "ceil"}
_FLOATS = {"float": float32, "double": float64}
_INTEGERS = {"int": int32, "uint": uint32, "ll": int64, "ull": uint64}


def _corrected(nearest: Any, is_low: Any, is_high: Any, mode: str) -> Any:
    bits = cast(nearest, get_int_dtype(nearest.dtype.primitive_bitwidth, True), bitcast=True)
    is_negative = bits < 0
    is_short, is_long = where(is_negative, is_high, is_low), where(is_negative, is_low, is_high)
    outward = {"rz": False, "rd": is_negative, "ru": ~is_negative}[mode]
    step = where(outward, convert(is_short, int32), -convert(is_long, int32))
    return cast(bits + step, nearest.dtype, bitcast=True)


def _narrowed(wide: Any, error: Any, mode: str) -> Any:
    """The fp32 for `wide + error`, where the error is too small to show in an fp64."""
    nearest = convert(wide, float32)
    back = convert(nearest, float64)
    is_equal = back == wide
    return _corrected(nearest, (back < wide) | is_equal & (error > 0), (back > wide) | is_equal & (error < 0), mode)


def _directed_fma(x: Any, y: Any, z: Any, mode: str) -> Any:
    product = x * y  # exact, since the factors are fp32
    total = product + z
    share = total - product
    result = _narrowed(total, (product - (total - share)) + (z - share), mode)
    return where(total == 0, convert(-(-product - z), float32), result) if mode == "rd" else result


# The operands in nearest-even arithmetic. `fma` keeps a product and a sum from being fused with their neighbours.
_NEAREST: dict[str, Callable[..., Any]] = {
    "add": lambda x, y: fma(x, 1.0, y),
    "sub": lambda x, y: fma(y, -1.0, x),
    "mul": lambda x, y: fma(x, y, -0.0),
    "fma": fma,
    "div": div_rn,
    "rcp": lambda x: div_rn(1.0, x),
    "sqrt": sqrt_rn,
}


def _arithmetic(name: str, mode: str, *operands: Any) -> Any:
    values = floats(*operands)
    if mode == "rn":
        return _NEAREST[name](*values)
    if values[0].dtype != float32:
        raise CompilationError(f"{name}_{mode} is available only for fp32, not for {values[0].dtype}")
    wide = [convert(value, float64) for value in values]
    if name in ("add", "sub", "fma"):
        return _directed_fma(*(wide if name == "fma" else (wide[1], 1.0 if name == "add" else -1.0, wide[0])), mode)  # type: ignore[call-arg]
    # A quotient or a root of fp32 numbers is either an fp32 itself or too far from one to round to it in fp64.
    return _narrowed(_NEAREST[name](*wide), convert(0, float64), mode)


def _to_integer(source: dtype, to: dtype, mode: str, x: Any) -> Any:
    return convert(apply(_TO_WHOLE[mode], convert(x, source)), to)


def _to_float(source: dtype, to: dtype, mode: str, x: Any) -> Any:
    x = convert(x, source)
    nearest = convert(x, to)
    if mode == "rn":
        return nearest
    back = convert(nearest, source)
    is_past_range = source.is_int() and nearest >= float(2 ** (source.int_bitwidth - source.is_int_signed()))
    return _corrected(nearest, back < x, (back > x) | is_past_range, mode)


def functions() -> dict[str, Callable[..., Any]]:
    """Each of them under its name in libdevice, such as `add_rz` or `float2int_rn`."""
    table: dict[str, Callable[..., Any]] = {}
    for mode in _TO_WHOLE:
        table |= {f"{name}_{mode}": partial(_arithmetic, name, mode) for name in _NEAREST}
        table[f"double2float_{mode}"] = partial(_to_float, float64, float32, mode)
        for float_name, real in _FLOATS.items():
            for integer_name, integer in _INTEGERS.items():
                table[f"{float_name}2{integer_name}_{mode}"] = partial(_to_integer, real, integer, mode)
                table[f"{integer_name}2{float_name}_{mode}"] = partial(_to_float, integer, real, mode)
    return table
