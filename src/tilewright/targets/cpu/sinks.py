"""What a nest does with its chunks, stores aside: reductions, scans, rearrangements and elementwise effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import I1, I32, I64, U8, U64, vector_of
from tilewright.ir.values import Constant, Value, literal
from tilewright.targets.cpu.combiner import Chunks, Combiner
from tilewright.targets.cpu.dot import packed_address
from tilewright.targets.cpu.evaluate import Evaluator, Index, index_in, locate
from tilewright.targets.cpu.frame import Frame, dense_strides, held
from tilewright.targets.cpu.ops import EXTENT, PACK
from tilewright.targets.cpu.scoped import Position, iota, position_value
from tilewright.targets.cpu.scratch import panel_size
from tilewright.targets.cpu.steps import vector_axis


class Chunk(NamedTuple):
    """Some consecutive elements of a row of a nest."""

    evaluator: Evaluator
    coordinates: tuple[Position, ...]

    def index(self, tile: Value) -> Index:
        return index_in(tile.type, self.coordinates, int(self.evaluator.width > 1))

    def of(self, tile: Value) -> Value:
        """A scalar if every lane is the same."""
        return self.evaluator.at(tile, self.index(tile))

    def lanes_of(self, tile: Value) -> Value:
        return self.evaluator.spread(self.of(tile))

    def define(self, tile: Value, value: Value) -> None:
        self.evaluator.known[tile, self.index(tile)] = value

    def fork(self) -> Chunk:
        return self._replace(evaluator=self.evaluator.fork())


class Sink:
    """Takes a row's chunks in order. Its state, some vectors, is carried from each to the next."""

    takes_vectors = True
    writes_results = True  # otherwise it defines their chunks, and the nest writes those that are needed

    def __init__(self, frame: Frame, op: Operation) -> None:
        self.frame = frame
        self.b = frame.b
        self.op = op

    def begin_nest(self) -> None:
        return

    def begin_row(self, width: int) -> Chunks:
        return ()

    def take(self, chunk: Chunk, state: Chunks) -> Chunks:
        raise NotImplementedError

    def take_repeated(self, chunk: Chunk, count: Value, state: Chunks) -> Chunks | None:
        """Take `count` elements at once, if the chunk shows that they are all equal and there is a closed form."""
        return None

    def end_row(self, row: Sequence[Position], state: Chunks) -> None:
        return


class _Combining(Sink):
    def __init__(self, frame: Frame, op: Operation) -> None:
        super().__init__(frame, op)
        self.axis: int = op.attrs["axis"]
        self.combiner = Combiner(frame, op.attrs["combine"])
        self.takes_vectors = self.combiner.takes_vectors

    def _operands(self, chunk: Chunk) -> tuple[Chunks, Index, Value]:
        """Their chunks, their index, and whether it is at the start of the axis."""
        chunks, index = [chunk.lanes_of(operand) for operand in self.op.operands], chunk.index(self.op.operands[0])
        self.b.location = self.op.location
        return chunks, index, self.b.eq(position_value(index.at[self.axis]), 0)


class _RowReduction(_Combining):
    """A wide chunk is folded before it meets the total, so the chain from one to the next is a single operation."""

    def begin_row(self, width: int) -> Chunks:
        return self.combiner.initial(width)

    def take(self, chunk: Chunk, state: Chunks) -> Chunks:
        new, _, is_first = self._operands(chunk)
        fold, width = self.combiner.fold, state[0].type.size
        if chunk.evaluator.width < width:  # the row's last few elements
            return self.combiner(fold(state, 1), fold(new, 1))
        return self.combiner.onto(state, fold(new, width), is_first)

    def take_repeated(self, chunk: Chunk, count: Value, state: Chunks) -> Chunks | None:
        b, plain, element = self.b, self.combiner.plain, chunk.of(self.op.operands[0])
        if not plain or plain.kind in (ops.MUL, ops.XOR) or element.type.shape:
            return None
        width = state[0].type.size
        if plain.kind is ops.ADD:
            if element.type is I1:
                return None
            element = b.mul(element, b.cast(b.div(count, width), element.type))
        return self.combiner(state, [b.spread(element, width)])

    def end_row(self, row: Sequence[Position], state: Chunks) -> None:
        self.b.location = self.op.location
        for result, total in zip(self.op.results, self.combiner.fold(state, 1), strict=True):
            if result.type.shape:
                Evaluator(self.frame, {}, 1).write(result, index_in(result.type, row, 0), total)
            else:
                self.frame.scalars[result] = total


