"""Finds unordered accesses to one stretch of memory, whatever order they happened to run in.

Memory is cut into cells as large as the smallest access so far. A shadow holds the stamp of each cell's last plain
write. Everything else that a later access could conflict with waits in logs, which a block-wide barrier empties. A
read is only appended there, so reading is cheap and writes do the work.
"""

import numpy as np

from .accesses import Access, AccessLog, cells_of, per_cell
from .clocks import AGENT_BITS, AGENT_MASK, FENCED, Clocks
from .errors import MissingFenceError, RaceError, SimulationError, UnfinishedCopyError, UninitializedReadError
from .segments import Segment
from .types import Array

_LONG_AGO = 1  # in the shadow: written, but by nothing that could still conflict. Zero is never written.


class RaceDetector:
    """One block's view of one segment."""

    def __init__(self, segment: Segment, clocks: Clocks) -> None:
        self._segment = segment
        self._clocks = clocks
        self._cell = segment.smallest_access
        self._shadow: Array | None = None
        # The stamp of each cell's last plain read, which needs a fence before TMA may overwrite it, barrier or not.
        self._readers: Array | None = None
        if clocks.uses_async_proxy and segment.space == "shared":
            self._readers = np.zeros(len(segment.bytes) // self._cell, np.int64)
        self._reads = AccessLog(clocks, "reads")
        self._strong_reads = AccessLog(clocks, "reads")
        self._strong_writes = AccessLog(clocks, "writes")
        self._twins = AccessLog(clocks, "writes")  # writes of the same value as the shadow's, and not ordered with it

    def read(self, access: Access, offsets: Array) -> None:
        if access.size < self._cell:
            self._refine(access.size)
        stamps = self._stamp(access)
        if self._shadow is not None or self._segment.space == "shared":
            cells = cells_of(offsets, access.size, self._cell)
            self._check_read(access, cells)
            if self._readers is not None and not (access.proxy or access.strong):
                self._readers[cells] = per_cell(stamps, access.size, self._cell)
        log = self._strong_reads if access.strong else self._reads
        log.add(offsets, access.size, stamps, access.agents is not None)

    def write(self, access: Access, offsets: Array, items: Array) -> None:
        """Call before the memory changes."""
        cells, stamps, earlier = self._begin_write(access, offsets)
        if access.strong:
            self._write_strongly(access, cells, stamps, earlier)
            return
        cell, shadow = self._cell, self._writers()
        values = items.view(f"V{cell}")
        self._check_overwrite(access, cells, earlier, values)
        for log in (self._reads, self._strong_reads, self._strong_writes):
            if log.in_use:
                # Whatever comes after this write need only be checked against it.
                self._require(access, "writes", cells, *log.meet(cells, cell, forget=True), log.verb)
        if access.proxy:
            self._require_fence(access, "writes", cells, earlier, "written")
            if self._readers is not None:
                self._require_fence(access, "writes", cells, self._readers.take(cells), "read")
        shadow[cells] = stamps
        displaced = shadow.take(cells) != stamps
        if np.count_nonzero(displaced):
            self._check_twins(access, cells, values)
            self._twins.add(cells[displaced] * cell, cell, stamps[displaced], access.agents is not None)

    def update(self, access: Access, offsets: Array) -> None:
        """An atomic read, change and write."""
        cells, stamps, earlier = self._begin_write(access, offsets)
        self._require_written(access, cells, earlier)
        self._write_strongly(access, cells, stamps, earlier)

    def _begin_write(self, access: Access, offsets: Array) -> tuple[Array, Array, Array]:
        if access.size < self._cell:
            self._refine(access.size)
        cells = cells_of(offsets, access.size, self._cell)
        return cells, per_cell(self._stamp(access), access.size, self._cell), self._writers().take(cells)

    def _write_strongly(self, access: Access, cells: Array, stamps: Array, earlier: Array) -> None:
        self._require(access, "writes", cells, np.arange(len(cells)), earlier, "writes")
        for log in (self._reads, self._twins):
            if log.in_use:
                self._require(access, "writes", cells, *log.meet(cells, self._cell), log.verb)
        self._writers()[cells] = np.maximum(earlier, _LONG_AGO)
        self._strong_writes.add(cells * self._cell, self._cell, stamps, access.agents is not None)

    def _stamp(self, access: Access) -> Array:
        return (access.threads if access.agents is None else access.agents) + self._clocks.tick(access.site)

    def _writers(self) -> Array:
        if self._shadow is None:
            self._shadow = np.zeros(len(self._segment.bytes) // self._cell, np.int64)
        return self._shadow

    def _refine(self, cell: int) -> None:
        if self._shadow is not None:
            self._shadow = self._shadow.repeat(self._cell // cell)
        if self._readers is not None:
            self._readers = self._readers.repeat(self._cell // cell)
        self._cell = self._segment.smallest_access = cell

    def _require_written(self, access: Access, cells: Array, writers: Array) -> None:
        if self._segment.space == "shared" and np.count_nonzero(writers) < len(writers):
            where = self._describe(access, "reads", cells, int(writers.argmin()))
            raise UninitializedReadError(f"{where}, which nothing has written")

    def _check_read(self, access: Access, cells: Array) -> None:
        writers = self._writers().take(cells)
        self._require_written(access, cells, writers)
        if access.non_coherent and np.count_nonzero(writers > _LONG_AGO):
            position = int(writers.argmax())
            where = self._describe(access, "reads", cells, position)
            other = self._clocks.sites[writers[position] >> AGENT_BITS]
            raise RaceError(f"{where} through the non-coherent cache, though this kernel wrote it at {other}")
        recent = self._clocks.unsettled(writers)
        if np.count_nonzero(recent):
            positions = recent.nonzero()[0]
            positions = positions[~self._follows(access, positions, writers[positions])]
            if len(positions) and self._twins.in_use:
                twinned, twins = self._twins.meet(cells, self._cell)
                positions = np.setdiff1d(positions, twinned[self._follows(access, twinned, twins)])
            self._require(access, "reads", cells, positions, writers[positions], "writes")
        if self._strong_writes.in_use and not access.strong:
            self._require(access, "reads", cells, *self._strong_writes.meet(cells, self._cell), "writes")
        if access.proxy:
            self._require_fence(access, "reads", cells, writers, "written")

    def _check_overwrite(self, access: Access, cells: Array, earlier: Array, values: Array) -> None:
        """Unordered writes are harmless when they write the same value, unless one is asynchronous."""
        positions = self._clocks.unsettled(earlier).nonzero()[0]
        if not len(positions) and not self._twins.in_use:
            return
        changed = self._segment.items(self._cell).take(cells) != values
        positions = positions[~self._follows(access, positions, earlier[positions])]
        if len(positions):
            harmful = positions[changed[positions] | (earlier[positions] & AGENT_MASK >= self._clocks.threads)]
            self._require(access, "writes", cells, harmful, earlier[harmful], "writes")
            self._twins.add(cells[positions] * self._cell, self._cell, earlier[positions])
        if self._twins.in_use:
            twinned, twins = self._twins.meet(cells[changed], self._cell, forget=True)
            self._require(access, "writes", cells, changed.nonzero()[0][twinned], twins, "writes")

    def _check_twins(self, access: Access, cells: Array, values: Array) -> None:
        """Threads of one instruction write one cell: they must agree."""
        order = np.argsort(cells, kind="stable")
        left, right = order[:-1], order[1:]
        disagree = (cells[left] == cells[right]) & (values[left] != values[right])
        if np.count_nonzero(disagree):
            pair = int(disagree.argmax())
            where = self._describe(access, "writes", cells, int(right[pair]))
            other = access.threads[left[pair] // (access.size // self._cell)]
            raise RaceError(f"{where}, while thread {other} writes a different value there")

    def _follows(self, access: Access, positions: Array, stamps: Array) -> Array:
        if access.proxy:
            return self._clocks.all_follow(access.threads, stamps)
        return self._clocks.each_follows(access.threads[positions // (access.size // self._cell)], stamps)

    def _require(self, access: Access, verb: str, cells: Array, positions: Array, stamps: Array, did: str) -> None:
        """Raises unless the access, at these positions among its cells, is ordered after these stamps."""
        if len(positions):
            ordered = self._follows(access, positions, stamps)
            if not ordered.all():
                culprit = int(ordered.argmin())
                where = self._describe(access, verb, cells, int(positions[culprit]))
                raise self._conflict(where, int(stamps[culprit]), did)

    def _require_fence(self, access: Access, verb: str, cells: Array, stamps: Array, was: str) -> None:
        unfenced = self._clocks.is_generic.take(stamps & AGENT_MASK)
        if np.count_nonzero(unfenced):
            unfenced &= ~self._clocks.all_follow(access.threads, stamps, FENCED[self._segment.space])
        if np.count_nonzero(unfenced):
            position = int(unfenced.argmax())
            other = self._clocks.sites[stamps[position] >> AGENT_BITS]
            raise MissingFenceError(
                f"{self._describe(access, verb, cells, position)}, which was {was} at {other}, "
                "with no fence.proxy.async ordered between the two"
            )

    def _conflict(self, where: str, stamp: int, did: str) -> SimulationError:
        agent, other = stamp & AGENT_MASK, self._clocks.sites[stamp >> AGENT_BITS]
        if agent < self._clocks.threads:
            return RaceError(f"race: {where}, thread {agent} {did} it at {other}, and nothing orders the two")
        return UnfinishedCopyError(
            f"{where}, but the asynchronous operation at {other} {did} it, and is not known to have finished: "
            "a wait for it, or a barrier after the wait, is missing"
        )

    def _describe(self, access: Access, verb: str, cells: Array, position: int) -> str:
        thread = access.threads[0 if access.proxy else position // (access.size // self._cell)]
        return f"thread {thread} {verb} {self._segment.describe(int(cells[position]) * self._cell)}"
