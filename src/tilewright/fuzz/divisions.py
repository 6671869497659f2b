"""Runs of consecutive indices that are divided, with signs that the compiler can prove, or cannot, or must not."""

from __future__ import annotations

from tilewright.fuzz.addresses import dense
from tilewright.fuzz.effects import publish
from tilewright.fuzz.state import State
from tilewright.fuzz.tree import F16, F32, I32, I64, U32, WILD, Dtype, Expression, Statement

_REACH = 512  # of a load, either way from the middle of its array


def divided_run(state: State) -> None:
    """Quotients and remainders, by powers of two and by their multiples, as values and as offsets."""
    shape, dtype = (state.pick(64, 256, 512, 512, 1024, 1024),), state.pick(I32, I32, I32, I64, U32)
    index = state.named("i", f"{_start(state, dtype, shape[0])} + tl.arange(0, {shape[0]}).to({dtype})")
    for _ in range(state.pick(1, 2, 3)):
        text = state.named("i", f"{index} {state.pick('//', '//', '%')} {_divisor(state, dtype)}")
        publish(state, Expression(text, (), dtype, shape, WILD), dense(shape))
        if dtype is not U32 and state.chance(0.4):
            _gather(state, state.pick(text, index), shape[0])
        index = state.pick(index, index, text)


def wrapped_product(state: State) -> None:
    """A pipelined dot whose columns are `(first + arange) % n`. Below zero they are not in runs."""
    rows, size, block = (state.pick(16, 32, 64) for _ in range(3))
    n, trips = state.pick(16, 48, 64), state.pick(0, 1, 2, 3, 5)
    first = state.argument(state.pick(0, 16, -16, -n, -n - 16, -2 * size, 2**31 - 16, -(2**31)))
    left, right = (state.new_buffer("input", F16, 3) for _ in range(2))
    left.reach(rows * block * trips)
    right.reach(2 * n * block * trips)
    columns = state.named("i", f"({first} + tl.arange(0, {size})) % {state.number(n)}")
    total, k = state.named("v", f"tl.zeros(({rows}, {size}), {F32})"), state.fresh("k")
    depth = f"({k} * {block} + tl.arange(0, {block}))"
    a = f"tl.load({left.name} + tl.arange(0, {rows})[:, None] * {block * trips} + {depth}[None, :])"
    b = f"tl.load({right.name} + {n} + {depth}[:, None] * {2 * n} + {columns}[None, :])"
    step = Statement(f"{total} = tl.dot({a}, {b}, {total})")
    state.scope.statements.append(Statement(f"for {k} in range({state.argument(trips)}):", (), (step,)))
    state.largest_tile = max(state.largest_tile, rows * size)
    publish(state, Expression(total, (), F32, (rows, size), 9 * block * trips), dense((rows, size)))


def _start(state: State, dtype: Dtype, size: int) -> str:
    """Some are literals, whose range is known, and lie just either side of zero or of wrapping around."""
    edges = 0, 4, 16, -1, -4, -16, -112, -size // 2, -2 * size, 2**31 - size, 2**31 - size + 1, 2**31 - 16, -(2**31)
    counter, number = state.counter()[0], state.number(state.pick(*edges))
    text = state.pick(
        number,
        number,
        f"{counter} * {size}",
        f"{counter} % 4 * {size} + {number}",
        f"({state.argument(state.pick(*edges))} & 0xFFF0) - {state.pick(0, 0, 1, 16)}",
    )
    return f"tl.cast({text}, {dtype})"


def _divisor(state: State, dtype: Dtype) -> str:
    if state.chance(0.5):
        return str(state.pick(2, 4, 8, 16, 64, 1 << 30))
    odd = [*[0] * state.may_divide_by_zero, *[-16, -28] * (dtype is not U32)]
    return f"tl.cast({state.number(state.pick(6, 12, 16, 28, 48, 56, 112, *odd, *odd))}, {dtype})"


def _gather(state: State, offsets: str, size: int) -> None:
    """The offsets that are masked off may be far away, or have wrapped around."""
    source, below = state.buffer("input", state.dtype()), state.pick(0, _REACH)
    source.reach(below + _REACH)
    mask = f"({offsets} >= {-below}) & ({offsets} < {_REACH})"
    loaded = f"tl.load({source.name} + {below} + {offsets}, mask={mask}, other=1).to({source.dtype})"
    publish(state, Expression(loaded, (), source.dtype, (size,), source.bound), dense((size,)))
