"""Outputs too large for the cache go past it, from the real thread pool. Such stores fault unless they are aligned."""

import numpy as np
import pytest

import tilewright
import tilewright.language as tl

OUTPUT_BYTES = 40 << 20


@tilewright.jit
def incremented(x, out, width, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + i
    tl.store(out + at, tl.load(x + at, i < width) + 1, i < width)


@pytest.mark.parametrize(("dtype", "width", "block"), [("i4", 4096, 4096), ("i4", 1001, 1024), ("i2", 93, 128)])
def test_large_outputs_at_any_alignment(dtype, width, block):
    rows = OUTPUT_BYTES // np.dtype(dtype).itemsize // width
    x = np.arange(rows * width, dtype=np.int32).astype(dtype)
    for offset in (16, 3):
        memory = np.zeros(x.size + 32, dtype)
        kernel = incremented[(rows,)](x, memory[offset:], width, block)
        assert np.array_equal(memory[offset:][: x.size], x + 1)
        assert not memory[:offset].any() and not memory[offset + x.size :].any()
    assert "!nontemporal" in kernel.asm["llvm"]


def test_a_large_output_in_place():
    x = np.arange(OUTPUT_BYTES // 4, dtype=np.int32)
    incremented[(x.size // 4096,)](x, x, 4096, 4096)
    assert np.array_equal(x, np.arange(1, x.size + 1, dtype=np.int32))


@tilewright.jit
def published(out, flags, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1)
    tl.atomic_xchg(flags + tl.program_id(0), 1, sem="release")


def test_stores_that_an_atomic_publishes_do_not_stream():
    kernel = published[(1,)](np.zeros(4096, np.int32), np.zeros(1, np.int32), 4096)
    assert "!nontemporal" not in kernel.asm["llvm"]
