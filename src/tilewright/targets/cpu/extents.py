"""The range of addresses that an access may reach, from a few scalar operations when the kernel runs.

Arithmetic on coordinates and scalars is followed in whole numbers, so an interval holds modulo the tile's width. It is
checked against that width only where the difference shows: at a widening, a division or a comparison. A tile that is
made some other way, such as the loaded indices of a few rows, is read through once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilewright.ir import ops
from tilewright.ir.fold import MOVES
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.match import is_uniform, made_by, scalar_of
from tilewright.ir.types import I64, U64, integer_range
from tilewright.ir.values import Constant, Value, literal
from tilewright.targets.cpu.evaluate import Evaluator, index_in
from tilewright.targets.cpu.scoped import Position, position_value
from tilewright.targets.cpu.steps import squeeze

_MOST_FOLLOWED = 64  # operations; it bounds the recursion
_LEAST_REUSE = 8  # a tile is worth reading through if the access has this many elements for each of its own
_ROOM = 62  # bits of magnitude that leave room in an i64 for one more sum


class Extent(NamedTuple):
    is_known: Value
    low: Value  # of i64, as is the next
    high: Value  # just past the last byte


def has_extent(access: Operation) -> bool:
    pointer = access.operands[0]
    return not _unfollowed(pointer, lambda tile: _is_small(tile, pointer))


def is_arithmetic(tile: Value) -> bool:
    """Whether the rules give the tile's interval without reading any tile."""
    return not _unfollowed(tile, lambda _: False)


def extent_of(evaluator: Evaluator, access: Operation) -> Extent:
    """Of an access that `has_extent`, before its nest starts."""
    b, pointer = evaluator.b, access.operands[0]
    intervals = _Intervals(evaluator, pointer)
    low, high, _ = intervals.addresses()
    return Extent(b.all_of(intervals.conditions), low, b.add(high, pointer.type.pointee.element_bytes))


class _Interval(NamedTuple):
    low: Value  # of i64, as is the next
    high: Value
    bits: int  # neither is as far as 2 ** bits from zero


def _followed(tile: Value) -> Sequence[Value] | None:
    """The tiles whose intervals give this one's, as `_RULES` asks for them; None if no rule applies."""
    op = tile.op
    if not tile.type.shape or is_uniform(tile) or made_by(tile, ops.ARANGE):
        return ()
    if op is None or op.kind not in _RULES:
        return None
    operands = op.operands
    if op.kind is ops.SELECT:
        return operands[1:]
    if op.kind in (ops.CAST, ops.BITCAST):
        if operands[0].type.is_float or tile.type.bits == 1:
            return None
        return operands if operands[0].type.bits > 1 else ()
    if op.kind in (ops.DIV, ops.REM):
        return operands if is_uniform(operands[1]) else None
    if op.kind not in (ops.AND, ops.OR, ops.XOR, ops.SHL, ops.SHR):
        return operands
    number = literal(operands[1])
    if number is None or abs(number) >= (tile.type.bits if op.kind in (ops.SHL, ops.SHR) else 1 << 32):
        return None
    if op.kind is ops.AND:
        return () if number >= 0 else operands
    return operands if number >= 0 else None


def _unfollowed(root: Value, is_read: Callable[[Value], bool]) -> bool:
    """Whether the rules come to a tile that they cannot follow, and that may not be read through."""
    pending, seen = [root], {root}
    while pending:
        tile = pending.pop()
        if not is_read(tile):
            operands = _followed(tile)
            if operands is None or len(seen) > _MOST_FOLLOWED:
                return True
            pending += [operand for operand in operands if operand not in seen]
            seen.update(operands)
    return False


def _is_small(tile: Value, pointer: Value) -> bool:
    return tile.type.size * _LEAST_REUSE <= pointer.type.size


