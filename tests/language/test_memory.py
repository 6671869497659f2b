"""Pointers, block pointers, descriptors and atomics."""

import numpy as np
from evaluating import interpret

import tilewright
import tilewright.language as tl


@tilewright.jit
def _walk_blocks(source, out, rows, columns):
    block = tl.make_block_ptr(source, (rows, columns), (columns, 1), (-1, 0), (6, 4), (1, 0))
    written = tl.make_block_ptr(out, (5, 12), (12, 1), (0, 0), (6, 4), (1, 0))
    for _ in range(0, columns, 4):
        values = tl.load(block, boundary_check=(0, 1), padding_option="nan")
        tl.store(written, values.to(written.dtype.element_ty), boundary_check=(0,))
        block, written = tl.advance(block, (0, 4)), written.advance((0, 4))


def test_block_pointers_pad_on_both_sides(launch):
    source, out = np.arange(30, dtype="f4").reshape(3, 10), np.zeros((6, 12), "f2")
    launch(_walk_blocks, (1,), source, out, 3, 10)
    np.testing.assert_array_equal(out[:5], np.pad(source, ((1, 1), (0, 2)), constant_values=np.nan))
    assert not out[5].any()


@tilewright.jit
def _use_descriptors(source, out, rows):
    blocks = tl.make_tensor_descriptor(source, [rows, 6], [6, 1], [2, 4])
    single_rows = tl.make_tensor_descriptor(source, [rows, 6], [6, 1], [1, 4])
    written = tl.make_tensor_descriptor(out, [5, 3], [4, 1], blocks.block_shape)
    written.store([0, 0], blocks.load([rows - 1, 4]))
    written.store([2, 0], single_rows.gather(2 - 3 * tl.arange(0, 2), 1))
    written.atomic_add([4, 0], tl.full(written.block_shape, 10, written.dtype))


def test_descriptors_clip_to_the_array(launch):
    source, out = np.arange(18, dtype="i4").reshape(3, 6), np.full((6, 4), -1, "i4")
    launch(_use_descriptors, (1,), source, out, 3)
    assert out[:, :3].tolist() == [[16, 17, 0], [0, 0, 0], [13, 14, 15], [0, 0, 0], [9, 9, 9], [-1, -1, -1]]
    assert (out[:, 3] == -1).all()


@tilewright.jit
def _sum_block(descriptor, out):
    tl.store(out, descriptor.load([1, 2]).sum() + descriptor.shape[0])


def test_a_descriptor_from_the_host():
    source, out = np.arange(18, dtype="i4").reshape(3, 6), np.zeros(1, "i4")
    interpret(_sum_block, (1,), tilewright.TensorDescriptor.from_tensor(source, [4, 2]), out)
    assert out == source[1:, 2:4].sum() + 3


@tilewright.jit
def _pointers(flags, values, out):
    i = tl.arange(0, 4)
    chosen = tl.load(flags + i, mask=i < 3, other=True)
    tl.store(flags + i, tl.load(values + i))
    last = (values.to(tl.int64) + 12).to(values.dtype)
    tl.store(out + i, tl.load(tl.where(chosen, last - i.to(tl.uint32), values)))
    tl.store(out + 4, (last > values) & (values != 0))


def test_booleans_and_pointer_arithmetic(launch):
    flags, values, out = np.array([True, False, True, False]), np.int32([256, 0, -3, 4]), np.zeros(5, "i4")
    launch(_pointers, (1,), flags, values, out)
    assert flags.view("u1").tolist() == [1, 0, 1, 1]
    assert out.tolist() == [4, 256, 0, 256, 1]


@tilewright.jit
def _load_at(out, ADDRESS: tl.constexpr):
    tl.store(out, tl.load(tl.cast(ADDRESS, out.dtype)))


def test_a_constant_address():
    cells = np.int32([0, 7])
    _load_at[(1,)](cells, cells.ctypes.data + 4)
    assert cells.tolist() == [7, 7]


@tilewright.jit
def _atomics(cells, out):
    tl.atomic_store(cells, 5)
    tl.atomic_poll(cells, 5)
    tl.store(out, tl.atomic_cas(cells, 5, 6, sem="acquire", scope="cta"))
    tl.atomic_max(cells + tl.arange(0, 2), 3, sem="relaxed")
    tl.store(out + 1, (cells + 1).atomic_xor(1) + tl.atomic_load(cells))


def test_atomics(launch):
    cells, out = np.zeros(2, "i4"), np.zeros(2, "i4")
    launch(_atomics, (1,), cells, out)
    assert (cells.tolist(), out.tolist()) == ([6, 2], [5, 9])


@tilewright.jit
def _far_row(source, out, row):
    descriptor = tl.make_tensor_descriptor(source, [row + 1, 2**16], [2**16, 1], [1, 4])
    tl.static_assert(descriptor.type.block_type.shape == (1, 4) and descriptor.strides[1] == 1)
    tl.store(out, descriptor.strides[0] * row + tl.load(source, cache_modifier="cg"), cache_modifier="none")


def test_a_constant_stride_of_a_descriptor_has_64_bits():
    interpret(_far_row, (1,), np.int32([5]), out := np.zeros(1, "i8"), 2**17)
    assert out == 2**33 + 5
