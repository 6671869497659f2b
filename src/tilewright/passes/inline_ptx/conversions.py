"""PTX's types, and `cvt` between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.numbers import FLOAT_FORMATS
from tilewright.ir.types import BF16, F8E4M3, F8E5M2, F16, F32, F64, I1, U8, U16, U32, Type, integer_range, integer_type
from tilewright.ir.values import Value
from tilewright.passes.inline_ptx.registers import Refusal, Registers

# Each name's element, and how many of them one register holds. Those without a type of ours are plain bits.
TYPES: dict[str, tuple[Type, int]] = {
    **{f"{letter}{bits}": (integer_type(bits, letter == "s"), 1) for letter in "bus" for bits in (8, 16, 32, 64)},
    **{"pred": (I1, 1), "f16": (F16, 1), "bf16": (BF16, 1), "f32": (F32, 1), "f64": (F64, 1), "tf32": (U32, 1)},
    **{"f16x2": (F16, 2), "bf16x2": (BF16, 2), "f32x2": (F32, 2), "e4m3x2": (F8E4M3, 2), "e5m2x2": (F8E5M2, 2)},
    **{"e2m1x2": (U8, 2), "ue8m0x2": (U8, 2)},
}
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
# The midpoints between the magnitudes of e2m1: 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
_E2M1_MIDPOINTS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)

Modifiers = Callable[..., str | None]  # takes the one of several modifiers that the instruction has


def flushed(make: Builder, x: Value) -> Value:
    """With subnormals as zeros of their sign."""
    if not x.type.is_float or x.type.bits == 8:
        return x
    is_tiny = make.lt(make.unary(ops.ABS, x), 2.0 ** FLOAT_FORMATS[x.type.element].min_exponent)
    return make.select(is_tiny, make.mul(x, 0.0), x)


def saturated(make: Builder, x: Value, how: str | None) -> Value:
    if how == "relu":
        return make.max(x, 0.0, propagate_nan=True)
    return make.min(make.max(x, 0.0), 1.0) if how else x


def convert(registers: Registers, to: str, source: str, operands: Sequence[str], has: Modifiers) -> Value:
    """Two operands fill a pair: the first gives its upper half."""
    make, (element, count), wanted = registers.builder, TYPES[source], TYPES[to][1]
    if count * len(operands) != wanted:
        raise Refusal(f"it takes {max(wanted // count, 1) + 1} operands")
    if source == "e2m1x2":
        byte = registers.read(operands[0], U8)
        lanes = [_from_e2m1(make, make.shr(byte, shift)) for shift in (0, 4)]
    else:
        lanes = [lane for operand in reversed(operands) for lane in registers.read_lanes(operand, element, count)]
    if source == "ue8m0x2":
        lanes = [_from_exponent(make, lane) for lane in lanes]
    rounding, limit, is_finite = has("rn", "rz", "rna", "rp", *_TO_WHOLE), has("sat", "relu"), bool(has("satfinite"))
    if has("ftz"):
        lanes = [flushed(make, lane) for lane in lanes]
    lanes = [_converted(make, lane, to, rounding, limit, is_finite) for lane in lanes]
    return make.or_(lanes[0], make.shl(lanes[1], 4)) if to == "e2m1x2" else registers.packed(lanes)


def _converted(make: Builder, x: Value, to: str, rounding: str | None, limit: str | None, is_finite: bool) -> Value:
    element = TYPES[to][0]
    if x.type.is_integer:
        if element.is_float and rounding == "rn":
            return saturated(make, make.cast(x, element), limit)
        if rounding or element.is_float:
            raise Refusal("this rounding is not supported")
        (least, greatest), (own_least, own_greatest) = integer_range(element), integer_range(x.type)
        x = make.min(make.max(x, max(least, own_least)), min(greatest, own_greatest)) if limit else x
        return make.cast(x, element)
    x = make.cast(x, F64 if x.type.element is F64 else F32)
    if rounding in _TO_WHOLE:
        x = make.math(_TO_WHOLE[rounding], x)
        return make.cast(saturated(make, x, limit) if element.is_float else x, element)
    x = saturated(make, x, limit)
    if to in ("tf32", "ue8m0x2", "e2m1x2"):
        return _to_bits(make, make.cast(x, F32), to, rounding, is_finite)
    if rounding in ("rna", "rp") or not element.is_float:
        raise Refusal("this rounding is not supported")
    if is_finite:
        largest = FLOAT_FORMATS[element].largest
        x = make.min(make.max(x, -largest, propagate_nan=True), largest, propagate_nan=True)
    return make.cast(x, element, **({"rounding": "rtz"} if rounding == "rz" and element.bits < x.type.bits else {}))


def _to_bits(make: Builder, x: Value, to: str, rounding: str | None, is_finite: bool) -> Value:
    bits, is_nan, size = make.bitcast(x, U32), make.ne(x, x), make.unary(ops.ABS, x)
    if to == "tf32" and rounding in ("rna", "rn", "rz") and not is_finite:
        odd = make.and_(make.shr(bits, 13), 1)
        nudged = make.add(bits, {"rna": 0x1000, "rn": make.add(odd, 0xFFF), "rz": 0}[rounding])
        return make.select(is_nan, 0x7FFFE000, make.and_(nudged, 0xFFFFE000))
    if to == "ue8m0x2" and rounding in ("rz", "rp"):
        exponent = make.shr(make.add(make.bitcast(size, U32), 0x7FFFFF if rounding == "rp" else 0), 23)
        exponent = make.select(make.le(size, 2.0**-127), 0, make.min(exponent, 254 if is_finite else 255))
        return make.cast(make.select(is_nan, 255, exponent), U8)
    if to == "e2m1x2" and rounding == "rn":
        code = make.shl(make.shr(bits, 31), 3)
        for below, midpoint in enumerate(_E2M1_MIDPOINTS):  # a tie goes to the even code
            code = make.add(code, make.cast((make.ge if below % 2 else make.gt)(size, midpoint), U32))
        return make.cast(make.select(is_nan, 7, code), U8)
    raise Refusal("this rounding is not supported")


def _from_e2m1(make: Builder, code: Value) -> Value:
    """In the low exponent bits of a half, the four bits give the value over 2 ** 14."""
    code = make.cast(code, U16)
    half = make.bitcast(make.or_(make.shl(make.and_(code, 8), 12), make.shl(make.and_(code, 7), 9)), F16)
    return make.mul(half, 2.0**14)


def _from_exponent(make: Builder, exponent: Value) -> Value:
    power = make.bitcast(make.shl(make.cast(exponent, U32), 23), F32)
    return make.select(make.eq(exponent, 255), float("nan"), make.select(make.eq(exponent, 0), 2.0**-127, power))
