"""The sanitizer finds each planted fault at its line, before it happens, and is silent on correct kernels."""

import numpy as np
import pytest
from debug.planting import fault, floats

import tilewright
import tilewright.language as tl

pytestmark = pytest.mark.usefixtures("sanitized")


@tilewright.jit
def copy(source, destination, readable, writable, shift):
    i = 64 * tl.program_id(0) + tl.arange(0, 64)
    x = tl.load(source + i + shift, i < readable)  # load
    tl.store(destination + i, x, i < writable)  # store


def test_a_load_past_either_end(launch):
    launch(copy, (2,), floats(100), floats(100), 100, 100, 0)
    assert fault(launch, copy, (2,), floats(100), floats(100), 102, 100, 0) == (
        "out of bounds: the load in program (1, 0, 0) of copy reaches index 100 of `source`, which has size 100",
        "load",
    )
    assert "(0, 0, 0) of copy reaches index -2 of" in fault(launch, copy, (2,), floats(100), floats(100), 99, 99, -2)[0]
    assert "index 0 of `source`, which has size 0" in fault(launch, copy, (1,), floats(0), floats(9), 9, 9, 0)[0]


def test_a_store_past_a_view_is_stopped_before_it_reaches_the_next_argument(launch):
    memory = floats(200)
    message, line = fault(launch, copy, (2,), memory[100:], memory[:100], 100, 101, 0)
    assert "index 100 of `destination`, which has size 100" in message and line == "store"
    np.testing.assert_array_equal(memory[64:], floats(200)[64:])


@tilewright.jit
def walk(matrix, out, rows, columns, steps):
    i, j = tl.arange(0, 8)[:, None], tl.arange(0, 16)[None, :]
    tile, total = matrix + i % rows * columns + j, tl.zeros((8, 16), tl.float32)
    for _ in range(steps):
        total += tl.load(tile)  # walk
        tile += 16
    tl.store(out + i * 16 + j, total)


def test_pointers_that_advance_in_a_loop(launch):
    launch(walk, (1,), floats(5 * 48), floats(128), 5, 48, 3)
    message, line = fault(launch, walk, (1,), floats(5 * 48), floats(128), 5, 48, 4)
    assert "index 240 of `matrix`" in message and line == "walk"


@tilewright.jit
def unrolled(x, stride, STEPS: tl.constexpr):
    tile = x + tl.arange(0, 4)
    for _ in tl.static_range(STEPS):
        tile += stride
    tl.store(tile, 1.0)


@pytest.mark.parametrize("target", ["interpret", "cpu"], indirect=True)
def test_a_long_chain_of_additions(launch):
    launch(unrolled, (1,), floats(804), 2, 400)
    assert "index 803 of `x`" in fault(launch, unrolled, (1,), floats(803), 2, 400)[0]


@tilewright.jit
def square(matrix, out, rows):
    i = tl.arange(0, 8)
    tl.store(out, tl.sum(tl.load(matrix + i[:, None] + 8 * i[None, :], i[:, None] < rows)))


def test_a_mask_on_one_axis_does_not_excuse_another(launch):
    launch(square, (1,), floats(60), floats(1), 4)
    assert "index 40 of `matrix`" in fault(launch, square, (1,), floats(40), floats(1), 4)[0]


@tilewright.jit
def scatter(indices, counts):
    tl.atomic_add(counts + tl.load(indices + tl.arange(0, 4)), 1)  # scatter


def test_loaded_indices(launch):
    counts = np.zeros(10, np.int32)
    launch(scatter, (2,), np.array([0, 9, 9, 3]), counts)
    assert counts.sum() == 8
    for index in (10, -1, 2**40):
        message, line = fault(launch, scatter, (1,), np.array([0, index, 9, 3]), counts)
        assert f"the atomic in program (0, 0, 0) of scatter reaches index {index} of `counts`" in message
        assert line == "scatter" and counts.sum() == 8


