"""What vectors cost on Intel's GPUs, for the vectorizer.

A lane's vector is only registers that lie side by side, so no arithmetic gains by one. But DPAS wants its operands so,
and Intel's compiler would copy them together in every iteration of a loop that is given them as scalars.
"""

from __future__ import annotations

from tilewright.ir.kinds import OpKind
from tilewright.ir.types import Type
from tilewright.targets.intel.dpas import ROWS


class IntelCosts:
    def lanes(self, element: Type) -> int:
        return ROWS if element.bits in (16, 32) else 1

    def operation(self, kind: OpKind, source: Type, result: Type) -> float | None:
        return None

    def access(self, type: Type, is_masked: bool) -> float | None:
        return None

    def carries(self, type: Type) -> bool:
        return type.size == ROWS

    def pack(self, type: Type) -> float:
        return type.size

    def unpack(self, type: Type) -> float:
        return 0

    def shuffle(self, type: Type, is_aligned_part: bool) -> float:
        return type.size
