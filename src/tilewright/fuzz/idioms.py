"""Patterns that targets treat specially, and that chance alone would seldom assemble."""

from __future__ import annotations

import math

from tilewright.fuzz.addresses import corner, dense, scattered
from tilewright.fuzz.effects import publish
from tilewright.fuzz.expressions import coordinate, expression
from tilewright.fuzz.indices import digits, flat_index, irregular_index
from tilewright.fuzz.state import State, Window
from tilewright.fuzz.tree import (
    F32,
    I32,
    U8,
    WILD,
    Dtype,
    Expression,
    Statement,
    within,
)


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


def flat_copy(state: State) -> None:
    """A pointwise kernel over arrays of different strides, which all take one flat index apart."""
    shape = (math.prod(state.shape() or (state.size(),)),)
    flat, windows = flat_index(state, shape[0]), []
    for distinct in (True, state.chance(0.5)):
        index = digits(state, flat, distinct)
        mask = index.mask and state.named("mask", index.mask)
        windows.append(Window((state.named("offsets", index.text),), mask, shape, index.extent, distinct))
    windows.append(Window((flat.text,), flat.mask and f"({flat.mask})", shape, flat.extent, True))
    dtype = state.dtype()
    _move(state, dtype, windows, [state.pick(windows[0], windows[0], windows[2])])


def grazing_copy(state: State) -> None:
    """A gather from one argument into another. They overlap, often only at an end of what is read, or just miss."""
    shape = state.pick((48,), (100,), (256,), (300,), (state.pick(2, 3, 8), 32), (24, 16), state.shape() or (64,))
    read, written = scattered(state, shape), corner(state, shape) if state.chance(0.3) else dense(shape)
    source = target = state.new_buffer("work", dtype := state.dtype(), WILD)
    shared = state.pick(0, 1, 1, 2, 5, state.random.randrange(read.extent), state.random.randrange(written.extent))
    if state.chance(0.6):
        target = state.view(source, max(read.extent - shared, 0))
    else:
        source = state.view(target, max(written.extent - shared - state.pick(0, 0, 32, 64), 0))
    loaded = Expression(f"tl.load({read.into(source)}{read.mask_argument}).to({dtype})", (), dtype, shape, WILD)
    variable = state.declare(loaded)
    variable.is_unread = False
    state.emit(f"tl.store({written.into(target)}, {{0}}{written.mask_argument})", variable.value)


def fields(state: State) -> None:
    """Interleaved fields, as of complex numbers or pixels. Some are stored, and the others must stay as they are."""
    shape, count = state.shape() or (state.size(),), state.pick(2, 2, 2, 3, 3, 4, 4, 5, 8)
    records = corner(state, shape)
    start = state.named(
        "offsets", f"({' + '.join(f'tl.cast({term}, {I32})' for term in records.terms)}) * {state.number(count)}"
    )
    windows = [
        Window((start, str(field)), records.mask, shape, (records.extent - 1) * count + field + 1, True)
        for field in state.random.sample(range(count), min(count, 4))
    ]
    if records.extent * count <= 1 << 17:
        _move(state, state.dtype(), [*windows, records], windows[: state.random.randint(1, len(windows))])


def reused_indices(state: State) -> None:
    """Indices that are values too. They die early, so a target that keeps them may give their room to another tile."""
    size = state.pick(32, 64, 128, 128, 256, 256, state.size())
    first, shape = irregular_index(state, size), (size,)
    text = f"tl.where({first.mask}, {first.text}, 0)" if first.mask else first.text
    root = state.named("i", f"({text}).to({I32})" + f" % {state.number(state.pick(3, 5, 12))}" * state.chance(0.5))

    def derived() -> Expression:
        moved, number = state.pick(root, f"tl.flip({root}, 0)"), state.number(state.pick(2, 3, 100, 100, 1000))
        form = state.pick(f"{moved} % {number}", f"{moved} // {number}", f"tl.minimum({moved}, {number})")
        return Expression(state.named("i", form), (), I32, shape, first.extent)

    indices = derived()
    if state.chance(0.7):
        publish(state, indices.wrap("tl.sum({0})", shape=(), bound=WILD))
    offsets, source = Window((str(indices),), None, shape, first.extent, False), state.buffer("input", I32)
    loaded = Expression(f"tl.load({offsets.into(source)})", (), I32, shape, WILD)
    state.declare(loaded.wrap("({1} + tl.sum(({0} + {1}) * {2}))", derived(), coordinate(state, I32, shape, 0)))


