"""Replaces inline PTX by ordinary operations, for the targets that cannot pass it through.

Registers become unsigned tiles, so the text runs once for all elements. An approximate instruction becomes the exact
function. Any instruction that is not listed in `instructions` is refused by name.

    %y = inline_asm %x {text = "ex2.approx.f32 $0, $1;", ...}        %y = math %x {fn = "exp2"}
"""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.graph import Function


def translate_inline_ptx(function: Function) -> None:
    for op in function.ops(ops.INLINE_ASM):
        from tilewright.passes.inline_ptx.operands import translate  # few kernels need it

        translate(op)
