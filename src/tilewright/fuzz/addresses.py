"""Tiles of offsets and their masks, built an axis at a time so that their extent is known."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tilewright.fuzz.state import Buffer, State, Window
from tilewright.fuzz.tree import I32, Dtype, Shape


class Index(NamedTuple):
    """A tile of rank one whose live elements lie in `range(extent)`."""

    text: str
    extent: int
    mask: str | None = None
    is_distinct: bool = True


def window(state: State, shape: Shape, distinct: bool = False) -> Window:
    """Often one that is in use already: targets take short cuts when accesses share offsets and masks."""
    known = [old for old in state.scope.windows if old.shape == shape and (old.is_distinct or not distinct)]
    if known and state.chance(state.reuse):
        return state.pick(*known)
    indices = [_index(state, size, distinct) for size in shape]
    made = _tile_window(state, shape, indices, distinct) if shape else _scalar_window(state)
    state.scope.windows.append(made)
    return made


def pointers(state: State, dtype: Dtype, shape: Shape, role: str) -> tuple[Buffer, str, Window]:
    """Addresses in an array of this role. Those in a `work` or `near` array can be stored to."""
    distinct = role in ("work", "near")
    cursors = [
        cursor
        for cursor in state.scope.cursors
        if (cursor.buffer.role, cursor.buffer.dtype, cursor.window.shape) == (role, dtype, shape)
    ]
    if cursors and state.chance(0.7):
        cursor = state.pick(*cursors)
        return cursor.buffer, cursor.name, cursor.window
    buffer, offsets = state.buffer(role, dtype), window(state, shape, distinct)
    buffer.reach(offsets.extent)
    return buffer, " + ".join([buffer.name, *offsets.terms]), offsets


def blocked(state: State, buffer: Buffer, shape: Shape) -> tuple[str, str]:
    """A load, and a store of `{0}`, through a tensor descriptor or a block pointer that may hang over the edges."""
    quantum = 128 // max(buffer.dtype.bits, 8)  # a descriptor's rows, and its blocks, start on 16 bytes
    sizes = [max(size + state.pick(0, 0, 16, -1, -size // 2), 1) for size in shape]
    strides = [1]
    for size in sizes[:0:-1]:
        strides.insert(0, strides[0] * size + -(strides[0] * size) % quantum)
    buffer.reach(sizes[0] * strides[0])
    starts = [f"{state.counter()[0]} * {state.pick(0, quantum)}" for _ in shape]
    listed = [
        f"[{', '.join(part)}]" for part in (map(state.number, sizes), [*map(state.number, strides[:-1]), "1"], starts)
    ]
    if buffer.role == "input" and state.chance(0.5):
        name = state.named("p", f"tl.make_tensor_descriptor({buffer.name}, {listed[0]}, {listed[1]}, {list(shape)})")
        return f"{name}.load({listed[2]})", f"{name}.store({listed[2]}, {{0}})"
    axes = tuple(range(len(shape)))
    name = state.named("p", f"tl.make_block_ptr({buffer.name}, {', '.join(listed)}, {shape}, {axes[::-1]})")
    checked = f"boundary_check={axes}"
    return f"tl.load({name}, {checked}, padding_option='zero')", f"tl.store({name}, {{0}}, {checked})"


def dense(shape: Shape) -> Window:
    """Every element, row by row."""
    ramps = [along(f"tl.arange(0, {size})", axis, len(shape)) for axis, size in enumerate(shape)]
    terms = [f"{ramp} * {math.prod(shape[axis + 1 :])}" for axis, ramp in enumerate(ramps)]
    return Window(tuple(terms), None, shape, math.prod(shape), True)


def corner(state: State, shape: Shape) -> Window:
    """The tile at the edge of an array: its masks keep the start of each axis."""
    indices = [state.pick(_bounded, _bounded, _bounded, _plain)(state, f"tl.arange(0, {size})", size) for size in shape]
    return _tile_window(state, shape, [_named(state, index) for index in indices], distinct=True)


def along(text: str, axis: int, rank: int) -> str:
    """A tile of rank one as an axis of a tile of this rank."""
    return text if rank == 1 else f"{text}[{', '.join(':' if k == axis else 'None' for k in range(rank))}]"


def axis_mask(state: State, shape: Shape) -> str:
    """A boolean that broadcasts to the shape, and that no access depends on to stay in bounds."""
    counter, most = state.counter()
    if not shape or state.chance(0.1):
        return f"({counter} {state.pick('<', '>=', '!=')} {state.random.randint(0, most + 1)})"
    axis, other_axis = (state.random.randrange(len(shape)) for _ in range(2))
    index, other = (along(f"tl.arange(0, {shape[k]})", k, len(shape)) for k in (axis, other_axis))
    limit = state.number(state.random.randint(0, shape[axis] + 1))
    order = state.pick("<", "<", "<=", ">", ">=")
    return state.pick(
        f"({index} {order} {limit})",
        f"({limit} {order} {index} + {counter})",
        f"({index} * 2 {order} {limit} - {counter})",
        f"({limit} - {index} {order} {counter})",
        f"({index} {state.pick(order, order, '==')} {other} + {counter})",
        f"({index} % 3 != 1)",
        f"({index} + {state.argument(2**31 - 1 - shape[axis] // 2)} {order} 0)",
    )


def _scalar_window(state: State) -> Window:
    counter, most = state.counter()
    return Window((counter,), axis_mask(state, ()) if state.chance(0.3) else None, (), most + 1, True)


def _tile_window(state: State, shape: Shape, indices: list[Index], distinct: bool) -> Window:
    rank = len(shape)
    order = list(reversed(range(rank))) if state.chance(0.7) else state.random.sample(range(rank), rank)
    stride, extent, terms = state.pick(1, 1, 1, 1, 1, 1, 2, 3), 1, [""] * rank
    is_distinct = all(index.is_distinct for index in indices)
    for axis in order:
        step = stride
        if not distinct and state.chance(0.05):
            step, is_distinct = state.pick(0, 1), False
        text = along(indices[axis].text, axis, rank)
        terms[axis] = text if step == 1 and state.chance(0.7) else f"{text} * {state.number(step)}"
        extent += (indices[axis].extent - 1) * step
        stride = extent + state.pick(0, 0, 1, -extent % 16, -extent % 16)
    if state.chance(0.25):
        counter, most = state.counter()
        scale = state.pick(1, 4, 16)
        terms.insert(state.pick(0, rank), f"{counter}{state.pick('', '.to(tl.int64)') * (counter == 'pid')} * {scale}")
        extent += most * scale
    if state.chance(0.5):
        terms = [state.named("offsets", " + ".join(terms))]
    masks = [along(f"({index.mask})", axis, rank) for axis, index in enumerate(indices) if index.mask]
    if state.chance(0.2):
        masks.append(axis_mask(state, shape))
    mask = state.named("mask", " & ".join(masks)) if masks else None
    return Window(tuple(terms), mask, shape, extent, is_distinct)


def _index(state: State, size: int, distinct: bool) -> Index:
    ramp = f"tl.arange(0, {size})" + (".to(tl.int64)" if state.chance(0.08) else "")
    forms = _DISTINCT_FORMS if distinct else _DISTINCT_FORMS | _REPEATING_FORMS
    return _named(state, state.weighted(forms)(state, ramp, size))


def _named(state: State, index: Index) -> Index:
    name = state.named("i", index.text)
    return index._replace(text=name, mask=index.mask and index.mask.format(name))


def _plain(state: State, ramp: str, size: int) -> Index:
    return Index(ramp, size)


def _shifted(state: State, ramp: str, size: int) -> Index:
    counter, most = state.counter()
    scale = state.pick(1, size) if most * size <= 128 else 1
    start = f"{counter} * {scale}"
    if size & size - 1 == 0 and scale == size and counter == "pid" and state.chance(0.3):
        return Index(f"tl.max_contiguous(tl.multiple_of({start} + {ramp}, {size}), {size})", size + most * scale)
    return Index(f"{start} + {ramp}", size + most * scale)


def _bounded(state: State, ramp: str, size: int) -> Index:
    index = state.pick(_plain, _shifted)(state, ramp, size)
    count = state.pick(state.random.randint(0, index.extent), index.extent, index.extent - 1, index.extent // 16 * 16)
    limit = state.number(count)
    mask = state.pick(f"{{0}} < {limit}", f"{{0}} < {limit}", f"{limit} > {{0}}", f"{{0}} <= {limit} - 1")
    return Index(index.text, max(count, 1), mask)


def _from_below_zero(state: State, ramp: str, size: int) -> Index:
    counter, _ = state.counter()
    return Index(f"{ramp} - {counter} - {state.pick(0, 1, size // 2)}", size, "{0} >= 0")


def _reversed(state: State, ramp: str, size: int) -> Index:
    return Index(f"{state.number(size - 1)} - {ramp}", size)


def _wrapped(state: State, ramp: str, size: int) -> Index:
    period = size + state.pick(0, 0, 1, 7, 16)
    return Index(f"({_shifted(state, ramp, size).text}) % {state.number(period)}", period)


def _shuffled(state: State, ramp: str, size: int) -> Index:
    factor = next(n for n in (3, 5, 7, 11) if math.gcd(n, size) == 1)
    return Index(f"({ramp} * {factor} + {state.counter()[0]}) % {size}", size)


def _through_overflow(state: State, ramp: str, size: int) -> Index:
    if size <= 128 and state.chance(0.5):
        return Index(f"({ramp} + {state.number(state.pick(0, 100, 120))}).to(tl.int8).to(tl.int32) + 128", 256)
    huge = 2**31 - 1 - size // 2
    return Index(f"{ramp} + {state.argument(huge)} - {state.argument(huge)}", size)


def _divided(state: State, ramp: str, size: int) -> Index:
    """Below zero too, where division truncates."""
    divisor, start = state.pick(2, 3, 8, 16, 20, 32), state.pick(0, 0, 5, -5, -16, -size)
    dividend, lift = f"({ramp} + {state.number(start)})", max(-start, 0)
    if state.chance(0.5):
        return Index(f"{dividend} % {state.number(divisor)} + {lift}", lift + divisor, None, False)
    return Index(f"{dividend} // {state.number(divisor)} + {lift}", lift + (size + 5) // divisor + 1, None, False)


def _by_bits(state: State, ramp: str, size: int) -> Index:
    index = _shifted(state, ramp, size)
    text = f"({index.text}) {state.pick('& 7', '& 15', '& 31', '& 12', '>> 1', '>> 3', '>> 4', '^ 1')}"
    return Index(text, index.extent + 1, None, False)


def _clamped(state: State, ramp: str, size: int) -> Index:
    index, last = _shifted(state, ramp, size), state.random.randint(0, size + 2)
    limit = state.number(last)
    if state.chance(0.3):
        return Index(f"tl.maximum({index.text} - {limit}, 0)", index.extent, None, False)
    text = state.pick(f"tl.minimum({index.text}, {limit})", f"tl.where({index.text} <= {limit}, {index.text}, 0)")
    return Index(text, last + 1, None, False)


def _gathered(state: State, ramp: str, size: int) -> Index:
    table = state.buffer(state.pick("input", "work"), I32)
    table.reach(size)
    loaded = f"tl.load({table.name} + {ramp}) & 15"
    if state.chance(0.3):
        return Index(f"tl.where({ramp} < {state.number(size // 2)}, {ramp}, {loaded})", max(size, 16), None, False)
    return Index(loaded, 16, state.pick(None, "{0} < 13"), False)


_Form = Callable[[State, str, int], Index]
_DISTINCT_FORMS: dict[_Form, float] = {
    _plain: 6, _bounded: 7, _shifted: 2, _from_below_zero: 1, _reversed: 1, _wrapped: 1.5, _shuffled: 0.5,
    _through_overflow: 0.4,
}  # fmt: skip
_REPEATING_FORMS: dict[_Form, float] = {_divided: 2, _by_bits: 1, _clamped: 1, _gathered: 1.5}
