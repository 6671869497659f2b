"""Puts the sanitizer's checks into a kernel.

A tile whose extremes lie within its argument passes at the cost of a few scalar operations. Any other is checked
element by element.

    %x = load %p, %mask    becomes    if not (extremes of %p are in bounds): if any(%mask & outside(%p)): report; return
                                      %x = load %p, %mask
"""

from __future__ import annotations

from collections.abc import Callable

from tilewright.debug.sanitizer import table
from tilewright.debug.sanitizer.divisions import mark_divisions
from tilewright.debug.sanitizer.extremes import Extremes
from tilewright.debug.sanitizer.faults import MASK_POSITIONS, PENDING_CHECK, Check, Faults
from tilewright.debug.sanitizer.races import check_races, is_poll, unsynchronized_stores
from tilewright.debug.sanitizer.shadows import Shadows
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import walk_ops
from tilewright.ir.graph import Module, Operation
from tilewright.ir.loops import Loops
from tilewright.ir.match import scalar_of
from tilewright.ir.types import F64, I1, I32, I64
from tilewright.ir.values import Constant, Value
from tilewright.passes.cse import cse
from tilewright.passes.dead_code import dead_code
from tilewright.passes.hoist_invariants import hoist_invariants
from tilewright.passes.runner import Runner
from tilewright.passes.simplify_cfg import simplify_cfg


def sanitize(module: Module, runner: Runner, optimize: Callable[[], object], finds_races: bool) -> list[Check]:
    """Some checks must go in before the common passes and some after, so this calls `optimize` in between."""
    runner.step("mark_divisions", module, lambda: mark_divisions(module.kernel))
    optimize()
    checker = _Checker(module)
    runner.step("bound_tiles", module, checker.bound_tiles)
    runner.step("add_checks", module, lambda: checker.add_checks(finds_races))
    return checker.faults.checks


class _Checker:
    def __init__(self, module: Module) -> None:
        self._kernel = kernel = module.kernel
        self._accesses = list(walk_ops(kernel, *MASK_POSITIONS))
        self._divisions = list(walk_ops(kernel, PENDING_CHECK))
        self._shortcuts: dict[Operation, Operation] = {}  # each holds whether the access is sure to be good
        self._shadows = self._new_shadows()
        self.faults = Faults(module)

    def bound_tiles(self) -> None:
        """Comes first, so that the work on extremes can be shared and taken out of loops."""
        for access in self._accesses:
            pointer, origin = access.operands[0], self._shadows.only_origin(access.operands[0])
            if pointer.type.shape and origin not in (None, table.UNKNOWN):
                b = Builder.before(access)
                extremes = Extremes(b, self._shadows, self.faults, _mask_of(access))
                low, high = extremes.of(pointer)
                start, last = (b.cast(end, F64) for end in self._bounds(b, pointer, Constant(I32, origin)))
                extremes.conditions += b.ge(low, start), b.le(high, last)
                self._shortcuts[access] = b.op(PENDING_CHECK, (extremes.all_hold(),))
        hoist_invariants(self._kernel)
        cse(self._kernel)
        self._accesses = [access for access in self._accesses if access.block]
        self._shadows = self._new_shadows()  # `cse` has replaced some of the old ones

    def _new_shadows(self) -> Shadows:
        return Shadows(self._kernel, [access.operands[0] for access in self._accesses])

    def add_checks(self, finds_races: bool) -> None:
        kernel, faults, loops = self._kernel, self.faults, Loops(self._kernel)
        waits = [op for op in self._accesses if is_poll(op) and _may_spin(op, loops)]
        stores = unsynchronized_stores(kernel)
        for pending in self._divisions:
            faults.stop_if(Builder.before(pending), pending.operands[0], "division", pending)
        for access in self._accesses:
            if self._shadows.only_origin(access.operands[0]) != table.UNKNOWN:
                self._check_access(access)
        for wait in waits:  # a program that failed will never release its lock
            faults.stop_if_another_failed(Builder.before(wait))
        if finds_races:
            check_races(kernel, stores, self._shadows, faults)
        for pending in kernel.ops(PENDING_CHECK):
            pending.erase()
        simplify_cfg(kernel)
        dead_code(kernel)

    def _check_access(self, access: Operation) -> None:
        b, pointer, mask = Builder.before(access), access.operands[0], _mask_of(access)

        def check_each_element() -> None:
            exact, actual = self._shadows.exact(b, pointer), b.cast(pointer, I64)
            origin = self._shadows.origin(b, pointer)
            start, last = self._bounds(b, pointer, origin)
            is_known = b.ne(origin, table.UNKNOWN)
            is_bad = b.or_(b.ne(exact, actual), b.or_(b.lt(exact, start), b.gt(exact, last)))
            origin = scalar_of(origin) if isinstance(origin, Constant) else origin
            size = Constant(I64, pointer.type.pointee.element_bytes)
            self.faults.stop_if(
                b, b.and_(mask, b.and_(is_known, is_bad)), "address", access, exact, origin, actual, size
            )

        is_good = self._shortcuts[access].operands[0] if access in self._shortcuts else Constant(I1, 0)
        b.choose(is_good, lambda: (), check_each_element, likely=True)

    def _bounds(self, b: Builder, pointer: Value, origin: Value) -> tuple[Value, Value]:
        """The first and the last address at which an element may lie, in the shape of `origin`."""
        if isinstance(origin, Constant):
            ends = (self.faults.read(table.slot(origin.value, field)) for field in (table.START, table.END))
            start, end = (b.splat(end, origin.type) for end in ends)
        else:
            entry = b.addptr(b.splat(self.faults.table, origin.type), b.mul(origin, table.ENTRY_SLOTS))
            start, end = (b.load(b.addptr(entry, table.slot(0, field))) for field in (table.START, table.END))
        return start, b.sub(end, pointer.type.pointee.element_bytes)


def _mask_of(access: Operation) -> Value:
    return access.operands[MASK_POSITIONS[access.kind]]


def _may_spin(op: Operation, loops: Loops) -> bool:
    loop = op.block and loops.innermost(op.block)
    return bool(loop and not loop.counted)
