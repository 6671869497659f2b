"""Makes every tile's sizes powers of two, and leaves only views that rearrange the bits of an index.

The padding holds anything at all. It is masked off in accesses to memory, and replaced by the identity in reductions,
scans and dots. Slices, reshapes and concatenations that don't fall on powers of two become gathers.

    %x = load %p, %mask, ... : f32[96]        %x = load %p, (and %mask, (lt %arange, 96)), ... : f32[128]
    %s = reduce %x {combine = @add}      ->   %s = reduce (select (lt %arange, 96), %x, -0.0) {combine = @add}
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from tilewright.analysis.index_bits import all_bits, apply, axis_bits, bit_view, log2
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import walk_ops, walk_values
from tilewright.ir.clone import inline
from tilewright.ir.graph import Function, Module, Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import I1, I32, I64, TileType, tile_of
from tilewright.ir.values import Constant, Value, literal
from tilewright.passes.dead_code import dead_code
from tilewright.targets.gpu import ops as gpu
from tilewright.targets.gpu.combiners import identity_of

Shape = tuple[int, ...]


def pad_tiles(module: Module) -> None:
    kernel = module.kernel
    shapes = {op: [value.type.shape for value in (*op.operands, *op.results)] for op in walk_ops(kernel, *_REWRITES)}
    for value in list(walk_values(kernel)):
        if value.type.size & (value.type.size - 1) and not isinstance(value, Constant):
            value.type = TileType(_padded(value.type.shape), value.type.element)
    for op in kernel.ops():
        for index, value in enumerate(op.operands):
            if value.type.size & (value.type.size - 1) and isinstance(value, Constant):  # other modules may share it
                op.set_operand(index, Constant(TileType(_padded(value.type.shape), value.type.element), value.value))
    for op, logical in shapes.items():
        if result := _REWRITES[op.kind](Builder.before(op), op, *logical):
            op.replace_with(result)
        if op.block and op.kind in (ops.REDUCE, ops.SCAN):
            _skip_padding(module, op, logical[0])
    dead_code(kernel)


def coordinate(b: Builder, shape: Shape, axis: int) -> Value:
    """Each element's place along an axis."""
    line = tuple(size if k == axis else 1 for k, size in enumerate(shape))
    return b.broadcast(b.reshape(b.arange(shape[axis]), line), shape)


def _padded(shape: Shape) -> Shape:
    return tuple(1 << log2(size) for size in shape)


def _is_real(b: Builder, logical: Shape, axes: Iterable[int] | None = None) -> Value:
    shape = _padded(logical)
    real: Value = Constant(tile_of(shape, I1), 1)
    for axis in range(len(shape)) if axes is None else axes:
        if shape[axis] != logical[axis]:
            real = b.and_(real, b.lt(coordinate(b, shape, axis), logical[axis]))
    return real


def _mask_operand(index: int) -> Callable[..., None]:
    def mask(b: Builder, op: Operation, logical: Shape, *_: Shape) -> None:
        op.set_operand(index, b.and_(op.operands[index], _is_real(b, logical)))

    return mask


def _assert(b: Builder, op: Operation, logical: Shape) -> None:
    op.set_operand(0, b.or_(op.operands[0], b.not_(_is_real(b, logical))))


def _print(b: Builder, op: Operation, *shapes: Shape) -> None:
    """Scalars are printed beside the elements of each shape of tile."""
    attrs = {key: op.attrs[key] for key in ("prefix", "hex") if key in op.attrs}
    for logical in dict.fromkeys(filter(None, shapes)) or [()]:
        real = _is_real(b, logical)
        where = [coordinate(b, real.type.shape, axis) for axis in range(len(logical))]
        values = [b.splat(v, real.type) for v, shape in zip(op.operands, shapes, strict=True) if shape in (logical, ())]
        b.op(gpu.PRINT_ELEMENT, (real, *where, *values), rank=len(logical), **attrs)
    op.erase()


def _dot(b: Builder, op: Operation, left: Shape, right: Shape, *_: Shape) -> None:
    """Both operands, since 0 x NaN is NaN."""
    for index, logical, axis in ((0, left, len(left) - 1), (1, right, len(right) - 2)):
        op.set_operand(index, b.select(_is_real(b, logical, [axis]), op.operands[index], 0))


def _skip_padding(module: Module, op: Operation, logical: Shape) -> None:
    """A forward scan meets the padding last, and needs nothing."""
    axis, b = op.attrs["axis"], Builder.before(op)
    if logical[axis] == op.operands[0].type.shape[axis] or (op.kind is ops.SCAN and not op.attrs.get("reverse")):
        return
    real, identity = _is_real(b, logical, [axis]), identity_of(op.attrs["combine"])
    if identity is not None:
        op.set_operand(0, b.select(real, op.operands[0], identity))
        return
    types = [result.type for result in op.results]
    attrs: dict[str, Any] = op.attrs | {"combine": module.add(_with_validity(op.attrs["combine"]))}
    op.replace_with(*b.op(op.kind, (*op.operands, real), (*types, types[0].with_element(I1)), **attrs).results[:-1])


