"""An Intel GPU as PyTorch has opened it. Work goes to the current stream of the tensors' device."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.errors import LaunchError
from tilewright.runtime.arrays import Array, Device
from tilewright.runtime.backends import Place
from tilewright.runtime.drivers import DeviceInfo, driver_for
from tilewright.runtime.intel.offline import offline_target
from tilewright.runtime.pytorch import current_ordinal
from tilewright.runtime.xpu import memory, pytorch, sycl
from tilewright.runtime.xpu.device import SyclDevice, device_numbered
from tilewright.runtime.xpu.program import XpuProgram
from tilewright.targets.intel.target import IntelTarget

if TYPE_CHECKING:
    from tilewright.compiler.compilation import Compilation
    from tilewright.runtime.tuning.memory import Memory


class Capabilities(dict[str, Any]):
    """`GPUTarget.arch` as in Intel's Triton: `torch.xpu.get_device_capability()`, with the name under "arch"."""

    def __str__(self) -> str:
        return str(self["arch"])

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self["arch"])


class XpuDriver:
    facts = frozenset({"divisibility", "disjoint"})
    is_timeable = True

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.device = ordinal, device_numbered(ordinal)
        device, has = self.device, self.device.architecture
        arch: Any = Capabilities(device.streams.capabilities(), arch=has.name)
        self.target = IntelTarget(has, device.gpu, backend="xpu")
        self.target.arch = arch
        more = {
            "max_work_group_size": has.max_threads,
            "sub_group_sizes": has.sub_group_sizes,
            "sm_clock_rate": device.ask("MaxClockFrequency") * 1000,  # in kHz
            "mem_clock_rate": arch.get("memory_clock_rate", 0) * 1000,
            "mem_bus_width": arch.get("memory_bus_width", 0),
        }
        self.info = DeviceInfo("xpu", arch, IntelTarget.warp_size, device.cores, has.shared_limit, more)

    def load(self, compilation: Compilation) -> XpuProgram:
        return XpuProgram(compilation, self.device)

    def time(self, call: Callable[[], object], repeats: int, prepare: Callable[[], object]) -> list[float]:
        return memory.time_on_stream(self.device, call, repeats, prepare)

    def mirror(self, host: np.ndarray) -> contextlib.AbstractContextManager[Array]:
        return memory.mirror(self.device, host)

    def trial_memory(self, arguments: Sequence[Array]) -> Memory:
        from tilewright.runtime.xpu.trial_memory import TrialMemory

        return TrialMemory(self.device)


def target_named(name: str) -> IntelTarget:
    """For `triton.compile`. The current device's own, if it has this name, so that its launches find the build."""
    if (ordinal := current_ordinal("xpu")) is not None:
        target: Any = driver_for(Device("xpu", ordinal), "").target
        if target.architecture.name == name:
            return target
    target = dataclasses.replace(offline_target(name), backend="xpu")
    target.arch = Capabilities(arch=name)
    return target


def locate(address: int) -> Place | None:
    """Shared memory counts as its device's."""
    try:
        sycl.library()
    except LaunchError:  # then nothing can be launched on a GPU, and the program may not mean to
        return None
    for device in map(device_numbered, range(pytorch.device_count())):
        kind = device.memory_kind(address)
        if kind == sycl.HOST_MEMORY or (kind != sycl.UNKNOWN_MEMORY and device.owns(address)):
            return Place(device.ordinal, is_pinned=kind == sycl.HOST_MEMORY)
    return None


def describe_devices() -> str:
    pytorch.import_if_built_with_xpu()
    devices = map(device_numbered, range(max(pytorch.device_count(), 1)))
    return f"{'; '.join(map(_describe, devices))} (on {sycl.runtime_path()})"


def _describe(device: SyclDevice) -> str:
    has = device.architecture
    features = [
        has.name,
        f"driver {device.driver_version}",
        f"{device.cores} cores",
        *has.features,
    ]
    return f"xpu:{device.ordinal}, {device.name}: {', '.join(features)}"
