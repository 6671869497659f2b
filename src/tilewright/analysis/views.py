"""Views: operations each of whose elements is an element of the operand, at coordinates linear in its own."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilewright.ir import ops
from tilewright.ir.graph import Operation


class AxisMap(NamedTuple):
    """One step along an axis of the view is `scale` steps along the operand's `axis`."""

    axis: int
    scale: int = 1


class View(NamedTuple):
    axes: tuple[AxisMap | None, ...]  # for each axis of the result; None where moving along it changes nothing
    starts: tuple[int, ...]  # the operand's coordinates of the first element


def view_of(op: Operation) -> View | None:
    """How a view finds its elements; None for any other operation, and for a reshape that merges axes."""
    if op.kind not in (ops.BROADCAST, ops.PERMUTE, ops.SLICE, ops.RESHAPE):
        return None
    source, result = op.operands[0].type.shape, op.result.type.shape
    origin = (0,) * len(source)
    if op.kind is ops.BROADCAST:
        return View(tuple(AxisMap(axis) if size > 1 else None for axis, size in enumerate(source)), origin)
    if op.kind is ops.PERMUTE:
        return View(tuple(map(AxisMap, op.attrs["order"])), origin)
    if op.kind is ops.SLICE:
        return View(tuple(AxisMap(*pair) for pair in enumerate(op.attrs["steps"])), tuple(op.attrs["starts"]))
    axes = _split_axes(source, result)
    return None if axes is None else View(axes, origin)


def _split_axes(source: tuple[int, ...], result: tuple[int, ...]) -> tuple[AxisMap | None, ...] | None:
    """The map of a reshape in which each new axis lies within one old axis."""
    axes: list[AxisMap | None] = []
    for position, size in enumerate(result):
        inner = math.prod(result[position + 1 :])
        if size == 1:
            axes.append(None)
            continue
        for axis, old_size in enumerate(source):
            old_inner = math.prod(source[axis + 1 :])
            if inner % old_inner == 0 and (old_size * old_inner) % (size * inner) == 0:
                axes.append(AxisMap(axis, inner // old_inner))
                break
        else:
            return None
    return tuple(axes)
