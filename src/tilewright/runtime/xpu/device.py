"""The device behind one of PyTorch's ordinals: what it has, and the kernels that are loaded on it."""

from __future__ import annotations

import base64
import dataclasses
import functools
import hashlib
from typing import Any

from tilewright.errors import KernelError, Location, TilewrightError
from tilewright.runtime.intel.generations import architecture_for
from tilewright.runtime.xpu import level_zero, sycl
from tilewright.runtime.xpu.pytorch import Streams
from tilewright.targets.base import Build
from tilewright.targets.intel.architectures import CPU, Architecture


class SyclDevice:
    """PyTorch's are all Level Zero's GPUs. Any other, such as SYCL's CPU device, builds from SPIR-V at each load."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.streams = ordinal, Streams(ordinal)
        queue = self.streams.queue()
        self.context = sycl.checked("to give the queue's context", "Queue_GetContext", queue)
        self.handle = sycl.checked("to give the queue's device", "Queue_GetDevice", queue)
        self.name = sycl.text("Device_GetName", self.handle)
        self.driver_version = sycl.text("Device_GetDriverVersion", self.handle)
        is_level_zero = sycl.call("Queue_GetBackend", queue) == sycl.LEVEL_ZERO
        self.gpu = level_zero.Gpu(self.context, self.handle, self.driver_version) if is_level_zero else None
        self.cores: int = self.gpu.properties.cores if self.gpu else self.ask("MaxComputeUnits")
        self.architecture = self._architecture()
        # Never unloaded: a queued launch or a captured graph may need the code long after we have let go of it.
        self._kernels: dict[bytes, tuple[int, Any]] = {}

    def ask(self, what: str) -> int:
        return int(sycl.call(f"Device_Get{what}", self.handle))

    def _architecture(self) -> Architecture:
        """The generation says what the compiler takes, and the device may have less: not every pvc has DPAS."""
        known = CPU
        if self.gpu:
            has = self.gpu.properties
            known = architecture_for(has.ip_version)
            known = dataclasses.replace(
                known,
                atomic_sum_bits=tuple(bits for bits in known.atomic_sum_bits if bits in has.atomic_sum_bits),
                dpas_width=known.dpas_width if has.dpas else 0,
                has_block_io=known.has_block_io and has.block_io,
            )
        return dataclasses.replace(
            known,
            sub_group_sizes=tuple(size for size in sycl.sub_group_sizes(self.handle) if size in known.sub_group_sizes),
            shared_limit=self.ask("LocalMemSize"),
            max_threads=min(self.ask("MaxWorkGroupSize"), known.max_threads),
            max_sub_groups=min(self.ask("MaxNumSubGroups"), known.max_sub_groups),
            has_fp64=known.has_fp64 and sycl.call("Device_HasAspect", self.handle, sycl.FP64),
        )

    def kernel_of(self, build: Build, is_finalized_here: bool) -> int:
        """A `sycl::kernel *`."""
        options = build.metadata["options"]
        key = hashlib.sha256(build.binary + options.encode()).digest()
        if key not in self._kernels:
            bundle: Any
            if self.gpu:
                native = base64.b64decode(build.metadata["native"]) if is_finalized_here else None
                bundle = self.gpu.bundle(native or self.gpu.finalize(build.binary, options), self.context)
            else:
                source = self.context, self.handle, build.binary, len(build.binary), options.encode(), 0, None
                bundle = sycl.checked("the kernel's SPIR-V", "KernelBundle_CreateFromSpirv", *source)
            kernel = sycl.checked("the kernel", "KernelBundle_GetKernel", bundle, build.metadata["entry"].encode())
            if self.gpu:
                level_zero.allow_indirect_access(kernel)
            self._kernels[key] = kernel, bundle
        return self._kernels[key][0]

    def submit(self, what: str, name: str, *arguments: Any) -> None:
        """Call a function that puts work on a queue, and gives its event."""
        if not (event := sycl.call(name, *arguments)):
            raise self.refusal(what)
        sycl.call("Event_Delete", event)

    def refusal(self, what: str, location: Location | None = None) -> TilewrightError:
        """The likeliest reason is that an earlier kernel has failed, which a wait then reports."""
        try:
            if not self.streams.is_capturing():
                self.streams.wait()
        except KernelError as error:
            return KernelError(error.message, location, error.hint)
        return sycl.refusal(what, location)

    def memory_kind(self, address: int) -> int:
        """A `DPCTLSyclUSMType`, for an address that is not null."""
        return int(sycl.call("USM_GetPointerType", address, self.context))

    def owns(self, address: int) -> bool:
        """For an address of a known kind. SYCL would end the process for any other."""
        owner = sycl.call("USM_GetPointerDevice", address, self.context)
        try:
            return bool(sycl.call("Device_AreEq", owner, self.handle))
        finally:
            sycl.call("Device_Delete", owner)


device_numbered = functools.cache(SyclDevice)
