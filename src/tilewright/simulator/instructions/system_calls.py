"""The functions that the driver supplies: `vprintf` and `__assertfail`."""

import re
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..accesses import Access
from ..block import Block
from ..errors import IllegalInstructionError, Site, TrapError
from ..segments import align_up

_CONVERSION = re.compile(r"%([-+ #0]*\d{0,4}(?:\.\d{0,4})?)(hh|h|ll|l|z)?(.?)", re.DOTALL)
_INTEGER_BITS = {"hh": 8, "h": 16, None: 32, "l": 64, "ll": 64, "z": 64}


@dataclass
class _Reader:
    """Reads generic addresses for one thread."""

    block: Block
    site: Site
    thread: int

    def bytes_at(self, address: int, size: int) -> bytes:
        addresses = np.array([address], np.uint64).view(np.int64)
        return self.block.memory.load("generic", Access(self.site, np.array([self.thread]), addresses, size)).tobytes()

    def string_at(self, address: int) -> str:
        constant = self.block.memory.constant_string(address)
        if constant is not None:
            return constant.decode(errors="replace")
        text = b""
        while (byte := self.bytes_at(address + len(text), 1)) != b"\0":
            text += byte
        return text.decode(errors="replace")


def _printf(block: Block, site: Site, thread: int, arguments: list[int]) -> int:
    reader = _Reader(block, site, thread)
    template, position = arguments
    converted = 0

    def take(size: int) -> bytes:
        nonlocal position, converted
        position, converted = align_up(position, size) + size, converted + 1
        return reader.bytes_at(position - size, size)

    def convert(match: re.Match[str]) -> str:
        style, length, kind = match.groups()
        if kind == "%":
            return "%"
        if kind in tuple("fFeEgG"):
            return f"%{style}{kind}" % struct.unpack("<d", take(8))
        if kind == "s":
            return f"%{style}s" % reader.string_at(int.from_bytes(take(8), "little"))
        if kind == "p":
            return hex(int.from_bytes(take(8), "little"))
        if kind not in tuple("diuoxXc"):
            raise IllegalInstructionError(f"printf's conversion {match[0]!r} is not simulated")
        bits = 8 if kind == "c" else _INTEGER_BITS[length]
        raw = take(max(bits // 8, 4))[: bits // 8]
        return f"%{style}{kind}" % int.from_bytes(raw, "little", signed=kind in "di")

    sys.stdout.write(_CONVERSION.sub(convert, reader.string_at(template)))
    return converted


def _assertion_failed(block: Block, site: Site, thread: int, arguments: list[int]) -> int:
    reader = _Reader(block, site, thread)
    message, file, line, function, _ = arguments
    place = f"{reader.string_at(file)}:{line}, in {reader.string_at(function)}"
    raise TrapError(f"assertion failed in thread {thread} ({place}): {reader.string_at(message)}")


# Each function, and how many arguments it takes.
SYSTEM_CALLS: dict[str, tuple[Callable[[Block, Site, int, list[int]], int], int]] = {
    "vprintf": (_printf, 2),
    "__assertfail": (_assertion_failed, 5),
}
