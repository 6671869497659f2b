"""A nest's loads and stores, each as direct as its stride and its mask allow."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilewright.analysis.addresses import Bound, Level
from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.types import I1
from tilewright.ir.values import Constant, Value, literal
from tilewright.targets.cpu import memory
from tilewright.targets.cpu.frame import Frame
from tilewright.targets.cpu.scoped import boolean, position_value
from tilewright.targets.cpu.sink import Chunk
from tilewright.targets.cpu.steps import mask_of, vector_axis
from tilewright.targets.cpu.survey import evaluate_polynomial, follow

# Emits the access at a scalar pointer with a step under a mask, and gives the chunk of a load.
_Direct = Callable[[Value, Value, Value], list[Value]]


class Run(NamedTuple):
    """A stretch of a row along which an access follows its stride."""

    origin: Value  # where the row would start if the run reached back that far
    end: Value | None  # None if the chunk at hand is known to lie within the run


class Access:
    """A load or a store."""

    def __init__(self, frame: Frame, op: Operation) -> None:
        self.frame = frame
        self.op = op
        self.pointer, self.mask = op.operands[0], mask_of(op)
        self.element = self.pointer.type.pointee
        axis, addresses = vector_axis(self.pointer.type), frame.plan.addresses
        self.stride = addresses.stride(self.pointer, axis)
        self.conditions = self.stride.conditions if self.stride else ()
        self.bounds = addresses.mask_bounds(self.mask, axis)
        self.is_masked = literal(self.mask) != 1
        self.is_contiguous = bool(self.stride and self.stride.step.constant == 1)
        self._short_steps = (0, 1, -1, 2) if op.kind is ops.LOAD else (1, -1)
        self._attrs = {"volatile": True} if op.attrs.get("volatile") else {}

    @property
    def is_compact(self) -> bool:
        """Whether a run of it takes few instructions for each register, so that unrolling is cheap."""
        step = self.stride and self.stride.step.constant
        return self.bounds.is_complete and step in self._short_steps

    def describe(self) -> dict[str, object]:
        """How the access is made, and why."""
        if self.stride is None:
            kind, reason = "gather", "the addresses along a row follow no stride that is known before the kernel runs"
        elif self.is_contiguous:
            kind, reason = "vector", "the addresses along a row are consecutive"
        else:
            kind, reason = "strided", f"the addresses along a row are {self.stride.step} elements apart"
        return {"location": self.op.location, "op": self.op.kind.name, "kind": kind, "reason": reason}

    def step(self) -> Value:
        assert self.stride is not None
        return evaluate_polynomial(self.frame, self.stride.step)

    def origin(self, first: Chunk) -> Value:
        b = self.frame.b
        return b.addptr(first.of(self.pointer), b.sub(0, b.mul(position_value(first.coordinates[-1]), self.step())))

    def assume_full(self, chunk: Chunk) -> None:
        true, index = Constant(I1, 1), chunk.index(self.mask)
        if self.bounds.is_complete:
            chunk.define(self.mask, true)
        for part in self.bounds.parts:
            if isinstance(part, Bound | Level) and part.mask:
                chunk.evaluator.known[part.mask, follow(self.frame.b, part, index)] = true

    def load(self, chunk: Chunk, run: Run | None) -> Value:
        b, width = self.frame.b, chunk.evaluator.width
        mask, other = chunk.of(self.mask), chunk.of(self.op.operands[2])
        if literal(mask) == 0:
            return other
        if width == 1:
            pointer = chunk.of(self.pointer)
            b.location = self.op.location
            return b.load(pointer, mask, other, **self._attrs)
        mask, other = b.spread(mask, width), b.spread(other, width)
        stays_scalar = run and run.end is None and literal(mask) == 1

        def direct(start: Value, step: Value, lanes: Value) -> list[Value]:
            if literal(step) == 1:
                return [b.load(start, lanes, other, **self._attrs)]
            loaded = memory.load_strided(b, start, step, width)
            return [loaded if stays_scalar else b.spread(loaded, width)]

        def gathered(pointers: Value) -> list[Value]:
            if self.stride:
                return [memory.call_gather(self.frame, pointers, mask, other)]
            return [memory.gather(b, pointers, mask, other, self.frame.dummy(self.element))]

        return self._emit(chunk, run, mask, direct, gathered)[0]

    def store(self, chunk: Chunk, values: Value, run: Run | None, streams: Value | None = None) -> None:
        b, width = self.frame.b, chunk.evaluator.width
        mask, values = chunk.lanes_of(self.mask), b.spread(values, width)
        if width == 1:
            pointer = chunk.of(self.pointer)
            b.location = self.op.location
            b.store(pointer, values, mask, **self._attrs)
            return

        def direct(start: Value, step: Value, lanes: Value) -> list[Value]:
            def plainly() -> None:
                b.store(start, values, lanes, **self._attrs)

            def past_the_cache() -> None:
                b.store(start, values, lanes, nontemporal=True, align=16)

            if literal(step) == 1:
                b.choose(streams or boolean(False), past_the_cache, plainly)
            else:
                memory.store_strided(b, start, step, values)
            return []

        def scattered(pointers: Value) -> list[Value]:
            if self.stride:
                memory.call_scatter(self.frame, pointers, mask, values)
            else:
                memory.scatter(b, pointers, mask, values, self.frame.dummy(self.element))
            return []

        self._emit(chunk, run, mask, direct, scattered)

    def _emit(
        self, chunk: Chunk, run: Run | None, mask: Value, direct: _Direct, by_lanes: Callable[[Value], list[Value]]
    ) -> list[Value]:
        b, at = self.frame.b, position_value(chunk.coordinates[-1])
        if run is None:
            pointers = chunk.lanes_of(self.pointer)
            b.location = self.op.location
            start, step, is_regular = b.extract(pointers, 0), position_value(1), memory.consecutive(b, pointers)
        else:
            b.location = self.op.location
            step = self.step()
            start = b.addptr(run.origin, b.mul(at, step))
            is_regular = (
                b.le(b.add(at, chunk.evaluator.width), run.end) if run.end and self.conditions else boolean(True)
            )
        if literal(mask) != 1 and not (literal(step) == 1 and self.frame.unit.masks(self.element)):
            is_regular = (
                b.and_(is_regular, b.every_lane(mask)) if literal(step) in self._short_steps else boolean(False)
            )
            mask = Constant(mask.type, 1)

        def irregular() -> list[Value]:
            pointers = chunk.fork().lanes_of(self.pointer)
            b.location = self.op.location
            return by_lanes(pointers)

        return list(b.choose(is_regular, lambda: direct(start, step, mask), irregular, likely=True if run else None))
