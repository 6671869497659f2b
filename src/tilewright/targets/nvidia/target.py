"""The NVIDIA target."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilewright.targets.base import Build
from tilewright.targets.nvidia.architectures import Architecture, parse_architecture
from tilewright.targets.nvidia.tools import find_libdevice, find_program, fingerprint

if TYPE_CHECKING:
    from tilewright.ir.graph import Module
    from tilewright.passes.runner import Runner


@dataclass(init=False)
class NvidiaTarget:
    """Builds a cubin, for `sm_80` or later. The simulator needs only the PTX, so it can do without ptxas.

    `hopper` says whether sm_90 gets its own schedule when the option of that name leaves it open.
    """

    architecture: Architecture
    for_simulator: bool
    ignored_options = ("num_ctas",)

    def __init__(self, arch: str | int, *, for_simulator: bool = False, hopper: bool = True) -> None:
        number = parse_architecture(arch)
        self.architecture = Architecture(number, hopper and number == 90)
        self.for_simulator = for_simulator

    @property
    def key(self) -> str:
        tools = " ".join(map(fingerprint, (find_program("ptxas"), find_libdevice())))
        return f"{'sim:' * self.for_simulator}{self.architecture.name} {tools}"

    def compile(self, module: Module, runner: Runner) -> Build:
        from tilewright.targets.nvidia.build import build

        architecture, hopper = self.architecture, runner.options.hopper
        if hopper is not None:
            architecture = Architecture(architecture.number, hopper and architecture.number == 90)
        return build(module, runner, architecture, self.for_simulator)
