"""The registers of one piece of inline PTX. Each holds bits, which every instruction reads as its own type."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence

from tilewright.ir.builder import Builder
from tilewright.ir.types import I1, U64, Type, integer_type, tile_of
from tilewright.ir.values import Constant, Value

_MOST_REGISTERS = 4096


class Refusal(Exception):
    """Why an instruction cannot be translated."""


class _Register:
    value: Value | None = None


class Registers:
    def __init__(self, builder: Builder, shape: tuple[int, ...]) -> None:
        self.builder = builder
        self.shape = shape
        self.guard: Value | None = None  # where the current instruction takes effect, if not everywhere
        self.scopes: list[dict[str, _Register]] = [{}]

    def declare(self, name: str) -> None:
        """`name`, or for `name<4>` the registers `name0` to `name3`."""
        if family := re.fullmatch(r"(.+?)\s*<\s*(\d{1,9})\s*>", name):
            for number in range(min(int(family[2]), _MOST_REGISTERS)):
                self.declare(f"{family[1]}{number}")
        else:
            self.scopes[-1][name] = _Register()

    def tie(self, name: str, to: str) -> None:
        self.scopes[0][name] = self.scopes[0].setdefault(to, _Register())

    def _find(self, name: str) -> _Register:
        for scope in reversed(self.scopes):
            if name in scope:
                return scope[name]
        raise Refusal(f"it uses {name}, which is not a declared register")

    def held(self, name: str) -> Value | None:
        """A register's value in the type with which it was written."""
        return self._find(name.strip()).value

    def constant(self, number: float, element: Type) -> Value:
        return Constant(tile_of(self.shape, element), number)

    def read(self, operand: str, element: Type) -> Value:
        """A register, a literal or a list in braces. A wider register gives its low bits."""
        operand = operand.strip()
        if operand.startswith("{"):
            names = operand.strip("{}").split(",")
            part = _unsigned(element.bits // len(names))
            return self.as_type(self.packed([self.read(name, part) for name in names]), element)
        if operand.startswith("!") and element is I1:
            return self.builder.not_(self.read(operand[1:], I1))
        if re.match(r"[-+.\d]", operand):
            return self.as_type(self.constant(*_literal(operand, element)), element)
        value = self._find(operand).value
        return self.constant(0, element) if value is None else self.as_type(value, element)

    def read_lanes(self, operand: str, element: Type, count: int) -> list[Value]:
        """The elements that a register holds, from its low bits up."""
        if count == 1:
            return [self.read(operand, element)]
        return self.unpacked(self.read(operand, _unsigned(element.bits * count)), element, count)

    def write(self, operand: str, value: Value) -> None:
        operand = operand.strip()
        if operand.startswith("{"):
            names = operand.strip("{}").split(",")
            parts = self.unpacked(value, _unsigned(value.type.bits // len(names)), len(names))
            for name, part in zip(names, parts, strict=True):
                self.write(name, part)
        elif operand != "_":
            if self.guard is not None:
                value = self.builder.select(self.guard, value, self.read(operand, value.type.element))
            self._find(operand).value = value

    def as_type(self, value: Value, element: Type) -> Value:
        """The same bits, cut or extended. Only a signed integer extends its sign."""
        builder = self.builder
        if value.type.element is element:
            return value
        if value.type.is_pointer or value.type.is_float:
            value = (
                builder.cast(value, U64)
                if value.type.is_pointer
                else builder.bitcast(value, _unsigned(value.type.bits))
            )
        if element.is_float:
            return builder.bitcast(builder.cast(value, _unsigned(element.bits)), element)
        return builder.cast(builder.cast(value, U64) if element.is_pointer else value, element)

    def packed(self, lanes: Sequence[Value]) -> Value:
        """Elements side by side, the first in the low bits."""
        if len(lanes) == 1:
            return lanes[0]
        builder, bits = self.builder, lanes[0].type.bits
        word = self.constant(0, _unsigned(bits * len(lanes)))
        for place, lane in enumerate(lanes):
            widened = builder.cast(self.as_type(lane, _unsigned(bits)), word.type.element)
            word = builder.or_(word, builder.shl(widened, place * bits))
        return word

    def unpacked(self, word: Value, element: Type, count: int) -> list[Value]:
        word = self.as_type(word, _unsigned(word.type.bits))
        return [self.as_type(self.builder.shr(word, place * element.bits), element) for place in range(count)]


def _unsigned(bits: int) -> Type:
    """The narrowest unsigned type of at least that many bits."""
    if not 1 <= bits <= 64:
        raise Refusal(f"it needs a register of {bits} bits")
    return integer_type(bits if bits == 1 else max(8, 1 << (bits - 1).bit_length()), signed=False)


def _literal(text: str, wanted: Type) -> tuple[float, Type]:
    """A literal's value, and the type whose bits it stands for."""
    try:
        if spelled := re.fullmatch(r"(-?)0([fFdD])([0-9a-fA-F]+)", text):
            digits = bytes.fromhex(spelled[3])
            if not wanted.is_float:
                return int.from_bytes(digits), U64
            return struct.unpack(f">{spelled[2].lower()}", digits)[0] * (-1 if spelled[1] else 1), wanted
        if re.fullmatch(r"[-+]?(0[xXbB]\w+|\d+[uU]?)", text):
            digits = text.rstrip("uU").encode()
            return int(
                digits, 8 if re.fullmatch(rb"[-+]?0\d+", digits) else 0
            ), wanted if not wanted.is_pointer else U64
        if wanted.is_float:
            return float(text), wanted
    except (ValueError, struct.error):
        pass
    raise Refusal(f"{text} is not a literal of its type")
