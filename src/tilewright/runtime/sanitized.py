"""Launches a kernel that holds the sanitizer's checks, and turns the fault that it reports into an error."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.analysis.index.origins import UNKNOWN
from tilewright.compiler.compilation import Compilation, location_from
from tilewright.compiler.locks import compiler_lock
from tilewright.debug.sanitizer import table
from tilewright.errors import KernelError, LaunchError
from tilewright.ir.types import I64, wrap_integer
from tilewright.language.lazy import cached_property
from tilewright.runtime.arrays import HOST, Array, read_numpy
from tilewright.runtime.drivers import Driver, Program
from tilewright.runtime.grid import Grid, cdiv

MOST_CELLS = 1 << 30  # races are not looked for in arrays past this many elements in all
MOST_ORDERED_CELLS = 1 << 28  # the same, where programs wait for each other
_MOST_CELLS_KEPT = 1 << 28
_LAST_TAG = (1 << 32) - 1
# Two accesses at one instant can miss each other's tags. A launch this small loses little by running on one thread.
_MOST_BYTES_IN_TURN = 1 << 20
_ANYWHERE = range((1 << 63) - 1)
_FIRST_TAG = table.TAGS_OF_PROGRAM  # above that of a fresh cell
_SKIP_INPUTS = "skip_input_races"
_VERBS = {"load": "reads", "store": "writes", "atomic": "updates"}


class _Cells(threading.local):
    """Fresh memory is slow to touch, so a thread's launches share theirs, each with tags above those of the last."""

    def __init__(self) -> None:
        self._cells, self._next_tag = np.zeros(1, np.uint32), _FIRST_TAG

    def take(self, count: int, programs: int) -> tuple[np.ndarray, int]:
        """At least `count` cells, and a tag above all that they hold."""
        tags = (1 + min(programs, table.TAGGED_PROGRAMS)) * table.TAGS_OF_PROGRAM
        if count > _MOST_CELLS_KEPT:
            return np.zeros(count, np.uint32), _FIRST_TAG
        if count > len(self._cells) or self._next_tag + tags > _LAST_TAG:
            self._cells, self._next_tag = np.zeros(max(count, 1), np.uint32), _FIRST_TAG
        self._next_tag += tags
        return self._cells, self._next_tag - tags


_cells = _Cells()


