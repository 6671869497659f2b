"""Expands the block operations into each sub-group's instructions. Those take and give a lane's part in an array."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.analysis.index_bits import all_bits, apply, axis_bits, log2, span
from tilewright.errors import CompilationError
from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import I32, PointerType, integer_type, vector_of
from tilewright.ir.values import Constant, Value
from tilewright.targets.gpu.lanes.expansion import Deferred, Element, Expansion, Handler, Registers
from tilewright.targets.gpu.lanes.packing import from_words, pack
from tilewright.targets.gpu.machine import WORD
from tilewright.targets.intel.blocks.forms import LANE_BITS, MOST_ROWS, ROW_BYTES, Form, form_for, tile_of
from tilewright.targets.intel.blocks.ops import BLOCK_LOAD, BLOCK_STORE, PREFETCH, place_of
from tilewright.targets.intel.builtins import builtin

_LONGEST_VECTOR = 8  # as DPAS's operands are
_BLOCK_BYTES = 32  # in each row of a prefetch's block


class _Mover:
    """`moves` has, for x and for y, how far each bit of an index takes the block. Those for x count `unit` bytes."""

    def __init__(self, x: Expansion, op: Operation, unit: int, moves: Sequence[Sequence[int]], warps: Sequence[int]):
        self._x, self._moves, place = x, moves, place_of(op)
        self._surface = place[:4]
        starts, steps, shifts = (place.x, place.y), (place.x_step, place.y_step), (log2(unit), 0)
        self._corner = [
            self._coordinate(start, step, place.iteration, shift, tuple(apply(along, bit) for bit in warps))
            for start, step, shift, along in zip(starts, steps, shifts, moves, strict=True)
        ]

    def _coordinate(self, start: Value, step: Value, iteration: Value, shift: int, columns: tuple[int, ...]) -> Value:
        x = self._x

        def of_sub_group() -> Value:
            """From its number, not the thread's, so that Intel's compiler sees that all its lanes agree."""
            with x.aside(builtin(x.b, "BuiltInSubgroupId", (), I32, pure=True)[0]):
                return x.thread_part(columns)

        with x.outside_loops(start):
            start = x.b.add(x.b.shr(start, shift), x.invariant(("sub-group", columns), of_sub_group))
        with x.outside_loops(step):
            step = x.b.shr(step, shift)
        return x.b.add(start, x.b.mul(iteration, step))

    def move(self, name: str, shape: Sequence[int], index: int, source: Sequence[Value], to: Sequence[Value]) -> None:
        b = self._x.b
        corner = b.vector([b.add(at, apply(along, index)) for at, along in zip(self._corner, self._moves, strict=True)])
        builtin(b, f"Subgroup2DBlock{name}INTEL", (*shape, *source, *self._surface, corner, *to), convergent=True)


def _prepare(x: Expansion, op: Operation) -> tuple[Form, _Mover]:
    layout, tile, inner = x.layouts.work[op], tile_of(op), op.attrs["inner"]
    if not (form := form_for(op, layout)):
        raise CompilationError(f"no instruction moves this layout of {tile}", op.location, "run fit_blocks first")
    across = axis_bits(tile.shape, inner)
    down = [bit for bit in all_bits(tile.size) if bit not in across]
    lengths = [
        {bit: (1 << k) * tile.element_bytes // form.shape[0] for k, bit in enumerate(across)},
        {bit: 1 << k for k, bit in enumerate(down)},
    ]
    moves = [[each.get(bit, 0) for bit in all_bits(tile.size)] for each in lengths]
    return form, _Mover(x, op, form.shape[0], moves, layout.threads[LANE_BITS:])


def _array(x: Expansion, op: Operation, form: Form) -> Value:
    register = integer_type(8 * tile_of(op).element_bytes << len(form.packed), signed=False)
    pointer = PointerType(I32 if register.element_bytes == WORD else register, "local")
    return x.b.op(ops.ALLOCA, (), [pointer], count=1 << len(form.registers), align=ROW_BYTES).result


def _load(x: Expansion, op: Operation) -> None:
    """Nothing is read yet: a dot asks for each block just before it needs it, so that few are live together."""
    (form, mover), type = _prepare(x, op), op.result.type.element
    within = span(form.packed + form.registers)

    def unpacked(register: Value) -> Sequence[Element]:
        if not form.packed:
            return [x.b.bitcast(register, type)]
        return from_words(x, [x.b.cast(register, I32)], type)[: 1 << len(form.packed)]

    def fill(registers: Registers, index: int) -> None:
        b, first, array = x.b, index & ~within[-1], _array(x, op, form)
        mover.move(form.name, form.shape, first, (), [array])
        count = 1 << len(form.registers)
        piece = vector_of(min(count, _LONGEST_VECTOR), array.type.pointee)
        elements: list[Element] = []
        for start in range(0, count, piece.size):
            read = b.load(b.addptr(array, start), None, Constant(piece, None), align=piece.size * piece.element_bytes)
            for lane in range(piece.size):
                elements += unpacked(b.extract(read, lane) if piece.shape else read)
        registers.update(zip((first ^ offset for offset in within), elements, strict=True))

    x.define(op.result, Deferred(fill))
    x.unread.append(op.result)


def _store(x: Expansion, op: Operation) -> None:
    """Sub-groups that hold copies of an element all store it."""
    (form, mover), tile, layout = _prepare(x, op), op.operands[-1], x.layouts.work[op]
    for first in span(bit for bit in layout.registers if bit not in form.packed + form.registers):
        array, registers = _array(x, op, form), []
        for offset in span(form.registers):
            elements = x.elements(tile, layout.threads, [first ^ offset ^ part for part in span(form.packed)])
            registers.append(x.b.bitcast(pack(x, elements, tile.type.element), array.type.pointee))
        x.b.store(array, x.b.vector(registers), align=len(registers) * array.type.pointee.element_bytes)
        mover.move(form.name, form.shape, first, [array], ())


def _prefetch(x: Expansion, op: Operation) -> None:
    """Its blocks are lower than they could be, if every sub-group then gets one."""
    rows, width, unit = op.attrs["rows"], min(op.attrs["bytes"], ROW_BYTES), op.attrs["unit"]
    count, across = x.context.thread_bits - LANE_BITS, all_bits(op.attrs["bytes"] // width)
    height = max(min(rows << len(across) >> count, rows, MOST_ROWS), 1)
    down = all_bits(rows // height)
    moves = (
        [bit * width // unit for bit in across] + [0] * len(down),
        [0] * len(across) + [bit * height for bit in down],
    )
    blocks = all_bits(1 << len(across) + len(down))
    mover = _Mover(x, op, unit, moves, blocks[:count])
    for index in span(blocks[count:]):
        mover.move("Prefetch", (unit, _BLOCK_BYTES // unit, height, width // _BLOCK_BYTES), index, (), ())


HANDLERS: dict[OpKind, Handler] = {BLOCK_LOAD: _load, BLOCK_STORE: _store, PREFETCH: _prefetch}
