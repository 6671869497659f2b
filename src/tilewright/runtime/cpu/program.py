"""A kernel's machine code, loaded and ready to run."""

from __future__ import annotations

import ctypes
import json
import math
import struct
from collections.abc import Sequence
from ctypes import c_char_p, c_float, c_int32, c_int64, c_void_p
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tilewright.errors import KernelError, Location
from tilewright.ir.types import SCALAR_TYPES
from tilewright.runtime.arrays import Array
from tilewright.runtime.cpu.loader import Library
from tilewright.runtime.cpu.native import native_library
from tilewright.runtime.grid import Grid
from tilewright.runtime.settings import current_settings
from tilewright.runtime.slots import pack_slots
from tilewright.targets.cpu import abi

if TYPE_CHECKING:
    from tilewright.compiler.compilation import Compilation

_RunGrid = ctypes.PYFUNCTYPE(c_int32, c_void_p, c_char_p, c_int64, c_void_p)
_Fault = c_int64 * abi.FAULT_SLOTS

# Guesses at the nanoseconds that a program takes, which the first launch replaces with a measurement.
_COST_OF_ELEMENT = 0.25
_COST_WITH_LOOPS = 50_000.0


class _Kernel(ctypes.Structure):
    """`%Kernel` of grid.ll."""

    _fields_: ClassVar = [("entry", c_void_p), ("scratch_bytes", c_int64), ("cost", c_float)]


class CpuProgram:
    def __init__(self, compilation: Compilation) -> None:
        binary, metadata = compilation.build
        self.parameter_types = compilation.parameter_types
        self._sites = metadata["sites"]
        self._library = Library(binary, [abi.ENTRY], {abi.PRINT_HOOK: _PRINT_ADDRESS})
        self._run_grid = _RunGrid(native_library()["run_grid"])
        work = metadata.get("work")
        cost = _COST_WITH_LOOPS if work is None else max(work, 1) * _COST_OF_ELEMENT
        self._kernel = _Kernel(self._library[abi.ENTRY], max(metadata["scratch_bytes"], ctypes.sizeof(_Fault)), cost)
        self.address = ctypes.addressof(self._kernel)

    def launch(self, grid: Grid, arguments: Sequence[Array | int | float]) -> None:
        slots = struct.pack("3q", *grid) + pack_slots(self.parameter_types, arguments)
        fault = _Fault()
        if status := self._run_grid(self.address, slots, current_settings().threads, fault):
            raise self._error(grid, status, list(fault))

    def raise_fault(self, report: bytes) -> None:
        """Raise what the native launcher reports: the grid, the kernel's status and the fault's slots."""
        x, y, z, status, *fault = memoryview(report).cast("q")
        raise self._error((x, y, z), status, fault)

    def _error(self, grid: Grid, status: int, fault: Sequence[int]) -> KernelError:
        site = self._sites[status - 1]
        rest, x = divmod(fault[0], grid[0])
        z, y = divmod(rest, grid[1])
        location = Location(*site["location"]) if site["location"] else None
        return KernelError(f"assertion failed in program {(x, y, z)}: {site['message']}", location)


@ctypes.CFUNCTYPE(None, c_char_p, ctypes.POINTER(c_int32), c_void_p)
def _print(site_text: bytes, program: Sequence[int], address: int) -> None:
    from tilewright.debug.interpreter.numbers import dtype_of
    from tilewright.debug.printing import format_print

    site = json.loads(site_text)
    values = []
    for name, shape in site["values"]:
        dtype = dtype_of(SCALAR_TYPES.get(name, SCALAR_TYPES["u64"]))  # the others are pointers
        size = math.prod(shape) * dtype.itemsize
        values.append(np.frombuffer(ctypes.string_at(address, size), dtype).reshape(shape))
        address += size + -size % 8
    print(
        format_print(program[:3], site["message"], values, site["hex"]) + "\n", end=""
    )  # one write, so lines stay whole


_PRINT_ADDRESS = ctypes.cast(_print, c_void_p).value or 0
