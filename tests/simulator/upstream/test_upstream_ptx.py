"""The simulator gets right answers from upstream Triton's PTX, finds no fault in it, and finds planted ones."""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo, float8_e4m3fn, float8_e5m2
from numpy.testing import assert_allclose, assert_array_equal
from simulator.launching import aligned, without_each, zeros

from tilewright.simulator import DeadlockError, MissingFenceError, RaceError, TrapError, UnfinishedCopyError

pytestmark = pytest.mark.upstream
on_both = pytest.mark.parametrize("arch", [80, 90])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def small_integers(rng, shape, dtype):
    """Their products and sums are exact in every format."""
    return aligned(rng.integers(-3, 4, shape), dtype)


@on_both
@pytest.mark.parametrize(("width", "warps"), [(781, 4), (4096, 8), (20, 1)])
def test_softmax(upstream, rng, arch, width, warps):
    x, result = aligned(rng.normal(size=(3, width)), np.float16), zeros((3, width), np.float32)
    block = 1 << (width - 1).bit_length()
    upstream(arch, "row_softmax", warps, source=x, result=result, width=width, BLOCK=block).run(3)
    weights = np.exp(x.astype(float))
    assert_allclose(result, weights / weights.sum(1, keepdims=True), rtol=1e-5)


@on_both
@pytest.mark.parametrize(
    ("shape", "axis", "reverse", "dtype"),
    [((1, 4096), 1, False, np.float32), ((32, 64), 0, True, np.int64), ((8, 256), 1, True, np.float64)],
)
def test_cumsum(upstream, rng, arch, shape, axis, reverse, dtype):
    x, result = small_integers(rng, shape, dtype), zeros(shape, dtype)
    upstream(arch, "scan", source=x, result=result, ROWS=shape[0], COLUMNS=shape[1], AXIS=axis, REVERSE=reverse).run()
    assert_array_equal(result, np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis))


@on_both
@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
def test_transpose(upstream, rng, arch, dtype):
    x, result = aligned(rng.integers(-128, 128, (80, 112)), dtype), zeros((112, 80), dtype)
    report = upstream(arch, "transpose", source=x, result=result, height=80, width=112, SIDE=64).run(2, 2)
    assert_array_equal(result, x.T)
    assert report.bank_conflicts == 0


