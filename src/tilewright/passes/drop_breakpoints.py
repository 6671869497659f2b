"""Removes breakpoints, which only the reference interpreter stops at, so that they keep no value alive."""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.graph import Function


def drop_breakpoints(function: Function) -> None:
    for op in function.ops(ops.BREAKPOINT):
        op.erase()
