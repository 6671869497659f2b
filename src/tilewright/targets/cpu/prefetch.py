"""Fetches the tile that a load will want next time, while a later step is busy computing.

Kernels alternate between waiting for memory and computing, and the processor's own prefetcher rests in between. Each load
remembers how far its address moved from one execution to the next, whether between trips of a loop or between
programs, and guesses that it will move as far again. A wrong guess costs only bandwidth.
"""

from __future__ import annotations

from typing import NamedTuple

from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.types import I32, I64, U8, PointerType
from tilewright.ir.values import Constant, Value
from tilewright.targets.cpu.evaluate import Evaluator, index_in
from tilewright.targets.cpu.frame import Frame
from tilewright.targets.cpu.scoped import Position, position_value
from tilewright.targets.cpu.steps import long_axes, mask_of, squeeze
from tilewright.targets.cpu.survey import Surveyor, evaluate_polynomial
from tilewright.targets.cpu.unit import CACHE_LINE

_READ, _SECOND_LEVEL, _DATA = 0, 2, 1


class Forecast(NamedTuple):
    """Where a load's next tile is expected."""

    start: Value
    rows: Value  # those that are likely to be read
    row_step: Value  # in bytes
    shape: tuple[int, int]
    element_bytes: int


def forecast(evaluator: Evaluator, load: Operation) -> Forecast:
    frame, b, pointer = evaluator.frame, evaluator.b, load.operands[0]
    index, size = index_in(pointer.type, (), 0), pointer.type.pointee.element_bytes
    address = b.cast(evaluator.at(pointer, index), I64)
    # A distance is believed once it has been seen twice running, so that the jump at the start of a loop is not.
    slots = [frame.lasting_slot() for _ in range(3)]
    last_address, last_distance, believed = (b.load(slot) for slot in slots)
    distance = b.sub(address, last_address)
    believed = b.select(b.eq(distance, last_distance), distance, believed)
    for slot, value in zip(slots, (address, distance, believed), strict=True):
        b.store(slot, value)
    start = b.cast(b.add(address, believed), PointerType(U8))
    *outer, columns = squeeze(pointer.type)
    if not outer:
        return Forecast(start, position_value(1), position_value(0), (1, columns), size)
    axis, addresses = long_axes(pointer.type)[0], frame.plan.addresses
    stride, surveyor = addresses.stride(pointer, axis), Surveyor(evaluator, 0, outer[0])
    assert stride is not None
    rows = surveyor.holds_until(stride.conditions, index)
    rows = b.min(rows, surveyor.true_span(addresses.mask_bounds(mask_of(load), axis), index).end)
    return Forecast(start, rows, b.mul(evaluate_polynomial(frame, stride.step), size), (outer[0], columns), size)


def fetch_chunk(frame: Frame, next_tile: Forecast, coordinates: tuple[Position, ...], width: int) -> None:
    """From a nest of the tile's own shape."""
    b, size = frame.b, next_tile.element_bytes
    row = b.addptr(next_tile.start, b.mul(position_value(coordinates[0]), next_tile.row_step))
    _fetch(frame, b.element_address(row, coordinates[-1:], (size,)), range(0, width * size, CACHE_LINE))


def fetch_share(frame: Frame, next_tile: Forecast, turn: Value, turns: int) -> None:
    """From the `turn`th of so many equal pieces of work."""
    b, (rows, columns) = frame.b, next_tile.shape
    row_bytes = columns * next_tile.element_bytes
    pieces = min(1 << max(turns // rows, 1).bit_length() - 1, 1 << (-(-row_bytes // CACHE_LINE)).bit_length() - 1)
    piece_bytes, rows_each = -(-row_bytes // pieces), -(-rows // turns)
    first = b.mul(b.shr(turn, pieces.bit_length() - 1), rows_each)
    start = b.addptr(next_tile.start, b.mul(b.and_(turn, pieces - 1), piece_bytes))
    # A row that starts within a line also ends within one.
    offsets = [*range(0, piece_bytes, CACHE_LINE), piece_bytes - 1]

    def fetch_row(row: Value) -> None:
        _fetch(frame, b.addptr(start, b.mul(row, next_tile.row_step)), offsets)

    def fetch_rows() -> None:
        b.repeat(0, rows_each, 1, lambda k: fetch_row(b.add(first, k)))

    b.choose(b.lt(first, next_tile.rows), fetch_rows)


def _fetch(frame: Frame, start: Value, offsets: range | list[int]) -> None:
    hints = [Constant(I32, hint) for hint in (_READ, _SECOND_LEVEL, _DATA)]
    for offset in offsets:
        frame.b.op(ops.EXTERN, (frame.b.addptr(start, offset), *hints), (), name="llvm.prefetch.p0")
