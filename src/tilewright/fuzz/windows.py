"""Products of strided windows, laid out as a GPU's block instructions need them, or just not quite.

Tiles are small, since a kernel that runs on stand-ins takes long to build.
"""

from __future__ import annotations

from typing import NamedTuple

from tilewright.fuzz.addresses import along
from tilewright.fuzz.state import Buffer, State
from tilewright.fuzz.tree import BF16, E4M3, E5M2, F16, F32, I8, I32, U8, WILD, Dtype, Expression, Statement, cast

_LINE = 64  # bytes: a base's alignment, and the least width


class _Axis(NamedTuple):
    """A tile takes `size` of a matrix's `length` lines from `start` on, which is `first` in the first iteration."""

    size: int
    length: int
    limit: str  # the length, as the kernel sees it
    start: str
    reach: int  # the end of the furthest tile
    first: str = ""
    step: int = 0  # if it is the same in every iteration

    @property
    def indices(self) -> str:
        return f"({self.start} + tl.arange(0, {self.size}))"


class _Matrix(NamedTuple):
    buffer: Buffer
    base: str
    strides: tuple[str, str]


def window_product(state: State) -> None:
    """One loop or two add to a total. The second may be inside an outer loop, which runs them both again."""
    state.grid, state.programs = state.pick(((1,), 1), ((2,), 2))
    kinds = state.pick(*[(F16, F16)] * 3, (BF16, BF16), (F32, F32), (F32, F32), (I8, I8), (U8, I8), (I8, U8), (U8, U8))
    result = F32 if kinds[0].is_float else I32
    rows, columns = (
        _side(state, state.pick(8, 16, 16, 16, 32, 12)),
        _side(state, state.pick(16, 16, 16, 32, 32, 32, 24)),
    )
    shape, batch = (rows.size, columns.size), (1,) * state.chance(0.1)
    state.least_warps = 2 if rows.size * columns.size > 256 else 1
    total = state.named("v", f"tl.zeros({(*batch, *shape)}, {result})")
    repeats = state.chance(0.15)
    with state.nested(2) as scope:
        for _ in range(state.pick(1, 1, 1, 1, 1, 2)):
            _loop(state, total, kinds, rows, columns, bool(batch))
    if repeats:
        state.scope.statements.append(Statement(f"for _ in range({state.argument(2)}):", (), tuple(scope.statements)))
    else:
        state.scope.statements += scope.statements
    value = Expression(f"tl.reshape({total}, {shape})", (), result, shape, WILD)
    _store(state, cast(value, state.pick(result, result, F16 if result is F32 else I8)), rows, columns)


def _side(state: State, size: int) -> _Axis:
    start, reach = state.pick(("0", size), (f"pid * {size}", size * state.programs), (state.argument(16), 16 + size))
    length = reach + state.pick(0, 0, 64, 64, 64, -4, -3)
    return _Axis(size, length, state.number(length), start, reach, start)


def _loop(state: State, total: str, kinds: tuple[Dtype, Dtype], rows: _Axis, columns: _Axis, is_batched: bool) -> None:
    size = 256 // kinds[0].bits * state.pick(1, 1, 1, 1, 2, 2, 1.5)
    size, trips, k = int(size), state.pick(*[3, 4] * 5, 2, 2, 1, 0), state.fresh("k")
    length = max(size * trips - state.pick(*[0, 4] * 6, 3), 0)
    limit, count, last = state.argument(length), state.argument(trips), (trips - 1) * size
    heading, start, first, step = state.pick(
        *[(f"range(0, {limit}, {size})", k, "0", size), (f"range({count})", f"{k} * {size}", "0", size)] * 3,
        (f"range({last}, -1, -{size})", k, str(last), -size),
        (f"range(0, {limit}, {state.argument(size)})", k, "0", size),
        (f"range({count})", f"({k} * 5 + 1) % {count} * {size}", "", 0),
    )
    depth = _Axis(size, length, limit, start, size * trips, first, step)
    body: list[Statement] = []
    a = _operand(state, kinds[0], (rows, depth), k, body)
    b = _operand(state, kinds[1], (depth, columns), k, body)
    operands = ", ".join(f"{each}[None]" if is_batched else each for each in (a, b))
    precision = f", input_precision={state.pick('tf32', 'tf32', 'tf32x3')!r}" if kinds[0] is F32 else ""
    options = f"out_dtype={F32 if kinds[0].is_float else I32}{precision}"
    add = state.pick(f"{total} = tl.dot({operands}, {total}, {options})", f"{total} += tl.dot({operands}, {options})")
    body.append(Statement(add))
    state.scope.statements.append(Statement(f"for {k} in {heading}:", (), tuple(body)))


