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
        if is_index_operation(op) and all(v.op in found for v in op.all_operands if v.type.shape and v.block):
            found.add(op)
    return found


def is_index_operation(op: Operation) -> bool:
    """Whether it is a splat, or a cheap operation on integers and pointers, wherever they come from."""
    if op.kind not in _CHEAP or not is_movable(op):
        return False
    return op.kind is ops.SPLAT or not any(value.type.is_float for value in (*op.all_operands, op.result))
