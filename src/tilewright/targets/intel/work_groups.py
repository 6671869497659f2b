"""Chooses how many sub-groups run a program, and how wide they are.

Authors pick `num_warps` for NVIDIA, where a warp may have 32 KiB of registers. A sub-group has 4 or 8 KiB, or twice
that with the large register file. So `num_warps` is only the least number of sub-groups: it is doubled until the tiles
that are live together leave room in each for addresses and operands.
"""

from __future__ import annotations

from typing import NamedTuple

from tilewright.analysis.liveness import Liveness
from tilewright.errors import CompilationError
from tilewright.ir import ops
from tilewright.ir.graph import Function
from tilewright.ir.values import Value
from tilewright.targets.gpu.layout.derived import Derived
from tilewright.targets.intel.architectures import LARGE_REGISTERS, REGISTERS, Architecture

_SHARE_FOR_TILES = 0.55  # of the register file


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
    if any(kernel.ops(ops.DOT)):
        sizes = [architecture.dpas_width or sizes[-1]]
    needed = _held_bytes(kernel) / _SHARE_FOR_TILES

    def most(size: int, registers: int) -> int:
        count = min(architecture.max_threads // size, architecture.max_sub_groups * REGISTERS // registers)
        return 1 << count.bit_length() - 1

    def roomy(registers: int) -> WorkGroup:
        count = num_warps
        while count * registers * architecture.register_bytes < needed:
            count *= 2
        size = sizes[0] if count <= most(sizes[0], registers) and registers == REGISTERS else sizes[-1]
        return WorkGroup(size, min(count, most(size, registers)), registers)

    largest = LARGE_REGISTERS if architecture.has_large_registers else REGISTERS
    tries = {
        "default": roomy(REGISTERS),
        "large registers": roomy(largest),
        "most sub-groups": WorkGroup(sizes[-1], most(sizes[-1], largest), largest),
    }
    names: dict[WorkGroup, str] = {}
    for name, group in tries.items():
        names.setdefault(group, name)
    return {name: group for group, name in names.items()}


def _held_bytes(kernel: Function) -> int:
    """The most at any point. Arithmetic on narrow numbers is done in whole words."""
    derived = Derived(kernel)

    def weight(value: Value) -> int:
        return value.type.size * max(value.type.element_bytes, 2) if derived.is_held(value) else 0

    liveness = Liveness(kernel, weight)
    return max(max(liveness.pressure(block, weight)) for block in liveness.live_in)
