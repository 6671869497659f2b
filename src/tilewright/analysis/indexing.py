"""Finds index arithmetic: the cheap operations that make addresses and masks out of scalars and `arange`."""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.cfg import walk_ops
from tilewright.ir.fold import MOVES
from tilewright.ir.graph import Function, Operation
from tilewright.ir.match import is_movable

_CHEAP = frozenset((*MOVES, *ops.COMPARISONS, ops.ARANGE, ops.PROGRAM_ID, ops.NUM_PROGRAMS, ops.ADDPTR, ops.ADD,
                    ops.SUB, ops.MUL, ops.NEG, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR, ops.SHL, ops.SHR, ops.SELECT,
                    ops.CAST, ops.BITCAST, ops.HINT))  # fmt: skip


def index_arithmetic(function: Function) -> set[Operation]:
    """The cheap operations on integers and pointers whose tile operands are all such results too, and every splat."""
    found: set[Operation] = set()
    for op in walk_ops(function):
        if op.kind in _CHEAP and is_movable(op) and (op.kind is ops.SPLAT or _needs_no_data(op, found)):
            found.add(op)
    return found


def _needs_no_data(op: Operation, found: set[Operation]) -> bool:
    for operand in op.all_operands:
        if operand.type.is_float or (operand.type.shape and operand.block and operand.op not in found):
            return False
    return not op.result.type.is_float
