"""Atomics on tiles. A locked instruction costs the same whatever its size, so neighbours go sixteen bytes at a time."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.types import I1, I64, U64, vector_of
from tilewright.ir.values import Constant, Value
from tilewright.targets.cpu.combiner import Chunks
from tilewright.targets.cpu.frame import Frame
from tilewright.targets.cpu.memory import consecutive
from tilewright.targets.cpu.ops import WIDE_CAS
from tilewright.targets.cpu.sink import Chunk, Sink
from tilewright.targets.cpu.steps import vector_axis

_WIDE_BYTES = 16
_UPDATES = {"add": ops.ADD, "min": ops.MIN, "max": ops.MAX, "and": ops.AND, "or": ops.OR, "xor": ops.XOR}


class Atomic(Sink):
    writes_results = False

    def __init__(self, frame: Frame, op: Operation) -> None:
        super().__init__(frame, op)
        pointer = op.operands[0]
        stride = frame.plan.addresses.stride(pointer, vector_axis(pointer.type))
        groups = frame.unit.has_wide_cas and op.attrs.get("op") in _UPDATES and stride and stride.step.constant == 1
        lanes = _WIDE_BYTES // op.result.type.element_bytes
        self.most_lanes = lanes if groups and lanes <= frame.unit.vector_bytes // 4 else 1

    def take(self, chunk: Chunk, state: Chunks) -> Chunks:
        b, operands = self.b, [chunk.lanes_of(operand) for operand in self.op.operands]
        b.location = self.op.location
        if chunk.evaluator.width == 1:
            old = self._one(operands)
        elif chunk.evaluator.width < self.most_lanes:
            (old,) = self._lane_by_lane(operands)
        else:
            pointers, values, mask = operands
            start = b.extract(pointers, 0)
            is_aligned = b.eq(b.and_(b.cast(start, I64), _WIDE_BYTES - 1), 0)
            is_whole = b.all_of([is_aligned, consecutive(b, pointers), b.every_lane(mask)])
            (old,) = b.choose(is_whole, lambda: self._together(start, values), lambda: self._lane_by_lane(operands))
        chunk.define(self.op.result, old)
        return ()

    def _one(self, scalars: Sequence[Value]) -> Value:
        return self.b.op(self.op.kind, scalars, (self.op.result.type.element,), **self.op.attrs).result

    def _lane_by_lane(self, vectors: Sequence[Value]) -> Sequence[Value]:
        b, type = self.b, vectors[1].type

        def update(lane: Value, old: Value) -> list[Value]:
            return [b.insert(old, self._one([b.extract(vector, lane) for vector in vectors]), lane)]

        return b.repeat(0, type.size, 1, update, Constant(type, 0))

    def _together(self, start: Value, values: Value) -> Sequence[Value]:
        b, words = self.b, vector_of(2, U64)

        def attempt(_: Value, expected: Value) -> Sequence[Value]:
            updated = b.binary(_UPDATES[self.op.attrs["op"]], expected, values)
            operands = start, b.value(ops.BITCAST, (expected,), words), b.value(ops.BITCAST, (updated,), words)
            swapped, found = b.op(WIDE_CAS, operands, (I1, words)).results
            return b.cast(swapped, I64), b.value(ops.BITCAST, (found,), values.type)

        # The first guess need not be read atomically: a torn one only fails.
        guess = b.load(start, None, Constant(values.type, 0), volatile=True)
        return b.repeat_below(Constant(I64, 1), attempt, Constant(I64, 0), guess)
