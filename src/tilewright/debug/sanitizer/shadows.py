"""Values that run beside a pointer or an offset: what it would be without 32-bit overflow, and where it came from."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.debug.sanitizer.table import UNKNOWN
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.fold import MOVES
from tilewright.ir.graph import Function, Operation
from tilewright.ir.types import I32, I64, Type
from tilewright.ir.values import Argument, Constant, Value, literal

_PASSED_THROUGH = (*MOVES, ops.CONCAT, ops.GATHER, ops.SELECT, ops.HINT)


def derivation(value: Value) -> Operation | None:
    """The operation that makes a pointer or an offset, if an overflow in its operands would carry over to it."""
    op, type = value.op, value.type
    if op is None or not (type.is_pointer or type.element in (I32, I64)):
        return None
    if op.kind in (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ADDPTR, *_PASSED_THROUGH):
        return op
    source = op.operands[0].type if op.operands else type
    is_shift = op.kind is ops.SHL and literal(op.operands[1]) in range(32)
    is_widening = op.kind is ops.CAST and (source.element, type.element) == (I32, I64)
    return op if is_shift or is_widening or (op.kind is ops.BITCAST and source.is_pointer) else None


def carriers(op: Operation) -> list[Value]:
    """The operands whose elements an operation moves."""
    return op.operands[1:] if op.kind is ops.SELECT else op.operands[:1] if op.kind is ops.GATHER else op.operands


def _replayed(builder: Builder, op: Operation, shadow: Callable[[Value], Value], element: Type) -> Value:
    if op.kind is ops.HINT:
        return shadow(op.operands[0])
    moved = carriers(op)
    operands = [shadow(operand) if operand in moved else operand for operand in op.operands]
    if op.kind is ops.GATHER:
        operands[1] = op.operands[1]
    return builder.value(op.kind, operands, op.result.type.with_element(element), **op.attrs)


def _passed_to(argument: Argument) -> list[Value]:
    return [jump.operands[argument.index] for jump in argument.block.incoming]


class Shadows:
    """Each shadow is built where it is asked for, so that it costs nothing on paths that do not need it."""

    def __init__(self, function: Function) -> None:
        self._entry = function.entry
        self._carried: dict[tuple[Argument, Type], Value] = {}

    def exact(self, builder: Builder, value: Value) -> Value:
        """An offset, or a pointer's address, computed in i64 throughout."""
        made: dict[Value, Value] = {}

        def exact(value: Value) -> Value:
            if value not in made:
                made[value] = build(value)
            return made[value]

        def build(value: Value) -> Value:
            op = derivation(value)
            if op is None:
                is_carried = isinstance(value, Argument) and value.block is not self._entry and _may_overflow(value)
                return self._carry(value, I64, self.exact) if is_carried else builder.cast(value, I64)
            if op.kind in _PASSED_THROUGH:
                return _replayed(builder, op, exact, I64)
            first, *others = map(exact, op.operands)
            if op.kind is ops.ADDPTR:
                return builder.add(first, builder.mul(others[0], value.type.pointee.element_bytes))
            return first if op.kind in (ops.CAST, ops.BITCAST) else builder.value(op.kind, (first, *others), first.type)

        return exact(value)

    def only_origin(self, pointer: Value) -> int | None:
        """The parameter that every element of the pointer comes from, if that is known already."""
        origins, seen, pending = set(), {pointer}, [pointer]
        while pending:
            value = pending.pop()
            if op := derivation(value):
                sources = [operand for operand in op.operands if operand.type.is_pointer]
            elif isinstance(value, Argument) and value.block is not self._entry:
                sources = _passed_to(value)
            else:
                origins.add(value.index if isinstance(value, Argument) else UNKNOWN)
                continue
            pending += [source for source in sources if source not in seen]
            seen.update(sources)
        return origins.pop() if len(origins) == 1 else None

    def origin(self, builder: Builder, pointer: Value) -> Value:
        """The number of the parameter that each element comes from."""
        if (known := self.only_origin(pointer)) is not None:
            return Constant(pointer.type.with_element(I32), known)
        op = derivation(pointer)
        if op is None:
            return self._carry(pointer, I32, self.origin)
        if op.kind in _PASSED_THROUGH:
            return _replayed(builder, op, lambda source: self.origin(builder, source), I32)
        return self.origin(builder, op.operands[0])

    def _carry(self, argument: Value, element: Type, shadow: Callable[[Builder, Value], Value]) -> Value:
        """A block argument for the shadow of another."""
        assert isinstance(argument, Argument)
        if (argument, element) not in self._carried:
            type, block = argument.type.with_element(element), argument.block
            position = len(block.arguments)
            self._carried[argument, element] = block.add_argument(type)
            for jump in block.incoming:
                jump.set_operands([*jump.operands, Constant(type, None)])
            for jump in block.incoming:
                jump.set_operand(position, shadow(Builder.before(jump), jump.operands[argument.index]))
        return self._carried[argument, element]


def _may_overflow(argument: Argument) -> bool:
    return argument.type.is_pointer or argument.type.element in (I32, I64)
