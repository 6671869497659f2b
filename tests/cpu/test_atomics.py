"""Atomics on rows, which go several elements at a time where they can."""

import ml_dtypes
import numpy as np
import pytest
from machine_code import guarded

import tilewright
import tilewright.language as tl


@tilewright.jit(do_not_specialize=["n"])
def counted(totals, olds, n, shifts):
    i = tl.arange(0, 40)
    old = tl.atomic_add(totals + tl.program_id(0) % shifts + i, 1, i < n)
    tl.store(olds + tl.program_id(0) * n + i, old, i < n)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int64])
def test_each_element_is_updated_once_and_gives_its_old_value(cpu, dtype):
    for n in (40, 37, 8):
        totals, olds = guarded(np.arange(n).astype(dtype)), np.zeros((3, n), dtype)
        counted[(3,)](totals, olds, n, 1)
        np.testing.assert_array_equal(np.vstack([olds, totals]).astype(int), np.add.outer(range(4), range(n)))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_no_update_is_lost_when_threads_meet_at_different_alignments(monkeypatch, dtype):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "4")
    programs, totals = 30_000, np.zeros(42, dtype)
    olds = np.zeros((programs, 40), dtype)
    counted[(programs,)](totals, olds, 40, 3)
    np.testing.assert_array_equal(totals, np.convolve(np.ones(40), np.ones(3)) * programs / 3)
    tickets = np.concatenate([olds[shift::3, 20 - shift] for shift in range(3)])
    np.testing.assert_array_equal(np.sort(tickets), np.arange(programs))
