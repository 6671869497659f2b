"""Host arrays on an OpenCL device, whether it shares, maps or copies them."""

import mmap
import threading

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright.errors import KernelError, LaunchError
from tilewright.runtime.intel.opencl import devices, memory

LARGE = memory.LEAST_MAPPED_BYTES // 4


@pytest.fixture(params=[memory.SHARE, memory.MAP, memory.COPY])
def mode(request, monkeypatch):
    if request.param == memory.SHARE != memory.best_mode(devices.all_devices()[devices.choose_device()]):
        pytest.skip("the device cannot follow the host's pointers")
    monkeypatch.setenv(memory.VARIABLE, request.param)
    return request.param


@pytest.fixture
def copies(monkeypatch):
    """Forces copies, and lists the bytes of each, which are negative on the way back."""
    monkeypatch.setenv(memory.VARIABLE, memory.COPY)
    sizes, transfer = [], memory.Transfer
    copy, copy_out = transfer._copy, transfer._copy_out

    def noting_out(self, region):
        copy_out(self, region)
        sizes[-1] *= -1

    monkeypatch.setattr(transfer, "_copy", lambda *given, waits: (sizes.append(given[-1]), copy(*given, waits)))
    monkeypatch.setattr(transfer, "_copy_out", noting_out)
    return sizes


@tw.jit(do_not_specialize=["step", "out_step", "n"])
def double(x, out, step, out_step, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + i * out_step, 2 * tl.load(x + i * step, i < n), i < n)


