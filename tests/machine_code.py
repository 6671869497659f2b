"""Runs tile IR as machine code, straight through the CPU target's entry point."""

import copy
import ctypes
import struct

import numpy as np
from irtext import outputs

from tilewright.compiler.build import build_for
from tilewright.ir.clone import clone_module
from tilewright.options import Options
from tilewright.runtime.native.loader import Library
from tilewright.targets.cpu import abi
from tilewright.targets.cpu.target import CpuTarget

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_GUARD = 256


def slots(module, arguments, grid):
    packed = struct.pack("3q", *(*grid, 1, 1)[:3])
    for parameter, argument in zip(module.kernel.parameters, arguments, strict=True):
        if parameter.type.is_pointer:
            packed += struct.pack("Q", argument.ctypes.data)
        else:
            packed += struct.pack("f4x" if parameter.type.is_float else "q", argument)
    return packed


def native_outputs(module, arguments, grid=(1,), unit=None):
    """Copies of the array arguments after a run."""
    binary, metadata = build_for(CpuTarget(unit=unit), clone_module(module), Options())
    library, arguments = Library(binary, [abi.ENTRY], {}), copy.deepcopy(arguments)
    memory = np.full(metadata["scratch_bytes"] + 2 * _GUARD, 0xA5, np.uint8)
    start = -memory.ctypes.data % abi.SCRATCH_ALIGNMENT + abi.SCRATCH_ALIGNMENT
    status = _ENTRY(library[abi.ENTRY])(slots(module, arguments, grid), memory.ctypes.data + start, 0, np.prod(grid))
    assert status == 0
    assert (memory[:start] == 0xA5).all() and (memory[start + metadata["scratch_bytes"] :] == 0xA5).all()
    return [argument for argument in arguments if isinstance(argument, np.ndarray)]


def assert_agrees_with_interpreter(module, arguments, grid=(1,), unit=None):
    found = native_outputs(module, arguments, grid, unit)
    for mine, expected in zip(found, outputs(module, arguments, grid), strict=True):
        np.testing.assert_array_equal(mine, expected)
