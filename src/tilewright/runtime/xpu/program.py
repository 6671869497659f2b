"""A kernel that is loaded on a SYCL device.

SYCL copies a launch's arguments when it is submitted, and PyTorch reuses a freed tensor's memory only for later work
on the same stream. So nothing has to outlive a launch, and its event is dropped at once.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from ctypes import c_int, c_size_t, c_uint64
from typing import TYPE_CHECKING

from tilewright.errors import LaunchError, TilewrightError
from tilewright.language.lazy import cached_property
from tilewright.runtime.arrays import Array
from tilewright.runtime.grid import Grid
from tilewright.runtime.intel.program import IntelProgram
from tilewright.runtime.pytorch import is_tensor_class
from tilewright.runtime.slots import pack_slots
from tilewright.runtime.xpu import sycl
from tilewright.runtime.xpu.memory import mirror
from tilewright.runtime.xpu.native import NativeLaunches

if TYPE_CHECKING:
    from tilewright.compiler.compilation import Compilation
    from tilewright.runtime.drivers import NativeEntry
    from tilewright.runtime.intel.log import Log
    from tilewright.runtime.xpu.device import SyclDevice

_Range = c_size_t * 3  # SYCL's last axis is the fastest, and is OpenCL's first


class XpuProgram(IntelProgram):
    def __init__(self, compilation: Compilation, device: SyclDevice) -> None:
        super().__init__(compilation)
        self.device, self.threads = device, self.metadata["threads"]
        finalizer = getattr(compilation.target, "finalizer", None)
        is_finalized_here = bool(finalizer and device.gpu and finalizer.key == device.gpu.key)
        try:
            self.function = device.kernel_of(compilation.build, is_finalized_here)
        except TilewrightError as error:
            raise type(error)(error.message, self.location, error.hint) from None
        kinds = [
            sycl.POINTER_ARGUMENT if each.is_pointer else sycl.INTEGER_ARGUMENTS[each.element_bytes]
            for each in self.parameter_types
        ]
        kinds += [sycl.POINTER_ARGUMENT] * bool(self.metadata["reports"])
        self.kinds, self.work_group = (c_int * len(kinds))(*kinds), _Range(1, 1, self.threads)
        self._scalars = [index for index, kind in enumerate(kinds) if kind != sycl.POINTER_ARGUMENT]
        self._Words = c_uint64 * len(kinds)

    def native_entry(self) -> NativeEntry | None:
        """None if the launch must wait for its log, or if no array says which device is meant."""
        if self.metadata["reports"] or not any(each.is_pointer for each in self.parameter_types):
            return None
        return self._native.entry

    @cached_property
    def _native(self) -> NativeLaunches:
        return NativeLaunches(self)

    @property
    def most_programs(self) -> int:
        return 1 if self.compilation.options.launch_cooperative_grid else sycl.MOST_WORK_ITEMS // self.threads

    def grid_error(self, grid: Grid) -> LaunchError | None:
        if (error := super().grid_error(grid)) or math.prod(grid) <= self.most_programs:
            return error
        message = (
            f"the grid {grid} is too large: a launch on xpu takes at most {self.most_programs} programs "
            f"of {self.threads} threads"
        )
        return LaunchError(message, self.location, "use larger tiles, or loop in each program")

    def _run(self, grid: Grid, arguments: Sequence[Array | int | float], log: Log | None) -> None:
        for index, argument in enumerate(arguments):
            if isinstance(argument, Array) and not is_tensor_class(type(argument.owner)):
                self._check_address(index, argument)
        slots = pack_slots(self.parameter_types, arguments)
        try:
            if log is None:
                self._submit(grid, slots)
            else:
                with mirror(self.device, log, is_zero=True) as shared:
                    self._submit(grid, slots + shared.address.to_bytes(8, "little"))
        except TilewrightError as error:
            raise type(error)(error.message, self.location, error.hint) from None

    def _check_address(self, index: int, array: Array) -> None:
        """The driver takes any address, and the GPU is lost to the process once a kernel follows a wrong one."""
        if array.address and array.storage() and self.device.memory_kind(array.address) == sycl.UNKNOWN_MEMORY:
            name = self.compilation.parameters[index][0]
            message = f"argument {name}: {array.address:#x} is not in memory that xpu:{self.device.ordinal} can reach"
            raise LaunchError(message, self.location, "pass an xpu tensor, or a pinned one")

    def _submit(self, grid: Grid, slots: bytes) -> None:
        """dpctl takes a pointer as it is, and a scalar by its address."""
        values, arguments = self._Words.from_buffer_copy(slots), self._Words.from_buffer_copy(slots)
        for index in self._scalars:
            arguments[index] = ctypes.addressof(values) + 8 * index
        ranges = _Range(grid[2], grid[1], grid[0] * self.threads), self.work_group, 3
        launch = self.function, self.device.streams.queue(), arguments, self.kinds, len(arguments), *ranges, None, 0
        self.device.submit(f"the launch of {self.compilation.name}", "Queue_SubmitNDRange", *launch)

    def refusal(self, grid: Grid) -> TilewrightError:
        """Why the native launcher could not make a launch."""
        return self.grid_error(grid) or self.device.refusal(f"the launch of {self.compilation.name}", self.location)
