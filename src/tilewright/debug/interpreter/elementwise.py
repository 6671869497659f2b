"""Elementwise operations. None of them reads its shape from the IR, so they also apply scalar code to whole arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.debug.interpreter.functions import extern, math_function
from tilewright.debug.interpreter.numbers import Array, convert, dtype_of, fused_multiply_add, unsigned
from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import Type, VectorType

Handler = Callable[..., Any]


def _arithmetic(on_integers: Handler, on_floats: Handler | None = None) -> Handler:
    """Booleans compute as bytes and keep the lowest bit; 16-bit floats compute in f32, which rounds no differently."""

    def compute(op: Operation, *operands: Array) -> Array:
        type = op.results[0].type
        function = on_floats if on_floats and type.is_float else on_integers
        if type.bits == 1:
            return function(*(operand.astype(np.uint8) for operand in operands)) & 1 != 0
        if type.is_float and type.bits == 16:
            return function(*(operand.astype(np.float32) for operand in operands)).astype(dtype_of(type))
        return function(*operands)

    return compute


def _comparison(function: Handler) -> Handler:
    return lambda op, a, b: function(a, b)


def _remainder(a: Array, b: Array) -> Array:
    return np.fmod(a, _divisor(b))


def _divide(a: Array, b: Array) -> Array:
    return np.floor_divide(np.subtract(a, _remainder(a, b)), _divisor(b))


def _divisor(b: Array) -> Array:
    return np.where(b == 0, np.ones_like(b), b)


def extremum(least: bool, a: Array, b: Array, propagate_nan: bool = False) -> Array:
    takes_b = (b < a if least else b > a) | (b != b if propagate_nan else a != a)
    return np.where(takes_b, b, a)


def _shift_left(a: Array, count: Array) -> Array:
    bits = 8 * a.itemsize
    return np.where(unsigned(count) < bits, np.left_shift(a, count & (bits - 1)), np.zeros_like(a))


def _shift_right(a: Array, count: Array) -> Array:
    bits = 8 * a.itemsize
    return np.where(unsigned(count) < bits, a >> (count & (bits - 1)), a >> (bits - 1) >> 1)


def _by_python_integers(function: Callable[..., int]) -> Handler:
    """`function` takes the width, then the operands."""

    def compute(op: Operation, *operands: Array) -> Array:
        type = op.results[0].type
        exact = np.frompyfunc(function, 1 + len(operands), 1)(type.bits, *(x.astype(object) for x in operands))
        return np.asarray(exact, dtype_of(type))

    return compute


def _multiply_high(op: Operation, a: Array, b: Array) -> Array:
    type = op.results[0].type
    if type.bits == 64:
        return _by_python_integers(lambda bits, x, y: x * y >> bits)(op, a, b)
    wide = np.int64 if type.is_signed else np.uint64
    return (a.astype(wide) * b.astype(wide) >> wide(type.bits)).astype(a.dtype)


def _cast(op: Operation, operand: Array) -> Array:
    return convert(operand, op.all_operands[0].type, op.results[0].type, op.attrs.get("rounding") == "rtz")


def _bitcast(op: Operation, operand: Array) -> Array:
    source, result = op.all_operands[0].type, op.results[0].type
    if isinstance(source, VectorType) or isinstance(result, VectorType):
        return _regroup_bits(operand, source, result)
    return operand.view(dtype_of(result))


def _regroup_bits(operand: Array, source: Type, result: Type) -> Array:
    lanes = np.ascontiguousarray(operand)
    raw = np.packbits(lanes, bitorder="little") if source.bits == 1 else lanes.view(np.uint8)
    if result.bits == 1:
        raw = np.unpackbits(raw, count=result.size, bitorder="little")
    return raw.view(dtype_of(result)).reshape(result.shape)


def _add_to_pointer(op: Operation, pointer: Array, offset: Array) -> Array:
    pointee = op.results[0].type.pointee
    return np.add(pointer, np.multiply(offset.astype(np.uint64), np.uint64(pointee.element_bytes)))


HANDLERS: dict[OpKind, Handler] = {
    ops.ADD: _arithmetic(np.add),
    ops.SUB: _arithmetic(np.subtract),
    ops.MUL: _arithmetic(np.multiply),
    ops.DIV: _arithmetic(_divide, np.divide),
    ops.REM: _arithmetic(_remainder, np.fmod),
    ops.MIN: lambda op, a, b: extremum(True, a, b, op.attrs.get("propagate_nan", False)),
    ops.MAX: lambda op, a, b: extremum(False, a, b, op.attrs.get("propagate_nan", False)),
    ops.NEG: _arithmetic(np.negative),
    ops.ABS: _arithmetic(np.abs),
    ops.FMA: lambda op, a, b, c: fused_multiply_add(a, b, c, op.results[0].type),
    ops.MATH: math_function,
    ops.EXTERN: extern,
    ops.AND: _arithmetic(np.bitwise_and),
    ops.OR: _arithmetic(np.bitwise_or),
    ops.XOR: _arithmetic(np.bitwise_xor),
    ops.SHL: _arithmetic(_shift_left),
    ops.SHR: _arithmetic(_shift_right),
    ops.MULHI: _multiply_high,
    ops.POPCOUNT: _by_python_integers(lambda bits, x: (x % (1 << bits)).bit_count()),
    ops.CLZ: _by_python_integers(lambda bits, x: bits - (x % (1 << bits)).bit_length()),
    ops.CTZ: _by_python_integers(lambda bits, x: (x & -x).bit_length() - 1 if x else bits),
    ops.EQ: _comparison(np.equal),
    ops.NE: _comparison(np.not_equal),
    ops.LT: _comparison(np.less),
    ops.LE: _comparison(np.less_equal),
    ops.GT: _comparison(np.greater),
    ops.GE: _comparison(np.greater_equal),
    ops.SELECT: lambda op, condition, chosen, other: np.where(condition, chosen, other),
    ops.CAST: _cast,
    ops.BITCAST: _bitcast,
    ops.ADDPTR: _add_to_pointer,
    ops.HINT: lambda op, operand: operand,
}
