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
from tilewright.runtime.dlpack import Export


class Device(NamedTuple):
    kind: str
    ordinal: int = 0

    def __str__(self) -> str:
        return self.kind if self.kind == "cpu" else f"{self.kind}:{self.ordinal}"


HOST = Device("cpu")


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
        """The addresses from the lowest of its elements to the highest."""
        axes = self.axes()
        return range(0) if axes is None else _span(self.address, self.element.element_bytes, axes)

    def storage(self) -> range:
        """The addresses that a kernel may reach from this array: all of the allocation that it is a view of."""
        owner = self.owner
        if isinstance(owner, np.ndarray):
            return _numpy_storage(owner)
        if is_cupy(type(owner)):
            memory = owner.data.mem  # memory that CuPy doesn't own may have no known size
            return range(memory.ptr, memory.ptr + memory.size) or self.extent()
        if hasattr(owner, "untyped_storage"):
            storage = owner.untyped_storage()
            return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        return self.extent() if isinstance(owner, Export | Placeholder) else range(1 << 64)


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
        return _read_numpy
    if is_cupy(kind):  # not through DLPack, which would tie it to the legacy stream and break graph capture
        return lambda array: Array(
            array.data.ptr, element_of(array.dtype), Device("cuda", array.device.id), False, array
        )
    if hasattr(kind, "data_ptr"):
        return _read_tensor
    return _read_dlpack if hasattr(kind, "__dlpack__") else None


def is_cupy(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("cupy"), "ndarray", ()))


def _read_numpy(array: np.ndarray) -> Array:
    address, is_read_only = array.__array_interface__["data"]
    return Array(address, element_of(array.dtype), HOST, is_read_only, array)


def _read_tensor(tensor: Any) -> Array:
    """A PyTorch tensor, or anything else with `data_ptr()` and `dtype`."""
    device = _device_of(getattr(tensor, "device", None))
    try:
        address = tensor.data_ptr()
    except RuntimeError as error:
        raise LaunchError(f"the tensor has no plain memory: {error}") from None
    if not address and hasattr(tensor, "numel") and tensor.numel():
        raise LaunchError(f"the {type(tensor).__name__} has elements but no memory")
    return Array(address, element_of(tensor.dtype), device, False, tensor)


def _read_dlpack(producer: Any) -> Array:
    try:
        export = Export(producer)
    except BufferError as error:
        raise LaunchError(f"the array cannot be shared without a copy: {error}") from None
    device = _known_device(export.device_kind, export.device_index)
    return Array(export.address, element_of(export.type_name), device, export.is_read_only, export)


@functools.cache
def _device_of(device: Any) -> Device:
    return HOST if device is None else _known_device(device.type, device.index or 0)


def _known_device(kind: str, ordinal: int) -> Device:
    if kind not in ("cpu", "cuda"):
        raise LaunchError(f"there is no target for arrays on {kind}", hint="move the array to the CPU or a CUDA device")
    return HOST if kind == "cpu" else Device(kind, ordinal)


def _numpy_storage(array: np.ndarray) -> range:
    spans = []
    view: Any = array
    while view is not None:  # `as_strided` leaves an object that is not an array in the chain
        if isinstance(view, np.ndarray):
            axes = list(zip(view.shape, view.strides, strict=True))
            spans.append(_span(view.__array_interface__["data"][0], view.itemsize, axes))
        view = getattr(view, "base", None)
    return range(min(span.start for span in spans), max(span.stop for span in spans))


def _span(address: int, item_bytes: int, axes: list[tuple[int, int]]) -> range:
    if any(length == 0 for length, _ in axes):
        return range(address, address)
    reaches = [(length - 1) * stride for length, stride in axes]
    below, above = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
    return range(address + below, address + above + item_bytes)
