"""Random kernels: assignments, stores, atomics and nested control flow. No two programs race."""

from __future__ import annotations

import math
from collections.abc import Callable

from tilewright.fuzz.addresses import along, window
from tilewright.fuzz.expressions import cast, condition, dot_operand_type, expression, may_join_a_dot, pointers, within
from tilewright.fuzz.state import MOST_ELEMENTS, Cursor, State, Window
from tilewright.fuzz.tree import (
    BF16,
    F16,
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
    WILD,
    Case,
    Dtype,
    Expression,
    Statement,
    constant,
)  # fmt: skip

_DEEPEST = 3
_PROGRAM_NUMBER = "tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))"
_INEXACT = ("tl.exp({0} * 0.3)", "tl.sigmoid({0} * 0.7)", "tl.log({0} * {0} + 1.5)", "{0} / ({0} * {0} + 3)",
            "tl.rsqrt({0} * {0} + 0.1)", "tl.erf({0} * 0.3)", "tl.sin({0} * 0.1)", "tl.exp2({0} * 1.1)")  # fmt: skip


def generate(seed: int) -> Case:
    state = State(seed)
    _define(state)
    _fill(state, state.pick(0, 1, 1, 1, 2, 2, 3, 5))
    for variable in state.scope.variables:
        if variable is state.scope.variables[-1] or state.chance(0.75):
            _publish(state, variable.value)
    arrays, moves = state.arrays()
    first = Statement(f"pid = {_PROGRAM_NUMBER if len(state.grid) > 1 else 'tl.program_id(0)'}")
    options = {"num_warps": state.pick(1, 2, 4, 4, 8), "num_stages": state.pick(1, 2, 3, 3, 4)}
    options |= {} if state.fuses else {"enable_fp_fusion": False}
    return Case((first, *moves, *state.scope.statements), arrays, state.scalars, state.grid, options)


def _fill(state: State, count: int) -> None:
    for _ in range(count):
        weights = _SIMPLE | {form: weight / (1 + 2 * state.scope.depth) for form, weight in _COMPOUND.items()}
        if state.scope.depth:
            weights |= {_assign: 7, _accumulate: 7, _advance: 3, _leave: 1}
        state.weighted(weights if state.scope.depth < _DEEPEST else _SIMPLE)(state)


def _depth(state: State) -> int:
    return state.pick(0, 1, 1, 1, 2, 2, 3)


def _mask(offsets: Window) -> str:
    return f", mask={offsets.mask}" if offsets.mask else ""


def _publish(state: State, value: Expression) -> None:
    """Store the value in an array of its own."""
    buffer = state.new_buffer("work", value.dtype, WILD)
    if state.chance(0.5):
        offsets = window(state, value.shape, distinct=True)
    else:
        rank = len(value.shape)
        terms = [
            f"{along(f'tl.arange(0, {size})', axis, rank)} * {math.prod(value.shape[axis + 1 :])}"
            for axis, size in enumerate(value.shape)
        ]
        offsets = Window(tuple(terms), None, value.shape, math.prod(value.shape), True)
    buffer.reach(offsets.extent)
    state.emit(f"tl.store({' + '.join([buffer.name, *offsets.terms])}, {{0}}{_mask(offsets)})", value)


