"""Kernels that index in 32 bits, on arrays of over 2**31 elements. Only a few pages are ever touched."""

import numpy as np
import pytest
from devices import works_on_copies

import tilewright
import tilewright.language as tl

B, ROW = 64, (1 << 24) + 1


@tilewright.jit
def flat(x, first, n):
    i = (first + tl.program_id(0)) * B + tl.arange(0, B)
    tl.store(x + i, 1, i < n)


@tilewright.jit
def guarded_by_a_branch(x, first, n):
    if (first + tl.program_id(0)) * B >= n:
        return
    i = (first + tl.program_id(0)) * B + tl.arange(0, B)
    tl.store(x + tl.minimum(i, n - 1), 1)


@tilewright.jit
def split_by_an_odd_row(x, first, n):
    row, column = (first + tl.program_id(0)) * B // ROW, (first + tl.program_id(0)) * B % ROW + tl.arange(0, B)
    offsets = row * ROW + column
    tl.store(x + offsets, 1, offsets < n)


@tilewright.jit
def counted_loop(x, first, n):
    start = (first + tl.program_id(0)) * B
    for at in range(start, start + B, 16):
        tl.atomic_add(x + at + tl.arange(0, 16), 1, at + tl.arange(0, 16) < n)


@tilewright.jit
def carried(x, first, n):
    start = at = (first + tl.program_id(0)) * B
    i = at + tl.arange(0, 16)
    while at < start + B:
        tl.store(x + i, 1, i < n)
        i, at = i + 16, at + 16


@tilewright.jit
def shifted_and_chosen(x, first, n):
    i = ((first + tl.program_id(0)) << 6) | (tl.arange(0, B) ^ 1)
    tl.store(x + tl.where(i < n, (i >> 1) * 2 + (i & 1), n - 1), 1)


@tilewright.jit
def widened_too_late(x, first, n):
    i = ((first + tl.program_id(0)) * B).to(tl.int64) + tl.arange(0, B)
    tl.store(x + i, (tl.load(x + i, i < n, other=0) == 0).to(tl.int8), i < n)


@tilewright.jit
def summed(x, first, n):
    i = (first + tl.program_id(0)) * B - 1 + tl.cumsum(tl.full((B,), 1, tl.int32), 0)
    tl.store(x + i, 1, i < n)


@tilewright.jit
def unsigned(x, first, n):
    i = (first + tl.program_id(0) + 1).to(tl.uint32) * B + (tl.arange(0, B) - B)
    tl.store(x + i, 1, i < n)


@tilewright.jit
def blocked(x, first, n):
    block = tl.make_block_ptr(x, (n,), (1,), ((first + tl.program_id(0)) * B - B,), (B,), (0,))
    tl.store(tl.advance(block, (B,)), tl.full((B,), 1, tl.int8), boundary_check=(0,))


