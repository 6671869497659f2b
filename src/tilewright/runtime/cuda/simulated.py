"""The PTX simulator as a device. It runs on arrays in host memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tilewright import simulator
from tilewright.errors import CompilationError, KernelError, LaunchError, Location
from tilewright.runtime.arrays import Array
from tilewright.runtime.cuda.program import GpuProgram
from tilewright.runtime.cuda.tensor_maps import Encoding
from tilewright.runtime.drivers import DeviceInfo
from tilewright.runtime.grid import Grid
from tilewright.runtime.timing import time_on_host
from tilewright.targets.nvidia.architectures import WARP_SIZE
from tilewright.targets.nvidia.target import NvidiaTarget
from tilewright.targets.nvidia.tensor_maps import TENSOR_MAP_BYTES

if TYPE_CHECKING:
    from tilewright.compiler.compilation import Compilation

_PROCESSORS = 4  # few, so that persistent kernels go round their loops
_FAULTS = {
    simulator.RaceError: "race",
    simulator.UnfinishedCopyError: "unfinished copy",
    simulator.MissingFenceError: "missing fence",
    simulator.DivergentBarrierError: "divergent barrier",
    simulator.BadAddressError: "bad address",
    simulator.UninitializedReadError: "uninitialised read",
    simulator.DeadlockError: "deadlock",
}


class SimulatedDriver:
    facts = frozenset({"divisibility", "disjoint"})
    is_timeable = False
    time = staticmethod(time_on_host)

    def __init__(self, arch: str) -> None:
        try:
            self.target = NvidiaTarget(arch, for_simulator=True)
        except CompilationError as error:
            raise LaunchError(f"TILEWRIGHT_TARGET=sim:{arch}: {error.message}", hint=error.hint) from None
        architecture = self.target.architecture
        self.info = DeviceInfo("cpu", architecture.number, WARP_SIZE, _PROCESSORS, architecture.shared_limit)

    def load(self, compilation: Compilation) -> SimulatedProgram:
        return SimulatedProgram(compilation, self)


class SimulatedProgram(GpuProgram):
    """`report` has the bank conflicts and global sectors of the last launch."""

    def __init__(self, compilation: Compilation, driver: SimulatedDriver) -> None:
        super().__init__(compilation, driver)
        self.report: simulator.Report | None = None
        try:
            self.code = simulator.load(self.metadata["ptx"])
        except simulator.PTXError as error:
            raise CompilationError(f"the simulator cannot run {compilation.name}: {error}", self.location) from error

    def launch(self, grid: Grid, arguments: Sequence[Array | int | float]) -> None:
        self.report = None
        super().launch(grid, arguments)
        self.report = self.report or getattr(self.fallback, "report", None)

    def _encode(self, encoding: Encoding) -> bytes:
        return simulator.encode_tensor_map(*encoding)

    def _run(self, grid: Grid, slots: bytes, maps: bytes, arguments: Sequence[Array | int | float]) -> None:
        values = [slots[8 * index :][: type.element_bytes] for index, type in enumerate(self.parameter_types)]
        values += [maps[start:][:TENSOR_MAP_BYTES] for start in range(0, len(maps), TENSOR_MAP_BYTES)]
        names = [name for name, _ in self.compilation.parameters]
        memory = [
            (names[index] if index < len(names) else "a table of the runtime", span.start, span.stop - span.start)
            for index, argument in enumerate(arguments)
            if isinstance(argument, Array) and (span := argument.storage())
        ]
        metadata = self.metadata
        try:
            self.report = self.code.launch(
                metadata["entry"], grid, metadata["threads"], metadata["shared"], values, memory
            )
        except simulator.SimulationError as error:
            raise self._fault(error) from error
        except simulator.LaunchError as error:
            raise LaunchError(str(error), self.location) from error

    def _fault(self, error: simulator.SimulationError) -> KernelError:
        kind = next((f"{name}: " for fault, name in _FAULTS.items() if isinstance(error, fault)), "")
        location = Location(error.source.file, error.source.line) if error.source else self.location
        return KernelError(f"{kind}{error.message} (program {error.block} of {self.compilation.name})", location)
