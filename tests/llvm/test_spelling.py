"""Numbers keep their bits in LLVM's text, and users' text stays text."""

import ctypes

import numpy as np
import pytest
from evaluating import kernel_from

from tilewright import KernelError
from tilewright.debug.interpreter.numbers import dtype_of
from tilewright.ir.types import BF16, F8E4M3, F8E5M2, F16, F32, F64
from tilewright.runtime.native.loader import Library
from tilewright.targets.llvm import machine
from tilewright.targets.llvm.text import float_bits, float_literal, quoted
from tilewright.targets.llvm.writer import FLOAT_NAMES

AWKWARD = 'a "quote", \\22 \\, %s {0}\n@g = global i8 0 ; caf\u00e9 \U0001f600'


def read_back(type, constant, size):
    """The bytes that LLVM makes of a constant."""
    target = machine.target_machine(machine.host_processor())
    library = Library(bytes(target.emit_object(machine.parse(f"@c = constant {type} {constant}"))), ["c"], {})
    return ctypes.string_at(library["c"], size)


def test_any_text_comes_through_quoting():
    text = AWKWARD + "".join(map(chr, range(256)))
    size = len(text.encode())
    assert read_back(f"[{size} x i8]", "c" + quoted(text), size) == text.encode()


@pytest.mark.parametrize("type", [F8E4M3, F8E5M2, F16, BF16], ids=str)
def test_the_encoding_of_every_narrow_float(type):
    bits = np.arange(1 << type.bits, dtype=f"u{type.element_bytes}")
    with np.errstate(invalid="ignore"):
        numbers = bits.view(dtype_of(type)).astype(float)
        spelt = np.array([float_bits(number, type) for number in numbers.tolist()], bits.dtype)
        np.testing.assert_array_equal(spelt.view(dtype_of(type)).astype(float), numbers)
    np.testing.assert_array_equal(spelt[~np.isnan(numbers)], bits[~np.isnan(numbers)])


@pytest.mark.parametrize("type", [F16, BF16, F32, F64], ids=str)
def test_float_literals_are_exact(type):
    with np.errstate(over="ignore"):
        numbers = np.array([0.1, -0.0, 1 / 3, 6e-8, 1e-40, 5e-324, 65504, 3e38, -np.inf]).astype(dtype_of(type))
    literals = ", ".join(f"{FLOAT_NAMES[type]} {float_literal(float(number), type)}" for number in numbers)
    assert read_back(f"[{len(numbers)} x {FLOAT_NAMES[type]}]", f"[{literals}]", numbers.nbytes) == numbers.tobytes()


def test_awkward_paths_names_and_messages(tmp_path, capfd):
    folder = tmp_path / AWKWARD
    folder.mkdir()
    body = (
        f"gr\u00f6\u00dfe = n + 1\ntl.device_print({AWKWARD!r}, gr\u00f6\u00dfe)\ntl.device_assert(x > 0, {AWKWARD!r})"
    )
    with pytest.raises(KernelError) as caught:
        kernel_from(folder, body)[(1,)](np.zeros(8, np.float32), 41, debug=True)
    assert caught.value.message.endswith(AWKWARD) and caught.value.location.file == str(folder / "kernel.py")
    printed = capfd.readouterr().out
    assert AWKWARD in printed and printed.rstrip().endswith("42")
