"""Chooses how many sub-groups run a program, and how wide they are.

Authors pick `num_warps` for NVIDIA, where a warp may have 32 KiB of registers. A sub-group has 4 or 8 KiB, or twice
that with the large register file. So `num_warps` is only the least number of sub-groups: it is doubled until the tiles
that are live together leave room in each for addresses and operands.
"""

from __future__ import annotations

from typing import NamedTuple

from tilewright.analysis.index_bits import log2
from tilewright.analysis.liveness import Liveness
from tilewright.errors import CompilationError
from tilewright.ir import ops
from tilewright.ir.graph import Function, Operation
from tilewright.ir.match import made_by
from tilewright.ir.types import F16, TileType
from tilewright.ir.values import Constant, Value
from tilewright.targets.gpu.layout.derived import Derived
from tilewright.targets.gpu.layout.dots import instruction_for
from tilewright.targets.gpu.machine import WORD, Machine
from tilewright.targets.intel.architectures import LARGE_REGISTERS, REGISTERS, Architecture
from tilewright.targets.intel.machine import describe


class WorkGroup(NamedTuple):
    sub_group: int  # work-items in each
    sub_groups: int
    registers: int

    @property
    def threads(self) -> int:
        return self.sub_group * self.sub_groups


def choose_work_groups(kernel: Function, num_warps: int, architecture: Architecture) -> dict[str, WorkGroup]:
    """Those to try, in order, each under the name of its attempt."""
    sizes: list[int] = [size for size in (32, 16) if size in architecture.sub_group_sizes]
    if not sizes:
        raise CompilationError(f"{architecture.name} has no sub-groups of 16 or 32", kernel.entry.terminator.location)
    largest = LARGE_REGISTERS if architecture.has_large_registers else REGISTERS

    def group(size: int, count: int, registers: int) -> WorkGroup:
        most = min(architecture.max_threads // size, architecture.max_sub_groups * REGISTERS // registers)
        return WorkGroup(size, min(count, 1 << most.bit_length() - 1), registers)

    def enough_for(held: int, registers: int) -> int:
        """The sub-groups whose registers those bytes fill by half."""
        return max(num_warps, 1 << log2(-(-2 * held // (registers * architecture.register_bytes)) or 1))

    machine = describe(architecture, architecture.dpas_width or sizes[-1])
    if any(_gets_instruction(dot, machine) for dot in kernel.ops(ops.DOT)):
        # A sub-group reads each operand once for all the rows or columns that it holds, so they should be many.
        size, held = architecture.dpas_width, _accumulator_bytes(kernel)
        counts = [enough_for(held, largest)] * 2
        sizes, is_hopeless = [size], enough_for(held, REGISTERS) > counts[0]
    else:
        held, is_hopeless = _held_bytes(kernel), False
        counts = [enough_for(held, registers) for registers in (REGISTERS, largest)]
        is_wide = not any(kernel.ops(ops.DOT)) and group(sizes[0], counts[0], REGISTERS).sub_groups == counts[0]
        size = sizes[0 if is_wide else -1]
    tries = {
        **({} if is_hopeless else {"default": group(size, counts[0], REGISTERS)}),
        "large registers": group(size, counts[1], largest),
        "more sub-groups": group(sizes[-1], 2 * counts[0], largest),
        "most sub-groups": group(sizes[-1], architecture.max_sub_groups, largest),
    }
    names: dict[WorkGroup, str] = {}
    for name, each in tries.items():
        names.setdefault(each, name)
    return {name: each for each, name in names.items()}


def _gets_instruction(dot: Operation, machine: Machine) -> bool:
    """Once its tiles are padded and its fp8 is widened."""

    def lowered(tile: Value) -> Value:
        element = F16 if tile.type.is_float and tile.type.bits == 8 else tile.type.element
        return Constant(TileType(tuple(1 << log2(size) for size in tile.type.shape), element), None)

    return bool(instruction_for(Operation(ops.DOT, list(map(lowered, dot.operands)), [], dot.attrs), machine))


def _accumulator_bytes(kernel: Function) -> int:
    """The most in any block, in f32 or i32. A dot that adds to another's result takes its registers."""
    totals = (
        [op for op in block.ops if op.kind is ops.DOT and not made_by(op.operands[2], ops.DOT)]
        for block in kernel.blocks
    )
    return max(sum(WORD << log2(dot.result.type.size) for dot in dots) for dots in totals)


def _held_bytes(kernel: Function) -> int:
    """The most at any point. A lane's byte or boolean takes two."""
    derived = Derived(kernel)

    def weight(value: Value) -> int:
        return value.type.size * max(value.type.element_bytes, 2) if derived.is_held(value) else 0

    liveness = Liveness(kernel, weight)
    return max(max(liveness.pressure(block, weight)) for block in liveness.live_in)
