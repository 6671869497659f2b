"""Watches the registers that `wgmma` uses in the background.

Only instructions that touch such a register pay for the check. A `mov` is not a use, even if it packs or unpacks, since
ptxas gives its source and destination one register: it passes the state on.
"""

from collections import defaultdict
from operator import itemgetter

import numpy as np

from ..block import Block, Paths, Step
from ..decoding import Decoding
from ..errors import MissingFenceError, Site, UnfinishedCopyError
from ..types import WARPGROUP, Array


class Warpgroup:
    def __init__(self, block: Block, number: int) -> None:
        self.span = slice(number * WARPGROUP, (number + 1) * WARPGROUP)
        self.threads = np.arange(block.width)[self.span]
        self.mask = block.mask_of(self.threads)
        self.agent = block.clocks.unit(("wgmma", number))
        self.commits: list[int] = []  # their times
        self.finished = 0  # every wgmma issued up to this time has been waited for
        self._written: dict[int, tuple[int, Site]] = {}  # by register: the latest wgmma that writes it
        self._read: dict[int, tuple[int, Site]] = {}
        self._changed: set[int] = set()  # by other instructions, since a wgmma last used them
        self._fenced = self._ever_fenced = False

    def fence(self) -> None:
        self._fenced = self._ever_fenced = True
        self._changed.clear()

    def issue(self, site: Site, accumulators: list[int], inputs: list[int], now: int) -> None:
        # Compilers move register arithmetic across the fence, and ptxas copes: any fence since the last wgmma will do.
        if not self._fenced and not (self._ever_fenced and self._changed.isdisjoint(accumulators)):
            raise MissingFenceError("no wgmma.fence comes between the setting of this wgmma's registers and it")
        self.use(inputs, [])
        self._fenced = False
        self._changed.difference_update(accumulators)
        self._written.update(dict.fromkeys(accumulators, (now, site)))
        self._read.update(dict.fromkeys(inputs, (now, site)))

    def use(self, reads: list[int], writes: list[int]) -> None:
        for users, slots in ((self._written, reads + writes), (self._read, writes)):
            for slot in slots:
                if slot in users and users[slot][0] > self.finished:
                    raise UnfinishedCopyError(
                        f"a register is used while the wgmma at {users[slot][1]} may still be using it: "
                        "wgmma.commit_group or wgmma.wait_group is missing"
                    )
        self._changed.update(writes)

    def copy(self, sources: list[int], targets: list[int]) -> None:
        for users in (self._written, self._read):
            latest = max((users[slot] for slot in sources if slot in users), key=itemgetter(0), default=None)
            for target in targets:
                if latest:
                    users[target] = latest
                else:
                    users.pop(target, None)
        (self._changed.difference_update if self._changed.isdisjoint(sources) else self._changed.update)(targets)


class _Warpgroups(list[Warpgroup]):
    def __init__(self, block: Block) -> None:
        super().__init__(Warpgroup(block, number) for number in range(block.threads // WARPGROUP))


def warpgroups(block: Block, mask: Array) -> list[Warpgroup]:
    """Those that have a thread in the mask."""
    groups = block.state(_Warpgroups)
    return groups if mask is block.everyone else [group for group in groups if np.count_nonzero(mask[group.span])]


def watch_wgmma_registers(decodings: list[Decoding], steps: list[Step]) -> list[Step]:
    pending = [slot for op in decodings for slots in op.asynchronous for slot in slots]
    if not pending:
        return steps
    copies: defaultdict[int, list[int]] = defaultdict(list)
    for op in decodings:
        for source in op.reads if op.copies else ():
            copies[source] += op.writes
    watched: set[int] = set()
    while pending:
        slot = pending.pop()
        watched.add(slot)
        pending += copies.pop(slot, [])
    return [_watching(op, step, watched) for op, step in zip(decodings, steps, strict=True)]


def _watching(op: Decoding, step: Step, watched: set[int]) -> Step:
    if op.asynchronous[0] or (watched.isdisjoint(op.reads) and watched.isdisjoint(op.writes)):
        return step
    reads, writes, copies = op.reads, op.writes, op.copies and bool(op.reads)

    def watching(block: Block, mask: Array) -> Paths | None:
        for group in warpgroups(block, mask):
            if copies:
                group.copy(reads, writes)
            else:
                group.use(reads, writes)
        return step(block, mask)

    return watching
