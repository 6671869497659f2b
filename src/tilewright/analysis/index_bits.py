"""The bits of an element's row-major index, in tiles whose sizes are powers of two.

Each axis owns a stretch of them, so a view only rearranges bits. A bit is written as its mask, such as 8, or as its
position, such as 3.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilewright.ir import ops
from tilewright.ir.fold import MOVES
from tilewright.ir.graph import Operation
from tilewright.ir.match import made_by
from tilewright.ir.values import Value

VIEWS = frozenset(MOVES)


def log2(size: int) -> int:
    """Rounded up."""
    return (size - 1).bit_length()


def axis_positions(shape: Sequence[int], axis: int) -> list[int]:
    first = log2(math.prod(shape[axis + 1 :]))
    return list(range(first, first + log2(shape[axis])))


def axis_bits(shape: Sequence[int], axis: int) -> list[int]:
    """From the least significant up."""
    return [1 << position for position in axis_positions(shape, axis)]


def all_bits(size: int) -> list[int]:
    return [1 << position for position in range(log2(size))]


def span(bits: Iterable[int]) -> list[int]:
    """Every combination of the bits, the first changing fastest."""
    combinations = [0]
    for bit in bits:
        combinations += [each ^ bit for each in combinations]
    return combinations


def apply(columns: Sequence[int], index: int) -> int:
    """The linear map over GF(2) that takes the bit at each position to its column."""
    image = 0
    while index:
        lowest = index & -index
        image ^= columns[lowest.bit_length() - 1]
        index ^= lowest
    return image


class BitView(NamedTuple):
    """Element `i` of the result is element `start ^ apply(sources, i)` of the operand."""

    sources: tuple[int, ...]
    start: int = 0


def bit_view(op: Operation) -> BitView | None:
    """None for an operation that is no view, or a slice that does more than fix some bits."""
    if op.kind not in VIEWS:
        return None
    source, result = op.operands[0].type.shape, op.result.type.shape
    if op.kind is ops.SPLAT:
        return BitView((0,) * log2(op.result.type.size))
    if op.kind is ops.RESHAPE:
        return BitView(tuple(all_bits(op.result.type.size)))
    sources: list[int] = []
    start = 0
    for axis in reversed(range(len(result))):
        bits, count = axis_bits(source, op.attrs["order"][axis] if op.kind is ops.PERMUTE else axis), log2(result[axis])
        if op.kind is ops.SLICE:
            first, step = op.attrs["starts"][axis], op.attrs["steps"][axis] if count else 1
            if step < 0 or step & (step - 1) or first & ((result[axis] - 1) * step) or log2(step) + count > len(bits):
                return None
            start |= apply(bits, first)
            bits = bits[log2(step) :]
        sources += bits[:count] or [0] * count
    return BitView(tuple(sources), start)


def under_views(tile: Value, bits: Sequence[int] = ()) -> tuple[Value, Sequence[int]]:
    """The tile of which this is a transposition or a reshape, and what these index bits are there."""
    while (op := made_by(tile, ops.PERMUTE, ops.RESHAPE)) and (view := bit_view(op)):
        tile, bits = op.operands[0], [apply(view.sources, bit) for bit in bits]
    return tile, bits
