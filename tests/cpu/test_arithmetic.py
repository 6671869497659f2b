"""Where the CPU computes in a way of its own: reductions of each shape, division, and multiply-add in software."""

import numpy as np
import pytest
from samples import whole

import tilewright
import tilewright.language as tl


@tilewright.jit
def reduced(x, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    i, j = tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    tile = tl.load(x + i[:, None] * COLUMNS + j[None, :])
    peaks = tl.max(tile, 1)
    kept = tl.exp2(tl.where(tile == peaks[:, None], 1.0, 0.0))
    tl.store(out + i, peaks + tl.sum(kept, 1))
    tl.store(out + ROWS + j, tl.sum(kept * peaks[:, None], 0) + tl.min(tile, 0))


@pytest.mark.parametrize("shape", [(16, 32), (19, 12)])
def test_reductions_along_and_across_rows_pass_over_nan(cpu, shape):
    x, out = whole(*shape) * 4 + whole(*shape, seed=1), np.zeros(sum(shape), np.float32)
    x[::3, ::5] = np.nan
    peaks = np.nanmax(x, 1)
    kept = 1 + (x == peaks[:, None])
    reduced[(1,)](x, out, *shape)
    np.testing.assert_array_equal(out, [*peaks + kept.sum(1), *peaks @ kept + np.nanmin(x, 0)])


@tilewright.jit
def summed(x, out, n):
    i = tl.arange(0, 1 << 17)
    tl.store(out, tl.sum(tl.load(x + i, i < n, 0.5)))


def test_small_terms_of_a_long_sum_do_not_vanish(cpu):
    x, out = np.full(100_003, 2.0**-6, np.float32), np.zeros(1, np.float32)
    x[0] = 1 << 24
    summed[(1,)](x, out, len(x))
    np.testing.assert_allclose(out, x.sum(dtype=float) + 0.5 * ((1 << 17) - len(x)), rtol=2e-7)


@tilewright.jit
def divided(x, divisors, quotients, remainders):
    at, divisor = tl.program_id(0) * 64 + tl.arange(0, 64), tl.load(divisors + tl.program_id(0))
    tl.store(quotients + at, tl.load(x + at) // divisor)
    tl.store(remainders + at, tl.load(x + at) % divisor)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int8])
def test_division_by_one_scalar_is_exact_beside_every_multiple(cpu, dtype):
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    anything = random.integers(limits.min, limits.max, (200, 64), endpoint=True)
    anything[:, :6] = [limits.min] * 3 + [limits.max] * 3
    divisors = (anything[:, -1] >> random.integers(0, limits.bits, 200) | 1)[:, None]
    divisors[:6, 0] = np.array([1, -1, 3, 49, limits.max, limits.min or 2]).astype(dtype)
    x = (anything // divisors * divisors + np.arange(64) % 3 - 1).clip(limits.min, limits.max)
    quotients, remainders = np.zeros((2, *x.shape), dtype)
    divided[(200,)](x.astype(dtype), divisors.astype(dtype), quotients, remainders)
    np.testing.assert_array_equal(remainders, np.fmod(x, divisors))
    np.testing.assert_array_equal(quotients, ((x - np.fmod(x, divisors)) // divisors).astype(dtype))


@tilewright.jit
def fused(x, out):
    i = tl.arange(0, 4)
    tl.store(out + i, tl.fma(tl.load(x + i), tl.load(x + 4 + i), tl.load(x + 8 + i)))


def test_a_fused_multiply_add_rounds_once(cpu):
    near = 1 + 2.0**-12  # its square lies half way between two floats
    x = np.array([[near, near, 2.0**127, np.inf], [near, near, 2, 1], [2.0**-80, -(2.0**-80), -(2.0**127), 1]], "f4")
    out = np.zeros(4, np.float32)
    fused[(1,)](x, out)
    assert out.tolist() == [1 + 2.0**-11 + 2.0**-23, 1 + 2.0**-11, 2.0**127, np.inf]


@tilewright.jit
def unrolled(x, n):
    i = tl.arange(0, 40)
    for step in tl.static_range(70):
        tl.store(x + step + 1 + i, tl.load(x + step + i, i < n) + 1, i < n)


def test_a_kernel_of_very_many_loops():
    x, expected = np.zeros((2, 110), np.int32)
    for step in range(70):
        expected[step + 1 :][:37] = expected[step:][:37] + 1
    unrolled[(1,)](x, 37)
    np.testing.assert_array_equal(x, expected)
