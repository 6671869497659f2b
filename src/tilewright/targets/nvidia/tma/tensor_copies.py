"""Gives TMA the loads that feed the tensor cores in a loop, and the stores of their results.

Loads that the same dot uses first share a channel. Loops that follow one another share channels of the same shape, so
the producer fills them straight across the gap.

    loop { %a = load %p; %b = load %q      ->      loop { fetch %channel, %ring_a, box(%p), %ring_b, box(%q)
           dot %a, %b ... }                               %slot = acquire %channel
                                                          dot (shared_load %ring_a, %slot), ... }
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tilewright.analysis.aliasing import Aliases
from tilewright.analysis.index.alignment import Alignment
from tilewright.analysis.index_bits import axis_bits
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Operation
from tilewright.ir.kinds import Effect, record
from tilewright.ir.loops import Loops
from tilewright.ir.types import I32
from tilewright.ir.values import Constant, Value
from tilewright.targets.gpu import ops as gpu
from tilewright.targets.gpu.context import GpuContext
from tilewright.targets.gpu.layout.coalescing import describe_access, pointer_and_mask
from tilewright.targets.gpu.machine import Machine
from tilewright.targets.gpu.pipeline.lookahead import dots_fed, early_loads
from tilewright.targets.gpu.pipeline.pipeliner import replace_load, stages_of
from tilewright.targets.gpu.shared_memory.allocation import allocate
from tilewright.targets.gpu.wraps import reaches_only_masked_stores
from tilewright.targets.nvidia.architectures import WARP_SIZE
from tilewright.targets.nvidia.tma import ops as tma
from tilewright.targets.nvidia.tma.assumptions import assume, helpful_assumptions, is_wide
from tilewright.targets.nvidia.tma.boxes import Box, Boxes
from tilewright.targets.nvidia.tma.panels import Panels, allocate_panels, panels_along
from tilewright.targets.nvidia.tma.roles import (
    MOST_CONSUMERS,
    WARPGROUP,
    RunAhead,
    leading_to,
    register_budget,
    split_roles,
)
from tilewright.targets.nvidia.tma.tensor_maps import TENSOR_COPIES, TENSOR_MAP

MBARRIER_BYTES = 8
_SMALLEST_STORE = 4096  # bytes


@record
class TensorCopy(NamedTuple):
    """The `gpu.offload` of a load or a store."""

    panels: Panels
    stages: int = 1
    group: int | None = None  # the same for the loads that one dot uses first; None for a store


def choose_tensor_copies(
    kernel: Function, context: GpuContext, reads_panels: Callable[[Operation, GpuContext], bool]
) -> None:
    """Marks the accesses that TMA will make, in the loops that have a dot which `reads_panels`."""
    options, machine = context.runner.options, context.machine
    if not context.runner.allows(TENSOR_COPIES) or options.num_warps > MOST_CONSUMERS:
        return
    loops, aliases, alignment = Loops(kernel), Aliases(kernel), Alignment(kernel)
    wanted: dict[Operation, tuple[int, Operation]] = {}
    fed = dots_fed(kernel)
    for loop in loops:
        stages = stages_of(loop, options.num_stages)
        if stages > 1 and any(op.kind is ops.DOT and reads_panels(op, context) for op in loop.ops()):
            loads = early_loads(loop, loops, aliases)
            wanted.update((load, (stages, fed[load.result])) for load in loads if load.result in fed)
    if not wanted:
        return
    narrow = [load for load in wanted if not is_wide(load, alignment, machine)]
    assumed = helpful_assumptions(kernel, narrow, machine)
    hopeful = Alignment(kernel, assumed) if assumed else alignment
    chosen: dict[Operation, TensorCopy] = {}
    groups: dict[Operation, int] = {}
    producer, boxes = RunAhead(kernel, aliases), Boxes(kernel, loops)
    for load, (stages, dot) in wanted.items():
        found = (
            _panels_for(load, hopeful, boxes, machine)
            if producer.reaches(load)
            else "a producer cannot run ahead to it"
        )
        if isinstance(found, Panels):
            chosen[load] = TensorCopy(found, stages, groups.setdefault(dot, len(groups)))
        context.note("TMA", load, "loads by TMA" if load in chosen else f"no TMA: {found}")
    if any(load in chosen for load in narrow):
        assume(kernel, assumed)
        alignment = hopeful
    room = sum(copy.stages * copy.panels.bytes for copy in chosen.values())
    writes = Counter(aliases.written_by(op) for op in kernel.ops() if op.kind is not ops.ASSERT)
    for store in kernel.ops(ops.STORE) if chosen else ():
        tile = store.operands[1].type
        # Wider accumulators fill whole sectors as they are, and go straight from the registers.
        is_worthwhile = (
            tile.bits == 16
            and _SMALLEST_STORE <= tile.size * tile.element_bytes <= room
            and sum(count for region, count in writes.items() if region & aliases.written_by(store)) == 1
            and _is_last_word(store, aliases)
        )
        if is_worthwhile and isinstance(found := _panels_for(store, alignment, boxes, machine), Panels):
            chosen[store] = TensorCopy(found)
            context.note("TMA", store, "stores by TMA")
    for access, copy in chosen.items():
        access.attrs[gpu.OFFLOAD] = copy


def tensor_copies(kernel: Function, context: GpuContext) -> None:
    chosen: dict[Operation, TensorCopy] = {
        op: op.attrs.pop(gpu.OFFLOAD) for op in list(kernel.ops()) if gpu.OFFLOAD in op.attrs
    }
    if not chosen:
        return
    loops = Loops(kernel)
    boxes = Boxes(kernel, loops)
    groups: dict[int, list[Operation]] = {}
    for access, copy in chosen.items():
        if copy.group is None:
            _send(access, copy.panels, boxes, context)
        else:
            groups.setdefault(copy.group, []).append(access)
    # This barrier only marks the end of the buffers.
    first = Builder(kernel.entry, kernel.entry.first, (groups[min(groups)] if groups else [*chosen])[0].location).op(
        ops.BARRIER
    )
    channels: dict[object, list[Value]] = {}
    taken: Counter[object] = Counter()
    for _, loads in sorted(groups.items()):
        copies = [chosen[load] for load in loads]
        assert loads[0].block is not None
        shape = tuple(copy[:2] for copy in copies)
        taken[loops.innermost(loads[0].block), shape] += 1
        key = shape, taken[loops.innermost(loads[0].block), shape]
        if key not in channels:
            channels[key] = _new_channel(Builder.before(first), copies, context)
        _fetch(loads, copies, channels[key], boxes)
    warps = context.runner.options.num_warps
    # What stays in registers in the loop that needs most: its accumulators.
    accumulators = max(sum(op.result.type.size for op in loop.ops() if op.kind is ops.DOT) for loop in loops)
    budget = None if context.runner.options.maxnreg else register_budget(warps, accumulators >> context.thread_bits)
    split_roles(kernel, first, [channel for channel, *_ in channels.values()], warps, budget)
    first.erase()
    # Registers are handed over by whole warpgroups, so the producer then brings three idle warps.
    kernel.attrs["barrier_threads"] = warps * WARP_SIZE
    kernel.attrs["threads"] = (warps + (WARPGROUP if budget else 1)) * WARP_SIZE
    if budget:
        kernel.attrs["max_registers"] = budget.launched


def _panels_for(access: Operation, alignment: Alignment, boxes: Boxes, machine: Machine) -> Panels | str:
    """Or else the reason why there are none."""
    described, tile = (
        describe_access(access, alignment, machine),
        access.operands[2 if access.kind is ops.LOAD else 1].type,
    )
    if not is_wide(access, alignment, machine) or tile.is_pointer:
        return "its rows and bounds are not known to be multiples of 16 bytes"
    if not (panels := panels_along(tile, described.run)):
        return "it is not a matrix of at least 8 rows of 32 bytes"
    if not (box := boxes.find(access, panels)):
        return "it is not a strided window, with bounds for a mask, on an argument of the kernel"
    if not box.fits:
        return "the bounds on its inner axis are not at one column that follows from the kernel's arguments"
    for wrap in box.wraps:
        if access.kind is ops.STORE or not reaches_only_masked_stores(
            access.result, wrap, boxes.addresses, boxes.loops.dominators
        ):
            return "its indices wrap around, and what they then read may be used"
    return panels


def _is_last_word(store: Operation, aliases: Aliases) -> bool:
    """Whether TMA may finish the only store to some memory at any time: nothing comes back to it."""
    assert store.block is not None
    region, before = aliases.regions(store.operands[0]), leading_to(store.block.predecessors)
    later = store.block.ops[store.block.ops.index(store) + 1 :]
    for block in store.block.function.blocks:
        if block is not store.block and block not in before:
            later += block.ops
    is_read_again = any(op.effects is Effect.READ and aliases.touched_by(op) & region for op in later)
    return store.block not in before and not is_read_again and not store.attrs.get("volatile")


def _new_channel(b: Builder, copies: list[TensorCopy], context: GpuContext) -> list[Value]:
    stages = copies[0].stages
    buffers = [allocate(b, context.machine, 2 * stages * MBARRIER_BYTES, slots=stages, guarded=True)]
    for panels, *_ in copies:
        run = tuple(axis_bits(panels.tile.shape, panels.inner))
        buffers.append(allocate_panels(b, context.machine, panels, slots=stages, run=run))
    return buffers


def _box_operands(access: Operation, panels: Panels, boxes: Boxes) -> tuple[list[Value], Box]:
    box = boxes.find(access, panels)
    assert box is not None and access.block is not None
    kernel = access.block.function
    if box.map not in (maps := kernel.attrs.get("tensor_maps", ())):
        maps = kernel.attrs["tensor_maps"] = (*maps, box.map)
        kernel.entry.add_argument(TENSOR_MAP, "tensor_map")
    parameter = kernel.parameters[maps.index(box.map) - len(maps)]
    return [box.is_usable, parameter, *box.coordinates, *pointer_and_mask(access)], box


def _fetch(loads: list[Operation], copies: list[TensorCopy], buffers: list[Value], boxes: Boxes) -> None:
    channel, *rings = buffers
    operands, ranks, spread = [channel], [], []
    for load, copy, ring in zip(loads, copies, rings, strict=True):
        values, box = _box_operands(load, copy.panels, boxes)
        operands += [ring, *values]
        ranks.append(len(box.map.sizes))
        spread.append(box.wraps[0].axis if box.wraps else copy.panels.inner)  # so that `%` is once for each line
    Builder.before(loads[-1]).op(
        tma.FETCH, operands, inner=tuple(copy.panels.inner for copy in copies), rank=tuple(ranks), spread=tuple(spread)
    )
    slot = Builder.before(loads[0]).op(tma.ACQUIRE, [channel], [I32]).result
    for load, ring in zip(loads, rings, strict=True):
        replace_load(load, ring, slot)


def _send(store: Operation, panels: Panels, boxes: Boxes, context: GpuContext) -> None:
    (values, box), b, slot = _box_operands(store, panels, boxes), Builder.before(store), Constant(I32, 0)
    buffer = allocate_panels(b, context.machine, panels)
    b.op(gpu.SHARED_STORE, (buffer, slot, store.operands[1]))
    b.op(tma.SEND, (buffer, slot, *values), inner=panels.inner, rank=len(box.map.sizes))
    store.erase()
