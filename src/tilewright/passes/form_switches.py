"""Turns a chain of comparisons of one integer into one multi-way branch, where every case costs the same.

What else the chain's blocks compute is cheap and free of effects, so it can run before the branch.

    %a = eq %op, i32 0 : i1; branch %a, ^add, ^rest          switch %op, ^add, ^sub, ..., ^other {cases = (0, 1, ...)}
    ^rest: %b = eq %op, i32 1 : i1; branch %b, ^sub, ...
"""

from __future__ import annotations

from tilewright.analysis.dispatch import FEWEST_CASES, Dispatch, dispatch_from
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import reverse_post_order
from tilewright.ir.edit import erase_unused
from tilewright.ir.graph import Block, Function


def form_switches(function: Function) -> None:
    absorbed: dict[Block, None] = {}
    for block in reverse_post_order(function):
        chain = None if block in absorbed else dispatch_from(block)
        if chain and len(chain.links) > 1 and len(chain.cases) >= FEWEST_CASES:
            _merge(chain)
            absorbed.update(dict.fromkeys(chain.links[1:]))
    function.remove_blocks(absorbed)


def _merge(chain: Dispatch) -> None:
    ends = [link.terminator for link in chain.links]
    conditions = [end.all_operands[0] for end in ends]
    for link in chain.links[1:]:
        for op in link.ops[:-1]:
            op.move_before(ends[0])
    successors = [*chain.cases.values(), chain.default]
    Builder.before(ends[0]).op(ops.SWITCH, [chain.selector], successors=successors, cases=tuple(chain.cases))
    for end in ends:
        end.erase()
    erase_unused(conditions)
