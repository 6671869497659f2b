"""An Intel GPU's memory, for the autotuner's copies: see `runtime.tuning.memory.Memory`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np

from tilewright.runtime.arrays import Array, Device
from tilewright.runtime.tuning.memory import Block, NoTrial, NoTrialYet
from tilewright.runtime.xpu import memory
from tilewright.runtime.xpu.device import SyclDevice


class TrialMemory:
    """Works on the current stream, as the launch would, so a copy follows the work that makes its original."""

    is_lazy = False
    whole_bytes = 32 << 20
    spare_bytes = 1 << 30

    def __init__(self, device: SyclDevice) -> None:
        self.device, self._device = Device("xpu", device.ordinal), device
        if device.streams.is_capturing():
            raise NoTrialYet("an XPU graph is being captured")

    def has_room(self, size: int) -> bool:
        streams = self._device.streams
        if 2 * size > streams.free_bytes():
            streams.empty_cache()  # PyTorch's allocator keeps all that it has ever needed
        return 2 * size <= streams.free_bytes()

    def allocate(self, size: int) -> Block:
        # A hook may keep its copy, and let go of it on another stream.
        block = memory.Allocation(self._device, size, self._device.streams.wait_for_all)
        if not block.address:
            raise NoTrial("there is no room for copies of its arguments")
        return block

    def copy(self, target: int, source: int, size: int) -> None:
        memory.copy(self._device, target, source, size)

    def clear(self, target: int, size: int) -> None:
        memory.clear(self._device, target, size)

    def mirror(self, host: np.ndarray) -> contextlib.AbstractContextManager[Array]:
        return memory.mirror(self._device, host)

    def time(self, call: Callable[[], object], repeats: int, prepare: Callable[[], object]) -> list[float]:
        return memory.time_on_stream(self._device, call, repeats, prepare)
