"""Lets the native launcher run a kernel on a SYCL queue (launcher.ll), so that a repeated launch runs no Python."""

from __future__ import annotations

import ctypes
import functools
from ctypes import Structure, c_double, c_int64, c_void_p
from pathlib import Path
from typing import Any, ClassVar

from tilewright.runtime.drivers import NativeEntry
from tilewright.runtime.native.build import native_library
from tilewright.runtime.native.template import fill
from tilewright.runtime.slots import GridSizes
from tilewright.runtime.xpu import sycl

_CALLED = ("Queue_SubmitNDRange", "Event_Delete")


class Launch(Structure):
    _fields_: ClassVar = [
        ("kernel", c_void_p),
        ("find_queue", c_void_p),
        ("parameter_count", c_int64),
        ("kinds", c_void_p),
        ("work_group", c_void_p),
        ("threads", c_int64),
        ("most_programs", c_double),  # a product of three sizes can overflow an integer
    ]


class NativeLaunches:
    """For an `XpuProgram`. The two own all that `entry` points at."""

    def __init__(self, program: Any) -> None:
        self._fields = Launch(
            kernel=program.function,
            find_queue=id(program.device.streams.queue),
            parameter_count=len(program.kinds),
            kinds=ctypes.addressof(program.kinds),
            work_group=ctypes.addressof(program.work_group),
            threads=program.threads,
            most_programs=program.most_programs,
        )
        self.entry = NativeEntry(_run(), ctypes.addressof(self._fields), lambda grid, *_: program.refusal(grid))


@functools.cache
def _run() -> int:
    declared = {"Launch": Launch, "GridSizes": GridSizes}
    constants = {"pointer_argument": sycl.POINTER_ARGUMENT}
    imports: dict[str, Any] = {f"DPCTL{name}": ctypes.cast(sycl.function(name), c_void_p).value for name in _CALLED}
    return native_library(fill([Path(__file__).with_name("launcher.ll")], declared, constants), ["run"], imports)["run"]
