"""Keeps trial runs from leaving their mark on the arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.errors import LaunchError
from tilewright.runtime.arrays import HOST, Array, reader_for
from tilewright.runtime.descriptor import TensorDescriptor

if TYPE_CHECKING:
    from tilewright.compiler.compilation import Compilation


def updated_in_place(compilations: Iterable[Compilation], named: Mapping[str, Any]) -> list[str]:
    """The arguments that a kernel writes and may also read, by any name: a second run would not repeat the first."""
    read, written = set(), set()
    for compilation in compilations:
        for (name, _), access in zip(compilation.parameters, compilation.accesses, strict=False):
            read |= {name} if access.is_read else set()
            written |= {name} if access.is_written else set()
    spans = {name: [array.extent() for _, array in arrays_in(named.get(name))] for name in read | written}
    inputs = [span for name in read for span in spans[name]]
    return [name for name in written if any(a.start < b.stop and b.start < a.stop for a in spans[name] for b in inputs)]


def snapshot(values: Iterable[Any]) -> Callable[[], None]:
    """Copies the arrays among the values. Gives a function that puts their contents back."""
    saved = [(view, view.clone() if hasattr(view, "clone") else view.copy()) for view in _views(values)]

    def restore() -> None:
        for view, copy in saved:
            view[...] = copy

    return restore


def zero(values: Iterable[Any]) -> None:
    for view in _views(values):
        view[...] = 0


def arrays_in(value: Any) -> Iterator[tuple[Any, Array]]:
    if isinstance(value, TensorDescriptor):
        yield from arrays_in(value.base)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from arrays_in(item)
    elif read := reader_for(value):
        yield value, read(value)


def _views(values: Iterable[Any]) -> Iterator[Any]:
    """Something that `view[...] = x` assigns to, for each writable array."""
    for value, array in arrays_in(tuple(values)):
        if array.is_read_only:
            continue
        if hasattr(value, "untyped_storage"):  # through `data`, so that autograd sees no change
            plain = value.data
            sizes = [size if stride else min(size, 1) for size, stride in zip(plain.shape, plain.stride(), strict=True)]
            yield plain.as_strided(sizes, plain.stride())
        elif hasattr(value, "__setitem__") and hasattr(value, "copy"):
            yield value
        elif array.device == HOST and hasattr(value, "__dlpack__"):
            yield np.from_dlpack(value)
        else:
            raise LaunchError(f"the autotuner cannot copy or clear a {type(value).__name__}")
