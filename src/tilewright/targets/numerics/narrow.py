"""Rewrites what a target cannot do with f16, bf16 and fp8, and casts that round toward zero.

Afterwards such values are only moved, selected, loaded, stored and bitcast. Computing in f32 and rounding again gives
the same result as rounding once, because f32 has more than twice their precision.

    %c = add %a, %b : bf16    becomes    %s = add (%a << 16), (%b << 16) : f32;  %c = (%s + rounding) >> 16
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Operation
from tilewright.ir.kinds import KINDS, OpKind
from tilewright.ir.numbers import FLOAT_FORMATS
from tilewright.ir.types import BF16, F16, F32, F64, U16, Type
from tilewright.ir.values import Constant, Value
from tilewright.targets.numerics.encodings import decode, decode_through_half, encode, sticky_sum, truncate
from tilewright.targets.numerics.lanes import Lanes


class Native(NamedTuple):
    """What a target does by itself, by element type. Such operations are left alone, and the expansions use them."""

    casts: Container[tuple[Type, Type]] = ()  # source and result; exact, or to nearest
    casts_toward_zero: Container[tuple[Type, Type]] = ()
    arithmetic: Container[tuple[OpKind, Type]] = ()
    has_double: bool = True  # without, a bf16 `fma` is inexact where its product alone leaves the range of f32


NOTHING = Native()
HALF_CONVERSIONS = Native(casts=((F16, F32), (F32, F16)))  # x86 with F16C, and Arm

_THROUGH_SINGLE = (ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.REM, ops.MIN, ops.MAX, *ops.COMPARISONS)


def expand_narrow_floats(function: Function, native: Native = NOTHING) -> None:
    for op in function.ops(ops.CAST, ops.NEG, ops.ABS, ops.FMA, *_THROUGH_SINGLE):
        if _needs_expanding(op, native):
            builder = Builder.before(op)
            op.replace_with(_expand(op, [Lanes(builder, operand) for operand in op.operands], native).value)


def expand_narrow_atomics(function: Function) -> None:
    """Atomic arithmetic on one narrow float becomes a loop around `cas`. Run this before `expand_narrow_floats`."""
    for op in reversed(list(function.ops(ops.ATOMIC))):  # so that each split of a block moves few operations
        if _is_narrow(op.result.type) and op.attrs["op"] != "xchg":
            op.replace_with(_update_until_undisturbed(op))


def _update_until_undisturbed(op: Operation) -> Value:
    b, (pointer, value, mask) = Builder.before(op), op.operands
    kind, ordering = KINDS[op.attrs["op"]], {"sem": op.attrs["sem"], "scope": op.attrs["scope"]}

    def attempt(guess: Value, _: Value) -> tuple[Value, Value]:
        found = b.value(ops.CAS, (pointer, guess, b.binary(kind, guess, value), mask), value.type, **ordering)
        return found, b.ne(*(Lanes(b, number).bits.value for number in (found, guess)))

    return b.loop_while((b.load(pointer, mask, volatile=True), mask), lambda _, again: again, attempt)[0]


def _is_narrow(type: Type) -> bool:
    return type.is_float and type.bits < 32


def _rounds_toward_zero(op: Operation) -> bool:
    return op.result.type.is_float and op.attrs.get("rounding") == "rtz"


def _needs_expanding(op: Operation, native: Native) -> bool:
    source, result = op.operands[0].type.element, op.result.type.element
    if op.kind is not ops.CAST:
        return _is_narrow(source) and (op.kind, source) not in native.arithmetic
    if _rounds_toward_zero(op):
        return (source, result) not in native.casts_toward_zero
    return (_is_narrow(source) or _is_narrow(result)) and (source, result) not in native.casts


def _expand(op: Operation, operands: list[Lanes], native: Native) -> Lanes:
    first, result = operands[0], op.result.type.element
    if op.kind is ops.CAST:
        return _convert(first, result, native, _rounds_toward_zero(op))
    if op.kind in (ops.NEG, ops.ABS):
        return (first.bits ^ 0x8000 if op.kind is ops.NEG else first.bits & 0x7FFF).bitcast(result)
    if op.kind is ops.FMA:
        a, b, c = (
            _convert(operand, F64 if result is BF16 and native.has_double else F32, native) for operand in operands
        )
        return _convert(sticky_sum(a * b, c), result, native)  # the product is exact
    left, right = (_widen(operand, native).value for operand in operands)
    wide = first.holding(first.builder.binary(op.kind, left, right, **op.attrs))
    return wide if op.kind in ops.COMPARISONS else _convert(wide, result, native)


def _convert(x: Lanes, to: Type, native: Native, toward_zero: bool = False) -> Lanes:
    if x.element is to:
        return x
    if to is BF16 and x.element.bits <= 8 and (F32, to) not in native.casts:  # exact, so there is nothing to round
        return (_convert(x, F32, native).bits >> 16).cast(U16).bitcast(to)
    if _is_narrow(x.element):
        x = _widen(x, native)
    if not _is_narrow(to):
        return truncate(x, to, sticky=False) if toward_zero and not _fits(x.element, to) else x.cast(to)
    # An integer that f32 would round is past the range of every narrow float but bf16.
    is_safe = _fits(x.element, F32) or (x.element.is_integer and to is not BF16)
    single = x.cast(F32) if is_safe else truncate(x, F32, sticky=True)
    if toward_zero and (F32, to) in native.casts_toward_zero:
        return single.cast(to, rounding="rtz")
    return single.cast(to) if not toward_zero and (F32, to) in native.casts else encode(single, to, toward_zero)


def _fits(source: Type, to: Type) -> bool:
    return source.bits <= (to.bits if source.is_float else FLOAT_FORMATS[to].mantissa_bits)


def _widen(x: Lanes, native: Native) -> Lanes:
    if isinstance(x.value, Constant):
        return x.constant(F32, x.value.value)
    if (x.element, F32) in native.casts:
        return x.cast(F32)
    if x.element.bits == 8 and (x.element, F16) in native.casts:
        return _widen(x.cast(F16), native)
    return decode_through_half(x) if x.element.bits == 8 and (F16, F32) in native.casts else decode(x)
