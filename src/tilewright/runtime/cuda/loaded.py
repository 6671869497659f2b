"""A kernel that is loaded on a GPU."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from tilewright.runtime.arrays import Array
from tilewright.runtime.cuda.api import bindings, call, error_for
from tilewright.runtime.cuda.native import NativeLaunches
from tilewright.runtime.cuda.program import GpuProgram
from tilewright.runtime.cuda.streams import stream_finder
from tilewright.runtime.cuda.tensor_maps import Encoding
from tilewright.runtime.drivers import NativeEntry
from tilewright.runtime.grid import Grid
from tilewright.targets.nvidia.tensor_maps import TENSOR_MAP_BYTES

if TYPE_CHECKING:
    from tilewright.compiler.compilation import Compilation
    from tilewright.runtime.cuda.driver import CudaDriver


class CudaProgram(GpuProgram):
    driver: CudaDriver

    def __init__(self, compilation: Compilation, driver: CudaDriver) -> None:
        super().__init__(compilation, driver)
        self.function = driver.function_of(compilation.build)

    def native_entry(self) -> NativeEntry | None:
        """None if the launch must wait for its assertions, or if no array says which device is meant."""
        if self.compilation.options.debug or not any(type.is_pointer for type in self.parameter_types):
            return None
        return self._native.entry

    @cached_property
    def _native(self) -> NativeLaunches:
        return NativeLaunches(self)

    def _encode(self, encoding: Encoding) -> bytes:
        cuda = bindings()
        with self.driver.current():
            tensor_map = call(
                "cuTensorMapEncodeTiled",
                cuda.CUtensorMapDataType(encoding.data_type),
                encoding.rank,
                encoding.address,
                [*map(cuda.cuuint64_t, encoding.sizes)],
                [*map(cuda.cuuint64_t, encoding.byte_strides or [0])],  # never a null pointer
                [*map(cuda.cuuint32_t, encoding.box)],
                [*map(cuda.cuuint32_t, encoding.steps)],
                cuda.CUtensorMapInterleave(encoding.interleave),
                cuda.CUtensorMapSwizzle(encoding.swizzle),
                cuda.CUtensorMapL2promotion(encoding.l2_promotion),
                cuda.CUtensorMapFloatOOBfill(encoding.fill),
            )
        return ctypes.string_at(tensor_map.getPtr(), TENSOR_MAP_BYTES)

    def _run(self, grid: Grid, slots: bytes, maps: bytes, arguments: Sequence[Array | int | float]) -> None:
        values = ctypes.create_string_buffer(slots + maps)
        offsets = [*range(0, len(slots), 8), *range(len(slots), len(slots) + len(maps), TENSOR_MAP_BYTES)]
        pointers = (ctypes.c_void_p * len(offsets))(*(ctypes.addressof(values) + offset for offset in offsets))
        stream, cuda = stream_finder(self.driver.ordinal, arguments)(), bindings()
        block = self.metadata["threads"], 1, 1, self.metadata["shared"]
        with self.driver.current():
            (code,) = cuda.cuLaunchKernel(self.function, *grid, *block, stream, ctypes.addressof(pointers), 0)
            if not code and self.compilation.options.debug and not call("cuStreamIsCapturing", stream):
                (code,) = cuda.cuStreamSynchronize(stream)  # so that a failed assertion is raised by its own launch
        if code:
            raise error_for(f"the launch of {self.compilation.name}", code, self.location)