@tilewright.jit
def ping_pong(long, short, turns):
    i = tl.arange(0, 16)
    here, there = long, short
    for turn in range(turns):
        tl.store(here + i, 1.0, i <= 4 * turn)  # swapped
        here, there = there, here
    tl.store(tl.where(i % 2 == 0, long, short) + i, 2.0, i < 4 * turns)  # chosen


def test_a_pointer_that_may_come_from_either_argument(launch):
    launch(ping_pong, (1,), floats(16), floats(12), 3)
    for size, turns, index, blamed in ((12, 4, 12, "swapped"), (8, 3, 9, "chosen")):
        message, line = fault(launch, ping_pong, (1,), floats(16), floats(size), turns)
        assert f"index {index} of `short`" in message and line == blamed


@tilewright.jit
def far_row(x, out, row, stride, WIDE: tl.constexpr):
    x += (row.to(tl.int64) if WIDE else row) * stride
    for _ in range(row % 3):
        x += 1
    tl.store(out + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)))  # overflow


def test_an_offset_that_wraps_back_into_bounds(launch):
    message, line = fault(launch, far_row, (1,), floats(8), floats(4), 65536, 65536, False)
    assert message.startswith("32-bit overflow") and line == "overflow"
    assert f"index {2**32 + 1} of `x`, which has size 8, but wraps to 1" in message
    assert fault(launch, far_row, (1,), floats(8), floats(4), 65536, 65536, True)[0].startswith("out of bounds")


@tilewright.jit
def shifted(x, by, WIDE: tl.constexpr):
    i = tl.arange(0, 2) * 4
    tl.store(x + ((i * 2**30).to(tl.int64) << by if WIDE else i << by), 1.0)


def test_a_shift_by_a_run_time_amount(launch):
    launch(shifted, (1,), floats(17), 2, False)
    assert "reaches index 16 of `x`" in fault(launch, shifted, (1,), floats(16), 2, False)[0]
    assert f"means index {2**32} of `x`" in fault(launch, shifted, (1,), floats(17), 30, False)[0]
    assert f"means index {2**34} of `x`" in fault(launch, shifted, (1,), floats(17), 2, True)[0]


@tilewright.jit
def masked_after_wrapping(x, start, count):
    i = start + tl.arange(0, 8)
    tl.store(x + (i.to(tl.int64) + 2**31), 1.0, i < count)


@tilewright.jit
def hashed(x, seed):
    i = tl.arange(0, 8)
    tl.store(x + i, tl.load(x + ((i + seed) * 1103515245 & 7)))


def test_overflow_counts_only_in_an_offset_itself(launch):
    assert "overflow" in fault(launch, masked_after_wrapping, (1,), floats(8), 2**31 - 4, 0)[0]
    launch(hashed, (1,), floats(8), 2**30 + 5)