def _move(state: State, dtype: Dtype, read: list[Window], written: list[Window]) -> None:
    """Loads from one array, and stores of what they give to another, which may overlap it."""
    source, target = state.buffer(state.pick("input", "input", "work"), dtype), state.buffer("work", dtype)
    others, state.scope.windows = state.scope.windows, read
    for offsets in state.random.sample(read, state.pick(1, 2)):
        text = f"tl.load({offsets.into(source)}{offsets.mask_argument}).to({dtype})"
        loaded = state.declare(Expression(text, (), dtype, offsets.shape, source.bound))
    for offsets in written:
        value = expression(state, dtype, offsets.shape, state.pick(0, 1)) if state.chance(0.6) else loaded.value
        loaded.is_unread &= value is not loaded.value
        state.emit(f"tl.store({offsets.into(target)}, {{0}}{offsets.mask_argument})", within(value, target.bound))
    state.scope.windows += others


def scalar_sweep(state: State) -> None:
    """Scalar accesses to neighbouring elements, which the vectorizer may join. The arrays may overlap."""
    dtype, count, name = state.pick(state.dtype(), F32, I32), state.pick(4, 8, 8, 9, 16, 21), state.fresh("k")
    source, target = state.buffer(state.pick("input", "work"), dtype), state.buffer("work", dtype)
    is_unrolled, step, shift = state.chance(0.6), state.pick(1, 1, 1, 2), state.pick(0, 0, 1, 5)
    start, most = state.counter() if state.chance(0.6) else ("0", 0)
    limit = state.random.randint(1, most + count + 1)
    check = state.pick("none", "none", "mask", "if")
    place, test = f"({start} + {name})", f"{start} + {name} < {state.argument(limit)}"
    extent = most + count if check == "none" else min(most + count, limit)
    if check == "none" and extent <= 256 and state.chance(0.3):  # neighbours, but for where the offset wraps
        place, extent = f"(tl.cast({state.argument(256 - count // 2)} + {start}, {U8}) + {name})", 256
        step, is_unrolled = 1, True
    source.reach(extent * step)
    target.reach(extent + shift)
    mask = f", mask={test}" * (check == "mask")
    with state.nested(count) as scope:
        scope.variables, scope.windows, scope.cursors = [v for v in scope.variables if not v.value.shape], [], []
        read = state.pick(place, place, f"({count - 1} - {name})") if check == "none" else place
        loaded = Expression(f"tl.load({source.name} + {read} * {step}{mask}).to({dtype})", (), dtype, (), source.bound)
        value = state.declare(loaded).value
        with state.only_scalars():
            if is_unrolled and dtype.has_arithmetic and state.chance(0.6):
                value = _varied_by_lane(state, value, name)
            else:
                value = expression(state, dtype, (), 2)
        state.emit(
            f"tl.store({target.name} + {state.number(shift)} + {place}, {{0}}{mask})", within(value, target.bound)
        )
    body = (Statement(f"if {test}:", (), tuple(scope.statements)),) if check == "if" else tuple(scope.statements)
    counts = f"tl.static_range({count})" if is_unrolled else f"range({state.number(count)})"
    state.scope.statements.append(Statement(f"for {name} in {counts}:", (), body))


def _varied_by_lane(state: State, value: Expression, lane: str) -> Expression:
    """Sums that alternate with differences, lanes that lack an operation, and constants that differ."""
    other = expression(state, value.dtype, (), state.pick(0, 1))
    if value.dtype.is_float:
        value, other = within(value, 10), within(other, 10)
    form = state.pick(
        f"{{0}} + {{1}} if {lane} % 2 else {{0}} - {{1}}",
        f"{{0}} {state.pick('+', '-', '*')} {{1}} if {lane} % 4 != 1 else {{0}}",
        f"{{0}} * {lane} + {{1}}",
        "{0} + {1}",
        "tl.where({0} > {1}, {0}, {1})",
    )
    return value.wrap(f"({form})", other, bound=220 if value.dtype.is_float else WILD)
