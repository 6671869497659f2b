"""Kernels built on `dot` and on two-dimensional tiles, on every target."""

import ml_dtypes
import numpy as np
import pytest
from samples import assert_close, normal, whole

import tilewright
import tilewright.language as tl


def strides(*arrays):
    return [stride // array.itemsize for array in arrays for stride in array.strides]


@tilewright.jit
def product(a, b, c, M, N, K, a_m, a_k, b_k, b_n, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    m = TM * tl.program_id(0) + tl.arange(0, TM)[:, None]
    n = TN * tl.program_id(1) + tl.arange(0, TN)[None, :]
    k = tl.arange(0, TK)
    a += m % M * a_m + k[None, :] * a_k
    b += k[:, None] * b_k + n % N * b_n
    total = tl.zeros((TM, TN), c.dtype.element_ty)
    for step in range(tl.cdiv(K, TK)):
        inside = k < K - step * TK
        total = tl.dot(tl.load(a, inside[None, :], 0.0), tl.load(b, inside[:, None], 0.0), total, out_dtype=total.dtype)
        a += TK * a_k
        b += TK * b_k
    tl.store(c + m * N + n, total, (m < M) & (n < N))


@pytest.mark.parametrize(
    ("dtype", "result", "sizes", "tile", "orders"),
    [
        (np.float16, np.float32, (80, 64, 112), (64, 64, 32), "CC"),
        (ml_dtypes.bfloat16, np.float32, (33, 47, 50), (32, 32, 32), "CF"),
        (np.float32, np.float32, (1, 40, 37), (16, 32, 16), "FC"),
        (np.float32, np.float32, (25, 23, 21), (12, 20, 10), "CC"),
        (np.int8, np.int32, (32, 48, 96), (32, 32, 32), "CF"),
        (ml_dtypes.float8_e4m3fn, np.float32, (32, 32, 64), (32, 32, 32), "CF"),
        (np.float64, np.float64, (17, 16, 20), (16, 16, 16), "FF"),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_matmul(launch, dtype, result, sizes, tile, orders):
    m, n, k = sizes
    a, b = whole(m, k, dtype=dtype).copy(orders[0]), whole(k, n, dtype=dtype, seed=1).copy(orders[1])
    c = np.empty((m, n), result)
    launch(product, (-(-m // tile[0]), -(-n // tile[1])), a, b, c, m, n, k, *strides(a, b), *tile)
    np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float))


@tilewright.jit
def product_by_descriptors(a, b, c, M, N, K, T: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [M, K], [K, 1], [T, T])
    right = tl.make_tensor_descriptor(b, [N, K], [K, 1], [T, T])
    result = tl.make_block_ptr(c, (M, N), (N, 1), (0, 0), (T, T), (1, 0))
    across = tl.cdiv(N, T)
    for tile in range(tl.program_id(0), tl.cdiv(M, T) * across, tl.num_programs(0)):
        m, n = tile // across * T, tile % across * T
        total = tl.zeros((T, T), tl.float32)
        for k in range(0, K, T):
            total += tl.dot(left.load([m, k]), right.load([n, k]).T)
        tl.store(tl.advance(result, (m, n)), total.to(tl.float16), boundary_check=(0, 1))


def test_a_persistent_matmul_with_descriptors(launch):
    a, b, c = whole(40, 72, dtype=np.float16), whole(56, 72, dtype=np.float16), np.empty((40, 56), np.float16)
    launch(product_by_descriptors, (3,), a, b, c, 40, 56, 72, 32)
    np.testing.assert_array_equal(c, a.astype(float) @ b.T.astype(float))


@tilewright.jit
def scale_each_column(columns, factors):
    batch = tl.arange(0, 8)[:, None, None]
    tile = columns + 4 * batch + tl.arange(0, 4)[None, :, None]
    tl.store(tile, tl.dot(tl.load(tile), tl.load(factors + batch)))


def test_a_batch_of_matrices_of_one_element(launch):
    columns, factors = whole(8, 4), np.arange(8, dtype=np.float32)
    expected = columns * factors[:, None]
    launch(scale_each_column, (1,), columns, factors)
    np.testing.assert_array_equal(columns, expected)


@tilewright.jit
def routed_split_product(x, rows, packed, out, K, T: tl.constexpr):
    """Gathered rows times 4-bit weights, with K shared out among the programs."""
    i = tl.arange(0, T)
    k = T * tl.program_id(0) + i
    left = tl.load(x + tl.load(rows + i)[:, None] * K + k[None, :])
    nibbles = tl.load(packed + k[:, None] // 2 * T + i[None, :]) >> (k[:, None] % 2 * 4) & 15
    tl.atomic_add(out + i[:, None] * T + i[None, :], tl.dot(left, (nibbles - 8).to(left.dtype)))


def test_split_k_over_gathered_rows_and_packed_weights(launch):
    rng = np.random.default_rng(0)
    x, rows, weights = whole(9, 48, dtype=np.float16), rng.integers(0, 9, 16), rng.integers(0, 16, (48, 16), np.uint8)
    out = np.zeros((16, 16), np.float32)
    launch(routed_split_product, (3,), x, rows, weights[::2] | weights[1::2] << 4, out, 48, 16)
    np.testing.assert_array_equal(out, x[rows].astype(float) @ (weights - 8.0))


@tilewright.jit
def attention(q, k, v, out, length, scale, DIM: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr):
    d = tl.program_id(1) * length * DIM + tl.arange(0, DIM)
    i = QUERIES * tl.program_id(0) + tl.arange(0, QUERIES)[:, None]
    queries = tl.load(q + i * DIM + d, i < length, 0.0)
    top, total = tl.full((QUERIES, 1), -1e30, tl.float32), tl.zeros((QUERIES, 1), tl.float32)
    mixed = tl.zeros((QUERIES, DIM), tl.float32)
    for first in range(0, min(length, QUERIES * (tl.program_id(0) + 1)), KEYS):
        j = first + tl.arange(0, KEYS)
        keys = tl.load(k + d[:, None] + j * DIM, j < length, 0.0)
        scores = tl.where(j <= i, tl.dot(queries, keys, input_precision="ieee") * scale, -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 1, keep_dims=True))
        weights, fade = tl.exp(scores - higher), tl.exp(top - higher)
        values = tl.load(v + j[:, None] * DIM + d, j[:, None] < length, 0.0)
        mixed = mixed * fade + tl.dot(weights.to(values.dtype), values, input_precision="ieee")
        top, total = higher, total * fade + tl.sum(weights, 1, keep_dims=True)
    tl.store(out + i * DIM + d, mixed / total, i < length)


@pytest.mark.parametrize(("dtype", "length", "tile"), [(np.float16, 100, (32, 64, 32)), (np.float32, 37, (16, 16, 16))])
def test_causal_attention(launch, dtype, length, tile):
    q, k, v = normal(3, 2, length, tile[0], dtype=dtype)
    out = np.empty_like(q)
    launch(attention, (-(-length // tile[1]), 2), q, k, v, out, length, 0.25, *tile)
    weights = np.tril(np.exp(q.astype(float) @ k.swapaxes(1, 2).astype(float) * 0.25))
    assert_close(out, weights / weights.sum(2, keepdims=True) @ v.astype(float))


@tilewright.jit
def transpose(x, out, height, width, T: tl.constexpr):
    i, j = T * tl.program_id(0) + tl.arange(0, T), T * tl.program_id(1) + tl.arange(0, T)
    tile = tl.load(x + i[:, None] * width + j, (i < height)[:, None] & (j < width))
    tl.store(out + j[:, None] * height + i, tile.T, (j < width)[:, None] & (i < height))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_transpose(launch, dtype):
    x, out = np.arange(45 * 64).reshape(45, 64).astype(dtype), np.empty((64, 45), dtype)
    launch(transpose, (2, 2), x, out, 45, 64, 32)
    np.testing.assert_array_equal(out, x.T)


@tilewright.jit
def convolve(image, taps, out, height, width, SPAN: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, SPAN)
    total = tl.zeros((SPAN,), tl.float32)
    for dy in range(3):
        for dx in tl.static_range(3):
            y, x = row + dy - 1, column + dx - 1
            inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
            total += tl.load(image + y * width + x, inside, 0.0) * tl.load(taps + dy * 3 + dx)
    tl.store(out + row * width + column, total, column < width)


def test_a_stencil_with_a_halo(launch):
    image, taps, out = whole(4, 29), whole(3, 3), np.empty((4, 29), np.float32)
    launch(convolve, (4,), image, taps, out, 4, 29, 32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1), (3, 3))
    np.testing.assert_array_equal(out, (windows * taps).sum((2, 3)))
