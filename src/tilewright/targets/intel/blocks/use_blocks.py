"""Moves the operands and results of matrix instructions by blocks, wherever a check at run time allows it.

A loop is checked once, for all its iterations, and is versioned. The fast version also prefetches, `num_stages - 1`
iterations ahead. The other stays as it was:

    loop { %a = load %p, %mask      ->      if %usable { prefetch(0); loop { prefetch(%i + 1); %a = block_load(%i)
           dot %a, ... }                                                     dot %a, ... } }
                                            else { loop { %a = load %p, %mask; dot %a, ... } }

A load whose window jumps about, as through a page table, has a branch of its own, and so has any store or any load
outside a loop. Every sub-group loads the fragments that it multiplies, so there is no shared memory and no barrier.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilewright.analysis.aliasing import Aliases
from tilewright.analysis.index.strides import Addresses
from tilewright.analysis.index_bits import VIEWS
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import reachable
from tilewright.ir.clone import clone_blocks, clone_op
from tilewright.ir.graph import Function, Operation
from tilewright.ir.loops import Loop, Loops
from tilewright.ir.types import I32, integer_type
from tilewright.ir.values import Constant, Value, literal
from tilewright.passes.cse import cse
from tilewright.passes.dead_code import dead_code
from tilewright.targets.gpu import ops as gpu
from tilewright.targets.gpu.context import GpuContext
from tilewright.targets.gpu.layout.coalescing import pointer_and_mask
from tilewright.targets.gpu.layout.dots import instruction_for
from tilewright.targets.gpu.machine import WORD
from tilewright.targets.gpu.pipeline.lookahead import dots_fed
from tilewright.targets.gpu.pipeline.pipeliner import stages_of
from tilewright.targets.gpu.windows import Window, find_window
from tilewright.targets.gpu.wraps import reaches_only_masked_stores
from tilewright.targets.intel.blocks.forms import forms
from tilewright.targets.intel.blocks.ops import BLOCK_LOAD, BLOCK_STORE, PREFETCH, Place
from tilewright.targets.intel.blocks.surfaces import Surface, find_surface, masked
from tilewright.targets.intel.fences import passes_cache
from tilewright.targets.intel.reload_operands import role_of

_MOST_AHEAD = 8  # iterations
_TOPIC = "blocks"


class _Plan(NamedTuple):
    access: Operation
    inner: int
    surface: Surface
    may_prefetch: bool  # whether every iteration reads its tile; one that is skipped may be anywhere


def use_blocks(kernel: Function, context: GpuContext) -> None:
    pending = dict.fromkeys(_candidates(kernel, context))
    if not pending:
        return
    planner, versioned, branched = _Planner(kernel), [], []
    for loop in filter(_is_versionable, planner.loops):
        loads = (op for op in loop.ops() if op in pending and op.kind is ops.LOAD)
        if plans := [plan for load in loads if isinstance(plan := planner.plan(load, loop), _Plan)]:
            versioned.append((loop, plans))
        for plan in plans:
            del pending[plan.access]
            context.note(_TOPIC, plan.access, "loads by blocks, if a check before its loop allows")
    # Backwards: a plan may name what an earlier loop leaves, and versioning that loop replaces only the uses.
    for loop, plans in reversed(versioned):
        _version(loop, plans, min(stages_of(loop, context.runner.options.num_stages) - 1, _MOST_AHEAD))
    planner = _Planner(kernel)
    for access in pending:
        if isinstance(found := planner.plan(access, None), _Plan):
            context.note(_TOPIC, access, f"{access.kind.name}s by blocks, each time that a check allows")
            branched.append(found)
        else:
            context.note(_TOPIC, access, f"no block {access.kind.name}: {found}")
    for plan in reversed(branched):  # so that each splits off only the end of its block
        _branch(plan)
    cse(kernel)
    dead_code(kernel)


def _candidates(kernel: Function, context: GpuContext) -> Iterator[Operation]:
    """The loads that feed a matrix instruction, and the stores of what follows from its result in the same layout."""
    fed = dots_fed(kernel)
    dots = {dot for dot in kernel.ops(ops.DOT) if instruction_for(dot, context.machine)}

    def following(value: Value) -> list[Value]:
        kept = ((user, k) for user, k in value.uses if user.kind.is_elementwise or user.kind in (ops.JUMP, ops.PERMUTE))
        return [each for user, index in kept for each in user.fed_by(index)]

    totals: list[Value] = [dot.result for dot in dots]
    results = set(reachable(totals, following))
    for op in list(kernel.ops(ops.LOAD, ops.STORE)):
        is_served = op.operands[1] in results if op.kind is ops.STORE else fed.get(op.result) in dots
        if is_served and not passes_cache(op):
            yield op


class _Planner:
    def __init__(self, kernel: Function) -> None:
        self.loops, self._addresses = Loops(kernel), Addresses(kernel)

    def plan(self, access: Operation, loop: Loop | None) -> _Plan | str:
        """One that is checked before the loop, if that is given. Or else the reason why there is none."""
        (pointer, mask), is_store = pointer_and_mask(access), access.kind is ops.STORE
        tile = access.operands[1 if is_store else 2]
        axes = [axis for axis, length in enumerate(tile.type.shape) if length > 1]
        if len(axes) != 2 or tile.type.bits not in (8, 16, 8 * WORD):
            return "it is not a matrix of elements of 1, 2 or 4 bytes"
        if not (is_store or gpu.is_zero_bits(tile) or literal(mask) == 1 or _is_undefined(tile)):
            return "its `other` is not zero"
        windows = ((axis, find_window(Builder.before(access), self._addresses, pointer, mask, axis)) for axis in axes)
        inner, window = next((each for each in windows if each[1]), (0, None))
        if not window:
            return "it is not a strided window, with bounds for a mask"
        if not next(forms(tile.type, inner, is_store), None):
            return "its rows are too short"
        if window.wraps and (is_store or not self._may_cut_wraps(access, window)):
            return "its indices wrap around, and what they then read may be used"
        b = Builder.before(loop.entry_jump if loop else access)
        b.location = access.location
        if (found := find_surface(b, loop, window, tile.type, inner)) and literal(found.is_usable) != 0:
            always_runs = bool(loop and loop.latch and self.loops.dominators.dominates(access.home, loop.latch))
            return _Plan(access, inner, found, always_runs and not found.levels)
        return "its rows are not 64 bytes or more, and a multiple of 16 bytes apart"

    def _may_cut_wraps(self, load: Operation, window: Window) -> bool:
        dominators = self.loops.dominators
        return all(reaches_only_masked_stores(load.result, each, self._addresses, dominators) for each in window.wraps)


def _is_undefined(value: Value) -> bool:
    return isinstance(value, Constant) and value.value is None


def _is_versionable(loop: Loop) -> bool:
    return bool(loop.counted and loop.preheader and loop.latch) and not loop.children and len(loop.exits) == 1


def _version(loop: Loop, plans: list[_Plan], ahead: int) -> None:
    entry, header, ((_, after),) = loop.entry_jump, loop.header, loop.exits
    b, mapping = Builder.before(entry), dict[Any, Any]()
    # The loop is left from its header, so only what that defines can be used afterwards.
    defined = [*header.arguments, *(result for op in header.ops for result in op.results)]
    outside = {value: [use for use in value.uses if use[0].block not in loop] for value in defined}
    passed = [value for value in defined if outside[value]]
    # On the edge itself, since other paths may lead to the block after the loop.
    done, join = b.new_block("done"), b.new_block("versions")
    header.terminator.set_successor(1, done)
    Builder(join, location=b.location).jump(after)
    for value in passed:
        merged = join.add_argument(value.type, value.name)
        for user, index in outside[value]:
            user.set_operand(index, merged)
    Builder(done, location=b.location).jump(join, *passed)
    clone_blocks([*loop.blocks, done], b.function, mapping)
    # The version that seldom runs should not be the one to spill.
    mapping[header].terminator.attrs["no_hoist"] = True
    for dot in (op for op in loop.ops() if op.kind is ops.DOT):
        mapping[dot.result].op.attrs[gpu.IS_RARE] = True
    fast, slow = b.new_block("by_blocks"), b.new_block("by_elements")
    b.branch(functools.reduce(b.and_, (plan.surface.is_usable for plan in plans)), fast, slow, likely=True)
    Builder(slow, location=b.location).jump(mapping[header], *entry.operands)
    Builder(fast, location=b.location).jump(header, *entry.operands)
    entry.erase()
    body = header.terminator.successors[0]
    top = Builder(body, body.first, b.location)
    counter = top.cast(header.terminator.operands[0], I32)
    for plan in (each for each in plans if each.may_prefetch):
        b, place = Builder.before(fast.terminator), plan.surface.place
        for _ in range(ahead):
            _prefetch(b, plan, place)
            place = place._replace(x=b.add(place.x, place.x_step), y=b.add(place.y, place.y_step))
        if ahead > 0:
            _prefetch(top, plan, place._replace(iteration=counter))
    for plan in plans:
        b = Builder.before(plan.access)
        place = masked(b, plan.surface.place, plan.surface.levels)._replace(iteration=counter)
        plan.access.replace_with(_block_load(b, plan, place))


def _prefetch(b: Builder, plan: _Plan, place: Place) -> None:
    tile = plan.access.result.type
    rows, size = tile.size // tile.shape[plan.inner], tile.shape[plan.inner] * tile.element_bytes
    if size >= 8 * WORD and not all(literal(step) == 0 for step in (place.x_step, place.y_step)):
        b.op(PREFETCH, place, rows=rows, bytes=size, unit=tile.element_bytes)


def _block_load(b: Builder, plan: _Plan, place: Place) -> Value:
    tile = plan.access.result
    is_right = any(role and role[0] == 1 for role in itertools.starmap(role_of, tile.uses))
    return b.op(BLOCK_LOAD, place, [tile.type], inner=plan.inner, is_right=is_right).result


def _branch(plan: _Plan) -> None:
    access, b = plan.access, Builder.before(plan.access)

    def as_bits(tiles: Sequence[Value]) -> list[Value]:
        """DPAS takes integers. Intel's compiler would keep a vector of halves beside its bitcast."""
        return [b.bitcast(tile, integer_type(tile.type.bits)) for tile in tiles]

    def by_blocks() -> list[Value]:
        if access.kind is ops.LOAD:
            return as_bits([_block_load(b, plan, plan.surface.place)])
        b.op(BLOCK_STORE, (*plan.surface.place, access.operands[1]), inner=plan.inner)
        return []

    def by_elements() -> list[Value]:
        b.block.insert(copy := clone_op(access, {}), b.anchor)
        return as_bits(copy.results)

    merged = b.choose(plan.surface.is_usable, by_blocks, by_elements, likely=True)
    access.replace_with(*(b.bitcast(tile, old.type.element) for tile, old in zip(merged, access.results, strict=True)))


def sink_block_loads(kernel: Function) -> None:
    """Every sub-group holds its own copy of an operand, so it is read at the last moment. A prefetch has gone ahead."""
    aliases = Aliases(kernel)
    for load in list(kernel.ops(BLOCK_LOAD)):
        moved, op = [load], load.next
        while op:
            is_user = any(operand.op in moved for operand in op.operands)
            if is_user and op.kind in VIEWS:
                moved.append(op)
            elif is_user or op.kind.is_terminator or aliases.written_by(op) & aliases.regions(load.operands[0]):
                for each in moved:
                    each.move_before(op)
                break
            op = op.next