@tilewright.jit
def quotients(a, b, out, count, scale):
    i = tl.arange(0, 8)
    x, y = tl.load(a + i, i < count), tl.load(b + i, i < count)
    guarded = tl.where(y != 0, x // y, 0)
    if scale != 0:
        guarded += x // scale
    remainder = x % y  # tile
    tl.store(out + i, guarded + remainder, i < count - 1)
    tl.store(out + 7, count // (scale - 5))  # scalar


def test_division_by_zero_counts_only_where_it_has_an_effect(launch):
    a, b, out = np.arange(6, dtype=np.int32), np.array([1, 2, 3, 4, 0, 6], np.int32), np.zeros(8, np.int32)
    launch(quotients, (1,), a, b, out, 5, 0)
    message = "integer division by zero in program (0, 0, 0) of quotients"
    assert fault(launch, quotients, (1,), a, b, out, 6, 0) == (message, "tile")
    assert fault(launch, quotients, (1,), a, b, out, 5, 5) == (message, "scalar")


@tilewright.jit
def divide_repeatedly(a, b, count, stored, times, LAST: tl.constexpr):
    i = tl.arange(0, 8)
    x, y = tl.load(a + i, i < count), tl.load(b + i, i < count)
    for _ in range(times):
        x //= y  # carried
    tl.store(a + i, x % LAST, i < stored)  # constant


def test_a_spoilt_element_is_followed_through_a_loop(launch):
    a, b = np.full(8, 100, np.int32), np.full(8, 3, np.int32)
    launch(divide_repeatedly, (1,), a, b, 5, 5, 2, 50)
    assert a.tolist() == [11] * 5 + [100] * 3
    assert fault(launch, divide_repeatedly, (1,), a, b, 5, 6, 2, 50)[1] == "carried"
    assert fault(launch, divide_repeatedly, (1,), a, b, 5, 5, 2, 0)[1] == "constant"


@tilewright.jit
def rows_of_view(matrix, out, pitch, columns):
    i, j = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    tl.store(out + j, tl.load(matrix + tl.program_id(0) * pitch + j, j < columns))  # row
    tl.store(matrix + i * pitch + j, 0.0, j < columns + 1)  # tile


def test_the_gaps_of_a_view_are_not_its_own(launch):
    memory = floats(40).reshape(4, 10)
    launch(rows_of_view, (1,), memory.copy()[:, 2:7], floats(8), 10, 4)
    launch(rows_of_view, (1,), memory.copy()[::-1, 2:7], floats(8), -10, 4)
    assert fault(launch, rows_of_view, (1,), memory[:, 2:7], floats(8), 10, 6) == (
        "out of bounds: the load in program (0, 0, 0) of rows_of_view reaches index 5 of `matrix`, "
        "which has size 35 but is a view that holds only 5 of every 10",
        "row",
    )
    assert fault(launch, rows_of_view, (1,), memory[:, 2:7], floats(8), 10, 5)[1] == "tile"
    assert fault(launch, rows_of_view, (1,), floats(80)[::2], floats(8), 10, 2)[1] == "row"
    np.testing.assert_array_equal(memory.ravel(), floats(40))


@tilewright.jit
def ragged(x, length):
    i = tl.arange(0, 8)
    tl.store(x + i, tl.load(x + (i + 1) % length, i < length), i < length)
    tl.store(x + 7, tl.where(length > 0, 8 // length + 1, -1))
    tl.store(x + i, i // (length - 1), i < length)  # uniform


def test_one_divisor_for_all_counts_only_where_it_has_an_effect(launch):
    x = np.zeros(8, np.int32)
    launch(ragged, (1,), x, 0)
    assert x.tolist() == [0] * 7 + [-1]
    assert fault(launch, ragged, (1,), x, 1)[1] == "uniform"


@tilewright.jit
def scaled_twice(pair):
    tl.atomic_cas(pair[1] + tl.program_id(0) * 65536 * 65536, 0.0, 1.0)


def test_constant_factors_that_overflow_together(launch):
    message, _ = fault(launch, scaled_twice, (2,), (floats(1), floats(1)))
    assert f"overflow: the atomic in program (1, 0, 0) of scaled_twice means index {2**32} of `pair[1]`" in message


@tilewright.jit
def clamped(x, limit):
    i = tl.arange(0, 16)
    for step in tl.static_range(300):
        i = tl.minimum(i + 1, limit + step)
    tl.store(x + i, 1.0)


@pytest.mark.parametrize("target", ["cpu"], indirect=True)
def test_a_long_chain_of_clamps(launch):
    assert "index 315 of `x`" in fault(launch, clamped, (1,), floats(315), 1000)[0]


@tilewright.jit
def stepping(x, step):
    for k in range(tl.where(step < 0, 0, 8 // step)):  # loop
        tl.store(x + k, 1.0)


def test_a_quotient_that_counts_a_loop(launch):
    launch(stepping, (1,), floats(7), 3)
    assert fault(launch, stepping, (1,), floats(7), 0)[1] == "loop"
