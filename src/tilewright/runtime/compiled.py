"""What a launch returns."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from tilewright.compiler.compilation import Compilation
from tilewright.compiler.locks import compiler_lock
from tilewright.errors import LaunchError
from tilewright.language.lazy import cached_property
from tilewright.language.signature import Static
from tilewright.runtime.arrays import Array
from tilewright.runtime.grid import cdiv

if TYPE_CHECKING:
    from tilewright.runtime.drivers import Driver, Program
    from tilewright.runtime.grid import Grid

MOST_FOR_32_BITS = 1 << 31

# Each is called with every kernel that is loaded, whether it was compiled or came from the cache.
observers: list[Callable[[CompiledKernel], object]] = []

is_deferring = ContextVar("is_deferring", default=False)


@contextlib.contextmanager
def deferring() -> Iterator[None]:
    """Within this, a warm-up chooses its kernel but leaves it to be compiled later."""
    token = is_deferring.set(True)
    try:
        yield
    finally:
        is_deferring.reset(token)


class _Stages(dict[str, Any]):
    """Also answers to Triton's names for its nearest stages, and for the binary."""

    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation.record.stages)
        self._binary = compilation.build.binary

    def __missing__(self, name: str) -> Any:
        if name == "cubin" and "ptx" in self:
            return self._binary
        if ours := {"source": "tile", "ttir": "tile", "ttgir": "optimized", "llir": "llvm"}.get(name):
            return self[ours]
        raise KeyError(f"there is no stage {name!r}, only {', '.join(self)}")


class CompiledKernel:
    """A kernel for one set of argument types, constants and options, on one device."""

    def __init__(self, compilation: Compilation, driver: Driver, name: str = "") -> None:
        self.compilation = compilation
        self.driver = driver
        self.name = name or compilation.name
        self.program: Program | None = None
        self._warned: set[int] = set()

    @cached_property
    def asm(self) -> dict[str, Any]:
        """The text of every stage, by name. The first access compiles the kernel again to collect them."""
        return _Stages(self.compilation)

    @cached_property
    def metadata(self) -> SimpleNamespace:
        """The options, and what the target says of the build."""
        facts = self.compilation.build.metadata
        usual = {
            "name": self.name,
            "hash": self.compilation.key,
            "shared": 0,
            "global_scratch_size": 0,
            **self.compilation.options._asdict(),
        }
        return SimpleNamespace(**usual | facts)

    @property
    def n_regs(self) -> int:
        """Registers for each thread of a GPU; 0 on other devices."""
        return getattr(self.metadata, "registers", None) or 0

    @property
    def n_spills(self) -> int:
        """Words that each thread of a GPU spills; 0 on other devices."""
        return cdiv(getattr(self.metadata, "spill_bytes", None) or 0, 4)

    def load(self) -> Program:
        with compiler_lock:
            if self.program is None:
                program = self.driver.load(self.compilation)
                if self.compilation.options.sanitize:
                    from tilewright.runtime.sanitized import SanitizedProgram

                    program = SanitizedProgram(program, self.compilation, self.driver)
                self.program = program
                for observe in observers:
                    observe(self)
            return self.program

    _init_handles = load  # Triton's name, which its tutorials call

    def launch(self, grid: Grid, arguments: Sequence[Array | int | float]) -> None:
        program = self.program or self.load()
        for index, argument in enumerate(arguments):
            if type(argument) is Array:
                self._check(index, argument)
        if 0 not in grid:
            program.launch(grid, arguments)

    def _check(self, index: int, array: Array) -> None:
        is_huge = len(array.extent()) > MOST_FOR_32_BITS * array.element.element_bytes
        if not (array.is_read_only or is_huge):
            return
        name, access = self.compilation.parameters[index][0], self.compilation.accesses[index]
        if array.is_read_only and access.is_written:
            message = f"{self.name} writes to {name}, which is a read-only array"
            raise LaunchError(message, access.written_at, "pass a writable copy")
        if is_huge and access.is_narrow and index not in self._warned:
            self._warned.add(index)
            place = access.narrow_at or self.compilation.function.location
            message = (
                f"{name} spans over 2**31 elements, but {self.name} computes offsets into it in 32 bits, "
                "which can overflow; widen first, as in tl.program_id(0).to(tl.int64)"
            )
            warnings.warn_explicit(message, RuntimeWarning, place.file, place.line)

    def __getitem__(self, grid: Any) -> Callable[..., CompiledKernel]:
        """Launch with this kernel's options. Its constexprs may be given again or left out."""
        function: Any = self.compilation.function
        specs = self.compilation.arguments
        options = {name: value for name, value in self.compilation.options._asdict().items() if name not in specs}

        def launch(*args: Any) -> CompiledKernel:
            is_whole = len(args) == len(function.params)
            names = [param.name for param in function.params if is_whole or not param.is_constexpr]
            if len(args) > len(names):
                raise LaunchError(f"{self.name} takes {len(names)} run-time arguments, but {len(args)} were given")
            constants = {name: spec.value for name, spec in specs.items() if isinstance(spec, Static)}
            return function[grid](**options | constants | dict(zip(names, args, strict=False)))

        return launch

    def __repr__(self) -> str:
        return f"<compiled kernel {self.name}>"
