"""The PTX simulator as a device. It runs on arrays in host memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilewright import simulator
from tilewright.compiler.compilation import Compilation
from tilewright.debug.interpreter.unchecked import Pages, unchecked_accesses
from tilewright.errors import CompilationError, KernelError, LaunchError, Location
from tilewright.ir import ops
from tilewright.ir.fold import MOVES
from tilewright.ir.graph import Operation
from tilewright.ir.match import MASK_POSITIONS
from tilewright.language.lazy import cached_property
from tilewright.runtime.arrays import Array
from tilewright.runtime.cuda.program import NvidiaProgram
from tilewright.runtime.cuda.tensor_maps import Encoding
from tilewright.runtime.drivers import DeviceInfo
from tilewright.runtime.grid import Grid
from tilewright.runtime.timing import time_on_host
from tilewright.targets.nvidia.architectures import WARP_SIZE, Architecture
from tilewright.targets.nvidia.target import NvidiaTarget
from tilewright.targets.nvidia.tma.tensor_maps import TENSOR_MAP_BYTES

_Place = tuple[int, int, bool]  # line, column, and whether the access writes

_PROCESSORS = 4  # few, so that persistent kernels' loops have several iterations
_WHOLE_WORDS = "a byte's atomic takes the 4-byte word around it, so allocate whole words and pass a view of them"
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
        self.target = self.device_target = NvidiaTarget(arch, for_simulator=True)
        architecture = self.target.architecture
        self.info = DeviceInfo("cpu", architecture.number, WARP_SIZE, _PROCESSORS, architecture.shared_limit)

    def load(self, compilation: Compilation) -> SimulatedProgram:
        return SimulatedProgram(compilation, self)


class SimulatedProgram(NvidiaProgram):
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

    def _count_resident(self) -> int:
        metadata, architecture = self.metadata, Architecture(int(self.driver.info.arch))
        each = architecture.resident_blocks(metadata["threads"], metadata["registers"] or 0, metadata["shared"])
        return each * self.driver.info.processors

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
        metadata, pages = self.metadata, Pages()

        def admit(site: simulator.Site, address: int, writes: bool) -> bool:
            checked, place = self._checked_places, (site.source.line if site.source else 0, site.column, writes)
            return checked is not None and place not in checked and pages.allow(address, writes)

        try:
            self.report = self.code.launch(
                metadata["entry"], grid, metadata["threads"], metadata["shared"], values, memory, admit
            )
        except simulator.SimulationError as error:
            raise self._fault(error) from error
        except simulator.LaunchError as error:
            raise LaunchError(str(error), self.location) from error

    @cached_property
    def _checked_places(self) -> set[_Place] | None:
        """Where in the source accesses use only arguments' pointers; None if they do so everywhere.

        An instruction from any other place may use a pointer made from an integer, even one that LLVM has merged from
        two and left without a place.
        """
        kernel = self.compilation.module().kernel
        unchecked = unchecked_accesses(kernel)
        return _places(kernel.ops(*MASK_POSITIONS)) - _places(unchecked) if unchecked else None

    def _fault(self, error: simulator.SimulationError) -> KernelError:
        kind = next((f"{name}: " for fault, name in _FAULTS.items() if isinstance(error, fault)), "")
        location = Location(error.source.file, error.source.line) if error.source else self.location
        atomics = self.compilation.module().kernel.ops(ops.ATOMIC, ops.CAS)
        byte_lines = {op.location.line for op in atomics if op.location and op.result.type.bits == 8}
        is_byte_atomic = isinstance(error, simulator.BadAddressError) and location and location.line in byte_lines
        message = f"{kind}{error.message} (program {error.block} of {self.compilation.name})"
        return KernelError(message, location, _WHOLE_WORDS if is_byte_atomic else "")


def _places(accesses: Iterable[Operation]) -> set[_Place]:
    """LLVM may fold a load into a conversion of its value, and then gives it the place of that user."""
    places = set()
    for access in accesses:
        sources, writes = [access], access.kind is not ops.LOAD
        for op in sources:
            if op.location:
                places.add((op.location.line, op.location.column, writes))
            if not writes and (op is access or op.kind in (*MOVES, ops.CAST, ops.BITCAST)):
                sources += op.result.users
    return places
