"""Turns a branch whose arms are small and free of effects into selects. No arithmetic traps, so both arms may run.

branch %c, ^a, ^b                              %y = neg %x : f32
^a: %y = neg %x : f32; jump ^join(%y)          %z = select %c, %y, %x : f32
^b: jump ^join(%x)                             jump ^join(%z)
"""

from __future__ import annotations

import math

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import post_order
from tilewright.ir.edit import replace_with_jump
from tilewright.ir.graph import Block, Function, Operation
from tilewright.ir.match import is_movable
from tilewright.ir.types import Type
from tilewright.ir.values import Value, identity

# In scalar operations. It lets one cheap operation on a tile through, with its select.
_BUDGET = 10
_TILE_COST = _SLOW_COST = 4
_SLOW = (ops.DIV, ops.REM, ops.MATH)


def branches_to_selects(function: Function) -> None:
    emptied: list[Block] = []
    for block in post_order(function):
        branch = block.terminator
        if branch.kind is ops.BRANCH and _is_diamond(branch) and _cost(*branch.successors) <= _BUDGET:
            emptied += branch.successors
            _convert(branch)
    function.remove_blocks(emptied)


def _is_diamond(branch: Operation) -> bool:
    taken, otherwise = arms = branch.successors
    are_simple = all(len(arm.incoming) == 1 and arm.terminator.kind is ops.JUMP for arm in arms)
    return are_simple and taken.successors == otherwise.successors and not any(arm.terminator.hidden for arm in arms)


def _pairs(taken: Block, otherwise: Block) -> list[tuple[Value, Value]]:
    return list(zip(taken.terminator.operands, otherwise.terminator.operands, strict=True))


def _cost(taken: Block, otherwise: Block) -> float:
    selects = sum(_select_cost(a.type) for a, b in _pairs(taken, otherwise) if identity(a) != identity(b))
    return selects + sum(_op_cost(op) for arm in (taken, otherwise) for op in arm.ops[:-1])


def _select_cost(type: Type) -> float:
    if not type.bits or (type.shape and type.is_pointer):
        return math.inf
    return _TILE_COST if type.shape else 1


def _op_cost(op: Operation) -> float:
    if not is_movable(op):
        return math.inf
    if op.kind is ops.SPLAT:
        return 0
    if op.is_scalar:
        return _SLOW_COST if op.kind in _SLOW else 1
    return _TILE_COST if op.kind.is_elementwise and op.kind not in _SLOW else math.inf


def _convert(branch: Operation) -> None:
    taken, otherwise = branch.successors
    for op in taken.ops[:-1] + otherwise.ops[:-1]:
        op.move_before(branch)
    builder = Builder.before(branch)
    condition = branch.all_operands[0]
    merged = [a if identity(a) == identity(b) else builder.select(condition, a, b) for a, b in _pairs(taken, otherwise)]
    replace_with_jump(branch, taken.successors[0], *merged)
