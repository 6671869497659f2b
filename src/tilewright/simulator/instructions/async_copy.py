"""`cp.async`: each thread copies up to 16 bytes from global to shared memory, in the background.

The bytes move at once, but they belong to the thread's copy unit. No thread is ordered after that unit until a wait
says so, so any earlier use of the destination is reported.
"""

import numpy as np

from ..accesses import Access
from ..block import Block, Step
from ..clocks import AsyncGroups
from ..decoding import Decoding, instruction
from ..errors import IllegalInstructionError, MisalignedAddressError, SimulationError, UnfinishedCopyError
from ..types import PRED, U32, Array


class CopyUnits:
    def __init__(self, block: Block) -> None:
        self.first = block.clocks.unit("cp.async", block.width, generic=True)
        self.groups = AsyncGroups(block.width)
        self.latest = np.zeros(block.width, np.int32)  # when each thread began its last copy
        self._clocks = block.clocks

    def complaint(self) -> SimulationError | None:
        """Nothing promises that a copy lands before the block's shared memory goes to another block."""
        unawaited = self.latest[self._clocks.best_known(self.first + np.arange(len(self.latest))) < self.latest]
        message = "the block ends without having waited for this copy into its shared memory"
        return UnfinishedCopyError(message, self._clocks.sites[unawaited[0]]) if len(unawaited) else None


@instruction("cp.async.ca", "cp.async.cg")
def _copy(op: Decoding) -> Step:
    op.choice(("shared", "shared::cta"))
    op.choice(("global",))
    hints = op.skip_cache_hints()
    operands = op.operands(3 + hints, 4 + hints)
    destinations, sources = op.addresses(operands[0], "shared"), op.addresses(operands[1], "global")
    size = op.immediate(operands[2], (16,) if op.name.endswith("cg") else (4, 8, 16))
    limit = operands[3] if len(operands) - hints == 4 else size
    register = op.kernel.register(limit, op.syntax.scope) if isinstance(limit, str) else None
    ignores = register is not None and op.bits(register) == PRED.bits
    limit_slot = op.source(limit, PRED if ignores else U32)

    def step(block: Block, mask: Array) -> None:
        threads = mask.nonzero()[0]
        units = block.state(CopyUnits)
        agents = units.first + threads
        limits = block.registers[limit_slot].take(threads)
        data = _read(
            block,
            Access(op.site, threads, sources(block, threads), size, agents),
            size * ~limits if ignores else limits,
        )
        block.memory.store("shared", Access(op.site, threads, destinations(block, threads), size, agents), data)
        units.latest[threads] = block.clocks.now

    return step


def _read(block: Block, access: Access, lengths: Array) -> Array:
    """Reads the first `lengths` bytes at each address, and fills the rest with zeros."""
    size = access.size
    whole = lengths == size
    if np.count_nonzero(whole) == len(whole):
        return block.memory.load("global", access)
    if lengths.max() > size:
        raise IllegalInstructionError(f"thread {access.threads[lengths.argmax()]} has a source size above {size} bytes")
    data = np.zeros(len(lengths), f"V{size}")
    data[whole] = block.memory.load("global", access.part(whole))
    if np.count_nonzero(lengths) == np.count_nonzero(whole):
        return data
    rows, columns = ((np.arange(size) < lengths[:, None]) & ~whole[:, None]).nonzero()
    partial = access.part(rows)
    if (misaligned := partial.addresses % size != 0).any():
        raise MisalignedAddressError(f"thread {partial.threads[misaligned.argmax()]} copies from a misaligned address")
    partial.addresses, partial.size = partial.addresses + columns, 1
    data.view("V1")[rows * size + columns] = block.memory.load("global", partial)
    return data


def _commit(block: Block, mask: Array) -> None:
    block.state(CopyUnits).groups.commit(mask.nonzero()[0], block.clocks.now)


@instruction("cp.async.commit_group")
def _commit_group(op: Decoding) -> Step:
    op.operands(0)
    return _commit


@instruction("cp.async.wait_group", "cp.async.wait_all")
def _wait(op: Decoding) -> Step:
    everything = op.name.endswith("all")
    operands = op.operands(0 if everything else 1)
    pending = 0 if everything else op.immediate(operands[0], range(1 << 16))

    def step(block: Block, mask: Array) -> None:
        if everything:
            _commit(block, mask)
        units, threads = block.state(CopyUnits), mask.nonzero()[0]
        block.clocks.observe(threads, units.first + threads, units.groups.finished_until(threads, pending))

    return step
