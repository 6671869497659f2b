"""Every tile operation gives the interpreter's answer, in the layouts that are chosen and in random ones."""

import numpy as np
import pytest
from gpu.lowering import check, check_kernel, small_numbers

import tilewright as tw
import tilewright.language as tl
from tilewright.ir.parser import parse_module

SEEDS = (None, 1, 2)


def each_seed(test):
    return pytest.mark.parametrize("seed", SEEDS)(test)


@tw.jit
def places(R: tl.constexpr, C: tl.constexpr):
    return tl.arange(0, R)[:, None] * C + tl.arange(0, C)[None, :]


@tw.jit
def through_views(x, out, R: tl.constexpr, C: tl.constexpr):
    tile = tl.load(x + places(R, C))
    tl.store(out + places(C, R), tl.where(tl.trans(tile > 0), tl.trans(tile), tl.reshape(tile, (C, R))))


@pytest.mark.parametrize("seed", range(16))
def test_conversions(seed):
    dtype = (np.int8, np.float16, np.float32, np.int64)[seed % 4]
    rows, columns, warps = ((4, 8, 1), (16, 16, 1), (32, 16, 2), (2, 4, 4))[seed // 4]
    x = np.random.default_rng(seed).permutation(rows * columns).astype(dtype) - dtype(5)
    check_kernel(through_views, x, x * 0, R=rows, C=columns, seed=seed, num_warps=warps, arch=(80, 90)[seed % 3 == 0])


@tw.jit
def affine(a, x, b, y):
    """Associative, and not commutative."""
    return a * b, x * b + y


@tw.jit
def least_first(value, place, other, other_place):
    is_less = (value < other) | ((value == other) & (place < other_place))
    return tl.where(is_less, value, other), tl.where(is_less, place, other_place)


@tw.jit
def reductions(x, out, R: tl.constexpr, C: tl.constexpr):
    tile = tl.load(x + places(R, C))
    tl.store(out + tl.arange(0, C), tl.sum(tile, 0))
    tl.store(out + C + tl.arange(0, R), tl.max(-tl.abs(tile) - 1, 1))
    tl.store(out + C + R + tl.arange(0, R), tl.reduce((tl.abs(tile) + 1, places(R, C)), 1, least_first)[1])
    tl.store(out + C + 2 * R, tl.sum(tile))


@each_seed
@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "warps"), [(16, 32, "i4", 4), (5, 12, "f4", 2), (2, 512, "f8", 16)]
)
def test_reductions(rows, columns, dtype, warps, seed):
    x = small_numbers(rows * columns, dtype)
    check_kernel(reductions, x, np.zeros(columns + 2 * rows + 1, dtype), R=rows, C=columns, seed=seed, num_warps=warps)


@tw.jit
def scans(x, out, R: tl.constexpr, C: tl.constexpr, AXIS: tl.constexpr, REVERSE: tl.constexpr):
    tile = tl.load(x + places(R, C))
    tl.store(out + places(R, C), tl.associative_scan((tile | 1, tile), AXIS, affine, reverse=REVERSE)[1])


@each_seed
@pytest.mark.parametrize(
    ("rows", "columns", "axis", "reverse"),
    [(1, 1024, 1, False), (2, 256, 1, True), (24, 8, 0, True), (7, 40, 1, False)],
)
def test_scans_keep_their_order(rows, columns, axis, reverse, seed):
    x = small_numbers(rows * columns, "i4")
    check_kernel(scans, x, x * 0, R=rows, C=columns, AXIS=axis, REVERSE=reverse, seed=seed)


@tw.jit
def rearranged(x, out, N: tl.constexpr):
    left, right = tl.split(tl.load(x + places(N, 2)))
    tl.store(out + places(N, 2), tl.join(tl.flip(right, 0), tl.gather(left, right.to(tl.int32) * 9, 0)))
    tl.store(out + 2 * N + tl.arange(0, 4), tl.histogram(left.to(tl.int32), 4))


