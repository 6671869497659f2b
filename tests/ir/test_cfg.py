"""Orders, walks, dominators and loops."""

import random

import pytest

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import post_order, reverse_post_order, walk_ops, walk_values
from tilewright.ir.dominators import Dominators
from tilewright.ir.graph import Function
from tilewright.ir.loops import Loops
from tilewright.ir.parser import parse_module
from tilewright.ir.types import I1

NESTED = """
func @f(%c: i1, %x: i32) {
  jump ^outer(%x)
^done:
  %last = neg %i : i32
  return
^latch:
  jump ^outer(%j)
^inner:
  %j = add %i, %i : i32
  branch %c, ^inner, ^latch
^lost:
  jump ^done
^body:
  jump ^inner
^outer(%i: i32):
  branch %c, ^body, ^done
}
"""


def names(things):
    return [thing.name for thing in things]


def test_orders_follow_the_edges_and_leave_out_what_is_unreachable():
    function = parse_module(NESTED).kernel
    assert names(reverse_post_order(function)) == ["entry", "outer", "body", "inner", "latch", "done"]
    assert post_order(function) == reverse_post_order(function)[::-1]


def test_walks_give_each_once_and_definitions_first():
    function = parse_module(NESTED).kernel
    assert names(walk_values(function)) == ["c", "x", "i", "j", "last"]
    assert [op.kind for op in walk_ops(function, ops.ADD, ops.NEG)] == [ops.ADD, ops.NEG]


def test_loops_nest():
    outer, inner = Loops(parse_module(NESTED).kernel)
    assert names(outer.blocks) == ["outer", "body", "inner", "latch"] and names(inner.blocks) == ["inner"]
    assert inner.parent is outer and (outer.depth, inner.depth) == (1, 2)
    assert names([outer.preheader, outer.latch, inner.preheader]) == ["entry", "latch", "body"]
    assert [names(edge) for edge in outer.exits] == [["outer", "done"]]


def test_nothing_recurses():
    builder = Builder(Function("long").entry)
    for _ in range(5000):
        block = builder.new_block("next")
        builder.jump(block)
        builder.move_to(block)
    builder.return_()
    assert len(post_order(builder.function)) == 5001
    assert Dominators(builder.function).dominates(builder.function.blocks[1], block)


@pytest.mark.parametrize("seed", range(20))
def test_dominators_agree_with_the_definition_on_any_graph(seed):
    choose, function = random.Random(seed).choice, Function("f", [I1])
    targets = [function.add_block() for _ in range(10)]
    for block in function.blocks:
        Builder(block).branch(function.parameters[0], choose(targets), choose(targets))

    def reached_without(avoided):
        reached = [function.entry] * (avoided is not function.entry)
        for block in reached:
            reached += {target for target in block.successors if target is not avoided and target not in reached}
        return reached

    dominators = Dominators(function)
    for above in function.blocks:
        for below in reached_without(None):
            assert dominators.dominates(above, below) == (below not in reached_without(above))