class _ColumnReduction(_Combining):
    """Across rows, the totals stay in scratch."""

    def take(self, chunk: Chunk, state: Chunks) -> Chunks:
        new, index, is_first = self._operands(chunk)
        evaluator, index = chunk.evaluator, index.without(self.axis)
        totals = [evaluator.read(result, index) for result in self.op.results]
        combined = self.combiner.unless_first(is_first, new, self.combiner(totals, new))
        for result, total in zip(self.op.results, combined, strict=True):
            evaluator.write(result, index, total)
        return ()


class _RowScan(_Combining):
    """Each register is scanned by itself. The carry from one to the next is a single operation."""

    writes_results = False

    def begin_row(self, width: int) -> Chunks:
        return self.combiner.initial(width)

    def take(self, chunk: Chunk, state: Chunks) -> Chunks:
        b = self.b
        new, _, is_first = self._operands(chunk)
        width = min(state[0].type.size, chunk.evaluator.width)
        carry: Chunks = [b.part(vector, 0, width) for vector in state]
        pieces = []
        for start in range(0, chunk.evaluator.width, width):
            local = self._within([b.part(vector, start, width) for vector in new])
            pieces.append(self.combiner.onto(carry, local, is_first))
            last = [b.shuffle(vector, vector, [width - 1] * width) if width > 1 else vector for vector in local]
            carry, is_first = self.combiner.onto(carry, last, is_first), Constant(I1, 0)
        for result, parts in zip(self.op.results, zip(*pieces, strict=True), strict=True):
            chunk.define(result, b.joined(parts))
        return carry

    def _within(self, vectors: Chunks) -> Chunks:
        """In each round, the upper half of every block takes in the last lane of the lower half."""
        b, width, half = self.b, vectors[0].type.size, 1
        while half < width:
            sources = [min(lane // (2 * half) * 2 * half + half - 1, width - 1) for lane in range(width)]
            combined = self.combiner([b.shuffle(vector, vector, sources) for vector in vectors], vectors)
            blend = [lane + width * bool(lane & half) for lane in range(width)]
            vectors = [b.shuffle(old, new, blend) for old, new in zip(vectors, combined, strict=True)]
            half *= 2
        return vectors


class _ColumnScan(_Combining):
    writes_results = False

    def take(self, chunk: Chunk, state: Chunks) -> Chunks:
        b = self.b
        new, index, is_first = self._operands(chunk)
        above = index.moved(self.axis, b.max(b.sub(position_value(index.at[self.axis]), 1), 0))
        totals = [chunk.evaluator.read(result, above) for result in self.op.results]
        combined = self.combiner.unless_first(is_first, new, self.combiner(totals, new))
        for result, total in zip(self.op.results, combined, strict=True):
            chunk.define(result, total)
        return ()


class _Concatenation(Sink):
    """Of two tiles of one shape."""

    def take(self, chunk: Chunk, state: Chunks) -> Chunks:
        b, result, axis = self.b, self.op.result, self.op.attrs["axis"]
        first, second = map(chunk.lanes_of, self.op.operands)
        index, width = chunk.index(self.op.operands[0]), chunk.evaluator.width
        start, step = locate(b, self.frame.buffer(result), dense_strides(result.type.shape), index)
        if literal(step) == 2:
            pairs = b.shuffle(first, second, [lane // 2 + lane % 2 * width for lane in range(2 * width)])
            b.store(start, b.cast(pairs, held(result.type.element)))
        else:
            further = b.advance(index.at[axis], result.type.shape[axis] // 2)
            chunk.evaluator.write(result, index, first)
            chunk.evaluator.write(result, index.moved(axis, further, index.steps[axis]), second)
        return ()


class _Packing(Sink):
    def take(self, chunk: Chunk, state: Chunks) -> Chunks:
        b, result = self.b, self.op.result
        values, index = chunk.lanes_of(self.op.operands[0]), chunk.index(result)
        is_one_column = result.type.shape[-1] == 1
        width = values.type.size if is_one_column else min(values.type.size, self.op.attrs["width"])
        start = packed_address(self.frame, result, index.at)
        panel = panel_size(result)
        for lane in range(0, values.type.size, width):
            piece = b.part(values, lane, min(width, values.type.size - lane))
            b.store(b.addptr(start, lane // width * panel), piece)
        return ()


class _Extent(Sink):
    def begin_row(self, width: int) -> Chunks:
        return [Constant(vector_of(width, I32), 0)]

    def take(self, chunk: Chunk, state: Chunks) -> Chunks:
        b, width, (ends,) = self.b, chunk.evaluator.width, state
        after = b.add(b.spread(b.cast(position_value(b.advance(chunk.coordinates[-1], 1)), I32), width), iota(width, I32))
        found = b.select(chunk.lanes_of(self.op.operands[0]), after, 0)
        if width != ends.type.size:
            found = b.spread(b.greatest_lane(found), ends.type.size)
        return [b.max(ends, found)]

    def end_row(self, row: Sequence[Position], state: Chunks) -> None:
        self.frame.scalars[self.op.result] = self.b.greatest_lane(state[0])


class _Atomic(Sink):
    takes_vectors = False
    writes_results = False

    def take(self, chunk: Chunk, state: Chunks) -> Chunks:
        op, operands = self.op, [chunk.of(operand) for operand in self.op.operands]
        self.b.location = op.location
        chunk.define(op.result, self.b.op(op.kind, operands, (op.result.type.element,), **op.attrs).result)
        return ()


class _Assertion(Sink):
    def take(self, chunk: Chunk, state: Chunks) -> Chunks:
        check(self.frame, self.op, self.b.every_lane(chunk.of(self.op.operands[0])))
        return ()


def check(frame: Frame, assertion: Operation, holds: Value) -> None:
    """Leave the kernel with a fault unless a scalar is true."""
    b = frame.b
    b.location = assertion.location
    failed, passed = b.new_block("failed"), b.new_block("passed")
    b.branch(holds, passed, failed, likely=True)
    b.move_to(failed)
    with b.scope():
        b.store(frame.address(0, I64), frame.program)
        b.return_(Constant(I32, frame.add_site(assertion, message=assertion.attrs["message"])))
    b.move_to(passed)


class _Histogram(Sink):
    takes_vectors = False

    def begin_nest(self) -> None:
        size = Constant(I64, 4 * self.op.result.type.size)
        operands = self.frame.buffer(self.op.result), Constant(U8, 0), size, Constant(I1, 0)
        self.b.op(ops.EXTERN, operands, (), name="llvm.memset.p0.i64")

    def take(self, chunk: Chunk, state: Chunks) -> Chunks:
        b, (value, mask) = self.b, map(chunk.of, self.op.operands)
        bin = b.cast(value, U64)
        counts = b.and_(mask, b.lt(bin, self.op.result.type.size))
        address = b.select(counts, b.addptr(self.frame.buffer(self.op.result), bin), self.frame.dummy(I32))
        b.store(address, b.add(b.load(address), 1))
        return ()


_SINKS: dict[OpKind, type[Sink]] = {
    ops.REDUCE: _RowReduction,
    ops.SCAN: _RowScan,
    ops.CONCAT: _Concatenation,
    PACK: _Packing,
    EXTENT: _Extent,
    ops.ATOMIC: _Atomic,
    ops.CAS: _Atomic,
    ops.ASSERT: _Assertion,
    ops.HISTOGRAM: _Histogram,
}
_ACROSS_ROWS: dict[OpKind, type[Sink]] = {ops.REDUCE: _ColumnReduction, ops.SCAN: _ColumnScan}


def make_sink(frame: Frame, op: Operation) -> Sink:
    is_across = op.kind in _ACROSS_ROWS and op.attrs["axis"] != vector_axis(op.operands[0].type)
    return (_ACROSS_ROWS if is_across else _SINKS)[op.kind](frame, op)
