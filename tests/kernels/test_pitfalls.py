"""Kinds of kernel that tile compilers are known to get wrong, on every target."""

import ml_dtypes
import numpy as np
import pytest
from samples import whole

import tilewright
import tilewright.language as tl


@tilewright.jit
def staged_product(a, b, c, depth, FILL: tl.constexpr):
    i, k = tl.arange(0, 64), tl.arange(0, 16)
    total = tl.load(c + 64 * i[:, None] + i)
    for first in tl.range(0, depth, 16, num_stages=4):
        inside = first + k < depth
        left = tl.load(a + 80 * i[:, None] + first + k, inside[None, :], FILL)
        total = tl.dot(left, tl.load(b + 64 * (first + k)[:, None] + i, inside[:, None], FILL), total)
    tl.store(c + 64 * i[:, None] + i, total)


@pytest.mark.parametrize(("fill", "depths"), [(0.0, (0, 16, 32, 80)), (3.0, (40,))])
def test_a_pipelined_loop_of_any_length_and_fill(launch, fill, depths):
    a, b = whole(64, 80, dtype=np.float16), whole(80, 64, dtype=np.float16)
    for depth in depths:
        c = whole(64, 64)
        expected = c + a[:, :depth].astype(float) @ b[:depth].astype(float) + -depth % 16 * fill**2
        launch(staged_product, (1,), a, b, c, depth, fill)
        np.testing.assert_array_equal(c, expected)


@tilewright.jit
def write_then_read(written, read, seen, count):
    i = tl.arange(0, 256)
    addresses, inside = read + (255 - i), i < count
    tl.store(written + i, 2 * i)
    tl.store(seen + i, tl.load(addresses, inside, -1))


def test_a_load_sees_an_earlier_store_through_another_argument(launch):
    memory, seen = np.zeros(256, np.int32), np.zeros(256, np.int32)
    launch(write_then_read, (1,), memory, memory, seen, 200)
    assert seen.tolist() == [2 * (255 - i) for i in range(200)] + [-1] * 56


@tilewright.jit
def move(source, destination, SPAN: tl.constexpr):
    tl.store(destination + tl.arange(0, SPAN), tl.load(source + tl.arange(0, SPAN)))


def test_a_tile_is_read_whole_before_it_is_overwritten(launch):
    for source, destination in ((0, 1), (0, 24), (3, 0)):
        memory = np.arange(600, dtype=np.int32)
        expected = memory.copy()
        expected[destination:][:512] = memory[source:][:512]
        launch(move, (1,), memory[source:], memory[destination:], 512)
        np.testing.assert_array_equal(memory, expected)


@tilewright.jit
def digest_of_range(out, start, stop, step):
    digest, trips = 0, 0
    for index in range(start, stop, step):
        digest, trips = digest ^ index, trips + 1
    tl.store(out + tl.arange(0, 2), tl.join(digest, trips))


def test_range_is_pythons_for_any_step(launch):
    out, top = np.zeros(2, np.int32), 2**31 - 1
    for bounds in ((41, -3, -6), (2, 30, 7), (7, 2, 3), (2, 7, -3), (top - 9, top, 4), (-top, top, 2**30)):
        launch(digest_of_range, (1,), out, *bounds)
        assert out.tolist() == [np.bitwise_xor.reduce([0, *range(*bounds)]), len(range(*bounds))], bounds


@tilewright.jit
def prefix_of_row_sums(x, history, steps):
    i, j = tl.arange(0, 8), tl.arange(0, 128)
    so_far = tl.zeros((8,), tl.float32)
    for step in range(steps):
        so_far += tl.sum(tl.load(x + 1024 * step + 128 * i[:, None] + j), 1)
        tl.store(history + 8 * step + i, so_far)


def test_a_running_reduction_is_current_inside_its_loop(launch):
    x, history = whole(3, 8, 128), np.empty((3, 8), np.float32)
    launch(prefix_of_row_sums, (1,), x, history, 3)
    np.testing.assert_array_equal(history, x.sum(2).cumsum(0))


