"""Gives a device that cannot follow the host's pointers the arrays of one launch.

A kernel may reach all of the allocation that an argument is a view of. Allocations that overlap form one *region*,
which is copied as a unit, to the same place in a page. So the arguments keep their overlaps, strides and alignment.
An integrated GPU maps a large allocation instead, where it safely can.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.compiler.compilation import ArgumentAccess
from tilewright.errors import LaunchError, OutOfResources
from tilewright.runtime.arrays import ANYWHERE, Array
from tilewright.runtime.intel.opencl.api import binding, call
from tilewright.runtime.intel.opencl.queue import Queue

VARIABLE = "TILEWRIGHT_OPENCL_MEMORY"
SHARE, MAP, COPY = "share", "map", "copy"
LEAST_MAPPED_BYTES = 256 << 10  # mapping has the system pin pages, which is not worth it for less
ANY_ACCESS = ArgumentAccess(read=True, written=())
_PAGE_BYTES = 4096
_MARGIN_BYTES = 64 << 10  # on both sides of a copy: published kernels read a little past their arrays
_LINE_BYTES = 64  # Intel's driver maps only whole cache lines; it would copy anything else
_MISALIGNED_SUB_BUFFER = -13
_MOST_KEPT = 0.25  # of the device's memory, for the copies of later launches


def best_mode(device: Any) -> str:
    if device.svm_capabilities & binding().device_svm_capabilities.FINE_GRAIN_SYSTEM:
        return SHARE
    return MAP if device.host_unified_memory else COPY


def chosen_mode(best: str) -> str:
    mode = os.environ.get(VARIABLE) or best
    if mode not in (SHARE, MAP, COPY):
        raise LaunchError(f"{VARIABLE} is {SHARE}, {MAP} or {COPY}, not {mode!r}")
    if mode == SHARE != best:
        raise LaunchError(f"{VARIABLE} is {SHARE}, but this device cannot follow the host's pointers")
    return mode


class Placed(Array):
    """An array at the address of its copy on the device."""

    span: range
    block: Any  # keeps the copy allocated

    def storage(self) -> range:
        return self.span


@dataclasses.dataclass
class _Region:
    span: range
    members: dict[int, Array]  # by their places among the arguments
    is_used: bool = False
    written: list[Array] = dataclasses.field(default_factory=list)
    shift: int = 0  # from the host's addresses to the copy's
    before: np.ndarray | None = None  # what was copied, if only the changes may go back
    mapping: Any = None  # the buffer, if it is not copied


class _Pool:
    """A device's memory for copies. To allocate it takes longer than to fill it, so some is kept between launches."""

    def __init__(self, queue: Queue) -> None:
        from pyopencl.tools import SVMAllocator, SVMPool

        self._pool = SVMPool(SVMAllocator(queue.context))
        self._most_kept, self._largest = _MOST_KEPT * queue.device.global_mem_size, queue.device.max_mem_alloc_size

    def allocate(self, size: int, name: str) -> Any:
        if self._pool.alloc_size(self._pool.bin_number(size)) > self._largest:
            message = f"{name} needs a copy of {size} bytes, and the device's largest allocation is {self._largest}"
            raise OutOfResources(message, hint="a view is copied with all of its base, so pass a copy of a small one")
        return self._pool(size)

    def trim(self) -> None:
        if self._pool.managed_bytes > self._most_kept:
            self._pool.free_held()


_pool_of = functools.cache(_Pool)


