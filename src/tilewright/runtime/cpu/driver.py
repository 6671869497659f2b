"""The host's processor as a device."""

from __future__ import annotations

from tilewright.runtime.cpu.program import CpuProgram
from tilewright.runtime.drivers import HOST_SHARED_BYTES, DeviceInfo
from tilewright.runtime.settings import current_settings
from tilewright.runtime.timing import time_on_host
from tilewright.targets.cpu.target import CpuTarget
from tilewright.targets.llvm.machine import host_processor


class CpuDriver:
    facts: frozenset[str] = frozenset()  # the code needs no alignment, and checks for overlap as it runs
    is_timeable = True
    load = CpuProgram
    time = staticmethod(time_on_host)

    def __init__(self) -> None:
        self.target = CpuTarget()

    @property
    def info(self) -> DeviceInfo:
        return DeviceInfo("cpu", host_processor().name, 1, current_settings().threads, HOST_SHARED_BYTES)
