"""Builds and loads kernels through Level Zero, the driver beneath SYCL on Intel's GPUs.

dpctl can build SPIR-V, but gives neither the compiler's log nor the binary, and cannot load one. The retry needs the
binary, to read its spills, and a warm start loads it without compiling. So modules are made here, and handed to SYCL
through the functions that its headers call for `get_native` and `make_kernel_bundle`. dpctl calls the same ones.
"""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import Structure, addressof, byref, c_bool, c_char_p, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from tilewright.errors import CompilationError, KernelError, LaunchError, TilewrightError
from tilewright.runtime.xpu import sycl
from tilewright.runtime.xpu.pytorch import FAULT_HINT

_CONTEXT_HANDLE = "_ZNK4sycl3_V17context9getNativeEv"
_KERNEL_HANDLE = "_ZNK4sycl3_V16kernel9getNativeEv"
_MAKE_BUNDLE = "_ZN4sycl3_V16detail18make_kernel_bundleEmRKNS0_7contextEbNS0_12bundle_stateENS0_7backendE"
_EXECUTABLE, _ON_LEVEL_ZERO = 2, 2  # sycl::bundle_state and sycl::backend

_DEVICE_PROPERTIES, _MODULE_PROPERTIES, _CONTEXT, _MODULE = 0x3, 0x5, 0xD, 0x1B  # ze_structure_type_t
_FLOAT_ATOMICS, _IP_VERSION = 0x10003, 0x1000F
_BLOCK_ARRAYS, _DOT_PRODUCTS = 0x30007, 0x30013  # those of Intel's own ze_intel_gpu.h
_BLOCK_LOADS_AND_STORES, _DPAS = 3, 2  # and their flags
_SPIRV, _NATIVE = 0, 1  # ze_module_format_t
_GPUS_ONLY = 1  # ze_init_flag_t
_GLOBAL_ADD = 2  # ze_device_fp_atomic_ext_flag_t
_ALL_MEMORY = 7  # ze_kernel_indirect_access_flag_t: the host's, the device's and shared
_DEVICE_LOST, _BUILD_FAILURES = 0x70000001, (0x70000004, 0x70000005)
_RESULTS = {
    0x70000001: "DEVICE_LOST", 0x70000002: "OUT_OF_HOST_MEMORY", 0x70000003: "OUT_OF_DEVICE_MEMORY",
    0x70000004: "MODULE_BUILD_FAILURE", 0x70000005: "MODULE_LINK_FAILURE", 0x70000006: "DEVICE_REQUIRES_RESET",
    0x70020000: "DEPENDENCY_UNAVAILABLE", 0x78000001: "UNINITIALIZED", 0x78000003: "UNSUPPORTED_FEATURE",
    0x78000004: "INVALID_ARGUMENT", 0x7800000F: "INVALID_NATIVE_BINARY", 0x78000018: "INVALID_MODULE_UNLINKED",
}  # fmt: skip
_HEAD = (("type", c_uint32), ("next", c_void_p))


class _Words(Structure):
    """Any of the structures whose fields, as far as we read them, are 32 bits each. None has more."""

    _fields_ = (*_HEAD, ("words", c_uint32 * 16))


class _DeviceProperties(Structure):
    _fields_ = (
        *_HEAD,
        *((name, c_uint32) for name in ("kind", "vendor", "product", "flags", "subdevice", "clock_rate")),
        ("largest_allocation", c_uint64),
        *((name, c_uint32) for name in ("contexts", "priorities", "threads", "width", "engines", "cores", "slices")),
        ("timer_resolution", c_uint64),
        ("timestamp_bits", c_uint32 * 2),
        ("uuid", c_uint8 * 16),
        ("name", ctypes.c_char * 256),
    )


class _ModuleDescription(Structure):
    _fields_ = (
        *_HEAD,
        ("format", c_uint32),
        ("size", c_size_t),
        ("code", c_char_p),
        ("options", c_char_p),
        ("constants", c_void_p),
    )


class Properties(NamedTuple):
    """What SYCL's C interface does not say of a device."""

    uuid: bytes
    product: int  # its PCI device id
    ip_version: int  # its generation: see `architecture_for`
    cores: int  # Xe cores, each of which runs whole work-groups
    atomic_sum_bits: tuple[int, ...]
    dpas: bool
    block_io: bool


