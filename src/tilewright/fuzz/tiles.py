"""Expressions whose elements depend on each other: rearrangements, reductions, scans and dots."""

from __future__ import annotations

import math

from tilewright.fuzz.addresses import along
from tilewright.fuzz.expressions import (
    condition,
    expression,
    with_unit_axis,
)
from tilewright.fuzz.state import MOST_ELEMENTS, Production, State
from tilewright.fuzz.tree import (
    BF16,
    BOOL,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    I8,
    I32,
    INTEGERS,
    U8,
    WILD,
    Dtype,
    Expression,
    Shape,
    within,
)


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _transpose(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    rank = len(shape)
    if rank < 2:
        return None
    order = tuple(state.random.sample(range(rank), rank)) if rank > 2 else (1, 0)
    source = tuple(shape[order.index(axis)] for axis in range(rank))
    return expression(state, dtype, source, depth).wrap(f"tl.permute({{0}}, {order})", shape=shape)


def _reshape(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if not shape:
        return expression(state, dtype, (1,), depth).wrap("{0}.item()", shape=()) if state.has_tiles else None
    total = math.prod(shape)
    first = state.pick(*(size for size in (1, 2, 3, 4, *state.sizes) if total % size == 0))
    source = state.pick((total,), (first, total // first), (total // first, first))
    return expression(state, dtype, source, depth).wrap(f"tl.reshape({{0}}, {shape})", shape=shape)


def _broadcast(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if not shape:
        return None
    return with_unit_axis(state, dtype, shape, depth).wrap(f"tl.broadcast_to({{0}}, {shape})", shape=shape)


def _join(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if not shape or shape[axis := state.random.randrange(len(shape))] == 1:
        return None
    if shape[-1] % 2 == 0 and state.chance(0.5):
        axis, first, form = len(shape) - 1, shape[-1] // 2, "tl.interleave({0}, {1})"
    else:
        first = state.pick(shape[axis] // 2, state.random.randint(1, shape[axis] - 1))
        form = f"tl.cat({{0}}, {{1}}, dim={axis})"
    left, right = (expression(state, dtype, _resized(shape, axis, n), depth) for n in (first, shape[axis] - first))
    return left.wrap(form, right, shape=shape, bound=max(left.bound, right.bound))


def _split(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if len(shape) not in (1, 2) or 2 * math.prod(shape) > MOST_ELEMENTS:
        return None
    value = expression(state, dtype, (*shape[:-1], 2 * shape[-1]), depth)
    return value.wrap(f"tl.split(tl.reshape({{0}}, {(*shape, 2)}))[{state.pick(0, 1)}]", shape=shape)


def _slice(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    """A flip, a stepped part of an axis, or one index of it."""
    axis = state.random.randint(0, len(shape))
    if axis < len(shape) and state.chance(0.7):
        if state.chance(0.3):
            return expression(state, dtype, shape, depth).wrap(f"tl.flip({{0}}, {axis})")
        start, step = state.pick(0, 0, 1, 3, shape[axis]), state.pick(1, 1, 1, 2, 3)
        stop = start + (shape[axis] - 1) * step + 1
        source = _resized(shape, axis, stop + state.pick(0, 1, shape[axis]))
        part = state.pick(f"{start}:{stop}:{step}", f"{stop - 1}:{start - 1 if start else ''}:{-step}")
    else:
        source = (*shape[:axis], state.size(), *shape[axis:])
        part = str(state.random.randrange(source[axis]))
    if math.prod(source) > MOST_ELEMENTS or not state.has_tiles:
        return None
    return expression(state, dtype, source, depth).wrap(f"{{0}}[{':, ' * axis}{part}]", shape=shape)


def _gather(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if not shape:
        return None
    axis = state.random.randrange(len(shape))
    source = _resized(shape, axis, state.pick(state.size(), shape[axis]))
    if math.prod(source) > MOST_ELEMENTS:
        return None
    value = expression(state, dtype, source, depth)
    if state.chance(0.35):
        ramp = along(f"tl.arange(0, {shape[axis]})", axis, len(shape))
        moved = state.pick("^ 1", "^ 4", "^ 16", "^ 3", "+ 1", "- 1", "// 2")
        return value.wrap(f"tl.gather({{0}}, tl.broadcast_to({ramp} {moved}, {shape}), {axis})", shape=shape)
    indices = state.pick(f"({{1}} & 127) % {min(source[axis], 127)}", "{1}")  # out of range, they are clamped
    chosen = expression(state, state.pick(I32, I32, *INTEGERS), shape, depth)
    return value.wrap(f"tl.gather({{0}}, {indices}, {axis})", chosen, shape=shape)


def _unreduced(state: State, shape: Shape) -> tuple[Shape, int | None] | None:
    """A shape and an axis whose reduction has this shape."""
    axis = state.random.randint(0, len(shape))
    source = (*shape[:axis], state.size(), *shape[axis:])
    if not state.has_tiles:
        return None
    if not shape and (whole := state.shape()):
        return whole, 0 if len(whole) == 1 else None
    return (source, axis) if len(source) <= 3 and math.prod(source) <= MOST_ELEMENTS else None


def _reduce(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if dtype.kind == "fp8" or not (found := _unreduced(state, shape)):
        return None
    source, axis = found
    value, count = expression(state, dtype, source, depth), math.prod(source) // math.prod(shape)
    if dtype is BOOL:
        return value.wrap(f"tl.reduce({{0}}, {axis}, either)", shape=shape)
    if state.chance(0.55) and (dtype.is_integer or count <= dtype.exact):
        value = within(value, dtype.exact // count) if dtype.is_float else value
        return value.wrap(f"tl.sum({{0}}, {axis}).to({dtype})", shape=shape, bound=value.bound * count)
    if dtype.is_integer and state.chance(0.25):
        form = state.pick("xor_sum({0}, AXIS)", "reduce_or({0}, AXIS)", "reduce({0}, AXIS, slow_xor)")
        return value.wrap(f"tl.{form.replace('AXIS', str(axis))}.to({dtype})", shape=shape, bound=WILD)
    if dtype is not BF16 and state.chance(0.15):
        other = expression(state, dtype, source, depth)
        form = f"tl.reduce(({{0}}, {{1}}), {axis}, extremes)[{state.pick(0, 1)}]"
        return value.wrap(form, other, shape=shape, bound=max(value.bound, other.bound))
    if state.chance(0.15):
        return _without_nan(value).wrap(f"tl.reduce({{0}}, {axis}, lesser)", shape=shape)
    return value.wrap(f"tl.{state.pick('min', 'max')}({{0}}, {axis}).to({dtype})", shape=shape)


def _without_nan(value: Expression) -> Expression:
    return within(value, value.dtype.exact) if value.dtype.is_float else value


def _position_of_extreme(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    compared = state.pick(F32, I32, state.dtype())
    if dtype is not I32 or not compared.has_arithmetic or not (found := _unreduced(state, shape)) or found[1] is None:
        return None
    source, axis = found
    value = expression(state, compared, source, depth)
    return value.wrap(f"tl.arg{state.pick('min', 'max')}({{0}}, {axis})", dtype=I32, shape=shape, bound=max(source))


def _scan(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if not shape or not dtype.has_arithmetic:
        return None
    axis, reverse = state.random.randrange(len(shape)), state.pick("", "", ", reverse=True")
    value = expression(state, dtype, shape, depth)
    if dtype.is_integer and state.chance(0.25):
        form = f"tl.associative_scan(({{0}} | 1, {{1}}), {axis}, compose{reverse})[1]"
        return value.wrap(form, expression(state, dtype, shape, depth), bound=WILD)
    if dtype.is_integer and state.chance(0.15):
        form = f"tl.associative_scan(({{0}}, {{1}}), {axis}, segments{reverse})[0]"
        return value.wrap(form, condition(state, shape, 0), bound=WILD)
    if dtype.is_integer and state.chance(0.15):
        form = state.pick(f"cumprod({{0}} | 1, {axis}{reverse})", f"associative_scan({{0}}, {axis}, slow_xor{reverse})")
        return value.wrap(f"tl.{form}.to({dtype})", bound=WILD)
    if state.chance(0.3) or (dtype.is_float and shape[axis] > dtype.exact):
        form = f"tl.associative_scan({{0}}, {axis}, {state.pick('greater', 'lesser', 'latest')}{reverse})"
        return _without_nan(value).wrap(form)
    value = within(value, dtype.exact // shape[axis]) if dtype.is_float else value
    return value.wrap(f"tl.cumsum({{0}}, {axis}{reverse}).to({dtype})", bound=value.bound * shape[axis])


def _sort(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if not shape or not dtype.has_arithmetic:
        return None
    axis, descending = state.random.randrange(len(shape)), state.chance(0.5)
    source = _resized(shape, axis, shape[axis] + state.pick(0, 0, 3, shape[axis]))
    if source[axis] > 64 or math.prod(source) > MOST_ELEMENTS // 4:
        return None
    start = "tl.sort({0}" if source == shape else f"tl.topk({{0}}, {shape[axis]}"
    return expression(state, dtype, source, depth).wrap(f"{start}, dim={axis}, descending={descending})", shape=shape)


def dot_operand_type(state: State, result: Dtype) -> Dtype:
    return {I32: state.pick(I8, I8, U8), F64: F64, F16: F16}.get(result) or state.weighted(
        {F16: 4, BF16: 2, F32: 4, E4M3: 0.5, E5M2: 0.5}
    )


def _dot(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    inner = state.size()
    if len(shape) not in (2, 3) or dtype not in (F16, F32, F64, I32) or math.prod(shape) * inner > 32 * MOST_ELEMENTS:
        return None
    *batch, rows, columns = shape
    if math.prod(batch) * max(rows, columns) * inner > MOST_ELEMENTS:
        return None
    operand = dot_operand_type(state, dtype)
    limit = WILD if dtype is I32 else math.isqrt(min(dtype.exact, F32.exact) // 2 // inner)
    sides = (*batch, rows, inner), (*batch, inner, columns)
    a, b = (
        within(expression(state, operand, side, depth), min(limit, 1024 if dtype.is_float else WILD)) for side in sides
    )
    bound = max(a.bound, 1) * max(b.bound, 1) * inner
    options = f", out_dtype={dtype}"
    if operand is F32:
        options += state.pick("", ", input_precision='ieee'", ", input_precision='tf32x3'")
    if state.chance(0.5):
        return Expression(f"tl.dot({{0}}, {{1}}{options})", (a, b), dtype, shape, bound)
    c = within(expression(state, dtype, shape, depth), dtype.exact // 2 if dtype.is_float else WILD)
    return Expression(f"tl.dot({{0}}, {{1}}, {{2}}{options})", (a, b, c), dtype, shape, bound + c.bound)


def _histogram(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if len(shape) != 1 or dtype is not I32 or shape[0] > 128:
        return None
    values = expression(state, I32, (state.size(),), depth)
    bins = state.pick(f"({{0}} & 1023) % {shape[0]}", "{0}")  # those out of range are dropped
    mask = [condition(state, values.shape, 0)] if state.chance(0.3) else []
    form = f"tl.histogram({bins}, {shape[0]}{', mask={1}' if mask else ''})"
    return values.wrap(form, *mask, shape=shape, bound=values.shape[0])


def _row_by_sum(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    """How people pick one row or column of a tile. The index may miss them all."""
    size = state.pick(16, 17, 32, state.size())
    if len(shape) != 1 or not dtype.has_arithmetic or shape[0] * size > MOST_ELEMENTS:
        return None
    axis = state.pick(0, 1)
    source = expression(state, dtype, (*shape, size) if axis else (size, *shape), depth)
    chosen = f"{state.counter()[0]} + {state.pick(0, 0, -1, size - 1)}"
    mask = along(f"(tl.arange(0, {size}) == {chosen})", axis, 2)
    return source.wrap(f"tl.sum(tl.where({mask}, {{0}}, 0), {axis}).to({dtype})", shape=shape)


def _dot_by_sum(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    inner, axis = state.pick(2, 4, 5, 8), state.random.randrange(3)
    if len(shape) != 2 or dtype not in (F32, F64) or math.prod(shape) * inner > 2 * MOST_ELEMENTS:
        return None
    whole, sides = (*shape[:axis], inner, *shape[axis:]), []
    state.largest_tile = max(state.largest_tile, math.prod(whole))
    for spread in state.random.sample([other for other in range(3) if other != axis], 2):
        side = within(expression(state, dtype, whole[:spread] + whole[spread + 1 :], depth), 100)
        sides.append(side.wrap(f"tl.expand_dims({{0}}, {spread})", shape=(*whole[:spread], 1, *whole[spread + 1 :])))
    return Expression(f"tl.sum({{0}} * {{1}}, {axis})", tuple(sides), dtype, shape, 100 * 100 * inner)


WHOLE_TILE: dict[Production, float] = {
    _transpose: 1.6, _reshape: 0.8, _broadcast: 0.4, _join: 0.5, _split: 0.4, _slice: 0.7, _gather: 0.35, _reduce: 3.5,
    _position_of_extreme: 0.8, _scan: 1.2, _sort: 0.25, _dot: 3.5, _histogram: 0.4, _row_by_sum: 0.3, _dot_by_sum: 0.3,
}  # fmt: skip
