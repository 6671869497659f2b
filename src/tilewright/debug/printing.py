"""The text that a kernel's `print` shows."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Pointers(NamedTuple):
    """Pointers, as so many elements from an argument."""

    argument: str
    offsets: np.ndarray[Any, Any]

    def __repr__(self) -> str:
        return f"{self.argument} + {self.offsets}"


def format_print(program: Sequence[int], prefix: str, values: Sequence[Any], hex: bool = False) -> str:
    """The program's ids, the prefix and every element of each value, with no newline at the end."""
    return _joined(program, prefix, [_format_value(value, hex) for value in values])


def format_templates(program: Sequence[int], templates: Sequence[str], values: Sequence[Any], hex: bool = False) -> str:
    """Likewise, but the values go into the templates' braces, in order."""
    fields = [_Field(value, hex) for value in values]
    texts = "\0".join(templates).format(*fields).replace(" \n", "\n").split("\0")
    is_text_first = "{}" not in templates[0]
    return _joined(program, texts.pop(0) if is_text_first else "", texts)


class _Field(NamedTuple):
    value: Any
    hex: bool

    def __format__(self, spec: str) -> str:
        text = _format_value(self.value, self.hex, spec)
        return f"\n{text}" if "\n" in text else text


def _joined(program: Sequence[int], prefix: str, texts: list[str]) -> str:
    heading = f"pid {tuple(program)} {prefix.strip()}".rstrip()
    return ("\n" if any("\n" in text for text in texts) else " ").join([heading, *texts])


def _format_value(value: Any, hex: bool, spec: str = "") -> str:
    if isinstance(value, Pointers):
        return f"{value.argument} + {_format_value(value.offsets, hex, spec)}"
    if hex:
        value, spec = value.view(f"u{value.itemsize}"), f"#0{2 + 2 * value.itemsize}x"
    formatter: Any = {"all": (lambda number: format(number.item(), spec)) if spec else str}
    return np.array2string(np.asarray(value), max_line_width=120, threshold=sys.maxsize, formatter=formatter)