class Gpu:
    """One GPU in one context. It is also the target's `Finalizer`.

    A copy that is sent to a worker process has no handles, and opens the GPU for itself.
    """

    def __init__(self, context: int, device: int, driver_version: str) -> None:
        """For a `sycl::context *` and a `sycl::device *`."""
        handles = _handle(_CONTEXT_HANDLE, context), _handle(sycl.DEVICE_HANDLE, device)
        self._handles: tuple[c_void_p, c_void_p] | None = handles
        self.properties = found = _properties(handles[1])
        settings = sorted(item for item in os.environ.items() if item[0].startswith("IGC_"))
        self.key = f"Level Zero {driver_version} for {found.product:#x} {found.ip_version:#x} {settings}"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handles": None}

    def finalize(self, spirv: bytes, options: str) -> bytes:
        module, size = self._module(_SPIRV, spirv, options), c_size_t()
        try:
            _call("zeModuleGetNativeBinary", module, byref(size), None)
            binary = ctypes.create_string_buffer(size.value)
            _call("zeModuleGetNativeBinary", module, byref(size), binary)
            return binary.raw
        finally:
            _call("zeModuleDestroy", module)

    def bundle(self, binary: bytes, context: int) -> Any:
        """A `sycl::kernel_bundle`, which is a `shared_ptr`, of a result of `finalize`. It is never unloaded."""
        bundle = (c_void_p * 2)()
        make = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_void_p, c_bool, c_uint8, c_uint8)
        module = self._module(_NATIVE, binary, "")
        make((_MAKE_BUNDLE, sycl.library()))(bundle, module, context, True, _EXECUTABLE, _ON_LEVEL_ZERO)
        return bundle

    def _module(self, format: int, code: bytes, options: str) -> c_void_p:
        description = _ModuleDescription(_MODULE, None, format, len(code), code, options.encode(), None)
        module, log = c_void_p(), c_void_p()
        handles = self._handles or _open(self.properties)
        result = _loader().zeModuleCreate(*handles, byref(description), byref(module), byref(log))
        complaints = _take_log(log)
        if format == _SPIRV and result in _BUILD_FAILURES:
            raise CompilationError(f"Intel's compiler refused the kernel: {complaints or _describe(result)}")
        if result:
            raise _error_for("loading the kernel", result, complaints)
        return module


def allow_indirect_access(kernel: int) -> None:
    """Let a `sycl::kernel *` follow pointers that it loads.

    Only its arguments' allocations are otherwise sure to be on the device, and SYCL asks for no more for such a kernel.
    The driver ignores this for a kernel in which the compiler has found no such pointer.
    """
    _call("zeKernelSetIndirectAccess", _handle(_KERNEL_HANDLE, kernel), _ALL_MEMORY)


def _handle(getter: str, sycl_object: int) -> c_void_p:
    return c_void_p(ctypes.CFUNCTYPE(c_void_p, c_void_p)((getter, sycl.library()))(sycl_object))


def _properties(device: c_void_p) -> Properties:
    """A driver fills in those of the chained structures that it knows, and leaves the others as zeros."""
    blocks, dots = _Words(_BLOCK_ARRAYS), _Words(_DOT_PRODUCTS)
    version, atomics = _Words(_IP_VERSION, addressof(blocks)), _Words(_FLOAT_ATOMICS, addressof(dots))
    found = _DeviceProperties(_DEVICE_PROPERTIES, addressof(version))
    _call("zeDeviceGetProperties", device, byref(found))
    _call("zeDeviceGetModuleProperties", device, byref(_Words(_MODULE_PROPERTIES, addressof(atomics))))
    return Properties(
        uuid=bytes(found.uuid),
        product=found.product,
        ip_version=version.words[0],
        cores=found.cores * found.slices,
        atomic_sum_bits=tuple(16 << index for index in range(3) if atomics.words[index] & _GLOBAL_ADD),
        dpas=bool(dots.words[0] & _DPAS),
        block_io=blocks.words[0] & _BLOCK_LOADS_AND_STORES == _BLOCK_LOADS_AND_STORES,
    )


@functools.cache
def _open(wanted: Properties) -> tuple[c_void_p, c_void_p]:
    """A new context and the device, in a process where SYCL has not started."""
    _call("zeInit", _GPUS_ONLY)
    for driver in _list("zeDriverGet"):
        for device in _list("zeDeviceGet", driver):
            if _properties(device) == wanted:
                context = c_void_p()
                _call("zeContextCreate", driver, byref(_Words(_CONTEXT)), byref(context))
                return context, device
    raise LaunchError("Level Zero does not list the GPU that the kernel is compiled for")


def _list(name: str, *owner: c_void_p) -> list[c_void_p]:
    count = c_uint32()
    _call(name, *owner, byref(count), None)
    handles = (c_void_p * count.value)()
    _call(name, *owner, byref(count), handles)
    return list(map(c_void_p, handles))


def _take_log(log: c_void_p) -> str:
    if not log:
        return ""
    size = c_size_t()
    _call("zeModuleBuildLogGetString", log, byref(size), None)
    text = ctypes.create_string_buffer(size.value + 1)
    _call("zeModuleBuildLogGetString", log, byref(size), text)
    _call("zeModuleBuildLogDestroy", log)
    return text.value.decode(errors="replace").strip()


@functools.cache
def _loader() -> ctypes.CDLL:
    """SYCL has loaded it already, except in a worker."""
    return ctypes.CDLL("libze_loader.so.1")


def _call(name: str, *arguments: Any) -> None:
    if result := getattr(_loader(), name)(*arguments):
        raise _error_for(name, result)


def _error_for(what: str, result: int, complaints: str = "") -> TilewrightError:
    if result == _DEVICE_LOST:  # which is how a fault in an earlier kernel shows
        return KernelError(f"a kernel failed on the GPU: {_describe(result)}", hint=FAULT_HINT)
    return LaunchError(f"{what} failed: {_describe(result)} {complaints}".strip())


def _describe(result: int) -> str:
    return f"ZE_RESULT_ERROR_{_RESULTS[result]}" if result in _RESULTS else f"Level Zero's error {result:#x}"
