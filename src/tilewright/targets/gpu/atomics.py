"""Rewrites the atomics that the hardware lacks into those that it has.

Floats of one sign are ordered as their bits are, so a float `max` or `min` is an integer one, chosen by the sign. Any
other update is a loop around `cas`, and too narrow a `cas` is a loop around that of the word which holds it.

    %old = atomic %p, %v {op = "add"} : i16      ^again(%seen): %old = cas %p, %seen, (add %seen, %v)
                                            ->                  branch (eq %old, %seen), ^done, ^again(%old)
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Operation
from tilewright.ir.kinds import KINDS
from tilewright.ir.types import I1, U8, U32, U64, Type, integer_type
from tilewright.ir.values import Constant, Value


def expand_atomics(function: Function, is_native: Callable[[Operation], bool], least_swap_bits: int) -> None:
    for op in function.ops(ops.ATOMIC, ops.CAS):
        type, name = op.result.type, op.attrs.get("op", "cas")
        if type.is_float and type.bits >= 32 and name in ("min", "max"):
            op.replace_with(_by_sign(Builder.before(op), op))
        elif not is_native(op):
            op.replace_with(_by_loop(Builder.before(op), op, least_swap_bits))


def _ordering(op: Operation) -> dict[str, Any]:
    return {"sem": op.attrs["sem"], "scope": op.attrs["scope"]}


def _by_sign(b: Builder, op: Operation) -> Value:
    pointer, value, mask = op.operands
    name, opposite, neutral = ("max", "min", -math.inf) if op.attrs["op"] == "max" else ("min", "max", math.inf)
    signed, unsigned = integer_type(value.type.bits), integer_type(value.type.bits, signed=False)
    value = b.select(b.ne(value, value), neutral, value)
    is_negative = b.lt(b.bitcast(value, signed), 0)

    def update(name: str, type: Type, where: Value) -> Value:
        operands = b.pointing_at(pointer, type), b.bitcast(value, type), b.and_(mask, where)
        return b.bitcast(b.value(ops.ATOMIC, operands, type, op=name, **_ordering(op)), value.type)

    return b.select(is_negative, update(opposite, unsigned, is_negative), update(name, signed, b.not_(is_negative)))


def _by_loop(b: Builder, op: Operation, least_swap_bits: int) -> Value:
    pointer, type = op.operands[0], op.result.type
    bits = integer_type(type.bits * type.size, signed=False)

    def updated(old: Value) -> Value:
        if op.kind is ops.CAS:
            expected, value = (b.bitcast(operand, bits) for operand in op.operands[1:3])
            return b.select(b.eq(old, expected), value, old)
        new = op.operands[1]
        if op.attrs["op"] != "xchg":
            new = b.binary(KINDS[op.attrs["op"]], b.value(ops.BITCAST, [old], type), new)
        return b.value(ops.BITCAST, [new], bits)

    if bits.bits >= least_swap_bits:
        return b.value(ops.BITCAST, [_swap_until_unchanged(b, op, b.pointing_at(pointer, bits), updated)], type)
    byte = b.and_(b.cast(b.cast(pointer, U64), U32), 3)
    word = b.pointing_at(b.addptr(b.pointing_at(pointer, U8), b.sub(0, b.bitcast(byte, integer_type(32)))), U32)
    shift = b.mul(byte, 8)

    def updated_word(old: Value) -> Value:
        part = b.cast(b.shr(old, shift), bits)
        return b.xor(old, b.shl(b.cast(b.xor(part, updated(part)), U32), shift))

    return b.bitcast(b.cast(b.shr(_swap_until_unchanged(b, op, word, updated_word), shift), bits), type)


def _swap_until_unchanged(b: Builder, op: Operation, pointer: Value, updated: Callable[[Value], Value]) -> Value:
    """The first iteration guesses zero, and so serves as the load.

    The mask is the loop's first test. A branch around the loop would be a second level of divergence, after which ptxas
    12.8 to 13.2 can fail to bring the threads together.
    """
    type = pointer.type.pointee

    def attempt(guess: Value, _: Value) -> list[Value]:
        found = b.value(ops.CAS, (pointer, guess, updated(guess), Constant(I1, 1)), type, **_ordering(op))
        return [found, b.ne(found, guess)]

    return b.loop_while([Constant(type, 0), op.operands[-1]], lambda _, failed: failed, attempt)[0]
