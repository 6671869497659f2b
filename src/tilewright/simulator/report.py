"""What a launch cost in memory traffic."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .accesses import Access
from .errors import Site, SourceLine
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
            # Only the distances matter, and where the first address is in its sector.
            offsets = access.addresses - (int(access.addresses[0]) & -32)
            self._sectors[access.site] += _sectors(b"" if access.proxy else access.threads.tobytes(), offsets.tobytes())
        elif not access.proxy:
            self._conflicts[access.site] += _conflicts(
                access.threads.tobytes(), access.addresses.tobytes(), access.size
            )

    def report(self) -> Report:
        conflicts, sectors = _by_line(self._conflicts), _by_line(self._sectors)
        return Report(sum(conflicts.values()), sum(sectors.values()), conflicts, sectors)


@lru_cache(maxsize=128)
def _sectors(threads: bytes, offsets: bytes) -> int:
    """Each warp's access is a request. With no threads, all of it is one."""
    keys = (np.frombuffer(offsets, np.int64) & -32) | (np.frombuffer(threads, np.int64) // WARP if threads else 0)
    keys.sort()
    return 1 + int(np.count_nonzero(keys[1:] != keys[:-1]))


@lru_cache(maxsize=2048)
def _conflicts(threads: bytes, addresses: bytes, size: int) -> int:
    """Extra passes through the banks. One pass serves 128 bytes: a warp, or a half or a quarter for wide accesses."""
    width = max(size, 4)
    slots = 4 * _BANKS // width
    phases = np.frombuffer(threads, np.int64) // slots
    words = (np.frombuffer(addresses, np.int64) & 0xFFFFFF) // width
    keys = np.sort(phases << 24 | words)
    distinct = keys[np.append(True, keys[1:] != keys[:-1])]
    depth = np.bincount((distinct >> 24) * slots + distinct % slots, minlength=(int(phases.max()) + 1) * slots)
    return int(np.maximum(depth.reshape(-1, slots).max(axis=1) - 1, 0).sum())


def _by_line(counts: Counter[Site]) -> dict[SourceLine | None, int]:
    lines: Counter[SourceLine | None] = Counter()
    for site, count in counts.items():
        lines[site.source] += count
    return dict(+lines)
