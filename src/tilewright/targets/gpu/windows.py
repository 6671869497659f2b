"""Finds the accesses that are a window on a matrix, which is what TMA and Intel's block instructions can move.

The pointers must be a first one plus a step along each axis: 1 along the inner, and any scalar along the outer. The
mask must be straight bounds on the axes, and booleans that hold for the whole tile:

    load(p + rows[:, None] * s + cols[None, :], (rows < M)[:, None] & ok)

has the first pointer `p + rows[0] * s + cols[0]`, the stride `s`, the edge `rows[0] < M` and the level `ok`.

What cannot be proved, such as that 32-bit offsets don't wrap, is left for the kernel to check.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tilewright.analysis.index.elements import Elements, is_computable
from tilewright.analysis.index.polynomial import Polynomial
from tilewright.analysis.index.strides import Addresses, Bound, Condition, Level, NoWrap, OneQuotient, Stride, Via
from tilewright.ir.builder import Builder
from tilewright.ir.types import I1
from tilewright.ir.values import Constant, Value


class Edge(NamedTuple):
    """The mask has `low < high`, or its opposite. Each step along the axis adds `closing` to `low - high`."""

    axis: int
    low: Value  # at the tile's first element, as `high` is
    high: Value
    closing: int
    negated: bool

    @property
    def is_upper(self) -> bool:
        """Whether the elements before it are the live ones."""
        return (self.closing > 0) != self.negated


class Wrap(NamedTuple):
    """Along an axis, the pointers follow their stride only while `indices` are below `bound`, as in `rows % M`."""

    axis: int
    indices: Value
    bound: Value


class Extent(NamedTuple):
    """A tile of integers that must not leave its type, from corner to corner: the operands of `does_not_wrap`."""

    first: Value
    steps: list[Polynomial]
    shape: tuple[int, ...]


class Window(NamedTuple):
    first: Value
    outer: int  # the axis
    stride: Polynomial  # along it, in elements
    edges: list[Edge]  # with one for each wrap, past which a unit gives zeros where the pointers have wrapped around
    levels: list[Value]  # if one of these is false, nothing is live
    wraps: list[Wrap]
    extents: list[Extent]
    dividends: list[Value]  # these must not be negative


class _Irregular(Exception):
    pass


def find_window(b: Builder, addresses: Addresses, pointer: Value, mask: Value, inner: int) -> Window | None:
    """The tile has two axes longer than 1. The scalars that this builds are left unused if there is no window."""
    if not (is_computable(pointer) and is_computable(mask)):
        return None
    try:
        return _Finder(b, addresses).window(pointer, mask, inner)
    except _Irregular:
        return None


class _Finder:
    def __init__(self, b: Builder, addresses: Addresses) -> None:
        self._addresses, self._elements = addresses, Elements(b)
        self._first = self._elements.first
        self._extents: dict[Value, Extent] = {}
        self._dividends: list[Value] = []

    def window(self, pointer: Value, mask: Value, inner: int) -> Window:
        (outer,) = (axis for axis, length in enumerate(pointer.type.shape) if length > 1 and axis != inner)
        strides = {axis: self._stride(pointer, axis) for axis in (inner, outer)}
        if strides[inner].step.constant != 1:
            raise _Irregular
        conditions = [(axis, each) for axis, found in strides.items() for each in found.conditions]
        wraps = dict(self._wrap(each, axis) for axis, each in conditions if not isinstance(each, NoWrap))
        self._check(each for _, each in conditions if isinstance(each, NoWrap))
        parts = [*dict.fromkeys(self._parts(mask, (), list(strides))), *wraps.values()]
        edges, levels = [e for e in parts if isinstance(e, Edge)], [e for e in parts if isinstance(e, Value)]
        first, extents = self._first(pointer), list(self._extents.values())
        return Window(first, outer, strides[outer].step, edges, levels, list(wraps), extents, self._dividends)

    def _stride(self, tile: Value, axis: int) -> Stride:
        if not (stride := self._addresses.stride(tile, axis)):
            raise _Irregular
        return stride

    def _check(self, conditions: Iterable[Condition]) -> None:
        """A condition speaks of one line. Checking its tile from corner to corner covers every line along each axis."""
        for condition in conditions:
            if not isinstance(condition, NoWrap) or not _is_plain(condition.via):
                raise _Irregular
            if (tile := condition.value) not in self._extents:
                steps = [self._stride(tile, axis).step for axis in range(len(tile.type.shape))]
                self._extents[tile] = Extent(self._first(tile), steps, tile.type.shape)

    def _wrap(self, condition: Condition, axis: int) -> tuple[Wrap, Edge]:
        """For `rows % M` and `where(rows < M, rows, 0)`. If even the first row wraps, no element is live."""
        if isinstance(condition, OneQuotient) and condition.is_remainder:
            self._elements.assume_first(condition.result, self._first(condition.dividend))
            self._dividends.append(self._first(condition.dividend))
            condition = Bound(condition.dividend, condition.divisor, False, condition.step, None, condition.via)
        elif isinstance(condition, Bound) and (mask := condition.mask):
            self._elements.assume_first(mask, Constant(I1, 1))
        else:
            raise _Irregular
        bound = self._addresses.scalar(condition.high)
        if bound is None or condition.negated or condition.closing != 1:
            raise _Irregular
        return Wrap(axis, condition.low, bound), self._edge(condition, condition.via, axis)

    def _parts(self, mask: Value, via: Via, axes: list[int]) -> Iterator[Edge | Value]:
        """Takes the mask apart along each of the access's `axes` in turn. What is level along all is one boolean."""
        if not _is_plain(via):
            raise _Irregular
        if not axes:
            yield self._first(mask)
        elif (own := _axis_through(via, axes[0])) is None:
            yield from self._parts(mask, via, axes[1:])
        else:
            parts, conditions, is_complete = self._addresses.mask_bounds(mask, own)
            if not is_complete:
                raise _Irregular
            self._check(conditions)
            for part in parts:
                if isinstance(part, Level):
                    yield from self._parts(part.mask, via + part.via, axes[1:])
                else:
                    yield self._edge(part, via + part.via, axes[0])

    def _edge(self, bound: Bound, via: Via, axis: int) -> Edge:
        """A window's edges are straight, so the bound must be the same on every line."""
        across = (k for k in range(len(bound.low.type.shape)) if k != _axis_through(via, axis))
        strides = [self._stride(tile, k) for k in across for tile in (bound.low, bound.high)]
        if not _is_plain(via) or any(stride.step.terms or stride.conditions for stride in strides):
            raise _Irregular
        return Edge(axis, self._first(bound.low), self._first(bound.high), bound.closing, bound.negated)


def _is_plain(via: Via) -> bool:
    """The views only add, drop, stretch and reorder axes, so first elements correspond."""
    return all(not any(view.starts) and all(each.scale == 1 for each in view.axes if each) for view in via)


def _axis_through(via: Via, axis: int) -> int | None:
    for view in via:
        if (mapped := view.axes[axis]) is None:
            return None
        axis = mapped.axis
    return axis
