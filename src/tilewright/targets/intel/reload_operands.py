"""Loads a tile once for each dot that takes it, if they want it in different layouts.

Without a collective load, a tile in local memory can be read quickly along only one axis, and a block load gives only
one layout. The second load finds the tile in the cache.

    %q = load %p; dot %k, (permute %q); dot %s, %q      ->      %q = load %p; %r = load %p
                                                                dot %k, (permute %q); dot %s, %r
"""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.clone import clone_op
from tilewright.ir.graph import Function, Operation
from tilewright.ir.match import is_plain_load
from tilewright.targets.intel.blocks.ops import BLOCK_LOAD

Role = tuple[int, bool]  # the dot's operand, and whether the tile is transposed on the way


def reload_operands(kernel: Function) -> None:
    for load in list(kernel.ops(ops.LOAD, BLOCK_LOAD)):
        uses: dict[Role | None, list[tuple[Operation, int]]] = {}
        for use in load.result.uses:
            uses.setdefault(role_of(*use), []).append(use)
        if None in uses or not (load.kind is BLOCK_LOAD or is_plain_load(load)):
            continue
        for number, (role, served) in enumerate(uses.items()):
            copy = clone_op(load, {}) if number else load
            if number:
                load.home.insert(copy, load)
            if role and load.kind is BLOCK_LOAD:
                copy.attrs["is_right"] = role[0] == 1
            for user, index in served:
                user.set_operand(index, copy.result)


def role_of(user: Operation, index: int) -> Role | None:
    is_transposed = False
    while user.kind in (ops.PERMUTE, ops.RESHAPE) and user.result.uses:
        is_transposed ^= user.kind is ops.PERMUTE
        user, index = next(iter(user.result.uses))
    return (index, is_transposed) if user.kind is ops.DOT and index < 2 else None
