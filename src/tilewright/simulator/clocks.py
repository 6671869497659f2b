"""Vector clocks: which earlier accesses each thread of a block is ordered after.

Every access takes the next *time* and belongs to an *agent*: a thread, or an asynchronous unit that works for one.
A *stamp* packs the two. A thread is ordered after a stamp when its clock for that agent has reached that time.

A clock has planes. `GENERIC` is plain happens-before. The `FENCED` ones count only the paths that pass through a
`fence.proxy.async` on their space, which TMA and `wgmma` need in order to see what stores and `cp.async` wrote,
and before they overwrite shared memory that loads have read.
"""

from collections.abc import Hashable

import numpy as np

from .errors import Site
from .types import Array

AGENT_BITS = 16
AGENT_MASK = (1 << AGENT_BITS) - 1
GENERIC = 0
FENCED = {"shared": 1, "global": 2}


class Clocks:
    def __init__(self, threads: int, uses_async_proxy: bool) -> None:
        planes = 1 + len(FENCED) * uses_async_proxy
        self.threads = threads
        self.uses_async_proxy = uses_async_proxy
        self.sites: list[Site | None] = [None]  # by time
        self.barriers = 0  # block-wide ones, so far
        self._seen = np.zeros((threads, planes, threads), np.int32)
        # A block-wide barrier only raises the floor, which counts for every thread, to the best that any has seen.
        self._best = np.zeros((planes, threads), np.int32)
        self._floor = np.zeros((planes, threads), np.int32)
        self._floor_stamps = np.full(threads, AGENT_MASK, np.int64)
        self._units: dict[Hashable, int] = {}
        self.is_generic = np.ones(threads, bool)  # by agent: whether it works through the generic proxy

    @property
    def now(self) -> int:
        return len(self.sites) - 1

    def tick(self, site: Site) -> int:
        """Starts a new time, and returns agent 0's stamp for it."""
        self.sites.append(site)
        return (len(self.sites) - 1) << AGENT_BITS

    def unit(self, key: Hashable, count: int = 1, generic: bool = False) -> int:
        """The first of `count` agents that stand for an asynchronous unit."""
        if key not in self._units:
            self._units[key] = len(self._floor_stamps)
            self._seen, self._best, self._floor = (_extend(x, count, 0) for x in (self._seen, self._best, self._floor))
            self._floor_stamps = _extend(self._floor_stamps, count, AGENT_MASK)
            self.is_generic = _extend(self.is_generic, count, generic)
        return self._units[key]

    def has_unit(self, key: Hashable) -> bool:
        return key in self._units

    def block_barrier(self) -> None:
        self.barriers += 1
        self._best[GENERIC, : self.threads] = self.now
        self._floor = self._best.copy()
        self._floor_stamps = (self._floor[GENERIC].astype(np.int64) << AGENT_BITS) | AGENT_MASK

    def release(self, threads: Array) -> Array:
        """All that these threads have done or are ordered after."""
        clock = self._seen[threads].max(axis=0)
        clock[GENERIC, threads] = self.now
        return clock

    def acquire(self, threads: Array, clock: Array) -> None:
        width = clock.shape[1]
        self._seen[threads, :, :width] = np.maximum(self._seen[threads, :, :width], clock)
        np.maximum(self._best[:, :width], clock, out=self._best[:, :width])

    def finished(self, agents: Array | int) -> Array:
        """A clock that covers all that these asynchronous units have begun so far."""
        clock = np.zeros_like(self._best)
        clock[GENERIC, agents] = self.now
        return clock

    def observe(self, threads: Array, agents: Array | int, times: Array) -> None:
        """Each thread learns that its agent has finished what it began up to the given time."""
        self._seen[threads, GENERIC, agents] = np.maximum(self._seen[threads, GENERIC, agents], times)
        np.maximum.at(self._best[GENERIC], np.broadcast_to(agents, times.shape), times)

    def best_known(self, agents: Array) -> Array:
        """Up to what time some thread knows that each agent has finished."""
        return self._best[GENERIC].take(agents)

    def proxy_fence(self, threads: Array, spaces: tuple[str, ...]) -> None:
        fenced = np.maximum(self._seen[threads, GENERIC], self._floor[GENERIC])
        fenced[np.arange(len(threads)), threads] = self.now
        for plane in (FENCED[space] for space in spaces):
            self._seen[threads, plane] = np.maximum(self._seen[threads, plane], fenced)
            np.maximum(self._best[plane], fenced.max(axis=0), out=self._best[plane])

    def unsettled(self, stamps: Array) -> Array:
        """Which stamps no block-wide barrier has put behind every thread."""
        return stamps > self._floor_stamps.take(stamps & AGENT_MASK)

    def each_follows(self, threads: Array, stamps: Array) -> Array:
        """Whether each thread is ordered after the stamp beside it."""
        agents = stamps & AGENT_MASK
        known = np.maximum(self._seen[threads, GENERIC, agents], self._floor[GENERIC].take(agents))
        return (known >= stamps >> AGENT_BITS) | (agents == threads)

    def all_follow(self, threads: Array, stamps: Array, plane: int = GENERIC) -> Array:
        """Whether all the threads are ordered after each stamp."""
        agents, times = stamps & AGENT_MASK, stamps >> AGENT_BITS
        follow = self._floor[plane].take(agents) >= times
        if not follow.all():
            known = self._seen[threads, plane].min(axis=0)
            if len(threads) == 1 and plane == GENERIC:
                known[threads] = self.now
            follow |= known.take(agents) >= times
        return follow


def merge(a: Array | None, b: Array) -> Array:
    """The later of two clocks, agent by agent. One may be older than some agents."""
    if a is None:
        return b
    if a.shape[1] < b.shape[1]:
        a, b = b, a
    merged = a.copy()
    np.maximum(a[:, : b.shape[1]], b, out=merged[:, : b.shape[1]])
    return merged


def _extend(array: Array, count: int, fill: int) -> Array:
    return np.concatenate([array, np.full((*array.shape[:-1], count), fill, array.dtype)], axis=-1)


class AsyncGroups:
    """The `commit_group` and `wait_group` bookkeeping of each thread: the times of its commits."""

    def __init__(self, threads: int) -> None:
        self._count = np.zeros(threads, np.int64)
        self._times = np.zeros((threads, 16), np.int32)

    def commit(self, threads: Array, now: int) -> None:
        self._count[threads] += 1
        count = self._count[threads]
        if count.max() == self._times.shape[1]:
            self._times = _extend(self._times, self._times.shape[1], 0)
        self._times[threads, count] = now

    def finished_until(self, threads: Array, pending: int) -> Array:
        """Up to what time each thread's work is done once at most `pending` of its groups are left."""
        return self._times[threads, np.maximum(self._count[threads] - pending, 0)]
