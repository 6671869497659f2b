"""How wide an access to global memory can be, which layout suits it, and what any other would cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.analysis.index.alignment import NOTHING, PROMISED, Alignment, Needs
from tilewright.analysis.index_bits import log2
from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.match import MASK_POSITIONS
from tilewright.ir.types import BF16, F16, F32
from tilewright.ir.values import Value
from tilewright.targets.gpu import ops as gpu
from tilewright.targets.gpu.linear_layout import Layout
from tilewright.targets.gpu.machine import WORD, Machine

# The places of the pointer and the mask among the operands.
ACCESSES = {kind: (0, mask) for kind, mask in MASK_POSITIONS.items()} | {gpu.COPY_ASYNC: (2, 3)}
_FAR = 4096  # bytes; a longer step is no better than an unknown one
_STORE_WEIGHT = 6
_BARRIER_COST = 16  # in the unit of `cost`


class GlobalAccess(NamedTuple):
    element_bytes: int
    steps: dict[int, int | None]  # for each bit of an element's index, the bytes between addresses, likely or sure
    run: tuple[int, ...]  # the bits of the elements that one instruction can move
    needs: tuple[Needs, ...]  # what each of those needs
    sure: int  # the bits whose steps are certain, ORed together
    is_distinct: bool  # no two elements share an address
    writes: bool
    machine: Machine

    @property
    def order(self) -> list[int]:
        """The bits, from those that move the address least. Those that don't move it at all come last."""

        def nearness(bit: int) -> int:
            step = self.steps[bit]
            return _FAR if step is None else min(abs(step), _FAR) or 2 * _FAR

        return list(dict.fromkeys((*self.run, *sorted(self.steps, key=nearness))))

    def vector(self, layout: Layout) -> tuple[int, ...]:
        """The part of the run that a layout keeps in one thread."""
        return self.run[: next((k for k, bit in enumerate(self.run) if bit in layout.threads), len(self.run))]

    def distance(self, index: int) -> int:
        """In elements, from the address at which the index's `sure` bits are clear."""
        return sum(step or 0 for bit, step in self.steps.items() if bit & index & self.sure) // self.element_bytes

    def needs_of(self, vector: tuple[int, ...]) -> Needs:
        return NOTHING.union(*self.needs[: len(vector)])

    def best_layout(self, thread_bits: int, longest: int | None = None, together: Sequence[int] = ()) -> Layout:
        """Every thread gets work before any gets a vector, which has at most `longest` elements.

        A later reader wants the bits `together` in one thread. They come before all of the vector but its first word.
        """
        vector = self.run[: log2(longest or self.machine.widest_access)]
        word = vector[: log2(max(WORD // self.element_bytes, 1))]
        own = list(dict.fromkeys((*word, *together, *vector)))[: max(len(self.steps) - thread_bits, 0)]
        return Layout.dealt(1 << len(self.steps), thread_bits, (*own, *self.order), len(own))

    def cost(self, layout: Layout) -> float:
        """For one warp: its instructions, and its sectors in fours. The cache hides most of a load's partial ones."""
        machine = self.machine
        steps = (self.steps[bit] for bit in layout.threads[: machine.lane_bits] if bit)
        sectors = 1 << sum(step is None or abs(step) >= machine.sector for step in steps)
        each = 1 + sectors * machine.sector / machine.bank_row * (_STORE_WEIGHT if self.writes else 1)
        return each * (1 << len(layout.registers) - len(self.vector(layout)))

    def tolerates(self, layout: Layout) -> bool:
        """Whether it is cheaper than the best layout and a conversion.

        A load's conversion counts twice: no later load passes its barrier, so their latencies no longer overlap.
        """
        best = self.best_layout(len(layout.threads))
        words = sum(1 << len(each.registers) for each in (layout, best)) * self.element_bytes / WORD
        return self.cost(layout) <= self.cost(best) + words + _BARRIER_COST * (1 if self.writes else 2)


def pointer_and_mask(op: Operation) -> tuple[Value, Value]:
    pointer, mask = ACCESSES[op.kind]
    return op.all_operands[pointer], op.all_operands[mask]


def describe_access(op: Operation, alignment: Alignment, machine: Machine) -> GlobalAccess:
    pointer, mask = pointer_and_mask(op)
    size, addresses, live = pointer.type.pointee.element_bytes, alignment[pointer], alignment[mask]
    steps = [bit.step for bit in addresses.bits]
    run: list[int] = []
    needs: list[Needs] = []
    while (width := size << len(run)) < _widest(op, machine) and width in steps:
        k = steps.index(width)
        stepping, level = addresses.bits[k].needs, live.bits[k].needs
        if stepping is None or level is None or live.bits[k].step != 0:
            break
        run.append(k)
        needs.append((stepping | level) - PROMISED)
    while run and addresses.divisibility(run) < log2(size) + len(run):
        run.pop()
    sure = {
        1 << k: abs(bit.step)
        for k, bit in enumerate(addresses.bits)
        if bit.step is not None and bit.needs == NOTHING and not bit.step % size
    }
    gaps = sorted(sure.values())
    is_distinct = len(gaps) == len(steps) and all(gap > sum(gaps[:k]) for k, gap in enumerate(gaps))
    by_bit = {1 << k: step for k, step in enumerate(steps)}
    writes = op.kind not in (ops.LOAD, gpu.COPY_ASYNC)
    return GlobalAccess(size, by_bit, tuple(1 << k for k in run), tuple(needs), sum(sure), is_distinct, writes, machine)


def _widest(op: Operation, machine: Machine) -> int:
    if op.kind is ops.ATOMIC:
        return machine.widest_sum if op.attrs["op"] == "add" and op.result.type.element in (F16, BF16, F32) else 0
    return 0 if op.kind is ops.CAS else machine.widest_access
