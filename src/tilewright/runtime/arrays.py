"""One description for every kind of array that a kernel can be given. Nothing is copied."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tilewright.errors import LaunchError
from tilewright.ir import types
from tilewright.ir.types import ScalarType
from tilewright.runtime.backends import backend_serving, backends
from tilewright.runtime.dlpack import Export
from tilewright.runtime.pytorch import check_tensor, is_tensor_class, memory_kind, tensor_storage, tensor_within
from tilewright.runtime.storage import contains, numpy_storage, span


class Device(NamedTuple):
    kind: str
    ordinal: int = 0

    def __str__(self) -> str:
        return self.kind if self == HOST else f"{self.kind}:{self.ordinal}"


HOST = Device("cpu")
_DLPACK_ROCM = 10
ANYWHERE = range(1 << 64)  # the storage of an object that tells only its address


class Array(NamedTuple):
    address: int  # of the first element
    element: ScalarType  # `I1` for booleans, which take a byte each
    device: Device
    is_read_only: bool
    owner: Any  # keeps the memory alive: a NumPy array, a tensor or a DLPack export

    def axes(self) -> list[tuple[int, int]] | None:
        """The length of each axis and its stride in bytes; None for an object that tells only its address."""
        owner, size = self.owner, self.element.element_bytes
        if isinstance(owner, np.ndarray) or is_cupy(type(owner)):
            return list(zip(owner.shape, owner.strides, strict=True))
        if isinstance(owner, Export) and owner.strides is None:
            return [(math.prod(owner.shape), size)]
        if isinstance(owner, Export) or hasattr(owner, "stride"):
            strides = owner.strides if isinstance(owner, Export) else owner.stride()
            return [(length, stride * size) for length, stride in zip(owner.shape, strides or (), strict=True)]
        return None

    def extent(self) -> range:
        """The addresses from the lowest of its elements to the highest, as far as they are in its storage."""
        if (claimed := self._claimed()) is None:
            return range(0)
        storage = self.storage()
        return range(max(claimed.start, storage.start), min(claimed.stop, storage.stop))

    def storage(self) -> range:
        """The addresses that a kernel may reach from this array: all of the allocation that it is a view of.

        It is empty for an empty array, and for one whose memory has gone since it was read.
        """
        owner, nothing = self.owner, range(self.address, self.address)
        if isinstance(owner, np.ndarray):
            return numpy_storage(owner) or nothing
        if isinstance(owner, Export):
            return self._claimed() or nothing
        if (tensor := _tensor_behind(owner)) is not None:
            return tensor_storage(tensor) if tensor.numel() else nothing
        if is_cupy(type(owner)):
            memory = owner.data.mem  # memory that CuPy doesn't own may have no known size
            claimed = self._claimed() or nothing
            return claimed and (range(memory.ptr, memory.ptr + memory.size) or claimed)
        if isinstance(owner, Placeholder):
            return nothing
        return tensor_storage(owner) if hasattr(owner, "untyped_storage") else ANYWHERE

    def reach(self) -> int:
        """The most bytes between its address and either end of its storage, or of its extent if only that is known."""
        storage = self.storage()
        if storage is ANYWHERE and (claimed := self._claimed()) is not None:
            storage = claimed
        return max(self.address - storage.start, storage.stop - self.address) if self.address else 0

    def _claimed(self) -> range | None:
        axes = self.axes()
        return None if axes is None else span(self.address, self.element.element_bytes, axes)


class Placeholder:
    """Stands for an aligned array of some dtype when a kernel is only compiled."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype

    @staticmethod
    def for_dtype(value: Any) -> Any:
        """A placeholder if the value is a dtype of NumPy or PyTorch, else the value."""
        return Placeholder(value) if is_dtype(value) else value

    def data_ptr(self) -> int:
        return 0


def is_dtype(value: Any) -> bool:
    """Whether the value is a dtype of NumPy or PyTorch."""
    return isinstance(value, np.dtype) or (type(value).__module__, type(value).__name__) == ("torch", "dtype")


