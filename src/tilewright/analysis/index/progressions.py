"""Scalars that advance by a fixed step in each iteration of a counted loop, as code that runs before the loop.

A check that holds at both ends of a progression, and is a range, holds in every iteration. Starts and steps are right
modulo their type's width; `line` gives whole numbers, and adds to `conditions` what makes them so.
"""

from __future__ import annotations

from typing import NamedTuple

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Operation
from tilewright.ir.loops import Loop
from tilewright.ir.types import I64, U64, integer_range, integer_type
from tilewright.ir.values import Argument, Constant, Value, literal

_DEEPEST = 100
_MOST_ITERATIONS = _LONGEST_STEP = 1 << 30  # so that their product, added to a start, stays inside an i64
_FURTHEST_START = 1 << 60


class Progression(NamedTuple):
    start: Value
    step: Value  # for a pointer, an i64 of pointees

    @property
    def is_level(self) -> bool:
        return literal(self.step) == 0


class NoProgression(Exception):
    pass


class Progressions:
    """`b` builds before the loop. With no loop, every value is level, and there is one iteration.

    One of the conditions is that the loop runs at all.
    """

    def __init__(self, b: Builder, loop: Loop | None) -> None:
        self._b, self._loop = b, loop
        self._known: dict[Value, Progression | None] = {}
        self._lines: dict[Value, Progression] = {}
        self.conditions: list[Value] = []
        self.last: Value = Constant(I64, 0)  # the number of the last iteration
        if loop:
            self.last = b.sub(b.cast(loop.header.terminator.operands[1], I64), 1)
            self.conditions.append(self.is_within(self.last, 0, _MOST_ITERATIONS - 1))

    def of(self, value: Value, depth: int = 0) -> Progression:
        """Raises `NoProgression` if it is none."""
        if not self._loop or self._loop.is_invariant(value):
            return _level(value)
        if value not in self._known and depth < _DEEPEST:
            self._known[value] = None  # so that a cycle ends
            self._known[value] = self._computed(value.op, depth + 1) if value.op else self._carried(value, depth + 1)
        if not (found := self._known.get(value)):
            raise NoProgression
        return found

    def level(self, value: Value, depth: int = 0) -> Value:
        """One that the loop does not change."""
        if not (found := self.of(value, depth)).is_level:
            raise NoProgression
        return found.start

    def line(self, value: Value, depth: int = 0) -> Progression:
        """An integer's start and step as i64s, such that it never wraps."""
        if value not in self._lines:
            b, type, (start, step) = self._b, value.type, self.of(value, depth)
            line = self._lines[value] = Progression(
                b.cast(start, I64), b.cast(b.cast(step, integer_type(type.bits)), I64)
            )
            least, greatest = integer_range(type)
            if type.bits == 64:
                least, greatest = max(least, -_FURTHEST_START), _FURTHEST_START
                self.conditions += [self.is_within(line.start, least, greatest)]
            if not line.is_level:
                self.conditions += [self.is_within(line.step, -_LONGEST_STEP, _LONGEST_STEP)]
                self.conditions += [self.is_within(self.end(line), least, greatest)]
        return self._lines[value]

    def end(self, line: Progression) -> Value:
        """Its value in the last iteration."""
        return self._b.add(line.start, self._b.mul(self.last, line.step))

    def is_within(self, value: Value, least: int, greatest: int) -> Value:
        """Of an i64."""
        return self._b.le(self._b.cast(self._b.sub(value, least), U64), greatest - least)

    def _carried(self, value: Value, depth: int) -> Progression | None:
        loop = self._loop
        if not (loop and isinstance(value, Argument) and value.block is loop.header):
            return None
        start, op = loop.entry_jump.operands[value.index], loop.back_jump.operands[value.index].op
        if value.type.is_float or op is None or op.kind not in (ops.ADD, ops.SUB, ops.ADDPTR):
            return None
        same, step = op.operands[::-1] if op.kind is ops.ADD and op.operands[1] is value else op.operands
        if same is not value:
            return None
        step = self.level(step, depth)
        if op.kind is ops.ADDPTR:
            return Progression(start, self._b.cast(step, I64))
        return Progression(start, self._b.unary(ops.NEG, step) if op.kind is ops.SUB else step)

    def _computed(self, op: Operation, depth: int) -> Progression | None:
        if not (op.kind.is_elementwise or op.kind in (ops.PROGRAM_ID, ops.NUM_PROGRAMS)):
            return None
        if op.kind is ops.HINT:  # its promise may hold only where it is made
            return self.of(op.operands[0], depth)
        b, type, parts = self._b, op.result.type, [self.of(operand, depth) for operand in op.operands]
        start, steps = b.value(op.kind, [part.start for part in parts], type, **op.attrs), [p.step for p in parts]
        if all(part.is_level for part in parts):
            return _level(start)
        if op.kind is ops.ADDPTR:
            is_wide = op.operands[1].type.bits == 64
            moved = b.cast(steps[1], I64) if is_wide else self.line(op.operands[1], depth).step
            return Progression(start, b.add(steps[0], moved))
        if not all(each.type.is_integer and each.type.bits > 1 for each in (*op.operands, op.result)):
            return None
        if op.kind in (ops.ADD, ops.SUB, ops.NEG):
            return Progression(start, b.value(op.kind, steps, type))
        if op.kind in (ops.MUL, ops.SHL) and parts[1].is_level:
            return Progression(start, b.binary(op.kind, steps[0], parts[1].start))
        if op.kind is ops.MUL and parts[0].is_level:
            return Progression(start, b.mul(parts[0].start, steps[1]))
        if op.kind in (ops.CAST, ops.BITCAST):
            widens = type.bits > op.operands[0].type.bits
            return Progression(start, b.cast(self.line(op.operands[0], depth).step if widens else steps[0], type))
        return None


def _level(value: Value) -> Progression:
    return Progression(value, Constant(value.type if value.type.is_integer else I64, 0))
