"""Rules about sums and matrix products. The order in which a `dot` or a reduction sums is free."""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Operation
from tilewright.ir.match import is_uniform, made_by, scalar_of
from tilewright.ir.types import F32, F64, I32, tile_of
from tilewright.ir.values import Constant, Value, literal

_SMALLEST_SIDE = 16  # of a product that is worth a `dot`
_LARGEST_GATHER = 16384  # bytes; a GPU gathers through shared memory


def accumulate_in_dot(builder: Builder, op: Operation) -> Value | None:
    """x + dot(a, b, 0) is dot(a, b, x). A dot in another block stays there: it might move into a loop."""
    for addend, product in (op.all_operands, op.all_operands[::-1]):
        dot = made_by(product, ops.DOT)
        if dot and dot.block is op.block and len(product.uses) == 1 and literal(dot.all_operands[2]) == 0:
            builder.location = dot.location
            return builder.op(
                ops.DOT, (*dot.operands[:2], addend), (product.type,), hidden=dot.hidden, **dot.attrs
            ).result
    return None


def sum_of_products(builder: Builder, op: Operation) -> Value | None:
    """sum(a[:, :, None] * b[None, :, :], 1) is dot(a, b), whichever way round the axes are."""
    product, type, depth = made_by(op.all_operands[0], ops.MUL), op.result.type, op.attrs["axis"]
    if not product or len(product.result.uses) > 1 or type.element not in (F32, F64) or not _adds(op.attrs["combine"]):
        return None
    if len(type.shape) != 2 or min(type.shape) < _SMALLEST_SIDE:
        return None
    shape, (row, column) = product.result.type.shape, (axis for axis in range(3) if axis != depth)
    for first, second in (product.operands, product.operands[::-1]):
        if (left := _spread_along(first, column, shape)) and (right := _spread_along(second, row, shape)):
            factors = _as_matrix(builder, left, column, depth < row), _as_matrix(builder, right, row, depth > column)
            attrs = {"precision": "ieee"} if type.element is F32 else {}
            return builder.value(ops.DOT, (*factors, Constant(type, -0.0)), type, **attrs)
    return None


def sum_of_one_line(builder: Builder, op: Operation) -> Value | None:
    """sum(where((arange(n) == i)[:, None], x, 0), 0) is how Triton's users write x[i]."""
    select, axis = made_by(op.all_operands[0], ops.SELECT), op.attrs["axis"]
    if not select or literal(select.all_operands[2]) != 0 or not _adds(op.attrs["combine"]):
        return None
    mask, source, zero = select.operands
    shape = source.type.shape
    if (
        len(shape) != 2
        or shape[axis] < _SMALLEST_SIDE
        or source.type.size * source.type.element_bytes > _LARGEST_GATHER
    ):
        return None
    if not (line := _spread_along(mask, 1 - axis, shape)) or not (index := _chosen_element(line)):
        return None
    indices = builder.splat(builder.cast(index, I32), tile_of((*shape[:axis], 1, *shape[axis + 1 :]), I32))
    picked = builder.value(ops.GATHER, (source, indices), indices.type.with_element(source.type.element), axis=axis)
    is_inside = builder.and_(builder.ge(index, 0), builder.lt(index, shape[axis]))
    # Adding the zero changes the sign of a zero, as the sum would.
    return builder.add(
        builder.select(is_inside, builder.reshape(picked, op.result.type.shape), literal(zero)), literal(zero)
    )


def _chosen_element(mask: Value) -> Value | None:
    """The scalar `i`, if the mask is arange(n) == i."""
    test = made_by(_unshaped(mask), ops.EQ)
    for counting, chosen in (test.operands, test.operands[::-1]) if test else ():
        counting = _unshaped(counting)
        if (cast := made_by(counting, ops.CAST)) and counting.type.is_integer:
            counting = _unshaped(cast.all_operands[0])
        if made_by(counting, ops.ARANGE) and is_uniform(chosen) and chosen.type.bits >= 32:
            return scalar_of(chosen)
    return None


def _unshaped(value: Value) -> Value:
    return reshape.all_operands[0] if (reshape := made_by(value, ops.RESHAPE)) else value


def _adds(combine: Function) -> bool:
    end = combine.entry.terminator
    add = made_by(end.all_operands[0], ops.ADD) if end.kind is ops.RETURN else None
    return add is not None and set(add.operands) == set(combine.parameters)


def _spread_along(value: Value, axis: int, shape: tuple[int, ...]) -> Value | None:
    """What the value is a broadcast of, along that axis alone."""
    broadcast = made_by(value, ops.BROADCAST)
    source = broadcast.all_operands[0] if broadcast else None
    return source if source and source.type.shape == (*shape[:axis], 1, *shape[axis + 1 :]) else None


def _as_matrix(builder: Builder, value: Value, unit_axis: int, is_transposed: bool) -> Value:
    matrix = builder.reshape(value, tuple(size for axis, size in enumerate(value.type.shape) if axis != unit_axis))
    return builder.permute(matrix, (1, 0)) if is_transposed else matrix
