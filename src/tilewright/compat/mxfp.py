"""`triton.tools.mxfp`: PyTorch tensors in the microscaling formats E2M1 and E8M0, as inputs for `dot_scaled`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.compat.driver import pytorch

_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)  # of E2M1, by its low three bits
_SIGN = 8
_BIAS, _NAN = 127, 255  # of E8M0


class _Encoded:
    """`data` has a byte for each element."""

    def __init__(self, data: Any = None, size: int | Sequence[int] | None = None, device: Any = None) -> None:
        if data is None and size is None:
            raise ValueError("give either data or a size")
        self.device = device if data is None else data.device
        self.size = data.shape if size is None else (size,) if isinstance(size, int) else tuple(size)
        if data is not None:
            self.data = self._encode(data.float()).byte()

    def _encode(self, values: Any) -> Any:
        raise NotImplementedError

    def _fill(self, least: int, greatest: int) -> Any:
        self.data = pytorch().randint(least, greatest + 1, self.size, device=self.device).byte()
        return self


class MXFP4Tensor(_Encoded):
    def _encode(self, values: Any) -> Any:
        """To nearest, with ties to even. What is too large, or not a number, becomes 6."""
        magnitudes = values.abs().nan_to_num(6.0)
        code = values.signbit() * _SIGN
        for lower in range(len(_MAGNITUDES) - 1):
            midpoint = (_MAGNITUDES[lower] + _MAGNITUDES[lower + 1]) / 2
            code += magnitudes >= midpoint if lower % 2 else magnitudes > midpoint
        return code

    def random(self) -> MXFP4Tensor:
        return self._fill(0, 15)

    def to(self, dtype: Any) -> Any:
        values = [*_MAGNITUDES, *(-magnitude for magnitude in _MAGNITUDES)]
        return pytorch().tensor(values, dtype=dtype, device=self.data.device)[self.data.long()]

    def to_packed_tensor(self, dim: int) -> Any:
        """Two elements to a byte along `dim`, the first in the low half."""
        codes = self.data.movedim(dim, -1)
        codes = pytorch().nn.functional.pad(codes, (0, codes.shape[-1] % 2))
        return (codes[..., 0::2] | codes[..., 1::2] << 4).movedim(-1, dim).contiguous()

    def unpack_packed_tensor(self, packed_tensor: Any, dim: int, original_shape: Sequence[int]) -> Any:
        packed = packed_tensor.movedim(dim, -1)
        codes = pytorch().stack((packed & 15, packed >> 4), -1).flatten(-2)
        return codes[..., : original_shape[dim]].movedim(-1, dim).contiguous()


class MXScaleTensor(_Encoded):
    def _encode(self, values: Any) -> Any:
        """Down to a power of two. What is not a positive, finite number becomes NaN."""
        exponents = (values.frexp().exponent - 1 + _BIAS).clamp(0, _NAN - 1)
        return exponents.where(values.isfinite() & (values > 0), _NAN)

    def random(self, low: float | None = None, high: float | None = None) -> MXScaleTensor:
        least, greatest = self._encode(pytorch().tensor([low or 2.0**-_BIAS, high or 2.0**_BIAS])).tolist()
        return self._fill(least, greatest)

    def to(self, dtype: Any) -> Any:
        return fp8e8m0_to_float32(self.data).to(dtype)


def fp8e8m0_to_float32(scale: Any) -> Any:
    codes = scale.view(pytorch().uint8)
    return (codes.double() - _BIAS).exp2().float().where(codes != _NAN, float("nan"))
