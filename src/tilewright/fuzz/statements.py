"""Random kernels: assignments, stores, atomics and nested control flow. No two programs race."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilewright.compiler.pipeline import optional_passes
from tilewright.fuzz.addresses import along, window
from tilewright.fuzz.atomics import indexed_rows, private_atomics, shared_atomic, tickets
from tilewright.fuzz.divisions import divided_run, wrapped_product
from tilewright.fuzz.effects import (
    publish,
    store,
    store_block,
    store_inexact,
    store_repeatedly,
    store_signed_zeros,
    update_in_place,
)
from tilewright.fuzz.elementwise import ELEMENTWISE
from tilewright.fuzz.expressions import LOADS, condition, expression, may_join_a_dot, some_depth
from tilewright.fuzz.flat_indices import flat_windows, pooled_window
from tilewright.fuzz.idioms import fields, flat_copy, grazing_copy, masked_row, reused_indices, scalar_sweep
from tilewright.fuzz.layers import convolution, paged_product, shallow_steps
from tilewright.fuzz.loops import LOOP_HEADINGS
from tilewright.fuzz.matrices import attention_loop, matmul_loop, repeated_matmul
from tilewright.fuzz.narrow_dots import extreme_dot
from tilewright.fuzz.quantized import quantized_product
from tilewright.fuzz.state import Cursor, State
from tilewright.fuzz.tiles import WHOLE_TILE
from tilewright.fuzz.tree import I8, I32, I64, U8, U32, WILD, Case, Expression, Statement, within
from tilewright.fuzz.windows import window_product

_DEEPEST = 3
_PROGRAM_NUMBER = (
    "tl.program_id({0}) + tl.num_programs({0}) * (tl.program_id({1}) + tl.num_programs({1}) * tl.program_id({2}))"
)


def generate(seed: int, sanitize: bool = False) -> Case:
    state = State(seed, ELEMENTWISE | WHOLE_TILE | LOADS, sanitize)
    while not state.scope.variables:
        state.weighted(_OPENINGS)(state)
    if state.is_aligned and state.chance(0.3):
        state.pick(matmul_loop, matmul_loop, repeated_matmul, attention_loop)(state)
    _fill(state, state.pick(0, 0, 1, 1, 1, 1, 2, 2, 3, 5))
    if state.chance(0.12):
        flat_windows(state)
    if state.chance(0.04):
        pooled_window(state)
    if state.chance(0.08):
        state.pick(divided_run, divided_run, wrapped_product)(state)
    return _case(state, sanitize)


def generate_only(form: _Form, seed: int, sanitize: bool = False) -> Case:
    """A kernel of one idiom, for testing what is made for it."""
    state = State(seed, ELEMENTWISE | WHOLE_TILE | LOADS, sanitize)
    form(state)
    return _case(state, sanitize)


def _case(state: State, sanitize: bool) -> Case:
    arrays, moves = state.arrays()
    options = _options(state) | ({"sanitize": True} if sanitize else {})
    number = _PROGRAM_NUMBER.format(*state.random.sample(range(3), 3))  # the CPU walks the axis that moves least
    first = Statement(f"pid = {number if len(state.grid) > 1 else 'tl.program_id(0)'}")
    return Case((first, *moves, *state.scope.statements), arrays, state.scalars, state.grid, options)


def _options(state: State) -> dict[str, Any]:
    # Compiling for a GPU takes time in proportion to the elements that each thread holds.
    least = max(min(state.largest_tile, 4096) / 512, state.least_warps)
    options: dict[str, Any] = {
        "num_warps": state.pick(*(count for count in (1, 2, 4, 4, 8) if count >= least)),
        "num_stages": state.pick(1, 2, 3, 3, 4),
    }
    if not state.fuses:
        options["enable_fp_fusion"] = False
    if state.chance(0.1):
        options["hopper"] = False
    if state.chance(0.05):
        options["maxnreg"] = state.pick(48, 64)  # ptxas refuses even the smallest wgmma with 32
    if state.chance(0.5):
        options |= {"interpreter_min_cases": 2, "interpreter_min_blocks": 2}
    if state.chance(0.1):
        options["disabled_passes"] = tuple(state.random.sample(optional_passes(), 3))
    return options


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
    able = [v for v in state.scope.variables if v.value.dtype.has_arithmetic]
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
    role, shape, behind = state.pick("input", "work"), state.shape(), state.pick(0, 0, 64)
    buffers, offsets = [state.buffer(role, state.dtype())], window(state, shape, distinct=role == "work")
    if state.chance(0.25):
        buffers.append(state.pick(buffers[0], state.new_buffer(role, buffers[0].dtype, buffers[0].bound)))
    carried, added = (offsets.terms, ()) if state.chance(0.7) else ((), offsets.terms)
    names, extent = [], behind + offsets.extent + 16 * (len(buffers) - 1)
    for number, buffer in enumerate(buffers):
        buffer.reach(extent)
        names.append(state.named("p", " + ".join([buffer.name, str(behind + 16 * number), *carried])))
    spare = names[1] if len(names) > 1 else None
    state.scope.cursors.append(
        Cursor(names[0], " + ".join([names[0], *added]), buffers, offsets, extent, behind, spare)
    )
    return state.scope.cursors[-1]


def _advance(state: State, cursor: Cursor | None = None) -> None:
    """By a number, either way; by a counter; or by another amount for each element."""
    if not state.scope.cursors:
        return
    cursor, trips = cursor or state.pick(*state.scope.cursors), state.scope.trips
    step, shape = state.pick(16, 32) if state.is_aligned else state.pick(1, 2, 4, 16, 32), cursor.window.shape
    if cursor.spare and state.chance(0.7):
        state.emit(f"{cursor.name}, {cursor.spare} = {cursor.spare}, {cursor.name}")
    if cursor.room_behind >= step * trips and state.chance(0.7):
        cursor.room_behind -= step * trips
        state.emit(f"{cursor.name} -= {state.number(step)}")
        return
    amount = state.number(step)
    if state.chance(0.15):
        amount, step = state.counter()
    elif shape and cursor.address == cursor.name and cursor.buffers[0].role == "input" and state.chance(0.15):
        axis = state.random.randrange(len(shape))
        amount, step = along(f"tl.arange(0, {shape[axis]})", axis, len(shape)), shape[axis]
    elif state.chance(0.1):
        amount = f"tl.cast({amount}, {state.pick(I8, U8, U32, I64)})"
    cursor.extent += step * trips
    for buffer in cursor.buffers:
        buffer.reach(cursor.extent)
    state.emit(f"{cursor.name} += {amount}")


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
    """An `elif` chain, a run of separate `if`s, or a `match`. In a loop, loaded opcodes make it an interpreter."""
    if state.chance(0.6):
        table, (counter, most) = state.buffer("input", state.pick(I32, I32, U8, I64)), state.scope.counters[-1]
        table.reach(most + 1)
        selector = state.named("opcode", f"tl.load({table.name} + {counter}) & {state.pick(3, 7)}")
    else:
        selector = state.named("opcode", "{0} & 3", expression(state, I32, (), 1))
    way, cases = state.pick("elif", "elif", "if", "if", "match"), []
    for number in state.random.sample(range(6), state.pick(3, 4, 4, 4, 5)):
        numbers = [number, *[state.random.randrange(8)] * state.chance(0.15)]
        test = " or ".join(f"{selector} == {each}" for each in numbers)
        heading = f"case {' | '.join(map(str, numbers))}:" if way == "match" else f"if {test}:"
        with state.nested() as scope:
            if state.chance(0.6):
                state.pick(_assign, _assign, _accumulate, _advance)(state)
            _fill(state, 0 if scope.statements else 1)
        cases.append(Statement(heading, (), tuple(scope.statements)))
    while way == "elif" and len(cases) > 1:
        last = cases.pop()
        cases[-1] = cases[-1]._replace(otherwise=(last,))
    state.scope.statements += [Statement(f"match {selector}:", (), tuple(cases))] if way == "match" else cases


def _loop(state: State) -> None:
    cursor, name = _cursor(state) if state.chance(0.5) else None, state.fresh("k")
    heading, trips, greatest = state.weighted(LOOP_HEADINGS)(state, name)
    with state.nested(max(trips, 1)) as scope:
        if state.chance(0.3):  # before the counter is in scope, so that its addresses are the same on every trip
            update_in_place(state)
        if greatest is not None:
            scope.counters.append((name, greatest))
        if cursor:
            mask, buffer = cursor.window.mask_argument, cursor.buffers[0]
            text = f"tl.load({cursor.address}{mask}).to({buffer.dtype})"
            state.declare(Expression(text, (), buffer.dtype, cursor.window.shape, buffer.bound))
            _advance(state, cursor)
        if scope.depth == 1 and state.chance(0.08):
            _dispatch(state)
        _fill(state, state.pick(1, 1, 2, 2, 3) - bool(cursor))
    otherwise = _block(state) if state.chance(0.06) else ()
    state.scope.statements.append(heading._replace(body=tuple(scope.statements), otherwise=otherwise))


_Form = Callable[[State], object]
IDIOMS: dict[str, _Form] = {
    form.__name__: form
    for form in (
        flat_windows, flat_copy, quantized_product, shallow_steps, convolution, paged_product, extreme_dot,
        indexed_rows, shared_atomic, private_atomics, pooled_window, divided_run, wrapped_product, window_product,
    )
}  # fmt: skip
_OPENINGS: dict[_Form, float] = {
    _define: 6, masked_row: 2, update_in_place: 1, grazing_copy: 1, flat_copy: 0.8, fields: 0.6, reused_indices: 0.7,
}  # fmt: skip
_SIMPLE: dict[_Form, float] = {
    _define: 7, _assign: 1, _accumulate: 1, store: 3, update_in_place: 2, store_inexact: 0.7, store_signed_zeros: 0.4,
    store_block: 0.4, store_repeatedly: 0.3, shared_atomic: 1.2, private_atomics: 1.2, tickets: 0.2, _cursor: 0.5,
    _advance: 0.3, _leave: 0.1,
}  # fmt: skip
_COMPOUND: dict[_Form, float] = {
    shallow_steps: 0.4, convolution: 0.3, paged_product: 0.2,
    _if: 4, _loop: 9, _dispatch: 0.4, matmul_loop: 1.2, repeated_matmul: 0.3, attention_loop: 0.5, scalar_sweep: 1.5,
    extreme_dot: 0.8, indexed_rows: 0.6,
    masked_row: 2, grazing_copy: 0.5, flat_copy: 0.6, fields: 0.5, reused_indices: 0.5, quantized_product: 0.8,
}  # fmt: skip
