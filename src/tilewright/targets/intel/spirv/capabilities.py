"""Refuses what a device or SPIR-V lacks, while the error can still name a line of the kernel."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.ir import ops
from tilewright.ir.graph import Function
from tilewright.ir.types import F64
from tilewright.targets.intel.architectures import Architecture

_NOT_IN_OPENCL = ("j0", "j1", "y0", "y1")


def refuse_unsupported(function: Function, architecture: Architecture) -> None:
    for op in function.ops():
        if not architecture.has_fp64 and any(value.type.element is F64 for value in (*op.operands, *op.results)):
            raise CompilationError(f"{architecture.name} has no float64", op.location, "compute in float32")
        if op.kind is ops.MATH and op.attrs["fn"] in _NOT_IN_OPENCL:
            raise CompilationError(f"OpenCL has no Bessel function {op.attrs['fn']}", op.location)
