"""The device of `tilewright explain --target sm_80`: it compiles each kernel for that GPU, and runs it on the CPU."""

from __future__ import annotations

from typing import Any

from tilewright.compiler.compilation import Compilation
from tilewright.errors import CompilationError
from tilewright.runtime.gpu.program import check_spills


class StandInDriver:
    def __init__(self, simulator: Any, cpu: Any) -> None:
        self._simulator, self._cpu = simulator, cpu
        self.target = simulator.device_target

    def __getattr__(self, name: str) -> Any:
        return getattr(self._simulator, name)

    def load(self, given: Compilation) -> Any:
        check_spills(given)
        try:
            return self._cpu.load(Compilation(given.function, given.arguments, given.options, self._cpu.target))
        except CompilationError:  # such as inline assembly that only a GPU has
            return self._simulator.load(given)
