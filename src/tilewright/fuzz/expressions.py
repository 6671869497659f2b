"""Random expressions of a given type, whose value is the same on every correct target.

Floats that are summed or multiplied are whole numbers small enough for any order, and any fusing, to be exact.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tilewright.fuzz.addresses import along, axis_mask, blocked, pointers, window
from tilewright.fuzz.state import MOST_ELEMENTS, State
from tilewright.fuzz.tree import (
    BF16,
    BOOL,
    DTYPES,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    I8,
    I32,
    U32,
    WILD,
    Dtype,
    Expression,
    Shape,
    cast,
    constant,
    within,
)

_IDENTITIES = ("{0} + {1} - {0}", "{0} - {1} + {1}", "{1} - ({0} + {1})", "{0} + 1 + 2", "{0} * 2 * 2", "{0} - {0}",
               "{0} * 0 + {1}", "{0} - -{1}", "-{0} * 2", "-{0} + {1}", "0 - {0} * 1", "3 - ({0} - 1)")  # fmt: skip
_INTEGER_IDENTITIES = ("{0} * 4 // 4", "{0} // 4 * 4", "({0} << 2) >> 2", "{0} // 5 * 5 + {0} % 5", "{0} % 16 % 8",
                       "{0} & 60 & 15", "{0} ^ {1} ^ {0}", "{0} | ({0} & {1})", "({0} + 9 > {0}) * {1}")  # fmt: skip
_BOOLEAN_IDENTITIES = ("{0} & ({0} | {1})", "{0} & {1} & {0}", "~({0} == {1})", "{0}.to(tl.int32) != 0", "{0} | ~{0}",
                       "{0}.to(tl.int8) < {1}.to(tl.int8)", "{0}.to(tl.int32) == 0")  # fmt: skip

# Gives None where it cannot make the type. The last argument is the depth that its operands may have.
Production = Callable[[State, Dtype, Shape, int], Expression | None]


def expression(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    state.largest_tile = max(state.largest_tile, math.prod(shape))
    while True:
        production = state.weighted(_LEAVES if depth <= 0 or state.chance(0.15) else _PRODUCTIONS)
        if made := production(state, dtype, shape, depth - 1):
            return made._replace(bound=WILD) if made.bound > dtype.exact else made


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
    # Triton loads booleans as bytes.
    text = f"tl.load({address}{mask}{other})" + f".to({BOOL})" * (dtype is BOOL)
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
            return _converted(state, value.wrap("tl.trans({0})", shape=shape), dtype)
        if len(value.shape) == 1 and value.shape[0] in shape:
            axis = state.pick(*(k for k, size in enumerate(shape) if size == value.shape[0]))
            spread = value.wrap(f"tl.broadcast_to({along('{0}', axis, len(shape))}, {shape})", shape=shape)
            return _converted(state, spread, dtype)
    alike = [variable for variable in state.scope.variables if variable.value.shape == shape]
    if not alike:
        return None
    chosen = state.pick(*alike, alike[-1])
    chosen.is_unread &= chosen.value.dtype is not dtype
    return _converted(state, chosen.value, dtype)


def _converted(state: State, value: Expression, to: Dtype) -> Expression:
    if to is BOOL and value.dtype.kind not in ("bool", "fp8"):
        return value.wrap(f"({{0}} > {state.pick(0, 1)})", dtype=BOOL, bound=1)
    return cast(within(value, to.exact) if to.is_float and state.chance(0.8) else value, to)


def _constant(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    return constant(dtype, shape, state.pick(0, 1) if dtype is BOOL else state.pick(0, 1, 2, 5))


def _coordinate(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    if dtype is BOOL:
        masks = [old.mask for old in state.scope.windows if old.shape == shape and old.mask]
        text = state.pick(*masks) if masks and state.chance(0.6) else axis_mask(state, shape)
        return Expression(f"tl.broadcast_to({text}, {shape})" if shape else text, (), BOOL, shape, 1)
    text, most = state.counter()
    if not shape:
        return _converted(state, Expression(f"tl.cast({text}, {I32})", (), I32, (), most), dtype)
    ramps = [along(f"tl.arange(0, {size})", axis, len(shape)) for axis, size in enumerate(shape)]
    return _converted(state, Expression(f"({' - '.join([*ramps, text])})", (), I32, shape, sum(shape) + most), dtype)


def _operand(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    """An expression that broadcasts to the shape."""
    if not shape or state.chance(0.65):
        return expression(state, dtype, shape, depth)
    if len(shape) == 1 or state.chance(0.3):
        return expression(state, dtype, (), depth)
    return _with_unit_axis(state, dtype, shape, depth)


def _with_unit_axis(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    axis = state.random.randrange(len(shape))
    before, after = shape[:axis], shape[axis + 1 :]
    value = expression(state, dtype, before + after, depth)
    return value.wrap(f"tl.expand_dims({{0}}, {axis})", shape=(*before, 1, *after))


def _pair(state: State, dtype: Dtype, shape: Shape, depth: int) -> list[Expression]:
    return state.random.sample([expression(state, dtype, shape, depth), _operand(state, dtype, shape, depth)], 2)


def may_join_a_dot(dtype: Dtype, shape: Shape) -> bool:
    """Whether an addition of this type may become part of a `dot`, which rounds in an order of its own."""
    return dtype.is_float and len(shape) > 1


def _arithmetic(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if dtype.kind in ("bool", "fp8"):
        return None
    left, right = _pair(state, dtype, shape, depth)
    symbol = state.pick("+", "+", "-", "*")
    if symbol != "*":
        bound = WILD if (symbol, dtype.kind) == ("-", "uint") else left.bound + right.bound
        if may_join_a_dot(dtype, shape) and bound > dtype.exact:
            left, right = left.wrap("tl.abs({0})"), right.wrap("tl.abs({0})")
    else:
        if dtype.is_float and state.fuses:
            left = within(left, dtype.exact // 8)
            right = within(right, dtype.exact // max(left.bound, 1))
        bound = max(left.bound, 1) * max(right.bound, 1)
    return left.wrap(f"({{0}} {symbol} {{1}})", right, shape=shape, bound=bound)


def _extremum(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if dtype.kind in ("bool", "fp8"):
        return None
    left, right = _pair(state, dtype, shape, depth)
    nan = ", propagate_nan=tl.PropagateNan.ALL" if dtype.is_float and state.chance(0.2) else ""
    text = f"tl.{state.pick('minimum', 'maximum')}({{0}}, {{1}}{nan})" + f".to({dtype})" * (dtype is BF16)
    return left.wrap(text, right, shape=shape, bound=max(left.bound, right.bound))


def _integer(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if not dtype.is_integer:
        return None
    if dtype is U32 and state.chance(0.1):
        return expression(state, U32, shape, depth).wrap("tl.randint(7, {0}, 2).to(tl.uint32)", bound=WILD)
    if state.chance(0.4):
        step = state.pick("// 3", "// 8", "% 5", "% 16", ">> 2", "<< 3", "& 28", "* 37", "* 4", "+ 0", "^ 85", "- 1")
        return expression(state, dtype, shape, depth).wrap(state.pick(f"({{0}} {step})", "(~{0})"), bound=WILD)
    left, right = _pair(state, dtype, shape, depth)
    count = f"({{1}} & {dtype.bits - 1})"
    forms = ["{0} & {1}", "{0} | {1}", "{0} ^ {1}", "{0} // ({1} | 1)", "{0} % ({1} | 1)", f"{{0}} << {count}"]
    forms += [f"{{0}} >> {count}", *["tl.umulhi({0}, {1})"] * (dtype is U32)]
    return left.wrap(f"({state.pick(*forms)})", right, shape=shape, bound=WILD)


def _near_identity(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    """What a simplifier looks for, and what only looks like it."""
    if dtype.kind == "fp8":
        return None
    x, y = (expression(state, dtype, shape, depth - 1) for _ in range(2))
    if state.chance(0.35):
        middle = state.pick(*(other for other in DTYPES if other.kind != "fp8"))
        spread = x.wrap("({0} * 101 - 7)", bound=WILD) if dtype.is_integer else x
        return cast(cast(spread, middle), dtype)
    if state.chance(0.3):
        again = state.pick("{2}", "~{2}")
        form = state.pick(
            f"{{2}}, tl.where({again}, {{0}}, {{1}}), {{1}}", f"{again}, {{0}}, tl.where({{2}}, {{1}}, {{0}})"
        )
        return x.wrap(f"tl.where({form})", y, condition(state, shape, 0), bound=max(x.bound, y.bound))
    if dtype is BOOL:
        return x.wrap(f"({state.pick(*_BOOLEAN_IDENTITIES)})", y, bound=1)
    if dtype.is_integer:
        return x.wrap(f"({state.pick(*_IDENTITIES, *_INTEGER_IDENTITIES)})", y, bound=WILD)
    bound = 4 * (x.bound + y.bound) + 4
    if bound > dtype.exact and (state.fuses or may_join_a_dot(dtype, shape)):
        x, y, bound = within(x, 6), within(y, 6), 52
    return x.wrap(f"({state.pick(*_IDENTITIES)})", y, bound=bound)


def _logic(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if dtype is not BOOL:
        return None
    compared = state.dtype()
    if compared.kind in ("bool", "fp8") or state.chance(0.3):
        compared, form = BOOL, state.pick("{0} & {1}", "{0} | {1}", "{0} ^ {1}", "~{0} & {1}")
    else:
        form = f"{{0}} {state.pick('<', '<=', '>', '>=', '==', '!=')} {{1}}"
        form = f"~({form})" if state.chance(0.15) else form
    return Expression(f"({form})", tuple(_pair(state, compared, shape, depth)), BOOL, shape, 1)


def _unary(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if dtype.kind not in ("int", "float"):
        return None
    value = expression(state, dtype, shape, depth)
    if dtype not in (F32, F64) or state.chance(0.4):
        return value.wrap(state.pick("tl.abs({0})", "(-{0})"))
    if state.chance(0.3):
        return within(value, 1000).wrap(state.pick("tl.floor({0} / 7 + 0.07)", "tl.ceil({0} * 0.25)"))
    # At the whole numbers from -3 to 3, none of these comes near a step of `floor`.
    inner = state.pick("tl.exp({0})", "tl.exp2({0})", "tl.sin({0})", "tl.cos({0})", "tl.erf({0})",
                       "tl.log(tl.abs({0}) + 1)", "tl.sqrt(tl.abs({0}))")  # fmt: skip
    return within(value, 3).wrap(f"tl.floor({inner} * 4 + 0.25)", bound=81)


def _select(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    left, right = _pair(state, dtype, shape, depth)
    chooser = _operand(state, BOOL, shape, depth)
    is_ternary = not chooser.shape and left.shape == right.shape and state.chance(0.5)
    form = "({0} if {2} else {1})" if is_ternary else "tl.where({2}, {0}, {1})"
    return left.wrap(form, right, chooser, shape=shape, bound=max(left.bound, right.bound))


def _cast(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression:
    value = expression(state, state.dtype(), shape, depth)
    if dtype.is_float and value.dtype is F32 and dtype.bits < 32 and state.chance(0.3):
        return cast(value, dtype)._replace(template=f"{{0}}.to({dtype}, fp_downcast_rounding='rtz')")
    # A float's bits would show which zero or NaN a target chose.
    if value.dtype.is_integer and value.dtype.bits == dtype.bits and dtype.is_integer and state.chance(0.3):
        return value.wrap(f"{{0}}.to({dtype}, bitcast=True)", dtype=dtype, bound=WILD)
    return _converted(state, value, dtype)


def _rearrange(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    rank = len(shape)
    if not rank:
        return None
    way = state.weighted(
        {"permute": 4, "reshape": 2, "broadcast": 1, "join": 1, "split": 1, "flip": 0.5, "gather": 0.7}
    )
    if way == "permute" and rank > 1:
        order = tuple(state.random.sample(range(rank), rank)) if rank > 2 else (1, 0)
        source = tuple(shape[order.index(axis)] for axis in range(rank))
        return expression(state, dtype, source, depth).wrap(f"tl.permute({{0}}, {order})", shape=shape)
    if way == "reshape":
        total = math.prod(shape)
        first = state.pick(*(size for size in (1, 2, 3, 4, *state.sizes) if total % size == 0))
        source = state.pick((total,), (first, total // first), (total // first, first))
        return expression(state, dtype, source, depth).wrap(f"tl.reshape({{0}}, {shape})", shape=shape)
    if way == "broadcast":
        return _with_unit_axis(state, dtype, shape, depth).wrap(f"tl.broadcast_to({{0}}, {shape})", shape=shape)
    if way == "join" and shape[-1] % 2 == 0:
        left, right = (expression(state, dtype, (*shape[:-1], shape[-1] // 2), depth) for _ in range(2))
        return left.wrap("tl.interleave({0}, {1})", right, shape=shape, bound=max(left.bound, right.bound))
    if way == "split" and 2 * math.prod(shape) <= MOST_ELEMENTS and rank < 3:
        value = expression(state, dtype, (*shape[:-1], 2 * shape[-1]), depth)
        return value.wrap(f"tl.split(tl.reshape({{0}}, {(*shape, 2)}))[{state.pick(0, 1)}]", shape=shape)
    axis = state.random.randrange(rank)
    if way == "join" and rank == 1 and shape[0] > 1:
        first = state.random.randint(1, shape[0] - 1)
        left, right = (expression(state, dtype, (size,), depth) for size in (first, shape[0] - first))
        return left.wrap("tl.cat({0}, {1})", right, shape=shape, bound=max(left.bound, right.bound))
    if way == "flip":
        return expression(state, dtype, shape, depth).wrap(f"tl.flip({{0}}, {axis})")
    if way == "gather" and math.prod(source := (*shape[:axis], state.size(), *shape[axis + 1 :])) <= MOST_ELEMENTS:
        form = f"tl.gather({{0}}, ({{1}} & 1023) % {source[axis]}, {axis})"
        return expression(state, dtype, source, depth).wrap(form, expression(state, I32, shape, depth), shape=shape)
    return None


def _reduce(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    axis = state.random.randint(0, len(shape))
    source, where = (*shape[:axis], state.size(), *shape[axis:]), str(axis)
    if not shape and (whole := state.shape()):
        source, where = whole, "0" if len(whole) == 1 else "None"
    count = math.prod(source) // math.prod(shape)
    if dtype.kind == "fp8" or not state.has_tiles or len(source) > 3 or math.prod(source) > MOST_ELEMENTS:
        return None
    if dtype is I32 and where != "None" and state.chance(0.25):
        value = expression(state, state.pick(F32, I32), source, depth)
        value = within(value, value.dtype.exact) if value.dtype.is_float else value
        return value.wrap(f"tl.arg{state.pick('min', 'max')}({{0}}, {where})", dtype=I32, shape=shape, bound=count)
    value = expression(state, dtype, source, depth)
    if dtype is BOOL:
        return value.wrap(f"tl.reduce({{0}}, {where}, either)", shape=shape)
    if state.chance(0.55) and (dtype.is_integer or count <= dtype.exact):
        value = within(value, dtype.exact // count) if dtype.is_float else value
        return value.wrap(f"tl.sum({{0}}, {where}).to({dtype})", shape=shape, bound=value.bound * count)
    if dtype.is_integer and state.chance(0.2):
        return value.wrap(f"tl.xor_sum({{0}}, {where}).to({dtype})", shape=shape, bound=WILD)
    if dtype is not BF16 and state.chance(0.15):
        other = expression(state, dtype, source, depth)
        form = f"tl.reduce(({{0}}, {{1}}), {where}, extremes)[{state.pick(0, 1)}]"
        return value.wrap(form, other, shape=shape, bound=max(value.bound, other.bound))
    return value.wrap(f"tl.{state.pick('min', 'max')}({{0}}, {where}).to({dtype})", shape=shape)


def _scan(state: State, dtype: Dtype, shape: Shape, depth: int) -> Expression | None:
    if not shape or dtype.kind in ("bool", "fp8"):
        return None
    axis, reverse = state.random.randrange(len(shape)), state.pick("", "", ", reverse=True")
    value = expression(state, dtype, shape, depth)
    if dtype.is_integer and state.chance(0.25):
        form = f"tl.associative_scan(({{0}} | 1, {{1}}), {axis}, compose{reverse})[1]"
        return value.wrap(form, expression(state, dtype, shape, depth), bound=WILD)
    if axis == len(shape) - 1 and shape[axis] <= 16 and value.bound < WILD and state.chance(0.15):
        return value.wrap(f"tl.sort({{0}}, descending={state.chance(0.5)})")
    if state.chance(0.3) or (dtype.is_float and shape[axis] > dtype.exact):
        form = f"tl.associative_scan({{0}}, {axis}, {state.pick('greater', 'latest')}{reverse})"
        return (within(value, dtype.exact) if dtype.is_float else value).wrap(form)
    value = within(value, dtype.exact // shape[axis]) if dtype.is_float else value
    return value.wrap(f"tl.cumsum({{0}}, {axis}{reverse}).to({dtype})", bound=value.bound * shape[axis])


def dot_operand_type(state: State, result: Dtype) -> Dtype:
    return {I32: I8, F64: F64, F16: F16}.get(result) or state.weighted({F16: 4, BF16: 2, F32: 4, E4M3: 0.5, E5M2: 0.5})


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
    return values.wrap(f"tl.histogram(({{0}} & 1023) % {shape[0]}, {shape[0]})", shape=shape, bound=values.shape[0])


_LEAVES: dict[Production, float] = {_variable: 10, _load: 4, _block_load: 0.4, _coordinate: 1.2, _constant: 0.4}
_PRODUCTIONS: dict[Production, float] = {
    _arithmetic: 6, _near_identity: 2, _extremum: 1, _integer: 3, _logic: 12, _unary: 1.5, _select: 2, _cast: 1.5,
    _rearrange: 3.5, _reduce: 3.5, _scan: 1.2, _dot: 3.5, _histogram: 0.4, _load: 1, _load_from_either: 0.3,
}  # fmt: skip
