"""Parses the operands of one instruction, and the values of an initialiser."""

import re
import struct
from functools import lru_cache

from .errors import PTXError
from .syntax import Address, Displaced, FloatBits, Negated, Operand, Pair

NAME = r"[A-Za-z_$%][\w$]*"
_TOKEN = re.compile(rf"{NAME}(?:\.[xyz])?|(?:\d+\.\d*|\d+(?=[eE]))(?:[eE][-+]?\d+)?|\d\w*|\S", re.ASCII)
_STARTS_NAME = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_$%")
_INTEGER = re.compile(r"(?:0[xX]([0-9a-fA-F]{1,32})|0[bB]([01]{1,64})|(0[0-7]{0,22})|([1-9][0-9]{0,19}))U?")
_FLOAT_BITS = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")
_DECIMAL = re.compile(r"[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?")
_REGISTER = re.compile(NAME, re.ASCII)
_FLAT_OPERAND = re.compile(r"\s*+\{([^{}]++)\}\s*+|([^{},]++)")
_FLAT_LIST = re.compile(rf"(?:{_FLAT_OPERAND.pattern})(?:,(?:{_FLAT_OPERAND.pattern}))*+")
_CLOSERS = {"{": "}", "(": ")"}
_DEEPEST = 8
_END = "the end of the statement"


def parse_operands(text: str, line: int) -> list[Operand]:
    """Most statements are flat lists of operands that have been seen before, so those are tried one by one first."""
    try:
        if "{" not in text:
            return list(map(_single, text.split(",")))
        if _FLAT_LIST.fullmatch(text):
            parts = _FLAT_OPERAND.findall(text)
            return [list(map(_single, vector.split(","))) if vector else _single(other) for vector, other in parts]
    except ValueError:
        pass
    return _Reader(text, line).sequence(_END, 0)


@lru_cache(maxsize=1 << 14)
def _single(text: str) -> Operand:
    if _REGISTER.fullmatch(name := text.strip()):
        return name
    (operand,) = _Reader(text, 0).sequence(_END, 0)
    return operand


class _Reader:
    def __init__(self, text: str, line: int) -> None:
        self.tokens: list[str] = [_END, *reversed(_TOKEN.findall(text))]
        self.line = line

    def unexpected(self, wanted: str) -> PTXError:
        found = self.tokens[-1]
        return PTXError(f"expected {wanted}, found {found if found is _END else repr(found[:40])}", self.line)

    def accept(self, token: str) -> bool:
        if self.tokens[-1] != token:
            return False
        self.tokens.pop()
        return True

    def at_name(self) -> bool:
        return self.tokens[-1][0] in _STARTS_NAME and self.tokens[-1] is not _END

    def name(self) -> str:
        if not self.at_name():
            raise self.unexpected("a name")
        return self.tokens.pop()

    def sequence(self, closer: str, depth: int) -> list[Operand]:
        if depth > _DEEPEST:
            raise PTXError("operands are nested too deeply", self.line)
        if self.accept(closer):
            return []
        items = [self.operand(depth)]
        while self.accept(","):
            items.append(self.operand(depth))
        if not self.accept(closer):
            raise self.unexpected(f"',' or {closer if closer is _END else repr(closer)}")
        return items

    def operand(self, depth: int) -> Operand:
        if self.at_name():
            return self.named()
        if self.tokens[-1] in _CLOSERS:
            return self.sequence(_CLOSERS[self.tokens.pop()], depth + 1)
        if self.accept("["):
            return self.address(depth)
        if self.accept("!"):
            return Negated(self.name())
        return self.number()

    def named(self) -> Operand:
        name = self.tokens.pop()
        following = self.tokens[-1]
        if following == ",":
            return name
        if self.accept("|"):
            return Pair(name, self.name())
        if name == "generic" and self.accept("("):
            name = self.name()
            if not self.accept(")"):
                raise self.unexpected("')'")
        offset = self.displacement()
        return Displaced(name, offset) if offset else name

    def address(self, depth: int) -> Address:
        base = self.name() if self.at_name() else self.integer()
        offset = self.displacement()
        coordinates = None
        if self.accept(","):
            if not self.accept("{"):
                raise self.unexpected("coordinates in braces")
            coordinates = self.sequence("}", depth + 1)
        if not self.accept("]"):
            raise self.unexpected("']'")
        return Address(base, offset, coordinates)

    def displacement(self) -> int:
        offset = 0
        while self.accept("+") or self.tokens[-1] == "-":
            offset += self.integer()
        return offset

    def integer(self) -> int:
        value = self.number()
        if isinstance(value, FloatBits):
            raise PTXError("expected an integer, found a floating-point number", self.line)
        return value

    def number(self) -> int | FloatBits:
        negative = self.accept("-")
        token = self.tokens[-1]
        if match := _INTEGER.fullmatch(token):
            self.tokens.pop()
            digits = match.lastindex or 0
            value = int(match[digits], (16, 2, 8, 10)[digits - 1])
            if value >> 64:
                raise PTXError(f"{token} does not fit in 64 bits", self.line)
            return -value if negative else value
        if _FLOAT_BITS.fullmatch(token):
            pattern, bits = int(token[2:], 16), 4 * (len(token) - 2)
        elif _DECIMAL.fullmatch(token) and not token.isdigit():
            pattern, bits = int.from_bytes(struct.pack("<d", float(token)), "little"), 64
        else:
            raise self.unexpected("an operand")
        self.tokens.pop()
        return FloatBits(pattern ^ (negative << (bits - 1)), bits)
