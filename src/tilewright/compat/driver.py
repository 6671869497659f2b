"""`triton.runtime.driver`, which is both a module and the object of that name in it."""

from __future__ import annotations

import abc
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn

from tilewright.errors import TilewrightError
from tilewright.runtime.arrays import HOST, Device
from tilewright.runtime.drivers import DeviceInfo, active_driver, default_device, driver_for
from tilewright.runtime.introspection.backend import GPUTarget as GPUTarget
from tilewright.runtime.introspection.metadata import REGISTER_FILE
from tilewright.runtime.pytorch import stream_handle
from tilewright.runtime.settings import current_settings

_BENCHMARK_CACHE_BYTES = 256 << 20


class DriverBase(abc.ABC):
    """The base that libraries name, and give to `set_active`."""

    @classmethod
    @abc.abstractmethod
    def is_active(cls) -> bool: ...

    @abc.abstractmethod
    def get_current_target(self) -> GPUTarget: ...


class _Utilities:
    @staticmethod
    def get_device_properties(device: Any = None) -> dict[str, Any]:
        """`device` is the number of a GPU. Without one it does not matter."""
        target = current_settings().target
        where = default_device(target)
        info: DeviceInfo = driver_for(
            Device(where.kind, device) if where != HOST and isinstance(device, int) else where, target
        ).info
        return {
            "max_shared_mem": info.shared_bytes,
            "max_num_regs": REGISTER_FILE,
            "multiprocessor_count": info.processors,
            "warpSize": info.warp_size,
            **info.more,
        }


class _ActiveDriver(DriverBase):
    """Describes the default device. A launch does not ask it: that goes where its arrays are."""

    utils = _Utilities()

    @classmethod
    def is_active(cls) -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        info = active_driver().info
        return GPUTarget(info.memory, info.arch, info.warp_size)

    def get_current_device(self) -> int:
        return default_device(current_settings().target).ordinal

    def set_current_device(self, device: int) -> None:
        self.get_device_interface().set_device(device)

    def get_current_stream(self, device: int | None = None) -> int:
        if "torch" not in sys.modules:
            return 0
        return stream_handle(self.get_device_interface().current_stream(device))

    def get_active_torch_device(self) -> Any:
        return pytorch().device(str(default_device(current_settings().target)))

    def get_device_interface(self) -> Any:
        return getattr(pytorch(), default_device(current_settings().target).kind)

    def get_benchmarker(self) -> Callable[..., Any]:
        from tilewright.testing import do_bench

        return do_bench

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        """(0, 0) for a CPU."""
        arch = self.get_current_target().arch
        return divmod(arch if isinstance(arch, int) else 0, 10)

    def get_empty_cache_for_benchmark(self) -> Any:
        """A tensor that is larger than the device's caches, for `clear_cache`."""
        torch = pytorch()
        return torch.empty(_BENCHMARK_CACHE_BYTES // 4, dtype=torch.int32, device=self.get_active_torch_device())

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()


def pytorch() -> Any:
    """For callers who ask for PyTorch's own objects, and so have imported it."""
    if "torch" not in sys.modules:
        raise TilewrightError("this function gives an object of PyTorch's", hint="import torch before calling it")
    return sys.modules["torch"]


active = default = _ActiveDriver()
driver = sys.modules[__name__]
backends: dict[str, Any] = {}  # PyTorch's Inductor would take a back end that is listed here for one that it can use


def set_active(chosen: Any) -> None:
    global active
    active = chosen


def reset_active() -> None:
    set_active(default)


# The next four are triton-cpu's. Launches go where their arrays are, so there is nothing to switch.
def get_device_key() -> str:
    return f"{active.get_current_target().backend}:{active.get_current_device()}"


def get_active_gpus() -> list[str]:
    kind = default.get_current_target().backend
    return [] if kind == HOST.kind else [kind]


def set_active_to_cpu() -> None:
    reset_active()


def set_active_to_gpu() -> str:
    if not (gpus := get_active_gpus()):
        raise TilewrightError("there is no GPU", hint="`tilewright info` shows what is missing")
    reset_active()
    return gpus[0]


class NullAllocator:
    def __call__(self, size: int, alignment: int, stream: int | None) -> NoReturn:
        raise RuntimeError("no allocator has been set with triton.set_allocator")


_allocator: ContextVar[Callable[..., Any]] = ContextVar("_allocator", default=NullAllocator())  # noqa: B039


def set_allocator(allocator: Callable[..., Any]) -> None:
    """Triton needs one for descriptors that are made in a kernel. Tilewright only keeps it, for libraries to read."""
    _allocator.set(allocator)
