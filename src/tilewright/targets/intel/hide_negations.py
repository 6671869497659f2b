"""Keeps Intel's runtime for CPUs from seeing the negation of a float.

That runtime runs a work-group's sub-groups in turn, from barrier to barrier, and saves for each the values that depend
on which it is. Its analysis does not follow `fneg`, so all of them would go on with the last one's negated value. Its
optimiser also makes an `fneg` of `x * -1`, `-0.0 - x` and a flipped sign bit. So those constants are hidden too, by a
zero that it cannot see.

    %y = neg %x      ->      %zero = sub (min (num_programs), 1), 1;  %y = xor %x, (or %zero, 0x80000000)
"""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function
from tilewright.ir.types import I32, Type, integer_type
from tilewright.ir.values import Constant, Value, literal
from tilewright.targets.llvm.text import float_bits


def hide_negations(kernel: Function) -> None:
    if not any(kernel.ops(ops.BARRIER)):
        return
    for op in kernel.ops(ops.NEG):
        if (type := op.result.type).is_float:
            b = Builder.before(op)
            flipped = b.xor(b.bitcast(op.operands[0], _unsigned(type)), 1 << type.bits - 1)
            op.replace_with(b.bitcast(flipped, type.element))
    uses = [(op, k, bits) for op in kernel.ops() for k, each in enumerate(op.operands) if (bits := _negating(each))]
    b = Builder(kernel.entry, kernel.entry.first)
    zero = b.sub(b.min(b.value(ops.NUM_PROGRAMS, (), I32, axis=0), 1), 1)
    hidden: dict[tuple[Type, int], Value] = {}
    for op, index, bits in uses:
        type = op.operands[index].type
        if (type, bits) not in hidden:
            hidden[type, bits] = b.splat(b.bitcast(b.or_(b.cast(zero, _unsigned(type)), bits), type.element), type)
        op.set_operand(index, hidden[type, bits])


def _unsigned(type: Type) -> Type:
    return integer_type(type.bits, signed=False)


def _negating(value: Value) -> int | None:
    """The bits of a constant that is -1.0, or a sign bit alone."""
    type, number = value.type.element, literal(value) if isinstance(value, Constant) else None
    if number is None or type.is_pointer or type.bits < 16:
        return None
    bits = float_bits(number, type) if type.is_float else number % (1 << type.bits)
    return bits if bits == 1 << type.bits - 1 or (type.is_float and number == -1) else None
