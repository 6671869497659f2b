"""A kernel that is loaded on a GPU."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_uint32, c_uint64, c_void_p
from typing import TYPE_CHECKING

from tilewright.language.lazy import cached_property
from tilewright.runtime.arrays import Array
from tilewright.runtime.cuda.api import bindings, call, error_for, function_address
from tilewright.runtime.cuda.native import NativeLaunches
from tilewright.runtime.cuda.program import NvidiaProgram
from tilewright.runtime.cuda.streams import ordered, pytorch_stream_finder, stream_finder
from tilewright.runtime.cuda.tensor_maps import HOST_ALIGNMENT, Encoding
from tilewright.runtime.drivers import NativeEntry
from tilewright.runtime.grid import Grid
from tilewright.targets.nvidia.tma.tensor_maps import TENSOR_MAP_BYTES

if TYPE_CHECKING:
    from tilewright.compiler.compilation import Compilation
    from tilewright.runtime.cuda.driver import CudaDriver

_EncodeTiled = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_uint32, *[c_void_p] * 5, *[c_int] * 4)


class CudaProgram(NvidiaProgram):
    driver: CudaDriver

    def __init__(self, compilation: Compilation, driver: CudaDriver) -> None:
        super().__init__(compilation, driver)
        self.function = driver.function_of(compilation.build)
        # With `debug`, a failed assertion is to be raised by its own launch.
        self._awaits_asserts = compilation.options.debug and not compilation.options.defer_asserts

    def native_entry(self) -> NativeEntry | None:
        """None if the launch must wait for its assertions, or if no array says which device is meant."""
        if self._awaits_asserts or not any(type.is_pointer for type in self.parameter_types):
            return None
        # Only PyTorch's tensors are launched natively. An entry that was made before it had streams would keep another.
        return self._native.entry if pytorch_stream_finder(self.driver.ordinal) else None

    @cached_property
    def _native(self) -> NativeLaunches:
        return NativeLaunches(self)

    def _count_resident(self) -> int:
        return self.driver.resident_blocks(self.function, self.metadata["threads"], self.metadata["shared"])

    def _encode(self, encoding: Encoding) -> bytes:
        """Not through cuda-bindings' wrapper, whose result can lack the alignment that the driver asks for."""
        buffer = ctypes.create_string_buffer(TENSOR_MAP_BYTES + HOST_ALIGNMENT)
        aligned = -(-ctypes.addressof(buffer) // HOST_ALIGNMENT) * HOST_ALIGNMENT
        data_type, rank, address, sizes, strides, box, steps, *modes = encoding
        arrays = [
            (c_uint64 * rank)(*sizes),
            (c_uint64 * rank)(*strides),
            *((c_uint32 * rank)(*a) for a in (box, steps)),
        ]
        encode = _EncodeTiled(function_address("cuTensorMapEncodeTiled"))
        with self.driver.current():
            if code := encode(aligned, data_type, rank, address, *arrays, *modes):
                raise error_for("cuTensorMapEncodeTiled", code, self.location)
        return ctypes.string_at(aligned, TENSOR_MAP_BYTES)

    def _run(self, grid: Grid, slots: bytes, maps: bytes, arguments: Sequence[Array | int | float]) -> None:
        values = ctypes.create_string_buffer(slots + maps)
        offsets = [*range(0, len(slots), 8), *range(len(slots), len(slots) + len(maps), TENSOR_MAP_BYTES)]
        pointers = (c_void_p * len(offsets))(*(ctypes.addressof(values) + offset for offset in offsets))
        stream, cuda = stream_finder(self.driver.ordinal, arguments)(), bindings()
        block = self.metadata["threads"], 1, 1, self.metadata["shared"]
        launch = self.function, *grid, *block, stream, ctypes.addressof(pointers)
        with self.driver.current(), ordered(self.driver.ordinal, arguments, stream) as must_wait:
            (code,) = (
                cuda.cuLaunchCooperativeKernel(*launch) if self.is_cooperative else cuda.cuLaunchKernel(*launch, 0)
            )
            if not code and (must_wait or (self._awaits_asserts and not call("cuStreamIsCapturing", stream))):
                (code,) = cuda.cuStreamSynchronize(stream)
            if code:
                raise error_for(f"the launch of {self.compilation.name}", code, self.location)
