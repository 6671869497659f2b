"""Starts a loop's loads `num_stages - 1` iterations ahead, as asynchronous copies into a ring in shared memory.

That is done for loads that feed a dot, and for all where the loop has its own `num_stages`. `lookahead` finds those
that may start early, and copies the part of the loop that computes their addresses, with loop arguments of its own.
The rest of the loop is not moved, and there is no epilogue. With three stages:

                                              copy_async %ring, 0, %p(0); %t0 = commit
                                              copy_async %ring, 1, %p(1); %t1 = commit
    loop {                                    loop (%slot = 0, %free = 2, %t0, %t1) {
      %a = load %p(i)                   ->      wait %ring hidden(%t0)
      dot %a ...                                dot (shared_load %ring, %slot) ...
    }                                           copy_async %ring, %free, %p(i + 2); %t2 = commit
                                                jump ((%slot + 1) % 3, %slot, %t1, %t2) }

With S slots, these hold at the top of iteration i:

- Groups i to i + S - 2 have been committed, one for each iteration, and group j goes to slot j % S. The loop carries
  their tokens, oldest first, and waits for the oldest.
- The one other slot is that which iteration i - 1 read. So the one barrier that `place_barriers` puts after the wait
  both publishes the slot that has landed and frees the slot that is filled next.
- A copy for an iteration that the loop doesn't have is masked off, but still committed. So any trip count is right,
  zero too, nothing is read that the loop would not have read, and a wait's count of groups is a constant.

Copies fill with zeros; any other `other` is selected when the tile is read.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from tilewright.analysis.aliasing import Aliases
from tilewright.analysis.index.alignment import Alignment
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.edit import erase_unused
from tilewright.ir.graph import Function, Operation
from tilewright.ir.loops import Loop, Loops
from tilewright.ir.types import I32, TOKEN
from tilewright.ir.values import Constant, Value
from tilewright.passes.dead_code import dead_code
from tilewright.targets.gpu import ops as gpu
from tilewright.targets.gpu.context import GpuContext
from tilewright.targets.gpu.layout.coalescing import describe_access
from tilewright.targets.gpu.machine import WORD, Machine
from tilewright.targets.gpu.pipeline.lookahead import Lookahead, dots_fed, early_loads
from tilewright.targets.gpu.shared_memory.allocation import allocate

_OTHER_WORDS = 64  # a guess at the registers that a thread needs besides its accumulators


def pipeline_loops(function: Function, context: GpuContext) -> None:
    if not context.machine.copies_asynchronously or not any(function.ops(ops.LOOP)):
        return
    num_stages = context.runner.options.num_stages
    loops, aliases, fed = Loops(function), Aliases(function), dots_fed(function)
    wanted = {
        loop: [op for op in _wanted_loads(loop, loops, aliases, fed, num_stages) if gpu.OFFLOAD not in op.attrs]
        for loop in loops
    }
    if not any(wanted.values()):
        return
    alignment = Alignment(function)
    accesses = {load: describe_access(load, alignment, context.machine) for loads in wanted.values() for load in loads}
    for loop, loads in wanted.items():
        runs = {op: accesses[op].run for op in loads if accesses[op].element_bytes << len(accesses[op].run) >= WORD}
        if runs := {load: run for load, run in runs.items() if load.block}:
            stages = stages_of(loop, num_stages)
            is_lean = stages > 2 and _gains_a_block(loop, runs, stages, context)
            _pipeline(loop, context.machine, runs, stages - is_lean, starts_late=stages > 2 and not is_lean)
    dead_code(function)


def stages_of(loop: Loop, num_stages: int) -> int:
    own = loop.counted.attrs.get("num_stages") if loop.counted else 1
    return int(num_stages if own is None else own)


def _wanted_loads(
    loop: Loop, loops: Loops, aliases: Aliases, fed: Container[Value], num_stages: int
) -> list[Operation]:
    if not loop.counted or stages_of(loop, num_stages) < 2:
        return []
    takes_all = loop.counted.attrs.get("num_stages") is not None
    return [load for load in early_loads(loop, loops, aliases) if takes_all or load.result in fed]


def _gains_a_block(loop: Loop, loads: Iterable[Operation], stages: int, context: GpuContext) -> bool:
    """Copies that start at the top of an iteration get as long with one slot fewer. That may let another block run."""
    slot = sum(load.result.type.size * load.result.type.element_bytes for load in loads)
    blocks, more = (context.machine.shared_limit // (slot * count) for count in (stages, stages - 1))
    accumulators = sum(op.result.type.size for op in loop.ops() if op.kind is ops.DOT)
    return (
        blocks < more
        and (blocks + 1) * (accumulators + (_OTHER_WORDS << context.thread_bits)) <= context.machine.registers
    )


def _pipeline(
    loop: Loop, machine: Machine, runs: dict[Operation, tuple[int, ...]], stages: int, starts_late: bool
) -> None:
    loads = list(runs)
    ahead = Lookahead(loop, [value for load in loads for value in load.operands[:2]])
    b = Builder.before(loop.entry_jump)
    sizes = [load.result.type.size * load.result.type.element_bytes for load in loads]
    rings = [
        allocate(b, machine, stages * size, slots=stages, run=run)
        for size, run in zip(sizes, runs.values(), strict=True)
    ]

    def start_iteration(b: Builder, state: list[Value], slot: Value) -> tuple[list[Value], Value]:
        values, exists, state = ahead.iteration(b, state)
        for load, ring in zip(loads, rings, strict=True):
            b.location = load.location
            pointer, mask = (values.get(value, value) for value in load.operands[:2])
            hints = {key: load.attrs[key] for key in ("cache", "evict") if key in load.attrs}
            b.op(gpu.COPY_ASYNC, (ring, slot, pointer, b.and_(mask, b.splat(exists, mask.type))), **hints)
        return state, b.op(gpu.COMMIT, (), (TOKEN,)).result

    state, tokens = ahead.initial, []
    for stage in range(stages - 1):
        state, token = start_iteration(b, state, Constant(I32, stage))
        tokens.append(token)
    slot, free_slot, *carried = carry(loop, [Constant(I32, 0), Constant(I32, stages - 1), *state, *tokens])
    state, tokens = carried[: len(state)], carried[len(state) :]

    body = loop.header.successors[0]
    b = Builder(body, body.first, loads[0].location)
    landed = b.op(gpu.WAIT, rings, (TOKEN,), hidden=tokens[:1]).result
    # With an iteration to spare, the copies start once the first dot is under way, and don't hold it up.
    if starts_late and (dot := next((op for op in body.ops if op.kind is ops.DOT), None)):
        b.move_to(body, dot.next)
    state, token = start_iteration(b, state, free_slot)
    following = b.select(b.eq(slot, stages - 1), 0, b.add(slot, 1))
    pass_on(loop, [following, slot, *state, *tokens[1:], token])
    for load, ring in zip(loads, rings, strict=True):
        replace_load(load, ring, slot, landed)


def carry(loop: Loop, initial: Sequence[Value]) -> list[Value]:
    """New arguments of the loop. `pass_on` must follow."""
    loop.entry_jump.set_operands([*loop.entry_jump.operands, *initial])
    return [loop.header.add_argument(value.type) for value in initial]


def pass_on(loop: Loop, values: Sequence[Value]) -> None:
    loop.back_jump.set_operands([*loop.back_jump.operands, *values])


def replace_load(load: Operation, ring: Value, slot: Value, *tokens: Value) -> None:
    """Each dot reads the slot for itself, at the last moment and in its own layout."""
    _, mask, other = load.operands

    def filled(b: Builder) -> Value:
        is_zero = gpu.is_zero_bits(other) or (isinstance(other, Constant) and other.value is None)
        tile = b.op(gpu.SHARED_LOAD, (ring, slot), (load.result.type,), hidden=tokens).result
        return tile if is_zero else b.select(mask, tile, other)

    def viewed(b: Builder, views: list[Operation]) -> Value:
        tile = filled(b)
        for view in views:
            tile = b.value(view.kind, [tile], view.result.type, **view.attrs)
        return tile

    pending: list[tuple[Value, list[Operation]]] = [(load.result, [])]
    while pending:
        value, views = pending.pop()
        for user, index in list(value.uses):
            if user.kind is ops.DOT and index < 2:
                user.set_operand(index, viewed(Builder.before(user), views))
            elif user.kind in (ops.PERMUTE, ops.RESHAPE):
                pending.append((user.result, [*views, user]))
    erase_unused(result for user in load.result.users for result in user.results)
    if load.block and load.result.uses:
        load.result.replace_all_uses_with(filled(Builder.before(load)))
    erase_unused([load.result])
