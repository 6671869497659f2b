"""Replaces `math` operations by polynomials, or by calls of the C library, except those that are instructions.

The IR allows a function a few units of error in the last place; docs/numerics.md states the bounds.

    %y = math %x {fn = "exp2"}    becomes    %t = add %x, 12583166.0 ... %p = fma %q, %r, 1.0 ... %y = mul %s, %k
"""

from __future__ import annotations

from collections.abc import Callable

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function
from tilewright.ir.types import F32, F64, Type
from tilewright.targets.numerics import exponentials, logarithms, trigonometry
from tilewright.targets.numerics.lanes import Lanes
from tilewright.targets.numerics.library import call_library

_INSTRUCTIONS = ("sqrt", "precise_sqrt", "rsqrt", "floor", "ceil", "trunc", "rint", "round", "copysign")
_EITHER_WIDTH: dict[str, Callable[..., Lanes]] = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "log": logarithms.log,
    "log2": logarithms.log2,
}
_FORMULAS: dict[Type, dict[str, Callable[..., Lanes]]] = {
    F32: {
        **_EITHER_WIDTH,
        "exp10": exponentials.exp10,
        "expm1": exponentials.expm1,
        "tanh": exponentials.tanh,
        "erf": exponentials.erf,
        "log10": logarithms.log10,
        "log1p": logarithms.log1p,
        "pow": logarithms.power,
        "sin": trigonometry.sin,
        "cos": trigonometry.cos,
        "tan": trigonometry.tan,
        "atan": trigonometry.atan,
    },
    F64: {**_EITHER_WIDTH},
}


def expand_math(function: Function) -> None:
    for op in function.ops(ops.MATH):
        name = op.attrs["fn"]
        if name not in _INSTRUCTIONS:
            builder = Builder.before(op)
            operands = [Lanes(builder, operand) for operand in op.operands]
            formula = _FORMULAS[op.result.type.element].get(name)
            op.replace_with((formula(*operands) if formula else call_library(name, *operands)).value)
