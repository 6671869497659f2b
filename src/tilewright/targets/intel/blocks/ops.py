"""The tile operations that move a window of a matrix.

Their first operands are a *surface* and a place in it: a base pointer, and as i32s its width, height and pitch; the
tile's x and y in the first iteration, and what each iteration adds to them; and the iteration. Widths, pitches and xs
are in bytes. `inner` is the tile's axis that runs along x. What lies outside the surface loads as zero, and is not
stored.
"""

from __future__ import annotations

from typing import NamedTuple

from tilewright.ir.graph import Operation
from tilewright.ir.kinds import Effect, OpKind
from tilewright.ir.types import I32
from tilewright.ir.values import Value
from tilewright.targets.gpu.ops import WindowOp


class Place(NamedTuple):
    base: Value
    width: Value
    height: Value
    pitch: Value
    x: Value
    y: Value
    x_step: Value
    y_step: Value
    iteration: Value


_COUNT = len(Place._fields)


def place_of(op: Operation) -> Place:
    return Place(*op.operands[:_COUNT])


def _has_place(op: Operation) -> str | None:
    base, *numbers = place_of(op)
    fits = base.type.is_pointer and not base.type.shape and all(each.type is I32 for each in numbers)
    return None if fits else f"needs a pointer and {_COUNT - 1} i32s"


# With `is_right`, the tile is a dot's right operand, which wants neighbours along k in one word.
BLOCK_LOAD = WindowOp("intel.block_load", _COUNT, 1, _has_place, Effect.READ, ("inner", "is_right"))
BLOCK_STORE = WindowOp("intel.block_store", _COUNT + 1, 0, _has_place, Effect.WRITE, ("inner",))  # the tile comes last
# The sub-groups share out a window of so many rows and bytes, and bring it into the cache. If its elements' bytes,
# the `unit`, are those of the load, the two share the arithmetic on x.
PREFETCH = OpKind("intel.prefetch", _COUNT, 0, _has_place, Effect.ORDER, ("rows", "bytes", "unit"))
