"""The least and greatest address of a tile, from a few scalar operations. Most tiles need no other check.

They are computed in f64, which holds any address exactly and cannot wrap round.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.analysis.views import view_of
from tilewright.debug.sanitizer.faults import Faults
from tilewright.debug.sanitizer.shadows import Shadows, carriers, derivation
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.fold import MOVES
from tilewright.ir.graph import Operation
from tilewright.ir.match import is_uniform, made_by, scalar_of
from tilewright.ir.types import F64, I1, I32, integer_range
from tilewright.ir.values import Constant, Value, literal

_DEEPEST = 4  # divisions and clamps within each other that are seen through


class Range(NamedTuple):
    low: Value
    high: Value


class _Placed(NamedTuple):
    """A tile, and the axis of the access that each of its axes runs along; None if they don't match one to one."""

    value: Value
    axes: tuple[int | None, ...] | None


class Extremes:
    """For the live elements of one access. The ranges hold, and nothing has overflowed, if `conditions` all do."""

    def __init__(self, builder: Builder, shadows: Shadows, faults: Faults, mask: Value) -> None:
        self._builder, self._shadows, self._faults = builder, shadows, faults
        self.conditions: list[Value] = []
        self._depth = 0
        self._ranges: dict[_Placed, Range] = {}
        self._limits: dict[_Placed, list[tuple[bool, Value, int]]] = {}  # is it above, the limit, and by how much
        for low, high, gap in _comparisons(_whole(mask)):
            self._limits.setdefault(low, []).append((True, high.value, gap))
            self._limits.setdefault(high, []).append((False, low.value, gap))

    def of(self, value: Value) -> Range:
        return self._exact(_whole(value))

    def _actual(self, placed: _Placed) -> Range:
        found = self._exact(placed)
        self._require_fit(placed.value, found)
        return found

    def _require_fit(self, value: Value, found: Range) -> None:
        if value.type.element is I32:
            least, greatest = integer_range(I32)
            self.conditions += self._builder.ge(found.low, least), self._builder.le(found.high, greatest)

    def _exact(self, placed: _Placed) -> Range:
        placed = _behind_views(placed)
        if placed not in self._ranges:
            b, (low, high) = self._builder, self._unmasked(placed)
            if limits := self._limits.get(placed) if placed.axes else None:
                self._require_fit(placed.value, Range(low, high))  # the mask compared what it wrapped to
            for is_above, limit, gap in limits or ():
                other = self._actual(_Placed(limit, None))
                if is_above:
                    high = self._least(high, b.sub(other.high, gap))
                else:
                    low = self._greatest(low, b.add(other.low, gap))
            self._ranges[placed] = Range(low, high)
        return self._ranges[placed]

    def _unmasked(self, placed: _Placed) -> Range:
        b, (value, axes) = self._builder, placed
        if is_uniform(value) and value.type.shape:
            return self._exact(_Placed(scalar_of(value), None))
        if made_by(value, ops.ARANGE):
            return Range(Constant(F64, 0), Constant(F64, value.type.size - 1))
        is_anchor = self._shadows.is_anchor(value)
        op = derivation(value)
        if op and not is_anchor and (op.kind is not ops.SHL or literal(op.operands[1]) in range(32)):
            return self._derived(op, axes if op.kind.is_elementwise else None)
        if value.type.shape and value.type.is_signed and (found := self._bounded(value.op, axes)):
            return found
        exact = self._shadows.exact(b, value)
        if (op or is_anchor) and value.type.element is not I32:  # it may have been widened after an overflow
            self.conditions.append(b.not_(self._faults.any(b, b.ne(exact, b.cast(value, exact.type.element)))))
        return Range(*(b.cast(self._faults.fold(b, kind, exact), F64) for kind in (ops.MIN, ops.MAX)))

    def _derived(self, op: Operation, axes: tuple[int | None, ...] | None) -> Range:
        b, kind = self._builder, op.kind
        if kind is ops.CAST:
            return self._actual(_Placed(op.operands[0], axes))
        if kind is ops.ADDPTR:
            base, offset = self._exact(_Placed(op.operands[0], axes)), self._actual(_Placed(op.operands[1], axes))
            size = op.result.type.pointee.element_bytes
            return Range(*(b.add(start, b.mul(count, size)) for start, count in zip(base, offset, strict=True)))
        ranges = [self._exact(_Placed(operand, axes)) for operand in carriers(op)]
        left, right = ranges[0], ranges[-1]
        if kind is ops.ADD:
            return Range(b.add(left.low, right.low), b.add(left.high, right.high))
        if kind is ops.SUB:
            return Range(b.sub(left.low, right.high), b.sub(left.high, right.low))
        if kind is ops.NEG:
            return Range(b.unary(ops.NEG, left.high), b.unary(ops.NEG, left.low))
        if kind is ops.SHL:
            return Range(*(b.mul(end, 1 << literal(op.operands[1])) for end in left))
        if kind is ops.MUL:
            return self._hull([b.mul(x, y) for x in dict.fromkeys(left) for y in dict.fromkeys(right)])
        return left if len(ranges) == 1 else self._hull([*left, *right])

    def _bounded(self, op: Operation | None, axes: tuple[int | None, ...] | None) -> Range | None:
        """Divisions and clamps, which would be slow to run again just to find their extremes."""
        if op is None or op.kind not in (ops.DIV, ops.REM, ops.MIN, ops.MAX) or self._depth == _DEEPEST:
            return None
        self._depth += 1
        b, (left, right) = self._builder, [self._actual(_Placed(operand, axes)) for operand in op.operands]
        self._depth -= 1
        if op.kind in (ops.MIN, ops.MAX):
            return Range(*map(self._least if op.kind is ops.MIN else self._greatest, left, right))
        self.conditions += b.ge(left.low, 0), b.gt(right.low, 0)
        if op.kind is ops.REM:
            return Range(Constant(F64, 0), self._least(left.high, b.sub(right.high, 1)))
        return Range(*(b.math("floor", b.div(x, y, precise=True)) for x, y in zip(left, right[::-1], strict=True)))

    def _hull(self, numbers: list[Value]) -> Range:
        return Range(functools.reduce(self._least, numbers), functools.reduce(self._greatest, numbers))

    def _least(self, a: Value, b: Value) -> Value:
        return self._builder.select(self._builder.lt(a, b), a, b)

    def _greatest(self, a: Value, b: Value) -> Value:
        return self._builder.select(self._builder.gt(a, b), a, b)

    def all_hold(self) -> Value:
        return functools.reduce(self._builder.and_, dict.fromkeys([Constant(I1, 1), *self.conditions]))


