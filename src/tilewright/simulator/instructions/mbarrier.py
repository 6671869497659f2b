"""Barriers in shared memory, which count arrivals and the bytes of bulk copies, phase after phase."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..accesses import Access
from ..block import Block, Paths, Step
from ..clocks import merge
from ..decoding import SCOPES, Decoding, instruction
from ..errors import IllegalInstructionError, SimulationError, Site, UnfinishedCopyError
from ..memory import BASE, WINDOWS
from ..syntax import Operand
from ..types import B64, PRED, U32, Array
from .async_copy import CopyUnits

_LARGEST_COUNT = (1 << 20) - 1
_VALID = np.uint64(0x6D_62_61_72_72_69_65_72)  # what an initialised barrier holds, so that overwriting it is noticed


@dataclass
class MBarrier:
    offset: int
    expected: int
    pending: int
    bytes_pending: int = 0
    phase: int = 0
    arrived: Array | None = None  # the clock of all arrivals so far
    completed: Array | None = None  # that clock when the last phase completed
    unawaited_copy: tuple[int, Site] | None = None  # the phase that the latest bulk copy counts for

    def update(self, block: Block, arrivals: int, nbytes: int, clock: Array | None) -> None:
        if not 0 <= self.pending - arrivals <= _LARGEST_COUNT or abs(self.bytes_pending + nbytes) > _LARGEST_COUNT:
            raise IllegalInstructionError(
                f"the mbarrier at byte {self.offset} of shared memory waits for {self.pending} arrivals and "
                f"{self.bytes_pending} bytes, and cannot take {arrivals} arrivals and {nbytes} more bytes"
            )
        self.pending -= arrivals
        self.bytes_pending += nbytes
        if clock is not None:
            self.arrived = merge(self.arrived, clock)
        if self.pending == 0 and self.bytes_pending == 0:
            self.phase, self.pending, self.completed = self.phase + 1, self.expected, self.arrived
            block.progressed = True


class MBarriers:
    def __init__(self, block: Block) -> None:
        self._block = block
        self._barriers: dict[int, MBarrier] = {}

    def initialize(self, access: Access, counts: Array) -> None:
        self._block.memory.store("shared", access, np.full(len(counts), _VALID))
        for address, count in zip(access.addresses.tolist(), counts.tolist(), strict=True):
            if not 1 <= count <= _LARGEST_COUNT:
                raise IllegalInstructionError(f"an mbarrier counts 1 to {_LARGEST_COUNT} arrivals, not {count}")
            self._barriers[address] = MBarrier(address - BASE, count, count)

    def find(self, access: Access) -> list[tuple[MBarrier, Array]]:
        """Each barrier that an instruction names, with the threads that name it."""
        invalid = self._block.memory.load("shared", access).view(np.uint64) != _VALID
        found = []
        for address in sorted(set(access.addresses.tolist())):
            naming = access.addresses == address
            if address not in self._barriers or invalid[naming].any():
                raise IllegalInstructionError(f"byte {address - BASE} of shared memory is not a valid mbarrier")
            found.append((self._barriers[address], access.threads[naming]))
        return found

    def complaint(self) -> SimulationError | None:
        for barrier in self._barriers.values():
            if barrier.unawaited_copy:
                message = "the block ends without having waited for this copy into its shared memory"
                return UnfinishedCopyError(message, barrier.unawaited_copy[1])
        return None


def barrier_access(op: Decoding, operand: Operand, space: str, strong: bool = True) -> Callable[[Block, Array], Access]:
    addresses, window = op.addresses(operand, space), WINDOWS["shared"] if space == "generic" else 0
    return lambda block, threads: Access(op.site, threads, addresses(block, threads) - window, 8, strong=strong)


def _orders_memory(op: Decoding, default: str) -> bool:
    op.option(SCOPES[:2])
    return op.option((default, "relaxed")) != "relaxed"


@instruction("mbarrier.init")
def _initialize(op: Decoding) -> Step:
    op.type("b64")
    address, count = op.operands(2)
    access, counts = barrier_access(op, address, op.space("shared"), strong=False), op.source(count, U32)

    def step(block: Block, mask: Array) -> None:
        block.state(MBarriers).initialize(access(block, mask.nonzero()[0]), block.registers[counts][mask])

    return step


@instruction("mbarrier.inval")
def _invalidate(op: Decoding) -> Step:
    op.type("b64")
    access = barrier_access(op, op.operands(1)[0], op.space("shared"), strong=False)

    def step(block: Block, mask: Array) -> None:
        threads = mask.nonzero()[0]
        block.memory.store("shared", access(block, threads), np.zeros(len(threads), np.uint64))

    return step


@instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def _arrive(op: Decoding) -> Step:
    op.type("b64")
    expects, releases, drops = op.flag("expect_tx"), _orders_memory(op, "release"), op.name.endswith("drop")
    state, address, *amount = op.operands(3 if expects else 2, 3)
    if amount and not op.flag("noComplete"):
        op.require(90, ".expect_tx" if expects else "a count")
    target, access = op.target(state, B64), barrier_access(op, address, op.space("shared"))
    counts = op.source(1 if expects or not amount else amount[0], U32)
    byte_counts = op.source(amount[0] if expects else 0, U32)

    def step(block: Block, mask: Array) -> None:
        for barrier, threads in block.state(MBarriers).find(access(block, mask.nonzero()[0])):
            arrivals, nbytes = (int(block.registers[slot][threads].sum()) for slot in (counts, byte_counts))
            block.scatter(target, np.full(len(threads), barrier.phase, np.uint64), threads)
            barrier.expected -= arrivals * drops
            barrier.update(block, arrivals, nbytes, block.clocks.release(threads) if releases else None)

    return step


@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def _count_bytes(op: Decoding) -> Step:
    op.require(90)
    op.type("b64")
    _orders_memory(op, "relaxed")
    address, amount = op.operands(2)
    access, byte_counts = barrier_access(op, address, op.space("shared")), op.source(amount, U32)
    sign = 1 if op.name == "mbarrier.expect_tx" else -1

    def step(block: Block, mask: Array) -> None:
        for barrier, threads in block.state(MBarriers).find(access(block, mask.nonzero()[0])):
            barrier.update(block, 0, sign * int(block.registers[byte_counts][threads].sum()), None)

    return step


@instruction("mbarrier.test_wait", "mbarrier.try_wait")
def _wait(op: Decoding) -> Step:
    """Threads that are told "not yet" let every other thread run before they go on."""
    tries = op.name == "mbarrier.try_wait"
    if tries:
        op.require(90)
    op.type("b64")
    by_parity, acquires = op.flag("parity"), _orders_memory(op, "acquire")
    result, address, phase, *_ = op.operands(3, 3 + tries)
    target, access = op.target(result, PRED), barrier_access(op, address, op.space("shared"))
    phases = op.source(phase, U32 if by_parity else B64)

    def step(block: Block, mask: Array) -> Paths | None:
        done = np.zeros(block.width, bool)
        for barrier, threads in block.state(MBarriers).find(access(block, mask.nonzero()[0])):
            passing = threads[block.registers[phases][threads] & 1 != barrier.phase & 1]
            done[passing] = True
            if len(passing) and acquires and barrier.completed is not None:
                block.clocks.acquire(passing, barrier.completed)
            if len(passing) and barrier.unawaited_copy and barrier.unawaited_copy[0] < barrier.phase:
                barrier.unawaited_copy = None
        block.write(target, done, mask)
        if np.array_equal(done, mask):
            return None
        block.enqueue(block.polling, op.pc + 1, mask ^ done)
        return [(op.pc + 1, done)]

    return step


@instruction("cp.async.mbarrier.arrive")
def _arrive_after_copies(op: Decoding) -> Step:
    """Without `.noinc` the barrier first expects one more arrival, so the two cancel."""
    op.type("b64")
    counts = op.flag("noinc")
    access = barrier_access(op, op.operands(1)[0], op.space("shared"))

    def step(block: Block, mask: Array) -> None:
        first = block.state(CopyUnits).first
        for barrier, threads in block.state(MBarriers).find(access(block, mask.nonzero()[0])):
            barrier.update(block, len(threads) * counts, 0, block.clocks.finished(first + threads))

    return step
