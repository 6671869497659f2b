"""What a launch returns."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from types import MethodType
from typing import Any, NamedTuple

from tilewright.compiler.compilation import Compilation
from tilewright.compiler.locks import compiler_lock
from tilewright.errors import LaunchError
from tilewright.ir import ops
from tilewright.language.lazy import cached_property
from tilewright.runtime import observers
from tilewright.runtime.arrays import HOST, Array, Device
from tilewright.runtime.backends import backend_named
from tilewright.runtime.dlpack import Export
from tilewright.runtime.drivers import Driver, Program
from tilewright.runtime.grid import Grid, cdiv
from tilewright.runtime.launchable import hidden_from_dynamo
from tilewright.runtime.pytorch import imported_torch, stream_handle
from tilewright.runtime.relaunch import relauncher
from tilewright.runtime.settings import limiting_threads
from tilewright.runtime.tuning.progress import Progress

# True while `CompiledKernel.run` launches, and calls Triton's launch hooks itself.
has_own_hooks: ContextVar[bool] = ContextVar("has_own_hooks", default=False)


class DeferredLaunch(NamedTuple):
    """The launch that a warm-up stood for."""

    kernel: CompiledKernel
    values: Sequence[Array | int | float]
    grid: Callable[[], Grid]  # calls the user's grid function, and checks the sizes


deferred_launches: ContextVar[list[DeferredLaunch] | None] = ContextVar("deferred_launches", default=None)


@contextlib.contextmanager
def deferring() -> Iterator[list[DeferredLaunch]]:
    """Within this, a warm-up chooses its kernel but leaves it to be compiled later, and adds its launch to the list."""
    launches: list[DeferredLaunch] = []
    token = deferred_launches.set(launches)
    try:
        yield launches
    finally:
        deferred_launches.reset(token)


class _Stages(dict[str, Any]):
    """Also answers to Triton's names for its nearest stages, and for the binary."""

    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation.record.stages)
        self._binary = backend_named(compilation.target.backend).binary, compilation.build.binary

    def __missing__(self, name: str) -> Any:
        if name and name == self._binary[0]:
            return self._binary[1]
        if ours := {"source": "tile", "ttir": "tile", "ttgir": "optimized", "llir": "llvm"}.get(name):
            return self[ours]
        raise KeyError(f"there is no stage {name!r}, only {', '.join(self)}")


