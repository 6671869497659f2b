"""Timing of work that is finished when the call returns."""

from __future__ import annotations

import time
from collections.abc import Callable


def time_on_host(call: Callable[[], object], repeats: int, prepare: Callable[[], object]) -> list[float]:
    """The seconds that each of `repeats` calls takes. `prepare` runs before each, untimed."""
    seconds = []
    for _ in range(repeats):
        prepare()
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds
