"""Reads what a kernel needs from a zebin, the ELF file that Intel's graphics compiler writes.

Its `.ze_info` section is YAML, specified in IGC's `ZEBinWriter/zebin/spec/zeinfo.md`. From version 1.39, a kernel's
`execution_env` has `spill_size` and `private_size`. Before that there are only its scratch buffers, and Intel's driver
takes slot 0 for spills and slot 1 for private arrays, as we do. In any version, private arrays that are too large for
scratch are in a global buffer.
"""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_SECTION_TABLE = struct.Struct("<40xQ10xHH")  # its offset, the size of an entry, and their number
_SECTION = struct.Struct("<4xI16xQQ")  # type, offset and size
_SHT_ZEBIN_ZEINFO = 0xFF000011
_SIZES_IN_ENVIRONMENT = (1, 39)
_PLACEHOLDER = "Intel_Symbol_Table_Void_Program"  # the kernel in which IGC puts a module's exported functions


class Resources(NamedTuple):
    """What one hardware thread, which runs one sub-group of `simd` work-items, needs."""

    registers: int
    spill_bytes: int
    private_bytes: int
    simd: int


def read_resources(binary: bytes) -> Resources | None:
    """Those of the binary's first kernel. None if it is no zebin, as when it was built for a CPU."""
    info = _ze_info(binary)
    kernels = [entry for entry in _entries(info, "kernels") if _field(entry, "name") != _PLACEHOLDER]
    if not kernels:
        return None
    kernel = kernels[0]
    simd = _number(kernel, "simd_size")
    scratch, in_global_memory = {}, 0
    for buffer in _entries(kernel, "per_thread_memory_buffers"):
        if _field(buffer, "type") == "scratch":
            scratch[_number(buffer, "slot")] = _number(buffer, "size")
        elif _field(buffer, "type") == "global":
            in_global_memory += _number(buffer, "size") * (simd if _field(buffer, "is_simt_thread") == "true" else 1)
    if tuple(map(int, re.findall(r"\d+", _field(info, "version")))) >= _SIZES_IN_ENVIRONMENT:
        spill, private = _number(kernel, "spill_size"), max(_number(kernel, "private_size"), in_global_memory)
    else:
        spill, private = scratch.get(0, 0), scratch.get(1, 0) + in_global_memory
    return Resources(_number(kernel, "grf_count"), spill, private, simd)


def _ze_info(binary: bytes) -> str:
    """The section's text, or nothing."""
    if not binary.startswith(_ELF64_LITTLE_ENDIAN):
        return ""
    try:
        table, step, count = _SECTION_TABLE.unpack_from(binary)
        sections = [_SECTION.unpack_from(binary, table + index * step) for index in range(count)]
    except (struct.error, OverflowError):
        return ""
    found = (binary[start : start + size] for kind, start, size in sections if kind == _SHT_ZEBIN_ZEINFO)
    return next(found, b"").decode(errors="replace").replace("\r\n", "\n")


def _entries(text: str, key: str) -> list[str]:
    """The text of each entry of the YAML list under this key, with a space in place of its dash."""
    found = re.search(rf"^( *){key}: *\n((?:\1( +)- .*\n(?:\1\3 .*\n)*)+)", text + "\n", re.MULTILINE)
    if not found:
        return []
    indent = found[1] + found[3]
    return [f"{indent} {entry}" for entry in re.split(rf"^{indent}-", found[2], flags=re.MULTILINE)[1:]]


def _field(text: str, key: str) -> str:
    found = re.search(rf"^ *{key}: +(.*)$", text, re.MULTILINE)
    return found[1].strip("'\" ") if found else ""


def _number(text: str, key: str) -> int:
    """IGC leaves out a field that is zero."""
    return int(_field(text, key) or 0)
