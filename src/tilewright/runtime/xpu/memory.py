"""Device memory of our own: for logs, the sanitizer's table, and the autotuner's copies."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator

import numpy as np

from tilewright.errors import LaunchError, TilewrightError
from tilewright.runtime.arrays import Array, Device, element_of
from tilewright.runtime.gpu.span import DeviceSpan
from tilewright.runtime.xpu import sycl
from tilewright.runtime.xpu.device import SyclDevice

_FLUSH_FACTOR = 2  # times the last level of cache


class Allocation(DeviceSpan):
    """Its `address` is 0 if there was no room."""

    def __init__(self, device: SyclDevice, size: int, wait: Callable[[], object]) -> None:
        """`wait` is for all the work that may use it. Freeing does not wait by itself."""
        super().__init__(sycl.call("malloc_device", max(size, 1), device.streams.queue()) or 0, size)
        self._finalizer = weakref.finalize(self, _free, device, self.address, wait)
        self._finalizer.atexit = False

    def free(self) -> None:
        self._finalizer()


def _free(device: SyclDevice, address: int, wait: Callable[[], object]) -> None:
    if address:
        # After a kernel's fault, or in a forked child, the wait fails, and the next call that matters will say so.
        with contextlib.suppress(TilewrightError):
            wait()
            sycl.call("free_with_context", address, device.context)


def copy(device: SyclDevice, target: int, source: int, size: int) -> None:
    """This and `clear` go to the current stream, and do not wait."""
    if size:
        device.submit("a copy", "Queue_Memcpy", device.streams.queue(), target, source, size)


def clear(device: SyclDevice, target: int, size: int) -> None:
    if size:
        device.submit("to clear memory", "Queue_Memset", device.streams.queue(), target, 0, size)


@contextlib.contextmanager
def mirror(device: SyclDevice, host: np.ndarray, is_zero: bool = False) -> Iterator[Array]:
    """A copy of a contiguous array on the device, which is copied back once the current stream's work has finished."""
    if device.streams.is_capturing():
        message = "a launch that prints, asserts or is sanitized must be waited for, which an XPU graph cannot capture"
        raise LaunchError(message, hint="launch it outside the graph")
    memory = Allocation(device, host.nbytes, device.streams.wait)
    if not memory.address:
        raise LaunchError(f"xpu:{device.ordinal} has no room for {host.nbytes} bytes", hint="torch.xpu.empty_cache()")
    try:
        if is_zero:
            clear(device, memory.address, host.nbytes)
        else:
            copy(device, memory.address, host.ctypes.data, host.nbytes)
        yield Array(memory.address, element_of(host.dtype), Device("xpu", device.ordinal), False, memory)
        if host.flags.writeable:
            copy(device, host.ctypes.data, memory.address, host.nbytes)
        device.streams.wait()
    finally:
        memory.free()


def time_on_stream(
    device: SyclDevice, work: Callable[[], object], repeats: int, prepare: Callable[[], object]
) -> list[float]:
    """Each call starts with a cold cache, unless there is no memory left to flush it with."""
    streams = device.streams
    if streams.is_capturing():
        raise LaunchError("nothing can be timed while an XPU graph is captured", hint="launch it once before")
    flush, pairs = Allocation(device, _FLUSH_FACTOR * device.ask("GlobalMemCacheSize"), streams.wait), []
    try:
        for _ in range(repeats):
            prepare()
            if flush.address:
                clear(device, flush.address, flush.nbytes())
            start = streams.timestamp()
            work()
            pairs.append((start, streams.timestamp()))
        streams.wait()
    finally:
        flush.free()
    return [start.elapsed_time(end) / 1e3 for start, end in pairs]
