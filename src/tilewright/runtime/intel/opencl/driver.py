"""An OpenCL device as a driver: as itself, or standing in for a named GPU."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tilewright.compiler.compilation import Compilation
from tilewright.language.lazy import cached_property
from tilewright.runtime.arrays import HOST, Array
from tilewright.runtime.drivers import DeviceInfo
from tilewright.runtime.intel.offline import offline_target
from tilewright.runtime.intel.opencl import devices, memory
from tilewright.runtime.intel.opencl.api import translating_errors
from tilewright.runtime.intel.opencl.program import OpenClProgram, Stopwatch
from tilewright.runtime.intel.opencl.queue import queue_of
from tilewright.runtime.timing import time_on_host
from tilewright.targets.intel.architectures import Architecture, architecture_named
from tilewright.targets.intel.target import IntelTarget

if TYPE_CHECKING:
    from tilewright.runtime.tuning.memory import Memory

_SIMULATED_PROCESSORS = 4  # few, so that persistent kernels' loops have several iterations
_MOST_WASTED_SECONDS = 0.25  # on copies, in one call of `time`
_LEAST_REPEATS = 3
_MEMORY_WORDS = {
    memory.SHARE: "shares the host's memory",
    memory.MAP: "maps large arrays and copies the others",
    memory.COPY: "copies arrays at each launch",
}


class DriverFinalizer(NamedTuple):
    """The driver's compiler. It holds no handle, so that it can be sent to the processes that compile."""

    number: int
    key: str

    def finalize(self, spirv: bytes, options: str) -> bytes:
        program = queue_of(devices.all_devices()[self.number]).build(spirv, options)
        with translating_errors():
            return bytes(program.binaries[0])


def _finalizer_of(number: int) -> DriverFinalizer:
    device = devices.all_devices()[number]
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("CL_CONFIG_", "IGC_")))
    parts = [device.platform.name, device.name, device.driver_version, device.extensions, settings]
    if devices.kind_of(device) == "cpu":  # in virtual machines, many generations have one name
        from tilewright.targets.llvm.machine import host_processor

        parts.append(host_processor())
    return DriverFinalizer(number, repr(parts))


class OpenClDriver:
    facts = frozenset({"divisibility", "disjoint"})
    is_timeable = True

    def __init__(self) -> None:
        self.number = devices.choose_device()
        with translating_errors():
            device = devices.all_devices()[self.number]
            self.target = IntelTarget(devices.architecture_of(device), _finalizer_of(self.number))
            self.info = _info(self.target.architecture, device.max_compute_units)
        self._stopwatch = Stopwatch()
        self._has_announced = bool(os.environ.get(devices.VARIABLE))

    def load(self, compilation: Compilation) -> OpenClProgram:
        device = devices.all_devices()[self.number]
        if not self._has_announced:
            self._has_announced = True
            print(f"tilewright: opencl runs on {devices.title(device)}; {devices.VARIABLE} chooses", file=sys.stderr)
        return OpenClProgram(compilation, queue_of(device), self.target.finalizer, self._stopwatch)

    def time(self, call: Callable[[], object], repeats: int, prepare: Callable[[], object]) -> list[float]:
        """By the kernels' events, so without the copies; a call that launches nothing is timed by the host's clock.

        Callers choose `repeats` by these times. So if the copies take far longer, there are fewer results.
        """
        seconds: list[float] = []
        wasted = 0.0
        while len(seconds) < repeats and (wasted < _MOST_WASTED_SECONDS or len(seconds) < _LEAST_REPEATS):
            prepare()
            with self._stopwatch.running() as kernels:
                start = time.perf_counter()
                call()
                whole = time.perf_counter() - start
            seconds.append(sum(kernels) if kernels else whole)
            wasted += whole - seconds[-1]
        return seconds

    def trial_memory(self, arguments: Sequence[Array]) -> Memory:
        """Trials have their copies in host memory, and are launched as any other arrays are."""
        from tilewright.runtime.tuning.memory import HostMemory

        trials: Any = HostMemory()
        trials.time = self.time
        if memory.chosen_mode(memory.best_mode(devices.all_devices()[self.number])) != memory.SHARE:
            trials.is_lazy, trials.whole_bytes = False, sys.maxsize  # a launch reads every page, to copy it
        return trials


class SimulatedDriver:
    """Builds for a named GPU, with stand-ins for what only it can run. No device is needed until a kernel is built."""

    facts = OpenClDriver.facts
    is_timeable = False
    time = staticmethod(time_on_host)

    def __init__(self, name: str) -> None:
        self._architecture = architecture_named(name)
        self.info = _info(self._architecture, _SIMULATED_PROCESSORS)

    @cached_property
    def target(self) -> IntelTarget:
        return IntelTarget(self._architecture, _finalizer_of(self._number), stand_ins=True)

    @cached_property
    def device_target(self) -> IntelTarget:
        return offline_target(self._architecture.name)

    @cached_property
    def _number(self) -> int:
        return devices.choose_device(preferred="cpu")  # which has every size of sub-group, and the most local memory

    def load(self, compilation: Compilation) -> OpenClProgram:
        queue = queue_of(devices.all_devices()[self._number])
        return OpenClProgram(compilation, queue, self.target.finalizer, Stopwatch())


def _info(architecture: Architecture, processors: int) -> DeviceInfo:
    return DeviceInfo(HOST.kind, architecture.name, IntelTarget.warp_size, processors, architecture.shared_limit)


def describe_devices() -> str:
    """The device that launches go to, and then any others."""
    chosen, found = devices.choose_device(), devices.all_devices()
    has = devices.architecture_of(found[chosen])
    features = [
        has.name,
        f"sub-groups of {'/'.join(map(str, has.sub_group_sizes))}",
        f"{has.shared_limit >> 10} KiB of local memory",
        *has.features,
        _MEMORY_WORDS[memory.chosen_mode(memory.best_mode(found[chosen]))],
    ]
    others = [
        f"; not taken: device {number}, {devices.title(device)} {devices.shortcoming(device)}".rstrip()
        for number, device in enumerate(found)
        if number != chosen
    ]
    return f"device {chosen}, {devices.title(found[chosen])}: {', '.join(features)}{''.join(others)}"
