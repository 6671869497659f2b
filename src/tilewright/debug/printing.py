"""The text that a kernel's `print` shows."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np


def format_print(
    program: Sequence[int],
    prefix: str,
    values: Sequence[np.ndarray[Any, Any]],
    hex: bool = False,
    names: Sequence[str] = (),
) -> str:
    """The program's ids, the prefix and every element of each value, with no newline at the end."""
    heading = f"pid {tuple(program)} {prefix.strip()}".rstrip()
    texts = [_format_value(value, hex) for value in values]
    for index, name in enumerate(names):
        texts[index] = ("\n" if "\n" in texts[index] else " ").join((f"{name} =", texts[index]))
    return ("\n" if any("\n" in text for text in texts) else " ").join([heading, *texts])


def _format_value(value: np.ndarray[Any, Any], hex: bool) -> str:
    digits = 2 * value.itemsize
    if hex:
        value = value.view(f"u{value.itemsize}")
    formatter: Any = {"all": (lambda number: f"0x{number:0{digits}x}") if hex else str}
    return np.array2string(value, max_line_width=120, threshold=sys.maxsize, formatter=formatter)
