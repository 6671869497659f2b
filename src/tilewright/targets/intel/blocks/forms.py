"""The shapes that a block instruction may have, and which elements each gives to which lane.

They are those that OpenCL's environment specification lists. A layout can be moved by a form if its lanes are the
form's, and the form's other bits count registers. DPAS's operands and its result are such layouts.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.analysis.index_bits import axis_bits, log2
from tilewright.ir.graph import Function, Operation
from tilewright.ir.types import Type
from tilewright.targets.gpu.layout.annotations import LAYOUT
from tilewright.targets.gpu.linear_layout import Layout
from tilewright.targets.gpu.machine import WORD
from tilewright.targets.intel.blocks.ops import BLOCK_LOAD, BLOCK_STORE

LANE_BITS = 4
ROW_BYTES, MOST_ROWS = 64, 32  # of one instruction


class Form(NamedTuple):
    """The last three fields are bits of the tile's index."""

    name: str
    shape: tuple[int, int, int, int]  # the instruction's element size, and its blocks' width, height and count
    lanes: list[int]
    packed: list[int]  # those within one register
    registers: list[int]


def forms(tile: Type, inner: int, is_store: bool, is_right: bool = False) -> Iterator[Form]:
    """All that the tile is large enough for, the best first."""
    (outer,) = (axis for axis, length in enumerate(tile.shape) if length > 1 and axis != inner)
    x, y, size = axis_bits(tile.shape, inner), axis_bits(tile.shape, outer), tile.element_bytes
    if is_store:
        return _plain("Store", x, y[:3], size, [(size, size, 0), *[(1, 2, 0)] * (size == 1)])
    units = [(unit, held, more) for unit, held, more in ((size, 2, 1), (size, 2, 0), (WORD, WORD, 0)) if held >= size]
    plain = itertools.chain(_plain("Load", x, y[:5], size, units), _narrow(x, y[:5], size))
    packed = _transformed(x, y[:5], size)
    return itertools.chain(*((packed, plain) if is_right else (plain, packed)), _transposed(x, y, size))


def _plain(name: str, x: list[int], y: list[int], size: int, units: list[tuple[int, int, int]]) -> Iterator[Form]:
    """A lane has a piece of each row. A unit is the element's and the piece's bytes, and the count's bits."""
    for rows in range(len(y), -1, -1):
        for unit, held, more in units:
            packed = log2(held // size)
            if len(x) >= (end := packed + LANE_BITS) + more:
                shape = unit, (held << LANE_BITS) // unit, 1 << rows, 1 << more
                yield Form(name, shape, x[packed:end], x[:packed], y[:rows] + x[end : end + more])


def _narrow(x: list[int], y: list[int], size: int) -> Iterator[Form]:
    """A byte for each lane, from four blocks; or rows of eight words, two at a time, as DPAS wants tf32."""
    for rows in range(len(y), 2, -1):
        if size == 1 and len(x) >= 6:
            yield Form("Load", (1, 16, 1 << rows, 4), x[:4], [], y[:rows] + x[4:6])
        for more in (1, 0):
            if size == WORD and len(x) >= 3 + more:
                yield Form("Load", (WORD, 8, 1 << rows, 1 << more), [*x[:3], y[0]], [], y[1:rows] + x[3 : 3 + more])


def _transformed(x: list[int], y: list[int], size: int) -> Iterator[Form]:
    """A lane has a column, with as many of its rows in each word as fit."""
    packed = log2(WORD // size)
    for rows in range(len(y), packed + 2, -1) if packed else ():
        for more in range(min(packed, len(x) - LANE_BITS), -1, -1):
            registers = y[packed:rows] + x[LANE_BITS : LANE_BITS + more]
            yield Form("LoadTransform", (size, 16, 1 << rows, 1 << more), x[:LANE_BITS], y[:packed], registers)


def _transposed(x: list[int], y: list[int], size: int) -> Iterator[Form]:
    """A lane has eight words of a row. Intel's compiler and the specification disagree about the form with 32 rows."""
    packed = log2(WORD // size)
    if len(x) >= packed + 3 and len(y) >= LANE_BITS:
        yield Form("LoadTranspose", (WORD, 8, 16, 1), y[:LANE_BITS], x[:packed], x[packed : packed + 3])


def tile_of(op: Operation) -> Type:
    return (op.results or op.operands)[-1].type


def forms_of(op: Operation) -> Iterator[Form]:
    return forms(tile_of(op), op.attrs["inner"], op.kind is BLOCK_STORE, op.attrs.get("is_right", False))


def form_for(op: Operation, layout: Layout) -> Form | None:
    lanes, registers = list(layout.threads[:LANE_BITS]), set(layout.registers)
    return next((f for f in forms_of(op) if f.lanes == lanes and registers.issuperset(f.packed + f.registers)), None)


def fit_blocks(kernel: Function) -> None:
    """A block operation takes the layout of its neighbours. If no form moves that, it gets one of its own."""
    for op in kernel.ops(BLOCK_LOAD, BLOCK_STORE):
        layout = op.attrs[LAYOUT]
        if not form_for(op, layout):
            form = next(forms_of(op))
            spare = Layout.of(layout.size, form.lanes + form.packed + form.registers).registers[::-1]
            warps = [*spare, *[0] * len(layout.threads)][: len(layout.threads) - LANE_BITS]
            op.attrs[LAYOUT] = Layout.of(layout.size, form.lanes + warps, form.packed + form.registers)
