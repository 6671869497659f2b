"""Carries a scalar in place of a tile of pointers or integers that only ever advances by uniform amounts.

Such a tile is always a fixed base plus the sum of those amounts, which shows address analysis its strides. Offsets of
pointers are summed in 64 bits, as `addptr` does; those of integers wrap in the tile's own type.

    ^head(%p: ptr<f32>[64]):                 ^head(%offset: i64):
    %q = addptr %p, i32[64] 64 ...           %p = addptr %base, (splat %offset) ...
    jump ^head(%q)                           jump ^head(add %offset, i64 64)
"""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import reverse_post_order
from tilewright.ir.graph import Block, Function, Operation
from tilewright.ir.match import is_uniform, scalar_of
from tilewright.ir.types import I64, TileType, Type
from tilewright.ir.values import Argument, Constant, Value, identity


def carry_offsets(function: Function) -> None:
    if not any(_is_candidate(argument.type) for block in function.blocks for argument in block.arguments):
        return
    order = reverse_post_order(function)
    bases = _find_bases(order)
    carried = [argument for block in order for argument in block.arguments if argument in bases]
    offsets = _build_offsets(order, carried, bases)
    for argument in carried:
        index = argument.index
        for jump in argument.block.incoming:
            passed = offsets.get(jump.all_operands[index], Constant(offsets[argument].type, 0))
            jump.set_operands([*jump.operands, passed])
    for argument in carried:
        builder = Builder.before(argument.block.first or argument.block.terminator)
        base = bases[argument]
        operands = base, builder.splat(offsets[argument], base.type)
        tile = builder.op(ops.ADDPTR if base.type.is_pointer else ops.ADD, operands, (base.type,)).result
        tile.name = argument.name
        argument.replace_all_uses_with(tile)
    replaced = set(carried)
    for block in order:
        block.remove_arguments(replaced)


def _is_candidate(type: Type) -> bool:
    return isinstance(type, TileType) and (type.is_pointer or (type.is_integer and type.bits > 1))


def _advance(op: Operation) -> tuple[Value, Value] | None:
    """The tile that the operation advances, and the uniform amount."""
    if op.kind not in (ops.ADDPTR, ops.ADD, ops.SUB, ops.HINT) or not _is_candidate(op.result.type):
        return None
    first, second = op.all_operands[0], op.operands[-1]
    if op.kind is ops.HINT:
        # A hint on any other tile stays part of the base, where it is still of use.
        return (first, Constant(first.type.with_element(I64), 0)) if isinstance(first, Argument) else None
    if is_uniform(second):
        return first, second
    return (second, first) if op.kind is ops.ADD and is_uniform(first) else None


def _find_bases(order: list[Block]) -> dict[Value, Value]:
    """Hopes that each argument has the base that reaches it first. Those proved wrong become bases themselves."""
    advances = {block: [(op.result, step[0]) for op in block.ops if (step := _advance(op))] for block in order}
    own_bases: set[Value] = set(order[0].arguments)
    while True:
        bases: dict[Value, Value] = {}
        done: set[Block | None] = set()
        hopes: list[tuple[Value, list[Value]]] = []
        for block in order:
            for index, argument in enumerate(block.arguments):
                if _is_candidate(argument.type) and argument not in own_bases:
                    earlier = [jump.all_operands[index] for jump in block.incoming if jump.block in done]
                    if _share_base(earlier, bases):
                        bases[argument] = bases.get(earlier[0], earlier[0])
                        hopes.append((argument, argument.passed))
            for result, source in advances[block]:
                bases[result] = bases.get(source, source)
            done.add(block)
        wrong = [argument for argument, passed in hopes if not _share_base(passed, bases)]
        if not wrong:
            return bases
        own_bases.update(wrong)


def _share_base(values: list[Value], bases: dict[Value, Value]) -> bool:
    return len({identity(bases.get(value, value)) for value in values}) == 1


def _build_offsets(order: list[Block], carried: list[Argument], bases: dict[Value, Value]) -> dict[Value, Value]:
    """The scalar distance from its base of each carried tile, and of each tile that shares a base with one."""
    offsets: dict[Value, Value] = {}
    for argument in carried:
        type = I64 if argument.type.is_pointer else argument.type.element
        offsets[argument] = argument.block.add_argument(type, f"{argument.name or 'tile'}_offset")
    wanted = {identity(bases[argument]) for argument in carried}
    for op in (op for block in order for op in block.ops):
        if (step := _advance(op)) and identity(bases[op.result]) in wanted:
            source, amount = step
            builder = Builder.before(op)
            scalar = builder.cast(scalar_of(amount), I64 if source.type.is_pointer else source.type.element)
            offsets[op.result] = builder.binary(
                ops.SUB if op.kind is ops.SUB else ops.ADD, offsets.get(source, 0), scalar
            )
    return offsets
