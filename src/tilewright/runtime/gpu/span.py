"""Device memory that a driver has allocated for itself."""

from __future__ import annotations


class DeviceSpan:
    """It describes itself as a tensor's storage does, so that it can own an `Array`."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self._size = address, size

    def untyped_storage(self) -> DeviceSpan:
        return self

    def data_ptr(self) -> int:
        return self.address

    def nbytes(self) -> int:
        return self._size
