"""Keeps compiling safe from other threads, `fork` and Ctrl-C."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

# One thread compiles or loads code at a time, and `fork` waits for it, so that no child inherits a held lock of LLVM's.
compiler_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiler_lock.acquire,
        after_in_parent=compiler_lock.release,
        after_in_child=compiler_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


@contextlib.contextmanager
def calling_llvm() -> Iterator[None]:
    """Ctrl-C during a call of LLVM is raised just before llvmlite releases its lock, which would stop other threads."""
    try:
        yield
    finally:
        binding: Any = sys.modules.get("llvmlite.binding.ffi")
        with contextlib.suppress(AttributeError):  # it has not been imported
            lock = binding.lib._lock._lock
            while lock._is_owned():
                lock.release()