class CompiledKernel:
    """A kernel for one set of argument types, constants and options, on one device."""

    def __init__(self, compilation: Compilation, driver: Driver, name: str = "", source: Any = None) -> None:
        """`source` is the `ASTSource` that it is compiled from, if no launch asked for it."""
        self.compilation = compilation
        self.driver = driver
        self.name = name or compilation.name
        self.program: Program | None = None
        self.is_warmup: bool | None = None  # whether a warm-up was the first to ask for it; None if nothing has
        self._source = source
        self._is_compiled = False

    @cached_property
    def asm(self) -> dict[str, Any]:
        """The text of every stage, by name. The first access compiles the kernel again to collect them."""
        return _Stages(self.compilation)

    @cached_property
    def metadata(self) -> Any:
        """The options, and what the target says of the build."""
        from tilewright.runtime.introspection.metadata import metadata_of

        return metadata_of(self.compilation, self.driver, self.name)

    @cached_property
    def packed_metadata(self) -> tuple[int, ...]:
        from tilewright.runtime.introspection.backend import TilewrightBackend

        return TilewrightBackend.pack_metadata(self.metadata)

    @cached_property
    def src(self) -> Any:
        """The `ASTSource` with its signature, constants and attributes."""
        from tilewright.runtime.introspection.source import source_from, specialization

        specs = self.compilation.arguments.values()
        return self._source or source_from(self.compilation.function, list(map(specialization, specs)))

    @property
    def hash(self) -> str:
        """A digest of all that its code is made from."""
        return self.compilation.key

    @property
    def kernel(self) -> bytes:
        """The binary: an object file, or a cubin."""
        return self.compilation.build.binary

    @property
    def module(self) -> Program | None:
        return self.program

    @cached_property
    def function(self) -> int:
        """The driver's handle on a GPU. Elsewhere, a number that no other kernel has."""
        self._init_handles()
        return int(getattr(self.program, "function", id(self)))

    @cached_property
    def metadata_group(self) -> dict[str, str]:
        """Triton's files for this kernel, by name. Ours has none that others could read."""
        return {}

    @property
    def n_regs(self) -> int:
        """Registers for each thread of a GPU, or a CPU's vector registers. Never 0."""
        from tilewright.runtime.introspection.metadata import registers_of

        return registers_of(self.metadata)

    @property
    def n_max_threads(self) -> int:
        """The most threads that a program with its registers could have."""
        from tilewright.runtime.introspection.metadata import REGISTER_FILE

        warp = self.compilation.target.warp_size
        return min(REGISTER_FILE // (self.n_regs * warp) * warp, 1024)

    @property
    def n_spills(self) -> int:
        """Words that each thread of a GPU spills; 0 on other devices."""
        return cdiv(self.compilation.build.metadata.get("spill_bytes") or 0, 4)

    @cached_property
    def narrowest_cast(self) -> int:
        """The bytes of the narrowest element that the kernel casts a pointer to. An integer address counts bytes."""
        casts = [op for function in self.compilation.module().functions for op in function.ops(ops.CAST, ops.BITCAST)]
        to_pointers = [(op.all_operands[0].type, op.result.type.element) for op in casts if op.result.type.is_pointer]
        return min((to.pointee.element_bytes if source.is_pointer else 1 for source, to in to_pointers), default=8)

    def compile(self, in_worker: bool = False) -> None:
        """Get its build, from the disk cache or the compiler."""
        if self._is_compiled:
            return
        compilation = self.compilation
        with observers.entered([observer.compiling(self) for observer in observers.active]):
            with contextlib.closing(Progress(f"compiling {self.name}")):
                start = time.perf_counter()
                compilation.key  # noqa: B018
                compilation.seconds["front end"] = time.perf_counter() - start
                if in_worker:
                    from tilewright.compiler.workers import build_in_worker

                    build_in_worker(compilation)
                compilation.build  # noqa: B018
            self._is_compiled = True

    def load(self) -> Program:
        with compiler_lock:
            if self.program is None:
                self.compile()
                for observer in list(observers.active):
                    observer.loading(self)
                program = self.driver.load(self.compilation)
                if self.compilation.options.sanitize:
                    from tilewright.runtime.sanitized import SanitizedProgram

                    program = SanitizedProgram(program, self.compilation, self.driver)
                self.program = program
                for observer in list(observers.active):
                    observer.loaded(self)
            return self.program

    def _init_handles(self) -> None:
        """Triton's name for loading. Code that `triton.compile` made for an absent kind of device has nowhere to go,
        and needs no loading: its launches go where their arrays are."""
        if self.compilation.target.backend == self.driver.target.backend:
            self.load()

    def launch(self, grid: Grid, arguments: Sequence[Array | int | float]) -> None:
        if self.program is None:
            self.load()
        self.check_writes(arguments)
        self.start(grid, arguments)

    def start(self, grid: Grid, arguments: Sequence[Array | int | float]) -> None:
        """Launch on arguments that have been checked."""
        program = self.program or self.load()
        if 0 in grid:
            return
        if most := self.compilation.options.num_cpu_threads:
            with limiting_threads(most):
                program.launch(grid, arguments)
        else:
            program.launch(grid, arguments)

    def check_writes(self, arguments: Sequence[Array | int | float]) -> None:
        for index, argument in enumerate(arguments):
            if type(argument) is Array and argument.is_read_only:
                self._check_unwritten(index, argument)

    def _check_unwritten(self, index: int, array: Array) -> None:
        name, access = self.compilation.parameters[index][0], self.compilation.accesses[index]
        if access.is_written:
            message = f"{self.name} writes to {name}, which is a read-only array"
            hint = "pass a writable copy"
            if isinstance(array.owner, Export):
                hint += "; an array that comes through DLPack is writable only if its library says so"
            raise LaunchError(message, access.written_at, hint)

    def __getitem__(self, grid: Any) -> Callable[..., CompiledKernel]:
        """Launch with this kernel's options. Its constexprs may be given again or left out."""
        return MethodType(self._relaunch, grid)

    def launch_metadata(self, grid: Any, stream: int | None, *args: Any) -> Any:
        """What launch hooks are given: its name, and all that the kernel's own `launch_metadata` makes of these."""
        from tilewright.runtime.introspection.metadata import LazyDict

        function: Any = self.compilation.function
        described = LazyDict({"name": self.name, "function": self.function, "stream": stream})
        if function.launch_metadata:
            named = dict(zip(function.arg_names, args, strict=False))
            described.add(function.launch_metadata, (grid, self.metadata, named))
        return described

    def run(
        self,
        x: int,
        y: int,
        z: int,
        stream: int | None,
        function: Any,
        packed_metadata: Any,
        launch_metadata: Any,
        enter_hook: Any,
        exit_hook: Any,
        *args: Any,
    ) -> None:
        """Triton's lowest way to launch. Hooks that are passed take the place of those in its knobs."""
        # A chain of hooks is usually passed even when it is empty.
        hooks = [hook if getattr(hook, "calls", hook) else None for hook in (enter_hook, exit_hook)]
        if not any(hooks):
            self._relaunch((x, y, z), *args, stream=stream)
            return
        if hooks[0]:
            hooks[0](launch_metadata)
        token = has_own_hooks.set(True)
        try:
            self._relaunch((x, y, z), *args, stream=stream)
        finally:
            has_own_hooks.reset(token)
            if hooks[1]:
                hooks[1](launch_metadata)

    def current_stream(self) -> int:
        """The one that a launch on PyTorch's tensors would use now. Arrays on the host have none."""
        torch, memory = imported_torch(), self._memory
        if not torch or memory == HOST.kind:
            return 0
        return stream_handle(getattr(torch, memory).current_stream(getattr(self.driver, "ordinal", None)))

    @cached_property
    def _memory(self) -> str:
        return self.driver.info.memory

    def _check_stream(self, stream: int) -> None:
        if self._memory != HOST.kind and imported_torch() and stream != self.current_stream():
            message = f"{self.name} was given a stream that is not the current one, where launches go"
            hint = f"launch it within torch.{self._memory}.stream(...)"
            raise LaunchError(message, self.compilation.function.location, hint)

    @cached_property
    def _relaunch(self) -> Callable[..., CompiledKernel]:
        return hidden_from_dynamo(CompiledKernel._make_relauncher)(self)

    def _make_relauncher(self) -> Callable[..., CompiledKernel]:
        device = Device(self._memory, getattr(self.driver, "ordinal", 0))
        return relauncher(self.compilation, self.name, device, self._check_stream, self._source is not None)

    def __repr__(self) -> str:
        return f"<compiled kernel {self.name}>"
