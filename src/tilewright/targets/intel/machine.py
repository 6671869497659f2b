"""The description of a device, for the GPU lowering. A sub-group is its warp, and local memory its shared memory."""

from __future__ import annotations

import functools

from tilewright.analysis.index_bits import log2
from tilewright.targets.gpu.machine import WORD, Machine
from tilewright.targets.intel.architectures import REGISTERS, Architecture
from tilewright.targets.intel.dpas import matrix_instructions

_CACHE_LINE = 64  # bytes


@functools.cache
def describe(architecture: Architecture, sub_group: int) -> Machine:
    return Machine(
        lane_bits=log2(sub_group),
        registers=architecture.max_sub_groups * REGISTERS * architecture.register_bytes // WORD,
        shared_limit=architecture.shared_limit,
        widest_access=4 * WORD,
        widest_sum=0,
        sector=_CACHE_LINE,
        bank_row=16 * WORD,
        copies_asynchronously=False,
        matrix_instructions=matrix_instructions(sub_group) if sub_group == architecture.dpas_width else {},
        collective_loads=(),
        collective_stores=(),
    )
