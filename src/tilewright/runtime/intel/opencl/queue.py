"""An open device: its context, its one queue, and how to build for it and wait for it."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from tilewright.compiler.locks import compiler_lock
from tilewright.errors import CompilationError, LaunchError
from tilewright.runtime.intel.opencl.api import (
    binding,
    error_for,
    function,
    keeping_signal_handlers,
    translating_errors,
)

_POLLING_SECONDS = 1e-4
_MOST_LOG_LINES = 12
_pause: Callable[[], object] = getattr(os, "sched_yield", functools.partial(time.sleep, 0))


class _Process:
    """Whether OpenCL is in use. Its drivers' threads and handles do not survive `fork`."""

    has_queue = is_forked = False

    @classmethod
    def note_fork(cls) -> None:
        cls.is_forked = cls.has_queue


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Process.note_fork)


def check_not_forked() -> None:
    if _Process.is_forked:
        message = "OpenCL cannot be used in a process that was forked after its parent had used it"
        raise LaunchError(message, hint="start processes with multiprocessing.get_context('spawn')")


_queues: dict[int, Queue] = {}


def queue_of(device: Any) -> Queue:
    check_not_forked()
    with compiler_lock:
        if device.int_ptr not in _queues:
            _queues[device.int_ptr] = Queue(device)
        return _queues[device.int_ptr]


class Queue:
    """Commands run in order. Whoever holds `lock` owns the queue, and the arguments of every kernel built for it."""

    def __init__(self, device: Any) -> None:
        cl = binding()
        _Process.has_queue = True
        with translating_errors(), keeping_signal_handlers():
            self.device, self.context = device, cl.Context([device])
            self.handle = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.lock = threading.RLock()
        # Nothing can stop a kernel. So after Ctrl-C its memory must be kept until a later wait has ended.
        self.in_use: list[Any] = []
        self._requests: SimpleQueue[tuple[Any, threading.Lock]] | None = None

    def build(self, spirv: bytes, options: str) -> Any:
        with translating_errors():
            return self._built(binding().Program(self.context, spirv), options)

    def load(self, binary: bytes, options: str) -> Any:
        """A program from what `build` gave as its binary."""
        with translating_errors():
            return self._built(binding().Program(self.context, [self.device], [binary]), options)

    def _built(self, program: Any, options: str) -> Any:
        if status := function("clBuildProgram")(program.int_ptr, 0, None, options.encode(), None, None):
            log = program.get_build_info(self.device, binding().program_build_info.LOG).strip().splitlines()
            reason = "\n".join([error_for("clBuildProgram", status).message, *log[-_MOST_LOG_LINES:]])
            hint = "update the driver; if that does not help, report it"
            raise CompilationError(f"the driver of {self.device.name.strip()} refuses the kernel: {reason}", hint=hint)
        return program

    def wait(self, event: Any) -> int:
        """Gives the command's final status, which is negative if it failed.

        Python runs no signal handler while its main thread is in `clWaitForEvents`. So that thread polls for as long as
        a short kernel takes, and then leaves the call to another and waits on a lock, where Ctrl-C reaches it.
        """
        if threading.current_thread() is threading.main_thread():
            self.handle.flush()
            deadline = time.perf_counter() + _POLLING_SECONDS
            while event.command_execution_status > 0:
                if time.perf_counter() > deadline:
                    self._wait_elsewhere(event)
                    break
                _pause()
        _wait(event)  # only this promises that the host sees what the command wrote
        self.in_use.clear()
        return int(event.command_execution_status)

    def drain(self) -> None:
        """Wait for a kernel that Ctrl-C has left running, before a call that Ctrl-C could not end."""
        if self.in_use:
            self.wait(binding().enqueue_marker(self.handle))

    def _wait_elsewhere(self, event: Any) -> None:
        if self._requests is None:
            self._requests = SimpleQueue()
            threading.Thread(target=_serve, args=(self._requests,), name="tilewright-opencl", daemon=True).start()
        pending = threading.Lock()
        pending.acquire()
        self._requests.put((event, pending))
        while not pending.acquire(timeout=0.05):  # on Windows, or if another thread got the signal, only this wakes it
            pass


def _serve(requests: SimpleQueue[tuple[Any, threading.Lock]]) -> None:
    while True:
        event, pending = requests.get()
        _wait(event)
        del event
        pending.release()


def _wait(event: Any) -> None:
    with contextlib.suppress(binding().Error):  # the event's status tells
        event.wait()
