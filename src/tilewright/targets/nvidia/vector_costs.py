"""What vectors cost on NVIDIA GPUs, for the vectorizer. Only pairs of narrow floats share an instruction."""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import F16, F32, I1, Type

_PAIRED = (ops.ADD, ops.SUB, ops.MUL, ops.FMA, ops.MIN, ops.MAX, ops.NEG, ops.ABS, ops.SELECT, *ops.COMPARISONS)


class NvidiaCosts:
    def lanes(self, element: Type) -> int:
        return 2 if _is_narrow(element) else 1

    def operation(self, kind: OpKind, source: Type, result: Type) -> float | None:
        if kind is ops.CAST:
            narrows = source.element is F32 or (source.element is F16 and result.bits == 8)
            widens_fp8 = _is_narrow(source) and source.bits == 8 and result.element is F16
            return 1 if _is_narrow(result) and (narrows or widens_fp8) else None
        if source.element is I1:
            return 1 if kind in (ops.AND, ops.OR, ops.XOR) else None
        return 1 if kind in _PAIRED and _is_narrow(source) and source.bits == 16 else None

    def access(self, type: Type, is_masked: bool) -> float | None:
        return None  # a wide access needs alignment, which only the layout's choice of them knows

    def carries(self, type: Type) -> bool:
        return _is_narrow(type) and type.bits == 16

    def pack(self, type: Type) -> float:
        return 2 if type.element is I1 else int(_is_narrow(type))  # two predicates select a half each

    def unpack(self, type: Type) -> float:
        return 0.25 if _is_narrow(type) else 0  # most instructions can name either half of a register

    def shuffle(self, type: Type, is_aligned_part: bool) -> float:
        return int(_is_narrow(type) and not is_aligned_part)


def _is_narrow(type: Type) -> bool:
    return type.is_float and type.bits <= 16
