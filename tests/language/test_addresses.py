"""Pointers that are made from integers, and reach memory that is no argument."""

import ctypes
import mmap
import os

import numpy as np
import pytest
from devices import works_on_copies

import tilewright
import tilewright.language as tl
from tilewright import KernelError


@pytest.fixture(autouse=True)
def on_the_hosts_memory(target):
    if works_on_copies(target):
        pytest.skip("the tables hold the host's addresses")


def table_of(*arrays):
    return np.array([array.ctypes.data for array in arrays], np.int64)


@pytest.fixture
def checker(target):
    if target in ("cpu", "opencl"):
        pytest.skip("a real device does not check pointers made from integers")


@tilewright.jit
def entry(table, index, dtype: tl.constexpr = tl.int32):
    return tl.load(table + index).to(tl.pointer_type(dtype))


def test_loads_stores_and_atomics(target):
    @tilewright.jit
    def copy(table, size, BLOCK: tl.constexpr):
        source, copied, total = entry(table, tl.program_id(0)), entry(table, 2 + tl.program_id(0)), entry(table, 4)
        for start in range(0, size, BLOCK):
            offsets = start + tl.arange(0, BLOCK)
            values = tl.load(source + offsets, offsets < size, 0)
            tl.store(copied + offsets, values, offsets < size)
            tl.atomic_add(total, tl.sum(values))
        tl.atomic_cas(total + 1, 0, 7)

    sources, copies = [np.arange(3000, dtype=np.int32) * k for k in (1, 2)], np.zeros((2, 3001), np.int32)
    total = np.zeros(2, np.int32)
    copy[(2,)](table_of(*sources, *copies, total), 3000, 1024)
    assert (copies[:, :-1] == sources).all() and not copies[:, -1].any()
    assert total.tolist() == [np.sum(sources), 7]


def test_a_tile_of_addresses_within_and_beside_arguments(target):
    @tilewright.jit
    def bump(table, own):
        pointers = entry(table, tl.arange(0, 4), tl.int8)
        tl.store(own + tl.arange(0, 4), tl.atomic_add(pointers, 1))

    cells, own = [np.full(size, 3, np.int8) for size in (1, 1 << 20, 5)], np.full(8, 9, np.int8)[:7]
    bump[(1,)](table_of(*cells, own[6:]), own)
    assert own.tolist() == [3, 3, 3, 9, 9, 9, 10] and [cell[0] for cell in cells] == [4, 4, 4]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
def test_a_scalar_that_goes_straight_to_another_access(target, dtype):
    @tilewright.jit
    def fetch(table, out, no):
        element = out.dtype.element_ty
        tl.store(out, tl.load(entry(table, 0, element)))
        tl.store(out + 1, tl.load(out, no != 0, tl.load(entry(table, 0, element) + 1)))
        tl.atomic_add(out + 2, tl.load(entry(table, 0, element) + 2))

    hidden, out = np.array([5, 6, 7], dtype), np.zeros(4, dtype)[:3]  # a byte's atomic takes a whole word
    fetch[(1,)](table_of(hidden), out, 0)
    assert out.tolist() == [5, 6, 7]


def test_an_address_as_an_argument_or_as_a_distance_from_one(target):
    @tilewright.jit
    def fetch(out, address, distance):
        tl.store(out, tl.load(address.to(out.dtype)))
        tl.store(out + 1, tl.load((out.to(tl.int64) + distance).to(out.dtype)))
        tl.store(out + 2, tl.load(tl.where(distance != 0, address.to(out.dtype) + 1, out)))

    hidden, out = np.array([5, 6], np.int32), np.zeros(3, np.int32)
    fetch[(1,)](out, hidden.ctypes.data, hidden.ctypes.data - out.ctypes.data)
    assert out.tolist() == [5, 5, 6]


@pytest.mark.parametrize("described", [False, True])
def test_a_grouped_matmul(target, described):
    @tilewright.jit
    def grouped(table, depth, DESCRIBED: tl.constexpr):
        first = 3 * tl.program_id(0)
        a, b = entry(table, first, tl.float16), entry(table, first + 1, tl.float16)
        a, b = tl.multiple_of(a, 16), tl.multiple_of(b, 16)
        across, down = tl.arange(0, 64)[None, :], tl.arange(0, 64)[:, None]
        total = tl.zeros((64, 64), tl.float32)
        for k in range(0, depth, 64):
            if DESCRIBED:
                left = tl.make_tensor_descriptor(a, [64, depth], [depth, 1], [64, 64]).load([0, k])
            else:
                left = tl.load(a + down * depth + k + across)
            total = tl.dot(left, tl.load(b + (k + down) * 64 + across), total)
        tl.store(entry(table, first + 2, tl.float32) + down * 64 + across, total)

    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, (2, *shape)).astype(np.float16) for shape in ((64, 192), (192, 64)))
    c = np.zeros((2, 64, 64), np.float32)
    grouped[(2,)](table_of(a[0], b[0], c[0], a[1], b[1], c[1]), 192, described)
    assert (c == a.astype(np.float32) @ b).all()


@tilewright.jit
def touch(table, out, HOW: tl.constexpr):
    pointers = entry(table, 0) + tl.arange(0, 4)
    if HOW == "load":
        tl.store(out + tl.arange(0, 4), tl.load(pointers))
    elif HOW == "store":
        tl.store(pointers, 1)
    else:
        tl.atomic_add(pointers, 1)


@pytest.mark.parametrize("how", ["load", "store", "atomic"])
def test_an_address_that_is_not_mapped(checker, how):
    for address in (0, 16, 1 << 55, 1 << 62, -16):
        with pytest.raises(KernelError, match=r"(?s)out of bounds.*pointers"):
            touch[(1,)](np.array([address], np.int64), np.zeros(4, np.int32), how)


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
def test_protected_pages(checker):
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.int32).reshape(3, -1)
    pages[:], out = 5, np.zeros(4, np.int32)
    for page, protection in zip(pages[1:], (mmap.PROT_READ, 0), strict=True):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, protection) == 0
    touch[(1,)](table_of(pages[0, -2:]), out, "load")
    assert (out == 5).all()
    for start, how in (pages[0, -2:], "store"), (pages[1], "atomic"), (pages[1, -2:], "load"):
        with pytest.raises(KernelError, match="out of bounds"):
            touch[(1,)](table_of(start), out, how)
    assert (pages[:2] == 5).all()


@pytest.mark.parametrize(("read", "written"), [(1, 0), (0, 1)])
def test_an_access_that_strays_from_an_argument_is_still_an_error(checker, read, written):
    @tilewright.jit
    def stray(table, own, read, written):
        tl.store(own + written, tl.load(entry(table, 0)) + tl.load(own + read))

    memory = np.zeros(2, np.int32)
    own = np.ctypeslib.as_array((ctypes.c_int32 * 1).from_address(memory.ctypes.data))  # its storage is one element
    with pytest.raises(KernelError, match="out of bounds"):
        stray[(1,)](table_of(memory[1:]), own, read, written)
