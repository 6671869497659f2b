"""Describes a window (`gpu/windows.py`) to TMA.

The host must be able to work out its stride. A map starts at the array's own address, since a load faults if its map's
base is not mapped, whichever elements it reads. It has one of two forms.

*Plain*, if the host knows where the rows end and how many there are (see `matrices`). This is the manual's form:

    address = base + stride * y + x                      in bounds if 0 <= y < height and 0 <= x < width

*Ragged*, if the bound on the rows differs from tile to tile, as a loaded length or a batch's does. This is the form of
Triton's ragged descriptors, with the same numbers. It has 2**30 rows, and two more axes:

    address = base + (2**34 - stride) * 2**30 + stride * z + stride * y + x

The first product is `-stride * 2**30`, modulo 2**64. To keep only n rows, the box starts at y = 2**30 - n, so that the
rest fall outside the map, and z makes up for it.

Whatever cannot be proved, such as that 32-bit offsets don't wrap, is checked for each tile as the kernel runs.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.analysis.index.checks import crossing, does_not_wrap, evaluate
from tilewright.analysis.index.origins import UNKNOWN, Origins
from tilewright.analysis.index.polynomial import Polynomial
from tilewright.analysis.index.strides import Addresses
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.loops import Loops
from tilewright.ir.types import I32, I64, U32, U64, Type
from tilewright.ir.values import Constant, Value, literal
from tilewright.targets.gpu.layout.coalescing import pointer_and_mask
from tilewright.targets.gpu.windows import Edge, Window, Wrap, find_window
from tilewright.targets.nvidia.tma.host_expressions import Expression, host_expression
from tilewright.targets.nvidia.tma.matrices import MOST_ROWS, Gap, Matrix, Sums, find_matrix
from tilewright.targets.nvidia.tma.panels import Panels
from tilewright.targets.nvidia.tma.tensor_maps import TensorMap

LARGEST_BOX = 256
RAGGED_ROWS = 1 << 30
_WRAPPING_STRIDE = (1 << 64) // RAGGED_ROWS
_BEYOND = 1 << 30  # further than any tile reaches
_GRAIN = 16  # bytes: the alignment of everything. Distances count these, so that they divide in 32 bits


class Limit(NamedTuple):
    """Along an axis, only the elements before `place` count; or if not `is_upper`, only those from it on."""

    axis: int
    place: Value  # an i32, not negative
    is_upper: bool
    gap: Polynomial | None  # `place`, before it is kept from being negative


class _Stretch(NamedTuple):
    """The elements of a tile's axis that its limits leave."""

    start: Value
    stop: Value
    length: int  # of the whole axis


class Box(NamedTuple):
    is_usable: Value
    map: TensorMap
    coordinates: tuple[Value, Value, Value]
    wraps: tuple[Wrap, ...]  # past these, TMA gives zeros where the pointers have wrapped around
    fits: bool  # False if most tiles would fail their checks


class _Irregular(Exception):
    pass


class _HoistingBuilder(Builder):
    """The producer has one warp for all its work, so what a loop doesn't change is worked out before it."""

    loops: Loops

    def op(
        self, kind: OpKind, operands: Sequence[Value] = (), result_types: Sequence[Type] = (), /, **attrs: Any
    ) -> Operation:
        op, loop = super().op(kind, operands, result_types, **attrs), self.loops.innermost(self.block)
        while loop and loop.preheader and all(map(loop.is_invariant, operands)):
            op.move_before(loop.preheader.terminator)
            loop = loop.parent
        return op


class Boxes:
    def __init__(self, kernel: Function, loops: Loops) -> None:
        self.addresses, self.origins, self.loops = Addresses(kernel), Origins(kernel), loops
        self._sums = Sums(loops)

    def find(self, access: Operation, panels: Panels) -> Box | None:
        """Builds scalars before the access, which are left unused if there is no box."""
        assert access.block is not None
        b = _HoistingBuilder(access.block, access, access.location)
        b.loops = self.loops
        base, *others = self.origins.of(access.operands[0])
        if others or base == UNKNOWN:
            return None
        window = find_window(b, self.addresses, *pointer_and_mask(access), panels.inner)
        try:
            return window and _Finder(b, self._sums).box(access, window, panels, base)
        except _Irregular:
            return None


