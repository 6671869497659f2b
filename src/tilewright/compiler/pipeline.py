"""The passes that every target starts with, in one table."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.errors import InternalError
from tilewright.ir.graph import Module
from tilewright.passes.branches_to_selects import branches_to_selects
from tilewright.passes.carry_offsets import carry_offsets
from tilewright.passes.chain_ifs import chain_ifs
from tilewright.passes.cse import cse
from tilewright.passes.dead_code import dead_code, remove_unused_functions
from tilewright.passes.drop_breakpoints import drop_breakpoints
from tilewright.passes.flatten_combiners import flatten_combiners
from tilewright.passes.form_switches import form_switches
from tilewright.passes.guards_to_masks import guards_to_masks
from tilewright.passes.hoist_invariants import hoist_invariants
from tilewright.passes.remove_loops import remove_loops
from tilewright.passes.runner import Pass, Runner
from tilewright.passes.simplify import simplify
from tilewright.passes.simplify_cfg import simplify_cfg
from tilewright.passes.use_ranges import use_ranges

PASSES: tuple[Pass, ...] = (
    drop_breakpoints,
    simplify,
    simplify_cfg,
    cse,
    carry_offsets,
    dead_code,
    remove_loops,
    flatten_combiners,
    chain_ifs,
    simplify_cfg,
    form_switches,
    guards_to_masks,
    branches_to_selects,
    simplify_cfg,
    use_ranges,
    simplify,
    simplify_cfg,
    hoist_invariants,
    cse,
    dead_code,
)

# (earlier, later, why): `later` must run at some point after the first `earlier`.
ORDERING: tuple[tuple[Pass, Pass, str], ...] = (
    (simplify, simplify_cfg, "folding decides branches"),
    (simplify, carry_offsets, "uniform amounts must have become splats"),
    (cse, carry_offsets, "equal bases must be one value"),
    (carry_offsets, branches_to_selects, "a select between two tiles would hide their common base"),
    (carry_offsets, dead_code, "the old advances are left behind"),
    (dead_code, branches_to_selects, "dead operations would count against an arm"),
    (chain_ifs, simplify_cfg, "empty blocks are left between the tests"),
    (chain_ifs, form_switches, "it only prepares a chain"),
    (cse, form_switches, "every comparison must be of one value"),
    (form_switches, branches_to_selects, "the last cases of a chain would become selects"),
    (form_switches, simplify_cfg, "a repeated case becomes unreachable"),
    (guards_to_masks, simplify_cfg, "the run must become one block"),
    (branches_to_selects, simplify_cfg, "joins are left with one predecessor"),
    (branches_to_selects, simplify, "selects of booleans become `and` and `or`"),
    (dead_code, remove_loops, "dead operations would keep a loop busy"),
    (remove_loops, simplify_cfg, "an idle loop is only cut off"),
    (carry_offsets, use_ranges, "a scalar offset with a fixed step has a range"),
    (use_ranges, simplify, "decided masks fold into their loads and stores"),
    (use_ranges, simplify_cfg, "ranges decide branches"),
    (simplify_cfg, hoist_invariants, "every loop needs a preheader"),
    (hoist_invariants, cse, "copies from different loops meet in one block"),
)


def optimize(module: Module, runner: Runner) -> None:
    """Optimise tile IR in place."""
    runner.run(module, PASSES)
    runner.step("remove_unused_functions", module, lambda: remove_unused_functions(module))


def check_ordering(passes: Sequence[Pass]) -> None:
    for earlier, later, why in ORDERING:
        if earlier in passes and later in passes and later not in passes[passes.index(earlier) :]:
            raise InternalError(f"the pass {later.__name__} must run after {earlier.__name__}: {why}")


check_ordering(PASSES)
