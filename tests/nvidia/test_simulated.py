"""Whole kernels on the simulated GPU: the barriers that they get, their diagnostics, and the author's own PTX."""

import re

import numpy as np
import pytest
from lane_ptx import simulate

import tilewright
import tilewright.language as tl
from tilewright import simulator
from tilewright.errors import CompilationError, KernelError, LaunchError


@pytest.fixture(autouse=True)
def simulated(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sim:sm_80")


@tilewright.jit
def gemm(a, b, c, K):
    """Its result is laid out anew on the way out, in the shared memory that the operands had."""
    index, depth = tl.arange(0, 128), tl.arange(0, 32)
    total = tl.full((128, 128), 3.0, tl.float32)
    for k in range(0, K, 32):
        left = tl.load(a + index[:, None] * 128 + (k + depth)[None, :])
        total = tl.dot(left, tl.load(b + (k + depth)[:, None] * 128 + index[None, :]), total)
    tl.store(c + index[:, None] * 128 + index[None, :], total.to(tl.float16))


def gemm_arguments(K):
    a, b = (np.random.default_rng(0).integers(-2, 3, shape).astype(np.float16) for shape in ((128, 128), (128, 128)))
    return a, b, np.zeros((128, 128), np.float16), K


@pytest.mark.parametrize("K", [0, 32, 128])
def test_a_pipelined_gemm_may_run_any_number_of_times(K):
    a, b, c, _ = arguments = gemm_arguments(K)
    kernel = gemm[(1,)](*arguments)
    np.testing.assert_array_equal(c, 3 + a[:, :K] @ b[:K])
    assert "cp.async" in kernel.metadata.ptx and kernel.program.report.bank_conflicts == 0


def test_the_simulator_objects_when_any_barrier_or_wait_of_the_gemm_is_removed():
    facts = gemm[(1,)](*gemm_arguments(128)).metadata
    places = list(re.finditer(r"bar\.sync 0;|cp\.async\.wait_group \d+;", facts.ptx))
    assert {match[0][:3] for match in places} == {"bar", "cp."} and len(places) >= 5
    for match in places:
        mutant = facts.ptx[: match.start()] + facts.ptx[match.end() :]
        with pytest.raises((simulator.RaceError, simulator.UnfinishedCopyError)):
            for K in (0, 128):
                simulate(mutant, gemm_arguments(K), facts.threads, shared=facts.shared)


@tilewright.jit
def accumulate(x, out, n):
    for start in range(0, n, 512):
        offsets = start + tl.arange(0, 512)
        tl.store(out + offsets, tl.load(out + offsets, offsets < n) + tl.load(x + offsets, offsets < n), offsets < n)


def test_a_loop_over_whole_tiles_has_no_barrier_unless_its_arrays_may_overlap():
    x, out = np.ones(2000, np.float32), np.ones(2000, np.float32)
    assert "bar.sync" not in accumulate[(1,)](x, out, 2000).metadata.ptx and (out == 2).all()
    assert "bar.sync" in accumulate[(1,)](x, x[1:], 1999).metadata.ptx and (x[1:513] == 2).all()


def test_faults_name_the_kernels_line():
    @tilewright.jit
    def overrun(out, n):
        tl.store(out + tl.arange(0, 32) + n, tl.program_id(0))

    out = np.zeros(32, np.int32)
    with pytest.raises(KernelError, match=r"(?s)^bad address.*tl\.store\(out"):
        overrun[(1,)](out, 3)
    with pytest.raises(LaunchError, match="at most 65535 programs on axes 1 and 2"):
        overrun[(1, 1, 65536)](out, 0)


def test_print_shows_each_element_once(capsys):
    @tilewright.jit
    def talk(x):
        tl.device_print("100% %s", tl.load(x + tl.arange(0, 3)))
        tl.device_print("bits", tl.load(x), hex=True)
        tl.device_print("wide", tl.program_id(0).to(tl.int64) - 2**40)

    talk[(1,)](np.array([1.5, -2, np.inf], np.float16))
    assert sorted(capsys.readouterr().out.splitlines()) == [
        "pid (0, 0, 0) bits 0x3e00",
        "pid (0, 0, 0) idx (0) 100% %s 1.5",
        "pid (0, 0, 0) idx (1) 100% %s -2",
        "pid (0, 0, 0) idx (2) 100% %s inf",
        "pid (0, 0, 0) wide -1099511627776",
    ]


def test_an_assertion_is_compiled_in_only_for_debugging():
    @tilewright.jit
    def positive(x):
        tl.device_assert(tl.load(x + tl.arange(0, 300)) > 0, 'x is "positive"')

    x = np.ones(300, np.int32)
    positive[(1,)](x, debug=True)
    x[299] = 0
    assert "assert" not in positive[(1,)](x).metadata.ptx.partition(".file")[0]
    with pytest.raises(KernelError, match=r'(?s)x is "positive".*tl\.device_assert'):
        positive[(1,)](x, debug=True)


@tilewright.jit
def with_ptx(x, TEXT: tl.constexpr, CONSTRAINTS: tl.constexpr, PACK: tl.constexpr):
    values = tl.load(x + tl.arange(0, 512))
    tl.store(x + tl.arange(0, 512), tl.inline_asm_elementwise(TEXT, CONSTRAINTS, [values], values.dtype, True, PACK))


def test_the_authors_ptx_gets_packed_registers():
    x = np.arange(512).astype(np.uint8)
    with_ptx[(1,)](x, "not.b32 $0, $1;", "=r,r", 4)
    np.testing.assert_array_equal(x, ~np.arange(512).astype(np.uint8))


@pytest.mark.parametrize(
    ("text", "constraints", "complaint"),
    [
        ("mov.b32 $0, $2;", "=r,r", r"names \$2, but has only 2 operands"),
        ("mov.b32 $0, $1;", "=r", "1 output constraints and then 1 input"),
        ("mov.b32 $0, $1;", "=r,q", "unknown constraint 'q'"),
        ("mov.b32 $0, $1;", "=h,r", "does not fit"),
        ("frobnicate $0, $1;", "=r,r", "ptxas refuses the kernel's inline PTX"),
    ],
)
def test_bad_ptx_is_blamed_on_its_line(text, constraints, complaint):
    with pytest.raises(CompilationError, match=rf"(?s){complaint}.*inline_asm_elementwise"):
        with_ptx[(1,)](np.zeros(512, np.int32), text, constraints, 1)


def test_any_python_name_makes_an_entry():
    @tilewright.jit
    def größe(_, vprintf):
        tl.store(_, vprintf)

    out = np.zeros(1, np.int32)
    größe[(1,)](out, 7)
    assert out[0] == 7


@pytest.mark.parametrize(("size", "shuffles"), [(32, 6), (128, 5)])
def test_every_thread_gets_the_same_sum_of_products(size, shuffles):
    """ptxas may fuse a lane's own product into its first addition, so one lane's total must serve the warp."""

    @tilewright.jit
    def spread(x, y, out, SIZE: tl.constexpr):
        i = tl.arange(0, SIZE)
        tl.store(out + i, tl.sum(tl.load(x + i) * tl.load(y + i)))

    x, y, out = np.random.default_rng(0).standard_normal((3, size), np.float32)
    ptx = spread[(1,)](x, y, out, size).metadata.ptx
    assert len(set(out)) == 1 and out[0] == pytest.approx(x @ y, abs=1e-5)
    assert ptx.count("shfl.sync") == shuffles


@pytest.mark.parametrize(("shape", "dtype"), [((), "i8"), ((4,), "f2"), ((4, 8), "i1"), ((64,), "f4")])
def test_threads_that_hold_copies_of_a_volatile_load_get_one_reading(shape, dtype):
    """Another program may write between two threads' own readings. They would then miss each other's barriers."""

    @tilewright.jit
    def take(cells, out, SHAPE: tl.constexpr, SIZE: tl.constexpr):
        places = tl.arange(0, SIZE).reshape(SHAPE) if SHAPE else 0
        while tl.sum(seen := tl.load(cells + places, places != 3, 0, volatile=True)) > 0:
            tl.store(out + places, tl.load(out + places) + seen)
            tl.store(cells + places, seen // 2 if seen.dtype.is_int() else seen - 1)

    size = int(np.prod(shape))
    cells, out = np.full(size, 3, dtype), np.zeros(size, dtype)
    ptx = take[(1,)](cells, out, shape, size).metadata.ptx
    assert out.tolist() == [(4 if cells.dtype.kind == "i" else 6) * (place != 3) for place in range(size)]
    assert re.search(r"ld\.volatile(?:(?!ld\.shared|shfl).)*?st\.shared.*?bar\.sync.*?ld\.shared", ptx, re.S)
    assert re.search(r"@%p\d+ ld\.volatile", ptx)
