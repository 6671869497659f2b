"""Splits inline PTX into instructions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_STATEMENT = re.compile(r"\s*(?:([{}])|(?:@\s*(!?\s*[^\s;]+)\s+)?([^\s;${]+|[^;])([^;]*);?|;)")
_OPERAND = re.compile(r"\{[^}]*\}|[^,\s][^,]*")


class Instruction(NamedTuple):
    """`{`, `}` and `.reg` count as instructions too."""

    name: str  # with its modifiers, as in `add.rn.f32`
    operands: tuple[str, ...] = ()
    guard: str | None = None


def instructions_in(text: str) -> Iterator[Instruction]:
    text = re.sub(r"\$\{(\d+)\}", r"$\1", _COMMENT.sub(" ", text)).strip()
    for brace, guard, name, rest in _STATEMENT.findall(text):
        if brace or name:
            operands = tuple(operand.strip() for operand in _OPERAND.findall(rest))
            yield Instruction(brace or name, operands, guard or None)