def build_gemm(upstream, rng, arch, dtype, total, tile, orders="CC", depth=208, **options):
    """The kernel, its grid, its output and what that should be."""
    a, b = small_integers(rng, (80, depth), dtype), small_integers(rng, (depth, 96), dtype)
    a, b = (x if order == "C" else aligned(x.T).T for x, order in zip((a, b), orders, strict=True))
    names = ("a_down", "a_across", "b_down", "b_across")
    strides = {name: stride // a.itemsize for name, stride in zip(names, a.strides + b.strides, strict=True)}
    c, sizes = aligned(np.ones((80, 96), total)), dict(zip(("BM", "BN", "BK"), tile, strict=True))
    built = upstream(arch, "gemm", a=a, b=b, c=c, rows=80, columns=96, depth=depth, **strides, **sizes, **options)
    return built, (-(-80 // tile[0]), -(-96 // tile[1])), c, a.astype(float) @ b.astype(float)


@on_both
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("tile", [(64, 64, 64), (128, 32, 32), (64, 16, 16)])
def test_matmul_in_every_order_and_swizzle(upstream, rng, arch, orders, tile):
    built, grid, c, expected = build_gemm(upstream, rng, arch, np.float16, np.float32, tile, orders)
    built.run(*grid)
    assert ("wgmma" if arch == 90 else "mma.sync") in built.ptx
    assert_array_equal(c, expected)


@pytest.mark.parametrize(
    ("arch", "dtype", "total"),
    [
        *((arch, dtype, np.float32) for arch in (80, 90) for dtype in (bfloat16, np.float32)),
        *((arch, dtype, np.float32) for arch in (89, 90) for dtype in (float8_e4m3fn, float8_e5m2)),
        *((arch, *types) for arch in (80, 90) for types in ((np.int8, np.int32), (np.float16,) * 2, (np.float64,) * 2)),
    ],
)
def test_matmul_of_every_type(upstream, rng, arch, dtype, total):
    built, grid, c, expected = build_gemm(upstream, rng, arch, dtype, total, (64, 64, 32), "CF")
    built.run(*grid)
    assert "mma" in built.ptx
    assert_array_equal(c, expected)


@on_both
@pytest.mark.parametrize("depth", [16, 208])
def test_large_tiles_have_no_bank_conflicts(upstream, rng, arch, depth):
    built, grid, c, expected = build_gemm(
        upstream, rng, arch, np.float16, np.float32, (128, 128, 64), depth=depth, num_warps=8
    )
    assert built.run(*grid).bank_conflicts == 0
    assert_array_equal(c, expected)


@on_both
@pytest.mark.parametrize(("features", "rows", "warps"), [(64, 64, 4), (128, 128, 8), (32, 64, 4)])
def test_attention(upstream, rng, arch, features, rows, warps):
    q, k, v, result = (aligned(rng.normal(size=(256, features)), np.float16) for _ in range(4))
    sizes = {"length": 256, "D": features, "BM": rows, "BN": 64}
    upstream(arch, "attention", warps, q=q, k=k, v=v, result=result, **sizes).run(256 // rows)
    weights = np.exp(q.astype(float) @ k.astype(float).T / math.sqrt(features)) * np.tri(256)
    assert_allclose(result, weights / weights.sum(1, keepdims=True) @ v.astype(float), atol=2e-3)


def descriptor_operands(rng, dtype):
    a, b = small_integers(rng, (136, 296), dtype), small_integers(rng, (72, 296), dtype)
    return a, b, zeros((136, 72), np.float32), a.astype(float) @ b.astype(float).T


@on_both
@pytest.mark.parametrize(("dtype", "depth"), [(np.float16, 64), (bfloat16, 32), (np.float16, 16), (np.float32, 64)])
def test_descriptors_made_in_the_kernel(upstream, rng, arch, dtype, depth):
    a, b, c, expected = descriptor_operands(rng, dtype)
    sizes = {"rows": 136, "columns": 72, "depth": 296, "BM": 64, "BN": 64, "BK": depth}
    built = upstream(arch, "gemm_making_descriptors", a=a, b=b, c=c, **sizes, SPECIALIZE=False)
    built.run(3, 2)
    assert ("tensormap.replace" in built.ptx) == (arch == 90)
    assert_array_equal(c, expected)


def test_warp_roles(upstream, rng):
    a, b, c, expected = descriptor_operands(rng, np.float16)
    sizes = {"rows": 136, "columns": 72, "depth": 296, "BM": 128, "BN": 64, "BK": 64}
    built = upstream(90, "gemm_making_descriptors", a=a, b=b, c=c, **sizes, SPECIALIZE=True)
    built.run(2, 2)
    assert "setmaxnreg" in built.ptx
    assert_array_equal(c, expected)


def build_on_host_descriptors(upstream, rng):
    a, b, c, expected = descriptor_operands(rng, np.float16)
    boxes = {"a": (a, (128, 64)), "b": (b, (64, 64)), "c": (c, (128, 64))}
    return upstream(90, "gemm_of_descriptors", **boxes, depth=296, SPECIALIZE=False), c, expected


def test_descriptors_made_on_the_host(upstream, rng):
    built, c, expected = build_on_host_descriptors(upstream, rng)
    built.run(2, 2)
    assert "cp.async.bulk.tensor" in built.ptx
    assert_array_equal(c, expected)


@pytest.mark.parametrize(("dtype", "width"), [(np.float32, 4), (np.float16, 32), (np.int32, 64)])
def test_reduction_by_the_copy_engine(upstream, rng, dtype, width):
    x, result = small_integers(rng, (3, 20, 40), dtype), zeros((20, 40), dtype)
    built = upstream(90, "fold_boxes", source=x, result=result, planes=3, height=20, width=40, WIDTH=width)
    built.run(3, 2, -(-40 // width))
    assert_array_equal(result, np.vstack([np.zeros(40), x.sum(0)[:-1]]))


@pytest.mark.parametrize(
    ("arch", "source", "to"),
    [
        *((arch, np.float32, to) for arch in (80, 90) for to in (np.float16, bfloat16, np.int32, np.int64)),
        *((arch, source, np.float32) for arch in (80, 90) for source in (bfloat16, np.int64, np.float64, float8_e5m2)),
        *((90, *pair) for pair in ((np.float32, float8_e4m3fn), (np.float16, float8_e5m2), (float8_e4m3fn, bfloat16))),
    ],
)
def test_conversions(upstream, rng, arch, source, to):
    x, result = aligned(rng.normal(size=1024) * 2.0 ** rng.integers(-12, 7, 1024), source), zeros(1024, to)
    upstream(arch, "convert", source=x, result=result, SIZE=1024, ROUNDING=None).run()
    assert_array_equal(result, x.astype(float).astype(to))


@on_both
@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_integer_arithmetic(upstream, rng, arch, dtype):
    limits = np.iinfo(dtype)
    a, b = (aligned(rng.integers(limits.min + 1, limits.max, 1024, dtype)) for _ in range(2))
    b[...] = b >> rng.integers(0, limits.bits, 1024).astype(dtype) | 1
    result, shift = zeros((12, 1024), dtype), b & (limits.bits - 1)
    upstream(arch, "arithmetic", first=a, second=b, result=result, SIZE=1024).run()
    common = [a + b, a - b, a * b, np.minimum(a, b), np.maximum(a, b), abs(a), a < b]
    assert_array_equal(result, [*common, (a - np.fmod(a, b)) // b, np.fmod(a, b), a << shift, a >> shift, a ^ ~b])


@on_both
@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
def test_float_arithmetic(upstream, rng, arch, dtype):
    first, second = (aligned(rng.integers(1, 200, 1024) / rng.choice([-16, 16], 1024), dtype) for _ in range(2))
    result, a, b = zeros((9, 1024), dtype), first.astype(float), second.astype(float)
    upstream(arch, "arithmetic", first=first, second=second, result=result, SIZE=1024).run()
    expected = [a + b, a - b, a * b, np.minimum(a, b), np.maximum(a, b), abs(a), a < b, a / b, a * b + a]
    assert_array_equal(result, np.array(expected).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_libdevice(upstream, rng, dtype):
    """Its functions branch, call, use local memory and tables, and take floats apart."""
    source, result = aligned(10 ** rng.uniform(-3, 12, 128), dtype), zeros((15, 128), dtype)
    upstream(80, "library", source=source, result=result, SIZE=128).run()
    x = source.astype(float)
    expected = [
        *(np.sin(x), np.tan(x), np.exp(-x), np.log(x), np.tanh(x), [math.erf(each) for each in x], np.arctan(x)),
        *(np.cbrt(x), x ** (1 / (source + 1)), x % 3, [math.lgamma(each) for each in source + 3]),
        *(np.sqrt(x), x**-0.5, np.floor(x), np.log1p(x)),
    ]
    assert_allclose(result, expected, rtol=8 * finfo(dtype).eps, atol=finfo(dtype).tiny)


@on_both
def test_sort_argmax_histogram_and_gather(upstream, rng, arch):
    x = aligned(rng.integers(0, 64, (8, 64)), np.int32)
    ordered, largest, counts, picked = (zeros(shape, np.int32) for shape in (x.shape, 8, 64, x.shape))
    results = {"ordered": ordered, "largest": largest, "counts": counts, "picked": picked}
    upstream(arch, "rankings", source=x, **results, ROWS=8, COLUMNS=64).run()
    assert_array_equal(ordered, np.sort(x))
    assert_array_equal(largest, x.argmax(1))
    assert_array_equal(counts, np.bincount(x.ravel(), minlength=64))
    assert_array_equal(picked, np.take_along_axis(x, x, 1))


def test_philox_gives_its_published_block(upstream):
    result = zeros(4)
    upstream(80, "philox_block", result=result).run()
    assert result.tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@on_both
@pytest.mark.parametrize("dtype", [np.int32, np.float16, bfloat16, np.float32, np.float64])
def test_atomics(upstream, rng, arch, dtype):
    x, bins = small_integers(rng, 512, dtype), aligned(rng.integers(0, 16, 512), np.int32)
    sums, maxima = zeros(16, dtype), aligned(np.full(16, -9, np.float32))
    upstream(arch, "scatter", source=x, bins=bins, sums=sums, maxima=maxima, SIZE=256).run(2)
    assert_array_equal(sums, np.bincount(bins, x.astype(float)))
    assert_array_equal(maxima, [x[bins == each].max() for each in range(16)])


@on_both
def test_programs_that_wait_for_later_ones(upstream, arch):
    turn, totals = aligned([3], np.int32), zeros(128, np.int32)
    built = upstream(arch, "take_turns", turn=turn, totals=totals, SIZE=128)
    built.run(4)
    assert_array_equal(totals, 3210)
    with pytest.raises(DeadlockError):
        built.run(4)


def test_calls(upstream):
    result = zeros(7, np.int32)
    upstream(80, "collatz", result=result).run(7)
    assert result.tolist() == [0, 1, 7, 2, 5, 8, 16]


def test_printing_and_assertions(upstream, capsys):
    built = upstream(80, "print_and_assert", 1, debug=True, source=aligned(np.arange(32, dtype=np.int32)))
    with pytest.raises(TrapError, match=r"kernels\.py.*thread 31.*too large"):
        built.run()
    assert "idx ( 7) x: 7\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arch", "opcode", "error"),
    [
        (80, "cp.async.wait_group", UnfinishedCopyError),
        (80, "cp.async.commit_group", UnfinishedCopyError),
        (80, "bar.sync", (RaceError, UnfinishedCopyError)),
        (90, "wgmma.wait_group", UnfinishedCopyError),
        (90, "wgmma.commit_group", UnfinishedCopyError),
        (90, "wgmma.fence", MissingFenceError),
        (90, "cp.async.wait_group", UnfinishedCopyError),
        (90, "fence.proxy.async", MissingFenceError),
    ],
)
def test_a_gemm_with_a_synchronisation_removed_is_refused(upstream, rng, arch, opcode, error):
    """Upstream places some that it does not need, so only one mutant of each kind must fail."""
    built, grid, _, _ = build_gemm(upstream, rng, arch, np.float16, np.float32, (64, 64, 32))
    with pytest.raises(error):
        for _, mutant in without_each(built.ptx, opcode):
            built.run(*grid, ptx=mutant)


@pytest.mark.parametrize(
    ("opcode", "error"),
    [
        ("fence.proxy.async", MissingFenceError),
        ("cp.async.bulk.wait_group", UnfinishedCopyError),
        ("mbarrier.arrive.expect_tx", DeadlockError),
    ],
)
def test_a_descriptor_gemm_with_a_synchronisation_removed_is_refused(upstream, rng, opcode, error):
    built, _, _ = build_on_host_descriptors(upstream, rng)
    with pytest.raises(error):
        for _, mutant in without_each(built.ptx, opcode):
            built.run(1, 1, ptx=mutant)
