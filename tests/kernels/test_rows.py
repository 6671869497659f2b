"""Kernels that map elements or work along rows, on every target, against NumPy in f64."""

import numpy as np
import pytest
from samples import FLOATS, assert_close, normal

import tilewright
import tilewright.language as tl


@tilewright.jit
def scaled_sum(first, second, result, alpha, count, STEP: tl.constexpr):
    at = STEP * tl.program_id(0) + tl.arange(0, STEP)
    inside = at < count
    tl.store(result + at, alpha * tl.load(first + at, inside) + tl.load(second + at, inside), inside)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_masked_tail_leaves_the_rest_alone(launch, dtype):
    x, y = normal(2, 700, dtype=dtype)
    out = np.full(800, 9, dtype)
    launch(scaled_sum, (3,), x, y, out, 2.0, 700, 256)
    assert_close(out[:700], 2 * x.astype(float) + y.astype(float))
    assert (out[700:] == 9).all()


def test_unaligned_views_and_empty_work(launch):
    x, out = normal(300), np.zeros(300, np.float32)
    launch(scaled_sum, (2,), x[1:], x[3:], out[5:], 1.0, 257, 256)
    np.testing.assert_array_equal(out, np.pad(x[1:258] + x[3:260], (5, 38)))
    empty = np.zeros(0, np.float32)
    launch(scaled_sum, (1,), empty, empty, empty, 1.0, 0, 256)


@tilewright.jit
def gated(pairs, result, width, SPAN: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, SPAN)
    gate = tl.load(pairs + 2 * row * width + at, at < width).to(tl.float32)
    value = tl.load(pairs + (2 * row + 1) * width + at, at < width)
    tl.store(result + row * width + at, 0.5 * gate * (1 + tl.erf(gate * 0.7071067811865476)) * value, at < width)


def test_gated_activation(launch):
    from math import erf

    pairs, out = normal(3, 2, 100), np.empty((3, 100), np.float32)
    launch(gated, (3,), pairs, out, 100, 128)
    gate = pairs[:, 0].astype(float)
    assert_close(out, 0.5 * gate * (1 + np.vectorize(erf)(gate / np.sqrt(2))) * pairs[:, 1])


@tilewright.jit
def softmax(scores, result, rows, width, pitch, ROWS: tl.constexpr, SPAN: tl.constexpr):
    row = ROWS * tl.program_id(0) + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, SPAN)[None, :]
    inside = (row < rows) & (column < width)
    x = tl.load(scores + row * pitch + column, inside, -float("inf")).to(tl.float32)
    powers = tl.exp(x - tl.max(x, 1, keep_dims=True))
    tl.store(result + row * width + column, powers / tl.sum(powers, 1)[:, None], inside)


