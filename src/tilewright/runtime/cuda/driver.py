"""An NVIDIA GPU as a device. It works in the device's primary context, which PyTorch and CuPy use too."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.compiler.cache import digest
from tilewright.errors import CompilationError, LaunchError
from tilewright.runtime.arrays import Array, Device, element_of
from tilewright.runtime.cuda.api import OUT_OF_MEMORY, bindings, call, elapsed_seconds, error_for
from tilewright.runtime.cuda.loaded import CudaProgram
from tilewright.runtime.cuda.streams import stream_finder
from tilewright.runtime.drivers import DeviceInfo
from tilewright.runtime.gpu.span import DeviceSpan
from tilewright.targets.nvidia.architectures import WARP_SIZE
from tilewright.targets.nvidia.target import NvidiaTarget

if TYPE_CHECKING:
    from tilewright.compiler.compilation import Compilation
    from tilewright.runtime.tuning.memory import Memory
    from tilewright.targets.base import Build

_SHARED_WITHOUT_ASKING = 48 << 10
_FLUSH_FACTOR = 4  # of the L2's size; filling that much also takes long enough to hide the next launch's overhead
_UNSUPPORTED_PTX = 222
_REFUSED_CUBIN = (200, 209, 300)  # CUDA_ERROR_INVALID_IMAGE, NO_BINARY_FOR_GPU and INVALID_SOURCE


def device_count() -> int:
    return int(call("cuDeviceGetCount"))


def describe_devices() -> str:
    from tilewright.targets.nvidia.miscompiles import choose_assembler

    drivers = list(map(CudaDriver, range(device_count())))
    if not drivers:
        return "missing: the driver sees no GPU"
    names = "; ".join(f"{driver.name}, sm_{driver.info.arch}" for driver in drivers)
    return f"{names} (assembled by {choose_assembler(drivers[0].target.driver)})"


class CudaDriver:
    facts = frozenset({"divisibility", "disjoint"})
    is_timeable = True

    def __init__(self, ordinal: int) -> None:
        if not 0 <= ordinal < device_count():
            raise LaunchError(f"there is no GPU {ordinal}: the driver sees {device_count()}")
        self.ordinal = ordinal
        self._device = call("cuDeviceGet", ordinal)
        self.name = call("cuDeviceGetName", 256, self._device).partition(b"\0")[0].decode()
        capability = 10 * self._attribute("COMPUTE_CAPABILITY_MAJOR") + self._attribute("COMPUTE_CAPABILITY_MINOR")
        major, minor = divmod(int(call("cuDriverGetVersion")) // 10, 100)
        try:
            # Hopper's own schedule has not yet passed its tests on hardware, so it must be asked for.
            self.target = NvidiaTarget(capability, hopper=False, driver=(major, minor))
        except CompilationError as error:
            raise LaunchError(f"{self.name}: {error.message}") from None
        shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.info = DeviceInfo("cuda", capability, WARP_SIZE, self._attribute("MULTIPROCESSOR_COUNT"), shared_bytes)
        self.context = call("cuDevicePrimaryCtxRetain", self._device)
        # Never unloaded: a queued launch or a captured graph may need the code long after we have let go of it.
        self._functions: dict[bytes, Any] = {}

    def _attribute(self, name: str) -> int:
        attribute = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", attribute, self._device))

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Make this the thread's device for a while. The caller's own comes back afterwards."""
        call("cuCtxPushCurrent", self.context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    def load(self, compilation: Compilation) -> CudaProgram:
        try:
            return CudaProgram(compilation, self)
        except _CubinRefused:  # The driver can assemble PTX itself, but that must be written for its own faults.
            again = copy.copy(compilation)  # which may be of a subclass
            again.target = NvidiaTarget(self.info.arch, hopper=False, driver=self.target.driver, refuses_cubins=True)
            again.key, again._build = digest(compilation.key, again.target.key), None
            return CudaProgram(again, self)

    def function_of(self, build: Build) -> Any:
        image = build.metadata["ptx"].encode() + b"\0" if build.metadata.get("driver_assembles") else build.binary
        if image not in self._functions:
            with self.current():
                self._functions[image] = _load_function(image, build.metadata)
        return self._functions[image]

    def resident_blocks(self, function: Any, threads: int, shared_bytes: int) -> int:
        """How many of a function's blocks can run at once, in a cooperative launch."""
        if not self._attribute("COOPERATIVE_LAUNCH"):
            return 0
        with self.current():
            each = call("cuOccupancyMaxActiveBlocksPerMultiprocessor", function, threads, shared_bytes)
        return int(each) * self.info.processors

    def trial_memory(self, arguments: Sequence[Array]) -> Memory:
        """Where the autotuner keeps its copies of these."""
        from tilewright.runtime.cuda.trial_memory import TrialMemory

        return TrialMemory(self, arguments)

    def time(
        self, work: Callable[[], object], repeats: int, prepare: Callable[[], object], stream: int | None = None
    ) -> list[float]:
        """Each call starts with a cold L2, unless a framework's cache has left no memory to flush it with."""
        stream = stream_finder(self.ordinal)() if stream is None else stream
        size = _FLUSH_FACTOR * self._attribute("L2_CACHE_SIZE")
        with self.current(), contextlib.ExitStack() as cleanup:
            if call("cuStreamIsCapturing", stream):
                raise LaunchError("nothing can be timed while a CUDA graph is captured", hint="launch it once before")
            code, flush = bindings().cuMemAlloc(size)
            if not code:
                cleanup.callback(call, "cuMemFree", flush)
            elif int(code) != OUT_OF_MEMORY:
                raise error_for("cuMemAlloc", code)
            events = [call("cuEventCreate", 0) for _ in range(2 * repeats)]
            for event in events:
                cleanup.callback(call, "cuEventDestroy", event)
            pairs = list(zip(events[::2], events[1::2], strict=True))
            for start, end in pairs:
                prepare()
                if not code:
                    call("cuMemsetD8Async", flush, 0, size, stream)
                call("cuEventRecord", start, stream)
                work()
                call("cuEventRecord", end, stream)
            call("cuStreamSynchronize", stream)
            return [elapsed_seconds(start, end) for start, end in pairs]

    @contextlib.contextmanager
    def mirror(self, host: np.ndarray) -> Iterator[Array]:
        """A copy of a contiguous array on the device, which is copied back once all work there has finished."""
        with self.current(), contextlib.ExitStack() as cleanup:
            memory = call("cuMemAlloc", max(host.nbytes, 1))
            cleanup.callback(call, "cuMemFree", memory)
            call("cuMemcpyHtoD", memory, host.ctypes.data, host.nbytes)
            call("cuCtxSynchronize")  # that copy may still be on its way, and other streams don't wait for it
            yield Array(
                int(memory),
                element_of(host.dtype),
                Device("cuda", self.ordinal),
                False,
                DeviceSpan(int(memory), host.nbytes),
            )
            call("cuCtxSynchronize")
            if host.flags.writeable:
                call("cuMemcpyDtoH", host.ctypes.data, memory, host.nbytes)


class _CubinRefused(Exception):
    pass


def _load_function(image: bytes, metadata: Mapping[str, Any]) -> Any:
    code, module = bindings().cuModuleLoadData(image)
    if int(code) in _REFUSED_CUBIN and image.startswith(b"\x7fELF"):
        raise _CubinRefused
    if int(code) == _UNSUPPORTED_PTX:
        raise LaunchError(f"NVIDIA's driver is too old for this kernel's PTX on {metadata['arch']}", hint="update it")
    if code:
        raise error_for("cuModuleLoadData", code)
    function = call("cuModuleGetFunction", module, metadata["entry"].encode())
    if metadata["shared"] > _SHARED_WITHOUT_ASKING:
        attribute = bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", function, attribute, metadata["shared"])
    return function
