"""Finds the surface on which a window lies, in every iteration of a loop, and checks that the hardware takes it.

The base is the first tile's corner, moved back to a multiple of 64 bytes, and up to the last tile's row if the loop
goes upwards. The surface ends at the mask's upper bounds, or else where the last tile does:

    base  x                       width
     +----+-------+-------+-----+---       a = load(p + rows * s + (k + cols), k + cols < K)
     |    | k = 0 | k = 1 | k = 2 :
     +----+-------+-------+-----+---  height

A bound must therefore stand still while the tile moves. Lower bounds must cut nothing off.

Prefetches run past the last tile, and only the surface keeps them from memory that may not be mapped. So it reaches no
further than the tiles do, and a boolean that masks the whole loop moves the tiles off it.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from tilewright.analysis.index.checks import does_not_wrap, evaluate
from tilewright.analysis.index.progressions import NoProgression, Progression, Progressions
from tilewright.analysis.index_bits import log2
from tilewright.ir.builder import Builder
from tilewright.ir.loops import Loop
from tilewright.ir.types import I32, I64, U8, U32, Type
from tilewright.ir.values import Constant, Value, literal
from tilewright.targets.gpu.windows import Edge, Window
from tilewright.targets.intel.blocks.ops import Place

# From the specification, but for the largest pitch, which has a field of 24 bits.
_BASE_ALIGNMENT, _PITCH_ALIGNMENT, _X_ALIGNMENT, _LEAST_WIDTH, _LARGEST = 64, 16, 4, 64, 1 << 24
_ABOVE = -(1 << 30)  # a y from which no iteration reaches the surface


class Surface(NamedTuple):
    is_usable: Value
    place: Place  # of the first iteration
    levels: list[Value]  # those of the window's that the loop changes, which are left to `masked`


def masked(b: Builder, place: Place, levels: list[Value]) -> Place:
    """Off the surface, unless all the booleans are true."""
    return place._replace(y=functools.reduce(lambda y, level: b.select(level, y, _ABOVE), levels, place.y))


def find_surface(b: Builder, loop: Loop | None, window: Window, tile: Type, inner: int) -> Surface | None:
    """`b` builds before the loop, if there is one."""
    try:
        return _Finder(b, loop).surface(window, tile, inner)
    except NoProgression:
        return None


class _Finder:
    """Lengths are i64s, and count elements."""

    def __init__(self, b: Builder, loop: Loop | None) -> None:
        self._b, self._values = b, Progressions(b, loop)
        self._checks = self._values.conditions

    def surface(self, window: Window, tile: Type, inner: int) -> Surface:
        b, values, size = self._b, self._values, tile.element_bytes
        self._check_indices(window)
        pitch, (first, move) = evaluate(b, window.stride, values.level), values.of(window.first)
        self._within(pitch, _LEAST_WIDTH // size, _LARGEST // size)
        x_step, y_step = self._split(move, pitch)
        y = b.mul(values.last, b.max(b.sub(0, y_step), 0))
        top = b.pointing_at(b.addptr(first, b.sub(0, b.mul(y, pitch))), U8)
        skipped = b.and_(b.cast(top, I64), _BASE_ALIGNMENT - 1)
        x = b.shr(skipped, log2(size))
        width = self._extent(window, inner, Progression(x, x_step), tile.shape[inner], _LEAST_WIDTH // size)
        height = self._extent(window, window.outer, Progression(y, y_step), tile.shape[window.outer], 1)
        self._checks += [b.le(width, pitch), b.le(height, _LARGEST)]
        width, pitch, x_step = (b.mul(each, size) for each in (width, pitch, x_step))
        self._checks.append(b.eq(b.and_(pitch, _PITCH_ALIGNMENT - 1), 0))
        # The step has a check of its own, which folds if it is a constant.
        self._checks += [b.eq(b.and_(each, _X_ALIGNMENT - 1), 0) for each in (x_step, b.or_(skipped, width))]
        numbers = [b.cast(each, I32) for each in (width, height, pitch, skipped, y, x_step, y_step)]
        place = Place._make([b.addptr(top, b.sub(0, skipped)), *numbers, Constant(I32, 0)])
        changing = []
        for level in window.levels:
            try:
                place = masked(b, place, [values.level(level)])
            except NoProgression:
                changing.append(level)
        return Surface(functools.reduce(b.and_, self._checks), place, changing)

    def _within(self, value: Value, least: int, greatest: int) -> None:
        self._checks.append(self._values.is_within(value, least, greatest))

    def _check_indices(self, window: Window) -> None:
        b, values = self._b, self._values
        for first, steps, shape in window.extents:
            for corner in self._ends(values.line(first)):
                self._checks.append(does_not_wrap(b, b.cast(corner, first.type), steps, shape, values.level))
        self._checks += [b.ge(end, 0) for each in window.dividends for end in self._ends(values.line(each))]

    def _ends(self, line: Progression) -> list[Value]:
        return [line.start] if line.is_level else [line.start, self._values.end(line)]

    def _split(self, move: Value, pitch: Value) -> tuple[Value, Value]:
        """An iteration's move as columns and rows. A guess that is a constant 0 saves an instruction in each."""
        b, zero = self._b, Constant(I64, 0)
        x_step: Value
        if literal(move) is None:
            x_step, y_step = zero, b.cast(b.div(b.cast(move, I32), b.cast(b.max(b.cast(pitch, U32), 1), I32)), I64)
        else:
            x_step, y_step = (move, zero) if literal(pitch) is None else (b.rem(move, pitch), b.div(move, pitch))
        self._checks.append(b.eq(b.add(b.mul(y_step, pitch), x_step), move))
        self._within(x_step, 0, _LARGEST)
        self._within(y_step, -_LARGEST, _LARGEST)
        self._within(b.mul(y_step, self._values.last), -_LARGEST, _LARGEST)
        self._within(b.mul(x_step, self._values.last), 0, _LARGEST)
        return x_step, y_step

    def _extent(self, window: Window, axis: int, corner: Progression, length: int, least: int) -> Value:
        b = self._b
        extent = b.add(functools.reduce(b.max, self._ends(corner)), length)
        if corner.is_level:  # then nothing reaches what this adds
            extent = b.max(extent, least)
        for edge in (each for each in window.edges if each.axis == axis):
            gap = self._gap(edge)
            if edge.is_upper:
                if gap.is_level != corner.is_level:  # the check would fail, and take the whole loop with it
                    raise NoProgression
                self._checks.append(b.eq(b.add(gap.step, corner.step), 0))
                extent = b.min(extent, b.add(corner.start, gap.start))
            else:
                self._checks += [b.le(end, 0) for end in self._ends(gap)]
        self._checks.append(b.ge(extent, least))
        return extent

    def _gap(self, edge: Edge) -> Progression:
        """The elements from the tile's first to the edge."""
        if abs(edge.closing) != 1:
            raise NoProgression
        b, (near, far) = self._b, map(self._values.line, (edge.low, edge.high)[:: edge.closing])
        return Progression(b.add(b.sub(far.start, near.start), int(edge.closing < 0)), b.sub(far.step, near.step))
