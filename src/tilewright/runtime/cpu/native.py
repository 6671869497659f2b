"""Builds the native part of the runtime from the LLVM text beside this file, once for each machine."""

from __future__ import annotations

import ctypes
import functools
import os
import string
import sys
from pathlib import Path

import llvmlite
import numpy as np

from tilewright.compiler import cache
from tilewright.compiler.compilation import compiler_lock
from tilewright.runtime.cpu.loader import Library
from tilewright.targets.base import Build
from tilewright.targets.cpu import abi
from tilewright.targets.llvm.machine import compile_for_host, host_processor

# What the launcher's tuple of tables holds, in order.
TABLES = ("plans", "parameters", "constants", "defaults", "readers", "general", "pack_grid")

_CONSTANTS = {
    "share_ns": 5_000,  # the least work that is worth giving a thread
    "shortest_chunk_ns": 2_000,
    "longest_chunk_ns": 2_000_000,
    "spin_ns": 100_000,  # bridges the Python between two launches, yet gives the cores back to PyTorch soon
    "poll_ns": 50_000_000,  # between looks for Ctrl-C, each of which takes the GIL
    "most_arguments": 128,
    "fault_slots": abi.FAULT_SLOTS,
    "scratch_alignment": abi.SCRATCH_ALIGNMENT,
    "object_bytes": object.__basicsize__,
    "c_long": f"i{8 * ctypes.sizeof(ctypes.c_long)}",
    **{f"table_{name}": index for index, name in enumerate(TABLES)},
}

# CPython's clock in nanoseconds, which needs no GIL, became public under a new name in 3.13.
_CLOCK = """
declare i32 @PyTime_PerfCounterRaw(ptr)
define internal i64 @now() {
  %time.at = alloca i64
  call i32 @PyTime_PerfCounterRaw(ptr %time.at)
  %time = load i64, ptr %time.at
  ret i64 %time
}"""
_OLDER_CLOCK = """
declare i64 @_PyTime_GetPerfCounter()
define internal i64 @now() {
  %time = call i64 @_PyTime_GetPerfCounter()
  ret i64 %time
}"""
_SPIN_HINTS = {"x86_64": "pause", "aarch64": "yield", "arm64": "yield"}


def native_text(triple: str) -> str:
    files = [
        Path(__file__).with_name(f"{name}.ll").read_text("ascii") for name in ("grid", "pool", "launcher", "objects")
    ]
    hint = _SPIN_HINTS.get(triple.partition("-")[0], "")
    text = string.Template("\n".join(files)).substitute(_CONSTANTS, pause=f'call void asm sideeffect "{hint}", ""()')
    return text + (_CLOCK if sys.version_info >= (3, 13) else _OLDER_CLOCK)


def native_library() -> Library:
    with compiler_lock:
        return _load()


@functools.cache
def _load() -> Library:
    processor = host_processor()
    text = native_text(processor.triple)
    key = cache.digest(text, llvmlite.__version__, *processor)
    build = cache.load(key) or cache.save(key, Build(compile_for_host(text), {}))
    library = Library(build.binary, ("run_grid", "launch", "forget_workers"), {"NumPyArray_Type": id(np.ndarray)})
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # the workers run this code until the process ends
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(library["forget_workers"]))
    return library
