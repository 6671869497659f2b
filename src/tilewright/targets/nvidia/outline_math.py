"""Gives the common f32 functions the polynomials that the CPU uses, each written once as a function for LLVM to inline.

They are as accurate as libdevice's and have no branches, and most kernels then need not load libdevice at all.

    %y = math %x {fn = "log"}    becomes    %y = call %x {callee = @log}
"""

from __future__ import annotations

from tilewright.errors import Location
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Module
from tilewright.ir.types import F32
from tilewright.targets.numerics.math import expand_math
from tilewright.targets.nvidia.arithmetic import LIBDEVICE_PREFIX

_OUTLINED = ("log", "log2", "log1p", "expm1", "tanh", "erf", "sin", "cos", "atan")


def outline_math(module: Module) -> None:
    made: dict[tuple[str, Location | None], Function] = {}  # one for each call in the source, so that it has its line
    for op in module.kernel.ops(ops.MATH):
        key, type = (op.attrs["fn"], op.location), op.result.type
        if type.element is F32 and key[0] in _OUTLINED:
            if key not in made:
                made[key] = _polynomial(module, *key)
            builder, (operand,) = Builder.before(op), op.operands
            lanes = [builder.extract(operand, lane) for lane in range(type.size)] if type.shape else [operand]
            op.replace_with(builder.vector([builder.call(made[key], lane)[0] for lane in lanes]))


def _new_function(module: Module, name: str, location: Location | None) -> Builder:
    return Builder(module.add(Function(f"__tilewright_{name}", [F32], [F32])).entry, location=location)


def _polynomial(module: Module, name: str, location: Location | None) -> Function:
    builder = _new_function(module, name, location)
    function = builder.function
    builder.return_(builder.math(name, *function.parameters))
    expand_math(function)
    # Huge angles go to libdevice, whose reduction is too long to copy for every element.
    for extern in function.ops(ops.EXTERN):
        rare = _new_function(module, f"{name}_of_huge", location)
        rare.function.attrs["noinline"] = True
        callee = LIBDEVICE_PREFIX + extern.attrs["name"]
        rare.return_(rare.value(ops.EXTERN, rare.function.parameters, F32, name=callee, pure=True))
        extern.replace_with(*Builder.before(extern).call(rare.function, *extern.operands))
    return function
