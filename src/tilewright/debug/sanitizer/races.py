"""Checks that no two programs store to one element. Each store leaves its program's tag in a cell for the element."""

from __future__ import annotations

from tilewright.debug.sanitizer import table
from tilewright.debug.sanitizer.faults import Faults
from tilewright.debug.sanitizer.shadows import Shadows
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import walk_ops
from tilewright.ir.fold import MOVES
from tilewright.ir.graph import Block, Function, Operation
from tilewright.ir.match import made_by
from tilewright.ir.types import I32, I64, U16, U32
from tilewright.ir.values import Constant, Value


def unsynchronized_stores(function: Function) -> list[Operation]:
    """The stores that do not come after a wait for other programs, such as the taking of a lock."""
    reached: set[Block] = set()
    pending = [successor for op in function.ops() if is_poll(op) for successor in _decided_by(op.result)]
    while pending:
        if (block := pending.pop()) not in reached:
            reached.add(block)
            pending += block.successors
    return [store for store in walk_ops(function, ops.STORE) if store.block not in reached]


def is_poll(op: Operation) -> bool:
    """Whether the operation lets a program see what others are doing."""
    is_shared = op.kind in (ops.ATOMIC, ops.CAS) or (op.kind is ops.LOAD and op.attrs.get("volatile", False))
    return is_shared and bool(op.result.uses)


def _decided_by(value: Value) -> list[Block]:
    """The successors of the branches that depend on the value."""
    blocks, seen, pending = [], {value}, [value]
    while pending:
        for user, index in pending.pop().uses:
            following: list[Value] = [user.successors[0].arguments[index]] if user.kind is ops.JUMP else [*user.results]
            if user.kind in (ops.BRANCH, ops.SWITCH):
                blocks += user.successors
            elif user.kind is not ops.LOAD:
                pending += [result for result in following if result not in seen]
                seen.update(following)
    return blocks


def check_races(function: Function, stores: list[Operation], shadows: Shadows, faults: Faults) -> None:
    start = Builder(function.entry, function.entry.first)
    number = start.value(ops.PROGRAM_ID, (), I32, axis=2)
    for axis in (1, 0):
        size, position = (start.value(kind, (), I32, axis=axis) for kind in (ops.NUM_PROGRAMS, ops.PROGRAM_ID))
        number = start.add(start.mul(number, size), position)
    first_tag = start.cast(faults.read(table.FIRST_TAG), U16)
    tag = start.add(first_tag, start.cast(start.rem(start.cast(number, U32), table.TAGS), U16))
    for store in stores:
        pointer = store.operands[0]
        origin = shadows.only_origin(pointer)
        if origin is not None and origin != table.UNKNOWN and _counts_alike(pointer, function.parameters[origin]):
            _check_store(store, origin, first_tag, tag, shadows, faults)


def _counts_alike(pointer: Value, parameter: Value) -> bool:
    return pointer.type.pointee.element_bytes == parameter.type.pointee.element_bytes


def _check_store(store: Operation, origin: int, first_tag: Value, tag: Value, shadows: Shadows, faults: Faults) -> None:
    b, (pointer, _, mask) = Builder.before(store), store.operands
    shift = faults.read(table.slot(origin, table.CELLS))

    def cells_of(pointer: Value) -> Value:
        """Built as the pointer was, so that a target sees the same strides."""
        type = pointer.type.with_element(faults.cells.type)
        if not shadows.is_anchor(pointer) and (op := made_by(pointer, ops.ADDPTR, *MOVES)):
            return b.value(op.kind, (cells_of(op.operands[0]), *op.operands[1:]), type, **op.attrs)
        element = b.shr(b.cast(pointer, I64), pointer.type.pointee.element_bytes.bit_length() - 1)
        return b.addptr(b.splat(faults.cells, type), b.add(element, b.splat(shift, type)))

    def check() -> None:
        cells = cells_of(pointer)
        old, mine, first = b.load(cells, mask), b.splat(tag, cells.type), b.splat(first_tag, cells.type)

        def report() -> None:
            again = b.load(cells, mask)
            clashes = b.and_(b.ge(again, first), b.ne(again, mine))
            faults.stop_if(b, clashes, "race", store, pointer, Constant(I64, origin), b.sub(again, first))

        b.choose(b.ge(faults.fold(b, ops.MAX, old), first_tag), report, likely=False)
        b.store(cells, mine, mask)

    b.choose(b.ne(shift, 0), check)
