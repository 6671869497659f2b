"""Splits IR text into tokens, and points at the place of an error."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn, TypeVar

from tilewright.errors import TilewrightError

Item = TypeVar("Item")

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(
    rf"""(?P<space>[ \t\r]+|//[^\n]*)
    |(?P<newline>\n)
    |(?P<value>%[\w.]+)
    |(?P<label>\^[\w.]+)
    |(?P<function>@(?:[\w.]+|{_STRING}))
    |(?P<string>{_STRING})
    |(?P<number>-?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|inf\b|nan\b))
    |(?P<word>[A-Za-z_][\w.]*)
    |(?P<mark>->|.)""",
    re.VERBOSE | re.ASCII,
)


class ParseError(TilewrightError):
    """IR text is malformed, or breaks a rule. Lines and columns count from 1."""

    def __init__(self, message: str, line: int, column: int) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class Token(NamedTuple):
    kind: str
    text: str
    start: int


class Tokens:
    """A cursor. `next` is the token that comes next."""

    def __init__(self, text: str, file: str) -> None:
        self._text = text
        self._file = file
        matches = _TOKEN.finditer(text)
        self._rest = (Token(m.lastgroup or "", m.group(), m.start()) for m in matches if m.lastgroup != "space")
        self._end = Token("end", "", len(text))
        self.next = next(self._rest, self._end)

    def advance(self) -> Token:
        token, self.next = self.next, next(self._rest, self._end)
        return token

    def accept(self, text: str) -> bool:
        if found := self.next.text == text:
            self.advance()
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self.fail_expecting(f"`{text}`")

    def take(self, kind: str, description: str) -> Token:
        if self.next.kind != kind:
            self.fail_expecting(description)
        return self.advance()

    def skip_newlines(self) -> None:
        while self.accept("\n"):
            pass

    def end_line(self) -> None:
        self.take("newline", "the end of the line")
        self.skip_newlines()

    def separated(self, read: Callable[[], Item]) -> list[Item]:
        """One item or more, with commas between."""
        items = [read()]
        while self.accept(","):
            items.append(read())
        return items

    def enclosed(self, brackets: str, read: Callable[[], Item]) -> list[Item]:
        """Any number of items between two brackets, which may span lines."""

        def read_between_newlines() -> Item:
            self.skip_newlines()
            item = read()
            self.skip_newlines()
            return item

        self.expect(brackets[0])
        items = [] if self.next.text == brackets[1] else self.separated(read_between_newlines)
        self.expect(brackets[1])
        return items

    def fail_expecting(self, description: str) -> NoReturn:
        found = {"newline": "the end of the line", "end": "the end of the text"}.get(self.next.kind)
        self.fail(f"expected {description}, found {found or f'`{self.next.text[:40]}`'}", self.next)

    def fail(self, message: str, at: Token) -> NoReturn:
        line = self._text.count("\n", 0, at.start) + 1
        indent = at.start - self._text.rfind("\n", 0, at.start) - 1
        source = self._text[at.start - indent :].partition("\n")[0]
        raise ParseError(f"{self._file}:{line}:{indent + 1}: {message}\n{source}\n{' ' * indent}^", line, indent + 1)