class _Intervals:
    """The answers hold if `conditions` are all true."""

    def __init__(self, evaluator: Evaluator, pointer: Value) -> None:
        self._evaluator, self._b, self._pointer = evaluator, evaluator.b, pointer
        self._known: dict[Value, _Interval] = {}
        self.conditions: list[Value] = []

    def addresses(self) -> _Interval:
        return self._narrowed(self._modular(self._pointer), _ROOM - 2)

    def _modular(self, tile: Value) -> _Interval:
        if tile not in self._known:
            self._known[tile] = self._find(tile)
        return self._known[tile]

    def _find(self, tile: Value) -> _Interval:
        if not tile.type.shape or is_uniform(tile):
            return self._point(self._evaluator.frame.scalar(scalar_of(tile) if tile.type.shape else tile))
        if made_by(tile, ops.ARANGE):
            return _constants(0, tile.type.size - 1)
        # The operands of a kept tile are gone, so they can be followed but not read.
        if (_is_small(tile, self._pointer) or self._evaluator.reads(tile)) and not is_arithmetic(tile):
            return self._read_through(tile)
        assert tile.op is not None
        return _RULES[tile.op.kind](self, tile.op)

    def _point(self, scalar: Value) -> _Interval:
        number = self._b.cast(scalar, I64)
        if isinstance(number, Constant) and number.value is not None:
            return _constants(number.value, number.value)
        return _Interval(number, number, scalar.type.bits)

    def _read_through(self, tile: Value) -> _Interval:
        b, shape = self._b, squeeze(tile.type)

        def visit(at: tuple[Position, ...], low: Value, high: Value) -> Sequence[Value]:
            if len(at) < len(shape):
                return b.repeat(0, shape[len(at)], 1, lambda k, *ends: visit((*at, k), *ends), low, high)
            element = b.cast(self._evaluator.fork().at(tile, index_in(tile.type, at, 0)), I64)
            return b.min(low, element), b.max(high, element)

        low, high = visit((), *map(position_value, integer_range(I64)[::-1]))
        return _Interval(low, high, tile.type.bits)

    def _within(self, found: _Interval, least: int, greatest: int) -> _Interval:
        b = self._b
        if found.low is found.high and -(1 << found.bits) < least:
            self.conditions.append(b.le(b.cast(b.sub(found.low, least), U64), greatest - least))
        else:
            self.conditions += [b.ge(found.low, least)] if -(1 << found.bits) + 1 < least else []
            self.conditions += [b.le(found.high, greatest)] if (1 << found.bits) - 1 > greatest else []
        return found._replace(bits=min(found.bits, max(-least, greatest).bit_length()))

    def _narrowed(self, found: _Interval, bits: int) -> _Interval:
        return self._within(found, 1 - (1 << bits), (1 << bits) - 1) if found.bits > bits else found

    def _actual(self, tile: Value) -> _Interval:
        """Of the values that the elements really have."""
        least, greatest = integer_range(I64 if tile.type.is_pointer else tile.type)
        return self._within(self._modular(tile), max(least, 1 - (1 << _ROOM)), min(greatest, (1 << _ROOM) - 1))

    def _sum(self, left: _Interval, right: _Interval) -> _Interval:
        b, left, right = self._b, self._narrowed(left, _ROOM), self._narrowed(right, _ROOM)
        return _Interval(b.add(left.low, right.low), b.add(left.high, right.high), max(left.bits, right.bits) + 1)

    def _negative(self, found: _Interval) -> _Interval:
        low, high, bits = self._narrowed(found, _ROOM)
        return _Interval(self._b.sub(0, high), self._b.sub(0, low), bits)

    def _product(self, left: _Interval, right: _Interval) -> _Interval:
        b, (shorter, longer) = self._b, sorted((left, right), key=lambda found: found.bits)
        shorter = self._narrowed(shorter, _ROOM // 2)
        longer = self._narrowed(longer, _ROOM - shorter.bits)
        bits = shorter.bits + longer.bits
        for found, factor in ((shorter, longer), (longer, shorter)):
            number = literal(factor.low)
            if number is not None and number == literal(factor.high) and number >= 0:
                return _Interval(b.mul(found.low, number), b.mul(found.high, number), bits)
        corners = [b.mul(x, y) for x in shorter[:2] for y in longer[:2]]
        return _Interval(b.least(corners), b.greatest(corners), bits)

    def _pairwise(self, for_low: OpKind, for_high: OpKind, left: _Interval, right: _Interval) -> _Interval:
        low, high = self._b.binary(for_low, left.low, right.low), self._b.binary(for_high, left.high, right.high)
        return _Interval(low, high, max(left.bits, right.bits))

    def _add(self, op: Operation) -> _Interval:
        left, right = map(self._modular, op.operands)
        return self._sum(left, right if op.kind is ops.ADD else self._negative(right))

    def _addptr(self, op: Operation) -> _Interval:
        (pointer, offset), size = op.operands, op.result.type.pointee.element_bytes
        count = self._actual(offset) if offset.type.bits < 64 else self._modular(offset)
        return self._sum(self._modular(pointer), self._product(count, _constants(size, size)))

    def _cast(self, op: Operation) -> _Interval:
        (source,) = op.operands
        if source.type.bits == 1:
            return _constants(0, 1)
        return self._actual(source) if op.result.type.bits > source.type.bits else self._modular(source)

    def _divide(self, op: Operation) -> _Interval:
        b, (low, high, bits), divisor = self._b, *map(self._actual, op.operands)
        self.conditions.append(b.gt(divisor.low, 0))
        if op.kind is ops.REM:
            greatest = b.sub(divisor.low, 1)
            return _Interval(b.max(b.min(low, 0), b.sub(0, greatest)), b.min(b.max(high, 0), greatest), bits)
        element = op.result.type.element  # narrow division is quicker
        low, high = (b.cast(b.div(b.cast(end, element), b.cast(divisor.low, element)), I64) for end in (low, high))
        return _Interval(low, high, bits)

    def _shift(self, op: Operation) -> _Interval:
        value, count = op.operands[0], literal(op.operands[1])
        if op.kind is ops.SHL:
            return self._product(self._modular(value), self._point(Constant(I64, 1 << count)))
        low, high, bits = self._actual(value)
        return _Interval(self._b.shr(low, count), self._b.shr(high, count), max(bits - count, 0) + 1)

    def _mix_bits(self, op: Operation) -> _Interval:
        """A number moves by no more than the bits that can change."""
        value, number = op.operands[0], literal(op.operands[1])
        if op.kind is ops.AND:
            return _constants(0, number) if number >= 0 else self._sum(self._modular(value), _constants(number + 1, 0))
        return self._sum(self._modular(value), _constants(-number if op.kind is ops.XOR else 0, number))


def _constants(low: int, high: int) -> _Interval:
    return _Interval(position_value(low), position_value(high), max(-low, high).bit_length())


_RULES: dict[OpKind, Callable[[_Intervals, Operation], _Interval]] = {
    **dict.fromkeys(MOVES, lambda self, op: self._modular(op.operands[0])),
    **dict.fromkeys((ops.ADD, ops.SUB), _Intervals._add),
    **dict.fromkeys((ops.CAST, ops.BITCAST), _Intervals._cast),
    **dict.fromkeys((ops.DIV, ops.REM), _Intervals._divide),
    **dict.fromkeys((ops.SHL, ops.SHR), _Intervals._shift),
    **dict.fromkeys((ops.AND, ops.OR, ops.XOR), _Intervals._mix_bits),
    **dict.fromkeys(
        (ops.MIN, ops.MAX), lambda self, op: self._pairwise(op.kind, op.kind, *map(self._actual, op.operands))
    ),
    ops.NEG: lambda self, op: self._negative(self._modular(op.operands[0])),
    ops.MUL: lambda self, op: self._product(*map(self._modular, op.operands)),
    ops.SELECT: lambda self, op: self._pairwise(ops.MIN, ops.MAX, *map(self._modular, op.operands[1:])),
    ops.ADDPTR: _Intervals._addptr,
}
