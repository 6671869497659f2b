"""Random expressions of a given type, whose value is the same on every correct target.

Floats that are summed or multiplied are whole numbers small enough for any order, and any fusing, to be exact.
"""

from __future__ import annotations

import math

from tilewright.fuzz.addresses import along, axis_mask, blocked, pointers, window
from tilewright.fuzz.state import Production, State
from tilewright.fuzz.tree import (
    BOOL,
    I32,
    WILD,
    Dtype,
    Expression,
    Shape,
    cast,
    constant,
    within,
)

_LOAD_ADVICE = (", volatile=True", ", cache_modifier='.cg'", ", eviction_policy='evict_first'")


def expression(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    state.largest_tile = max(state.largest_tile, math.prod(shape))
    while True:
        production = state.weighted(_LEAVES if depth <= 0 or state.chance(0.15) else state.productions)
        if made := production(state, dtype, shape, depth - 1):
            return made._replace(bound=WILD) if made.bound > dtype.exact else made


def some_depth(state: State) -> int:
    return state.pick(0, 1, 1, 1, 2, 2, 3)


def edge_integer(state: State, dtype: Dtype) -> int:
    """A small number, or one at which arithmetic in this type wraps."""
    number = state.pick(1, 2, 3, 7, 8, 16, 31, 64, 100, dtype.exact, dtype.exact - 2, dtype.exact // 2 + 1)
    return state.pick(-number, ~number) if dtype.kind == "int" and state.chance(0.3) else number


def condition(state: State, shape: Shape, depth: int) -> Expression:
    return expression(state, BOOL, shape, depth)


def _load(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    buffer, address, offsets = pointers(state, dtype, shape, state.pick("input", "input", "work"))
    masks, children, bound, other = [offsets.mask] if offsets.mask else [], [], buffer.bound, ""
    if state.chance(0.15):
        masks.append("{0}")
        children.append(condition(state, shape, depth))
    if masks and state.chance(0.15):
        other = f", other={{{len(children)}}}"
        children.append(expression(state, dtype, shape, depth))
        bound = max(bound, children[-1].bound)
    elif masks and dtype.kind == "float" and state.chance(0.08):
        other, bound = ", other=float('-inf')", WILD
    elif masks and state.chance(0.7):
        other = f", other={state.pick(0, 0, 1)}" + ".0" * dtype.is_float
    mask = f", mask={' & '.join(masks)}" if masks else ""
    advice = state.pick(*_LOAD_ADVICE) if state.chance(0.04) else ""
    # Triton loads booleans as bytes.
    text = f"tl.load({address}{mask}{other}{advice})" + f".to({BOOL})" * (dtype is BOOL)
    return Expression(text, tuple(children), dtype, shape, 1 if dtype is BOOL else bound)


def _block_load(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if not shape or dtype is BOOL:
        return None
    buffer = state.buffer(state.pick("input", "input", "work"), dtype)
    return Expression(blocked(state, buffer, shape)[0], (), dtype, shape, buffer.bound)


def _load_from_either(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    first, second = (state.buffer(state.pick("input", "work"), dtype) for _ in range(2))
    offsets, chooser = window(state, shape), condition(state, state.pick(shape, ()), depth)
    first.reach(offsets.extent)
    second.reach(offsets.extent + 1)
    terms = "".join(f" + {term}" for term in offsets.terms)
    address = f"tl.where({{0}}, {first.name}{terms}, {second.name} + 1{terms})"
    text = f"tl.load({address}{offsets.mask_argument}).to({dtype})"
    return Expression(text, (chooser,), dtype, shape, 1 if dtype is BOOL else max(first.bound, second.bound))


def _variable(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    values = [variable.value for variable in state.scope.variables]
    if values and state.chance(0.15) and (value := state.pick(*values)).shape != shape:
        if len(shape) == 2 and value.shape == shape[::-1]:
            return converted(state, value.wrap("tl.trans({0})", shape=shape), dtype)
        if len(value.shape) == 1 and value.shape[0] in shape:
            axis = state.pick(*(k for k, size in enumerate(shape) if size == value.shape[0]))
            spread = value.wrap(f"tl.broadcast_to({along('{0}', axis, len(shape))}, {shape})", shape=shape)
            return converted(state, spread, dtype)
    alike = [variable for variable in state.scope.variables if variable.value.shape == shape]
    if not alike:
        return None
    chosen = state.pick(*alike, alike[-1])
    chosen.is_unread &= chosen.value.dtype is not dtype
    return converted(state, chosen.value, dtype)


def converted(state: State, value: Expression, to: Dtype) -> Expression:
    if to is BOOL and value.dtype.has_arithmetic:
        return value.wrap(f"({{0}} > {state.pick(0, 1)})", dtype=BOOL, bound=1)
    return cast(within(value, to.exact) if to.is_float and state.chance(0.8) else value, to)


def _constant(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    return constant(dtype, shape, state.pick(0, 1) if dtype is BOOL else state.pick(0, 1, 2, 5))


def _edge_value(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    """A constant or an argument, in every element."""
    if not dtype.has_arithmetic:
        return None
    if dtype.is_integer:
        number = edge_integer(state, dtype)
        return Expression(f"tl.full({shape}, {state.number(number)}, {dtype})", (), dtype, shape, abs(number))
    value = state.pick(-0.0, -1.0, 3.0, 0.5, 0.1, 65504.0, math.inf, -math.inf, math.nan)
    text = state.argument(value) if math.isfinite(value) and state.chance(0.5) else f"float('{value}')"
    return Expression(
        f"tl.full({shape}, {text}, {dtype})", (), dtype, shape, abs(value) if value.is_integer() else WILD
    )


def coordinate(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    if dtype is BOOL:
        masks = [old.mask for old in state.scope.windows if old.shape == shape and old.mask]
        text = state.pick(*masks) if masks and state.chance(0.6) else axis_mask(state, shape)
        return Expression(f"tl.broadcast_to({text}, {shape})" if shape else text, (), BOOL, shape, 1)
    text, most = state.counter()
    if not shape:
        return converted(state, Expression(f"tl.cast({text}, {I32})", (), I32, (), most), dtype)
    ramps = [along(f"tl.arange(0, {size})", axis, len(shape)) for axis, size in enumerate(shape)]
    return converted(state, Expression(f"({' - '.join([*ramps, text])})", (), I32, shape, sum(shape) + most), dtype)


def broadcastable(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    """An expression that broadcasts to the shape."""
    if not shape or state.chance(0.65):
        return expression(state, dtype, shape, depth)
    if len(shape) == 1 or state.chance(0.3):
        return expression(state, dtype, (), depth)
    return with_unit_axis(state, dtype, shape, depth)


def with_unit_axis(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    axis = state.random.randrange(len(shape))
    before, after = shape[:axis], shape[axis + 1 :]
    value = expression(state, dtype, before + after, depth)
    return value.wrap(f"tl.expand_dims({{0}}, {axis})", shape=(*before, 1, *after))


def operand_pair(state: State, dtype: Dtype, shape: Shape, depth: int) -> list[Expression]:
    return state.random.sample([expression(state, dtype, shape, depth), broadcastable(state, dtype, shape, depth)], 2)


def may_join_a_dot(dtype: Dtype, shape: Shape) -> bool:
    """Whether an addition of this type may become part of a `dot`, which rounds in an order of its own."""
    return dtype.is_float and len(shape) > 1


_LEAVES: dict[Production, float] = {
    _variable: 10, _load: 4, _block_load: 0.4, coordinate: 1.2, _constant: 0.4, _edge_value: 0.4,
}  # fmt: skip
LOADS: dict[Production, float] = {_load: 1, _load_from_either: 0.3}