@pytest.mark.parametrize(
    ("dtype", "width", "tile"), [(FLOATS[0], 781, (1, 1024)), (FLOATS[1], 30, (4, 32)), (FLOATS[2], 45, (3, 48))]
)
def test_softmax(launch, dtype, width, tile):
    padded, out = 4 * normal(5, width + 3, dtype=dtype), np.empty((5, width), dtype)
    padded = padded.astype(dtype)
    launch(softmax, (-(-5 // tile[0]),), padded, out, 5, width, width + 3, *tile)
    powers = np.exp(padded[:, :width].astype(float))
    assert_close(out, powers / powers.sum(1, keepdims=True))


@tilewright.jit
def merge_moments(count, mean, spread, other_count, other_mean, other_spread):
    total = count + other_count
    share = tl.where(total == 0, 0.0, other_count / total)
    gap = other_mean - mean
    return total, mean + gap * share, spread + other_spread + gap * gap * count * share


@tilewright.jit
def normalize(x_ptr, gain, result, width, SPAN: tl.constexpr):
    at = tl.arange(0, SPAN)
    inside, start = at < width, tl.program_id(0) * width
    x = tl.load(x_ptr + start + at, inside, 0.0)
    _, mean, spread = tl.reduce((inside.to(tl.float32), x, tl.zeros_like(x)), 0, merge_moments)
    tl.store(result + start + at, (x - mean) * tl.rsqrt(spread / width + 1e-5) * tl.load(gain + at, inside), inside)


def test_layer_norm_by_welford(launch):
    x, gain, out = normal(3, 200) + 5, normal(200), np.empty((3, 200), np.float32)
    launch(normalize, (3,), x, gain, out, 200, 256)
    wide = x.astype(float)
    assert_close(out, (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5) * gain)


@tilewright.jit
def loss_and_gradient(logits, labels, losses, classes, STEP: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    label = tl.load(labels + row)
    logits += row * classes
    if label < 0:
        return
    top, total = -float("inf"), 0.0
    for first in range(0, classes, STEP):
        at = first + tl.arange(0, STEP)
        x = tl.load(logits + at, at < classes, -float("inf"))
        higher = tl.maximum(top, tl.max(x))
        total, top = total * tl.exp(top - higher) + tl.sum(tl.exp(x - higher)), higher
    tl.store(losses + row, top + tl.log(total) - tl.load(logits + label))
    for first in range(0, classes, STEP):
        at = first + tl.arange(0, STEP)
        tl.store(logits + at, tl.exp(tl.load(logits + at, at < classes) - top) / total - (at == label), at < classes)


def test_cross_entropy_overwrites_its_input(launch):
    logits, labels, losses = normal(3, 333), np.array([332, -100, 0]), np.zeros(3, np.float32)
    chances = np.exp(logits.astype(float)) / np.exp(logits.astype(float)).sum(1, keepdims=True)
    gradient = np.where(labels[:, None] < 0, logits, chances - (np.arange(333) == labels[:, None]))
    launch(loss_and_gradient, (3,), logits, labels, losses, 333, 128)
    assert_close(losses, [-np.log(chances[0, 332]), 0, -np.log(chances[2, 0])])
    assert_close(logits, gradient)


@tilewright.jit
def chain(decay, state, next_decay, next_state):
    return decay * next_decay, state * next_decay + next_state


@tilewright.jit
def recurrence(decays, inputs, states, tails, length, SPAN: tl.constexpr):
    at = tl.program_id(0) * length + tl.arange(0, SPAN)
    inside = tl.arange(0, SPAN) < length
    x = tl.load(inputs + at, inside, 0.0)
    tl.store(states + at, tl.associative_scan((tl.load(decays + at, inside, 1.0), x), 0, chain)[1], inside)
    tl.store(tails + at, tl.cumsum(x, reverse=True), inside)


def test_scans(launch):
    (decays, inputs), (states, tails) = normal(2, 2, 150), np.empty((2, 2, 150), np.float32)
    decays = np.tanh(decays)
    launch(recurrence, (2,), decays, inputs, states, tails, 150, 256)
    expected = inputs.astype(float)
    for step in range(1, 150):
        expected[:, step] += decays[:, step] * expected[:, step - 1]
    assert_close(states, expected)
    assert_close(tails, np.cumsum(inputs[:, ::-1].astype(float), 1)[:, ::-1])


@tilewright.jit
def rotate_pairs(x_ptr, angles, HEADS: tl.constexpr, DIM: tl.constexpr):
    tile = x_ptr + (tl.program_id(0) * HEADS + tl.arange(0, HEADS))[:, None] * DIM + tl.arange(0, DIM)
    real, imaginary = tl.split(tl.load(tile).reshape(HEADS, DIM // 2, 2))
    angle = tl.program_id(0) * tl.load(angles + tl.arange(0, DIM // 2))
    cos, sin = tl.cos(angle), tl.sin(angle)
    tl.store(tile, tl.interleave(real * cos - imaginary * sin, real * sin + imaginary * cos))


def test_rotary_embedding_in_place(launch):
    x, angles = normal(3, 4, 32), normal(16)
    expected = x.view(np.complex64) * np.exp(1j * np.arange(3)[:, None, None] * angles.astype(float))
    launch(rotate_pairs, (3,), x, angles, 4, 32)
    assert_close(x, expected.view(float))


@tilewright.jit
def best_of_row(scores, chosen, width, COUNT: tl.constexpr, SPAN: tl.constexpr):
    at = tl.arange(0, SPAN)
    x = tl.load(scores + tl.program_id(0) * width + at, at < width, -1)
    for rank in range(COUNT):
        winner = tl.argmax(x, 0)
        tl.store(chosen + tl.program_id(0) * COUNT + rank, winner)
        x = tl.where(at == winner, -1, x)


def test_top_k_takes_the_first_of_equals(launch):
    scores, chosen = np.random.default_rng(0).integers(0, 20, (2, 90), np.int32), np.empty((2, 6), np.int32)
    launch(best_of_row, (2,), scores, chosen, 90, 6, 128)
    np.testing.assert_array_equal(chosen, np.argsort(-scores, 1, kind="stable")[:, :6])


@tilewright.jit
def stack_machine(program, length, x_ptr, SPAN: tl.constexpr):
    top = tl.load(x_ptr + tl.arange(0, SPAN))
    below = tl.zeros_like(top)
    counter = 0
    while counter < length:
        code = tl.load(program + counter)
        counter += 1
        if code == 0:
            top, below = below, top
        elif code == 1:
            top += below
        elif code == 2:
            below = top * top
        elif code == 3:
            top = tl.sigmoid(top)
        elif code == 4:
            counter += 1
        elif code == 5:
            break
    tl.store(x_ptr + tl.arange(0, SPAN), top)


def test_a_bytecode_loop(launch):
    x = normal(64)
    expected = 1 / (1 + np.exp(-(x.astype(float) ** 2))) + x
    launch(stack_machine, (1,), np.array([2, 0, 9, 3, 4, 2, 1, 5, 3], np.int32), 9, x, 64)
    assert_close(x, expected)
