"""The back ends. No other module chooses between devices or targets by name."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tilewright.errors import CompilationError
from tilewright.options import GPU_OPTIONS

# Where each record is. Of those that serve one kind of memory, the first is the default.
REGISTRY = {
    "cpu": "tilewright.runtime.cpu.backend:CPU",
    "interpret": "tilewright.runtime.cpu.backend:INTERPRETER",
    "cuda": "tilewright.runtime.cuda.backend:CUDA",
    "opencl": "tilewright.runtime.intel.backend:OPENCL",
    "xpu": "tilewright.runtime.xpu.backend:XPU",
}


class Place(NamedTuple):
    """Memory that a device's driver knows."""

    ordinal: int
    is_pinned: bool  # it is the host's, and devices can reach it


class Backend(NamedTuple):
    """A family of devices. Its record must be quick to import, so its functions `load` their modules when called."""

    name: str  # as in `REGISTRY` and `TILEWRIGHT_TARGET`
    memory: str  # the kind of device whose arrays it runs on, as PyTorch names it
    driver: Callable[[int], Any]  # makes the `Driver` of the device with this number
    target: Callable[[str], Any] | None = None  # makes the `Target` for an architecture, with no device at hand
    architectures: str = ""  # a regular expression for those names
    examples: tuple[str, ...] = ()  # of them, for messages
    dlpack_devices: tuple[int, ...] = ()  # the `DLDeviceType`s of its memory, the usual one first
    dlpack_refusal: str = ""  # why a launch cannot take such arrays, if it cannot
    locate: Callable[[int], Place | None] = lambda address: None  # for arrays that don't say where they are
    options: tuple[str, ...] = ()  # those of `GPU_OPTIONS` that it obeys
    assembly: str = ""  # the stage that `tilewright compile` writes by default
    binary: str = ""  # the name of the binary as a stage, if users have tools that read it
    optional_stages: Mapping[str, Callable[[], object]] = {}  # for each, what raises if its tool is missing
    # Makes a `Driver` for an architecture, which runs on host arrays. Its `device_target` is what `explain` shows.
    simulator: Callable[[str], Any] | None = None
    spill_remedy: Callable[[Any], str] = lambda compilation: "use smaller tiles"
    findings: Mapping[str, Callable[[], object]] = {}  # the lines of `tilewright info`

    @property
    def ignored_options(self) -> tuple[str, ...]:
        return tuple(name for name in GPU_OPTIONS if name not in self.options)


def load(path: str) -> Any:
    """What `module:name` names."""
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(module), name)


def backend_named(name: str) -> Backend:
    return load(REGISTRY[name])


def backends() -> Iterator[Backend]:
    """Each is loaded only if the caller goes on to it."""
    return map(backend_named, REGISTRY)


def backend_serving(memory: str) -> Backend | None:
    return next((backend for backend in backends() if backend.memory == memory), None)


def backend_compiling_for(architecture: str) -> Any:
    """The back end whose `target` takes this name."""
    for backend in backends():
        if backend.target and re.fullmatch(backend.architectures, architecture):
            return backend
    examples = ", ".join(example for backend in backends() for example in backend.examples)
    raise CompilationError(f"{architecture!r} is not an architecture", hint=f"write it as one of {examples}")


def simulators() -> list[str]:
    """Some values of `TILEWRIGHT_TARGET` that run GPU code on the host."""
    return [f"sim:{example}" for backend in backends() if backend.simulator for example in backend.examples]
