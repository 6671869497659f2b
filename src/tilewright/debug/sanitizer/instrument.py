"""Puts the sanitizer's checks into a kernel.

A tile whose extremes lie within its argument passes at the cost of a few scalar operations. Any other is checked
element by element.

    %x = load %p, %mask    becomes    if not (extremes of %p are in bounds): if any(%mask & outside(%p)): report; return
                                      %x = load %p, %mask
"""

from __future__ import annotations

from collections.abc import Callable

from tilewright.analysis.index.origins import UNKNOWN
from tilewright.debug.sanitizer.bounds import check_elements, is_surely_inside
from tilewright.debug.sanitizer.divisions import check_division, mark_divisions
from tilewright.debug.sanitizer.faults import PENDING_CHECK, Check, Faults
from tilewright.debug.sanitizer.ordered_races import OrderedRaces
from tilewright.debug.sanitizer.ordering import Ordering, spinning_polls
from tilewright.debug.sanitizer.races import Races
from tilewright.debug.sanitizer.shadows import Shadows
from tilewright.debug.sanitizer.tags import Tags, may_race
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import reachable, walk_ops
from tilewright.ir.edit import cut_long_blocks
from tilewright.ir.graph import Block, Module, Operation
from tilewright.ir.match import MASK_POSITIONS, is_plain_load, is_pure, mask_of
from tilewright.ir.types import I1
from tilewright.ir.values import Constant, Value
from tilewright.passes.cse import cse
from tilewright.passes.dead_code import dead_code
from tilewright.passes.hoist_invariants import hoist_invariants
from tilewright.passes.inline_ptx import translate_inline_ptx
from tilewright.passes.runner import Runner
from tilewright.passes.simplify_cfg import simplify_cfg

_LONGEST_BLOCK = 512  # each check splits its block, which moves all the operations after it


def sanitize(module: Module, runner: Runner, optimize: Callable[[], object] | None, finds_races: bool) -> list[Check]:
    """Some checks must go in before the common passes and some after, so this calls `optimize` in between.

    With no `optimize` the checks take no shortcuts either: every element is checked, just before its access.
    """
    runner.step("mark_divisions", module, lambda: mark_divisions(module.kernel))
    if optimize:
        optimize()
    if finds_races:  # the host runs no PTX, and a poll may be written in it
        runner.step("translate_inline_ptx", module, lambda: translate_inline_ptx(module.kernel))
    checker = _Checker(module, is_host=finds_races, skips_inputs=bool(optimize) and runner.allows("skip_input_races"))
    if optimize:
        runner.step("bound_tiles", module, checker.bound_tiles)
    runner.step("add_checks", module, lambda: checker.add_checks(finds_races, is_quick=bool(optimize)))
    return checker.faults.checks


class _Checker:
    def __init__(self, module: Module, is_host: bool, skips_inputs: bool) -> None:
        self._kernel = kernel = module.kernel
        self._skips_inputs = skips_inputs
        self._divisions = list(walk_ops(kernel, PENDING_CHECK))
        # Where each access will be checked. The operand says whether it is sure to be in bounds.
        self._places: dict[Operation, Operation] = {}
        self.faults = Faults(module, is_host)

    def bound_tiles(self) -> None:
        """Comes first, so that the work on extremes can be shared and taken out of loops."""
        accesses, shadows = self._accesses()
        for access in accesses:
            if access.operands[0].type.shape:
                b = Builder.before(access)
                is_inside = is_surely_inside(b, access.operands[0], mask_of(access), shadows, self.faults)
                self._places[access] = b.op(PENDING_CHECK, (is_inside,))
        hoist_invariants(self._kernel)
        cse(self._kernel)
        own = set(self._places.values())
        for block in self._kernel.blocks:
            self._check_early(block, own)

    def _check_early(self, block: Block, own: set[Operation]) -> None:
        """Moves checks up past loads, in their order. A branch between two accesses keeps a target from fusing them."""
        front: Operation | None = None  # the first of the loads that a check may pass
        behind: dict[Operation, int] = {}  # the operations from there on, with their positions
        for position, op in enumerate([op for op in block.ops if not self.faults.reads_table(op)]):
            if op.kind in MASK_POSITIONS and front:
                needed = _needed_for([op.operands[0], mask_of(op), *self._place(op).operands], behind)
                if all(map(is_pure, needed)):
                    for each in (*needed, self._place(op)):
                        each.move_before(front)
                        behind.pop(each, None)
                else:
                    front = None
            if not (is_pure(op) or is_plain_load(op) or op in own):
                front = None
            elif front:
                behind[op] = position
            elif op.kind is ops.LOAD:
                front, behind = op, {op: position}

    def add_checks(self, finds_races: bool, is_quick: bool) -> None:
        kernel, faults = self._kernel, self.faults
        cut_long_blocks(kernel, _LONGEST_BLOCK)
        accesses, shadows = self._accesses()
        polls = spinning_polls(kernel)
        races = self._races(accesses, shadows, is_quick) if finds_races else None
        for pending in self._divisions:
            check_division(pending, faults)
        for access in accesses:
            self._check_bounds(access, shadows)
            if races:
                races.check(Builder.before(self._place(access)), access)
        for poll in polls:  # a program that failed will never release its lock
            faults.stop_if_another_failed(Builder.before(poll))
        for pending in kernel.ops(PENDING_CHECK):
            pending.erase()
        simplify_cfg(kernel)
        dead_code(kernel)

    def _races(self, accesses: list[Operation], shadows: Shadows, is_quick: bool) -> Races | OrderedRaces:
        ordering = Ordering(self._kernel, accesses)
        tracked = may_race(
            self._kernel, [op for op in accesses if op not in ordering.watchers], shadows, self._skips_inputs
        )
        tags = Tags(self._kernel, tracked, ordering, shadows, self.faults)
        if ordering.guarded.isdisjoint(tags.sites):
            return Races(self._kernel, tags, self.faults, is_quick)
        return OrderedRaces(tags, ordering, shadows, self.faults)

    def _check_bounds(self, access: Operation, shadows: Shadows) -> None:
        if shadows.origins(access.operands[0]) != {UNKNOWN}:
            place = self._place(access)
            b = Builder.before(place)
            b.choose(
                place.operands[0],
                lambda: (),
                lambda: check_elements(b, access, mask_of(access), shadows, self.faults),
                likely=True,
            )

    def _place(self, access: Operation) -> Operation:
        if access not in self._places:
            self._places[access] = Builder.before(access).op(PENDING_CHECK, (Constant(I1, 0),))
        return self._places[access]

    def _accesses(self) -> tuple[list[Operation], Shadows]:
        """The kernel's own accesses, and new shadows for them: any pass may have replaced the old ones."""
        accesses = [op for op in walk_ops(self._kernel, *MASK_POSITIONS) if not self.faults.reads_table(op)]
        return accesses, Shadows(self._kernel, [access.operands[0] for access in accesses])


def _needed_for(values: list[Value], among: dict[Operation, int]) -> list[Operation]:
    """Those of the operations that the values are computed from, in their order."""
    sources = reachable(values, lambda value: value.definition.operands if value.op in among else ())
    return sorted({value.definition for value in sources if value.op in among}, key=among.__getitem__)
