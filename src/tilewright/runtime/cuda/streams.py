"""Finds the caller's current stream, and orders a launch against the other libraries whose arrays it is given.

| An array of | Before the launch | After it |
|---|---|---|
| the library whose stream is used | nothing | nothing |
| another library with a current stream | our stream waits for that one | that one waits for ours |
| a DLPack producer | it is asked to make our stream wait | the host waits |

DLPack cannot tell a producer of our work, nor us of its stream. Only the host's wait keeps it from reading a result too
early, or from overwriting or freeing an input that the kernel still reads.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from tilewright.runtime.arrays import Array, is_cupy
from tilewright.runtime.cuda.api import call
from tilewright.runtime.dlpack import Export
from tilewright.runtime.pytorch import imported_torch, memory_kind

LEGACY_STREAM = 0
_DLPACK_LEGACY_STREAM = 1  # DLPack forbids 0, as ambiguous
_DISABLE_TIMING = 2  # CUevent_flags

# True while trials are timed: their arrays are ready, and their caller waits for the stream.
is_ordered: ContextVar[bool] = ContextVar("is_ordered", default=False)


def stream_finder(ordinal: int, arguments: Iterable[Any] = ()) -> Callable[[], int]:
    """A function that gives the stream for a launch with such arguments, whenever it is called.

    The first array that did not come through DLPack decides. If all did, it is the legacy default stream.
    """
    owners = _owners(arguments)
    first = next((owner for owner in owners if not isinstance(owner, Export)), None)
    return LEGACY_STREAM.__index__ if owners and first is None else _finder_for(ordinal, first)


def _owners(arguments: Iterable[Any]) -> list[Any]:
    return [each.owner for each in arguments if isinstance(each, Array) and each.device.kind == "cuda"]


def pytorch_stream_finder(ordinal: int) -> Callable[[], int] | None:
    """None until PyTorch has started to use a GPU."""
    torch = imported_torch()
    has_streams = torch and memory_kind("cuda") == "cuda" and torch.cuda.is_initialized()
    return functools.partial(torch._C._cuda_getCurrentRawStream, ordinal) if has_streams else None


def _finder_for(ordinal: int, owner: Any) -> Callable[[], int]:
    if not is_cupy(type(owner)) and (finder := pytorch_stream_finder(ordinal)):
        return finder
    cupy = sys.modules.get("cupy")
    if cupy and (is_cupy(type(owner)) or owner is None):
        return lambda: int(cupy.cuda.get_current_stream(ordinal).ptr)
    return LEGACY_STREAM.__index__


@contextlib.contextmanager
def ordered(ordinal: int, arguments: Iterable[Any], stream: int) -> Iterator[bool]:
    """Around work on these arrays that goes to `stream`, in the device's context. Gives whether the host must wait.

    A graph that is being captured can depend on nothing outside it, so then nothing is ordered.
    """
    owners = _owners(arguments)
    exports = [owner for owner in owners if isinstance(owner, Export)]
    libraries = {type(owner): owner for owner in owners if not isinstance(owner, Export)}
    others = {_finder_for(ordinal, owner)() for owner in libraries.values()} - {stream}
    if not (exports or others) or is_ordered.get() or call("cuStreamIsCapturing", stream):
        yield False
        return
    # A producer need not take a stream. It has then made the array ready for the legacy one, which is the default.
    are_ready = [export.make_ready(stream or _DLPACK_LEGACY_STREAM) for export in exports]
    for other in others if all(are_ready) else (others | {LEGACY_STREAM}) - {stream}:
        _make_wait(stream, other)
    yield bool(exports)
    for other in others:
        _make_wait(other, stream)


def _make_wait(waiter: int, awaited: int) -> None:
    event = call("cuEventCreate", _DISABLE_TIMING)
    try:
        call("cuEventRecord", event, awaited)
        call("cuStreamWaitEvent", waiter, event, 0)
    finally:
        call("cuEventDestroy", event)  # the driver keeps it until it has happened
