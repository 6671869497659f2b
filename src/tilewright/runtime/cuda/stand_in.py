"""The device of `tilewright explain --target sm_80`: it compiles each kernel for that GPU, and runs it on the CPU."""

from __future__ import annotations

from tilewright.compiler.compilation import Compilation
from tilewright.errors import CompilationError
from tilewright.runtime.arrays import HOST
from tilewright.runtime.cuda.program import check_spills
from tilewright.runtime.cuda.simulated import SimulatedDriver, SimulatedProgram
from tilewright.runtime.drivers import Program, driver_for


class StandInDriver(SimulatedDriver):
    def load(self, compilation: Compilation) -> Program:  # type: ignore[override]
        check_spills(compilation)
        cpu = driver_for(HOST, "cpu")
        try:
            return cpu.load(Compilation(compilation.function, compilation.arguments, compilation.options, cpu.target))
        except CompilationError:  # such as inline PTX that only a GPU has
            return SimulatedProgram(compilation, self)
