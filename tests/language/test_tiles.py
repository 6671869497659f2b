"""Shapes, reductions, sorting and products, at sizes that are not powers of two."""

import ml_dtypes
import numpy as np
import pytest
from evaluating import assert_all_equal, evaluate, interpret

import tilewright
import tilewright.language as tl


def numbers(*shape, type="i4", spread=50):
    return np.random.default_rng(0).integers(-spread, spread, shape).astype(type)


def test_indexing_is_numpys(launch):
    def pieces(x):
        return x[:, :4], x[3], x[-1, 2], x[1::2, ::-1], x[None, ..., 5:1:-3], x[:, None, 0], x[2:3], x.T

    assert_all_equal(evaluate(launch, pieces, x := numbers(5, 6)), pieces(x))


def test_rearranging(launch):
    def rearranged(x, y):
        pairs = tl.join(x, y)
        moved = pairs.permute(2, 0, 1).reshape(-1, 3), tl.interleave(x, y), tl.cat(x, y[:1]), tl.flip(x, 0)
        return pairs, *tl.split(pairs), *moved, tl.gather(x, y[:, :2] & 3, 1), tl.join(x[0, 0], 7)

    x, y = numbers(2, 3, 6)
    pairs = np.stack([x, y], -1)
    moved = pairs.transpose(2, 0, 1).reshape(-1, 3), pairs.reshape(3, 12), np.vstack([x, y[:1]]), x[::-1]
    expected = pairs, x, y, *moved, np.take_along_axis(x, y[:, :2] & 3, 1), [x[0, 0], 7]
    assert_all_equal(evaluate(launch, rearranged, x, y), expected)


def test_reductions(launch):
    def reduced(x):
        whole = x.sum(), x.argmax(None), tl.xor_sum(x, keep_dims=True), tl.histogram(x, 3, x != 1)
        return *whole, *tl.min(x, 1, return_indices=True), x.max(0, keep_dims=True), x.cumsum(1, reverse=True)

    x = numbers(5, 7, spread=4)
    whole = x.sum(), x.argmax(), [[np.bitwise_xor.reduce(x, None)]], [(x == 0).sum(), 0, (x == 2).sum()]
    expected = *whole, x.min(1), x.argmin(1), x.max(0, keepdims=True), x[:, ::-1].cumsum(1)[:, ::-1]
    assert_all_equal(evaluate(launch, reduced, x), expected)


def test_argmax_ignores_nan():
    x = np.float32([[np.nan, 1, 5, 5], [np.nan] * 4, [-np.inf] * 4])
    assert evaluate(interpret, lambda x: x.argmax(1), x).tolist() == [2, 0, 0]


def test_a_sum_of_halves_is_rounded_once():
    assert evaluate(interpret, tl.sum, np.float16([2048] + [1] * 64)) == 2112


@tilewright.jit
def _linear_recurrence(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


@tilewright.jit
def _larger_magnitude(a, b):
    tl.static_assert((a + tl.zeros((1,), tl.int1)).dtype.is_int())  # as PyTorch's helpers ask for a type
    if tl.abs(a) > tl.abs(b):
        return a
    return b


def test_combining_functions(launch):
    def combined(a, b):
        return tl.associative_scan((a, b), 0, _linear_recurrence)[1], tl.reduce(b, 0, _larger_magnitude)

    results = evaluate(launch, combined, np.int32([2, 3, 1, 2, 0]), np.int32([1, 2, -9, 4, 5]))
    assert_all_equal(results, [[1, 5, -4, -4, 5], -9])


@pytest.mark.parametrize("size", [1, 2, 3, 7, 12, 16, 24, 33, 40])
def test_sorting_at_any_size(size):
    x, counts = numbers(20, size), range(1, min(size, 9) + 1)

    def ordered(x):
        return x.sort(), x.T.sort(0, descending=True), x.topk(1, descending=False), *(x.topk(k) for k in counts)

    falling = np.sort(x)[:, ::-1]
    expected = np.sort(x), falling.T, falling[:, -1:], *(falling[:, :k] for k in counts)
    assert_all_equal(evaluate(interpret, ordered, x), expected)


def test_sorting_keeps_every_float(launch):
    x = np.float16([3, -np.nan, -np.inf, 0.0, -0.0, -2, np.inf, np.nan, 1, -1, 1])
    ordered, best = evaluate(launch, lambda x: (x.sort(), x[2:10].topk(2)), x)
    assert_all_equal([ordered, best], [np.sort(x), [np.nan, np.inf]])
    assert np.signbit(ordered[3:5]).tolist() == [True, False]


def test_dot_at_any_size_and_rank(launch):
    a, b = numbers(2, 2, 3, 5, type="f2", spread=5), numbers(2, 2, 5, 7, type="f2", spread=5)
    results = evaluate(launch, lambda a, b: (tl.dot(a, b), a[0, 1, :1] @ b[1, 0]), a, b)
    assert_all_equal(results, [a @ b, a[0, 1, :1] @ b[1, 0]])


def test_dot_scaled(launch):
    rng = np.random.default_rng(1)
    packed, b = rng.integers(0, 256, (16, 32), "u1"), numbers(64, 16, type=ml_dtypes.float8_e4m3fn, spread=8)
    a_scale, b_scale = rng.integers(126, 130, (2, 16, 2), "u1")
    values = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
    a = values[np.stack([packed & 15, packed >> 4], -1).reshape(16, 64)]
    a_factor, b_factor = (np.repeat(2.0 ** (scale - 127.0), 32, 1) for scale in (a_scale, b_scale))
    product = evaluate(
        launch, lambda a, s, b, t: tl.dot_scaled(a, s, "e2m1", b, t, "e4m3"), packed, a_scale, b, b_scale
    )
    np.testing.assert_array_equal(product, (a * a_factor) @ (b.astype("f4") * b_factor.T))


@tilewright.jit
def _collatz_steps(n, limit):
    steps = 0
    while n > 1:
        if steps == limit:
            return -1
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@tilewright.jit
def _swap_pair(first, second):
    return second, first


def test_map_elementwise(launch):
    def mapped(x):
        return tl.map_elementwise(_collatz_steps, x, 18), tl.map_elementwise(_swap_pair, x, pack=2)

    results = evaluate(launch, mapped, np.int32([1, 2, 3, 6, 7, 9]))
    assert_all_equal(results, [[0, 1, 7, 8, 16, -1], [2, 1, 6, 3, 9, 7]])


@tilewright.jit
def _follow_links(links, start):
    place = links + start
    while tl.load(place) >= 0:
        place = links + tl.load(place)
    return tl.load(place)


@tilewright.jit
def _find_roots(links, out):
    tl.store(out + tl.arange(0, 5), tl.map_elementwise(_follow_links, links, tl.arange(0, 5)))


def test_a_mapped_function_loads_only_where_it_runs(launch):
    out = np.zeros(5, "i4")
    launch(_find_roots, (1,), np.int32([2, -(10**9), 4, 1, -7]), out)
    assert out.tolist() == [-7, -(10**9), -7, -(10**9), -7]


def test_swizzle2d():
    i, j = np.indices((5, 2), "i4")
    rows, columns = evaluate(interpret, lambda i, j: tl.swizzle2d(i, j, 5, 2, 3), i, j)
    assert (rows * 2 + columns).ravel().tolist() == [0, 2, 4, 1, 3, 5, 6, 8, 7, 9]
