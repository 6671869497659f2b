"""A thread keeps packed operands from one program to the next. It must never use one that is out of date."""

import numpy as np
import pytest
from samples import whole

import tilewright
import tilewright.language as tl


@pytest.fixture(autouse=True)
def programs_in_order(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "1")


@tilewright.jit(do_not_specialize=["depth"])
def products(a, b, out, changed, widths, depth, CHANGE: tl.constexpr):
    """Each program multiplies its own 32 rows by the first columns of the same `b`, and may then change something."""
    i, j, program = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :], tl.program_id(0)
    total, width = tl.zeros((32, 32), tl.float32), tl.load(widths + program)
    for k in range(0, depth, 32):
        right = tl.load(b + (k + i) * 32 + j, j < width, 0.0)
        total = tl.dot(tl.load(a + (program * 32 + i) * depth + k + j), right, total)
    tl.store(out + (program * 32 + i) * 32 + j, total)
    if CHANGE == "tile":
        tl.store(changed + i * 32 + j, program)
    elif CHANGE == "element":
        tl.store(changed + 1023, program)
    elif CHANGE == "scatter":
        tl.store(changed + j * j, program)
    elif CHANGE == "atomic":
        tl.atomic_xchg(changed + j, program, sem="relaxed")


CHANGES = {"tile": slice(1024), "element": 1023, "scatter": np.arange(32) ** 2, "atomic": slice(32)}


def check(a, b, widths, change=None):
    out, expected, current = np.zeros((len(a), 32, 32), np.float32), [], b.copy()
    for program, width in enumerate(widths):
        expected.append(a[program] @ (current * (np.arange(32) < width)))
        current[32:].ravel()[CHANGES.get(change, [])] = program
    kernel = products[(len(a),)](a, b, out, b[32:], np.array(widths), len(b), change)
    np.testing.assert_array_equal(out, expected)
    return kernel


def test_tiles_are_kept_but_not_from_one_launch_to_the_next():
    a, b = whole(4, 32, 96), whole(96, 32)
    for _ in range(4):
        kernel = check(a, b, [32] * 4)
        b += 1
    assert kernel.metadata.scratch_bytes > 1 << 20


def test_tiles_from_one_address_may_differ_in_their_masks():
    check(whole(6, 32, 64), whole(64, 32), [32, 5, 32, 6, 5, 0])


@pytest.mark.parametrize("change", CHANGES)
def test_a_write_through_another_argument_is_seen(change):
    check(whole(4, 32, 96), whole(96, 32), [32] * 4, change)


def test_more_tiles_than_there_is_room_for():
    check(whole(3, 32, 64_000), whole(64_000, 32), [32] * 3)
    check(whole(6, 32, 24_000), whole(24_000, 32), [32, 32, 7, 8, 32, 7])
