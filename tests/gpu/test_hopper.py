"""The Hopper schedule, launched on the simulator."""

import linecache
import re

import ml_dtypes
import numpy as np
import pytest
from gpu.lowering import after_pass, aligned, module_of, small_numbers

import tilewright as tw
import tilewright.language as tl

TMA_LOAD, TMA_STORE = "d.shared::cluster.global.mbarrier", "d.global.shared::cta.bulk_group"
NO_RETRY = {"disabled_passes": ("retry",)}


@pytest.fixture(autouse=True)
def on_hopper(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sim:sm_90")
    monkeypatch.setenv("TILEWRIGHT_HOPPER", "1")


def numbers(shape, dtype="f2", seed=0):
    return aligned(small_numbers(shape, dtype, seed))


def ptx_of(kernel):
    assert kernel.metadata.ptxas_warnings == []
    return kernel.asm["ptx"]


@tw.jit
def matmul(a, b, c, M, N, K, a_row, a_col, b_row, b_col, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, cols = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    depth, total = tl.arange(0, BK), tl.zeros((BM, BN), tl.int32 if c.dtype.element_ty.is_int() else tl.float32)
    a += (rows % M)[:, None] * a_row + depth[None, :] * a_col
    b += depth[:, None] * b_row + (cols % N)[None, :] * b_col
    for k in range(0, K, BK):
        total += tl.dot(tl.load(a, depth[None, :] < K - k, 0), tl.load(b, depth[:, None] < K - k, 0))
        a += BK * a_col
        b += BK * b_row
    tl.store(c + rows[:, None] * N + cols[None, :], total, (rows < M)[:, None] & (cols < N)[None, :])


def run_matmul(shape, tile, dtype="f2", flipped="", **options):
    m, n, k = shape
    a = numbers((k + 16, m), dtype).T[:, :k] if "a" in flipped else numbers((m, k + 16), dtype)[:, :k]
    b = numbers((n, k + 16), dtype, 1).T[:k] if "b" in flipped else numbers((k + 16, n), dtype, 1)[:k]
    c = numbers((m, n), "i4" if dtype == "i1" else "f2", 2)
    strides = [stride // a.itemsize for stride in (*a.strides, *b.strides)]
    kernel = matmul[tw.cdiv(m, tile[0]), tw.cdiv(n, tile[1])](a, b, c, m, n, k, *strides, *tile, **options)
    np.testing.assert_array_equal(c, a.astype("f8") @ b.astype("f8"))
    return kernel


@pytest.mark.parametrize("depth", [0, 32, 144])
def test_plain_pointers_reach_tma_with_ragged_edges_and_any_trip_count(depth):
    kernel = run_matmul((80, 48, depth), (64, 64, 32), num_stages=3)
    assert all(name in ptx_of(kernel) for name in (TMA_LOAD, TMA_STORE, "wgmma.wait_group.sync.aligned 1"))
    assert kernel.program.report.bank_conflicts == 0


@pytest.mark.parametrize(
    ("dtype", "flipped", "tile", "warps", "form"),
    [
        (ml_dtypes.bfloat16, "ab", (128, 32, 16), 4, "m64n32k16.f32.bf16.bf16"),
        ("f2", "", (64, 128, 16), 8, "m64n64k16.f32.f16.f16"),
        ("f4", "b", (64, 32, 64), 4, "m64n32k8.f32.tf32.tf32"),
        ("f4", "ab", (64, 32, 16), 4, "m64n32k8.f32.tf32.tf32"),
        ("f4", "", (128, 64, 16), 4, "m64n128k8.f32.tf32.tf32"),  # as the transposed product
        ("i1", "b", (64, 16, 64), 8, "m64n16k32.s32.s8.s8"),
        (ml_dtypes.float8_e4m3fn, "b", (64, 32, 32), 4, "m64n32k32.f32.e4m3.e4m3"),
    ],
)
def test_each_form_of_wgmma(dtype, flipped, tile, warps, form):
    kernel = run_matmul((80, 48, 80), tile, dtype, flipped, num_warps=warps, num_stages=2)
    assert form in ptx_of(kernel)
    in_conflict = [linecache.getline(at.file, at.line) for at in kernel.program.report.bank_conflicts_by_line]
    assert not any("tl.dot" in line for line in in_conflict)


def test_large_tiles_move_registers_to_the_consumers():
    kernel = run_matmul((100, 208, 48), (128, 256, 32), num_warps=8)
    assert "setmaxnreg.inc.sync.aligned.u32 232" in ptx_of(kernel)
    assert (kernel.metadata.threads, kernel.metadata.registers) == (384, 168)


@pytest.mark.parametrize(("flipped", "columns", "options"), [("", 256, {}), ("b", 128, {"maxnreg": 88})])
def test_one_instruction_fits_the_registers_that_a_thread_starts_with(flipped, columns, options):
    kernel = run_matmul((64, 208, 32), (64, columns, 16), flipped=flipped, on_spill="ignore", **options, **NO_RETRY)
    assert set(re.findall(r"m64n(\d+)k16", kernel.asm["ptx"])) == {str(columns // 2)}


def test_too_few_registers_for_any_instruction_is_an_error_that_tuning_skips():
    with pytest.raises(tw.OutOfResources, match="cannot fit the kernel in its registers"):
        run_matmul((64, 208, 32), (64, 64, 16), maxnreg=24, on_spill="ignore", **NO_RETRY)


def test_rows_need_only_be_multiples_of_16_bytes_and_other_launches_get_a_second_build():
    kernel = run_matmul((37, 56, 72), (64, 64, 32))
    assert ptx_of(kernel).count(TMA_LOAD) == 2
    assert len(kernel.metadata.conditions) == 4  # N, K and two strides, but not M
    assert run_matmul((37, 50, 71), (64, 64, 32)) is kernel


def test_threads_fence_what_they_store_for_wgmma():
    ptx = ptx_of(run_matmul((37, 50, 71), (64, 64, 32), num_stages=1))
    assert TMA_LOAD not in ptx
    assert "fence.proxy.async" in ptx


@tw.jit
def places(R: tl.constexpr, C: tl.constexpr):
    return tl.arange(0, R)[:, None] * C + tl.arange(0, C)[None, :]


@tw.jit
def windows(a, b, c, first, M, iterations, MODE: tl.constexpr):
    rows, total = first + tl.arange(0, 64), tl.zeros((64, 16), tl.float32)
    picked = rows if MODE == "bounds" else rows % M
    live = (rows >= 0) & (rows < M) if MODE == "bounds" else rows < 1 << 20
    for i in range(iterations):
        left = tl.load(a + (picked[:, None] + 64) * 48 + i * 16 + tl.arange(0, 16)[None, :], live[:, None], 0)
        total = tl.dot(left, tl.load(b + i * 256 + places(16, 16)), total)
    tl.store(c + places(64, 16), total, (rows < M)[:, None] if MODE == "masked" else True)


@pytest.mark.parametrize(
    ("mode", "first", "count", "engines"),
    [
        ("bounds", -9, 70, 2),
        ("bounds", -9, 30, 2),  # both ends at once take the producer's slow path
        ("masked", 9, 30, 2),
        ("masked", -41, 30, 2),  # and so do negative dividends
        ("kept", 9, 30, 1),  # wrapped rows that are stored must really wrap
    ],
)
def test_bounds_and_wraparound(mode, first, count, engines):
    a, b, c = numbers((160, 48)), numbers((48, 16), seed=1), numbers((64, 16), "f4") * 0
    kernel = windows[(1,)](a, b, c, first, count, 3, mode)
    rows = first + np.arange(64)
    live = {"bounds": (rows >= 0) & (rows < count), "masked": rows < count, "kept": rows == rows}[mode]
    picked = rows if mode == "bounds" else np.fmod(rows, count)
    np.testing.assert_array_equal(c, live[:, None] * (a[picked + 64].astype("f4") @ b.astype("f4")))
    assert ptx_of(kernel).count(TMA_LOAD) == engines


@tw.jit
def shifted(a, b, c, shift, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, cols, total = tl.arange(0, BM), tl.arange(0, BN), tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        depth = shift + k + tl.arange(0, BK)
        left = tl.load(a + rows[:, None] * K + depth[None, :])
        total = tl.dot(left, tl.load(b + cols[None, :] * K + depth[:, None]), total)
    tl.store(c + shift + rows[:, None] * N + cols[None, :], total)


@pytest.mark.parametrize(("dtype", "tile"), [("f2", (64, 32, 32)), ("f4", (64, 32, 64)), ("f2", (128, 16, 16))])
def test_tiles_whose_rows_run_into_the_next_are_copied_by_short_loops(dtype, tile):
    (m, n, _), k, shift = tile, 64, 16
    a, b, c = numbers((m + 1) * k, dtype), numbers((n + 1) * k, dtype, 1), numbers((m + 1) * n) * 0
    kernel = shifted[(1,)](a, b, c, shift, n, k, *tile, num_stages=2)
    left, right = (each[shift : shift + rows * k].reshape(rows, k).astype("f8") for each, rows in ((a, m), (b, n)))
    np.testing.assert_array_equal(c, np.pad((left @ right.T).ravel(), (shift, n - shift)))
    assert TMA_LOAD in ptx_of(kernel) and TMA_STORE in ptx_of(kernel)
    assert [len(re.findall(rf"\b{name}\b", kernel.asm["sass"])) for name in ("LDG", "STG")] == [4, 2]


def test_the_loops_of_both_roles_do_no_slow_arithmetic():
    ptx = ptx_of(run_matmul((80, 48, 32), (64, 64, 32), num_stages=3))
    multiply = ptx[ptx.index("wgmma.fence") : ptx.index("wgmma.commit_group")]
    assert "add.s32" in multiply and "add.s64" not in multiply
    assert re.findall(r"div\.u32\s+%r\d+, (\S+),", ptx).count("-1") >= 2  # a reciprocal for each operand's rows


@tw.jit
def attention(q, k, v, out, ends, BM: tl.constexpr, D: tl.constexpr):
    """Over two stretches of keys, whose ends are loaded."""
    queries, total = tl.load(q + places(BM, D)), tl.zeros((BM, D), tl.float32)
    peak, mass = tl.full((BM,), -30.0, tl.float32), tl.zeros((BM,), tl.float32)
    for stretch in tl.static_range(2):
        end = tl.load(ends + stretch + 1)
        for start in range(tl.load(ends + stretch), end, 32):
            live = start + tl.arange(0, 32) < end
            scores = tl.dot(queries, tl.trans(tl.load(k + start * D + places(32, D), live[:, None], 0)))
            scores = tl.where(live[None, :], scores / 8, float("-inf"))
            new_peak = tl.maximum(peak, tl.max(scores, 1))
            weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
            mass, peak = mass * decay + tl.sum(weights, 1), new_peak
            values = tl.load(v + start * D + places(32, D), live[:, None], 0)
            total = tl.dot(weights.to(tl.float16), values, total * decay[:, None])
    tl.store(out + places(BM, D), total / mass[:, None])


@pytest.mark.parametrize(
    ("rows", "warps", "ends"), [(64, 4, (0, 0, 100)), (64, 4, (3, 20, 20)), (64, 4, (0, 70, 75)), (128, 8, (0, 40, 99))]
)
def test_attention(rows, warps, ends):
    q, k, v = numbers((rows, 32)), numbers((100, 32), seed=1), numbers((100, 32), seed=2)
    out = numbers((rows, 32), "f4")
    kernel = attention[(1,)](q, k, v, out, np.array(ends, "i4"), rows, 32, num_warps=warps, num_stages=2)
    weights = np.exp(q.astype("f8") @ k[ends[0] : ends[2]].T / 8)
    np.testing.assert_allclose(out, weights @ v[ends[0] : ends[2]] / weights.sum(1, keepdims=True), atol=3e-3)
    assert ptx_of(kernel).count(TMA_LOAD) == 4
    assert kernel.program.report.bank_conflicts == 0


def test_the_softmax_runs_while_the_last_iterations_values_are_multiplied():
    arrays = [numbers(1)] * 3 + [numbers(1, "f4"), numbers(1, "i4")]
    text = after_pass("overlap_multiplies", module_of(attention, *arrays, BM=64, D=32), 90)
    marks = {"hopper.multiply": "multiply", "pending = 1": "scores", "pending = 0": "total", '"exp"': "exp"}
    order = [name for line in text.splitlines() for mark, name in marks.items() if mark in line]
    assert order[:6] == ["multiply", "multiply", "scores", "exp", "exp", "total"]


@tw.jit
def persistent(a, b, c, M, K):
    left = tl.make_tensor_descriptor(a, (M, K), (K, 1), (64, 32))
    right = tl.make_tensor_descriptor(b, (K, 32), (32, 1), (32, 32))
    for row in range(0, M, 64):
        total = tl.zeros((64, 32), tl.float32)
        for k in range(0, K, 32):
            total = tl.dot(left.load((row, k)), right.load((k, 0)) + 1, total)
        tl.store(c + row * 32 + places(64, 32), total, (row + tl.arange(0, 64) < M)[:, None])


def test_the_producer_runs_on_from_tile_to_tile():
    a, b, c = numbers((150, 64)), numbers((64, 32), seed=1), numbers((150, 32), "f4")
    assert ptx_of(persistent[(1,)](a, b, c, 150, 64)).count(TMA_LOAD) == 2
    np.testing.assert_array_equal(c, a.astype("f4") @ (b.astype("f4") + 1))


@tw.jit
def rewrites_its_input(a, b, c, iterations):
    tl.store(a + places(64, 16), tl.full((64, 16), 1, tl.float16))
    total = tl.zeros((64, 16), tl.float32)
    for i in range(iterations):
        total = tl.dot(tl.load(a + i * 1024 + places(64, 16)), tl.load(b + i * 256 + places(16, 16)), total)
    tl.store(c + places(64, 16), total)


def test_no_producer_runs_ahead_of_a_store():
    a, b, c = numbers((3, 64, 16)), numbers((3, 16, 16), seed=1), numbers((64, 16), "f4")
    assert ptx_of(rewrites_its_input[(1,)](a, b, c, 3)).count(TMA_LOAD) == 1
    np.testing.assert_array_equal(c, (a.astype("f4") @ b.astype("f4")).sum(0))


@tw.jit
def two_layers(a, b, c, iterations):
    total = tl.zeros((64, 16), tl.float32)
    for i in range(iterations):
        hidden = tl.dot(tl.load(a + i * 1024 + places(64, 16)), tl.load(b + i * 512 + places(16, 16))) % 4
        total = tl.dot(hidden.to(tl.float16), tl.load(b + i * 512 + 256 + places(16, 16)), total)
    tl.store(c + places(64, 16), total)


def test_the_next_left_operand_leaves_the_one_in_flight_alone():
    a, b, c = numbers((3, 64, 16)), numbers((3, 2, 16, 16), seed=1), numbers((64, 16), "f4")
    ptx_of(two_layers[(1,)](a, b, c, 3))
    np.testing.assert_array_equal(c, (np.fmod(a.astype("f4") @ b[:, 0], 4) @ b[:, 1]).sum(0))


def fences_before_releases(ptx):
    return len(
        re.findall(r"fence\.proxy\.async(?:(?!mbarrier|st\.shared|bar\.sync).)*?mbarrier\.arrive\.shared", ptx, re.S)
    )


def test_a_slot_that_threads_have_read_is_fenced_before_tma_gets_it_back():
    """In both, the producer fences what it copies by hand."""
    assert fences_before_releases(ptx_of(run_matmul((64, 32, 64), (64, 32, 32), "f2"))) == 1
    assert fences_before_releases(ptx_of(run_matmul((64, 32, 64), (64, 32, 32), "f4", "ab"))) == 2


@tw.jit
def fp8_sums(a, b, c, iterations, FORM: tl.constexpr):
    total = tl.zeros((64, 32), tl.float32)
    for i in range(iterations):
        left, right = tl.load(a + i * 4096 + places(64, 64)), tl.trans(tl.load(b + i * 2048 + places(32, 64)))
        if FORM == "+=":
            total += tl.dot(left, right)
        else:
            total = tl.dot(left, right, total, max_num_imprecise_acc=FORM)
    tl.store(c + places(64, 32), total)


@pytest.mark.parametrize(("form", "sums"), [(None, {"yes"}), ("+=", {"no", "yes"}), (64, {"no", "yes"}), (32, set())])
def test_wgmma_holds_a_running_total_of_fp8_products_only_if_the_kernel_allows_it(form, sums):
    a, b = numbers((3, 64, 64), ml_dtypes.float8_e4m3fn), numbers((3, 32, 64), ml_dtypes.float8_e4m3fn, 1)
    c = numbers((64, 32), "f4")
    ptx = ptx_of(fp8_sums[(1,)](a, b, c, 3, form))
    np.testing.assert_array_equal(c, (a.astype("f4") @ b.astype("f4").transpose(0, 2, 1)).sum(0))
    assert set(re.findall(r"wgmma\.mma_async.*right, (\w+)", ptx)) == sums  # "no" starts from zero


@tw.jit
def rounded_product(a, b, c, iterations):
    total = tl.zeros((64, 32), tl.float32)
    for i in range(iterations):
        total = tl.dot(tl.load(a + i * 1024 + places(64, 16)), tl.load(b + i * 512 + places(16, 32)), total)
    tl.store(c + places(64, 32), total.to(tl.float16))


def test_a_total_that_is_narrowed_and_widened_leaves_the_multiplies_in_flight():
    a, b, c = numbers((3, 64, 16)) * 67, numbers((3, 16, 32), seed=1), numbers((64, 32), "f4")
    kernel = rounded_product[(1,)](aligned(a), b, c, 3)
    np.testing.assert_array_equal(c, (a.astype("f4") @ b).sum(0).astype("f2"))
    assert "wait_group.sync.aligned 1" in ptx_of(kernel)


@tw.jit
def two_halves(q, k, v, out, iterations):
    queries = tl.load(q + places(64, 16))
    low = high = tl.zeros((64, 32), tl.float32)
    for i in range(iterations):
        scores = tl.dot(queries, tl.load(k + i * 512 + places(16, 32))).to(tl.float16)
        low = tl.dot(scores, tl.load(v + i * 2048 + places(32, 32)), low * 2)
        high = tl.dot(scores, tl.load(v + i * 2048 + 1024 + places(32, 32)), high * 2)
    tl.store(out + places(64, 32), low - high)


def test_two_multiplies_that_share_a_left_operand_are_not_serialised():
    q, k, v = numbers((64, 16)), numbers((2, 16, 32), seed=1), numbers((2, 2, 32, 32), seed=2)
    ptx_of(two_halves[(1,)](q, k, v, out := numbers((64, 32), "f4"), 2))
    first, second = q.astype("f4") @ k @ (v[:, 0] - v[:, 1])
    np.testing.assert_array_equal(out, 2 * first + second)
