"""Places tiles in the thread's scratch memory, by liveness.

A loop-carried tile shares its place with the values that replace it wherever their lives don't overlap, so that
`acc += x` and `acc = dot(a, b, acc)` update in place, and a tile that a branch leaves alone stays where it is.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tilewright.ir import ops
from tilewright.ir.graph import Block, Function
from tilewright.ir.loops import Loops
from tilewright.ir.match import made_by
from tilewright.ir.values import Value
from tilewright.targets.cpu.abi import SCRATCH_ALIGNMENT
from tilewright.targets.cpu.ops import PACK
from tilewright.targets.cpu.steps import Plan, Single, Step

# Keeps tiles and panels of power-of-two sizes from starting in one cache set.
_GAP = 64
_MOST_SMALL_PLACES = 64


class Placement(NamedTuple):
    offsets: dict[Value, int]
    size: int


def panel_width(packed: Value) -> int:
    assert packed.op is not None
    return int(packed.op.attrs["width"])


def panel_size(packed: Value) -> int:
    """The elements from one panel to the next."""
    return packed.type.shape[-2] * panel_width(packed) + _GAP // packed.type.element_bytes


def panel_count(packed: Value) -> int:
    """In one matrix of the batch."""
    return -(-packed.type.shape[-1] // panel_width(packed))


def bytes_of(tile: Value) -> int:
    type = tile.type
    count = math.prod(type.shape[:-2]) * panel_count(tile) * panel_size(tile) if made_by(tile, PACK) else type.size
    size = count * type.element_bytes + _GAP
    return size + -size % SCRATCH_ALIGNMENT


def place_tiles(function: Function, plan: Plan) -> Placement:
    conflicts = _conflicts(plan)
    affinities = _affinities(function, plan)
    defined = [
        v for b, steps in plan.steps.items() for v in (*_tile_arguments(b), *(w for s in steps for w in s.writes))
    ]
    groups = {value: [value] for value in defined}
    for (first, second), _ in affinities.most_common():
        left, right = groups[first], groups[second]
        if left is not right and all(conflicts[value].isdisjoint(right) for value in left):
            left += right
            groups.update(dict.fromkeys(right, left))

    # Tiles that could have shared a place but don't must not overlap in part.
    for first, second in affinities:
        conflicts[first].add(second)
        conflicts[second].add(first)

    spans: dict[Value, tuple[int, int]] = {}
    for value, group in groups.items():
        if value not in spans:
            size, start = max(map(bytes_of, group)), 0
            for low, high in sorted(
                {spans[other] for member in group for other in conflicts[member] if other in spans}
            ):
                if start + size > low:
                    start = max(start, high)
            spans.update(dict.fromkeys(group, (start, start + size)))
    return Placement(
        {value: start for value, (start, _) in spans.items()}, max((e for _, e in spans.values()), default=0)
    )


def small_places(placement: Placement, most_bytes: int) -> dict[int, int]:
    """The sizes of the first few places that hold only small tiles, by offset."""
    sizes: dict[int, int] = {}
    for tile, offset in placement.offsets.items():
        sizes[offset] = max(sizes.get(offset, 0), bytes_of(tile))
    return dict([(offset, size) for offset, size in sizes.items() if size <= most_bytes + _GAP][:_MOST_SMALL_PLACES])


def _tile_arguments(block: Block) -> list[Value]:
    return [argument for argument in block.arguments if argument.type.shape]


def _live_out(plan: Plan) -> dict[Block, set[Value]]:
    live_in: dict[Block, set[Value]] = {block: set() for block in plan.steps}
    live_out = dict(live_in)
    changed = True
    while changed:
        changed = False
        for block, steps in reversed(plan.steps.items()):
            live_out[block] = set().union(*(live_in[successor] for successor in block.successors))
            live = set(live_out[block])
            for step in reversed(steps):
                live.difference_update(step.writes)
                live.update(step.reads)
            live.difference_update(block.arguments)
            changed |= live != live_in[block]
            live_in[block] = live
    return live_out


def _may_overwrite(step: Step, written: Value, read: Value) -> bool:
    return step.writes[written] and step.reads[read] and written.type.element_bytes == read.type.element_bytes


def _conflicts(plan: Plan) -> dict[Value, set[Value]]:
    """For each tile, those that it may not overlap."""
    conflicts: dict[Value, set[Value]] = defaultdict(set)

    def separate(value: Value, others: Iterable[Value]) -> None:
        for other in others:
            if other is not value:
                conflicts[value].add(other)
                conflicts[other].add(value)

    for block, live in _live_out(plan).items():
        for step in reversed(plan.steps[block]):
            for written in step.writes:
                separate(
                    written, [*live, *step.writes, *(r for r in step.reads if not _may_overwrite(step, written, r))]
                )
            live = (live - step.writes.keys()) | step.reads.keys()
        for argument in _tile_arguments(block):
            separate(argument, [*live, *_tile_arguments(block)])
    return conflicts


def _affinities(function: Function, plan: Plan) -> Counter[tuple[Value, Value]]:
    """How much it is worth for two tiles to share a place: a copy saved, or else only a smaller footprint."""
    loops = Loops(function)
    weights: Counter[tuple[Value, Value]] = Counter()
    for block, steps in plan.steps.items():
        for step in steps:
            if isinstance(step, Single) and step.op.kind is ops.JUMP:
                for pair in zip(step.op.operands, step.op.successors[0].arguments, strict=True):
                    if pair[0].type.shape:
                        weights[pair] += 16 ** (1 + loops.depth(block))
            weights.update((w, r) for w in step.writes for r in step.reads if _may_overwrite(step, w, r))
    return weights
