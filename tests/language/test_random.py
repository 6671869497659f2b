"""Philox against known answers, and the streams made of it."""

import numpy as np
from evaluating import evaluate, interpret

import tilewright.language as tl


def test_known_answers_of_32_bits(launch):
    counters = np.uint32([[0, 0x243F6A88], [0, 0x85A308D3], [0, 0x13198A2E], [0, 0x03707344]])
    words = evaluate(launch, tl.philox, np.uint64([0, 0x299F31D0_A4093822]), *counters)
    assert np.transpose(words).tolist() == [
        [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ]


def test_64_bits_against_numpy():
    words = evaluate(interpret, tl.philox, np.uint64(99), *np.uint64([8, 6, 5, 4]))
    assert list(words) == list(np.random.Philox(key=99, counter=[7, 6, 5, 4]).random_raw(4))


def test_the_offset_fills_two_counter_words():
    def both(offset):
        return tl.randint(3, offset), tl.philox(3, 5, 2, 0, 0)[0]

    wide, spelled_out = evaluate(interpret, both, np.int64(2 << 32 | 5))
    assert wide == spelled_out


def test_uniform_floats_stay_below_one():
    values = evaluate(interpret, tl.uint_to_uniform_float, np.uint32([0, 2**32 - 1, 2**31 - 1, 2**31]))
    assert values.tolist() == [0, 0, 1 - 2**-24, 1 - 2**-24]


def test_distributions():
    uniform, normal = evaluate(interpret, lambda i: (tl.rand(1, i), tl.randn(1, i)), np.arange(40_000, dtype="i4"))
    np.testing.assert_allclose(np.quantile(uniform, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.01)
    np.testing.assert_allclose(np.quantile(normal, [0.0228, 0.5, 0.8413]), [-2, 0, 1], atol=0.04)
