"""Refuses what a device lacks, while the error can still name a line of the kernel."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.ir.graph import Function
from tilewright.ir.types import F64
from tilewright.targets.intel.architectures import Architecture


def refuse_unsupported(function: Function, architecture: Architecture) -> None:
    """A double that is never used, and a pointer to doubles, are only bits."""
    if architecture.has_fp64:
        return
    found = [op for op in function.ops() if any(value.type.element is F64 for value in (*op.operands, *op.results))]
    if found:
        # A jump that only carries one has no line, or that of a whole loop.
        culprit = min(found, key=lambda op: (op.location is None, op.kind.is_terminator))
        hint = "compute in float32; to copy doubles, cast their pointer to one to int64"
        raise CompilationError(f"{architecture.name} has no float64", culprit.location, hint)
