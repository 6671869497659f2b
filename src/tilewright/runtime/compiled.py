"""What a launch returns."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from tilewright.compiler.compilation import Compilation, compiler_lock
from tilewright.errors import LaunchError
from tilewright.language.signature import Static
from tilewright.runtime.arrays import Array

if TYPE_CHECKING:
    from tilewright.runtime.drivers import Driver, Program
    from tilewright.runtime.grid import Grid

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


class CompiledKernel:
    """A kernel for one set of argument types, constants and options, on one device."""

    def __init__(self, compilation: Compilation, driver: Driver) -> None:
        self.compilation = compilation
        self.driver = driver
        self.name = compilation.name
        self.program: Program | None = None

    @property
    def asm(self) -> dict[str, str]:
        """The text of every stage, by name. The first access compiles the kernel again to collect them."""
        return self.compilation.record.stages

    @cached_property
    def metadata(self) -> SimpleNamespace:
        """The options, and what the target says of the build."""
        facts = self.compilation.build.metadata
        usual = {"name": self.name, "shared": facts.get("shared_bytes", 0), **self.compilation.options._asdict()}
        return SimpleNamespace(**usual | facts)

    @property
    def n_regs(self) -> int:
        """Registers for each thread of a GPU; 0 on other devices."""
        return int(getattr(self.metadata, "registers", 0))

    @property
    def n_spills(self) -> int:
        """Words that each thread of a GPU spills; 0 on other devices."""
        return int(getattr(self.metadata, "spill_bytes", 0)) // 4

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
            if type(argument) is Array and argument.is_read_only and self.compilation.accesses[index].is_written:
                raise LaunchError(
                    f"{self.name} writes to {self.compilation.parameters[index][0]}, which is a read-only array",
                    self.compilation.accesses[index].written_at,
                    "pass a writable copy",
                )
        if 0 not in grid:
            program.launch(grid, arguments)

    def __getitem__(self, grid: Any) -> Callable[..., CompiledKernel]:
        """Launch with this kernel's options. Its constexprs may be given again or left out."""
        function: Any = self.compilation.function
        specs = self.compilation.arguments

        def launch(*args: Any) -> CompiledKernel:
            is_whole = len(args) == len(function.params)
            names = [param.name for param in function.params if is_whole or not param.is_constexpr]
            if len(args) > len(names):
                raise LaunchError(f"{self.name} takes {len(names)} run-time arguments, but {len(args)} were given")
            constants = {name: spec.value for name, spec in specs.items() if isinstance(spec, Static)}
            return function[grid](
                **self.compilation.options._asdict() | constants | dict(zip(names, args, strict=False))
            )

        return launch

    def __repr__(self) -> str:
        return f"<compiled kernel {self.name}>"
