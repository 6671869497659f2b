"""The Intel target."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from tilewright.targets.base import Build
from tilewright.targets.intel.architectures import Architecture

if TYPE_CHECKING:
    from tilewright.ir.graph import Module
    from tilewright.passes.runner import Runner


class Finalizer(Protocol):
    """What turns SPIR-V into a device's own binary: `ocloc`, or a driver."""

    @property
    def key(self) -> str:
        """Everything about it that changes the binary."""

    def finalize(self, spirv: bytes, options: str) -> bytes:
        """`options` are those of `clBuildProgram`."""


@dataclass
class IntelTarget:
    """Builds SPIR-V. With no finalizer, nothing is known of registers and spills, and so nothing is built twice.

    With `stand_ins`, functions take the place of the matrix and block instructions, so that a CPU can run the kernel.
    """

    architecture: Architecture
    finalizer: Finalizer | None = None
    backend: str = "opencl"
    stand_ins: bool = False
    arch, warp_size, is_host = 0, 32, False

    @property
    def lacks_fp64(self) -> bool:
        return not self.architecture.has_fp64

    @property
    def key(self) -> str:
        return f"{'sim:' * self.stand_ins}{self.architecture} {self.finalizer and self.finalizer.key}"

    def compile(self, module: Module, runner: Runner) -> Build:
        from tilewright.targets.intel.build import build

        return build(module, runner, self.architecture, self.finalizer, self.stand_ins)