@tilewright.jit
def look_up_by_division(table, out, start):
    n = start + tl.arange(0, 128)
    tl.store(out + tl.arange(0, 128), tl.load(table + 64 + n // 16) * 1000 + tl.load(table + 64 + n % 16))


def test_division_in_an_address_truncates(launch):
    out = np.empty(128, np.int32)
    launch(look_up_by_division, (1,), np.arange(128, dtype=np.int32), out, -80)
    n = np.arange(-80, 48)
    np.testing.assert_array_equal(out, (64 + np.trunc(n / 16)) * 1000 + 64 + np.fmod(n, 16))


@tilewright.jit
def divide(a, b, out):
    i = tl.arange(0, 4)
    tl.store(out + i, tl.load(a + i) // tl.load(b + i))


def test_no_integer_division_kills_the_process(launch):
    out, least = np.empty(4, np.int32), -(2**31)
    launch(divide, (1,), np.array([7, least, -7, 0], np.int32), np.array([0, -1, 2, 0], np.int32), out)
    assert out.tolist() == [7, least, -3, 0]


@tilewright.jit
def take_tickets(dispenser, owners):
    ticket = tl.atomic_add(dispenser, 1)
    pair = tl.atomic_add(dispenser + 1 + tl.arange(0, 2), 1)
    tl.store(owners + 64 * ticket + tl.arange(0, 64), tl.program_id(0))
    tl.atomic_add(dispenser + 3, tl.sum(pair))


def test_an_atomic_on_few_elements_happens_once(launch):
    dispenser, owners = np.zeros(4, np.int32), np.full((5, 64), -1, np.int32)
    launch(take_tickets, (5,), dispenser, owners)
    assert dispenser.tolist() == [5, 5, 5, 20]
    np.testing.assert_array_equal(np.sort(owners, 0), np.arange(5).repeat(64).reshape(5, 64))


@tilewright.jit
def tally(totals, count):
    i = tl.arange(0, 16)
    tl.atomic_add(totals + i % 3, 1.0, i < count)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_atomics_on_narrow_floats_that_share_a_word(launch, dtype):
    totals = np.ones(4, dtype)
    launch(tally, (20,), totals, 7)
    assert totals.tolist() == [61, 41, 41, 1]


@tilewright.jit
def add_under_lock(lock, total, x):
    i = tl.arange(0, 128)
    mine = tl.load(x + 128 * tl.program_id(0) + i)
    while tl.atomic_cas(lock, 0, 1) != 0:
        pass
    tl.store(total + i, tl.load(total + i) + mine)
    tl.atomic_xchg(lock, 0)


def test_a_spin_lock_orders_plain_accesses(launch):
    x, total = whole(6, 128), np.zeros(128, np.float32)
    launch(add_under_lock, (6,), np.zeros(1, np.int32), total, x)
    np.testing.assert_array_equal(total, x.sum(0))


@tilewright.jit
def convert(x, out):
    i = 2048 * tl.program_id(0) + tl.arange(0, 2048)
    tl.store(out + i, tl.load(x + i))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_narrowing_rounds_once_to_even(launch, dtype):
    """On every f16 from the least subnormal up to 448."""
    x = np.arange(12 * 2048, dtype=np.uint16).view(np.float16).clip(0, 448)
    x[::3] *= -1
    out = np.empty(len(x), dtype)
    launch(convert, (12,), x, out)
    np.testing.assert_array_equal(out.astype(float), x.astype(float).astype(dtype).astype(float))


@tilewright.jit
def rotate_three(out, turns):
    i = tl.arange(0, 128)
    a, b, c = i, 2 * i, i * i
    for _ in range(turns):
        a, b, c = b, c, a - tl.flip(b, 0)
    tl.store(out + i, a + 3 * b + 5 * c)


def test_carried_tiles_change_at_once(launch):
    out, i = np.empty(128, np.int32), np.arange(128)
    launch(rotate_three, (1,), out, 7)
    a, b, c = i, 2 * i, i * i
    for _ in range(7):
        a, b, c = b, c, a - b[::-1]
    np.testing.assert_array_equal(out, a + 3 * b + 5 * c)


@tilewright.jit
def late_rows_of_a_scan(x, out, first):
    i, j = tl.arange(0, 16)[:, None], tl.arange(0, 24)
    tl.store(out + 24 * i + j, tl.cumsum(tl.load(x + 24 * i + j), 0), i >= first)


def test_a_scan_runs_through_rows_that_are_not_stored(launch):
    x, out = whole(16, 24), np.zeros((16, 24), np.float32)
    launch(late_rows_of_a_scan, (1,), x, out, 3)
    np.testing.assert_array_equal(out, x.cumsum(0) * (np.arange(16)[:, None] >= 3))


@tilewright.jit
def reshaped_scan(x):
    i = tl.arange(0, 8)
    tl.store(x + i[None, :], tl.cumsum(tl.load(x + i))[None, :])


def test_a_scan_of_one_register_is_seen_through_a_reshape(launch):
    x = np.ones(8, np.float32)
    launch(reshaped_scan, (1,), x)
    assert x.tolist() == list(range(1, 9))


@tilewright.jit
def sum_past_the_mask(x, out, count):
    i = tl.arange(0, 100)
    value = tl.load(x + i, i < count, 2.0)
    tl.store(out, tl.sum(tl.exp2(value)))
    tl.store(out + 1, tl.min(1 / value))


def test_masked_off_elements_count_and_padding_does_not(launch):
    out = np.empty(2, np.float32)
    launch(sum_past_the_mask, (1,), np.ones(10, np.float32), out, 10)
    np.testing.assert_allclose(out, [10 * 2 + 90 * 4, 0.5], rtol=1e-6)
