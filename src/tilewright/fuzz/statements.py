"""Random kernels: assignments, stores, atomics and nested control flow. No two programs race."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.fuzz.addresses import window
from tilewright.fuzz.effects import (
    private_atomic,
    publish,
    shared_atomic,
    some_depth,
    store,
    store_block,
    store_inexact,
    store_repeatedly,
    update_in_place,
)
from tilewright.fuzz.expressions import condition, expression, may_join_a_dot
from tilewright.fuzz.idioms import attention_loop, masked_row, matmul_loop, scalar_sweep
from tilewright.fuzz.state import Cursor, State
from tilewright.fuzz.tree import I32, WILD, Case, Expression, Statement, within

_DEEPEST = 3
_PROGRAM_NUMBER = "tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))"


def generate(seed: int) -> Case:
    state = State(seed)
    state.weighted({_define: 6, masked_row: 2, update_in_place: 1})(state)
    _fill(state, state.pick(0, 0, 1, 1, 1, 1, 2, 2, 3, 5))
    arrays, moves = state.arrays()
    first = Statement(f"pid = {_PROGRAM_NUMBER if len(state.grid) > 1 else 'tl.program_id(0)'}")
    # Compiling for a GPU takes time in proportion to the elements that each thread holds.
    warps = state.pick(*(count for count in (1, 2, 4, 4, 8) if min(state.largest_tile, 4096) <= 512 * count))
    options = {"num_warps": warps, "num_stages": state.pick(1, 2, 3, 3, 4)}
    options |= {} if state.fuses else {"enable_fp_fusion": False}
    return Case((first, *moves, *state.scope.statements), arrays, state.scalars, state.grid, options)


def _fill(state: State, count: int) -> None:
    """Statements, and then stores of the variables that would otherwise be dead."""
    for _ in range(count):
        weights = _SIMPLE | {form: weight / (1 + 2 * state.scope.depth) for form, weight in _COMPOUND.items()}
        if state.scope.depth:
            weights |= {_define: 3, _assign: 7, _accumulate: 7, _advance: 3, _leave: 1}
        state.weighted(weights if state.scope.depth < _DEEPEST else _SIMPLE)(state)
    for variable in state.scope.variables[state.scope.inherited :]:
        if variable.is_unread or state.chance(0.3):
            publish(state, variable.value)


def _define(state: State) -> None:
    value = expression(state, state.dtype(), state.shape(), some_depth(state))
    if value.dtype.is_integer and state.chance(0.6):
        value = value._replace(bound=WILD)
    spare = min(value.dtype.exact - value.bound, 4000) if value.dtype.kind == "float" and state.chance(0.4) else 0
    state.declare(value, max(spare, 0) // 2)


def _assign(state: State) -> None:
    """One variable, or two at once."""
    first = state.pick(*state.scope.variables)
    alike = [other for other in state.scope.variables if other is not first and other.value[2:4] == first.value[2:4]]
    value = within(expression(state, first.value.dtype, first.value.shape, some_depth(state)), first.base)
    first.is_unread = True
    if alike and state.chance(0.4):
        second = state.pick(*alike)
        second.is_unread = True
        state.emit(f"{first.value}, {second.value} = {{0}}, {{1}}", value, within(first.value, second.base))
    else:
        state.emit(f"{first.value} = {{0}}", value)


def _accumulate(state: State) -> None:
    trips = state.scope.trips
    able = [v for v in state.scope.variables if v.value.dtype.kind not in ("bool", "fp8")]
    able = [v for v in able if v.base < WILD or not may_join_a_dot(v.value.dtype, v.value.shape)]
    if able := [variable for variable in able if variable.base == WILD or variable.headroom >= 2 * trips]:
        variable = state.pick(*able)
        value = expression(state, variable.value.dtype, variable.value.shape, some_depth(state))
        if variable.base < WILD:
            value = within(value, variable.headroom // trips)
            variable.headroom -= value.bound * trips
        variable.is_unread = True
        state.emit(f"{variable.value} += {{0}}", value)


def _cursor(state: State) -> Cursor:
    role, shape = state.pick("input", "work"), state.shape()
    buffer, offsets = state.buffer(role, state.dtype()), window(state, shape, distinct=role == "work")
    buffer.reach(offsets.extent)
    name = state.named("p", " + ".join([buffer.name, *offsets.terms]))
    state.scope.cursors.append(Cursor(name, buffer, offsets, offsets.extent))
    return state.scope.cursors[-1]


def _advance(state: State, cursor: Cursor | None = None) -> None:
    if state.scope.cursors:
        cursor, step = cursor or state.pick(*state.scope.cursors), state.pick(1, 2, 4, 16, 32)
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
    test = condition(state, (), some_depth(state))
    if state.chance(0.3):  # small enough to become a select
        changed = state.pick(*state.scope.variables)
        changed.is_unread = True
        new = state.named(
            "v", "{0}", within(expression(state, changed.value.dtype, changed.value.shape, 0), changed.base)
        )
        state.scope.statements.append(Statement("if {0}:", (test,), (Statement(f"{changed.value} = {new}"),)))
        return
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
    cursor = _cursor(state) if state.chance(0.5) else None
    name, trips = state.fresh("k"), state.pick(0, 1, 2, 2, 3, 3, 5) if state.scope.trips < 5 else 2
    start, step, limit = state.pick(0, 0, 0, 3), state.pick(1, 1, 1, 2, 16), []
    stop = start + trips * step - (state.random.randrange(step) if trips else 0)
    way = state.weighted({"up": 6, "down": 1.5, "while": 2, "computed": 1.5, "unrolled": 0.5})
    if way == "up":
        tuning = state.pick("", "", ", num_stages=3", ", loop_unroll_factor=2")
        heading = f"for {name} in tl.range({', '.join(map(state.number, (start, stop, step)))}{tuning}):"
    elif way == "down":
        heading = f"for {name} in range({state.number(stop)}, {state.number(start)}, {state.number(-step)}):"
    elif way == "unrolled":
        heading, trips, stop = f"for {name} in tl.static_range(2):", 2, 2
    else:
        trips, stop = 3, 3
        limit.append(expression(state, I32, (), 1))
        heading = f"{name} = 0\nwhile {name} < ({{0}} & 3):\n    {name} += 1"
        heading = heading if way == "while" else f"for {name} in range({{0}} & 3):"
    with state.nested(None if way == "unrolled" else max(trips, 1)) as scope:
        if state.chance(0.3):  # before the counter is in scope, so that its addresses are the same on every trip
            update_in_place(state)
        if way == "unrolled":
            scope.trips, scope.in_loop = scope.trips * trips, False
        else:
            scope.counters.append((name, stop))
        if cursor:
            mask, buffer = cursor.window.mask_argument, cursor.buffer
            text = f"tl.load({cursor.name}{mask}).to({buffer.dtype})"
            state.declare(Expression(text, (), buffer.dtype, cursor.window.shape, buffer.bound))
            _advance(state, cursor)
        _fill(state, state.pick(1, 1, 2, 2, 3) - bool(cursor))
    state.scope.statements.append(Statement(heading, tuple(limit), tuple(scope.statements)))


_Form = Callable[[State], object]
_SIMPLE: dict[_Form, float] = {
    _define: 7, _assign: 1, _accumulate: 1, store: 3, update_in_place: 2, store_inexact: 0.7, shared_atomic: 0.7,
    private_atomic: 0.5, _cursor: 0.5, _advance: 0.3, _leave: 0.1,
    store_block: 0.4, store_repeatedly: 0.3,
}  # fmt: skip
_COMPOUND: dict[_Form, float] = {
    _if: 4,
    _loop: 9,
    _dispatch: 0.3,
    matmul_loop: 1.2,
    attention_loop: 0.5,
    scalar_sweep: 0.8,
    masked_row: 2.5,
}