def _define(state: State) -> None:
    value = expression(state, state.dtype(), state.shape(), _depth(state))
    if value.dtype.is_integer and state.chance(0.6):
        value = value._replace(bound=WILD)
    spare = min(value.dtype.exact - value.bound, 4000) if value.dtype.kind == "float" and state.chance(0.4) else 0
    state.declare(value, max(spare, 0) // 2)


def _assign(state: State) -> None:
    """One variable, or two at once."""
    first = state.pick(*state.scope.variables)
    alike = [other for other in state.scope.variables if other is not first and other.value[2:4] == first.value[2:4]]
    value = within(expression(state, first.value.dtype, first.value.shape, _depth(state)), first.base)
    if alike and state.chance(0.4):
        second = state.pick(*alike)
        state.emit(f"{first.value}, {second.value} = {{0}}, {{1}}", value, within(first.value, second.base))
    else:
        state.emit(f"{first.value} = {{0}}", value)


def _accumulate(state: State) -> None:
    trips = state.scope.trips
    able = [v for v in state.scope.variables if v.value.dtype.kind not in ("bool", "fp8")]
    able = [v for v in able if v.base < WILD or not may_join_a_dot(v.value.dtype, v.value.shape)]
    if able := [variable for variable in able if variable.base == WILD or variable.headroom >= 2 * trips]:
        variable = state.pick(*able)
        value = expression(state, variable.value.dtype, variable.value.shape, _depth(state))
        if variable.base < WILD:
            value = within(value, variable.headroom // trips)
            variable.headroom -= value.bound * trips
        state.emit(f"{variable.value} += {{0}}", value)


def _store(state: State) -> None:
    dtype, shape = state.dtype(), state.shape()
    value = expression(state, dtype, shape if state.chance(0.9) else (), _depth(state))
    buffer, address, offsets = pointers(state, dtype, shape, "work")
    value = within(value, buffer.bound)
    if state.chance(0.2):
        mask = f"{offsets.mask} & {{1}}" if offsets.mask else "{1}"
        state.emit(f"tl.store({address}, {{0}}, mask={mask})", value, condition(state, shape, 1))
    else:
        state.emit(f"tl.store({address}, {{0}}{_mask(offsets)})", value)


def _update_in_place(state: State) -> None:
    """A store whose value is read from the memory that it overwrites."""
    dtype, shape = state.dtype(), state.shape()
    source, address, offsets = pointers(state, dtype, shape, "work")
    loaded = Expression(f"tl.load({address}{_mask(offsets)}).to({dtype})", (), dtype, shape, source.bound)
    value = state.declare(loaded).value
    buffer, address, offsets = pointers(state, dtype, shape, "work")
    state.emit(f"tl.store({address}, {{0}}{_mask(offsets)})", within(value, buffer.bound))


def _store_inexact(state: State) -> None:
    dtype, shape = state.pick(F32, F32, F32, F64), state.shape()
    value = within(expression(state, dtype, shape, _depth(state)), 8)
    _, address, offsets = pointers(state, dtype, shape, "near")
    form = state.pick(*_INEXACT)
    if shape and state.chance(0.4):
        weights = state.named("weights", f"tl.exp({{0}} - tl.max({{0}}, {len(shape) - 1}, keep_dims=True))", value)
        form = f"{weights} / tl.sum({weights}, {len(shape) - 1}, keep_dims=True)"
    state.emit(f"tl.store({address}, {form}{_mask(offsets)})", value)


def _shared_atomic(state: State) -> None:
    """Any elements of any programs may meet, so the old values are not used."""
    dtype, shape = state.pick(I32, I32, U32, I64, U64, F32, F32, F64, F16, BF16), state.shape()
    name = state.pick("add", "add", "min", "max", *("and", "or", "xor") * dtype.is_integer)
    name = "add" if dtype.bits == 16 else name
    buffer, address, offsets = pointers(state, dtype, shape, name)
    value = expression(state, dtype, shape, _depth(state))
    if dtype.is_float:
        updates = state.programs * state.scope.trips * (1 if offsets.is_distinct else math.prod(shape))
        if buffer.headroom < updates:
            return
        value = within(value, buffer.headroom // updates)
        buffer.headroom -= value.bound * updates
    ordering = state.pick("", ", sem='relaxed'")
    state.emit(f"tl.atomic_{name}({address}, {{0}}{_mask(offsets)}{ordering})", value)


def _private_atomic(state: State) -> None:
    dtype, shape = state.pick(I32, I32, U32, I64), state.shape()
    buffer, address, offsets = pointers(state, dtype, shape, "work")
    value = within(expression(state, dtype, shape, _depth(state)), buffer.bound)
    if not offsets.mask and state.chance(0.3):
        text = f"tl.atomic_cas({address}, tl.load({address}) | 1, {{0}})"
    else:
        name = state.pick("xchg", "min", "max", *("add", "add", "xor") * (buffer.bound == WILD))
        text = f"tl.atomic_{name}({address}, {{0}}{_mask(offsets)})"
        text = f"tl.where({offsets.mask}, {text}, 0)" if offsets.mask else text
    state.declare(value.wrap(text, bound=buffer.bound))


def _cursor(state: State) -> None:
    buffer, address, offsets = pointers(state, state.dtype(), state.shape(), state.pick("input", "work"))
    if all(cursor.name != address for cursor in state.scope.cursors):
        state.scope.cursors.append(Cursor(state.named("p", address), buffer, offsets, offsets.extent))


def _advance(state: State) -> None:
    if state.scope.cursors:
        cursor, step = state.pick(*state.scope.cursors), state.pick(1, 2, 4, 16, 32)
        cursor.extent += step * state.scope.trips
        cursor.buffer.reach(cursor.extent)
        state.emit(f"{cursor.name} += {state.number(step)}")


def _leave(state: State) -> None:
    keyword = state.pick("break", "continue", "return") if state.scope.in_loop else "return"
    state.scope.statements.append(Statement("if {0}:", (condition(state, (), 1),), (Statement(keyword),)))


def _block(state: State) -> tuple[Statement, ...]:
    with state.nested() as scope:
        _fill(state, state.random.randint(1, 2))
    return tuple(scope.statements)


def _if(state: State) -> None:
    test = condition(state, (), _depth(state))
    state.scope.statements.append(
        Statement("if {0}:", (test,), _block(state), _block(state) if state.chance(0.5) else ())
    )


def _dispatch(state: State) -> None:
    selector = state.named("opcode", "{0} & 3", expression(state, I32, (), 1))
    chain: tuple[Statement, ...] = ()
    for number in state.random.sample(range(5), state.random.randint(3, 4)):
        chain = (Statement(f"if {selector} == {number}:", (), _block(state), chain),)
    state.scope.statements += chain


def _loop(state: State) -> None:
    if state.chance(0.5):
        _cursor(state)
    name, trips = state.fresh("k"), state.pick(0, 1, 2, 2, 3, 3, 5) if state.scope.trips < 5 else 2
    start, step, limit = state.pick(0, 0, 0, 3), state.pick(1, 1, 1, 2, 16), ()
    stop = start + trips * step - (state.random.randrange(step) if trips else 0)
    way = state.weighted({"up": 6, "down": 1.5, "while": 2, "computed": 1.5, "unrolled": 0.5})
    if way == "up":
        heading = f"for {name} in range({state.number(start)}, {state.number(stop)}, {state.number(step)}):"
    elif way == "down":
        heading = f"for {name} in range({state.number(stop)}, {state.number(start)}, {state.number(-step)}):"
    elif way == "unrolled":
        heading, trips, stop = f"for {name} in tl.static_range(2):", 2, 2
    else:
        trips, stop, limit = 3, 3, (expression(state, I32, (), 1),)  # type: ignore[assignment]
        heading = f"{name} = 0\nwhile {name} < ({{0}} & 3):\n    {name} += 1"
        heading = heading if way == "while" else f"for {name} in range({{0}} & 3):"
    with state.nested(None if way == "unrolled" else max(trips, 1)) as scope:
        if way == "unrolled":
            scope.trips, scope.in_loop = scope.trips * trips, False
        else:
            scope.counters.append((name, stop))
        _fill(state, state.pick(1, 1, 2, 2, 3))
    state.scope.statements.append(Statement(heading, limit, tuple(scope.statements)))


def _matmul_loop(state: State) -> None:
    """The loop that targets pipeline and pack: two tiles walk along K, with a masked tail."""
    rows, columns, block = (state.pick(state.size(), 16, 32, 64) for _ in range(3))
    if max(rows * columns, rows * block, columns * block) > MOST_ELEMENTS:
        return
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
        if state.chance(0.3):
            _fill(state, 1)
        product = f"tl.dot({{0}}, {{1}}{{}}, out_dtype={result})"
        state.emit(
            state.pick(f"{acc} = " + product.replace("{}", f", {acc}"), f"{acc} += " + product.replace("{}", "")), a, b
        )
        scope.statements += [Statement(step) for step in (a_step, b_step) if step]
        if state.chance(0.2):
            _publish(state, cast(acc, state.pick(result, F16)))
    state.scope.statements.append(Statement(f"for {name} in range(0, {total}, {block}):", (), tuple(scope.statements)))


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


_Form = Callable[[State], None]
_SIMPLE: dict[_Form, float] = {
    _define: 7, _assign: 1, _accumulate: 1, _store: 3, _update_in_place: 1, _store_inexact: 0.7, _shared_atomic: 0.7,
    _private_atomic: 0.5, _cursor: 0.5, _advance: 0.3, _leave: 0.1,
}  # fmt: skip
_COMPOUND: dict[_Form, float] = {_if: 2.5, _loop: 4.5, _dispatch: 0.3, _matmul_loop: 0.8}