class Transfer:
    """One launch's arrays on the device. `arguments` has a `Placed` array or a buffer in place of each.

    The queue's lock must be held from first to last: another thread may be launching on the same arrays.
    """

    def __init__(
        self,
        queue: Queue,
        arguments: Sequence[Any],
        names: Sequence[str],
        accesses: Sequence[ArgumentAccess],
        may_map: bool,
    ) -> None:
        """Arguments past the end of `accesses` are the runtime's own, and are read and written."""
        self._queue, self._pool, self._names = queue, _pool_of(queue), names
        self._pool.trim()
        self.arguments = list(arguments)
        self._regions = self._find_regions()
        queue.in_use.append((self, arguments))  # the copies to the device are not waited for
        self._mapped_to = 0  # OpenCL does not let buffers overlap
        for region in self._regions:
            for index, array in region.members.items():
                access = accesses[index] if index < len(accesses) else ANY_ACCESS
                region.is_used |= access.is_read or access.is_written
                if access.is_written and not array.is_read_only:
                    region.written.append(array)
            if not (may_map and self._map(region)):
                self._copy_in(region)

    def finish(self) -> None:
        """Give the host what the kernel, which has ended, wrote."""
        for region in self._regions:
            if region.written and region.mapping:
                read, size = binding().map_flags.READ, len(region.span)
                view, _ = binding().enqueue_map_buffer(self._queue.handle, region.mapping, read, 0, size, np.uint8)
                view.base.release().wait()
            elif region.written:
                self._copy_out(region)

    def _name(self, index: int) -> str:
        return f"argument {self._names[index]}" if index < len(self._names) else "a table of the runtime"

    def _find_regions(self) -> list[_Region]:
        spans = {}
        for index, array in enumerate(self.arguments):
            if isinstance(array, Array) and not isinstance(array, Placed):
                if array.storage() is ANYWHERE and array.axes() is None:
                    message = f"{self._name(index)} must be copied to the device, but it does not tell its size"
                    raise LaunchError(message, hint="pass a NumPy array or a tensor")
                spans[index] = _reachable(array)
        regions: list[_Region] = []
        for index, span in sorted(spans.items(), key=lambda item: item[1].start):
            if not regions or span.start >= regions[-1].span.stop:
                regions.append(_Region(span, {}))
            last = regions[-1]
            last.span = range(last.span.start, max(span.stop, last.span.stop))
            last.members[index] = self.arguments[index]
        return regions

    def _map(self, region: _Region) -> bool:
        """A kernel gets a buffer's start, and can reach nothing before that."""
        span, arrays, cl = region.span, region.members.values(), binding()
        if len(span) < LEAST_MAPPED_BYTES or any(array.address != span.start or array.is_read_only for array in arrays):
            return False
        lines = range(span.start - span.start % _LINE_BYTES, span.stop + -span.stop % _LINE_BYTES)
        # A GPU's cache may write back a whole line, over whatever the host has since put in the rest of it.
        if lines.start < self._mapped_to or (region.written and lines != span):
            return False
        whole = cl.Buffer(self._queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=_bytes_at(lines))
        try:
            region.mapping = whole.get_sub_region(span.start - lines.start, len(span))
        except cl.Error as error:  # Intel's GPUs take any multiple of 4 bytes, but OpenCL does not promise it
            if error.code != _MISALIGNED_SUB_BUFFER:
                raise
            return False
        self._mapped_to = lines.stop
        for index in region.members:
            self.arguments[index] = region.mapping
        return True

    def _copy_in(self, region: _Region) -> None:
        span = region.span
        size = (len(span) if region.is_used else 0) + 2 * _MARGIN_BYTES + _PAGE_BYTES
        block = self._pool.allocate(size, self._name(next(iter(region.members))))
        least = block.svm_ptr + _MARGIN_BYTES - span.start
        region.shift = least + -least % _PAGE_BYTES
        if region.is_used and span:
            if region.written and not any(_fills(array, span) for array in region.written):
                region.before = _bytes_at(span).copy()
            source = span.start if region.before is None else region.before.ctypes.data
            self._copy(span.start + region.shift, source, len(span), waits=False)
        for index, array in region.members.items():
            # An array that is never accessed has no copy, and only the low bits of its address can matter.
            shift = region.shift - (0 if region.is_used else (array.address - span.start) & -_PAGE_BYTES)
            self.arguments[index] = placed = Placed(*array._replace(address=array.address + shift))
            storage = _reachable(array)
            placed.span, placed.block = range(storage.start + shift, storage.stop + shift), block

    def _copy_out(self, region: _Region) -> None:
        """Another thread may have changed the rest of a view's base meanwhile, so there only the changes go back."""
        span = region.span
        if region.before is not None:
            after = np.empty_like(region.before)
            self._copy(after.ctypes.data, span.start + region.shift, len(span), waits=True)
            np.copyto(_bytes_at(span), after, where=after != region.before)
        elif span:
            self._copy(span.start, span.start + region.shift, len(span), waits=True)

    def _copy(self, target: int, source: int, size: int, waits: bool) -> None:
        call("clEnqueueSVMMemcpy", self._queue.handle.int_ptr, waits, target, source, size, 0, None, None)


def _reachable(array: Array) -> range:
    return array.extent() if (storage := array.storage()) is ANYWHERE else storage


def _fills(array: Array, span: range) -> bool:
    """Whether every byte of the span is in one of the array's elements."""
    size = array.element.element_bytes
    for stride, length in sorted((abs(stride), length) for length, stride in array.axes() or ()):
        if length > 1 and stride != size:
            return False
        size *= length
    return size == len(span)


def _bytes_at(span: range) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_char * len(span)).from_address(span.start)), np.uint8)
