"""Calls of the C library, a lane at a time."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.types import F32, F64, I32, integer_type
from tilewright.ir.values import Constant, Value
from tilewright.targets.numerics.lanes import Lanes

# Only some C libraries have these for `float`.
_DOUBLE_ONLY = ("j0", "j1", "y0", "y1")


def call_library(name: str, *operands: Lanes) -> Lanes:
    first = operands[0]
    if name == "exp10":  # not standard C
        return call_library("pow", first.like(10), first)
    if name in _DOUBLE_ONLY and first.element is F32:
        return call_library(name, first.cast(F64)).cast(F32)
    builder, type = first.builder, first.value.type

    def call(scalars: Sequence[Value]) -> Value:
        return builder.value(ops.EXTERN, scalars, type.element, name=name + "f" * (type.element is F32), pure=True)

    def next_lane(lane: Value, results: Value) -> tuple[Value, Value]:
        result = call([builder.extract(operand.value, lane) for operand in operands])
        return builder.add(lane, 1), builder.insert(results, result, lane)

    if not type.shape:
        return first.holding(call([operand.value for operand in operands]))
    start = Constant(I32, 0), first.value
    return first.holding(builder.loop_while(start, lambda lane, _: builder.lt(lane, type.size), next_lane)[1])


def call_library_where(rare: Lanes, name: str, x: Lanes, usual: Lanes) -> Lanes:
    """`usual`, but the library's result in the lanes that are `rare`. Without any, it costs one branch."""
    (result,) = x.builder.choose(
        _any_lane(x.builder, rare.value),
        lambda: [usual.unless(rare, call_library(name, x)).value],
        lambda: [usual.value],
        likely=False,
    )
    return x.holding(result)


def _any_lane(builder: Builder, flags: Value) -> Value:
    if not flags.type.shape:
        return flags
    while (lanes := flags.type.size) > 16:
        low, high = range((lanes + 1) // 2), range(lanes // 2, lanes)
        flags = builder.or_(builder.shuffle(flags, flags, low), builder.shuffle(flags, flags, high))
    width = 8 if lanes <= 8 else 16
    if lanes != width:
        flags = builder.shuffle(flags, flags, [lane % lanes for lane in range(width)])
    return builder.ne(builder.value(ops.BITCAST, (flags,), integer_type(width, signed=False)), 0)
