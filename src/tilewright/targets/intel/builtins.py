"""The calls that LLVM turns into SPIR-V's instructions. It knows them by their C++ names, operands' types and all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.types import F16, F32, F64, I32, Type
from tilewright.ir.values import Constant, Value

GLOBAL_SPACE, LOCAL_SPACE = 1, 3
SCOPES = {"sys": 0, "gpu": 1, "cta": 2, "warp": 3}  # CrossDevice, Device, Workgroup and Subgroup
_FLOATS: dict[Type, str] = {F16: "Dh", F32: "f", F64: "d"}
_INTEGERS = {8: "hc", 16: "ts", 32: "ji", 64: "ml"}  # unsigned, then signed


def mangled(name: str, types: Sequence[Type]) -> str:
    """Without the ABI's back-references, which LLVM's demangler does not insist on."""
    return f"_Z{len(name)}{name}{''.join(map(_spelling, types)) or 'v'}"


def _spelling(type: Type) -> str:
    if type.shape:
        return f"Dv{type.size}_{_spelling(type.element)}"
    if type.is_pointer:
        return "Pv" if type.space == "local" else f"PU3AS{GLOBAL_SPACE}v"
    return _FLOATS[type] if type.is_float else _INTEGERS[type.bits][type.is_signed]


def builtin(b: Builder, name: str, operands: Sequence[Value | int], *results: Type, **attrs: Any) -> Sequence[Value]:
    """A number is an i32."""
    values = [each if isinstance(each, Value) else Constant(I32, each) for each in operands]
    callee = mangled(f"__spirv_{name}", [value.type for value in values])
    return b.op(ops.EXTERN, values, results, name=callee, **attrs).results