KERNELS = [flat, guarded_by_a_branch, split_by_an_odd_row, counted_loop, carried, shifted_and_chosen]
KERNELS += [widened_too_late, summed, unsigned, blocked]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.__name__)
def test_the_elements_around_the_limit(kernel, target):
    if works_on_copies(target):
        pytest.skip("the arrays are too large to copy")
    for limit in (1 << 31, 1 << 32):
        x, n = np.zeros(limit + 1024, np.int8), limit + 2 * B - 5
        kernel[(5,)](x, limit // B - 2, n)
        near = np.arange(limit - 256, limit + 1024)
        np.testing.assert_array_equal(x[limit - 256 :], (near >= limit - 2 * B) & (near < n))
        assert not x[:1024].any()


@tilewright.jit
def hashed(x, values, table, first):
    i = first * B + tl.arange(0, B)
    mixed = i * 1103515245 + 12345
    mixed ^= mixed >> 13
    tl.store(x + i, 1, mixed > 0)
    tl.store(values + tl.arange(0, B), (i >> 4) + mixed // 7)
    tl.atomic_add(table + (mixed.to(tl.uint32) >> 28), 1)


def test_values_and_hashes_still_wrap(target):
    if works_on_copies(target):
        pytest.skip("the arrays are too large to copy")
    x, values, table = np.zeros((1 << 31) + B, np.int8), np.zeros(B, np.int32), np.zeros(16, np.int32)
    hashed[(1,)](x, values, table, (1 << 31) // B)
    i = np.arange(1 << 31, (1 << 31) + B).astype(np.int32)
    mixed = i * np.int32(1103515245) + np.int32(12345)
    mixed ^= mixed >> 13
    np.testing.assert_array_equal(x[-B:], mixed > 0)
    np.testing.assert_array_equal(values, (i >> 4) + (mixed / 7).astype(np.int32))
    np.testing.assert_array_equal(table, np.bincount(mixed.view(np.uint32) >> 28, minlength=16))


@tilewright.jit
def written_out_twice(x, counts, row, N: tl.constexpr):
    lanes = tl.arange(0, B)
    tl.assume(row * ROW >= 0)
    tl.store(x + row * ROW + lanes, 1, row * ROW + lanes < N)
    tl.store(counts, tl.sum(tl.where(row * ROW + lanes < N, 1, 0)))
    tl.store(counts + 1, tl.sum(tl.where(row * ROW + 1 + lanes <= N, 1, 0)))


def test_an_index_that_is_computed_again_for_a_comparison(target):
    if works_on_copies(target):
        pytest.skip("the arrays are too large to copy")
    for row in (128, 256):
        x, counts = np.zeros(row * ROW + B, np.int8), np.zeros(2, np.int32)
        written_out_twice[(1,)](x, counts, row, row * ROW + 5, debug=True)
        assert (x[-B:].sum(), *counts) == (5, 5, 5)


@tilewright.jit
def looked_up(table, keys, found, a, SLOT: tl.constexpr):
    lanes = tl.arange(0, 4)
    tl.store(found + lanes, tl.load(table + SLOT(tl.load(keys + lanes), a)))


@tilewright.jit
def bit_field(key, a):
    return 8 + ((key.to(tl.int32) << 28) >> 28)


@tilewright.jit
def rotation(key, a):
    return ((key << 13) | (key >> 19)) % 13


@tilewright.jit
def top_bits(key, a):
    return (key * a) >> 28


@tilewright.jit
def top_bits_by_division(key, a):
    return key * 2654435761 // (1 << 28)


@tilewright.jit
def polynomial(key, a):
    total = key
    for _ in range(5):
        total = total * 31 + key
    return total % 13


@tilewright.jit
def congruential(key, a):
    return ((tl.arange(0, 4).to(tl.uint32) + a) * 1664525 + 1013904223) % 13


@pytest.mark.parametrize(
    "slot", [bit_field, rotation, top_bits, top_bits_by_division, polynomial, congruential], ids=lambda f: f.__name__
)
def test_a_slot_that_needs_wrapping_is_the_same_in_a_wide_build(slot):
    keys, found = np.array([123456789, 987654321, 55555559, 4000000011], np.uint32), np.zeros((2, 4), np.int32)
    for is_wide in (False, True):
        looked_up[(1,)](np.arange(1, 17), keys, found[int(is_wide)], 1540483477, slot, wide_indices=is_wide)
    assert found.all()
    np.testing.assert_array_equal(*found)


@tilewright.jit
def from_a_loaded_row(x, rows, width, size):
    start, lanes = tl.load(rows) * width, tl.arange(0, 16)
    tl.store(x + start // 100 * 100 + start % 100 + lanes, 1)
    tl.store(x + (tl.load(rows + 1) * width + 16 + lanes) % size, 1)
    tl.store(x + ((tl.load(rows + 2) * width * 2) >> 1) + 32 + lanes, 1)


def test_a_loaded_row_times_its_stride_is_no_hash():
    row = (1 << 31) // 96 + 1
    x = np.zeros(row * 96 + 48, np.int8)
    from_a_loaded_row[(1,)](x, np.full(3, row, np.int32), 96, len(x))
    assert x[-48:].all()


@tilewright.jit
def larger(a, i, b, j):
    is_first = (a > b) | ((a == b) & (i < j))
    return tl.where(is_first, a, b), tl.where(is_first, i, j)


@tilewright.jit
def positions(x, found, floats, first):
    best, places = tl.zeros((B,), tl.int8), tl.full((B,), -1, tl.int32)
    for block in range(first, first + 2):
        i = block * B + tl.arange(0, B)
        values = tl.load(x + i)
        best, places = tl.maximum(best, values), tl.where(values > best, i, places)
    _, place = tl.reduce((best, places), 0, larger)
    tl.store(found, place)
    tl.store(found + 1, tl.load(x + place))
    tl.store(found + 2, tl.max(places))
    last = first * B + B
    tl.store(floats, last.to(tl.float64) + tl.load(x + last))
    tl.store(found + 3, last * 3)
    tl.store(found + 4, tl.where(first < 0, last, last * 5))


def test_an_index_that_is_stored_in_a_larger_type_is_whole(target):
    if works_on_copies(target):
        pytest.skip("the arrays are too large to copy")
    limit = 1 << 31
    x, found, floats = np.zeros(limit + B, np.int8), np.zeros(5, np.int64), np.zeros(1)
    x[[limit - 3, limit + 7, limit + 9]] = 4, 9, 9
    positions[(1,)](x, found, floats, limit // B - 1)
    assert [*found, *floats] == [limit + 7, 9, limit + 9, -limit, -limit, limit]