def _whole(value: Value) -> _Placed:
    return _Placed(value, tuple(axis if size > 1 else None for axis, size in enumerate(value.type.shape)))


def _behind_views(placed: _Placed) -> _Placed:
    value, axes = placed
    while (op := made_by(value, *MOVES)) and op.operands[0].type.shape and value.type.shape:
        view, value = view_of(op), op.operands[0]
        if axes is None or view is None or op.kind is ops.SLICE:
            axes = None
            continue
        pairs = [
            (mapped.axis, axis) for mapped, axis in zip(view.axes, axes, strict=True) if mapped and axis is not None
        ]
        is_split = len(dict(pairs)) < len(pairs)
        axes = None if is_split else tuple(dict(pairs).get(axis) for axis in range(len(value.type.shape)))
    return _Placed(value, axes)


def _comparisons(mask: _Placed) -> Iterator[tuple[_Placed, _Placed, int]]:
    """Each `low + gap <= high` that the mask implies."""
    value, axes = _behind_views(mask)
    op = made_by(value, ops.AND, ops.LT, ops.LE, ops.GT, ops.GE)
    if op is None or not axes or not op.operands[0].type.is_integer:
        return
    left, right = (_behind_views(_Placed(operand, axes)) for operand in op.operands)
    if op.kind is ops.AND:
        yield from _comparisons(left)
        yield from _comparisons(right)
    elif op.operands[0].type.is_signed:
        low, high = (left, right) if op.kind in (ops.LT, ops.LE) else (right, left)
        yield low, high, int(op.kind in (ops.LT, ops.GT))
