"""The first lines of loops."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilewright.fuzz.expressions import expression
from tilewright.fuzz.state import State
from tilewright.fuzz.tree import I32, INTEGERS, Statement


class Heading(NamedTuple):
    statement: Statement
    trips: int  # at most
    greatest: int | None  # of the counter, an i32 that is not negative; None if it is a constexpr


def _span(state: State) -> tuple[int, int, int]:
    """A number of trips, a step, and a distance that takes them."""
    trips = state.pick(0, 1, 2, 2, 3, 3, 5) if state.scope.trips < 5 else 2
    step = state.pick(1, 1, 1, 2, 16)
    return trips, step, trips * step - (state.random.randrange(step) if trips else 0)


def _up(state: State, name: str) -> Heading:
    (trips, step, distance), start = _span(state), state.pick(0, 0, 0, 3)
    bounds = ", ".join(map(state.number, (start, start + distance, step)))
    advice = state.pick("", "", "", ", num_stages=3", ", num_stages=2", ", loop_unroll_factor=2", ", disable_licm=True")
    return Heading(Statement(f"for {name} in tl.range({bounds}{advice}):"), trips, start + distance)


def _down(state: State, name: str) -> Heading:
    (trips, step, distance), stop = _span(state), state.pick(0, -1, 3)
    bounds = ", ".join(map(state.number, (stop + distance, stop, -step)))
    return Heading(Statement(f"for {name} in range({bounds}):"), trips, max(stop + distance, 0))


def _at_a_limit(state: State, name: str) -> Heading:
    """In any integer type, so near to one of its ends that one more step would wrap."""
    (trips, step, distance), dtype, index = _span(state), state.pick(I32, *INTEGERS), state.fresh("i")
    low = state.pick(dtype.least, dtype.exact - distance, dtype.exact // 2 - 1 if distance < 60 else 0)
    ends = [f"tl.full((), {state.number(number)}, {dtype})" for number in (low, low + distance)]
    is_down = dtype.kind == "int" and state.chance(0.4)
    stride = f"tl.full((), {state.number(-step if is_down else step)}, {dtype})"
    bounds = ", ".join([*(ends[::-1] if is_down else ends), stride])
    lines = f"for {index} in range({bounds}):\n    {name} = ({index} - {ends[0]}).to({I32})"
    return Heading(Statement(lines), trips, distance)


def _over_programs(state: State, name: str) -> Heading:
    count = state.random.randint(0, 3 * state.programs)
    return Heading(
        Statement(f"for {name} in range(pid, {state.number(count)}, {state.number(state.programs)}):"), 3, count
    )


def _computed(state: State, name: str) -> Heading:
    lines = state.pick(
        f"for {name} in range({{0}} & 3):",
        f"for {name} in range({{0}} & 3):",
        f"{name} = 0\nwhile {name} < ({{0}} & 3):\n    {name} += 1",
        f"{name} = 0\nwhile {name} < ({{0}} & 3):\n    {name} += 1",
        f"{name} = 0\nwhile True:\n    if {name} >= ({{0}} & 3):\n        break\n    {name} += 1",
    )
    return Heading(Statement(lines, (expression(state, I32, (), 1),)), 3, 3)


def _unrolled(state: State, name: str) -> Heading:
    return Heading(Statement(f"for {name} in tl.static_range(2):"), 2, None)


LOOP_HEADINGS: dict[Callable[[State, str], Heading], float] = {
    _up: 6, _down: 1.5, _at_a_limit: 1, _over_programs: 0.7, _computed: 3.5, _unrolled: 0.5,
}  # fmt: skip
