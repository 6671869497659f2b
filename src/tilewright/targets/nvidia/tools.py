"""Finds the parts of NVIDIA's toolkit that we use: ptxas, nvdisasm and libdevice."""

from __future__ import annotations

import functools
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from tilewright.errors import CompilationError

INSTALL_HINT = "pip install cuda-bindings nvidia-cuda-nvcc nvidia-cuda-nvdisasm nvidia-nvvm"
_WHEEL_FOLDERS = ("nvidia/cu13", "nvidia/cuda_nvcc")


def _toolkit_roots() -> Iterator[Path]:
    """Where a toolkit may lie, best first: named by the user, NVIDIA's wheels, on the PATH, the usual place."""
    yield from (Path(root) for name in ("CUDA_HOME", "CUDA_PATH") if (root := os.environ.get(name)))
    yield from (Path(entry, folder) for entry in sys.path if entry for folder in _WHEEL_FOLDERS)
    if on_path := shutil.which("ptxas"):
        yield Path(on_path).resolve().parent.parent
    yield Path("/usr/local/cuda")
    yield from sorted(Path("/usr/local").glob("cuda-*"), reverse=True)


@functools.cache
def _search(relative: str) -> Path | None:
    return next((root / relative for root in _toolkit_roots() if (root / relative).is_file()), None)


def find_program(name: str) -> Path | None:
    found = _search(f"bin/{name}") or shutil.which(name)
    return Path(found) if found else None


def require_program(name: str) -> Path:
    if found := find_program(name):
        return found
    raise CompilationError(f"NVIDIA's {name} was not found", hint=f"{INSTALL_HINT}, or set CUDA_HOME to a CUDA toolkit")


def find_libdevice() -> Path | None:
    return _search("nvvm/libdevice/libdevice.10.bc")


def require_libdevice() -> Path:
    if found := find_libdevice():
        return found
    raise CompilationError(
        "this kernel calls NVIDIA's libdevice, which was not found",
        hint=f"{INSTALL_HINT}, or set CUDA_HOME to a CUDA toolkit",
    )


def fingerprint(file: Path | None) -> str:
    """Changes when the file is replaced, and costs no process to learn."""
    if file is None:
        return "none"
    status = file.stat()
    return f"{file}:{status.st_size}:{status.st_mtime_ns}"