class SanitizedProgram:
    def __init__(self, program: Program, compilation: Compilation, driver: Driver) -> None:
        self._program, self._compilation, self._driver = program, compilation, driver
        self._mirror = getattr(driver, "mirror", lambda host: contextlib.nullcontext(read_numpy(host)))
        self._is_on_host = (memory := driver.info.memory) == HOST.kind
        if not (self._is_on_host or hasattr(driver, "mirror")):
            raise LaunchError(f"the sanitizer cannot run on {memory} devices", compilation.function.location)
        self._checks = program.checks if hasattr(program, "checks") else compilation.build.metadata["checks"]
        self._races = [check for check in self._checks if check["kind"] == "race"]
        self._stored = {origin for check in self._races for origin in check["stores"]}
        self._skips_inputs = not hasattr(program, "checks") and _SKIP_INPUTS not in compilation.options.disabled_passes
        self._has_clocks = any(check["is_guarded"] for check in self._races)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._program, name)

    @cached_property
    def _checking_inputs(self) -> SanitizedProgram:
        """A second build, for launches in which an input overlaps an output. It takes longer to compile."""
        own = self._compilation
        options = own.options._replace(disabled_passes=(*own.options.disabled_passes, _SKIP_INPUTS))
        compilation = Compilation(own.function, own.arguments, options, own.target)
        with compiler_lock:
            return SanitizedProgram(self._driver.load(compilation), compilation, self._driver)

    def launch(self, grid: Grid, arguments: Sequence[Array | int | float]) -> None:
        with getattr(self._program, "placing", contextlib.nullcontext)(arguments) as placed:
            self._launch_placed(grid, placed)

    def _launch_placed(self, grid: Grid, arguments: Sequence[Array | int | float]) -> None:
        arrays = {index: array for index, array in enumerate(arguments) if isinstance(array, Array)}
        spans = {index: _reach(array) for index, array in arrays.items()}
        head, programs = table.slot(len(arguments)), math.prod(grid)
        shifts, count = self._place_cells(arrays, spans) if programs > 1 else ({}, 0)
        if self._skips_inputs and not self._stored.issuperset(shifts):
            self._checking_inputs.launch(grid, arguments)
            return
        clocks = table.FIRST_PROGRAM_CLOCK + min(programs, table.PROGRAM_CLOCKS) if self._has_clocks else 0
        slots = np.zeros(head + clocks * table.CLOCK_WIDTH, np.int64)
        for index, span in ({UNKNOWN: _ANYWHERE} | spans).items():
            entry = slots[table.slot(index) :]
            entry[table.START], entry[table.END] = span.start, span.stop
            entry[table.PITCH], entry[table.WIDTH] = _rows(arrays.get(index))
            entry[table.CELLS] = shifts.get(index, table.NO_CELLS)
        slots[table.SECOND_CELLS], slots[table.CLOCKS] = count, head
        if self._has_clocks:  # these cells hold times too, which a later launch would take for tags
            cells, slots[table.LEAST_TAG] = np.zeros(2 * count + 1, np.int64).view(np.uint32), _FIRST_TAG
        else:
            cells, slots[table.LEAST_TAG] = _cells.take(count + count // table.GROUP, programs)
        launch, size = self._program.launch, sum(map(len, spans.values()))
        if size <= _MOST_BYTES_IN_TURN:
            launch = getattr(self._program, "launch_in_turn", launch)
        with self._mirror(slots) as shared:
            launch(grid, [*arguments, shared, read_numpy(cells) if self._is_on_host else shared])
        if slots[table.CHECK]:
            raise self._error(slots[:head].tolist(), grid, arrays)

    def _place_cells(self, arrays: dict[int, Array], spans: dict[int, range]) -> tuple[dict[int, int], int]:
        """Gives `table.CELLS` for each array that has cells, and how many elements have, in whole groups.

        Those that the kernel stores to have cells. Arrays that overlap share theirs, if their elements are of one size.
        """
        sizes = {index: array.element.element_bytes for index, array in arrays.items()}
        stored = [(sizes[index], spans[index]) for index in self._stored]
        chosen = [
            (sizes[index], span.start, index)
            for index, span in spans.items()
            if any(size == sizes[index] and span.start < to.stop and to.start < span.stop for size, to in stored)
        ]
        shifts: dict[int, int] = {}
        count, shift, last_size, reached = 0, 0, 0, 0
        for size, start, index in sorted(chosen):
            first, end = start // size, cdiv(spans[index].stop, size)
            if count + end - first <= (MOST_ORDERED_CELLS if self._has_clocks else MOST_CELLS):
                if size != last_size or first >= reached:
                    shift, last_size, reached = count - first, size, first
                reached = max(reached, end)
                count = cdiv(reached + shift, table.GROUP) * table.GROUP
                shifts[index] = shift
        return shifts, count

    def _error(self, slots: list[int], grid: Grid, arrays: dict[int, Array]) -> KernelError:
        check = self._checks[slots[table.CHECK] - 1]
        kind, location = check["kind"], location_from(check["location"])
        program = f"program {tuple(slots[table.PROGRAM : table.DETAILS])} of {self._compilation.name}"
        if kind == "division":
            return KernelError(f"integer division by zero in {program}", location)
        address, origin, *details = slots[table.DETAILS : table.LEAST_TAG]
        array, name = arrays[origin], self._compilation.parameters[origin][0]
        access = f"the {check['access']} in {program}"
        if kind == "race":
            cell, tag = divmod(address, 1 << 32)
            size = array.element.element_bytes
            target = _describe(array, name, (cell - slots[table.slot(origin, table.CELLS)]) * size, size)
            other, hint = self._other_access(check, tag - slots[table.LEAST_TAG], grid)
            return KernelError(f"race: {access} {_VERBS[check['access']]} {target}, and {other}", location, hint)
        size, actual = details
        target = _describe(array, name, address, size)
        if kind == "gap":
            pitch, width = (bytes // size for bytes in _rows(array))
            target += f" but is a view that holds only {width} of every {pitch}"
        elif actual != address:
            wrapped = (actual - _signed(array.address)) // size
            hint = "compute the offset in 64 bits, as in `tl.program_id(0).to(tl.int64) * stride`"
            return KernelError(f"32-bit overflow: {access} means {target}, but wraps to {wrapped}", location, hint)
        return KernelError(f"out of bounds: {access} reaches {target}", location, "check the mask and the strides")

    def _other_access(self, check: dict[str, Any], tag: int, grid: Grid) -> tuple[str, str]:
        """Words for the access that left the tag, and a hint for its race with the one that found it."""
        number, site = divmod((tag - table.TAGS_OF_PROGRAM) >> table.SITE_SHIFT, table.SITES)
        ids = tuple(map(int, np.unravel_index(number, grid, order="F")))
        program = f"program {ids}" if math.prod(grid) <= table.TAGGED_PROGRAMS else "another program"
        kind, place = "store" if tag & table.STORED else "load or atomic", ""
        if site < table.SITES - 1:
            other = next(each for each in self._races if each["site"] == site)
            kind, here, there = other["access"], location_from(check["location"]), location_from(other["location"])
            if there:
                place = f" at line {there.line}" + ("" if here and here.file == there.file else f" of {there.file}")
        words = "so did" if kind == check["access"] else f"races with the {kind} of"
        return f"{words} {program}{place}", _race_hint({kind, check["access"]}, check["is_guarded"], tag)


def _race_hint(kinds: set[str], is_guarded: bool, tag: int) -> str:
    if is_guarded and tag & table.GUARDED:
        return "both must hold the same lock, or this one must wait for a flag that is raised after the other"
    if is_guarded:
        return "what this program waited for does not show that the other access is over; raise a flag after it"
    if "atomic" in kinds:
        return "a GPU runs programs in any order: set the starting value before the launch, as with `torch.zeros`"
    if "load" in kinds:
        return "a GPU runs programs in any order: write to another array, use an atomic, or use two launches"
    return "give each program its own elements, or use an atomic"


def _describe(array: Array, name: str, address: int, size: int) -> str:
    """Counts in elements of `size` bytes, which differs from the array's own after a cast of the pointer."""
    span = _reach(array)
    index, first = ((at - _signed(array.address)) // size for at in (address, span.start))
    return f"index {index} of `{name}`, which has size {len(span) // size}" + (f" from index {first}" if first else "")


def _rows(array: Array | None) -> tuple[int, int]:
    """`table.PITCH` and `table.WIDTH`: the finest gaps of a view that come at one pitch throughout."""
    if array is not None:
        axes = sorted((abs(stride), size) for size, stride in array.axes() or () if size > 1 and stride)
        width = array.element.element_bytes
        for position, (stride, size) in enumerate(axes):
            if stride > width and all(outer % stride == 0 for outer, _ in axes[position:]):
                return stride, width
            width += stride * (size - 1)
    return table.NO_GAPS, table.NO_GAPS


def _reach(array: Array) -> range:
    """A view reaches only its own elements. An object that tells no more than its address may reach anything."""
    span = extent if (extent := array.extent()).start else array.storage()
    if not span.start and _signed(array.address) < 0:
        return range(-_ANYWHERE.stop, 0)
    start = _signed(span.start)
    return range(start, min(start + (span.stop - span.start), _ANYWHERE.stop))


def _signed(address: int) -> int:
    """As the checks see it, in an i64. The addresses of Intel's GPUs have the top bit set."""
    return wrap_integer(address, I64)
