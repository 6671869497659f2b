"""Targets, back ends and options, as Triton's classes."""

from __future__ import annotations

import abc
import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from tilewright.compiler.cache import compiler_digest, digest
from tilewright.errors import CompilationError
from tilewright.options import Options
from tilewright.runtime.arguments import ALIGNMENT
from tilewright.runtime.backends import backend_named, backend_serving, backends
from tilewright.runtime.drivers import Driver
from tilewright.runtime.introspection.source import parse_attributes
from tilewright.runtime.settings import FOREIGN_OPTIONS, choose_options, current_settings
from tilewright.targets.base import Target


@dataclasses.dataclass(frozen=True)
class GPUTarget:
    backend: str  # the kind of memory, as PyTorch names it
    arch: int | str
    warp_size: int


class PackedMetadata(NamedTuple):
    num_warps: int
    num_ctas: int
    shared: int


def describe_target(target: Target, driver: Driver) -> GPUTarget:
    """What code is compiled for. A simulator's arrays are on the host, but its target is a GPU."""
    arch = target.arch or driver.info.arch
    return GPUTarget(backend_named(target.backend).memory, arch, target.warp_size)


def _hash_options(options: Any) -> str:
    return hashlib.sha256(ascii(options).encode()).hexdigest()


# Libraries read its fields to learn which keywords a launch takes.
ParsedOptions: Any = dataclasses.make_dataclass(
    "ParsedOptions",
    [
        (name, Any, dataclasses.field(default=Options._field_defaults.get(name)))
        for name in (*Options._fields, *sorted(FOREIGN_OPTIONS))
    ],
    namespace={"hash": _hash_options},
    frozen=True,
)


class BaseBackend(abc.ABC):
    """A subclass can be made and asked questions, but compiles nothing: see `runtime/backends.py` for those that do."""

    supports_native_tensor_specialization = True

    def __init__(self, target: GPUTarget) -> None:
        if not self.supports_target(target):
            raise CompilationError(f"{type(self).__name__} does not support {target}")
        self.target = target

    @staticmethod
    @abc.abstractmethod
    def supports_target(target: GPUTarget) -> bool: ...

    @abc.abstractmethod
    def hash(self) -> str:
        """Changes whenever the code for a kernel might."""

    @abc.abstractmethod
    def parse_options(self, options: Mapping[str, Any]) -> Any: ...

    parse_attr = staticmethod(parse_attributes)

    @staticmethod
    def get_int_specialization(value: int, align: bool = False, **_: Any) -> str:
        return "D" if align and value % ALIGNMENT == 0 else ""

    @staticmethod
    def get_tensor_specialization(tensor: Any, **keywords: Any) -> str:
        return BaseBackend.get_int_specialization(tensor.data_ptr(), **keywords)


class TilewrightBackend(BaseBackend):
    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return bool((backend := backend_serving(target.backend)) and backend.target)

    @property
    def record(self) -> Any:
        """Its `Backend`."""
        return backend_serving(self.target.backend)

    @property
    def binary_ext(self) -> str:
        return self.record.binary or self.record.assembly

    def machine(self) -> Target:
        arch: Any = self.target.arch  # Intel's Triton has a dictionary here
        return self.record.target(str(arch.get("arch") if isinstance(arch, Mapping) else arch))

    def hash(self) -> str:
        return digest(compiler_digest(), self.target.backend, str(self.target.arch))

    def parse_options(self, options: Mapping[str, Any]) -> Any:
        """Checks them, and fills in the rest. Keywords that are no options are left out."""
        foreign = {name: value for name, value in options.items() if name in FOREIGN_OPTIONS}
        return ParsedOptions(**choose_options(current_settings().options, options, ())._asdict(), **foreign)

    @staticmethod
    def pack_metadata(metadata: Any) -> PackedMetadata:
        return PackedMetadata(metadata.num_warps, metadata.num_ctas, metadata.shared)


def make_backend(target: GPUTarget) -> TilewrightBackend:
    if not TilewrightBackend.supports_target(target):
        served = " or ".join({backend.memory: None for backend in backends() if backend.target})
        raise CompilationError(f"there is no target for {target.backend}", hint=f"use {served}")
    return TilewrightBackend(target)
