"""Patterns that targets treat specially, and that chance alone would seldom assemble."""

from __future__ import annotations

import math

from tilewright.fuzz.addresses import along, axis_mask, corner
from tilewright.fuzz.effects import (
    publish,
    shared_atomic,
    store,
    update_in_place,
)
from tilewright.fuzz.expressions import dot_operand_type, expression
from tilewright.fuzz.state import State, Variable
from tilewright.fuzz.tree import BF16, F16, F32, F64, I32, WILD, Dtype, Expression, Statement, cast, constant, within


def matmul_loop(state: State) -> None:
    """The loop that targets pipeline and pack: two tiles walk along K, with a masked tail."""
    rows, columns, block = _tile_sizes(state)
    result = state.weighted({F32: 8, I32: 1, F64: 0.5})
    operand, name = dot_operand_type(state, result), state.fresh("k")
    depth = state.pick(0, 1, 2, 3, 5) * block + state.pick(0, 0, state.random.randrange(block))
    total, trips = state.number(depth), -(-depth // block)
    (a, a_step), (b, b_step) = (
        _matmul_operand(state, operand, size, block, depth, f"{total} - {name}", name, axis)
        for size, axis in ((rows, 1), (columns, 0))
    )
    start = constant(result, (rows, columns), 0) if state.chance(0.6) else expression(state, result, (rows, columns), 1)
    accumulator = state.declare(within(start, 1000), 9 * block * trips)
    accumulator.headroom = 0
    acc = accumulator.value
    with state.nested(max(trips, 1)) as scope:
        scope.counters.append((name, depth))
        scope.variables.remove(accumulator)
        a, b = (state.declare(side).value for side in (a, b))
        if state.chance(0.25):
            state.pick(store, shared_atomic, update_in_place)(state)
        product = f"tl.dot({{0}}, {{1}}{{}}, out_dtype={result})"
        state.emit(
            state.pick(f"{acc} = " + product.replace("{}", f", {acc}"), f"{acc} += " + product.replace("{}", "")), a, b
        )
        scope.statements += [Statement(step) for step in (a_step, b_step) if step]
        if state.chance(0.2):
            publish(state, cast(acc, state.pick(result, F16)))
    state.scope.statements.append(Statement(f"for {name} in range(0, {total}, {block}):", (), tuple(scope.statements)))
    _finish(state, accumulator)


def _matmul_operand(
    state: State, dtype: Dtype, size: int, block: int, depth: int, left: str, position: str, axis: int
) -> tuple[Expression, str | None]:
    """A load of the next tile along `axis`, and the statement that moves its pointers on if they are carried."""
    buffer = state.new_buffer("input", dtype, 3)
    length = state.pick(size, size, size + 5, max(size - 3, 1))
    across, masks = f"tl.arange(0, {size})", []
    if length < size and state.chance(0.5):
        masks.append(f"({along(across, 1 - axis, 2)} < {state.number(length)})")
    elif length < size or state.chance(0.3):
        across = f"((pid * {state.pick(0, 16)} + {across}) % {state.number(length)})"
    steps = along(f"tl.arange(0, {block})", axis, 2)
    if depth % block or state.chance(0.5):
        masks.append(f"({steps} < {left})")
    pad = state.pick(0, 0, 16, 1)
    strides = state.pick((1, depth + pad), (length + pad, 1))
    buffer.reach(max(depth - 1, 0) * strides[0] + (length - 1) * strides[1] + 1)
    forward, sideways = map(state.number, strides)
    base = f"{buffer.name} + {along(across, 1 - axis, 2)} * {sideways}"
    if state.chance(0.5):
        address = state.named("p", f"{base} + {steps} * {forward}")
        advance = f"{address} += {block} * {forward}"
    else:
        address, advance = f"{base} + ({position} + {steps}) * {forward}", None
    mask = f", mask={' & '.join(masks)}, other={state.pick(0, 0, 0, 2)}{'.0' * dtype.is_float}" if masks else ""
    return Expression(f"tl.load({address}{mask})", (), dtype, (size, block) if axis else (block, size), 3), advance


def attention_loop(state: State) -> None:
    """Two chained dots around a running maximum. The weights are whole numbers that stand in for the exponentials."""
    (rows, width, block), dtype, name = _tile_sizes(state), state.pick(F16, F16, BF16, F32), state.fresh("k")
    depth = state.pick(0, 1, 2, 3) * block + state.pick(0, 0, state.random.randrange(block))
    total, trips = state.number(depth), -(-depth // block)
    queries = state.named("v", "{0}", within(expression(state, dtype, (rows, width), 0), 8))
    (keys, key_step), (values, value_step) = (
        _matmul_operand(state, dtype, width, block, depth, f"{total} - {name}", name, axis)
        for axis in (state.pick(0, 1), 0)
    )
    top = state.declare(constant(F32, (rows,), -50), 24 * width)
    mixed = state.declare(constant(F32, (rows, width), 0), 12 * block * trips)
    top.headroom = mixed.headroom = 0
    with state.nested(max(trips, 1)) as scope:
        scope.counters.append((name, depth))
        keys = keys.wrap("tl.trans({0})") if keys.shape != (width, block) else keys
        scores = state.named("v", f"tl.dot({queries}, {{0}})", keys)
        if state.chance(0.5):
            state.emit(f"{scores} = tl.where({axis_mask(state, (rows, block))}, {scores}, -60.0)")
        higher = state.named("v", f"tl.maximum({top.value}, tl.max({scores}, 1))")
        weights = state.named("v", f"tl.floor(tl.exp2({scores} - {higher}[:, None]) * 4 + 0.25).to({dtype})")
        kept = f"{mixed.value} * ({higher} == {top.value}).to({F32})[:, None]"
        state.emit(f"{mixed.value} = tl.dot({weights}, {{0}}, {kept})", values)
        state.emit(f"{top.value} = {higher}")
        scope.statements += [Statement(step) for step in (key_step, value_step) if step]
    state.scope.statements.append(Statement(f"for {name} in range(0, {total}, {block}):", (), tuple(scope.statements)))
    top.is_unread = state.chance(0.4)
    _finish(state, mixed)


def _tile_sizes(state: State) -> list[int]:
    sizes = [state.pick(min(state.size(), 64), 16, 32, 64, 64) for _ in range(3)]
    state.sizes += sizes[:2]
    state.largest_tile = max(state.largest_tile, math.prod(sizes) // min(sizes) // 2)
    return sizes


def _finish(state: State, result: Variable) -> None:
    """Often only a corner of the result is stored, which lets a target skip the rest."""
    if state.chance(0.6):
        value, result.is_unread = result.value, False
        if state.chance(0.4):
            value = state.declare(expression(state, value.dtype, value.shape, 1)).value
        publish(state, cast(value, state.pick(value.dtype, F16)), corner(state, value.shape))


def masked_row(state: State) -> None:
    """Loads, arithmetic and a store under one mask, as in a softmax or a norm."""
    shape, dtype = state.shape() or (state.size(),), state.dtype()
    offsets, others = corner(state, shape), state.scope.windows
    state.scope.windows = [offsets]
    for _ in range(state.pick(1, 2, 3)):
        value = expression(state, dtype, shape, state.pick(0, 1, 2))
        if dtype.kind in ("int", "float") and state.chance(0.6):
            axis = state.pick(len(shape) - 1, state.random.randrange(len(shape)))
            value = within(value, dtype.exact // 2 // shape[axis]) if dtype.is_float else value._replace(bound=WILD)
            total = state.pick(
                f"max({{0}}, {axis}, keep_dims=True)", f"sum({{0}}, {axis}, keep_dims=True)", f"cumsum({{0}}, {axis})"
            )
            value = value.wrap(f"({{0}} - tl.{total}.to({dtype}))", bound=value.bound * (shape[axis] + 1))
        last = state.declare(value)
    last.is_unread = False
    publish(state, last.value, offsets)
    state.scope.windows += others


def scalar_sweep(state: State) -> None:
    """Scalar accesses to neighbouring elements, which the vectorizer may join. The arrays may overlap."""
    dtype, count, name = state.pick(state.dtype(), F32, I32), state.pick(4, 8, 9, 16, 21), state.fresh("k")
    source, target = state.buffer(state.pick("input", "work"), dtype), state.buffer("work", dtype)
    is_unrolled, step, shift = state.chance(0.6), state.pick(1, 1, 1, 2), state.pick(0, 0, 1, 5)
    source.reach(count * step)
    target.reach(count + shift)
    with state.nested(count) as scope:
        scope.variables, scope.windows, scope.cursors = [v for v in scope.variables if not v.value.shape], [], []
        index = state.pick(name, name, name, f"({count - 1} - {name})")
        state.declare(Expression(f"tl.load({source.name} + {index} * {step}).to({dtype})", (), dtype, (), source.bound))
        with state.only_scalars():
            value = within(expression(state, dtype, (), 2), target.bound)
        state.emit(f"tl.store({target.name} + {state.number(shift)} + {name}, {{0}})", value)
    heading = (
        f"for {name} in tl.static_range({count}):" if is_unrolled else f"for {name} in range({state.number(count)}):"
    )
    state.scope.statements.append(Statement(heading, (), tuple(scope.statements)))
