"""`@jit`: kernels that are compiled when they are launched."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable
from types import MethodType
from typing import Any, overload

from tilewright.compiler.compilation import Compilation, compiler_lock
from tilewright.errors import CompilationError, LaunchError, Location
from tilewright.language.context import ACTIVE
from tilewright.language.function import KernelFunction
from tilewright.runtime.arguments import Arguments, bind, spec_key
from tilewright.runtime.compiled import CompiledKernel, is_deferring
from tilewright.runtime.drivers import default_device, driver_for
from tilewright.runtime.grid import check_grid
from tilewright.runtime.launchable import KernelInterface, T
from tilewright.runtime.settings import OPTION_NAMES, choose_options, current_settings

MOST_SPECIALIZATIONS = 512  # that one kernel keeps loaded


class JITFunction(KernelFunction, KernelInterface[T]):
    """A kernel. It is compiled once for each set of argument types, constants and options that it is launched with."""

    def __init__(
        self,
        fn: Callable[..., Any],
        version: Any = None,
        do_not_specialize: Iterable[int | str] | None = None,
        do_not_specialize_on_alignment: Iterable[int | str] | None = None,
        debug: bool | None = None,
        noinline: bool | None = None,
        repr: Callable[..., str] | None = None,
        launch_metadata: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(fn, do_not_specialize, do_not_specialize_on_alignment)
        self.debug = debug
        self.noinline = noinline
        self.pre_run_hooks: list[Callable[..., object]] = []
        self._kernels: dict[Hashable, CompiledKernel] = {}
        self._launcher: Any = None  # repeats launches on the CPU in native code

    @property
    def constexprs(self) -> list[int]:
        return [param.num for param in self.params if param.is_constexpr]

    def add_pre_run_hook(self, hook: Callable[..., object]) -> None:
        """Have `hook` called with the arguments of every launch."""
        self.pre_run_hooks.append(hook)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        # Libraries replace `run` to watch launches, and then it must not be bypassed.
        if (
            self._launcher
            and self.run.__class__ is MethodType
            and self.run.__func__ is _RUN
            and not self.pre_run_hooks
            and grid is not None
        ):
            return MethodType(self._launcher.launch, grid)
        return super().__getitem__(grid)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> CompiledKernel:
        """What `kernel[grid](...)` and `warmup` do."""
        for hook in self.pre_run_hooks:
            hook(*args, **kwargs)
        if warmup:
            kernel, _, _ = self._select(args, kwargs)
            if not is_deferring.get():
                kernel.load()
            return kernel
        if self._launcher:
            return self._launcher.launch(grid, *args, **kwargs)
        return self._launch(None, grid, *args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get(None) is None:
            hint = f"launch it as {self.__name__}[grid](...)"
            raise LaunchError(f"{self.__name__} is a kernel, which only other kernels can call", self._location, hint)
        return super().__call__(*args, **kwargs)

    def _launch(self, native_key: bytes | None, grid: Any, /, *args: Any, **kwargs: Any) -> CompiledKernel:
        """The general way. The native launcher comes here with its key for each launch that it cannot repeat."""
        kernel, bound, values = self._select(args, kwargs)
        sizes = grid(bound | kwargs) if callable(grid) else grid
        try:
            sizes = check_grid(sizes)
        except LaunchError as error:
            raise self._located(error) from None
        kernel.launch(sizes, values)
        if make_launcher := getattr(kernel.driver, "make_launcher", None):
            self._launcher = self._launcher or make_launcher(self.params, self._launch, self._location)
            self._launcher.remember(native_key, kernel, args, kwargs, values)
        return kernel

    def _select(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[CompiledKernel, dict[str, Any], Any]:
        """The kernel for these arguments, the arguments by name, and the values of the kernel's parameters."""
        try:
            settings = current_settings()
            bound = bind(self, args, kwargs)
            arguments = Arguments(self.params, bound)
            driver = driver_for(arguments.device() or default_device(settings.target), settings.target)
            specs = arguments.specialize(driver.facts)
            given = {name: value for name, value in kwargs.items() if name in OPTION_NAMES}
            given.setdefault("debug", self.debug)
            options = choose_options(settings.options, given, driver.target.ignored_options)
        except LaunchError as error:
            raise self._located(error) from None
        key = (driver, options, *map(spec_key, specs))
        kernel = self._kernels.get(key)
        if kernel is None or kernel.compilation.dependencies.is_stale():
            compilation = Compilation(self, dict(zip(bound, specs, strict=True)), options, driver.target)
            kernel = self._keep(key, CompiledKernel(compilation, driver))
        return kernel, bound, arguments.values

    def _keep(self, key: Hashable, kernel: CompiledKernel) -> CompiledKernel:
        with compiler_lock:
            replaced = self._kernels.pop(key, None)
            if len(self._kernels) >= MOST_SPECIALIZATIONS:
                replaced = self._kernels.pop(next(iter(self._kernels)))
            if replaced and self._launcher:
                self._launcher.forget(replaced)
            self._kernels[key] = kernel
        return kernel

    @property
    def _location(self) -> Location:
        """The line of the `def`."""
        code = self._python.__code__
        try:
            source = self.source
        except CompilationError:
            return Location(code.co_filename, code.co_firstlineno, 0, self.__name__)
        return Location(source.file, source.first_line, 0, self.__name__)

    def _located(self, error: LaunchError) -> LaunchError:
        return LaunchError(error.message, self._location, error.hint)


_RUN = JITFunction.run


@overload
def jit(fn: T) -> JITFunction[T]: ...
@overload
def jit(**settings: Any) -> Callable[[T], JITFunction[T]]: ...
def jit(fn: Any = None, **settings: Any) -> Any:
    """Make a function a kernel, as `@jit` or `@jit(...)`.

    `do_not_specialize` and `do_not_specialize_on_alignment` list parameters, by name or position, whose values
    should not cause another compilation. `debug=True` turns on `device_assert`. Triton's `noinline`, `version`,
    `repr` and `launch_metadata` are accepted and change nothing.
    """
    return functools.partial(JITFunction, **settings) if fn is None else JITFunction(fn, **settings)
