"""The stated bounds and exact conversions, on the machine code that the CPU target makes of kernels."""

import os

import numpy as np
import pytest
from accuracy import INLINE_FUNCTIONS, assert_within_bound, sample
from oneop import assert_same_numbers

import tilewright
import tilewright.language as tl
from tilewright.debug.interpreter.numbers import convert, dtype_of
from tilewright.ir.types import BF16, F8E4M3, F8E5M2, F16, F32
from tilewright.language.extra import libdevice

# The step between the f32 bit patterns that are tried. With 1, which takes hours, they all are.
STEP = int(os.environ.get("TILEWRIGHT_TEST_SWEEP_STEP", "40009"))
CHUNK = 1 << 22


@tilewright.jit
def apply(x, y, out, count, NAME: tl.constexpr):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    value = tl.load(x + i, i < count)
    if NAME == "pow":
        value = libdevice.pow(value, tl.load(y + i, i < count))
    elif NAME != "":
        value = getattr(libdevice, NAME)(value)
    tl.store(out + i, value, i < count)


def compiled(name, operands, dtype):
    out = np.empty(len(operands[0]), dtype)
    apply[(tilewright.cdiv(len(out), 1024),)](operands[0], operands[-1], out, len(out), name)
    return out


def sweep():
    for start in range(0, 1 << 32, STEP * CHUNK):
        yield np.arange(start, min(start + STEP * CHUNK, 1 << 32), STEP).astype(np.uint32).view(np.float32)


@pytest.mark.parametrize(("type", "name"), INLINE_FUNCTIONS, ids=str)
def test_functions_keep_their_bounds(type, name, record_property):
    batches = [sample(name, type, max(10_000, 10**8 // STEP // 10))]
    worst = max(
        assert_within_bound(name, type, operands, compiled(name, operands, dtype_of(type)))
        for group in (batches, ([x] for x in sweep()) if type is F32 and name != "pow" else ())
        for operands in group
    )
    record_property("worst", float(worst))


@pytest.mark.parametrize("narrow", [F8E4M3, F8E5M2, F16, BF16], ids=str)
@np.errstate(all="ignore")
def test_conversions_are_exact(narrow):
    every = np.arange(2**narrow.bits, dtype=f"u{narrow.element_bytes}").view(dtype_of(narrow))
    wide = every.astype(np.float32)
    assert_same_numbers(compiled("", [every], np.float32), wide)
    ties = (wide[1:] / 2 + wide[:-1] / 2).view(np.uint32)
    for x in (np.concatenate([ties - 1, ties, ties + 1]).view(np.float32), *sweep()):
        assert_same_numbers(compiled("", [x], every.dtype), convert(x, F32, narrow), x)
