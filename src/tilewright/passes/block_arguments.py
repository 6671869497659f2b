"""Removes block arguments that can only hold one value.

That value reaches the block along every path, so it dominates the block and can be used directly.

    jump ^head(%x)                 jump ^head
    ^head(%a: f32): ...            ^head: ... with %x for %a
    jump ^head(%a)                 jump ^head
"""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.cfg import post_order
from tilewright.ir.graph import Block, Function
from tilewright.ir.values import Value, identity


def remove_redundant_arguments(function: Function) -> None:
    pending = dict.fromkeys(block for block in post_order(function) if block.arguments and block.incoming)
    reachable = set(pending)
    while pending:
        block, _ = pending.popitem()
        redundant = set()
        for index, argument in enumerate(block.arguments):
            if (only := _only_value(block, index)) is None:
                continue
            for user, _ in argument.uses:
                if user.kind is ops.JUMP and user.successors[0] in reachable:
                    pending[user.successors[0]] = None
            argument.replace_all_uses_with(only)
            redundant.add(argument)
        block.remove_arguments(redundant)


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
