"""Tensor descriptors that are made on the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.errors import LaunchError


@dataclass
class TensorDescriptor:
    """A strided view of `base`, which a kernel loads and stores in blocks. Strides count elements."""

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"
    round_f32_to_tf32: bool = False

    def __post_init__(self) -> None:
        if not len(self.shape) == len(self.strides) == len(self.block_shape) > 0:
            raise LaunchError(
                f"the shape {list(self.shape)}, strides {list(self.strides)} and block shape {list(self.block_shape)} "
                "of a tensor descriptor must have one rank"
            )
        if self.round_f32_to_tf32:
            raise LaunchError("a descriptor cannot round to TF32", hint="leave it to `dot`, which rounds its operands")
        if self.padding not in ("zero", "nan"):
            raise LaunchError(f"a tensor descriptor's padding is 'zero' or 'nan', not {self.padding!r}")

    @staticmethod
    def from_tensor(
        tensor: Any, block_shape: Sequence[int], padding: str = "zero", round_f32_to_tf32: bool = False
    ) -> TensorDescriptor:
        """Describe the whole of a NumPy array or a PyTorch tensor."""
        is_numpy = isinstance(tensor, np.ndarray)
        if is_numpy and any(stride % tensor.itemsize for stride in tensor.strides):
            raise LaunchError(f"the array's strides, {tensor.strides} bytes, are not whole elements", hint="copy it")
        strides = [stride // tensor.itemsize for stride in tensor.strides] if is_numpy else tensor.stride()
        return TensorDescriptor(tensor, tensor.shape, strides, block_shape, padding, round_f32_to_tf32)
