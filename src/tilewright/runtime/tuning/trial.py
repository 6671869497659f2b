"""One configuration, on the arguments of the launch that is being tuned."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tilewright.errors import CompileTimeAssertionFailure, OutOfResources
from tilewright.runtime.compiled import CompiledKernel, deferring

if TYPE_CHECKING:
    from tilewright.runtime.autotuner import Autotuner
    from tilewright.runtime.config import Config

# What rules one configuration out. Any other error is the kernel's, and stops the search.
UNFIT = (OutOfResources, CompileTimeAssertionFailure)


class Trial:
    def __init__(self, tuner: Autotuner, config: Config, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.config = config
        self._tuner, self._args = tuner, args
        self._keywords = tuner._with(config, kwargs)
        self.named = tuner._named(args, self._keywords)
        self._is_hooked = False

    def select(self) -> CompiledKernel:
        """The kernel that this would launch, not yet compiled."""
        if self.config.pre_hook:  # it may set a descriptor's block shape
            self.config.pre_hook(self.named)
        with deferring():
            return self._tuner.fn.run(*self._args, **self._keywords | {"warmup": True})

    def time(self, timer: Callable[..., list[float]], repeats: int, restore: Callable[[], None]) -> list[float]:
        """Seconds for each of some runs, by a driver's `time`. The hooks run outside the timing."""
        keywords = dict(self._keywords)
        grid, _ = keywords.pop("grid"), keywords.pop("warmup", None)
        inner, args = self._tuner.fn, self._args

        def prepare() -> None:
            self._finish(None)
            restore()
            self._start()

        with self._hooks():
            return timer(lambda: inner[grid](*args, **keywords), repeats, prepare)

    def bench(self, restore: Callable[[], None] = lambda: None) -> Any:
        """What the tuner's `do_bench` makes of it."""

        def call() -> None:
            restore()
            with self._hooks():
                self._start()
                self._tuner.fn.run(*self._args, **self._keywords)

        try:
            return self._tuner.do_bench(call, quantiles=(0.5, 0.2, 0.8))
        except UNFIT:
            return [math.inf] * 3

    def fail(self, error: BaseException) -> None:
        """Show the hooks a run that could not be made."""
        self._start()
        self._finish(error)

    @contextlib.contextmanager
    def _hooks(self) -> Any:
        try:
            yield
        except BaseException as error:
            self._finish(error)
            raise
        self._finish(None)

    def _start(self) -> None:
        if self.config.pre_hook:
            self.config.pre_hook(self.named)
        self._tuner.pre_hook(self.named)
        self._is_hooked = True

    def _finish(self, error: BaseException | None) -> None:
        if self._is_hooked:
            self._is_hooked = False
            self._tuner.post_hook(self.named, exception=error)
