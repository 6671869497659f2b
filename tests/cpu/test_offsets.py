"""Offsets that look regular for part of a row, and are something else in the rest."""

import numpy as np
import pytest

import tilewright
import tilewright.language as tl


@tilewright.jit(do_not_specialize=["n"])
def straight_then_indirect(x, indices, out, n, USE: tl.constexpr):
    i = tl.arange(0, 64)
    index = tl.load(indices + i)
    offsets = tl.where(i < n, i, tl.cumsum(index, 0) % 64 if USE == "scanned" else index)
    if USE == "mask":
        tl.store(out + i, tl.load(x + i, offsets < 40, -1))
    elif USE == "store":
        tl.store(out + offsets, tl.load(x + i))
    else:
        tl.store(out + i, tl.load(x + offsets))


@pytest.mark.parametrize("use", ["load", "scanned", "mask", "store"])
def test_a_selection_between_positions_and_loaded_indices(use):
    i, x, out = np.arange(64), np.arange(100, 164, dtype=np.int32), np.zeros(64, np.int32)
    indices = np.int32(83 - i) % 64
    offsets = np.where(i < 20, i, indices.cumsum() % 64 if use == "scanned" else indices)
    straight_then_indirect[(1,)](x, indices, out, 20, use)
    expected = {"mask": np.where(offsets < 40, x, -1), "store": x[np.argsort(offsets)]}.get(use, x[offsets])
    np.testing.assert_array_equal(out, expected)


@tilewright.jit
def increment(x, OFFSETS: tl.constexpr, BLOCK: tl.constexpr):
    pointers = x + tl.arange(0, BLOCK).to(OFFSETS)
    tl.store(pointers, tl.load(pointers) + 1)


@pytest.mark.parametrize("offsets", [tl.uint8, tl.uint16], ids=str)
def test_narrow_offsets_that_wrap_around_load_before_they_store(offsets):
    x = np.zeros(1 << offsets.primitive_bitwidth, np.int32)
    increment[(1,)](x, offsets, 2 * len(x))
    assert (x == 1).all()


@tilewright.jit
def count_then_follow(total, x, out):
    tl.atomic_add(total, 1)
    i = tl.arange(0, 1)
    tl.store(out + i, tl.load(x + tl.load(x + i)))


@pytest.mark.parametrize("disabled", [(), ("simplify",)])
def test_a_single_pointer_that_is_loaded_after_an_atomic(disabled):
    x, out = np.array([1, 5, 7], np.int32), np.zeros(1, np.int32)
    count_then_follow[(1,)](x, x, out, disabled_passes=disabled)
    assert out[0] == 7
