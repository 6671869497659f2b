"""Launches a kernel that holds the sanitizer's checks, and turns the fault that it reports into an error."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.compiler.compilation import Compilation, location_from
from tilewright.debug.sanitizer import table
from tilewright.errors import KernelError
from tilewright.runtime.arrays import HOST, Array, element_of
from tilewright.runtime.cpu.program import CpuProgram
from tilewright.runtime.grid import Grid

if TYPE_CHECKING:
    from tilewright.runtime.drivers import Driver, Program

MOST_CELLS = 1 << 30  # races are not looked for in arrays past this many elements in all
_MOST_CELLS_KEPT = 1 << 28
# Two stores at one instant can miss each other's tags. A launch this small loses little by running on one thread.
_MOST_BYTES_IN_TURN = 1 << 20
_ANYWHERE = range((1 << 63) - 1)


class _Cells(threading.local):
    """Fresh memory is slow to touch, so a thread's launches share theirs, each with tags above those of the last."""

    def __init__(self) -> None:
        self._cells, self._used, self._next_tag = np.zeros(1, np.uint16), 0, 1

    def take(self, count: int, programs: int) -> tuple[np.ndarray, int]:
        if count > _MOST_CELLS_KEPT:
            return np.zeros(count, np.uint16), 1
        if count > len(self._cells):
            self._cells, self._used, self._next_tag = np.zeros(count, np.uint16), 0, 1
        elif self._next_tag + programs > table.TAGS:
            self._cells[: self._used], self._used, self._next_tag = 0, 0, 1
        self._used = max(self._used, count)
        self._next_tag += programs
        return self._cells, self._next_tag - programs


_cells = _Cells()


class SanitizedProgram:
    def __init__(self, program: Program, compilation: Compilation, driver: Driver) -> None:
        self._program, self._compilation = program, compilation
        self._mirror = getattr(driver, "mirror", _in_place)
        self._is_on_host = self._mirror is _in_place
        self._checks = program.checks if hasattr(program, "checks") else compilation.build.metadata["checks"]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._program, name)

    def launch(self, grid: Grid, arguments: Sequence[Array | int | float]) -> None:
        slots = np.zeros(table.slot(len(arguments)), np.int64)
        arrays = {index: array for index, array in enumerate(arguments) if isinstance(array, Array)}
        spans = {table.UNKNOWN: _ANYWHERE} | {index: _reach(array) for index, array in arrays.items()}
        for index, span in spans.items():
            slots[table.slot(index, table.START)] = span.start
            slots[table.slot(index, table.END)] = min(span.stop, _ANYWHERE.stop)
        count = self._place_cells(slots, arrays, spans) if self._is_on_host else 0
        cells, slots[table.FIRST_TAG] = _cells.take(count, math.prod(grid))
        launch, size = self._program.launch, sum(spans[index].stop - spans[index].start for index in arrays)
        if isinstance(self._program, CpuProgram) and size <= _MOST_BYTES_IN_TURN:
            launch = functools.partial(self._program.launch, in_turn=True)
        with self._mirror(slots) as shared:
            launch(grid, [*arguments, shared, _array(cells) if self._is_on_host else shared])
        if slots[table.CHECK]:
            raise self._error(slots.tolist(), grid, arrays)

    def _place_cells(self, slots: np.ndarray, arrays: dict[int, Array], spans: dict[int, range]) -> int:
        """Gives how many cells there are. Arrays that overlap share theirs, if their elements are of one size."""
        written = [index for index in arrays if self._compilation.accesses[index].is_written]
        count, shift, last_size, reached = 0, 0, 0, 0
        for size, start, index in sorted((arrays[i].element.element_bytes, spans[i].start, i) for i in written):
            first, end = start // size, -(-spans[index].stop // size)
            if count + end - first <= MOST_CELLS:
                if size != last_size or first >= reached:
                    shift, last_size, reached = count - first, size, first
                reached = max(reached, end)
                count = reached + shift
                slots[table.slot(index, table.CELLS)] = shift
        return count

    def _error(self, slots: list[int], grid: Grid, arrays: dict[int, Array]) -> KernelError:
        check = self._checks[slots[table.CHECK] - 1]
        location, program = location_from(check["location"]), f"program {tuple(slots[table.PROGRAM : table.DETAILS])}"
        if check["kind"] == "division":
            return KernelError(f"integer division by zero in {program} of {self._compilation.name}", location)
        address, origin, detail, size = slots[table.DETAILS : table.FIRST_TAG]
        array, name = arrays[origin], self._compilation.parameters[origin][0]
        size = array.element.element_bytes if check["kind"] == "race" else size
        index = (address - array.address) // size
        span = _reach(array)
        first, count = (span.start - array.address) // size, (span.stop - span.start) // size
        target = f"index {index} of `{name}`, which has size {count}" + (f" from index {first}" if first else "")
        access = f"the {check['access']} in {program} of {self._compilation.name}"
        if check["kind"] == "race":
            ids = tuple(map(int, np.unravel_index(detail, grid, order="F")))
            other = f"program {ids}" if math.prod(grid) <= table.TAGS else "another program"
            hint = "give each program its own elements, or use an atomic"
            return KernelError(f"race: {access} writes {target}, and so did {other}", location, hint)
        if detail != address:
            wrapped = (detail - array.address) // size
            hint = "compute the offset in 64 bits, as in `tl.program_id(0).to(tl.int64) * stride`"
            return KernelError(f"32-bit overflow: {access} means {target}, but wraps to {wrapped}", location, hint)
        return KernelError(f"out of bounds: {access} reaches {target}", location, "check the mask and the strides")


def _reach(array: Array) -> range:
    """A view reaches only its own elements. An object that tells no more than its address may reach anything."""
    return extent if (extent := array.extent()).start else array.storage()


def _array(host: np.ndarray) -> Array:
    return Array(host.ctypes.data, element_of(host.dtype), HOST, False, host)


def _in_place(host: np.ndarray) -> contextlib.AbstractContextManager[Array]:
    return contextlib.nullcontext(_array(host))
