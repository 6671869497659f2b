"""The arithmetic that LLVM's SPIR-V back end lacks or gets wrong, and OpenCL's mathematical functions."""

from __future__ import annotations

import math

from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.numbers import round_float
from tilewright.ir.types import BF16, F32, I1, U32, U64, Type
from tilewright.targets.intel.builtins import mangled
from tilewright.targets.llvm import arithmetic, control
from tilewright.targets.llvm.dialect import Handler
from tilewright.targets.llvm.writer import Writer

_INTEGER_NAMES = {8: "char", 16: "short", 32: "int"}


def call(w: Writer, name: str, type: Type, *operands: str) -> str:
    """A function of OpenCL's extended instructions, whose operands and result have one type."""
    callee = mangled(f"__spirv_ocl_{name}", [type] * len(operands))
    return w.call(callee, w.type(type), *((w.type(type), operand) for operand in operands))


def _on_operands(w: Writer, op: Operation, name: str) -> str:
    return call(w, name, op.result.type, *map(w.operand, op.operands))


def _math(w: Writer, op: Operation) -> str:
    name = op.attrs["fn"]
    if name == "exp" and op.result.type is F32:  # two instructions, as on other GPUs, where OpenCL's takes ten
        factor = w.constant(F32, round_float(math.log2(math.e), F32))
        return call(w, "exp2", F32, w.value(f"fmul {w.typed(op.operands[0])}, {factor}"))
    return _on_operands(w, op, name.removeprefix("precise_"))


def _remainder(w: Writer, op: Operation) -> str:
    return _on_operands(w, op, "fmod") if op.result.type.is_float else arithmetic.divide(w, op)


def _extremum(w: Writer, op: Operation) -> str:
    """`llvm.maximum` would lose a NaN."""
    type, (left, right) = op.result.type, op.operands
    result = _on_operands(w, op, ("f" if type.is_float else "s_" if type.is_signed else "u_") + op.kind.name)
    if type.is_float and op.attrs.get("propagate_nan"):
        has_nan, name = w.value(f"fcmp uno {w.typed(left)}, {w.operand(right)}"), w.type(type)
        return w.value(f"select i1 {has_nan}, {name} {w.constant(type, math.nan)}, {name} {result}")
    return result


def _multiply_high(w: Writer, op: Operation) -> str:
    return _on_operands(w, op, "s_mul_hi" if op.result.type.is_signed else "u_mul_hi")


def _cast(w: Writer, op: Operation) -> str:
    (operand,), to = op.operands, op.result.type
    if to is BF16:
        name = "ConvertFToBF16INTEL"
    elif operand.type.is_integer and to.is_integer and 1 < to.bits < operand.type.bits:
        # LLVM would merge a `trunc` with a `zext` after it into an `and` whose operands differ in width.
        name = f"UConvert_Ru{_INTEGER_NAMES[to.bits]}"
    elif operand.type.is_float and to in (U32, U64):  # Intel's runtime for CPUs would give 2 ** 31 for a NaN
        is_nan = w.value(f"fcmp uno {w.typed(operand)}, {w.operand(operand)}")
        return w.value(f"select i1 {is_nan}, {w.type(to)} 0, {w.type(to)} {arithmetic.cast(w, op)}")
    else:
        return arithmetic.cast(w, op)
    return w.call(mangled(f"__spirv_{name}", [operand.type]), w.type(to), (w.type(operand.type), w.operand(operand)))


def cast_without_saturation(w: Writer, op: Operation) -> str:
    """Intel's runtime for CPUs has no saturating conversions for sub-groups of 32."""
    source, to, value = op.operands[0].type, op.result.type, w.operand(op.operands[0])
    if not (source.is_float and to.is_integer and to.bits > 1):
        return _cast(w, op)
    if source.bits < 32:
        source, value = F32, w.value(f"fpext {w.typed(op.operands[0])} to float")
    return arithmetic.saturate_by_selects(w, source, to, value)


def _switch(w: Writer, op: Operation) -> str | list[str] | None:
    """SPIR-V cannot switch on a boolean."""
    if op.operands[0].type is not I1:
        return control.HANDLERS[ops.SWITCH](w, op)
    targets = dict(zip(op.attrs["cases"], op.successors, strict=False))
    taken, otherwise = (w.labels[targets.get(case, op.successors[-1])] for case in (1, 0))
    w.effect(f"br {w.typed(op.operands[0])}, label %{taken}, label %{otherwise}")
    return None


# SPIR-V's booleans are no integers. Each of these is its logical instruction, and which operands it inverts first.
_ON_BOOLEANS: dict[OpKind, tuple[str, tuple[int, ...]]] = {
    **dict.fromkeys((ops.ADD, ops.SUB, ops.NE), ("xor", ())),
    **dict.fromkeys((ops.MUL, ops.MIN), ("and", ())),
    **dict.fromkeys((ops.SHL, ops.SHR, ops.GT), ("and", (1,))),
    ops.MAX: ("or", ()),
    ops.EQ: ("xor", (0,)),
    ops.LT: ("and", (0,)),
    ops.LE: ("or", (0,)),
    ops.GE: ("or", (1,)),
}


def _or_on_booleans(kind: OpKind, handler: Handler) -> Handler:
    def write(w: Writer, op: Operation) -> str | list[str] | None:
        if op.operands[0].type is not I1:
            return handler(w, op)
        if kind in (ops.REM, ops.MULHI):
            return "false"
        if kind in (ops.CLZ, ops.CTZ):
            return w.value(f"xor {w.typed(op.operands[0])}, true")
        if kind not in _ON_BOOLEANS:
            return w.operand(op.operands[0])
        name, inverted = _ON_BOOLEANS[kind]
        left, right = (
            w.value(f"xor {w.typed(each)}, true") if k in inverted else w.operand(each)
            for k, each in enumerate(op.operands)
        )
        return w.value(f"{name} i1 {left}, {right}")

    return write


_OWN: dict[OpKind, Handler] = {ops.REM: _remainder, ops.MIN: _extremum, ops.MAX: _extremum, ops.MULHI: _multiply_high}
_ON_INTEGERS = (*_ON_BOOLEANS, ops.DIV, ops.REM, ops.MULHI, ops.NEG, ops.ABS, ops.POPCOUNT, ops.CLZ, ops.CTZ)
HANDLERS: dict[OpKind, Handler] = {
    **{kind: _or_on_booleans(kind, _OWN.get(kind) or arithmetic.HANDLERS[kind]) for kind in _ON_INTEGERS},
    ops.MATH: _math,
    ops.CAST: _cast,
    ops.SWITCH: _switch,
}
