"""LLVM text to SPIR-V, in another process. `generator` says why. One thread at a time may call these."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import llvmlite

from tilewright.errors import CompilationError, InternalError

TRIPLE = "spirv64v1.4-unknown-unknown"
_LEAST_LLVMLITE = (0, 50)
# The generator is found as a module, which may be in an archive. llvmlite's folder comes after the standard library.
_START = "import sys; sys.path += sys.argv[1:]; import generator; generator.main()"


class _Generator:
    def __init__(self) -> None:
        if tuple(map(int, llvmlite.__version__.split(".")[:2])) < _LEAST_LLVMLITE:
            message = f"llvmlite {llvmlite.__version__} is too old to write SPIR-V"
            raise CompilationError(message, hint="pip install 'tilewright[intel]'")
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the process)
        folders = Path(__file__).parent, Path(llvmlite.__file__).parent.parent
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-P", "-c", _START, *map(str, folders)],
            env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._complaints,
            start_new_session=True,  # Ctrl-C is for the caller
        )

    def translate(self, text: str, as_text: bool) -> bytes:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        try:
            pickle.dump((text, as_text), requests)
            requests.flush()
            return bytes(pickle.load(answers))
        except (EOFError, OSError, pickle.UnpicklingError):
            self._complaints.seek(0)
            complaint = self._complaints.read().decode(errors="replace").strip() or "its process was killed"
            raise InternalError(f"LLVM could not write SPIR-V: {complaint[:1000]}") from None

    def stop(self) -> None:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with its child, which may be deep in LLVM
        self._process.kill()
        with contextlib.suppress(OSError):
            self._process.__exit__(None, None, None)
        self._complaints.close()


_running: dict[int, _Generator] = {}  # by the process that started it, since a child of `fork` must not share one


def start_generator() -> None:
    """It takes a tenth of a second, which the passes can hide."""
    if os.getpid() not in _running:
        _running[os.getpid()] = _Generator()


@atexit.register
def _stop_generator() -> None:
    if generator := _running.pop(os.getpid(), None):
        generator.stop()


def generate_spirv(text: str, as_text: bool = False) -> bytes:
    if os.getpid() in _running:
        with contextlib.suppress(InternalError):  # it may have been killed while it waited, so a new one has a try
            return _generate(text, as_text)
    return _generate(text, as_text)


def _generate(text: str, as_text: bool) -> bytes:
    start_generator()
    try:
        spirv = _running[os.getpid()].translate(text, as_text)
    except BaseException:
        _stop_generator()
        raise
    if sys.platform == "win32":
        _stop_generator()
    return spirv
