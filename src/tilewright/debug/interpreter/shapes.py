"""Operations that rearrange the elements of tiles and the lanes of vectors, and `dot`."""

from __future__ import annotations

import numpy as np

from tilewright.debug.interpreter.elementwise import Handler
from tilewright.debug.interpreter.numbers import Array, round_to
from tilewright.errors import KernelError
from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind


def _stretch(op: Operation, operand: Array) -> Array:
    return np.broadcast_to(operand, op.result.type.shape)


def _slice(op: Operation, operand: Array) -> Array:
    axes = zip(op.attrs["starts"], op.attrs["steps"], op.result.type.shape, strict=True)
    return operand[np.ix_(*(start + step * np.arange(size) for start, step, size in axes))]


def _gather(op: Operation, source: Array, indices: Array) -> Array:
    axis = op.attrs["axis"]
    clamped = np.clip(indices.astype(np.float64), 0, source.shape[axis] - 1).astype(np.intp)
    return np.take_along_axis(source, clamped, axis)


def _histogram(op: Operation, values: Array, mask: Array) -> Array:
    bins = op.result.type.size
    counted = values[mask].astype(np.int64)
    return np.bincount(counted[(counted >= 0) & (counted < bins)], minlength=bins).astype(np.int32)


def _dot(op: Operation, a: Array, b: Array, c: Array) -> Array:
    """Floats sum in f64 and round once, which is what any other order of summation approximates."""
    wide = np.float64 if op.result.type.is_float else np.int64
    total = a.astype(wide) @ b.astype(wide) + c.astype(wide)
    return round_to(total, op.result.type) if op.result.type.is_float else total.astype(c.dtype)


def _checked_lane(op: Operation, vector: Array, lane: Array) -> int:
    if not 0 <= int(lane) < len(vector):
        raise KernelError(f"a vector of {len(vector)} lanes has no lane {lane}", op.location)
    return int(lane)


def _insert(op: Operation, vector: Array, scalar: Array, lane: Array) -> Array:
    return np.where(np.arange(len(vector)) == _checked_lane(op, vector, lane), scalar, vector)


HANDLERS: dict[OpKind, Handler] = {
    ops.ARANGE: lambda op: np.arange(op.result.type.size, dtype=np.int32),
    ops.SPLAT: _stretch,
    ops.BROADCAST: _stretch,
    ops.RESHAPE: lambda op, operand: operand.reshape(op.result.type.shape),
    ops.PERMUTE: lambda op, operand: operand.transpose(op.attrs["order"]),
    ops.SLICE: _slice,
    ops.CONCAT: lambda op, first, second: np.concatenate((first, second), op.attrs["axis"]),
    ops.GATHER: _gather,
    ops.HISTOGRAM: _histogram,
    ops.DOT: _dot,
    ops.EXTRACT: lambda op, vector, lane: vector[_checked_lane(op, vector, lane), ...],
    ops.INSERT: _insert,
    ops.SHUFFLE: lambda op, first, second: np.concatenate((first, second))[list(op.attrs["lanes"])],
}
