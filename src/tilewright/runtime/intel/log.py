"""The host's side of the log in which a SPIR-V kernel prints and fails (`targets/intel/log_format.py`)."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.compiler.compilation import location_from
from tilewright.debug.interpreter.numbers import dtype_of
from tilewright.debug.printing import format_print
from tilewright.errors import KernelError
from tilewright.ir.types import SCALAR_TYPES
from tilewright.targets.intel.log_format import CLAIMED, FAILED, HEADER_WORDS, RECORD_HEADER, ROOM, padded

Log = np.ndarray[Any, np.dtype[np.uint8]]
_HEADER_BYTES = 8 * HEADER_WORDS


def new_log(reports: Sequence[Any]) -> Log:
    return np.zeros(_HEADER_BYTES + ROOM * any(kind == "print" for kind, *_ in reports), np.uint8)


def read_log(log: Log, reports: Sequence[Any], kernel: str) -> None:
    """Prints program by program, and then raises if an assertion failed."""
    header, records = log[:_HEADER_BYTES].view(np.int64).tolist(), log[_HEADER_BYTES:]
    lines, place = [], 0
    while place < min(header[CLAIMED], ROOM):
        number, *program = records[place : place + RECORD_HEADER].view(np.int32).tolist()
        if not number:
            break
        (_, prefix, _, is_hex, types), values = reports[number - 1], []
        place += RECORD_HEADER
        for name, shape in types:
            dtype = dtype_of(SCALAR_TYPES[name])
            values.append(np.frombuffer(records, dtype, math.prod(shape), place).reshape(shape))
            place += padded(values[-1].nbytes)
        lines.append((program[::-1], format_print(program, prefix, values, is_hex) + "\n"))
    print("".join(line for _, line in sorted(lines, key=lambda each: each[0])), end="")
    if header[CLAIMED] > place:
        message = f"{kernel} printed {header[CLAIMED]} bytes of values, and only the first {place} are shown"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    if header[FAILED]:
        _, message, where = reports[header[FAILED] - 1]
        program = header[FAILED + 1 : FAILED + 4]
        raise KernelError(f"assertion failed in program {tuple(program)}: {message}", location_from(where))
