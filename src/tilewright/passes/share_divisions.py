"""Divides once for the scalars that lie between the same two multiples of the divisor, as a thread's elements do.

With %x a multiple of 4:

    %a = div (add %x, 1), 28                %a = div (add %x, 1), 28
    %b = div (add %x, 3), 28        ->      %b is %a
    %r = rem (add %x, 1), 28                %r = rem (add %x, 1), 28
    %s = rem (add %x, 3), 28                %s = add %r, 2

Let a power of two, the *run*, divide both x and the divisor. Then none of x + 1 to x + run - 1 is a multiple of the
divisor, or wraps around, so they have one quotient whatever their sign. A signed x itself is left out, because division
truncates: -28 // 28 is -1, but -27 // 28 is 0.
"""

from __future__ import annotations

from collections.abc import Hashable

from tilewright.analysis.index.affine import AffineForms
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.edit import erase_unused
from tilewright.ir.graph import Function, Operation
from tilewright.ir.values import Constant, Value, identity, literal


def share_divisions(function: Function) -> None:
    forms = {bits: AffineForms(bits) for bits in (8, 16, 32, 64)}
    shared: list[tuple[Operation, Operation, int]] = []
    for block in function.blocks:
        firsts: dict[Hashable, tuple[Operation, int]] = {}
        for op in filter(_is_scalar_division, block.ops):
            type = op.result.type
            dividend, divisor = map(forms[type.bits].of, op.operands)
            assert dividend is not None and divisor is not None
            run = dividend.alignment(divisor.alignment(divisor.constant | 1 << type.bits - 1))
            place = dividend.constant % run
            if place or not type.is_signed:
                key = op.kind, identity(op.operands[1]), frozenset(dividend.weights.items()), dividend.constant - place
                first, first_place = firsts.setdefault(key, (op, place))
                if first is not op:
                    shared.append((op, first, place - first_place))
    dividends = [op.operands[0] for op, _, _ in shared]
    for op, first, distance in shared:
        op.replace_with(_from_neighbour(op, first.result, distance))
    erase_unused(dividends)


def _is_scalar_division(op: Operation) -> bool:
    return op.kind in (ops.DIV, ops.REM) and op.is_scalar and op.result.type.is_integer and op.result.type.bits > 1


def _from_neighbour(op: Operation, known: Value, distance: int) -> Value:
    """By zero, the quotient is the dividend and the remainder is 0."""
    b, (dividend, divisor), type = Builder.before(op), op.operands, op.result.type
    if op.kind is ops.DIV:
        return known if literal(divisor) else b.select(b.eq(divisor, 0), dividend, known)
    moved = b.add(known, distance) if distance > 0 else b.sub(known, -distance)
    return moved if literal(divisor) else b.select(b.eq(divisor, 0), Constant(type, 0), moved)
