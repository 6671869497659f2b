"""The description of a GPU, from which every decision of the lowering is made. `emitter` writes its instructions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.ir.types import Type

WORD = 4  # bytes in a register, a shuffle and a bank of shared memory


class Fragment(NamedTuple):
    """Which element of a small matrix each register of each lane of a warp holds.

    For each bit of a register's number and of a lane's, it names the bit of a coordinate that this sets: "k3" is bit 3
    of the coordinate along k.
    """

    registers: tuple[str, ...]
    lanes: tuple[str, ...]


class MatrixInstruction(NamedTuple):
    """A warp's d[m, n] = a[m, k] @ b[k, n] + c[m, n].

    The instruction ignores the low `dropped_bits` of each f32 operand. A `compensated` dot wants them back: it
    multiplies what was dropped from each operand by what was kept of the other, too.
    """

    name: str
    m: int
    n: int
    k: int
    a: Fragment
    b: Fragment
    c: Fragment
    dropped_bits: int = 0
    compensated: bool = False
    left_bytes: int = WORD  # of `a` in each register


class CollectiveMove(NamedTuple):
    """A load or store of shared memory in which a lane holds other elements than those that it points at.

    Lane r points at row r, whose elements are adjacent. The fragment says who holds them, in bits of the row ("r0") and
    of the column ("c0"). It has shorter forms, which leave out the rows of its last `optional` registers.
    """

    name: str
    element_bytes: int
    fragment: Fragment
    optional: int = 0

    @property
    def columns(self) -> list[str]:
        """From the least significant up."""
        return sorted(name for name in (*self.fragment.registers, *self.fragment.lanes) if name[0] == "c")


@dataclass(frozen=True, eq=False)
class Machine:
    """Sizes are in bytes."""

    lane_bits: int  # the warp size is 2 ** lane_bits
    registers: int  # for all the blocks that run together
    shared_limit: int
    widest_access: int  # for one thread
    widest_sum: int  # of f16, bf16 or f32 that one atomic instruction can add
    sector: int  # the least that global memory moves
    bank_row: int  # what the banks of shared memory serve at once, a word each
    copies_asynchronously: bool  # from global to shared memory
    # By the element types of a, b and c, and for f32 operands the dot's `precision`.
    matrix_instructions: Mapping[tuple[Type, Type, Type, str | None], MatrixInstruction]
    collective_loads: tuple[CollectiveMove, ...]
    collective_stores: tuple[CollectiveMove, ...]
    most_shuffles: int | None = None  # in a kernel's text, if the assembler is slow over more (`lanes/routines.py`)
