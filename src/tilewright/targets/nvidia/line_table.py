"""Reads the source line of each line of PTX or SASS."""

from __future__ import annotations

import re

from tilewright.errors import Location

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"((?:[^"\\]|\\.)*)"', re.MULTILINE)
_PTX_LINE = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)\s+(\d+)")
_SASS_LINE = re.compile(r'\s*//## File "(.*?)", line (\d+)')


def source_locations(code: str) -> list[Location | None]:
    """One entry for each line of `code`."""
    files = {number: _unescape(name) for number, name in _FILE.findall(code)}
    current: Location | None = None
    locations = []
    for text in code.splitlines():
        if match := _PTX_LINE.match(text):
            file, line, column = match.groups()
            current = Location(files.get(file, ""), int(line), max(int(column) - 1, 0)) if int(line) else None
        elif match := _SASS_LINE.match(text):
            current = Location(match[1], int(match[2]))
        locations.append(current)
    return locations


def _unescape(name: str) -> str:
    """LLVM writes the bytes of a file name that aren't printable ASCII in octal."""
    return name.encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
