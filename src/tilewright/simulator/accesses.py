"""An instruction's access to memory, the cells that it covers, and a log of accesses to search by cell."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .clocks import Clocks
from .errors import Site
from .types import Array

_NOTHING = np.zeros(0, np.int64)


@dataclass(slots=True)
class Access:
    """One instruction's use of `size` bytes at each of `addresses`."""

    site: Site
    threads: Array  # the thread behind each address; with `proxy`, the threads that issue all of them together
    addresses: Array
    size: int
    agents: Array | None = None  # the asynchronous unit behind each address, if it is not the thread
    strong: bool = False  # atomic, volatile or with a scope: two of these never race
    proxy: bool = False  # made by TMA or wgmma
    non_coherent: bool = False

    def part(self, chosen: Array) -> "Access":
        threads = self.threads if self.proxy else self.threads[chosen]
        agents = None if self.agents is None else self.agents[chosen]
        addresses = self.addresses[chosen]
        return Access(self.site, threads, addresses, self.size, agents, self.strong, self.proxy, self.non_coherent)


def cells_of(offsets: Array, size: int, cell: int) -> Array:
    first = offsets >> (cell.bit_length() - 1)
    return first if size == cell else first.repeat(size // cell) + _ramp(len(first), size // cell)


@lru_cache(maxsize=64)
def _ramp(count: int, period: int) -> Array:
    return np.arange(count * period) % period


def per_cell(values: Array, size: int, cell: int) -> Array:
    return values if size == cell else values.repeat(size // cell)


class AccessLog:
    """Accesses of one kind, kept as they came until someone has to search them."""

    def __init__(self, clocks: Clocks, verb: str) -> None:
        self.verb = verb
        self.in_use = False
        self._clocks = clocks
        self._barriers = clocks.barriers
        self._recent: list[tuple[Array, int, Array]] = []
        self._recent_async: list[tuple[Array, int, Array]] = []
        self._cells, self._stamps, self._cell = _NOTHING, _NOTHING, 16

    def add(self, offsets: Array, size: int, stamps: Array, asynchronous: bool = False) -> None:
        if self._barriers != self._clocks.barriers:
            self._barriers = self._clocks.barriers
            self._recent.clear()
        (self._recent_async if asynchronous else self._recent).append((offsets, size, stamps))
        self.in_use = True

    def meet(self, cells: Array, cell: int, forget: bool = False) -> tuple[Array, Array]:
        """Every pair of one of `cells` and a logged access to it: the former's position, and the latter's stamp."""
        self._gather(cell)
        if not len(self._cells) or not len(cells):
            return _NOTHING, _NOTHING
        before = int(cells.min()) - 1
        wanted = np.zeros(int(cells.max()) - before + 2, bool)
        wanted[cells - before] = True
        hit = wanted.take(self._cells - before, mode="clip")
        if not np.count_nonzero(hit):
            return _NOTHING, _NOTHING
        logged, stamps = self._cells[hit], self._stamps[hit]
        if forget:
            self._cells, self._stamps = self._cells[~hit], self._stamps[~hit]
        order = np.argsort(cells, kind="stable")
        first = np.searchsorted(cells[order], logged, "left")
        counts = np.searchsorted(cells[order], logged, "right") - first
        positions = np.arange(counts.sum()) + (first - (np.cumsum(counts) - counts)).repeat(counts)
        return order[positions], stamps.repeat(counts)

    def _gather(self, cell: int) -> None:
        current = self._barriers == self._clocks.barriers
        entries = (self._recent if current else []) + self._recent_async
        if current and not entries and cell == self._cell:
            return
        entries.append((self._cells * self._cell, self._cell, self._stamps))
        cells = np.concatenate([cells_of(offsets, size, cell) for offsets, size, _ in entries])
        stamps = np.concatenate([per_cell(stamps, size, cell) for _, size, stamps in entries])
        keep = self._clocks.unsettled(stamps)
        self._cells, self._stamps, self._cell = cells[keep], stamps[keep], cell
        self._recent, self._recent_async, self._barriers = [], [], self._clocks.barriers
        self.in_use = len(self._cells) > 0
