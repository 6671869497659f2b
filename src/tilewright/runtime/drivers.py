"""What the runtime asks of a device, and which driver serves which arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tilewright.compiler.compilation import Compilation
from tilewright.errors import CompilationError, LaunchError
from tilewright.runtime.arrays import HOST, Array, Device
from tilewright.runtime.backends import (
    REGISTRY,
    backend_compiling_for,
    backend_named,
    backend_serving,
    backends,
    simulators,
)
from tilewright.runtime.grid import Grid
from tilewright.runtime.pytorch import current_ordinal
from tilewright.runtime.settings import current_settings
from tilewright.targets.base import Target

# A CPU has no shared memory to run out of. Libraries that size their tiles by it are told what suits its cache.
HOST_SHARED_BYTES = 164 << 10


class DeviceInfo(NamedTuple):
    """What libraries ask about a device."""

    memory: str  # the kind of device that its arrays are on, which for a simulator is the host
    arch: int | str  # a compute capability such as 90, or a processor's name
    warp_size: int
    processors: int  # multiprocessors, or threads
    shared_bytes: int  # the most that one program can have
    more: Mapping[str, Any] = {}  # what only its vendor's Triton has in `get_device_properties`


class NativeEntry(NamedTuple):
    """How the native launcher runs a program: `i32 function(ptr context, ptr slots, i64 threads, ptr fault)`.

    It is called with the GIL, on a grid that is not empty. `slots` are 8 bytes each: the grid's three sizes, then the
    parameters. It gives 0, or -1 with an exception set, or a status for `error`, with up to 8 words in `fault`.
    With a `stray_log`, the slots go on as `targets/cpu/abi.py` says: the arrays' storages, and then that address.
    """

    function: int
    context: int
    error: Callable[[Grid, int, Sequence[int]], Exception | None]  # None if it has only warned
    stray_log: int = 0


class Program(Protocol):
    """A loaded kernel. Its code is freed when it is.

    If it has `native_entry() -> NativeEntry | None`, the native launcher repeats its launches.
    If its device works on copies of the arrays, the context `placing(arguments)` gives them at the copies' addresses.
    """

    def launch(self, grid: Grid, arguments: Sequence[Array | int | float]) -> None:
        """Run a grid that is not empty, with one argument for each of the compilation's `parameter_types`."""


class Driver(Protocol):
    """One device. There is one driver for each, so it may hold the device's state.

    One with memory of its own also has `trial_memory(arrays)`, a `tuning.memory.Memory`, or the autotuner times
    nothing; and `mirror`, as a `Memory` has, or the sanitizer is refused.
    """

    @property
    def target(self) -> Target: ...

    @property
    def facts(self) -> frozenset[str]:
        """Which of `divisibility` and `disjoint` the target uses. Only these cause another compilation."""

    @property
    def info(self) -> DeviceInfo: ...

    @property
    def is_timeable(self) -> bool:
        """False if run time says nothing about the code, as in a simulator: the autotuner then measures nothing."""

    def load(self, compilation: Compilation) -> Program:
        """Load `compilation.build`, which comes from the cache if it can."""

    def time(self, call: Callable[[], object], repeats: int, prepare: Callable[[], object]) -> list[float]:
        """The seconds that the device spends on each of `repeats` calls. `prepare` runs before each, untimed."""


@functools.cache
def driver_for(device: Device, target: str) -> Driver:
    """The driver for arrays on `device`, when `TILEWRIGHT_TARGET` is `target`."""
    mode, _, architecture = target.partition(":")
    is_simulated = mode in ("sim", "explain")  # the second is internal: `tilewright explain --target sm_80` sets it
    if target and not is_simulated and target not in REGISTRY:
        hint = f"use one of {', '.join([*REGISTRY, *simulators()])}"
        raise LaunchError(f"TILEWRIGHT_TARGET={target} names no target", hint=hint)
    backend: Any = backend_named(target) if target in REGISTRY else backend_serving(device.kind)
    if (memory := HOST.kind if is_simulated else backend.memory) != device.kind:
        wanted = "in host memory" if memory == HOST.kind else f"on a {memory} device"
        raise LaunchError(f"TILEWRIGHT_TARGET={target} needs arrays {wanted}, but these are on {device}")
    if not is_simulated:
        return backend.driver(device.ordinal)
    try:
        if not (simulator := backend_compiling_for(architecture).simulator):
            raise LaunchError(f"there is no simulator for {architecture}", hint="run on the device itself")
        driver = simulator(architecture)
    except CompilationError as error:
        raise LaunchError(f"TILEWRIGHT_TARGET={target}: {error.message}", hint=error.hint) from None
    if mode == "sim":
        return driver
    from tilewright.runtime.gpu.stand_in import StandInDriver

    return StandInDriver(driver, driver_for(HOST, ""))


def default_device(target: str) -> Device:
    """The device when no array says: PyTorch's current GPU, if the program uses PyTorch and has one."""
    for backend in backends():
        if backend.memory != HOST.kind and target in ("", backend.name):
            ordinal = current_ordinal(backend.memory)
            if ordinal is not None or target:
                return Device(backend.memory, ordinal or 0)
    return HOST


def active_driver() -> Driver:
    """The driver of the default device."""
    target = current_settings().target
    return driver_for(default_device(target), target)
