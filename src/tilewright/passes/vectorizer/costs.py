"""What the vectorizer asks of a target."""

from __future__ import annotations

from typing import Protocol

from tilewright.ir.kinds import OpKind
from tilewright.ir.types import Type


class VectorCosts(Protocol):
    """Costs are in simple scalar instructions. None means that there is no such vector instruction worth having."""

    def lanes(self, element: Type) -> int:
        """How many lanes a tree gets that ends in this element. With fewer than two, it is left alone."""

    def operation(self, kind: OpKind, source: Type, result: Type) -> float | None:
        """An elementwise operation, as a multiple of its scalar form. `source` is its last operand's vector type."""

    def access(self, type: Type, is_masked: bool) -> float | None:
        """A load or store of consecutive elements."""

    def carries(self, type: Type) -> bool:
        """Whether a block argument of this vector type is better than one for each lane."""

    def pack(self, type: Type) -> float:
        """Making a vector of different scalars."""

    def unpack(self, type: Type) -> float:
        """Reading one lane."""

    def shuffle(self, type: Type, is_aligned_part: bool) -> float:
        """Making a vector out of the lanes of one or two others, or out of one scalar."""