class _Finder:
    def __init__(self, b: _HoistingBuilder, sums: Sums) -> None:
        self.b, self._sums = b, sums

    def box(self, access: Operation, window: Window, panels: Panels, base: int) -> Box:
        b, outer, step = self.b, window.outer, evaluate(self.b, window.stride)
        if isinstance(stride := _on_host(step), int) and stride <= 0:
            raise _Irregular
        is_regular = [b.ge(each, 0) for each in window.dividends] + [does_not_wrap(b, *each) for each in window.extents]
        limits = list(map(self._limit, window.edges))
        across, down = ([each for each in limits if each.axis == axis] for axis in (panels.inner, outer))
        first, gaps = window.first, ([Gap(e.gap, e.is_upper) for e in each] for each in (across, down))
        matrix = find_matrix(b, self._sums, first, step, panels.columns, *gaps)
        tensor_map = _map_of(matrix, step, panels, base, [*matrix.conditions, b.lt(step, 1 << 31)])
        columns, rows = self._stretch(across, panels.columns), self._stretch(down, panels.rows)
        distance = b.sub(b.cast(first, I64), b.cast(b.function.parameters[base], I64))
        (x, y, z), checks = self._place(matrix, distance, step, panels.tile.element_bytes, columns, rows)
        if access.kind is ops.STORE:  # TMA stores from no negative coordinate
            checks += [b.ge(x, 0), b.ge(y, 0)]
        # A tile that is all masked off may point anywhere. Its box goes just below the map.
        lives = [b.lt(each.start, each.stop) for each in (columns, rows)]
        is_live = self._all([*lives, *window.levels])
        below = RAGGED_ROWS if matrix.height is None else b.cast(matrix.height, I32)
        x, y, z = (b.select(is_live, inside, outside) for inside, outside in ((x, 0), (y, below), (z, 0)))
        is_usable = self._all([*is_regular, b.or_(b.not_(is_live), self._all(checks))])
        return Box(is_usable, tensor_map, (x, y, z), tuple(window.wraps), matrix.fits)

    def _all(self, checks: list[Value]) -> Value:
        """Those that a loop doesn't change are joined first, and so before it."""
        b = self.b
        return functools.reduce(b.and_, sorted(checks, key=lambda each: b.loops.depth(each.block) if each.block else 0))

    def _stretch(self, limits: list[Limit], length: int) -> _Stretch:
        b = self.b
        stops: list[Value] = [Constant(I32, length), *(each.place for each in limits if each.is_upper)]
        starts: list[Value] = [Constant(I32, 0), *(each.place for each in limits if not each.is_upper)]
        return _Stretch(b.min(functools.reduce(b.max, starts), length), functools.reduce(b.min, stops), length)

    def _place(
        self, matrix: Matrix, distance: Value, step: Value, size: int, columns: _Stretch, rows: _Stretch
    ) -> tuple[tuple[Value, Value, Value], list[Value]]:
        """The coordinates of a tile that is `distance` bytes into its array, and what must hold for TMA to copy it.

        They come from its first live element, since those before that one may lie before the array.
        """
        b, per_grain = self.b, _GRAIN // size
        skipped = b.add(b.mul(b.cast(rows.start, I64), step), b.cast(columns.start, I64))
        distance = b.add(distance, b.mul(skipped, size))
        checks = [b.eq(b.and_(distance, _GRAIN - 1), 0), b.lt(b.bitcast(distance, U64), MOST_ROWS * _GRAIN)]
        grains, pitch = b.cast(b.shr(distance, 4), U32), b.max(b.cast(b.div(step, per_grain), U32), 1)
        quotient, remainder = divide(b, grains, pitch)
        row, column = b.cast(quotient, I32), b.mul(b.cast(remainder, I32), per_grain)
        checks += [b.eq(b.and_(columns.start, per_grain - 1), 0), *self._is_cut_by_map(columns, column, matrix.width)]
        x = b.sub(column, columns.start)
        if matrix.height is not None:
            checks += self._is_cut_by_map(rows, row, matrix.height)
            return (x, b.sub(row, rows.start), Constant(I32, 0)), checks
        # The box hangs over one end of the rows or the other, so it cannot be cut at both.
        is_whole_above = b.eq(rows.start, 0)
        checks += [b.or_(is_whole_above, b.eq(rows.stop, rows.length)), b.lt(row, MOST_ROWS - RAGGED_ROWS)]
        y = b.select(is_whole_above, b.sub(RAGGED_ROWS, rows.stop), b.sub(0, rows.start))
        return (x, y, b.add(row, b.select(is_whole_above, rows.stop, RAGGED_ROWS))), checks

    def _is_cut_by_map(self, stretch: _Stretch, place: Value, size: Value) -> list[Value]:
        """That a map's axis holds just this stretch of the tile's, if the stretch begins at `place`.

        A size is at most 2**31, so a sum that overflows is negative and fails the check.
        """
        b = self.b
        stop = b.min(b.add(b.sub(b.cast(size, I32), place), stretch.start), stretch.length)
        return [b.eq(stop, stretch.stop), b.or_(b.eq(stretch.start, 0), b.eq(place, 0))]

    def _limit(self, edge: Edge) -> Limit:
        difference = self._sums.of(edge.high) - self._sums.of(edge.low)
        gap = {1: difference, -1: Polynomial.of(1) - difference}.get(edge.closing)
        return Limit(edge.axis, _near_crossing(self.b, edge.low, edge.high, edge.closing), edge.is_upper, gap)


