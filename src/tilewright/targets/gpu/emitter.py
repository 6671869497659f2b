"""What a vendor writes for the expansion into lanes: the instructions that have no common form in lane IR."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from tilewright.ir.builder import Builder
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import Type
from tilewright.ir.values import Value
from tilewright.targets.gpu.machine import CollectiveMove, MatrixInstruction

Byte = tuple[Value, int]  # a word, and a place in it


class Emitter(Protocol):
    """Words are i32. A shared address is a pointer and a constant number of bytes after it."""

    def handlers(self) -> Mapping[OpKind, Callable[[Any, Operation], None]]:
        """What expands each of the vendor's own tile operations in one kernel, given the `Expansion`."""

    def thread_id(self, b: Builder) -> Value: ...

    def shuffle(self, b: Builder, word: Value, lane: Value) -> Value:
        """The word that the given lane of this warp offers."""

    def shuffle_xor(self, b: Builder, word: Value, lanes: int) -> Value:
        """The word that is offered by the lane whose number differs in these bits."""

    def reduce_warp(self, b: Builder, kind: OpKind, value: Value) -> Value | None:
        """A reduction over a whole warp, if that is one instruction."""

    def widen_bytes(self, b: Builder, low: Byte, high: Byte, source: Type, to: Type) -> Value | None:
        """Two 8-bit numbers as the 16-bit floats of one word, if that is quicker than two casts."""

    def load_collectively(
        self, b: Builder, move: CollectiveMove, pointer: Value, offset: int, count: int
    ) -> Sequence[Value]:
        """The first `count` words of the move's fragment."""

    def store_collectively(
        self, b: Builder, move: CollectiveMove, pointer: Value, offset: int, words: Sequence[Value]
    ) -> None: ...

    def start_copy(
        self, b: Builder, to: Value, offset: int, source: Value, size: int, mask: Value, condition: Value, **hints: Any
    ) -> None:
        """If the condition holds, copy a word or more, aligned, to shared memory; zeros, if the mask is false."""

    def commit_copies(self, b: Builder) -> None: ...

    def wait_for_copies(self, b: Builder, pending: int) -> None: ...

    def operand(self, b: Builder, instruction: MatrixInstruction, registers: Sequence[Value]) -> Sequence[Value]:
        """A fragment's registers, in their order, as `multiply` takes them. Several multiplies share the result."""

    def multiply(
        self,
        b: Builder,
        instruction: MatrixInstruction,
        left: Sequence[Value],
        right: Sequence[Value],
        c: Sequence[Value],
    ) -> Sequence[Value]:
        """The accumulators are elements, in their fragment's order. If it gives them as a vector, it takes one too."""