@each_seed
@pytest.mark.parametrize(("count", "dtype"), [(256, "f2"), (24, "i8")])
def test_splits_joins_flips_gathers_and_histograms(count, dtype, seed):
    check_kernel(rearranged, small_numbers(2 * count, dtype), np.zeros(2 * count + 4, dtype), N=count, seed=seed)


@tw.jit
def sorted_rows(x, R: tl.constexpr, C: tl.constexpr):
    tl.store(x + places(R, C), tl.sort(tl.load(x + places(R, C))))


def test_a_sort_within_warps_needs_no_shared_memory():
    x = np.random.default_rng(0).permutation(128).astype("f4")
    assert check_kernel(sorted_rows, x, R=8, C=16).shared_bytes == 0
    check_kernel(sorted_rows, x, R=8, C=16, seed=3)


@tw.jit
def updates(counts, out, N: tl.constexpr):
    i = tl.arange(0, N)
    old = tl.atomic_add(counts + i, (i % 5).to(counts.dtype.element_ty), mask=i != 1)
    ticket = tl.atomic_add(counts + N, 1)
    tl.store(out + places(N, 4), old[:, None] + ticket)


@each_seed
@pytest.mark.parametrize(("count", "dtype"), [(3, "i4"), (256, "f2")])
def test_an_atomic_updates_each_element_once_and_tells_every_holder(count, dtype, seed):
    check_kernel(updates, small_numbers(count + 1, dtype), np.zeros(4 * count, dtype), N=count, seed=seed)


@tw.jit
def carried(x, rows, out, n, R: tl.constexpr, C: tl.constexpr):
    pointers = x + tl.load(rows + tl.arange(0, R))[:, None] * C + tl.arange(0, C)[None, :]
    a, b = tl.load(pointers), tl.zeros((R, C), tl.int32)
    for i in range(n):
        if i % 2:
            pointers = x + tl.trans(a & 7)
        a, b = b + tl.load(pointers), a - tl.max(b, 1)[:, None]
    tl.store(out + places(R, C), a + b)


@pytest.mark.parametrize(("seed", "recompute"), [(None, False), (None, True), (1, False), (2, True)])
def test_tiles_of_numbers_and_of_pointers_go_round_loops(seed, recompute):
    x, rows = small_numbers(256, "i4"), np.arange(16, dtype="i4")[::-1].copy()
    check_kernel(carried, x, rows, x * 0, 5, R=16, C=16, seed=seed, recompute=recompute, num_warps=2)


IRREGULAR = """
func @f(%x: ptr<i32>, %out: ptr<i32>) {{
  %i = arange : i32[36]
  %xs = splat %x : ptr<i32>[36]
  %p = addptr %xs, %i : ptr<i32>[36]
  %flat = load %p, i1[36] 1, i32[36] 0 : i32[36]
  %t = reshape %flat : i32[6, 6]
  {body}
  %line = reshape %r : i32[{size}]
  %j = arange : i32[{size}]
  %outs = splat %out : ptr<i32>[{size}]
  %q = addptr %outs, %j : ptr<i32>[{size}]
  store %q, %line, i1[{size}] 1
  return
}}
"""


@pytest.mark.parametrize("seed", SEEDS[:2])
@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("%r = permute %t {order = (1, 0)} : i32[6, 6]", 36),
        ("%r = slice %t {starts = (5, 1), steps = (-2, 1)} : i32[3, 4]", 12),
        ("%r = slice %t {starts = (4, 0), steps = (1, 2)} : i32[2, 3]", 6),
        ("%r = concat %t, %t {axis = 1} : i32[6, 12]", 72),
        ("%u = slice %t {starts = (0, 0), steps = (1, 1)} : i32[4, 6]\n%r = concat %u, %t {axis = 0} : i32[10, 6]", 60),
    ],
)
def test_views_that_fall_on_no_power_of_two(body, size, seed):
    module = parse_module(IRREGULAR.format(body=body, size=size))
    check(module, [np.arange(1, 37, dtype="i4"), np.zeros(size, "i4")], seed=seed)
