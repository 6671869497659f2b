"""Emits one loop nest. Each row is surveyed, and then goes through up to four versions of the nest's body:

* *full*: several registers wide, where addresses follow their strides and the masks' bounds are all true;
* *general*: one register wide, with masks, and with gathers where a stride fails;
* *empty*: from where every mask is false to the end of the row, with no access at all;
* a last general chunk, if the row's length is not a multiple of the register's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from tilewright.analysis.addresses import NoWrap
from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.types import I1, I64
from tilewright.ir.values import Constant, Value
from tilewright.targets.cpu.access import Access
from tilewright.targets.cpu.costs import instructions_in
from tilewright.targets.cpu.evaluate import Evaluator, index_in, locate
from tilewright.targets.cpu.frame import Frame, dense_strides
from tilewright.targets.cpu.overlap import check_overlap, root_of
from tilewright.targets.cpu.scoped import Position, position_value
from tilewright.targets.cpu.sinks import Chunk, Sink, make_sink
from tilewright.targets.cpu.steps import Nest
from tilewright.targets.cpu.survey import Surveyor
from tilewright.targets.cpu.unit import CACHE_LINE
from tilewright.targets.cpu.prefetch import fetch_chunk, forecast

State = Sequence[Value]  # of all the sinks, end to end
Row = tuple[Position, ...]

_UNROLLED_INSTRUCTIONS = 96
_MOST_UNROLLED = 4
# An output this large would push everything else out of the cache, and not be there itself when it is next read.
_STREAMED_BYTES = 12 << 20
_LONG_ROW_BYTES = 2048  # in a shorter row, streaming needs whole cache lines

_TRUE, _FALSE = (lambda: Constant(I1, 1)), (lambda: Constant(I1, 0))


class _Run(NamedTuple):
    """What a survey found, from its position on."""

    regular_end: Value
    full_start: Value
    full_end: Value
    origins: Sequence[Value]  # of the accesses that have a stride

    def flat(self) -> list[Value]:
        return [*self[:3], *self.origins]  # type: ignore[list-item]


def emit_nest(frame: Frame, nest: Nest) -> None:
    with frame.b.scope():
        _NestEmitter(frame, nest).emit()


class _NestEmitter:
    def __init__(self, frame: Frame, nest: Nest, drained: Value | None = None) -> None:
        """With `drained`, the nest's store takes its values from that staging area."""
        self.frame, self.b, self.nest = frame, frame.b, nest
        self.drained = drained
        self.length = nest.shape[-1]
        self.sinks = [make_sink(frame, op) for op in nest.sinks if op.kind is not ops.STORE]
        self.accesses = {op: Access(frame, op) for op in nest.accesses}
        self.store = next((access for op, access in self.accesses.items() if op.kind is ops.STORE), None)
        own = {result for sink in self.sinks if sink.writes_results for result in sink.op.results}
        self.written = [tile for tile in nest.writes if tile not in own and tile is not nest.staging]
        longest = 1 << self.length.bit_length() - 1
        takes_vectors = all(sink.takes_vectors for sink in self.sinks)
        self.width = min(frame.unit.vector_bytes // 4, longest) if takes_vectors else 1
        self.full_width = min(self.width * self._unrolling(), longest) if takes_vectors else 1
        self.whole_chunks_end = self.length - self.length % self.width
        self.strided = [access for access in self.accesses.values() if access.stride and self.width > 1]
        self.masked = [access for access in self.accesses.values() if access.is_masked]
        self.is_fused: Value = _TRUE()  # whether the store goes straight to memory
        self.streams: Value = _FALSE()

    def _unrolling(self) -> int:
        if not all(access.is_compact for access in self.accesses.values()):
            return 1
        count = instructions_in(self.nest)
        return min(1 << max(_UNROLLED_INSTRUCTIONS // max(count, 1), 1).bit_length() - 1, _MOST_UNROLLED)

    def emit(self) -> None:
        nest, b = self.nest, self.b
        b.location = next((op.location for op in (*nest.sinks, *(t.op for t in nest.writes)) if op), b.location)
        if self.frame.runner.record and not self.drained:
            for access in self.accesses.values():
                self.frame.runner.note("access", access.describe())
        self.frame.forecasts |= {load: forecast(self._evaluator(1), load) for load in nest.forecasts}
        for sink in self.sinks:
            sink.begin_nest()
        if self.store and not self.drained:
            self._prepare_store(self.store)
        self._rows(())
        if nest.staging and self.store:
            reads = {**nest.reads, nest.staging: True}
            drain = _NestEmitter(self.frame, Nest(reads, shape=nest.shape, sinks=[self.store.op]), nest.staging)
            b.choose(self.is_fused, lambda: (), drain.emit, likely=True)

    def _prepare_store(self, store: Access) -> None:
        frame, b = self.frame, self.b
        is_apart: Value = _TRUE()
        if self.nest.staging:
            self.is_fused, is_apart = check_overlap(self._evaluator(1), store.op, self.nest.checked_loads)
        size, root = store.element.element_bytes, root_of(store.pointer)
        rewrites = any(root_of(op.operands[0]) is root for op in frame.plan.loads)
        is_wide = self.full_width * size % 16 == 0 and self.length * size >= 2 * CACHE_LINE
        if frame.may_stream and store.is_contiguous and store.is_compact and is_wide and not rewrites:
            frame.has_streamed = True
            programs = -(-_STREAMED_BYTES // (store.pointer.type.size * size))
            self.streams = b.all_of([b.ge(reduce(b.mul, frame.grid), programs), is_apart, self.is_fused])

    def _evaluator(self, width: int, loader: Callable[[Evaluator, Operation], Value] | None = None) -> Evaluator:
        return Evaluator(self.frame, self.nest.reads, width, loader)

    def _rows(self, outer: Row) -> None:
        if len(outer) < len(self.nest.shape) - 1:
            self.b.repeat(0, self.nest.shape[len(outer)], 1, lambda index: self._rows((*outer, index)))
            return
        states = [sink.begin_row(self.width) for sink in self.sinks]
        self._state_sizes = [len(state) for state in states]
        state = self._row(outer, [value for state in states for value in state])
        for sink, own in self._split(state):
            sink.end_row(outer, own)

    def _split(self, state: State) -> list[tuple[Sink, State]]:
        values = iter(state)
        return [(sink, [next(values) for _ in range(n)]) for sink, n in zip(self.sinks, self._state_sizes, strict=True)]

    def _row(self, row: Row, state: State) -> State:
        b, end = self.b, self.whole_chunks_end
        if self.width == 1:
            nothing = _Run(*[position_value(0)] * 3, ())  # type: ignore[call-arg]
            return b.repeat(0, end, 1, partial(self._general, row, nothing, 1), *state)
        run, live_end = self._survey(row, 0)
        if all(isinstance(value, Constant) for value in run[:3]) and run.full_end.value == self.length:  # type: ignore[attr-defined]
            if run.full_start.value == 0:  # type: ignore[attr-defined]
                return self._plain_row(row, run, state)
        if self.drained or self.nest.shape == (self.width,):
            state = b.repeat(0, end, self.width, partial(self._general, row, run, self.width), *state)
        else:
            run, state = self._surveyed_row(row, run, live_end, state)
        return self._general(row, run, self.length - end, end, *state) if end < self.length else state

    def _plain_row(self, row: Row, run: _Run, state: State) -> State:
        """A row with nothing to check."""
        start = 0
        for width in (self.full_width, self.width, self.length % self.width):
            end = start + (self.length - start) // width * width if width else start
            if start < end:
                state = self.b.repeat(start, end, width, partial(self._full, row, run, width), *state)
            start = end
        return state

    def _surveyed_row(self, row: Row, first: _Run, live_end: Value | None, initial: State) -> tuple[_Run, State]:
        b, width, full_width = self.b, self.width, self.full_width
        end = position_value(self.whole_chunks_end)
        stop = b.min(b.and_(b.add(live_end, width - 1), -width), end) if live_end else end
        conditions = [c for access in self.strided if access.stride for c in access.stride.conditions]
        conditions += [c for access in self.masked for c in access.bounds.conditions]
        runs_end = not all(isinstance(condition, NoWrap) for condition in conditions)
        carried = first.flat() if runs_end else []

        def unpack(values: State) -> tuple[_Run, State]:
            run = _Run(values[0], values[1], values[2], values[3 : len(carried)]) if runs_end else first
            return run, values[len(carried) :]

        def advance(at: Value, *values: Value) -> State:
            run, state = unpack(values)
            run_end = b.and_(run.full_end, -full_width)
            is_full = b.all_of([b.eq(b.and_(at, full_width - 1), 0), b.ge(at, run.full_start), b.lt(at, run_end)])
            at, *state = b.choose(
                is_full,
                lambda: [
                    run_end,
                    *b.repeat(at, run_end, full_width, partial(self._full, row, run, full_width), *state),
                ],
                lambda: [b.add(at, width), *self._general(row, run, width, at, *state)],
                likely=True,
            )
            if not runs_end:
                return [at, *state]
            has_ended = b.and_(b.gt(b.add(at, width), b.min(run.regular_end, run.full_end)), b.lt(at, stop))
            return [at, *b.choose(has_ended, lambda: self._survey(row, at)[0].flat(), run.flat, likely=False), *state]

        values = [*carried, *initial]
        run, state = unpack(
            b.choose(b.gt(stop, 0), lambda: b.repeat_below(stop, advance, position_value(0), *values), lambda: values)
        )
        if live_end:
            return run, b.choose(b.lt(stop, end), lambda: self._empty(row, stop, state), lambda: state, likely=False)
        return run, state

    def _survey(self, row: Row, at: Position) -> tuple[_Run, Value | None]:
        """The run that starts at a position, and where the masks are all false from, if an empty version can follow."""
        b = self.b
        first = Chunk(self._evaluator(1), (*row, at))
        surveyor, length = Surveyor(first.evaluator, at, self.length), position_value(self.length)
        ends = [surveyor.holds_until(a.stride.conditions, first.index(a.pointer)) for a in self.strided if a.stride]
        regular_end = full_end = reduce(b.min, dict.fromkeys(ends or [length]))
        spans, live_ends = [], []
        for access in {access.mask: access for access in self.masked}.values():
            index = first.index(access.mask)
            known_end = surveyor.holds_until(access.bounds.conditions, index)
            spans.append(surveyor.true_span(access.bounds, index))
            live_ends.append(b.select(b.ge(known_end, length), spans[-1].end, length))
            full_end = b.min(full_end, known_end)
        full = surveyor.overlap(spans)
        run = _Run(regular_end, full.start, b.min(full_end, full.end), [a.origin(first) for a in self.strided])
        can_be_empty = all(access.bounds.parts for access in self.masked) and (not self.store or self.store.is_masked)
        return run, reduce(b.max, live_ends) if live_ends and can_be_empty else None

    def _chunk(self, coordinates: Row, width: int, origins: dict[Access, Value], is_regular: Value) -> Chunk:
        def load(evaluator: Evaluator, op: Operation) -> Value:
            access = self.accesses[op]
            regular = is_regular if access.stride and access.stride.conditions else _TRUE()
            return access.load(Chunk(evaluator, coordinates), origins.get(access), regular)

        return Chunk(self._evaluator(width, load), coordinates)

    def _full(self, row: Row, run: _Run, width: int, at: Position, *state: Value) -> State:
        b, store = self.b, self.store
        origins = dict(zip(self.strided, run.origins, strict=True))
        chunk = self._chunk((*row, at), width, origins, _TRUE())
        for access in self.masked:
            access.assume_full(chunk)
        for load in self.nest.prefetches:
            fetch_chunk(self.frame, self.frame.forecasts[load], chunk.coordinates, width)

        def emit_store(values: Value) -> None:
            assert store is not None
            origin, streams = origins.get(store), self.streams if width == self.full_width else _FALSE()
            if origin and (staging := self.nest.staging):
                index = index_in(staging.type, (*row, 0), 0)
                staged, _ = locate(b, self.frame.buffer(staging), dense_strides(staging.type.shape), index)
                origin = b.select(self.is_fused, origin, staged)
            if origin:
                alignment = 16 if self.length * store.element.element_bytes >= _LONG_ROW_BYTES else CACHE_LINE
                streams = b.and_(streams, b.eq(b.and_(b.cast(origin, I64), alignment - 1), 0))
            store.store(chunk, values, origin, _TRUE(), streams)

        is_direct = width > 1 and store and (store.bounds.is_complete or not self.nest.staging)
        return self._body(chunk, state, emit_store if is_direct else partial(self._store, chunk, origins, _TRUE()))

    def _general(self, row: Row, run: _Run, width: int, at: Position, *state: Value) -> State:
        origins = dict(zip(self.strided, run.origins, strict=True))
        is_regular = self.b.le(position_value(self.b.advance(at, width)), run.regular_end)
        chunk = self._chunk((*row, at), width, origins, is_regular)
        return self._body(chunk, state, partial(self._store, chunk, origins, is_regular))

    def _store(self, chunk: Chunk, origins: dict[Access, Value], is_regular: Value, values: Value) -> None:
        store, staging = self.store, self.nest.staging
        assert store is not None
        regular = is_regular if store.stride and store.stride.conditions else _TRUE()
        self.b.choose(
            self.is_fused,
            lambda: store.store(chunk.fork(), values, origins.get(store), regular, _FALSE()),
            lambda: staging and chunk.evaluator.write(staging, chunk.index(staging), values),  # type: ignore[arg-type,return-value]
            likely=True,
        )

    def _body(self, chunk: Chunk, state: State, emit_store: Callable[[Value], None]) -> State:
        """Everything is read before anything is overwritten, in memory and in scratch."""
        state = [value for sink, own in self._split(state) for value in sink.take(chunk, own)]
        written = [chunk.of(tile) for tile in self.written]
        if self.store:
            emit_store(chunk.of(self.drained or self.store.op.operands[1]))
        for tile, values in zip(self.written, written, strict=True):
            chunk.evaluator.write(tile, chunk.index(tile), values)
        return state

    def _empty_chunk(self, row: Row, at: Position) -> Chunk:
        chunk = self._chunk((*row, at), self.width, {}, _FALSE())
        for access in self.masked:
            chunk.define(access.mask, _FALSE())
        return chunk

    def _empty(self, row: Row, start: Value, initial: State) -> State:
        b, demands, masks = self.b, self.frame.plan.demands, {access.mask for access in self.masked}
        written = [tile for tile in self.written if demands.get(tile) not in masks]
        count, first = b.sub(self.whole_chunks_end, start), self._empty_chunk(row, start)
        has_scans = any(sink.op.kind is ops.SCAN for sink in self.sinks)
        state: list[Value] = []
        looping = set()
        for sink, own in self._split(initial):
            is_unwanted = sink.op.kind is ops.SCAN and all(demands.get(tile) in masks for tile in sink.op.results)
            is_unwanted = is_unwanted and len(self.sinks) == 1 and not written
            after = own if is_unwanted else None if has_scans else sink.take_repeated(first, count, own)
            state += own if after is None else after
            if after is None:
                looping.add(sink)

        def take(at: Value, *state: Value) -> State:
            chunk = self._empty_chunk(row, at)
            after = [v for sink, own in self._split(state) for v in (sink.take(chunk, own) if sink in looping else own)]
            for tile, values in [(tile, chunk.of(tile)) for tile in written]:
                chunk.evaluator.write(tile, chunk.index(tile), values)
            return after

        return b.repeat(start, self.whole_chunks_end, self.width, take, *state) if looping or written else state
