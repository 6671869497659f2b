"""Statements that write memory: stores and atomics."""

from __future__ import annotations

import math

from tilewright.fuzz.addresses import blocked, dense, pointers, window
from tilewright.fuzz.expressions import condition, expression
from tilewright.fuzz.state import State, Window
from tilewright.fuzz.tree import BF16, F16, F32, F64, I32, I64, U32, U64, WILD, Expression, within

_INEXACT = ("tl.exp({0} * 0.3)", "tl.sigmoid({0} * 0.7)", "tl.log({0} * {0} + 1.5)", "{0} / ({0} * {0} + 3)",
            "tl.rsqrt({0} * {0} + 0.1)", "tl.erf({0} * 0.3)", "tl.sin({0} * 0.1)", "tl.exp2({0} * 1.1)")  # fmt: skip


def some_depth(state: State) -> int:
    return state.pick(0, 1, 1, 1, 2, 2, 3)


def publish(state: State, value: Expression, offsets: Window | None = None) -> None:
    """Store the value in an array of its own."""
    buffer = state.new_buffer("work", value.dtype, WILD)
    offsets = offsets or (window(state, value.shape, distinct=True) if state.chance(0.5) else dense(value.shape))
    buffer.reach(offsets.extent)
    state.emit(f"tl.store({' + '.join([buffer.name, *offsets.terms])}, {{0}}{offsets.mask_argument})", value)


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
    buffer.reach(offsets.extent)
    value = within(expression(state, buffer.dtype, (), 1), buffer.bound)
    state.emit(f"tl.store({' + '.join([buffer.name, *offsets.terms])}, {{0}}{offsets.mask_argument})", value)


def update_in_place(state: State) -> None:
    """A load, a store that probably overwrites what it read, and perhaps the same load again."""
    dtype, shape = state.dtype(), state.shape()
    shape = (state.pick(48, 64, 256),) if state.chance(0.3) else shape  # longer than any chunk of a loop
    source, address, offsets = pointers(state, dtype, shape, "work")
    loaded = Expression(f"tl.load({address}{offsets.mask_argument}).to({dtype})", (), dtype, shape, source.bound)
    variable = state.declare(loaded)
    value, variable.is_unread = variable.value, False
    if dtype.kind not in ("bool", "fp8") and state.chance(0.7):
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


def shared_atomic(state: State) -> None:
    """Any elements of any programs may meet, so the old values are not used."""
    dtype, shape = state.pick(I32, I32, U32, I64, U64, F32, F32, F64, F16, BF16), state.shape()
    name = state.pick("add", "add", "min", "max", *("and", "or", "xor") * dtype.is_integer)
    name = "add" if dtype.bits == 16 else name
    buffer, address, offsets = pointers(state, dtype, shape, name)
    value = expression(state, dtype, shape, some_depth(state))
    if dtype.is_float:
        updates = state.programs * state.scope.trips * (1 if offsets.is_distinct else math.prod(shape))
        if buffer.headroom < updates:
            return
        value = within(value, buffer.headroom // updates)
        buffer.headroom -= value.bound * updates
    ordering = state.pick("", ", sem='relaxed'")
    state.emit(f"tl.atomic_{name}({address}, {{0}}{offsets.mask_argument}{ordering})", value)


def private_atomic(state: State) -> None:
    dtype, shape = state.pick(I32, I32, U32, I64), state.shape()
    buffer, address, offsets = pointers(state, dtype, shape, "work")
    value = within(expression(state, dtype, shape, some_depth(state)), buffer.bound)
    if not offsets.mask and state.chance(0.3):
        text = f"tl.atomic_cas({address}, tl.load({address}) | 1, {{0}})"
    else:
        name = state.pick("xchg", "min", "max", *("add", "add", "xor") * (buffer.bound == WILD))
        text = f"tl.atomic_{name}({address}, {{0}}{offsets.mask_argument})"
        text = f"tl.where({offsets.mask}, {text}, 0)" if offsets.mask else text
    state.declare(value.wrap(text, bound=buffer.bound))
