"""A progress bar, which appears only when tuning takes a while and someone is watching."""

from __future__ import annotations

import sys
import time
from typing import Any

DELAY_SECONDS = 2.0


class Progress:
    def __init__(self, title: str, total: int) -> None:
        self._title, self._total, self._done = title, total, 0
        self._due = time.perf_counter() + DELAY_SECONDS
        self._bar: Any = None

    def step(self) -> None:
        self._done += 1
        if self._bar is not None:
            self._bar.update()
        elif time.perf_counter() > self._due and ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
            from tqdm.auto import tqdm

            self._bar = tqdm(desc=self._title, total=self._total, initial=self._done, unit="step", leave=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
