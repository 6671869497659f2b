"""Reading `.ze_info`, in each of the forms that it has had. test_ocloc.py reads real binaries."""

import struct

import pytest

from tilewright.targets.intel.zebin import Resources, read_resources


def elf(text, kind=0xFF000011):
    data = text.encode()
    header = struct.pack("<6s34xQ10xHH2x", b"\x7fELF\x02\x01", 64 + len(data), 64, 2)
    return header + data + bytes(64) + struct.pack("<4xI16xQQ24x", kind, 64, len(data))


def kernel(name="k", environment=(), buffers=(), registers=128):
    lines = [f"  - name:            {name}", "    execution_env:", f"      grf_count:       {registers}"]
    lines += [f"      {line}" for line in ["simd_size:       16", *environment]]
    lines += ["    payload_arguments:", "      - arg_type:        arg_byvalue", "        size:            4"]
    if buffers:
        lines.append("    per_thread_memory_buffers:")
    for first, *others in buffers:
        lines += [f"      - {first}", *(f"        {line}" for line in others)]
    return "\n".join(lines)


def info(version, *kernels):
    functions = "functions:\n  - name: f\n    execution_env:\n      spill_size: 64"
    return "\n".join(["---", f"version:         '{version}'", "kernels:", *kernels, functions, "...", ""])


SLOT_0 = ("type: scratch", "usage: single_space", "size: 8192")
SLOT_1 = ("type: scratch", "usage: single_space", "size: 1024", "slot: 1")
GLOBAL = ("type: global", "usage: private_space", "size: 100", "is_simt_thread: true")


@pytest.mark.parametrize(
    ("version", "environment", "buffers", "spill", "private"),
    [
        ("1.73", [], [], 0, 0),
        ("1.39", ["spill_size: 5632", "private_size: 128"], [SLOT_0], 5632, 128),
        ("1.39", ["private_size: 8000"], [SLOT_0], 0, 8000),
        ("1.100", ["private_size: 1600"], [GLOBAL], 0, 1600),
        ("1.38", [], [SLOT_1, SLOT_0], 8192, 1024),
        ("1.8", [], [SLOT_0, GLOBAL], 8192, 1600),
        ("1.8", [], [], 0, 0),
    ],
)
def test_spills_are_told_from_private_arrays(version, environment, buffers, spill, private):
    text = info(version, kernel("k", environment, buffers))
    assert read_resources(elf(text)) == Resources(128, spill, private, 16)
    assert read_resources(elf(text.replace("\n", "\r\n"))) == Resources(128, spill, private, 16)


def test_neither_a_placeholder_nor_a_kernels_name_is_taken_for_its_figures():
    placeholder = kernel("Intel_Symbol_Table_Void_Program", ["spill_size: 32"])
    text = info("1.73", placeholder, kernel("'spill_size: 7'", registers=256))
    assert read_resources(elf(text)) == Resources(256, 0, 0, 16)


def test_other_files_are_no_zebins():
    text = info("1.73", kernel())
    for binary in [b"", b"\x03\x02\x23\x07" * 40, elf(text, kind=1), elf(text)[:-40], elf(text)[:30], elf("---")]:
        assert read_resources(binary) is None
