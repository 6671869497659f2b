"""Rules about shapes. They spread values as late as they can, so that work is done on the fewest elements."""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Operation
from tilewright.ir.match import is_plain_load, is_pure, is_uniform, made_by, scalar_of
from tilewright.ir.types import tile_of
from tilewright.ir.values import Value


def compute_before_spreading(builder: Builder, op: Operation) -> Value | None:
    """f(splat x, splat y) is splat f(x, y), and likewise along the axes on which every operand is broadcast."""
    type = op.results[0].type
    if not type.shape:
        return None
    shape: tuple[int, ...] = ()
    for operand in op.all_operands:
        if broadcast := made_by(operand, ops.BROADCAST):
            narrow = broadcast.all_operands[0].type.shape
            shape = tuple(map(max, shape or narrow, narrow))
        elif not is_uniform(operand) or operand.type.shape != type.shape:
            return None
    if shape == type.shape or not (is_pure(op) or is_plain_load(op)):
        return None
    operands = [_narrowed(builder, operand, shape) for operand in op.all_operands]
    result = builder.value(op.kind, operands, tile_of(shape, type.element), **op.attrs)
    return builder.broadcast(result, type.shape) if shape else builder.splat(result, type)


def _narrowed(builder: Builder, value: Value, shape: tuple[int, ...]) -> Value:
    if broadcast := made_by(value, ops.BROADCAST):
        return builder.broadcast(broadcast.all_operands[0], shape)
    return builder.splat(scalar_of(value), tile_of(shape, value.type.element))


def move_splat(builder: Builder, op: Operation) -> Value | None:
    source = op.all_operands[0]
    return builder.splat(scalar_of(source), op.result.type) if is_uniform(source) else None


def merge_with_same_kind(builder: Builder, op: Operation) -> Value | None:
    """Of two reshapes, broadcasts or bitcasts in a row, only the last type matters."""
    inner = made_by(op.all_operands[0], op.kind)
    return builder.value(op.kind, inner.operands, op.result.type) if inner else None


def reshape_scalar(builder: Builder, op: Operation) -> Value | None:
    source = op.all_operands[0]
    return None if source.type.shape else builder.splat(source, op.result.type)


def reshape_broadcast(builder: Builder, op: Operation) -> Value | None:
    """A reshape that only adds and drops axes of size one goes before a broadcast."""
    broadcast = made_by(op.all_operands[0], ops.BROADCAST)
    if not broadcast:
        return None
    source, old, new = broadcast.all_operands[0], broadcast.result.type.shape, op.result.type.shape
    if [size for size in old if size > 1] != [size for size in new if size > 1]:
        return None
    narrow = iter([before for before, after in zip(source.type.shape, old, strict=True) if after > 1])
    return builder.broadcast(builder.reshape(source, tuple(next(narrow) if size > 1 else 1 for size in new)), new)


def merge_permutes(builder: Builder, op: Operation) -> Value | None:
    if not (inner := made_by(op.all_operands[0], ops.PERMUTE)):
        return None
    return builder.permute(inner.all_operands[0], tuple(inner.attrs["order"][axis] for axis in op.attrs["order"]))


def permute_unit_axes(builder: Builder, op: Operation) -> Value | None:
    """Moving axes of size one moves no element."""
    source = op.all_operands[0]
    long_axes = [axis for axis in op.attrs["order"] if source.type.shape[axis] > 1]
    return builder.reshape(source, op.result.type.shape) if long_axes == sorted(long_axes) else None


def permute_broadcast(builder: Builder, op: Operation) -> Value | None:
    if not (broadcast := made_by(op.all_operands[0], ops.BROADCAST)):
        return None
    return builder.broadcast(builder.permute(broadcast.all_operands[0], op.attrs["order"]), op.result.type.shape)


def slice_whole(builder: Builder, op: Operation) -> Value | None:
    source = op.all_operands[0]
    return source if source.type is op.result.type and not any(op.attrs["starts"]) else None


def combine_one_element(builder: Builder, op: Operation) -> Value | None:
    """A reduction or scan along an axis of size one has nothing to combine."""
    source = op.all_operands[0]
    return builder.reshape(source, op.result.type.shape) if source.type.shape[op.attrs["axis"]] == 1 else None


def shuffle_in_place(builder: Builder, op: Operation) -> Value | None:
    size = op.all_operands[0].type.size
    for side, operand in enumerate(op.all_operands):
        if op.attrs["lanes"] == tuple(range(side * size, (side + 1) * size)):
            return operand
    return None
