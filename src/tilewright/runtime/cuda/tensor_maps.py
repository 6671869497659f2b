"""Makes the tensor maps of a launch, and remembers them: a model launches on the same arrays again and again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.runtime.arrays import Array
from tilewright.targets.nvidia.host_expressions import evaluate, parameters_in

MOST_REMEMBERED = 256
_ALIGNMENT = 16
_LARGEST_SIZE = 2**31  # a kernel's coordinates are i32
_LARGEST_STRIDE = 2**40 - _ALIGNMENT
_DATA_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # CUtensorMapDataType: a copy moves bits, so the unsigned type of each width
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}  # CUtensorMapSwizzle
_PROMOTE_128_BYTES = 2  # CUtensorMapL2promotion


class Encoding(NamedTuple):
    """The arguments of `cuTensorMapEncodeTiled`, in order."""

    data_type: int
    rank: int
    address: int
    sizes: list[int]
    byte_strides: list[int]
    box: list[int]
    steps: list[int]
    interleave: int
    swizzle: int
    l2_promotion: int
    fill: int


class TensorMaps:
    def __init__(self, metadata: Mapping[str, Any], encode: Callable[[Encoding], bytes]) -> None:
        self._maps, self._conditions = metadata["tensor_maps"], metadata["conditions"]
        self._encode = encode
        parts = [part for each in self._maps for part in (each["offset"], *each["sizes"], *each["strides"])]
        self.inputs = sorted({each["base"] for each in self._maps}.union(*map(parameters_in, parts + self._conditions)))
        self._remembered: dict[tuple[Any, ...], bytes | None] = {}

    def for_launch(self, arguments: Sequence[Any]) -> bytes | None:
        """The maps end to end, or None if these arguments don't allow them."""
        inputs = (arguments[index] for index in self.inputs)
        key = tuple((value.address, value.storage().stop) if type(value) is Array else value for value in inputs)
        try:
            return self._remembered[key]
        except KeyError:
            if len(self._remembered) >= MOST_REMEMBERED:
                self._remembered.clear()
            maps = self._remembered[key] = self._make(arguments)
            return maps

    def _make(self, arguments: Sequence[Any]) -> bytes | None:
        if not all(evaluate(condition, arguments) for condition in self._conditions):
            return None
        encodings = [encoding for each in self._maps if (encoding := _encoding(each, arguments))]
        return b"".join(map(self._encode, encodings)) if len(encodings) == len(self._maps) else None


def _encoding(wanted: Mapping[str, Any], arguments: Sequence[Any]) -> Encoding | None:
    array, width = arguments[wanted["base"]], wanted["element"]
    address = array.address + width * evaluate(wanted["offset"], arguments)
    strides = [width * evaluate(stride, arguments) for stride in wanted["strides"]]
    if address <= 0 or address % _ALIGNMENT or any(s % _ALIGNMENT or not 0 < s <= _LARGEST_STRIDE for s in strides):
        return None
    room = array.storage().stop - address
    sizes = [
        min(-(-room // stride), _LARGEST_SIZE) if size is None else evaluate(size, arguments)
        for size, stride in zip(wanted["sizes"], [width, *strides], strict=True)
    ]
    if not all(0 < size <= _LARGEST_SIZE for size in sizes):
        return None
    rank, swizzle = len(sizes), _SWIZZLES[wanted["swizzle"]]
    box = list(wanted["box"])
    return Encoding(
        _DATA_TYPES[width], rank, address, sizes, strides, box, [1] * rank, 0, swizzle, _PROMOTE_128_BYTES, 0
    )
