"""`device_print` on the CPU: the host's side of the hook that targets/cpu/abi.py describes."""

from __future__ import annotations

import ctypes
import json
import math

import numpy as np

from tilewright.debug.interpreter.numbers import dtype_of
from tilewright.debug.printing import format_print
from tilewright.ir.types import SCALAR_TYPES


def print_site(site_text: bytes, program_address: int, address: int) -> None:
    site = json.loads(site_text)
    values = []
    for name, shape in site["values"]:
        dtype = dtype_of(SCALAR_TYPES.get(name, SCALAR_TYPES["u64"]))  # the others are pointers
        size = math.prod(shape) * dtype.itemsize
        values.append(np.frombuffer(ctypes.string_at(address, size), dtype).reshape(shape))
        address += size + -size % 8
    program = tuple((ctypes.c_int32 * 3).from_address(program_address))
    print(format_print(program, site["message"], values, site["hex"]) + "\n", end="")  # one write keeps lines whole
