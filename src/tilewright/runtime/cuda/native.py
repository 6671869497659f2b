"""Lets the native launcher run a GPU kernel (launcher.ll), so that a repeated launch runs no Python.

A tensor map is encoded once for each set of sizes and strides. Each launch copies it, and puts in its own address.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from ctypes import Structure, c_int32, c_int64, c_ubyte, c_void_p
from pathlib import Path
from typing import Any, ClassVar

from tilewright.ir.types import wrap_integer
from tilewright.runtime.cuda.api import error_for, function_address
from tilewright.runtime.cuda.streams import pytorch_stream_finder
from tilewright.runtime.cuda.tensor_maps import ALIGNMENT, HOST_ALIGNMENT, MOST_REMEMBERED, TensorMaps
from tilewright.runtime.drivers import NativeEntry
from tilewright.runtime.grid import Grid
from tilewright.runtime.native.build import native_library
from tilewright.runtime.native.template import fill
from tilewright.runtime.slots import GridSizes
from tilewright.targets.nvidia.tma.tensor_maps import TENSOR_MAP_BYTES

_CALLED: tuple[str, ...] = ("cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuTensorMapReplaceAddress")
_CALLED += ("cuLaunchKernel", "cuLaunchCooperativeKernel")


class Entry(Structure):
    """Finds a kernel's `Launch`, which is kept as a `bytes` object."""

    _fields_: ClassVar = [
        ("fixed", c_void_p),  # the launch, unless it depends on the arguments
        ("input_count", c_int64),
        ("inputs", c_void_p),  # the arguments that it depends on
        ("launches", c_void_p),  # a dictionary, by their values
        ("maker", c_void_p),  # makes the launch for new values
        ("values_bytes", c_int64),  # of all parameters
    ]


class Input(Structure):
    _fields_: ClassVar = [("slot", c_int64), ("ignored", c_int64)]  # the bits of it that don't matter


class Launch(Structure):
    """Its `Map`s follow it."""

    _fields_: ClassVar = [
        *((name, c_void_p) for name in ("function", "context", "find_stream")),
        *((name, c_int32) for name in ("threads", "shared_bytes")),
        *((name, c_int64) for name in ("parameter_count", "map_count", "is_cooperative")),
    ]


class Map(Structure):
    """The slot of a tensor map's array, and the map for an earlier address."""

    _fields_: ClassVar = [("slot", c_int64), ("earlier", c_ubyte * TENSOR_MAP_BYTES)]


class NativeLaunches:
    """For a `CudaProgram`. It owns all that `entry` points at."""

    def __init__(self, program: Any) -> None:
        self._program = program
        self._find_stream = pytorch_stream_finder(program.driver.ordinal)
        self._launches: dict[bytes, bytes] = {}
        self._maker = self._make
        types, maps = program.parameter_types, program.tensor_maps
        self._fixed = None if maps else self._pack(program)
        inputs = [Input(slot=at, ignored=-ALIGNMENT * types[at].is_pointer) for at in (maps.inputs if maps else ())]
        self._inputs = (Input * len(inputs))(*inputs)
        self._fields = Entry(launches=id(self._launches), maker=id(self._maker), values_bytes=8 * len(types))
        self._fields.fixed = self._fixed and id(self._fixed)
        self._fields.input_count, self._fields.inputs = len(inputs), ctypes.addressof(self._inputs)
        self.entry = NativeEntry(_run(), ctypes.addressof(self._fields), self._error)

    def _pack(self, program: Any, maps: Sequence[Map] = ()) -> bytes:
        launch = Launch(function=int(program.function), context=int(program.driver.context))
        launch.threads, launch.shared_bytes = program.metadata["threads"], program.metadata["shared"]
        launch.parameter_count, launch.map_count = len(program.parameter_types), len(maps)
        launch.find_stream, launch.is_cooperative = id(self._find_stream), program.is_cooperative
        return b"".join(map(bytes, (launch, *maps)))

    def _make(self, key: bytes, slots: bytes) -> bytes:
        program = self._program
        maps: TensorMaps = program.tensor_maps
        words = zip(memoryview(slots).cast("Q"), program.parameter_types, strict=True)
        values = dict(enumerate(wrap_integer(word, type) if type.is_integer else word for word, type in words))
        encodings = maps.encodings(values)
        if encodings is None:
            launch = self._pack(program.fallback)
        else:
            sources = zip(maps.bases, encodings, strict=True)
            packed = [Map(slot=at, earlier=(*maps.encode(each),)) for at, each in sources]
            launch = self._pack(program, packed)
        if len(self._launches) >= MOST_REMEMBERED:
            self._launches.clear()
        self._launches[key] = launch
        return launch

    def _error(self, grid: Grid, status: int, fault: Sequence[int]) -> Exception:
        program = self._program
        return program.grid_error(grid) or error_for(
            f"the launch of {program.compilation.name}", status, program.location
        )


@functools.cache
def _run() -> int:
    constants = {"map_bytes": TENSOR_MAP_BYTES, "map_alignment": HOST_ALIGNMENT}
    text = fill([Path(__file__).with_name("launcher.ll")], {**globals(), "GridSizes": GridSizes}, constants)
    return native_library(text, ["run"], {name: function_address(name) for name in _CALLED})["run"]
