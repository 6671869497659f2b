"""Keeps trial runs from leaving their mark on the arguments."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.errors import LaunchError
from tilewright.runtime.arrays import HOST, Array, reader_for
from tilewright.runtime.descriptor import TensorDescriptor

if TYPE_CHECKING:
    from tilewright.compiler.compilation import Compilation

# A larger array that is only written is not put back, since a copy might not fit in memory.
MOST_OUTPUT_BYTES = 64 << 20


def arguments_at_risk(compilations: Iterable[Compilation], named: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The arguments to put back after each run, and those to put back after the last.

    The first are written and may also be read, by any name, so a second run would not repeat the first. The others are
    only written, but one configuration may write more of them than the winner does, as with partial sums.
    """
    read, written = set(), set()
    for compilation in compilations:
        for name, access in zip(compilation.parameter_arguments, compilation.accesses, strict=False):
            read |= {name} if access.is_read else set()
            written |= {name} if access.is_written else set()
    spans = {name: [array.extent() for _, array in arrays_in(named.get(name))] for name in read | written}
    inputs = [span for name in read for span in spans[name]]
    updated = [name for name in written if any(_overlap(span, other) for span in spans[name] for other in inputs)]
    outputs = [name for name in written.difference(updated) if sum(map(len, spans[name])) <= MOST_OUTPUT_BYTES]
    return updated, outputs


def _overlap(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


def snapshot(values: Iterable[Any], must: bool = True) -> Callable[[], None]:
    """Copies the arrays among the values. Gives a function that puts their contents back."""
    saved = [(view, view.clone() if hasattr(view, "clone") else view.copy()) for view in _views(values, must)]

    def restore() -> None:
        for view, copy in saved:
            _assign(view, copy)

    return restore


def zero(values: Iterable[Any]) -> None:
    for view in _views(values):
        _assign(view, 0)


def _assign(view: Any, contents: Any) -> None:
    """PyTorch lets a tensor that was made in inference mode be changed only in that mode."""
    is_inference = hasattr(view, "is_inference") and view.is_inference()
    with sys.modules["torch"].inference_mode() if is_inference else contextlib.nullcontext():
        view[...] = contents


def arrays_in(value: Any) -> Iterator[tuple[Any, Array]]:
    if isinstance(value, TensorDescriptor):
        yield from arrays_in(value.base)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from arrays_in(item)
    elif read := reader_for(value):
        yield value, read(value)


def _views(values: Iterable[Any], must: bool = True) -> Iterator[Any]:
    """Something that `view[...] = x` assigns to, for each writable array. Only if it `must` is having none an error."""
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
        elif must:
            raise LaunchError(f"the autotuner cannot copy or clear a {type(value).__name__}")
