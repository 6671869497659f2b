"""Checks kernels in another process, so that a crash or a hang is a finding like any other."""

from __future__ import annotations

import contextlib
import gc
import itertools
import multiprocessing
import os
import shutil
import signal
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from tilewright.fuzz.running import Failure, check


class Worker:
    def __init__(self, folder: Path, seconds: float) -> None:
        """It keeps its files in `folder`, and takes a check that lasts `seconds` for a hang."""
        self._folder = folder
        self._seconds = seconds
        self._start()

    def _start(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs, self._folder))
        self._process.start()
        theirs.close()
        assert self._process.pid
        self._group = self._process.pid

    def check(self, source: str, target: str) -> Failure | None:
        self._connection.send((source, target))
        try:
            if self._connection.poll(self._seconds):
                return self._connection.recv()
            failure = Failure("hang", f"no result in {self._seconds} seconds")
        except EOFError:
            self._process.join()
            failure = Failure("crash", f"the process ended with status {self._process.exitcode}")
        self.close()
        self._start()
        return failure

    def close(self) -> None:
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._group, signal.SIGKILL)  # with any assembler that it started
        self._process.kill()
        self._process.join()


def _serve(connection: Connection, folder: Path) -> None:
    if sys.platform != "win32":
        os.setpgrp()
    gc.freeze()  # or each full collection would go through every module again
    gc.set_threshold(50_000)
    cache = folder / "cache"
    os.environ.update(TILEWRIGHT_CACHE_DIR=str(cache), TILEWRIGHT_VERIFY=os.environ.get("TILEWRIGHT_VERIFY", "1"))
    for number in itertools.count():
        try:
            source, target = connection.recv()
        except EOFError:
            return
        path = folder / f"kernel{number}.py"
        path.write_text(source)
        connection.send(check(path, target))
        path.unlink()
        shutil.rmtree(cache, ignore_errors=True)