def run_double(x, out):
    double[(tw.cdiv(len(x), 256),)](x, out, x.strides[0] // 4, out.strides[0] // 4, len(x))


def own_pages(count):
    return np.frombuffer(mmap.mmap(-1, 4 * count), np.int32)


@pytest.mark.parametrize("size", [300, 3 * LARGE])
@pytest.mark.parametrize("view", [slice(None), slice(7, None), slice(None, None, -1), slice(-2, 5, -3)], ids=str)
def test_views(mode, size, view):
    x, out = own_pages(size), own_pages(size)
    x[:], out[:] = np.arange(size), -1
    expected = out.copy()
    expected[view] = 2 * x[view]
    run_double(x[view], out[view])
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(x, np.arange(size))


def test_a_view_reaches_all_of_its_base(mode):
    x, out = np.arange(100, dtype=np.int32), np.zeros(100, np.int32)
    double[(1,)](x[99:], out[:1], -1, 1, 100)
    np.testing.assert_array_equal(out, 2 * x[::-1])


@tw.jit
def relay(first, second, out):
    tl.store(first + 5, 77)
    tl.store(out, tl.load(second))


@pytest.mark.parametrize("size", [16, 2 * LARGE])
def test_overlapping_arguments_see_each_others_writes(mode, size):
    """They share a buffer and no base, so only their addresses tell."""
    buffer, out = mmap.mmap(-1, 4 * size), np.zeros(1, np.int32)
    first, second = np.frombuffer(buffer, np.int32, size - 4), np.frombuffer(buffer, np.int32, offset=20)
    relay[(1,)](first, second, out)
    assert (out[0], first[5], np.count_nonzero(first)) == (77, 77, 1)


def test_memory_that_cannot_be_written_is_only_read(mode, tmp_path):
    np.arange(2 * LARGE, dtype=np.int32).tofile(tmp_path / "x")
    x, out = np.memmap(tmp_path / "x", np.int32, "r"), np.zeros(2 * LARGE, np.int32)
    run_double(x, out)
    np.testing.assert_array_equal(out, 2 * x)
    with pytest.raises(LaunchError, match="read-only"):
        run_double(out, x)


def test_empty_arrays_and_tensors(mode):
    torch = pytest.importorskip("torch")
    x, out = torch.arange(40, dtype=torch.int32), torch.zeros(8, 10, dtype=torch.int32)
    double[(1,)](x[4:], out[:, 4], 4, 10, 8)
    assert out[:, 4].tolist() == [*range(8, 72, 8)] and out.count_nonzero() == 8
    double[(1,)](torch.empty(0, dtype=torch.int32), np.empty(0, np.int32), 1, 1, 0)


@tw.jit(do_not_specialize_on_alignment=["x"])
def low_bits(x, out):
    tl.store(out, x.to(tl.int64) % 64)


@pytest.mark.parametrize("size", [200, 8 * LARGE])
@pytest.mark.parametrize("offset", [0, 1, 16, 48])
def test_alignment_is_kept(mode, size, offset):
    x, out = np.frombuffer(mmap.mmap(-1, size), np.uint8, offset=offset), np.zeros(1, np.int64)
    low_bits[(1,)](x, out)
    assert out[0] == offset


def test_only_what_may_be_written_comes_back(copies):
    @tw.jit
    def kernel(x, unused, out):
        tl.store(out, tl.load(x))

    x, out = np.full(10, 3, np.int32), np.zeros(20, np.int32)
    kernel[(1,)](x, np.zeros(1 << 20), out)
    assert sorted(copies) == [-80, 40, 80] and out[0] == 3


def test_large_arrays_are_mapped_and_not_copied(copies, monkeypatch):
    monkeypatch.setenv(memory.VARIABLE, memory.MAP)
    x, out = own_pages(LARGE), own_pages(LARGE)
    x[:] = 4
    run_double(x, out)
    assert not copies and set(out) == {8}


def test_no_cache_line_is_mapped_twice_or_for_writing_only_a_part(copies, monkeypatch):
    monkeypatch.setenv(memory.VARIABLE, memory.MAP)
    buffer = mmap.mmap(-1, 16 * LARGE)
    first, second = np.frombuffer(buffer, np.int32, LARGE + 1), np.frombuffer(buffer, np.int32, LARGE, 4 * LARGE + 4)
    first[:] = 3
    run_double(first[:LARGE], second)
    assert sorted(copies) == [-4 * LARGE, 4 * LARGE] and set(second) == {6}
    copies.clear()
    run_double(x := own_pages(LARGE), first[:LARGE])
    assert sorted(copies) == [-first.nbytes, first.nbytes] and first[-2:].tolist() == [x[0], 3]


def test_the_rest_of_a_base_keeps_what_others_write_meanwhile(copies, monkeypatch):
    out, finish = np.zeros(8, np.int32), memory.Transfer.finish
    monkeypatch.setattr(memory.Transfer, "finish", lambda self: (out[1::2].fill(9), finish(self)))
    run_double(np.ones(4, np.int32), out[::2])
    assert out.tolist() == [2, 9] * 4


def test_threads_launch_on_parts_of_one_array(mode):
    x, out = np.arange(4096, dtype=np.int32).reshape(64, 64), np.zeros((64, 64), np.int32)

    def work(first):
        for row in range(first, 64, 4):
            run_double(x[row], out[row])

    threads = [threading.Thread(target=work, args=(first,)) for first in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        [*map(action, threads)]
    np.testing.assert_array_equal(out, 2 * x)


@tw.jit
def follow(x, table, number, out, n, HOW: tl.constexpr):
    if HOW == "loaded":
        address = tl.load(table)
    elif HOW == "number":
        address = number
    elif HOW == "either":
        address = tl.where(n > 0, tl.load(table), x.to(tl.int64))
    elif HOW == "carried":
        address = x.to(tl.int64)
        for _ in range(n):
            address = tl.load(table)
    else:
        address = x.to(tl.int64) + (tl.load(table) & 0)
        for _ in range(n):
            address += 4
    tl.store(out, tl.load(address.to(tl.pointer_type(tl.int32))))


@pytest.mark.parametrize("how", ["loaded", "number", "either", "carried"])
def test_the_hosts_addresses_work_only_where_memory_is_shared(mode, how):
    x, out = np.array([5, 6, 7], np.int32), np.zeros(1, np.int32)
    arguments = x, np.array([x.ctypes.data]), x.ctypes.data, out, 2, how
    if mode == memory.SHARE:
        follow[(1,)](*arguments)
        assert out[0] == 5
    else:
        with pytest.raises(LaunchError, match=r"(?s)not computed from an array argument.*tl.store\(out, tl.load"):
            follow[(1,)](*arguments)


def test_addresses_computed_from_arguments_work_everywhere(mode):
    @tw.jit
    def across(one, other):
        tl.store(one + (other.to(tl.int64) - one.to(tl.int64)) // 4, 3)

    x, out = np.array([5, 6, 7], np.int32), np.zeros(1, np.int32)
    follow[(1,)](x, np.array([1]), 0, out, 2, "computed")
    assert out[0] == 7
    across[(1,)](x, out)
    assert out[0] == 3


def test_an_array_of_unknown_size_cannot_be_copied(copies):
    class Bare:
        dtype, data_ptr = np.dtype(np.int32), lambda self: x.ctypes.data

    x = np.ones(4, np.int32)
    with pytest.raises(LaunchError, match="argument x must be copied to the device, but it does not tell its size"):
        double[(1,)](Bare(), np.zeros(4, np.int32), 1, 1, 4)


def test_the_sanitizer_names_the_element(mode):
    x, out = np.arange(8, dtype=np.int32), np.zeros(12, np.int32)
    double[(1,)](x, out[4:], 1, 1, 8, sanitize=True)
    np.testing.assert_array_equal(out[4:], 2 * x)
    with pytest.raises(KernelError, match="reaches index 7 of `out`, which has size 7"):
        double[(1,)](x, out[4:11], 1, 1, 8, sanitize=True)


def test_prints_and_assertions_come_back(mode, capfd):
    @tw.jit
    def kernel(x):
        tl.device_print("x", tl.load(x))
        tl.store(x, 1)
        tl.device_assert(tl.load(x + 1) == 0, "not zero")

    with pytest.raises(KernelError, match="not zero"):
        kernel[(1,)](x := np.array([41, 2], np.int32), debug=True)
    assert "41" in capfd.readouterr().out and x[0] == 1


def test_the_tuner_times_kernels_and_leaves_the_arrays_alone(mode):
    @tw.autotune([tw.Config({"STEPS": steps}) for steps in (50_000, 1)], key=[], cache_results=False)
    @tw.jit
    def kernel(x, sink, STEPS: tl.constexpr):
        value = tl.load(sink + tl.arange(0, 128))
        for _ in range(STEPS):
            value = value * value + 1
        tl.store(sink + tl.arange(0, 128), value)
        tl.store(x, tl.load(x) + 1)

    kernel[(1,)](x := np.zeros(2 << 20, np.int32), np.ones(128, np.int32))
    assert x[0] == 1 and len(kernel.configs_timings) == 2 and min(kernel.configs_timings.values()) > 0


def test_a_bad_mode_is_refused(monkeypatch):
    monkeypatch.setenv(memory.VARIABLE, "borrow")
    with pytest.raises(LaunchError, match="is share, map or copy, not 'borrow'"):
        run_double(np.ones(4, np.int32), np.ones(4, np.int32))
