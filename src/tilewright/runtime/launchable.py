"""What kernels share with the decorators that wrap them."""

from __future__ import annotations

import functools
import importlib
import pickle
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from tilewright.runtime.arrays import Placeholder

T = TypeVar("T")


class KernelInterface(Generic[T]):
    """Launched as `kernel[grid](...)`. `fn` is what it wraps, down to the Python function."""

    fn: Any

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return functools.partial(self.run, grid=grid, warmup=False)

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> Any:
        """Compile without launching. A dtype of NumPy or PyTorch may stand for an array."""
        return self.run(*map(Placeholder.for_dtype, args), grid=grid, warmup=True, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled by name, as functions are."""
        function = layers(self)[-1]
        name = function.__module__, function.__qualname__
        try:
            depth = [layer is self for layer in layers(_find(*name))].index(True)
        except (ImportError, AttributeError, ValueError):
            raise pickle.PicklingError(
                f"cannot pickle the kernel {'.'.join(name)}: that name does not lead to it"
            ) from None
        return _find, (*name, depth)

    def __deepcopy__(self, memo: Any) -> KernelInterface[T]:
        return self


class Wrapper(KernelInterface[Any]):
    """A decorator's kernel, which adds keywords to each launch of the kernel inside."""

    def __init__(self, fn: Any, arg_names: Sequence[str]) -> None:
        self.fn = fn
        self.arg_names = arg_names
        self.base_fn = layers(fn)[-1]
        self.__name__, self.__doc__ = self.base_fn.__name__, self.base_fn.__doc__

    def _named(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments by name."""
        return dict(zip(self.arg_names, args, strict=False), **kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.fn!r})"


def layers(kernel: Any) -> list[Any]:
    """A kernel's wrappers from the outside in, and then its Python function."""
    return [kernel, *layers(kernel.fn)] if hasattr(kernel, "fn") else [kernel]


def _find(module: str, qualified_name: str, depth: int = 0) -> Any:
    return layers(functools.reduce(getattr, qualified_name.split("."), importlib.import_module(module)))[depth]
