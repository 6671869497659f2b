"""The functions of CUDA's libdevice, on every target. The `fast_` ones are as exact as the others."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

from tilewright.errors import CompilationError
from tilewright.ir import ops
from tilewright.ir.kinds import OpKind
from tilewright.ir.rules import MATH_FUNCTIONS
from tilewright.language.arithmetic import abs, apply, clamp, compute, divide, floats, fma, maximum, minimum, where
from tilewright.language.context import builder
from tilewright.language.dtypes import dtype, float32, float64, get_int_dtype, int32, int64, uint32, uint64
from tilewright.language.extra import rounding, special
from tilewright.language.tensors import cast, convert, describe, promote, tensor, to_tensor


def _integer(x: Any) -> Any:
    x = to_tensor(x)
    if not x.dtype.is_int():
        raise CompilationError(f"an integer is needed here, not {describe(x)}")
    return x


def _unsigned(x: Any) -> Any:
    return convert(x, get_int_dtype(_integer(x).dtype.int_bitwidth, False))


def _count_bits(kind: OpKind, x: Any) -> Any:
    return convert(tensor(builder().unary(kind, _integer(x).handle)), int32)


def _reinterpret(source: dtype, to: dtype, x: Any) -> Any:
    return cast(convert(x, source), to, bitcast=True)


def _reverse_bits(x: Any) -> Any:
    bits = _unsigned(x)
    width = bits.dtype.int_bitwidth
    for shift in (1 << step for step in range(width.bit_length() - 1)):
        mask = ((1 << width) - 1) // ((1 << shift) + 1)
        bits = (bits & mask) << shift | (bits >> shift) & mask
    return convert(bits, to_tensor(x).dtype)


def _byte_perm(x: Any, y: Any, selector: Any) -> Any:
    both, selector = _joined(y, x), convert(selector, uint32)
    picked = [(both >> 8 * (selector >> 4 * place & 7) & 0xFF) << 8 * place for place in range(4)]
    return convert(sum(picked), int32)


def _joined(high: Any, low: Any) -> Any:
    return convert(high, uint64) << 32 | convert(convert(low, uint32), uint64)


def _low_24_bits(x: Any) -> Any:
    return _integer(x) << 8 >> 8


def _is_finite(x: Any) -> Any:
    (x,) = floats(x)
    return abs(convert(x, float32) if x.dtype.is_fp8() else x) < math.inf


def _is_nan(x: Any) -> Any:
    return to_tensor(x) != x


def _scale(x: Any, exponent: Any) -> Any:
    """In three steps, since one power of two may not be representable. Only the last can round."""
    (x,) = floats(x)
    type, most, bias, shift = (float64, 1000, 1023, 52) if x.dtype == float64 else (float32, 100, 127, 23)
    exponent = convert(clamp(_integer(exponent), -3000, 3000), int32)
    last = clamp(exponent, -most, most)
    middle = clamp(exponent - last, -most, most)
    scaled, bits = convert(x, type), get_int_dtype(type.primitive_bitwidth, True)
    for step in (clamp(exponent - last - middle, -most, most), middle, last):
        scaled *= cast(convert(step + bias, bits) << shift, type, bitcast=True)
    return convert(scaled, x.dtype)


def _length(*sides: Any) -> Any:
    return reduce(partial(apply, "hypot"), sides)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, name) for name in MATH_FUNCTIONS if name != "precise_sqrt"},
    **{f"fast_{name}f": partial(apply, name) for name in ("sin", "cos", "tan", "tanh", "exp", "exp10", "pow")},
    **{f"fast_{name}f": partial(apply, name) for name in ("log", "log2", "log10")},
    **{name: getattr(special, name) for name in ("erfinv", "erfcinv", "erfcx", "normcdf", "normcdfinv")},
    **{name: getattr(special, name) for name in ("sinpi", "cospi", "cyl_bessel_i0", "cyl_bessel_i1")},
    **rounding.functions(),
    **dict.fromkeys(("finitef", "isfinited", "isfinite"), _is_finite),
    **dict.fromkeys(("ldexp", "scalbn"), _scale),
    **dict.fromkeys(("norm3d", "norm4d"), special.in_double(_length)),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), special.in_double(lambda *sides: 1 / _length(*sides))),
    "abs": abs,
    "min": minimum,
    "max": maximum,
    "fma": fma,
    "sqrt": rounding.sqrt_rn,
    "fast_dividef": divide,
    "nearbyint": partial(apply, "rint"),
    "llrint": lambda x: convert(apply("rint", x), int64),
    "llround": lambda x: convert(apply("round", x), int64),
    "ilogb": lambda x: where(_is_nan(x), -(2**31), convert(apply("logb", x), int32)),
    "fmod": lambda x, y: compute(ops.REM, *floats(x, y)),
    "fdim": lambda x, y: where(to_tensor(x) <= y, 0.0, to_tensor(x) - y),
    "saturatef": lambda x: clamp(x, 0.0, 1.0),
    "rcbrt": special.in_double(lambda x: 1 / apply("cbrt", x)),
    "rsqrt_rn": special.in_double(lambda x: 1 / rounding.sqrt_rn(x), is_exact=True),
    "rcp64h": lambda x: 1 / convert(x, float64),
    "isnan": _is_nan,
    "isinf": lambda x: ~(_is_finite(x) | _is_nan(x)),
    "signbit": lambda x: convert(rounding.bits_of(*floats(x)) < 0, int32),
    "clz": partial(_count_bits, ops.CLZ),
    "popc": partial(_count_bits, ops.POPCOUNT),
    "ffs": lambda x: where(x == 0, 0, _count_bits(ops.CTZ, x) + 1),
    "brev": _reverse_bits,
    "byte_perm": _byte_perm,
    "mulhi": lambda x, y: compute(ops.MULHI, *promote(_integer(x), _integer(y))),
    "mul24": lambda x, y: _low_24_bits(x) * _low_24_bits(y),
    "sad": lambda x, y, z: convert(maximum(x, y) - minimum(x, y) + z, to_tensor(x).dtype),
    "hadd": lambda x, y: (_integer(x) & y) + ((x ^ y) >> 1),
    "rhadd": lambda x, y: (_integer(x) | y) - ((x ^ y) >> 1),
    "int_as_float": partial(_reinterpret, int32, float32),
    "uint_as_float": partial(_reinterpret, uint32, float32),
    **dict.fromkeys(("float_as_int", "float_as_uint"), partial(_reinterpret, float32, int32)),  # signed, as in Triton
    "longlong_as_double": partial(_reinterpret, int64, float64),
    "double_as_longlong": partial(_reinterpret, float64, int64),
    "double2hiint": lambda x: convert(_reinterpret(float64, int64, x) >> 32, int32),
    "double2loint": lambda x: convert(_reinterpret(float64, int64, x), int32),
    "hiloint2double": lambda high, low: cast(_joined(high, low), float64, bitcast=True),
}
__all__ = sorted(_FUNCTIONS)


@cache
def _named(name: str) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        return _FUNCTIONS[name](*operands)

    function.__name__ = function.__qualname__ = name
    return function


def __getattr__(name: str) -> Callable[..., tensor]:
    if name not in _FUNCTIONS:
        raise AttributeError(f"libdevice has no function {name!r}")
    return _named(name)


def __dir__() -> list[str]:
    return __all__
