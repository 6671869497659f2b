"""What vectors cost on a CPU, for the vectorizer."""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import Type
from tilewright.targets.cpu.unit import VectorUnit

# Vector units lack these for integers, or take longer over them than over the scalars.
_SCALAR_ON_INTEGERS = (ops.DIV, ops.REM, ops.MULHI, ops.POPCOUNT, ops.CLZ, ops.CTZ, ops.ADDPTR)


class CpuCosts:
    def __init__(self, unit: VectorUnit) -> None:
        self._unit = unit

    def lanes(self, element: Type) -> int:
        return min(16, self._unit.lanes(element))

    def operation(self, kind: OpKind, source: Type, result: Type) -> float | None:
        if source.is_pointer or result.is_pointer or kind is ops.REM:
            return None
        if source.is_integer and kind in _SCALAR_ON_INTEGERS:
            return None
        is_long_integer = any(type.is_integer and type.bits == 64 for type in (source, result))
        if is_long_integer and (kind is ops.MUL or source.is_float or (kind is ops.CAST and result.is_float)):
            return result.size
        return max(self._registers(source), self._registers(result))

    def access(self, type: Type, is_masked: bool) -> float | None:
        if type.is_pointer or (is_masked and not self._unit.masks(type.element)):
            return None
        return self._registers(type) * (2 if is_masked else 1)

    def carries(self, type: Type) -> bool:
        return not type.is_pointer

    def pack(self, type: Type) -> float:
        return type.size - 0.5

    def unpack(self, type: Type) -> float:
        return 1

    def shuffle(self, type: Type, is_aligned_part: bool) -> float:
        return 0.5 if is_aligned_part else self._registers(type)

    def _registers(self, type: Type) -> int:
        return -(-type.size * type.element_bytes // self._unit.vector_bytes)