def divide(b: Builder, dividend: Value, divisor: Value) -> tuple[Value, Value]:
    """The quotient and remainder of two u32, by a reciprocal that a loop can work out before it starts.

    The reciprocal is short of 2**32 / divisor by at most 1, so the estimate is short of the quotient by at most 1.
    """
    if literal(divisor) is not None:
        return b.div(dividend, divisor), b.rem(dividend, divisor)
    reciprocal = b.div(Constant(U32, (1 << 32) - 1), divisor)
    estimate = b.cast(b.shr(b.mul(b.cast(dividend, U64), b.cast(reciprocal, U64)), 32), U32)
    rest = b.sub(dividend, b.mul(estimate, divisor))
    is_short = b.ge(rest, divisor)
    return b.select(is_short, b.add(estimate, 1), estimate), b.select(is_short, b.sub(rest, divisor), rest)


def _near_crossing(b: Builder, low: Value, high: Value, closing: int) -> Value:
    """`crossing` as an i32, which stops at `_BEYOND`. The commonest bound needs no 64-bit arithmetic for it."""
    if closing == 1 and low.type.bits == 32:
        return b.cast(b.min(b.cast(b.sub(b.max(high, low), low), U32), _BEYOND), I32)
    return b.cast(b.min(crossing(b, low, high, closing), _BEYOND), I32)


def _map_of(matrix: Matrix, step: Value, panels: Panels, base: int, conditions: list[Value]) -> TensorMap:
    width, stride, size = _on_host(matrix.width), _on_host(step), panels.tile.element_bytes
    box = panels.width // size, min(panels.rows, LARGEST_BOX)
    needs = tuple(each for each in map(_on_host, conditions) if each != 1)
    if matrix.height is not None:
        return TensorMap(
            panels.tile.element, base, (width, _on_host(matrix.height)), (stride,), box, panels.width, needs
        )
    sizes, strides = (width, RAGGED_ROWS, MOST_ROWS, MOST_ROWS), (stride, stride, ("sub", _WRAPPING_STRIDE, stride))
    return TensorMap(panels.tile.element, base, sizes, strides, (*box, 1, 1), panels.width, needs)


def _on_host(value: Value) -> Expression:
    if (expression := host_expression(value)) is None:
        raise _Irregular
    return expression
