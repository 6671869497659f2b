"""Orders global memory, whose first-level caches are not coherent. Some devices also keep stores in them.

`fence_global_memory` tells the barriers that order global memory from those that only order local memory. The first
kind waits for every store to reach the cache, which a loop's conversions should not pay for. Before there is any shared
memory in the kernel, every barrier that it has or needs is of that kind:

    store %p, %x; %y = load %q      ->      store %p, %x; barrier {intel.orders_global}; %y = load %q

`fence_accesses` gives a whole tile the fences that Intel's compiler would put around each element of an atomic. It also
takes a poll past the cache, since `volatile` binds only the compiler.

    atomic %p, %v {sem = "acq_rel"}  ->  fence {sem = "release"}; atomic {sem = "relaxed"}; fence {sem = "acquire"}
"""

from __future__ import annotations

from tilewright.ir import ops, rules
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Operation
from tilewright.ir.kinds import OpKind, annotation
from tilewright.targets.gpu.context import GpuContext
from tilewright.targets.gpu.layout.annotations import Layouts
from tilewright.targets.gpu.sync.barriers import place_barriers, private_pointers

ORDERS_GLOBAL = annotation("intel.orders_global", lambda op, _: None if op.kind is ops.BARRIER else "is no barrier")
FENCE = OpKind("intel.fence", 0, 0, rules.anything, attrs=("sem", "scope"))  # of global memory, by each thread


def fence_global_memory(kernel: Function, context: GpuContext) -> None:
    place_barriers(kernel, private_pointers(Layouts(kernel, context)))
    for barrier in kernel.ops(ops.BARRIER):
        barrier.attrs[ORDERS_GLOBAL] = True


def fence_accesses(kernel: Function) -> None:
    for op in kernel.ops(ops.LOAD, ops.STORE, ops.ATOMIC, ops.CAS):
        if op.kind is ops.LOAD and passes_cache(op):
            # It releases too, or two programs that each store a flag and poll the other's could wait for ever.
            Builder.before(op).op(FENCE, sem="acq_rel", scope="gpu")
        elif op.kind is ops.STORE and op.attrs.get("cache") == ".wt":
            _after(op).op(FENCE, sem="release", scope="gpu")
        elif "sem" in op.attrs and op.result.type.size > 1:
            for sem, b in (("release", Builder.before(op)), ("acquire", _after(op))):
                if op.attrs["sem"] in (sem, "acq_rel"):
                    b.op(FENCE, sem=sem, scope=op.attrs["scope"])
            op.attrs["sem"] = "relaxed"


def passes_cache(access: Operation) -> bool:
    return bool(access.attrs.get("volatile")) or access.attrs.get("cache") in (".cv", ".wt")


def _after(op: Operation) -> Builder:
    return Builder(op.home, op.next, op.location)
