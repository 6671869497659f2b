"""Builds SPIR-V for a named device with no driver, and asks the outside tools about it."""

import shutil
import subprocess

import pytest
from devices import has_opencl

from tilewright.compiler.compilation import Compilation
from tilewright.runtime.compiled import deferring
from tilewright.targets.intel.architectures import ARCHITECTURES
from tilewright.targets.intel.ocloc import Ocloc, disassemble, find_ocloc
from tilewright.targets.intel.target import IntelTarget

needs_validator = pytest.mark.skipif(not shutil.which("spirv-val"), reason="spirv-val is not installed")
needs_ocloc = pytest.mark.skipif(not find_ocloc(), reason="Intel's ocloc is not installed")
needs_opencl = pytest.mark.skipif(not has_opencl(), reason="needs tilewright[intel]")


def compilation_for(device, kernel, *arguments, **keywords):
    """Of a launch. A simulator only reads the arguments' types and alignments, and compiles nothing."""
    with pytest.MonkeyPatch.context() as patch, deferring():
        patch.setenv("TILEWRIGHT_TARGET", "sim:sm_80")
        given = kernel.run(*arguments, **keywords, grid=(1,), warmup=True).compilation
    return Compilation(given.function, given.arguments, given.options, IntelTarget(ARCHITECTURES[device]))


def complaints(spirv):
    run = subprocess.run(["spirv-val", "--target-env", "spv1.4", "-"], input=spirv, capture_output=True, check=False)
    return (run.stdout + run.stderr).decode() or run.returncode or None


def assembly_of(build):
    device = build.metadata["arch"]
    return disassemble(Ocloc(device).finalize(build.binary, build.metadata["options"]), device)


def launch_on(target):
    def launch(kernel, grid, *arguments, **keywords):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TILEWRIGHT_TARGET", target)
            return kernel[grid](*arguments, **keywords)

    return launch
