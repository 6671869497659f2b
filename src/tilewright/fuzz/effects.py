"""Statements that store."""

from __future__ import annotations

from tilewright.fuzz.addresses import blocked, dense, pointers, window
from tilewright.fuzz.expressions import condition, expression, some_depth
from tilewright.fuzz.state import State, Window
from tilewright.fuzz.tree import (
    BF16,
    F16,
    F32,
    F64,
    WILD,
    Expression,
    within,
)

_INEXACT = ("tl.exp({0} * 0.3)", "tl.sigmoid({0} * 0.7)", "tl.log({0} * {0} + 1.5)", "{0} / ({0} * {0} + 3)",
            "tl.rsqrt({0} * {0} + 0.1)", "tl.erf({0} * 0.3)", "tl.sin({0} * 0.1)", "tl.exp2({0} * 1.1)")  # fmt: skip
_ZERO_MAKERS = ("{0} * {1}", "-{0}", "0 - {0}", "{0} + 0", "{0} - 0", "{0} + -0.0", "-0.0 - {0}", "{0} * 0", "{0} * -1",
                "{0} - {1}", "-{0} + {1}", "{0} - -{1}", "-({0} - {1})", "tl.abs({0})", "{0} * {1} + 0",
                "tl.where({1} > 0, {0}, 0)", "tl.where({0} == 0, 0, {0})", "tl.where({1} > 0, -0.0, {0})")  # fmt: skip


def publish(state: State, value: Expression, offsets: Window | None = None) -> None:
    """Store the value in an array of its own."""
    buffer = state.new_buffer("work", value.dtype, WILD)
    offsets = offsets or (window(state, value.shape, distinct=True) if state.chance(0.5) else dense(value.shape))
    state.emit(f"tl.store({offsets.into(buffer)}, {{0}}{offsets.mask_argument})", value)


def store(state: State) -> None:
    dtype, shape = state.dtype(), state.shape()
    value = expression(state, dtype, shape if state.chance(0.9) else (), some_depth(state))
    buffer, address, offsets = pointers(state, dtype, shape, "work")
    value = within(value, buffer.bound)
    if state.chance(0.2):
        mask = f"{offsets.mask} & {{1}}" if offsets.mask else "{1}"
        state.emit(f"tl.store({address}, {{0}}, mask={mask})", value, condition(state, shape, 1))
    else:
        state.emit(f"tl.store({address}, {{0}}{offsets.mask_argument})", value)


def store_block(state: State) -> None:
    dtype, shape = state.dtype(), state.shape()
    if shape and dtype.kind != "bool":
        buffer = state.buffer("work", dtype)
        value = within(expression(state, dtype, shape, some_depth(state)), buffer.bound)
        state.emit(blocked(state, buffer, shape)[1], value)


def store_repeatedly(state: State) -> None:
    """Elements may share an address, since they all hold one value."""
    buffer, offsets = state.buffer("work", state.dtype()), window(state, state.shape())
    value = within(expression(state, buffer.dtype, (), 1), buffer.bound)
    state.emit(f"tl.store({offsets.into(buffer)}, {{0}}{offsets.mask_argument})", value)


def update_in_place(state: State) -> None:
    """A load, a store that probably overwrites what it read, and perhaps the same load again."""
    dtype, shape = state.dtype(), state.shape()
    shape = (state.pick(48, 64, 256),) if state.chance(0.3) else shape  # longer than any chunk of a loop
    source, address, offsets = pointers(state, dtype, shape, "work")
    loaded = Expression(f"tl.load({address}{offsets.mask_argument}).to({dtype})", (), dtype, shape, source.bound)
    variable = state.declare(loaded)
    value, variable.is_unread = variable.value, False
    if dtype.has_arithmetic and state.chance(0.7):
        value = value.wrap("(1 - {0})", bound=WILD if dtype.kind == "uint" else value.bound + 1)
    buffer = state.pick(*(other for other in state.buffers if (other.view_of or other) is (source.view_of or source)))
    if state.chance(0.4):
        buffer, offsets = state.buffer("work", dtype) if state.chance(0.3) else buffer, window(state, shape, True)
    shift = state.pick(0, 0, 1, 1, 3, 8)
    buffer.reach(offsets.extent + shift)
    address = " + ".join([buffer.name, *offsets.terms, *[state.number(shift)] * bool(shift)])
    state.emit(f"tl.store({address}, {{0}}{offsets.mask_argument})", within(value, buffer.bound))
    if state.chance(0.5):
        state.declare(loaded)


def store_inexact(state: State) -> None:
    dtype, shape = state.pick(F32, F32, F32, F64), state.shape()
    value = within(expression(state, dtype, shape, some_depth(state)), 8)
    _, address, offsets = pointers(state, dtype, shape, "near")
    form = state.pick(*_INEXACT)
    if shape and state.chance(0.4):
        weights = state.named("weights", f"tl.exp({{0}} - tl.max({{0}}, {len(shape) - 1}, keep_dims=True))", value)
        form = f"{weights} / tl.sum({weights}, {len(shape) - 1}, keep_dims=True)"
    state.emit(f"tl.store({address}, {form}{offsets.mask_argument})", value)


def store_signed_zeros(state: State) -> None:
    """Arithmetic on small numbers, with no sum or extremum that would leave the sign of a zero open."""
    dtype, shape = state.pick(F32, F32, F16, BF16, F64), state.shape()
    source, offsets = state.new_buffer("input", dtype, 1), window(state, shape, distinct=True)
    value, other = (
        Expression(f"tl.load({address}{offsets.mask_argument})", (), dtype, shape, 1)
        for address in (offsets.into(source), f"{offsets.into(source)} + 1")
    )
    source.reach(offsets.extent + 1)
    for _ in range(state.pick(2, 3, 4)):
        value = value.wrap(f"({state.pick(*_ZERO_MAKERS)})", other, bound=5)
    target = state.new_buffer("signed", state.pick(dtype, dtype, F32, F16), WILD)
    state.emit(f"tl.store({offsets.into(target)}, {{0}}{offsets.mask_argument})", value)
