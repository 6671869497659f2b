"""Emits a nest that only reduces across rows with its loops exchanged, so that the totals stay in registers."""

from __future__ import annotations

import itertools
from functools import partial

from tilewright.ir import ops
from tilewright.ir.values import Value
from tilewright.targets.cpu.combiner import Chunks, Combiner
from tilewright.targets.cpu.costs import unrolling_of
from tilewright.targets.cpu.evaluate import Evaluator
from tilewright.targets.cpu.frame import Frame
from tilewright.targets.cpu.prefetch import fetch_chunk
from tilewright.targets.cpu.reductions import DownColumns
from tilewright.targets.cpu.scoped import Position
from tilewright.targets.cpu.sink import Chunk, split_state
from tilewright.targets.cpu.steps import Nest, long_axes


def runs_down_columns(frame: Frame, nest: Nest) -> bool:
    """Whether a nest only reduces the columns of something that is in the cache already."""
    return (
        bool(nest.sinks)
        and not nest.accesses
        and nest.shape[-1] % 4 == 0
        and all(
            op.kind is ops.REDUCE and long_axes(op.operands[0].type)[-2:-1] == [op.attrs["axis"]] for op in nest.sinks
        )
        and all(Combiner(frame, op.attrs["combine"]).takes_vectors for op in nest.sinks)
    )


def emit_by_columns(frame: Frame, nest: Nest) -> None:
    b, (*outer_sizes, height, length) = frame.b, nest.shape
    sinks = [DownColumns(frame, op) for op in nest.sinks]
    written = [tile for tile in nest.writes if tile.op not in nest.sinks]
    width = min(length & -length, frame.unit.vector_bytes // 4 * unrolling_of(nest))
    initial = [sink.begin_row(width) for sink in sinks]

    def chunk_at(*coordinates: Position) -> Chunk:
        return Chunk(Evaluator(frame, nest.reads, width), coordinates)

    def column(outer: tuple[Position, ...], at: Value) -> None:
        def take(row: Value, *state: Value) -> Chunks:
            chunk = chunk_at(*outer, row, at)
            fetch_chunk(frame, nest, chunk.coordinates, width)
            after = [
                v for sink, own in zip(sinks, split_state(state, initial), strict=True) for v in sink.take(chunk, own)
            ]
            chunk.write({tile: chunk.of(tile) for tile in written})
            return after

        totals = b.repeat(0, height, 1, take, *itertools.chain(*initial))
        for sink, own in zip(sinks, split_state(totals, initial), strict=True):
            sink.end_column(chunk_at(*outer, 0, at), own)

    b.repeat_nested(outer_sizes, lambda outer: b.repeat(0, length, width, partial(column, outer)))
