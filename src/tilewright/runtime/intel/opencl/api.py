"""PyOpenCL, with Intel's runtime for CPUs made visible to it, and the few calls that it does not pass on."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.metadata
import os
import signal
import sys
from collections.abc import Iterator
from ctypes import c_char_p, c_size_t, c_uint32, c_void_p
from typing import Any

from tilewright.errors import LaunchError, Location, OutOfResources, TilewrightError

INSTALL = (
    "pip install 'tilewright[intel]', which brings Intel's runtime for CPUs; a GPU also needs Intel's graphics driver, "
    "which on Linux is the package intel-opencl-icd"
)
_CPU_RUNTIME = "intelocl64.dll" if sys.platform == "win32" else "libintelocl.so"
_NO_PLATFORM = -1001
_OUT_OF_MEMORY = (-4, -6, -61)  # CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY and CL_INVALID_BUFFER_SIZE
_SIGACTION_BYTES = 256  # more than any system's `struct sigaction`
_EVENTS = (c_uint32, c_void_p, c_void_p)  # those to wait for, and the command's own
# PyOpenCL asks only the queries that it knows, takes no bare addresses, and turns a build's log into a warning.
_PARAMETERS = {
    "clGetDeviceInfo": (c_void_p, c_uint32, c_size_t, c_void_p, c_void_p),
    "clBuildProgram": (c_void_p, c_uint32, c_void_p, c_char_p, c_void_p, c_void_p),
    "clSetKernelArg": (c_void_p, c_uint32, c_size_t, c_void_p),
    "clSetKernelArgSVMPointer": (c_void_p, c_uint32, c_void_p),
    "clEnqueueSVMMemcpy": (c_void_p, c_uint32, c_void_p, c_void_p, c_size_t, *_EVENTS),
}


@functools.cache
def binding() -> Any:
    try:
        # Or else it opens a database in the user's home, and fails if it cannot, for code that we never call.
        with _environment("PYOPENCL_NO_CACHE", "1"):
            import pyopencl
    except ImportError as error:
        raise LaunchError(f"the opencl target needs PyOpenCL: {error}", hint=INSTALL) from None
    return pyopencl


@functools.cache
def function(name: str) -> Any:
    """One of `_PARAMETERS`, from the loader that PyOpenCL is linked with. It returns OpenCL's status."""
    found = getattr(ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else binding()._cl.__file__), name)
    found.argtypes = _PARAMETERS[name]
    return found


def call(name: str, *arguments: Any) -> None:
    if status := function(name)(*arguments):
        raise error_for(name, status)


def device_info(device: Any, query: int, element: Any) -> list[int]:
    """The answer to a query, as an array of one of ctypes's integers. It is empty if the driver does not know it."""
    size, ask = c_size_t(), function("clGetDeviceInfo")
    if ask(device.int_ptr, query, 0, None, ctypes.byref(size)):
        return []
    answer = (element * (size.value // ctypes.sizeof(element)))()
    call("clGetDeviceInfo", device.int_ptr, query, size, answer, None)
    return list(answer)


def error_for(routine: str, status: int, location: Location | None = None) -> TilewrightError:
    failure = f"{routine} failed with CL_{binding().status_code.to_string(status, 'ERROR %d')}"
    if status in _OUT_OF_MEMORY:
        return OutOfResources(f"the OpenCL device has run out of memory: {failure}", location, "use smaller arrays")
    return LaunchError(f"OpenCL's {failure}", location)


@contextlib.contextmanager
def translating_errors(location: Location | None = None) -> Iterator[None]:
    errors = binding().Error
    try:
        yield
    except errors as error:
        raise error_for(error.routine, error.code, location) from None


def platforms() -> list[Any]:
    """Those of the system, and Intel's for CPUs if pip has installed it.

    That package names its library by a path that does not exist. The loader reads `OCL_ICD_FILENAMES` once, as well as
    the system's own list, so the variable is set only meanwhile.
    """
    cl, name = binding(), "OCL_ICD_FILENAMES"
    libraries = dict.fromkeys(filter(None, [*os.environ.get(name, "").split(os.pathsep), packaged_runtime()]))
    with _environment(name, os.pathsep.join(libraries)), keeping_signal_handlers():
        try:
            return list(cl.get_platforms())
        except cl.Error as error:
            if error.code == _NO_PLATFORM:
                return []
            raise error_for(error.routine, error.code) from None


def packaged_runtime() -> str:
    """The library of the package `intel-opencl-rt`, or nothing."""
    try:
        files = importlib.metadata.files("intel-opencl-rt") or []
    except importlib.metadata.PackageNotFoundError:
        return ""
    return next((os.path.normpath(str(file.locate())) for file in files if file.name == _CPU_RUNTIME), "")


@contextlib.contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """The LLVM in Intel's runtime for CPUs takes over fifteen signals, once, as its first context is made.

    It would swallow the first SIGUSR1, and hide a crash from `faulthandler`. Python's `signal` cannot put back a
    handler that C installed, nor work off the main thread.
    """
    if sys.platform == "win32":
        yield
        return
    sigaction = ctypes.CDLL(None).sigaction
    saved = {number: ctypes.create_string_buffer(_SIGACTION_BYTES) for number in range(1, signal.SIGSYS + 1)}
    for number, action in saved.items():
        sigaction(number, None, action)
    try:
        yield
    finally:
        for number, action in saved.items():
            sigaction(number, action, None)


@contextlib.contextmanager
def _environment(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
