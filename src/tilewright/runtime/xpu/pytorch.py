"""All that is asked of `torch.xpu`.

A stream is an in-order `sycl::queue`, and all of a device's queues share one SYCL context, as PyTorch also demands of
a stream that is made from another library's queue. So a kernel that is loaded once can run on any of them.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tilewright.errors import KernelError, LaunchError
from tilewright.runtime.pytorch import imported_torch

INSTALL_HINT = "install PyTorch's build for Intel GPUs, and pip install 'tilewright[xpu]'"
FAULT_HINT = "kernels run asynchronously, so an earlier one may be at fault; TILEWRIGHT_SANITIZE=1 checks every address"


def torch_with_xpu() -> Any:
    if not (torch := imported_torch()):
        raise LaunchError("the xpu target runs on PyTorch's queues", hint="import torch before using it")
    if not torch.version.xpu:
        raise LaunchError(f"PyTorch {torch.__version__} was built without xpu", hint=INSTALL_HINT)
    return torch


def import_if_built_with_xpu() -> None:
    """For `tilewright info`. Importing takes seconds, and PyTorch's `version.py` tells whether it is worth them."""
    if imported_torch():
        return
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin and runpy.run_path(str(Path(spec.origin).with_name("version.py"))).get("xpu")):
        raise LaunchError("no PyTorch with xpu is installed", hint=INSTALL_HINT)
    importlib.import_module("torch")


def device_count() -> int:
    return int(torch_with_xpu().xpu.device_count())


def linked_library() -> str:
    """A loaded library of PyTorch's that has its SYCL runtime among its dependencies."""
    return str(torch_with_xpu()._C.__file__)


@contextlib.contextmanager
def _reporting_faults() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise KernelError(f"a kernel failed on the GPU: {error}", hint=FAULT_HINT) from None


class Streams:
    """The streams of one device. Each method means the one that is current when it is called."""

    def __init__(self, ordinal: int) -> None:
        torch = torch_with_xpu()
        self._xpu, self._ordinal = torch.xpu, ordinal
        if not 0 <= ordinal < (count := device_count()):
            hint = "" if count else "install Intel's Level Zero driver for the GPU"
            raise LaunchError(f"there is no xpu:{ordinal}: PyTorch sees {count} Intel GPUs", hint=hint)
        self._xpu.init()
        # Gives the `sycl::queue *`. It is what `current_stream(ordinal).sycl_queue` is, without making a `Stream`.
        self.queue: Callable[[], int] = functools.partial(torch._C._xpu_getCurrentRawStream, ordinal)

    def wait(self) -> None:
        """Not through dpctl, whose wait ends the process if the device has failed."""
        with _reporting_faults():
            self._xpu.current_stream(self._ordinal).synchronize()

    def wait_for_all(self) -> None:
        with _reporting_faults():
            self._xpu.synchronize(self._ordinal)

    def is_capturing(self) -> bool:
        with self._xpu.device(self._ordinal):
            return bool(self._xpu.is_current_stream_capturing())

    def timestamp(self) -> Any:
        """An event that reads the device's clock. The queues keep no times of their own kernels."""
        event = self._xpu.Event(enable_timing=True)
        event.record(self._xpu.current_stream(self._ordinal))
        return event

    def free_bytes(self) -> int:
        try:
            return int(self._xpu.mem_get_info(self._ordinal)[0])
        except RuntimeError:  # the driver does not say for every GPU
            total = self._xpu.get_device_properties(self._ordinal).total_memory
            return int(total - self._xpu.memory_reserved(self._ordinal))

    def empty_cache(self) -> None:
        self._xpu.empty_cache()

    def capabilities(self) -> dict[str, Any]:
        return dict(self._xpu.get_device_capability(self._ordinal))
