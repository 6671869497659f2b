"""Lowers a planned kernel to lane IR: the entry point of `abi`, which runs a range of programs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.ir import ops
from tilewright.ir.graph import Block, Function, Module, Operation
from tilewright.ir.kinds import Effect
from tilewright.ir.loops import Loops
from tilewright.ir.types import I1, I32, I64, U8, PointerType
from tilewright.ir.values import Constant, Value
from tilewright.passes.runner import Runner
from tilewright.targets.cpu import abi
from tilewright.targets.cpu.frame import Frame, held
from tilewright.targets.cpu.nest import emit_nest
from tilewright.targets.cpu.ops import FENCE_STREAMS, TRIMMED_DOT
from tilewright.targets.cpu.planner import plan_kernel
from tilewright.targets.cpu.scratch import place_tiles
from tilewright.targets.cpu.singles import emit_single, move_tiles
from tilewright.targets.cpu.steps import Nest, Plan, Single
from tilewright.targets.cpu.unit import VectorUnit


def lower(module: Module, unit: VectorUnit, runner: Runner) -> dict[str, Any]:
    """Replace the module's functions, and give the metadata that the runtime needs."""
    kernel = module.kernel
    plan = plan_kernel(kernel)
    entry = Function(abi.ENTRY, (PointerType(I64), PointerType(U8), I64, I64), (I32,))
    frame = Frame(entry, plan, place_tiles(kernel, plan), unit, runner)
    # Streaming stores are not ordered with others, which matters once programs signal to each other.
    frame.may_stream = not any(op.effects & Effect.ORDER for op in kernel.ops() if op.kind is not ops.ASSERT)
    _run_programs(frame, kernel)
    module.functions[:] = frame.module.functions
    return {"scratch_bytes": frame.scratch_bytes, "sites": frame.sites, "work": _work(kernel, plan)}


def _work(kernel: Function, plan: Plan) -> int | None:
    """Roughly the elements that one program handles, unless that depends on a loop."""
    if len(Loops(kernel)):
        return None
    total = 0
    for step in (step for steps in plan.steps.values() for step in steps):
        if isinstance(step, Nest):
            total += step.size
        elif isinstance(step, Single) and step.op.kind is TRIMMED_DOT:
            total += step.op.result.type.size * step.op.operands[0].type.shape[-1] // 8
    return total


def _run_programs(frame: Frame, kernel: Function) -> None:
    b = frame.b
    slots, _, first, last = b.function.parameters
    frame.grid = [b.load(b.addptr(slots, axis)) for axis in range(abi.GRID_SLOTS)]
    for slot, parameter in enumerate(kernel.parameters, abi.GRID_SLOTS):
        value = b.load(b.bitcast(b.addptr(slots, slot), PointerType(held(parameter.type))))
        value.name = parameter.name
        frame.scalars[parameter] = b.ne(value, 0) if parameter.type is I1 else value
    width, height, _ = frame.grid
    rest = b.div(first, width)

    def run_program(program: Value, x: Value, y: Value, z: Value) -> Sequence[Value]:
        frame.program, frame.program_ids = program, (x, y, z)
        _emit_blocks(frame, kernel)
        x = b.add(x, 1)
        y = b.add(y, b.cast(b.eq(x, width), I64))
        z = b.add(z, b.cast(b.eq(y, height), I64))
        return b.add(program, 1), b.select(b.eq(x, width), 0, x), b.select(b.eq(y, height), 0, y), z

    b.loop_while(
        (first, b.rem(first, width), b.rem(rest, height), b.div(rest, height)),
        lambda program, *_: b.op(ops.LT, (program, last), (I1,)).result,
        lambda *state: _scoped(frame, run_program, state),
    )
    if frame.has_streamed:
        b.op(FENCE_STREAMS, (), ())
    b.return_(Constant(I32, 0))


def _scoped(frame: Frame, build: Any, state: Sequence[Value]) -> Any:
    with frame.b.scope():
        return build(*state)


def _emit_blocks(frame: Frame, kernel: Function) -> None:
    b = frame.b
    blocks = {block: b.new_block(block.name or "block") for block in frame.plan.steps}
    for block, copy in blocks.items():
        if block is not kernel.entry:
            frame.scalars |= {
                old: copy.add_argument(old.type, old.name) for old in block.arguments if not old.type.shape
            }
    finished = b.new_block("finished")
    b.jump(blocks[kernel.entry])
    for block, steps in frame.plan.steps.items():
        b.move_to(blocks[block])
        with b.scope():
            for step in steps[:-1]:
                if isinstance(step, Nest):
                    emit_nest(frame, step)
                elif isinstance(step, Single):
                    emit_single(frame, step)
            _emit_terminator(frame, block.terminator, blocks, finished)
    b.move_to(finished)


def _emit_terminator(frame: Frame, op: Operation, blocks: dict[Block, Block], finished: Block) -> None:
    b = frame.b
    b.location = op.location
    if op.kind is ops.RETURN:
        b.jump(finished)
        return
    scalars = [frame.scalar(operand) for operand in op.operands if not operand.type.shape]
    successors = [blocks[block] for block in op.successors]
    if op.kind is ops.JUMP:
        tiles = [[value for value in side if value.type.shape] for side in (op.operands, op.successors[0].arguments)]
        move_tiles(frame, *tiles)
    if op.kind is ops.LOOP:
        b.branch(b.lt(*scalars), *successors, likely=True)
    else:
        b.op(op.kind, scalars, (), successors=successors, **op.attrs)
