"""Removes block arguments that can only hold one value, or that always equal another of their block.

Such a value reaches the block along every path, so it dominates the block and can be used directly.

    jump ^head(%x)                 jump ^head
    ^head(%a: f32): ...            ^head: ... with %x for %a
    jump ^head(%a)                 jump ^head
"""

from __future__ import annotations

from collections.abc import Hashable

from tilewright.ir import ops
from tilewright.ir.cfg import post_order
from tilewright.ir.graph import Block, Function
from tilewright.ir.match import made_by
from tilewright.ir.values import Value, identity


def remove_redundant_arguments(function: Function) -> None:
    pending = dict.fromkeys(block for block in post_order(function) if block.arguments and block.incoming)
    reachable = set(pending)
    while pending:
        block, _ = pending.popitem()
        redundant = set()
        by_history: dict[Hashable, Value] = {}
        for index, argument in enumerate(block.arguments):
            only = _only_value(block, index) or by_history.setdefault(_history(block, index), argument)
            if only is argument:
                continue
            for user, _ in argument.uses:
                if user.kind is ops.JUMP and user.successors[0] in reachable:
                    pending[user.successors[0]] = None
            argument.replace_all_uses_with(only)
            redundant.add(argument)
        block.remove_arguments(redundant)


def _history(block: Block, index: int) -> Hashable:
    """Equal for two arguments that start alike and advance alike. A loop's counter equals no other."""
    argument, end = block.arguments[index], block.terminator
    if end.kind is ops.LOOP and end.all_operands[0] is argument:
        return argument
    history: list[object] = []
    for jump in block.incoming:
        step = made_by(value := jump.all_operands[index], ops.ADD, ops.SUB, ops.ADDPTR)
        is_step = step and step.all_operands[0] is argument
        history.append((step.kind, identity(step.all_operands[1])) if step and is_step else identity(value))
    return tuple(history)


def _only_value(block: Block, index: int) -> Value | None:
    argument, end = block.arguments[index], block.terminator
    if end.kind is ops.LOOP and end.all_operands[0] is argument:
        return None
    only = None
    for jump in block.incoming:
        value = jump.all_operands[index]
        if value is argument or value is only:
            continue
        if only is not None and identity(value) != identity(only):
            return None
        only = value
    return only
