"""PyTorch's SYCL runtime, through dpctl's C interface to it.

dpctl's references are pointers to SYCL's own objects, so it takes PyTorch's `sycl::queue *` as it is. That is sound
only if both are linked to the very same library, which `library` checks. dpctl's Python modules are not imported: they
would start every SYCL device in the machine.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import sys
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from tilewright.errors import LaunchError, Location
from tilewright.runtime.xpu import pytorch

LEVEL_ZERO = 1 << 17  # DPCTLSyclBackendType
FP64 = 6  # DPCTLSyclAspectType
UNKNOWN_MEMORY, HOST_MEMORY = 0, 3  # DPCTLSyclUSMType
POINTER_ARGUMENT, INTEGER_ARGUMENTS = 10, {1: 1, 2: 3, 4: 5, 8: 7}  # DPCTLKernelArgType, by the size in bytes
MOST_WORK_ITEMS = 2**31 - 1  # in one launch: dpctl is built with SYCL's -fsycl-id-queries-fit-in-int

DEVICE_HANDLE = "_ZNK4sycl3_V16device9getNativeEv"  # sycl::device::getNative() const
_ON_THE_CPU = "use tensors on the CPU, with TILEWRIGHT_TARGET=cpu"
_P = c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the parameters
    "CString_Delete": (None, _P),
    "Size_t_Array_Delete": (None, _P),
    "Queue_GetContext": (_P, _P),
    "Queue_GetDevice": (_P, _P),
    "Queue_GetBackend": (c_int, _P),
    "Queue_SubmitNDRange": (_P, _P, _P, _P, _P, c_size_t, _P, _P, c_size_t, _P, c_size_t),
    "Queue_Memcpy": (_P, _P, _P, _P, c_size_t),
    "Queue_Memset": (_P, _P, _P, c_uint8, c_size_t),
    "Event_Delete": (None, _P),
    "Device_AreEq": (c_bool, _P, _P),
    "Device_Delete": (None, _P),
    "Device_GetName": (_P, _P),
    "Device_GetDriverVersion": (_P, _P),
    "Device_GetGlobalMemCacheSize": (c_uint64, _P),
    "Device_GetLocalMemSize": (c_uint64, _P),
    "Device_GetMaxClockFrequency": (c_uint32, _P),
    "Device_GetMaxComputeUnits": (c_uint32, _P),
    "Device_GetMaxNumSubGroups": (c_uint32, _P),
    "Device_GetMaxWorkGroupSize": (c_size_t, _P),
    "Device_GetSubGroupSizes": (POINTER(c_size_t), _P, POINTER(c_size_t)),
    "Device_HasAspect": (c_bool, _P, c_int),
    # The last two, for specialisation constants, come after dpctl 0.22, which ignores them.
    "KernelBundle_CreateFromSpirv": (_P, _P, _P, c_char_p, c_size_t, c_char_p, c_size_t, _P),
    "KernelBundle_GetKernel": (_P, _P, c_char_p),
    "USM_GetPointerType": (c_int, _P, _P),
    "USM_GetPointerDevice": (_P, _P, _P),
    "malloc_device": (_P, c_size_t, _P),
    "free_with_context": (None, _P, _P),
}


class _SymbolInfo(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (("file", c_char_p), ("base", c_void_p), ("name", c_char_p), ("address", c_void_p))


@functools.cache
def library() -> ctypes.CDLL:
    """dpctl's library. SYCL's own functions can be looked up through it too."""
    if sys.platform != "linux":
        raise LaunchError("the xpu target needs Linux", hint=_ON_THE_CPU)
    if not (theirs := _sycl_of(ctypes.CDLL(pytorch.linked_library()))):
        raise LaunchError("PyTorch has loaded no SYCL runtime", hint=pytorch.INSTALL_HINT)
    spec = importlib.util.find_spec("dpctl")
    if not (spec and spec.origin):
        hint = f"pip install 'tilewright[xpu]', or {_ON_THE_CPU}"
        raise LaunchError("the xpu target needs the package dpctl", hint=hint)
    hint = "install a release of dpctl that accepts PyTorch's version of intel-sycl-rt: `pip check` compares them"
    try:
        loaded = ctypes.CDLL(str(Path(spec.origin).with_name("libDPCTLSyclInterface.so")))
    except OSError as error:
        raise LaunchError(f"dpctl cannot be loaded beside PyTorch's {theirs}: {error}", hint=hint) from None
    if (ours := _sycl_of(loaded)) != theirs:
        raise LaunchError(f"dpctl uses the SYCL runtime {ours}, but PyTorch uses {theirs}", hint=hint)
    return loaded


def runtime_path() -> str | None:
    return _sycl_of(library())


def _sycl_of(loaded: ctypes.CDLL) -> str | None:
    """The file in which a library finds SYCL's functions. `dlsym` searches only it and its dependencies."""
    info = _SymbolInfo()
    if not hasattr(loaded, DEVICE_HANDLE) or not ctypes.CDLL(None).dladdr(loaded[DEVICE_HANDLE], ctypes.byref(info)):
        return None
    return os.path.normpath(os.fsdecode(info.file))


@functools.cache
def function(name: str) -> Any:
    """dpctl's function, by its name without the prefix."""
    found = library()[f"DPCTL{name}"]
    found.restype, *parameters = _SIGNATURES[name]
    found.argtypes = parameters
    return found


def call(name: str, *arguments: Any) -> Any:
    return function(name)(*arguments)


def checked(what: str, name: str, *arguments: Any) -> int:
    """The result of a function that gives null if it fails."""
    if not (result := function(name)(*arguments)):
        raise refusal(what)
    return int(result)


def refusal(what: str, location: Location | None = None) -> LaunchError:
    """dpctl catches SYCL's exception, and only ever prints its text.

    Trying again to get at that would be wrong: Intel's driver may then take the launch that it has just refused.
    """
    return LaunchError(f"SYCL refused {what}", location, "with DPCTL_VERBOSITY=error, its reason is printed")


def text(name: str, device: int) -> str:
    pointer = checked("to describe the device", name, device)
    try:
        return ctypes.string_at(pointer).decode(errors="replace").strip()
    finally:
        call("CString_Delete", pointer)


def sub_group_sizes(device: int) -> tuple[int, ...]:
    count = c_size_t()
    sizes = call("Device_GetSubGroupSizes", device, ctypes.byref(count))
    try:
        return tuple(sizes[: count.value])
    finally:
        call("Size_t_Array_Delete", sizes)
