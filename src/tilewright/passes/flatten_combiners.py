"""Makes a combining function one block, so that targets can apply it to whole vectors.

It has no effects, so every block may run; each merge selects by the conditions of the edges that lead to it. A function
with a loop is left as it is.

    branch %c, ^a, ^b              %z = select %c, %x, %y : f32
    ^a: return %x                  return %z
    ^b: return %y
"""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import reverse_post_order
from tilewright.ir.graph import Block, Function, Operation
from tilewright.ir.match import is_pure
from tilewright.ir.types import I1
from tilewright.ir.values import Constant, Value

_Edge = tuple[Value, Sequence[Value]]  # whether it is taken, and what it passes


def flatten_combiners(function: Function) -> None:
    if not function.result_types or len(function.blocks) == 1:
        return
    order = reverse_post_order(function)
    if not _is_pure_and_acyclic(order):
        return
    builder = Builder(function.entry)
    edges: dict[Block | None, list[_Edge]] = {function.entry: [(Constant(I1, 1), function.parameters)]}
    for block in order:
        *body, end = block.ops
        end.detach()
        builder.location = end.location
        reached, values = _merge(builder, edges[block])
        for argument, value in zip(block.arguments, values, strict=True):
            argument.replace_all_uses_with(value)
        for op in body:
            op.detach()
            function.entry.insert(op)
        passed = end.operands if end.kind in (ops.JUMP, ops.RETURN) else ()
        targets: Sequence[Block | None] = end.successors or [None]
        for target, condition in zip(targets, _edge_conditions(builder, end), strict=True):
            edges.setdefault(target, []).append((builder.and_(reached, condition), passed))
        end.erase()
    builder.return_(*_merge(builder, edges[None])[1])
    function.remove_blocks(function.blocks[1:])


def _is_pure_and_acyclic(order: list[Block]) -> bool:
    number = {block: index for index, block in enumerate(order)}
    return all(
        all(map(is_pure, block.ops[:-1]))
        and block.terminator.kind in (ops.JUMP, ops.BRANCH, ops.SWITCH, ops.RETURN)
        and all(number[target] > number[block] for target in block.successors)
        for block in order
    )


def _edge_conditions(builder: Builder, end: Operation) -> list[Value]:
    if end.kind is ops.BRANCH:
        return [end.all_operands[0], builder.not_(end.all_operands[0])]
    cases = [builder.eq(end.all_operands[0], case) for case in end.attrs.get("cases", ())]
    default: Value = Constant(I1, 1)
    for case in cases:
        default = builder.and_(default, builder.not_(case))
    return [*cases, default]


def _merge(builder: Builder, edges: list[_Edge]) -> _Edge:
    *others, (reached, values) = edges
    for taken, passed in others:
        reached = builder.or_(reached, taken)
        values = [builder.select(taken, new, old) for new, old in zip(passed, values, strict=True)]
    return reached, values
