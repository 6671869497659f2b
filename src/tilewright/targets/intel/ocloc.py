"""Finds and runs ocloc, Intel's offline compiler, which turns SPIR-V into a GPU's own code with no GPU present."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from tilewright.errors import CompilationError, OutOfResources

OCLOC_VARIABLE = "TILEWRIGHT_OCLOC"
INSTALL_HINT = f"install a recent intel-ocloc with Intel's graphics compiler, or set {OCLOC_VARIABLE} to one"
# ocloc only drives the compiler, which is a library in a package of its own. These are relative to ocloc's folder.
_COMPILER_LIBRARIES = ("../lib/libigc.so*", "../lib64/libigc.so*", "../lib/*-linux-gnu/libigc.so*", "igc64.dll")
_EPILOGUE = ("Command was:", "Build failed", "error: backend compiler failed build")


def find_ocloc() -> Path | None:
    named = os.environ.get(OCLOC_VARIABLE)
    if found := shutil.which(named or "ocloc"):
        return Path(found).absolute()
    if named:
        raise CompilationError(f"{OCLOC_VARIABLE} is {named!r}, which is not a program", hint="correct it, or unset it")
    return None


def require_ocloc() -> Path:
    if found := find_ocloc():
        return found
    raise CompilationError("Intel's ocloc was not found", hint=INSTALL_HINT)


class Ocloc:
    """The finalizer for a device that ocloc knows by this name, such as `bmg`."""

    def __init__(self, device_name: str) -> None:
        self.device_name = device_name
        self.program = require_ocloc()
        folder = self.program.resolve().parent
        files = [self.program, *sorted(file for pattern in _COMPILER_LIBRARIES for file in folder.glob(pattern))]
        stamps = [f"{file}:{file.stat().st_size}:{file.stat().st_mtime_ns}" for file in files if file.exists()]
        self.key = " ".join([device_name, *stamps])

    def finalize(self, spirv: bytes, options: str) -> bytes:
        """The zebin. `options` are OpenCL's build options."""
        with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
            Path(folder, "kernel.spv").write_bytes(spirv)
            arguments = ["compile", "-q", "-spirv_input", "-file", "kernel.spv", "-o", "kernel.bin"]
            arguments += ["-device", self.device_name, *(["-options", options] if options else [])]
            run = _run(self.program, arguments, folder)
            binary = Path(folder, "kernel.bin")
            if run.returncode or not binary.exists():
                raise _explain_failure(run, self.device_name)
            return binary.read_bytes()


def disassemble(binary: bytes, device_name: str) -> str:
    """The Xe assembly of a zebin, without the `illegal` instructions that pad its end."""
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        Path(folder, "kernel.bin").write_bytes(binary)
        run = _run(require_ocloc(), ["disasm", "-file", "kernel.bin", "-dump", "dump", "-device", device_name], folder)
        listings = sorted(Path(folder, "dump").glob(".text*.asm"))
        if run.returncode or not listings:
            raise CompilationError(f"ocloc could not disassemble the binary: {_complaint(run)}", hint=INSTALL_HINT)
        lines = [line.rstrip() for file in listings for line in file.read_text("utf-8", "replace").splitlines()]
    return "".join(f"{line}\n" for line in lines if line.strip() != "illegal")


def _run(program: Path, arguments: list[str], folder: str) -> subprocess.CompletedProcess[str]:
    """In the folder, since ocloc writes its logs wherever it is run."""
    try:
        return subprocess.run(
            [str(program), *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise CompilationError(f"{program} cannot be run: {error.strerror}", hint=INSTALL_HINT) from None


def _complaint(run: subprocess.CompletedProcess[str]) -> str:
    """What ocloc said, with each line once. It repeats an error for every instruction, and on both streams."""
    lines = dict.fromkeys(line.strip() for line in f"{run.stdout}\n{run.stderr}".splitlines())
    reasons = [line.removeprefix("error: ") for line in lines if line and not line.startswith(_EPILOGUE)]
    ending = f"it was killed by signal {-run.returncode}" if run.returncode < 0 else f"exit status {run.returncode}"
    return "\n".join(reasons[:5]) or ending


def _explain_failure(run: subprocess.CompletedProcess[str], device_name: str) -> CompilationError:
    reason = _complaint(run)
    message = f"ocloc cannot build the kernel for {device_name}: {reason}"
    if "scratch space exceeds" in reason:
        return OutOfResources(message, hint="use smaller blocks, or more warps")
    too_old = re.search(r"could not determine device|cannot get hw info|uses (unknown )?extension", reason, re.I)
    return CompilationError(message, hint=f"this ocloc may be too old: {INSTALL_HINT}" if too_old else "")
