"""Tells the barriers that order global memory from those that only order local memory.

The first kind waits for every store to reach the cache, which a loop's conversions should not pay for. Before there
is any shared memory in the kernel, every barrier that it has or needs is of that kind:

    store %p, %x; %y = load %q      ->      store %p, %x; barrier {intel.orders_global}; %y = load %q
"""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.graph import Function
from tilewright.ir.kinds import annotation
from tilewright.targets.gpu.context import GpuContext
from tilewright.targets.gpu.layout.annotations import Layouts
from tilewright.targets.gpu.sync.barriers import place_barriers, private_pointers

ORDERS_GLOBAL = annotation("intel.orders_global", lambda op, _: None if op.kind is ops.BARRIER else "is no barrier")


def fence_global_memory(kernel: Function, context: GpuContext) -> None:
    place_barriers(kernel, private_pointers(Layouts(kernel, context)))
    for barrier in kernel.ops(ops.BARRIER):
        barrier.attrs[ORDERS_GLOBAL] = True