_ELEMENTS = {
    **{f"int{bits}": types.integer_type(bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": types.integer_type(bits, signed=False) for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("bool", "int1"), types.I1),
    **dict.fromkeys(("float8_e4m3fn", "fp8e4nv"), types.F8E4M3),
    **dict.fromkeys(("float8_e5m2", "fp8e5"), types.F8E5M2),
    **dict.fromkeys(("float16", "fp16"), types.F16),
    **dict.fromkeys(("bfloat16", "bf16"), types.BF16),
    **dict.fromkeys(("float32", "fp32"), types.F32),
    **dict.fromkeys(("float64", "fp64"), types.F64),
}


@functools.cache
def element_of(dtype: Any) -> ScalarType:
    """The element type for a dtype of NumPy, of PyTorch or of the kernel language."""
    element = _ELEMENTS.get(str(dtype).removeprefix("torch."))
    if element is None:
        raise LaunchError(f"kernels cannot take elements of type {dtype}")
    return element


def reader_for(value: Any) -> Callable[[Any], Array] | None:
    """What describes this value, or None if it is not an array."""
    return _reader_of(value.__class__)


@functools.lru_cache(maxsize=256)
def _reader_of(kind: Any) -> Callable[[Any], Array] | None:
    if issubclass(kind, np.ndarray):
        return _read_masked if is_masked(kind) else read_numpy
    if issubclass(kind, np.generic):  # a number, though newer versions of NumPy let DLPack export it
        return None
    if is_cupy(kind):  # not through DLPack, which would tie it to the legacy stream and break graph capture
        return _read_cupy
    if hasattr(kind, "data_ptr"):
        return _read_tensor
    return _read_dlpack if hasattr(kind, "__dlpack__") else None


def is_cupy(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_masked(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ()))


def read_numpy(array: np.ndarray) -> Array:
    if not array.dtype.isnative:
        message = f"the elements, of type {array.dtype}, are not in this machine's byte order"
        raise LaunchError(message, hint='pass array.astype(array.dtype.newbyteorder("="))')
    element = element_of(array.dtype)
    if numpy_storage(array) is None:
        raise _freed("array")
    address, is_read_only = array.__array_interface__["data"]
    return Array(address, element, HOST, is_read_only, array)


def _read_masked(array: Any) -> Array:
    if np.ma.is_masked(array):
        message = "the array has masked elements, which a kernel would take for values"
        raise LaunchError(message, hint="pass its filled(value), or its data and its mask")
    return read_numpy(array)


def _read_cupy(array: Any) -> Array:
    kind = "hip" if getattr(sys.modules.get("cupy.cuda.runtime"), "is_hip", False) else "cuda"
    return Array(array.data.ptr, element_of(array.dtype), _known_device(kind, array.device.id), False, array)


def _read_tensor(value: Any) -> Array:
    """A PyTorch tensor, or anything else with `data_ptr()` and `dtype`."""
    if (tensor := _tensor_behind(value)) is not None:
        check_tensor(tensor)
    named = getattr(value if hasattr(value, "device") else tensor, "device", None)
    device = _device_of(named) if hasattr(named, "type") else None
    try:
        address = value.data_ptr()
    except RuntimeError as error:
        raise LaunchError(f"the tensor has no plain memory: {error}") from None
    if tensor is not None:
        size, storage = tensor.element_size(), tensor_storage(tensor)
        axes = [(length, stride * size) for length, stride in zip(tensor.shape, tensor.stride(), strict=True)]
        extent = span(address if tensor is value else tensor.data_ptr(), size, axes)
        if extent and not (contains(storage, extent) and address in storage):
            raise _freed("tensor")
    elif not address and hasattr(value, "numel") and value.numel():
        raise LaunchError(f"the {type(value).__name__} has elements but no memory")
    return Array(address, element_of(value.dtype), device or _device_at(address), False, value)


def _device_at(address: int) -> Device:
    for backend in backends() if address else ():
        if (place := backend.locate(address)) and not place.is_pinned:
            return Device(backend.memory, place.ordinal)
    return HOST


def _tensor_behind(value: Any) -> Any:
    """The value if it is a tensor, or the one that it wraps, as the result of `triton.reinterpret` does; or None."""
    if is_tensor_class(type(value)):
        return value
    if is_tensor_class(type(base := getattr(value, "base", None))):
        return base
    holds_tensors = any(map(is_tensor_class, map(type, getattr(value, "__dict__", {}).values())))
    return tensor_within(value, value.data_ptr()) if holds_tensors and hasattr(value, "data_ptr") else None


def _freed(noun: str) -> LaunchError:
    message = f"the {noun} is a view of memory that has been freed, or is too small to hold it"
    return LaunchError(message, hint="look for a resize or a close of the storage behind it")


def _read_dlpack(producer: Any) -> Array:
    try:
        export = Export(producer)
    except BufferError as error:
        raise LaunchError(f"the array cannot be shared without a copy: {error}") from None
    except (RuntimeError, TypeError, ValueError) as error:  # such as one that is deleted, or stands for one in a trace
        raise LaunchError(f"the {type(producer).__name__} does not give its memory: {error}") from None
    if not export.address and 0 not in export.shape:
        raise LaunchError(f"the {type(producer).__name__} has elements but no memory")
    if (tensor := tensor_within(producer, export.address)) is not None:  # PyTorch exports a lazy negation's memory
        check_tensor(tensor)
    backend = next((backend for backend in backends() if export.device_type in backend.dlpack_devices), None)
    if backend and backend.dlpack_refusal:
        message = f"the {type(producer).__name__} is on {backend.memory}, where {backend.dlpack_refusal}"
        raise LaunchError(message, hint="wait for that library's work, and pass torch.from_dlpack(array)")
    other = "hip" if export.device_type == _DLPACK_ROCM else f"DLPack device type {export.device_type}"
    device = _known_device(backend.memory if backend else other, export.device_index)
    return Array(export.address, element_of(export.type_name), device, export.is_read_only, export)


@functools.cache
def _device_of(device: Any) -> Device:
    return _known_device(memory_kind(device.type), device.index or 0)


@functools.cache
def _known_device(kind: str, ordinal: int) -> Device:
    if backend_serving(kind):
        return HOST if kind == HOST.kind else Device(kind, ordinal)
    if kind == "hip":
        message = "there is no target for arrays on AMD's GPUs, which ROCm builds of PyTorch and CuPy also call cuda"
        raise LaunchError(message, hint="move the array to the CPU")
    served = " or ".join(dict.fromkeys(backend.memory for backend in backends()))
    raise LaunchError(f"there is no target for arrays on {kind}", hint=f"move the array to {served}")
