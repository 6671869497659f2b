"""`triton.tools.ragged_tma`: a descriptor whose bounds on one axis are a slice that the kernel chooses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.language import make_tensor_descriptor
from tilewright.runtime.descriptor import TensorDescriptor


def create_ragged_descriptor(T: Any, block_shape: Sequence[int], ragged_dim: int = 0) -> TensorDescriptor:
    """An ordinary descriptor will do, since a kernel can derive others from it."""
    return TensorDescriptor.from_tensor(T, block_shape)


def load_ragged(TMA: Any, slice_off: Any, slice_size: Any, coords: Any, ragged_dim: int = 0) -> Any:
    return _slice(TMA, slice_off, slice_size, ragged_dim).load(coords)


def store_ragged(TMA: Any, slice_off: Any, slice_size: Any, coords: Any, data: Any, ragged_dim: int = 0) -> None:
    _slice(TMA, slice_off, slice_size, ragged_dim).store(coords, data)


def atomic_add_ragged(TMA: Any, slice_off: Any, slice_size: Any, coords: Any, data: Any, ragged_dim: int = 0) -> None:
    _slice(TMA, slice_off, slice_size, ragged_dim).atomic_add(coords, data)


def _slice(whole: Any, start: Any, size: Any, axis: int) -> Any:
    shape = list(whole.shape)
    shape[axis] = size
    return make_tensor_descriptor(whole.base + whole.strides[axis] * start, shape, whole.strides, whole.block_shape)
