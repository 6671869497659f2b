"""Fused loops keep the order of the program: each tile is whole before the next operation starts."""

import numpy as np
import pytest
from samples import whole

import tilewright
import tilewright.language as tl

SHIFTS = (-300, -255, -33, -8, -1, 0, 1, 7, 32, 255, 256)


@tilewright.jit
def doubled(x, out, n):
    i = tl.arange(0, 256)
    tl.store(out + i, tl.load(x + i, i < n) * 2, i < n)


@pytest.mark.parametrize("n", [256, 250])
def test_an_output_that_overlaps_its_input(cpu, n):
    for shift in SHIFTS:
        memory = np.arange(1000, dtype=np.int32)
        expected = memory.copy()
        expected[400 + shift :][:n] = 2 * memory[400:][:n]
        doubled[(1,)](memory[400:], memory[400 + shift :], n)
        np.testing.assert_array_equal(memory, expected)


def test_an_output_that_starts_at_its_input_but_is_wider(cpu):
    memory = np.zeros(256, np.int32)
    narrow = memory.view(np.int16)
    narrow[:256] = np.arange(256)
    doubled[(1,)](narrow, memory, 256)
    np.testing.assert_array_equal(memory, 2 * np.arange(256))


@tilewright.jit(do_not_specialize=["read_step", "write_step"])
def rows_moved(x, out, read_step, write_step):
    i, j = tl.arange(0, 6)[:, None], tl.arange(0, 48)[None, :]
    tl.store(out + i * write_step + j, tl.load(x + i * read_step + j) + 1)


def test_rows_that_overlap_in_any_way(cpu):
    rows, columns = np.ogrid[:6, :48]
    for shift, read_step, write_step in (
        (0, 48, 48),
        (0, 48, 50),
        (0, 0, 48),
        (0, 20, 20),
        (48, 48, 48),
        (240, 48, -48),
        (7, -9, 64),
    ):
        memory = np.arange(1000, dtype=np.int32)
        expected = memory.copy()
        expected[300 + shift + rows * write_step + columns] = memory[300 + rows * read_step + columns] + 1
        rows_moved[(1,)](memory[300:], memory[300 + shift :], read_step, write_step)
        np.testing.assert_array_equal(memory, expected)


@tilewright.jit
def centred_after_clearing(x, cleared, out):
    i = tl.arange(0, 200)
    values = tl.load(x + i)
    peak = tl.max(values)
    tl.store(cleared + i, 0)
    tl.store(out + i, values - peak + tl.load(x + i))


def test_a_tile_is_not_loaded_again_once_its_memory_may_have_changed(cpu):
    x, out = whole(200), np.zeros(200, np.float32)
    expected = x - x.max()
    centred_after_clearing[(1,)](x, x, out)
    np.testing.assert_array_equal(out, expected)


@tilewright.jit
def transposed_in_place(x, out):
    i, j = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    tl.store(out + j * 32 + i, tl.load(x + i * 32 + j))


def test_a_transposition_in_place(cpu):
    x = np.arange(1024, dtype=np.float32).reshape(32, 32)
    expected = x.T.copy()
    transposed_in_place[(1,)](x, x)
    np.testing.assert_array_equal(x, expected)


@tilewright.jit(do_not_specialize=["turns"])
def cycled(tiles, turns):
    """Four tiles trade places, by way of views, a reduction and a dot that each read what another overwrites."""
    at = tiles + tl.arange(0, 256).reshape(16, 16)
    a, b, c, d = tl.load(at), tl.load(at + 256), tl.load(at + 512), tl.load(at + 768)
    for turn in range(turns):
        a, b, c = b, c.T, tl.flip(a, 1) - tl.max(c, 0)[None, :]
        if turn % 2:
            a, d = d, a
        d = tl.dot((d > 0).to(tl.float32), (b > 0).to(tl.float32), d)
    for k, tile in enumerate((a, b, c, d)):
        tl.store(at + 256 * k, tile)


def test_tiles_carried_in_cycles(cpu):
    for turns in (0, 1, 2, 5):
        tiles = whole(4, 16, 16)
        a, b, c, d = tiles.copy()
        for turn in range(turns):
            a, b, c = b, c.T, a[:, ::-1] - c.max(0)
            if turn % 2:
                a, d = d, a
            d = (d > 0).astype(np.float32) @ (b > 0) + d
        cycled[(1,)](tiles, turns)
        np.testing.assert_array_equal(tiles, [a, b, c, d])
