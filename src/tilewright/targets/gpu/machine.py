"""What the lowering asks of a GPU: its sizes, and the lane IR of the instructions that have no common form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tilewright.ir.builder import Builder
from tilewright.ir.graph import Module
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import Type
from tilewright.ir.values import Value

if TYPE_CHECKING:
    from tilewright.passes.runner import Runner
    from tilewright.targets.gpu.schedule import Schedule

WIDEST_ACCESS = 16  # bytes, for one thread
WORD = 4  # bytes in a register, a shuffle and a bank of shared memory
BANK_ROW = 128  # bytes that shared memory serves at once
SECTOR = 32  # the least that global memory moves

Byte = tuple[Value, int]  # a word, and a place in it


class Fragment(NamedTuple):
    """An operand of a matrix instruction. "k3" is bit 3 of the coordinate along k."""

    registers: tuple[str, ...]
    lanes: tuple[str, ...]


class MatrixInstruction(NamedTuple):
    """A warp's d[m, n] = a[m, k] @ b[k, n] + c[m, n]."""

    name: str
    m: int
    n: int
    k: int
    a: Fragment
    b: Fragment
    c: Fragment


class Machine(Protocol):
    """Words are i32. A shared address is a pointer and a constant number of bytes after it."""

    lane_bits: int  # the warp size is 2 ** lane_bits
    shared_limit: int  # bytes
    registers: int  # for all the blocks that run together
    loads_matrices: bool  # `load_matrices` exists
    stores_matrices: bool
    widest_sum: int  # the bytes of f16, bf16 or f32 that one atomic instruction can add

    def schedule(self, module: Module, runner: Runner, recompute: bool) -> Schedule:
        """The way in which this kernel's dots get their operands."""

    def thread_id(self, b: Builder) -> Value: ...

    def shuffle(self, b: Builder, word: Value, lane: Value) -> Value:
        """The word that the given lane of this warp offers."""

    def shuffle_xor(self, b: Builder, word: Value, lanes: int) -> Value:
        """The word that is offered by the lane whose number differs in these bits."""

    def reduce_warp(self, b: Builder, kind: OpKind, value: Value) -> Value | None:
        """A reduction over a whole warp, if that is one instruction."""

    def widen_bytes(self, b: Builder, low: Byte, high: Byte, source: Type, to: Type) -> Value | None:
        """Two 8-bit numbers as the 16-bit floats of one word, if that is quicker than two casts."""

    def load_matrices(self, b: Builder, pointer: Value, offset: int, count: int, transposed: bool) -> Sequence[Value]:
        """A word from each of 1, 2 or 4 matrices of eight 16-byte rows. Lane `8 * i + r` points at row r of the i-th.

        Lane `4 * r + w` gets word w of row r; or transposed, the halves in column r of rows 2w and 2w + 1.
        """

    def store_matrices(self, b: Builder, pointer: Value, offset: int, words: Sequence[Value], transposed: bool) -> None:
        """The reverse of `load_matrices`."""

    def start_copy(
        self, b: Builder, to: Value, offset: int, source: Value, size: int, mask: Value, condition: Value, **hints: Any
    ) -> None:
        """If the condition holds, copy 4, 8 or 16 aligned bytes to shared memory; zeros, if the mask is false."""

    def commit_copies(self, b: Builder) -> None: ...

    def wait_for_copies(self, b: Builder, pending: int) -> None: ...

    def matrix_instruction(self, a: Type, b: Type, c: Type) -> MatrixInstruction | None:
        """For these element types. It may drop the low bits of f32 operands."""

    def multiply(
        self,
        b: Builder,
        instruction: MatrixInstruction,
        left: Sequence[Value],
        right: Sequence[Value],
        c: Sequence[Value],
    ) -> Sequence[Value]:
        """The operands are words, and the accumulators elements, each in the order of their fragment's registers."""
