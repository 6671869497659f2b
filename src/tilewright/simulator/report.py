"""What a launch cost in memory traffic."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .errors import Site, SourceLine
from .races import Access
from .types import WARP

_BANKS = 32


@dataclass(frozen=True)
class Report:
    """Counts over the whole grid. The key None stands for instructions that have no source line."""

    bank_conflicts: int
    global_sectors: int
    bank_conflicts_by_line: dict[SourceLine | None, int]
    global_sectors_by_line: dict[SourceLine | None, int]


class Counters:
    def __init__(self) -> None:
        self._conflicts: Counter[Site] = Counter()
        self._sectors: Counter[Site] = Counter()

    def count(self, space: str, access: Access) -> None:
        if space == "global":
            requests = 0 if access.proxy else access.threads // WARP
            keys = (access.addresses & -32) | requests
            keys.sort()
            self._sectors[access.site] += 1 + int(np.count_nonzero(keys[1:] != keys[:-1]))
        elif not access.proxy:
            self._conflicts[access.site] += _conflicts(
                access.threads.tobytes(), access.addresses.tobytes(), access.size
            )

    def report(self) -> Report:
        conflicts, sectors = _by_line(self._conflicts), _by_line(self._sectors)
        return Report(sum(conflicts.values()), sum(sectors.values()), conflicts, sectors)


@lru_cache(maxsize=2048)
def _conflicts(threads: bytes, addresses: bytes, size: int) -> int:
    """Extra passes through the banks. One pass serves 128 bytes: a warp, or a half or a quarter for wide accesses."""
    width = max(size, 4)
    slots = 4 * _BANKS // width
    phases = np.frombuffer(threads, np.int64) // slots
    words = (np.frombuffer(addresses, np.int64) & 0xFFFFFF) // width
    distinct = np.unique(phases << 24 | words)
    depth = np.bincount((distinct >> 24) * slots + distinct % slots, minlength=(int(phases.max()) + 1) * slots)
    return int(np.maximum(depth.reshape(-1, slots).max(axis=1) - 1, 0).sum())


def _by_line(counts: Counter[Site]) -> dict[SourceLine | None, int]:
    lines: Counter[SourceLine | None] = Counter()
    for site, count in counts.items():
        lines[site.source] += count
    return dict(+lines)
