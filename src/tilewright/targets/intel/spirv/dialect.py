"""LLVM's SPIR-V target, as the emitter needs to know it."""

from __future__ import annotations

import re

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Operation
from tilewright.ir.types import BF16, F8E4M3, F8E5M2, I32, Type, integer_type
from tilewright.targets.intel.builtins import GLOBAL_SPACE, LOCAL_SPACE, mangled
from tilewright.targets.intel.spirv import accesses, arithmetic
from tilewright.targets.intel.spirv.codegen import TRIPLE
from tilewright.targets.intel.work_groups import WorkGroup
from tilewright.targets.llvm.dialect import Dialect
from tilewright.targets.llvm.writer import Writer


def entry_name(name: str) -> str:
    """With a prefix, so that a kernel may be called `dot` or `exp`, as OpenCL's own functions are."""
    return "tw_" + re.sub(r"[^A-Za-z0-9_]", "_", name)


def take_scalars_as_bits(kernel: Function) -> None:
    """A kernel's parameter may not be a boolean or a half, and drivers then need to know only sizes."""
    b = Builder(kernel.entry, kernel.entry.first)
    for parameter in kernel.parameters:
        type, uses = parameter.type, list(parameter.uses)
        if type.is_float or type.bits == 1:
            parameter.type = integer_type(8 * type.element_bytes)
            if uses:
                value = b.bitcast(parameter, type) if type.is_float else b.ne(parameter, 0)
                for user, index in uses:
                    user.set_operand(index, value)


def _grid_query(w: Writer, op: Operation) -> str:
    name = "__spirv_BuiltIn" + ("WorkgroupId" if op.kind is ops.PROGRAM_ID else "NumWorkgroups")
    return w.value(f"trunc i64 {w.call(mangled(name, [I32]), 'i64', ('i32', str(op.attrs['axis'])))} to i32")


_HANDLERS = {**accesses.HANDLERS, **arithmetic.HANDLERS, ops.PROGRAM_ID: _grid_query, ops.NUM_PROGRAMS: _grid_query}


class SpirvDialect(Dialect):
    def __init__(self, group: WorkGroup, shared_bytes: int, is_intel_gpu: bool) -> None:
        spaces = {"global": GLOBAL_SPACE, "shared": LOCAL_SPACE}
        saturates = is_intel_gpu or group.sub_group < 32
        handlers = _HANDLERS if saturates else {**_HANDLERS, ops.CAST: arithmetic.cast_without_saturation}
        super().__init__(TRIPLE, "", handlers, spaces, held_as_integers=(F8E4M3, F8E5M2, BF16))
        self._group, self._shared_bytes = group, shared_bytes

    def function_header(self, writer: Writer, function: Function, prototype: str) -> str:
        if writer.contract:  # without this, LLVM gives the kernel the mode ContractionOff
            writer.trailer.append("!opencl.enable.FP_CONTRACT = !{}")
        size = writer.metadata.node(f"!{{i32 {self._group.threads}, i32 1, i32 1}}")
        width = writer.metadata.node(f"!{{i32 {self._group.sub_group}}}")
        return f"define spir_kernel {prototype} !reqd_work_group_size {size} !intel_reqd_sub_group_size {width}"

    def define_symbol(self, writer: Writer, name: str, pointer: Type) -> str:
        array = f"[{self._shared_bytes} x i8]"
        return f"{writer.global_name(name)} = internal addrspace({LOCAL_SPACE}) global {array} undef, align 64"
