"""Turns a run of `if`s that compare one integer with different constants into an `elif` chain, for `form_switches`.

Once one of them has been taken, the rest cannot be, so its end may skip them. `static_range` makes such runs.

    if op == 0: a = f(a)           if op == 0: a = f(a)
    if op == 1: b = g(a)           elif op == 1: b = g(a)
"""

from __future__ import annotations

from typing import NamedTuple

from tilewright.analysis.dispatch import FEWEST_CASES, is_trivial, test_at
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.dominators import Dominators
from tilewright.ir.edit import redirect
from tilewright.ir.graph import Block, Function, Operation
from tilewright.ir.values import Value


class _If(NamedTuple):
    test: Block
    case: Block
    skip: Operation  # the edge to the join when the test fails: the branch itself, or an empty block's jump
    join: Block

    @property
    def skipped(self) -> list[Value]:
        return self.skip.operands if self.skip.kind is ops.JUMP else []


def chain_ifs(function: Function) -> None:
    changed = len(function.blocks) > 2 * FEWEST_CASES
    while changed:
        dominators = Dominators(function)
        runs = (_run_from(block, dominators) for block in dominators.order)
        changed = any(len(run) >= FEWEST_CASES and _chain(run, dominators) for run in runs)


def _run_from(block: Block, dominators: Dominators) -> list[_If]:
    """Each join is the next test."""
    run: list[_If] = []
    first, taken = test_at(block), set[int]()
    while first and (test := test_at(block)) and test.selector is first.selector and taken.isdisjoint(test.cases):
        if block.terminator.kind is not ops.BRANCH or (run and not all(map(is_trivial, block.ops[:-1]))):
            break
        case, skip, join = next(iter(test.cases.values())), block.terminator, test.default
        if len(join.incoming) == 1 and join.first is join.last and join.terminator.kind is ops.JUMP:
            skip, join = join.terminator, join.successors[0]
        others = [edge.block for edge in join.incoming if edge is not skip]
        if len(case.incoming) > 1 or not others or not all(o and dominators.dominates(case, o) for o in others):
            break
        run.append(_If(block, case, skip, join))
        taken.update(test.cases)
        block = join
    return run


def _chain(run: list[_If], dominators: Dominators) -> bool:
    """The joins lose their arguments to one new block, which comes before the last of them."""
    state = [argument for each in run for argument in each.join.arguments]
    last, skips = run[-1].join, {each.skip for each in run}
    in_cases, after = [], []
    for argument in state:
        for user, index in argument.uses:
            assert user.block is not None
            if dominators.dominates(last, user.block):
                after.append((user, index))
            elif any(dominators.dominates(each.case, user.block) for each in run):
                in_cases.append((user, index))
            elif user not in skips:
                return False

    def skip_through(ifs: list[_If], values: dict[Value, Value]) -> dict[Value, Value]:
        for each in ifs:
            values |= zip(each.join.arguments, [values.get(value, value) for value in each.skipped], strict=True)
        return values

    for op in (op for each in run[1:] for op in each.test.ops[:-1]):
        op.move_before(run[0].test.terminator)
    untouched = skip_through(run, {})
    for user, index in in_cases:
        user.set_operand(index, untouched[user.all_operands[index]])
    builder = Builder(last, location=last.terminator.location)
    joined = builder.new_block("joined")
    needed = dict.fromkeys(user.all_operands[index] for user, index in after)
    merged = {argument: joined.add_argument(argument.type, argument.name) for argument in needed}

    def way_out(values: dict[Value, Value]) -> Block:
        builder.move_to(builder.new_block("leave"))
        builder.jump(joined, *(values[argument] for argument in merged))
        return builder.block

    ways = {run[-1].skip: (last, way_out(untouched))}
    for number, each in enumerate(run):
        for edge in each.join.incoming:
            if edge is not each.skip:
                passed = dict(zip(each.join.arguments, edge.operands, strict=False))
                ways[edge] = each.join, way_out(skip_through(run[number + 1 :], untouched | passed))
    for user, index in after:
        user.set_operand(index, merged[user.all_operands[index]])
    for each in run:
        each.join.remove_arguments(set(each.join.arguments))
    for edge, (join, way) in ways.items():
        redirect(edge, join, way)
    Builder(joined, location=builder.location).jump(last)
    return True