def _matrix(state: State, role: str, dtype: Dtype, bound: float, axes: tuple[_Axis, _Axis], inner: int) -> _Matrix:
    """The fuzzer's arrays end on a page, so one of whole lines starts on a line."""
    line = 8 * _LINE // dtype.bits
    lengths = [max(axis.length, axis.reach) for axis in axes]
    skipped = state.pick(*[0, 0, 0, line // 4, line // 16] * 5, 1)
    pitch = ((skipped + lengths[inner]) // line + state.pick(1, 2, 2)) * line
    pitch += state.pick(*[0, 0, 0, line // 4, line] * 5, 1)
    buffer = state.new_buffer(role, dtype, bound)
    buffer.granule = line
    buffer.reach(skipped + pitch * max(lengths[1 - inner], 1))
    strides = (state.number(pitch), "1")
    return _Matrix(buffer, f"{buffer.name} + {state.number(skipped)}", strides if inner else strides[::-1])


def _operand(state: State, dtype: Dtype, axes: tuple[_Axis, _Axis], counter: str, body: list[Statement]) -> str:
    """Adds its load to the loop's body. It may be of the transposed tile, and be followed by a write to the matrix."""
    stored = state.pick(I8, E4M3, E5M2, F32) if dtype in (F16, BF16) and state.chance(0.25) else dtype
    is_transposed, role = state.chance(0.25), "work" if state.chance(0.12) else "input"
    axes = (axes[1], axes[0]) if is_transposed else axes
    matrix, name = _matrix(state, role, stored, 3, axes, state.pick(1, 1, 1, 0)), state.fresh("v")
    is_carried = all(axis.first for axis in axes) and state.chance(0.4)
    if state.chance(0.25):
        load, advance = _through_block(state, matrix, axes, is_carried)
    else:
        load, advance = _through_pointers(state, matrix, axes, is_carried, counter)
    body.append(Statement(f"{name} = {load}"))
    if role == "work":
        body.append(Statement(f"tl.store({matrix.base} + tl.arange(0, 32), 2.0)"))
        matrix.buffer.reach(2 * _LINE)
    if advance:
        body.append(Statement(advance))
    return str(cast(Expression(f"tl.trans({name})" if is_transposed else name, (), stored, (), 3), dtype))


def _through_pointers(
    state: State, matrix: _Matrix, axes: tuple[_Axis, _Axis], is_carried: bool, counter: str
) -> tuple[str, str]:
    terms, masks = [matrix.base], []
    for number, (axis, stride) in enumerate(zip(axes, matrix.strides, strict=True)):
        indices = (axis._replace(start=axis.first) if is_carried else axis).indices
        if axis.start == axis.first and state.chance(0.25):
            indices = state.pick(f"({indices} % {axis.limit})", f"tl.where({indices} < {axis.limit}, {indices}, 0)")
        elif state.chance(0.8 if axis.reach > axis.length else 0.3):
            masks.append(f"({along(axis.indices, number, 2)} < {axis.limit})")
        terms.append(f"{along(indices, number, 2)}{state.pick('', '', '', '.to(tl.int64)')} * {stride}")
    if state.chance(0.15):
        masks.append(state.pick("(pid == 0)", f"({counter} != 0)"))
    mask = f", mask={' & '.join(masks)}, other={state.pick(*[0] * 9, 2)}.0" if masks else ""
    if not is_carried:
        return f"tl.load({' + '.join(terms)}{mask})", ""
    name = state.named("p", " + ".join(terms))
    move = " + ".join(f"{axis.step} * {stride}" for axis, stride in zip(axes, matrix.strides, strict=True))
    return f"tl.load({name}{mask})", f"{name} += {move}"


def _through_block(state: State, matrix: _Matrix, axes: tuple[_Axis, _Axis], is_carried: bool) -> tuple[str, str]:
    """Its tiles may start before the matrix does."""
    before = " - 4" * state.chance(0.1)
    whole, block = _described(matrix, axes), [axis.size for axis in axes]
    corner = ", ".join((axis.first if is_carried else axis.start) + before for axis in axes)
    if not is_carried:
        return f"{state.named('p', f'tl.make_tensor_descriptor({whole}, {block})')}.load([{corner}])", ""
    name = state.named("p", f"tl.make_block_ptr({whole}, [{corner}], {block}, (1, 0))")
    load = f"tl.load({name}, boundary_check=(0, 1), padding_option='zero')"
    return load, f"{name} = tl.advance({name}, {[axis.step for axis in axes]})"


def _described(matrix: _Matrix, axes: tuple[_Axis, _Axis]) -> str:
    return f"{matrix.base}, [{axes[0].limit}, {axes[1].limit}], [{', '.join(matrix.strides)}]"


def _store(state: State, value: Expression, rows: _Axis, columns: _Axis) -> None:
    """Then some of it may be read back, by other threads than wrote it."""
    axes = (rows, columns)
    if state.chance(0.15):
        axes, value = (columns, rows), value.wrap("tl.trans({0})")
    matrix = _matrix(state, "work", value.dtype, WILD, axes, state.pick(1, 1, 1, 1, 0))
    lines = [along(axis.indices, number, 2) for number, axis in enumerate(axes)]
    if state.chance(0.2):
        name = state.named("p", f"tl.make_tensor_descriptor({_described(matrix, axes)}, {[a.size for a in axes]})")
        state.emit(f"{name}.store([{axes[0].start}, {axes[1].start}], {value})")
    else:
        address = " + ".join(f"{line} * {stride}" for line, stride in zip(lines, matrix.strides, strict=True))
        mask = " & ".join(f"({line} < {axis.limit})" for line, axis in zip(lines, axes, strict=True))
        state.emit(f"tl.store({matrix.base} + {address}, {value}, mask={mask})")
    if state.chance(0.2):
        copy = state.new_buffer("work", value.dtype, WILD)
        copy.reach(axes[0].size)
        column = f"{matrix.base} + {axes[0].indices} * {matrix.strides[0]} + {axes[1].start} * {matrix.strides[1]}"
        state.emit(f"tl.store({copy.name} + tl.arange(0, {axes[0].size}), tl.load({column}))")