def _with_validity(combine: Function) -> Function:
    """A combining function whose last value says whether the others mean anything."""
    types = [*combine.result_types, I1]
    function = Function(f"{combine.name}_where_valid", types * 2, types)
    b = Builder(function.entry)
    (*old, has_old), (*new, has_new) = function.parameters[: len(types)], function.parameters[len(types) :]
    combined = zip(inline(b, combine, [*old, *new]), old, new, strict=True)
    b.return_(*(b.select(has_old, b.select(has_new, c, x), y) for c, x, y in combined), b.or_(has_old, has_new))
    return function


def _gather(b: Builder, op: Operation, source: Shape, picked: Shape, _: Shape) -> Value | None:
    (tile, indices), axis = op.operands, op.attrs["axis"]
    size = source[axis]
    if size & (size - 1):
        op.set_operand(1, b.min(indices if indices.type.bits >= 32 else b.cast(indices, I64), size - 1))
    elif source == picked and (partner := _xor_with_place(indices, axis)) in range(size):
        return b.value(gpu.FLIP, [tile], tile.type, bits=apply(axis_bits(tile.type.shape, axis), partner or 0))
    return None


def _xor_with_place(indices: Value, axis: int) -> int | None:
    """The constant, if each index is its own place along the axis XOR a constant, as in a sorting network."""
    bits, constant = axis_bits(indices.type.shape, axis), 0
    while op := indices.op:
        if op.kind is ops.ARANGE:
            return constant if bits == all_bits(indices.type.size) else None
        if op.kind is ops.XOR and literal(op.operands[1]) is not None:
            constant ^= literal(op.operands[1])
        elif (view := bit_view(op)) and not view.start:
            bits = [apply(view.sources, bit) for bit in bits]
        else:
            break
        indices = op.operands[0]
    return None


def _pick(b: Builder, source: Value, coordinates: list[Value], shape: Shape) -> Value:
    """The tile of this shape whose elements are those of `source` at the given coordinates."""
    index: Value = Constant(TileType(shape, I32), 0)
    for size, place in zip(source.type.shape, coordinates, strict=True):
        index = b.add(b.mul(index, size), place)
    flat, indices = b.reshape(source, (source.type.size,)), b.reshape(index, (index.type.size,))
    return b.reshape(
        b.value(ops.GATHER, (flat, indices), indices.type.with_element(source.type.element), axis=0), shape
    )


def _reshape(b: Builder, op: Operation, source: Shape, result: Shape) -> Value | None:
    if _ragged_axes(source) == _ragged_axes(result):
        return None
    shape = op.result.type.shape
    index: Value = Constant(TileType(shape, I32), 0)
    for axis, size in enumerate(result):
        index = b.add(b.mul(index, size), coordinate(b, shape, axis))
    places = [b.rem(b.div(index, math.prod(source[axis + 1 :])), size) for axis, size in enumerate(source)]
    return _pick(b, op.operands[0], places, shape)


def _ragged_axes(shape: Shape) -> list[int]:
    """The sizes, innermost first, each power of two merged into the next. Equal lists mean equal padded indices."""
    merged = [1]
    for size in reversed(shape):
        merged[-1] *= size
        if size & (size - 1):
            merged.append(1)
    return merged


def _slice(b: Builder, op: Operation, *_: Shape) -> Value | None:
    if bit_view(op):
        return None
    shape, walks = op.result.type.shape, list(enumerate(zip(op.attrs["starts"], op.attrs["steps"], strict=True)))
    if op.operands[0].type is op.result.type and all(walk in ((0, 1), (shape[k] - 1, -1)) for k, walk in walks):
        reversed_bits = (bit for axis, (start, _) in walks if start for bit in axis_bits(shape, axis))
        return b.value(gpu.FLIP, op.operands, op.result.type, bits=sum(reversed_bits))
    places = [b.add(b.mul(coordinate(b, shape, axis), step), start) for axis, (start, step) in walks]
    return _pick(b, op.operands[0], places, shape)


def _concat(b: Builder, op: Operation, first: Shape, second: Shape, _: Shape) -> Value:
    """Both operands are stretched over the result, and each element selects one."""
    axis, shape = op.attrs["axis"], op.result.type.shape
    place = coordinate(b, shape, axis)

    def stretched(tile: Value, start: int) -> Value:
        before, (size, *after) = shape[:axis], tile.type.shape[axis:]
        if start % size == 0:
            copies = b.broadcast(
                b.reshape(tile, (*before, 1, size, *after)), (*before, shape[axis] // size, size, *after)
            )
            return b.reshape(copies, shape)
        return b.value(ops.GATHER, (tile, b.sub(place, start)), op.result.type, axis=axis)

    return b.select(b.lt(place, first[axis]), stretched(op.operands[0], 0), stretched(op.operands[1], first[axis]))


_REWRITES: dict[OpKind, Callable[..., Value | None]] = {
    ops.LOAD: _mask_operand(1),
    ops.HISTOGRAM: _mask_operand(1),
    ops.STORE: _mask_operand(2),
    ops.ATOMIC: _mask_operand(2),
    ops.CAS: _mask_operand(3),
    ops.ASSERT: _assert,
    ops.PRINT: _print,
    ops.DOT: _dot,
    ops.REDUCE: lambda *_: None,
    ops.SCAN: lambda *_: None,
    ops.GATHER: _gather,
    ops.RESHAPE: _reshape,
    ops.SLICE: _slice,
    ops.CONCAT: _concat,
}
