"""Dots skip the rows, columns and depth that cannot matter, and only those. Scratch starts full of NaN."""

import numpy as np
import pytest
from machine_code import guarded
from samples import whole

import tilewright
import tilewright.language as tl

SIZES = ["M", "N", "K"]


@tilewright.jit(do_not_specialize=SIZES)
def product(a, b, c, M, N, K, TRANSPOSED: tl.constexpr):
    """Outside the result, both operands are NaN."""
    m, n = tl.arange(0, 32)[:, None], tl.program_id(0) * 80 + tl.arange(0, 80)[None, :]
    total = tl.zeros((32, 80), tl.float32)
    for start in range(0, K, 32):
        k = start + tl.arange(0, 32)
        left = tl.load(a + m * K + k[None, :], (m < M) & (k[None, :] < K), 0.0)
        right = tl.load(b + (n * K + k[:, None] if TRANSPOSED else k[:, None] * N + n), (k[:, None] < K) & (n < N), 0.0)
        left = tl.where(k[None, :] < K, tl.where(m < M, left, float("nan")), 0.0)
        right = tl.where(k[:, None] < K, tl.where(n < N, right, float("nan")), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + m * N + n, total, (m < M) & (n < N))


@pytest.mark.parametrize("transposed", [False, True])
def test_every_edge_of_a_product(cpu, transposed):
    sizes = [(32, 80, 32), (1, 1, 1), (31, 79, 33), (5, 17, 64), (6, 64, 3), (7, 65, 70), (13, 161, 31), (2, 9, 0)]
    for m, n, k in sizes:
        a, b, c = whole(m, k), whole(k, n, seed=1), guarded(np.ones((m, n), np.float32))
        product[(tilewright.cdiv(n, 80),)](guarded(a), guarded(b.T if transposed else b), c, m, n, k, transposed)
        np.testing.assert_array_equal(c, a @ b)


@tilewright.jit(do_not_specialize=["n"])
def mixed_up(a, b, out, n, USE: tl.constexpr):
    i, j = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    right = tl.load(b + i * 32 + j)
    result = tl.dot(tl.load(a + i * 32 + j), right)
    if USE == "summed":
        result -= tl.sum(result, 0)[None, :] + tl.sum(result, 1)[:, None]
    elif USE == "transposed":
        result = result.T
    elif USE == "flipped":
        result = tl.flip(result, 0)
    elif USE == "scanned":
        result = tl.cumsum(result, 1, reverse=True)
    elif USE == "multiplied":
        result = tl.dot(result, right)
    tl.store(out + i * 32 + j, result, (i < n) & (j < 2 * n))


USES = {
    "summed": lambda c, b: c - c.sum(0) - c.sum(1)[:, None],
    "transposed": lambda c, b: c.T,
    "flipped": lambda c, b: c[::-1],
    "scanned": lambda c, b: c[:, ::-1].cumsum(1)[:, ::-1],
    "multiplied": lambda c, b: c @ b,
}


@pytest.mark.parametrize("cpu", ["avx2"], indirect=True)
@pytest.mark.parametrize("use", USES)
def test_what_is_not_stored_may_still_be_needed(cpu, use):
    a, b, out = whole(32, 32), whole(32, 32, seed=1), np.zeros((32, 32), np.float32)
    mixed_up[(1,)](a, b, out, 3, use)
    np.testing.assert_array_equal(out[:3, :6], USES[use](a @ b, b)[:3, :6])


@tilewright.jit
def one_side_masked(a, b, out, depth):
    i, j = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    tl.store(out + i * 32 + j, tl.dot(tl.load(a + i * 32 + j, j < depth, 0.0), tl.load(b + i * 32 + j)))


@pytest.mark.parametrize("cpu", ["avx2"], indirect=True)
def test_zero_times_nan_is_still_nan(cpu):
    a, b, out = whole(32, 32), whole(32, 32, seed=1), np.zeros((32, 32), np.float32)
    b[31, 5], b[20, 9] = np.nan, np.inf
    one_side_masked[(1,)](a, b, out, 3)
    expected = a[:, :3] @ b[:3]
    expected[:, [5, 9]] = np.nan
    np.testing.assert_array_equal(out, expected)


@tilewright.jit
def growing(a, out, turns):
    """The mask lets through more of the carried total in each turn."""
    i, j = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    tile, total = tl.load(a + i * 32 + j), tl.zeros((32, 32), tl.float32)
    for turn in range(1, turns + 1):
        total = tl.dot(tile, tile, total)
        tl.store(out + i * 32 + j, total, i < turn * 8)


@pytest.mark.parametrize("cpu", ["avx2"], indirect=True)
def test_a_later_turn_may_need_what_this_one_does_not(cpu):
    a, out = whole(32, 32), np.zeros((32, 32), np.float32)
    growing[(1,)](a, out, 4)
    np.testing.assert_array_equal(out, 4 * a @ a)


@tilewright.jit
def bytes_multiplied(a, b, out, K: tl.constexpr):
    i, k = tl.arange(0, 16), tl.arange(0, K)
    result = tl.dot(tl.load(a + i[:, None] * K + k[None, :]), tl.load(b + k[:, None] * 16 + i[None, :]))
    tl.store(out + i[:, None] * 16 + i[None, :], result)


@pytest.mark.parametrize("cpu", ["avx2", "neon"], indirect=True)
@pytest.mark.parametrize("depth", [1024, 2048])
def test_products_of_bytes_are_exact_beyond_the_precision_of_floats(cpu, depth):
    a, b = np.random.default_rng(0).integers(-128, -120, (2, 16, depth), np.int8)
    out = np.zeros((16, 16), np.int32)
    bytes_multiplied[(1,)](a, b.T.copy(), out, depth)
    np.testing.assert_array_equal(out, a.astype(int) @ b.T)
