"""A byte's atomic is a `cas` of its word, which may stick out of the array."""

import numpy as np
import pytest

import tilewright
import tilewright.language as tl


@tilewright.jit
def count(x, N: tl.constexpr):
    tl.atomic_add(x + tl.arange(0, N), 1)


@pytest.mark.parametrize(("start", "length"), [(0, 13), (3, 13), (1, 2)])
def test_a_word_may_stick_out_but_change_nothing_there(monkeypatch, start, length):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sim:sm_80")
    memory = bytearray([7] * 32)
    x = np.frombuffer(memory, np.uint8, length, start)
    count[(2,)](x, length)
    assert list(memory) == [7] * start + [9] * length + [7] * (32 - start - length)
    with pytest.raises(tilewright.KernelError, match="out of bounds"):
        count[(1,)](x, length + 1)
    assert memory[start + length] == 7
