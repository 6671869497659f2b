"""Builds the code with which a program reports a fault and stops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilewright.debug.sanitizer import table
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Block, Function, Module, Operation
from tilewright.ir.kinds import Effect, OpKind
from tilewright.ir.rules import anything
from tilewright.ir.types import I1, I32, I64, U32, PointerType, Type, integer_range, tile_of
from tilewright.ir.values import Constant, Value, literal

# Holds its operands, and its place among the effects, while passes run. It becomes a branch only after them.
PENDING_CHECK = OpKind("sanitizer.check", 1, 0, anything, Effect.ORDER)

_NONE = integer_range(I64)[1]

Check = dict[str, Any]  # `kind`, `access`, `location` and any facts of its kind, as JSON can hold them


class Faults:
    """Gives a kernel the sanitizer's parameters, and lists its checks."""

    def __init__(self, module: Module, is_host: bool) -> None:
        self.is_host = is_host
        self.checks: list[Check] = []
        self._module = module
        self._combiners: dict[tuple[OpKind, Type], Function] = {}
        self._reporters: dict[int, Block] = {}
        self._read: dict[int, Value] = {}
        self.table = module.kernel.entry.add_argument(PointerType(I64), "sanitizer_table")
        self.cells = module.kernel.entry.add_argument(PointerType(U32), "sanitizer_cells")
        for parameter in (self.table, self.cells):
            parameter.facts |= {"disjoint": True, "bookkeeping": True}

    def fold(self, builder: Builder, kind: OpKind, value: Value) -> Value:
        """All of a value's elements, combined."""
        element = value.type.element
        if value.type.shape and (kind, element) not in self._combiners:
            combiner = Function(f"sanitizer_{kind.name}", (element, element), (element,))
            inside = Builder(combiner.entry)
            inside.return_(inside.binary(kind, *combiner.parameters))
            self._combiners[kind, element] = self._module.add(combiner)
        while shape := value.type.shape:
            combine = self._combiners[kind, element]
            value = builder.op(ops.REDUCE, (value,), (tile_of(shape[1:], element),), axis=0, combine=combine).result
        return value

    def any(self, builder: Builder, flags: Value) -> Value:
        return builder.ne(self.fold(builder, ops.OR, builder.cast(flags, I32)), 0) if flags.type.shape else flags

    def stop_if(self, builder: Builder, bad: Value, kind: str, op: Operation, *details: Value, **facts: Any) -> None:
        """Stop if any element is `bad`. The details reported are those of the element whose first detail is least."""
        access = "atomic" if op.kind is ops.CAS else op.kind.name
        self.checks.append({"kind": kind, "access": access, "location": op.location, **facts})
        number = len(self.checks)

        def least(chosen: Value, detail: Value) -> Value:
            if not detail.type.shape:
                return builder.cast(detail, I64)
            return self.fold(builder, ops.MIN, builder.select(chosen, builder.cast(detail, I64), _NONE))

        # One pass over a tile both tests it and finds the element.
        picked = [least(bad, key) for key in details[:1]]
        fails = builder.ne(picked[0], _NONE) if picked and bad.type.shape else self.any(builder, bad)

        def report() -> None:
            for detail in details[1:]:
                key = builder.cast(details[0], I64)
                picked.append(least(builder.and_(bad, builder.eq(key, builder.splat(picked[0], key.type))), detail))
            builder.jump(self._reporter(builder, len(picked)), Constant(I64, number), *picked)

        _leave_if(builder, fails, report)

    def _reporter(self, builder: Builder, details: int) -> Block:
        """The block that takes a check's number and that many details, and stops the program. All checks share it."""
        if details not in self._reporters:
            block = self._reporters[details] = builder.new_block("report", [I64] * (1 + details))
            b, (number, *picked) = Builder(block, location=builder.location), block.arguments
            claim = self._slot(b, table.CHECK), Constant(I64, 0), number, Constant(I1, 1)
            is_first = b.eq(b.value(ops.CAS, claim, I64, sem="relaxed", scope="gpu"), 0)
            ids = [b.cast(b.value(ops.PROGRAM_ID, (), I32, axis=axis), I64) for axis in range(3)]
            for slot, value in enumerate([*ids, *picked], table.PROGRAM):
                b.store(self._slot(b, slot), value, is_first)
            b.return_()
        return self._reporters[details]

    def stop_if_another_failed(self, builder: Builder) -> None:
        operands = self._slot(builder, table.CHECK), Constant(I64, 0), Constant(I1, 1)
        failed = builder.ne(builder.value(ops.ATOMIC, operands, I64, op="or", sem="relaxed", scope="gpu"), 0)
        _leave_if(builder, failed, builder.return_)

    def read(self, slot: int) -> Value:
        """A slot that the launcher filled in. It is loaded once, when the program starts."""
        if slot not in self._read:
            builder = Builder(entry := self._module.kernel.entry, entry.first)
            self._read[slot] = builder.load(self._slot(builder, slot))
        return self._read[slot]

    def field(self, builder: Builder, origin: Value, field: int) -> Value:
        """A field of the entry of each parameter that `origin` numbers, in its shape."""
        if (known := literal(origin)) is not None:
            return self.read(table.slot(known, field))
        entry = builder.addptr(builder.splat(self.table, origin.type), builder.mul(origin, table.ENTRY_SLOTS))
        return builder.load(builder.addptr(entry, table.slot(0, field)))

    def reads_table(self, op: Operation) -> bool:
        return op.kind is ops.LOAD and op.result in self._read.values()

    def _slot(self, builder: Builder, slot: int) -> Value:
        return builder.addptr(self.table, slot)


def _leave_if(builder: Builder, condition: Value, leave: Callable[[], object]) -> None:
    """`leave` ends the block that it builds."""
    onward, leaving = builder.open_continuation("checked"), builder.new_block("fault")
    builder.branch(condition, leaving, onward, likely=False)
    builder.move_to(leaving)
    leave()
    builder.move_to(onward, onward.first)
