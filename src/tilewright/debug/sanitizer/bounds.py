"""Checks that an access stays within the argument that its pointer came from, and that no offset has overflowed."""

from __future__ import annotations

from functools import reduce

from tilewright.analysis.index.extremes import Extremes
from tilewright.analysis.index.intervals import Range
from tilewright.analysis.index.origins import UNKNOWN
from tilewright.debug.sanitizer import table
from tilewright.debug.sanitizer.faults import Faults
from tilewright.debug.sanitizer.shadows import Shadows, derivation
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Operation
from tilewright.ir.types import F64, I1, I32, I64, Type, integer_range
from tilewright.ir.values import Constant, Value


def is_surely_inside(b: Builder, pointer: Value, mask: Value, shadows: Shadows, faults: Faults) -> Value:
    """A scalar test of a tile's extremes. Where it fails, the elements may yet all be good."""
    origin, *others = shadows.origins(pointer)
    if others or origin == UNKNOWN:
        return Constant(I1, 0)
    leaves = _Leaves(b, shadows, faults)
    extremes = Extremes(b, leaves, mask)
    low, beyond = extremes.addresses(pointer)
    start, end, pitch, width = (
        faults.field(b, Constant(I32, origin), field) for field in (table.START, table.END, table.PITCH, table.WIDTH)
    )
    type = _column_type(faults)
    column = _column(b, b.cast(b.sub(low, start), type), b.cast(pitch, type))
    is_in_one_row = b.le(b.add(column, b.cast(b.sub(beyond, low), type)), b.cast(width, type))
    return reduce(b.and_, [extremes.all_hold(), *leaves.conditions, b.ge(low, start), b.le(beyond, end), is_in_one_row])


class _Leaves:
    """Their values are those of 64-bit arithmetic, so extremes that fit a type show that nothing overflowed."""

    def __init__(self, builder: Builder, shadows: Shadows, faults: Faults) -> None:
        self._b, self._shadows, self._faults = builder, shadows, faults
        self.conditions: list[Value] = []

    def scalar(self, value: Value) -> Value:
        return self._checked(value) if derivation(value) or self._shadows.is_anchor(value) else value

    def reads(self, tile: Value) -> bool:
        return self._shadows.is_anchor(tile)

    def read(self, tile: Value) -> tuple[Value, Value, Range]:
        low, high = (self._faults.fold(self._b, kind, self._checked(tile)) for kind in (ops.MIN, ops.MAX))
        return low, high, integer_range(I64)

    def _checked(self, value: Value) -> Value:
        b, exact = self._b, self._shadows.exact(self._b, value)
        if value.type.bits == 64 and (derivation(value) or self._shadows.is_anchor(value)):
            # It may have been widened after an overflow.
            self.conditions.append(b.not_(self._faults.any(b, b.ne(exact, b.cast(value, I64)))))
        return exact


def check_elements(b: Builder, access: Operation, mask: Value, shadows: Shadows, faults: Faults) -> None:
    pointer = access.operands[0]
    size = Constant(I64, pointer.type.pointee.element_bytes)
    exact, actual, origin = shadows.exact(b, pointer), b.cast(pointer, I64), shadows.origin(pointer)
    start, end, pitch, width = (
        faults.field(b, origin, field) for field in (table.START, table.END, table.PITCH, table.WIDTH)
    )
    live = b.and_(mask, b.splat(b.ne(origin, UNKNOWN), mask.type))

    def spread(value: Value) -> Value:
        return b.splat(value, pointer.type)

    def check_gaps() -> None:
        type = _column_type(faults)
        column = _column(b, b.cast(b.sub(actual, spread(start)), type), spread(b.cast(pitch, type)))
        is_in_gap = b.gt(column, spread(b.cast(b.sub(width, size.value), type)))
        faults.stop_if(b, b.and_(live, is_in_gap), "gap", access, actual, origin, size)

    is_outside = b.or_(b.lt(exact, spread(start)), b.gt(exact, spread(b.sub(end, size.value))))
    is_bad = b.and_(live, b.or_(b.ne(exact, actual), is_outside))
    faults.stop_if(b, is_bad, "address", access, exact, origin, size, actual)
    b.choose(faults.any(b, b.ne(pitch, table.NO_GAPS)), check_gaps, likely=False)


def _column_type(faults: Faults) -> Type:
    """A CPU has a vector division for f64 but not for i64. A GPU may have no f64 at all."""
    return F64 if faults.is_host else I64


def _column(b: Builder, offset: Value, pitch: Value) -> Value:
    """`offset % pitch`, for whole numbers that are not negative."""
    if offset.type.is_integer:
        return b.rem(offset, pitch)
    return b.sub(offset, b.mul(b.math("floor", b.div(offset, pitch, precise=True)), pitch))
