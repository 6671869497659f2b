"""Kernels for upstream Triton to compile. Between them they make it use most of the instructions that it knows."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def row_softmax(source, result, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places = tl.program_id(0) * width + columns
    row = tl.load(source + places, columns < width, -float("inf")).to(tl.float32)
    row = tl.exp(row - tl.max(row))
    tl.store(result + places, row / tl.sum(row), columns < width)


@triton.jit
def scan(source, result, ROWS: tl.constexpr, COLUMNS: tl.constexpr, AXIS: tl.constexpr, REVERSE: tl.constexpr):
    places = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)
    tl.store(result + places, tl.cumsum(tl.load(source + places), AXIS, reverse=REVERSE))


@triton.jit
def transpose(source, result, height, width, SIDE: tl.constexpr):
    down = tl.program_id(0) * SIDE + tl.arange(0, SIDE)[:, None]
    across = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[None, :]
    inside = (down < height) & (across < width)
    tl.store(result + across * height + down, tl.load(source + down * width + across, inside), inside)


@triton.jit
def gemm(
    a,
    b,
    c,
    rows,
    columns,
    depth,
    a_down,
    a_across,
    b_down,
    b_across,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), c.dtype.element_ty)
    for first in range(0, depth, BK):
        k = first + tl.arange(0, BK)
        left = tl.load(a + m * a_down + k[None, :] * a_across, (m < rows) & (k[None, :] < depth), 0.0)
        right = tl.load(b + k[:, None] * b_down + n * b_across, (k[:, None] < depth) & (n < columns), 0.0)
        total = tl.dot(left, right, total, out_dtype=c.dtype.element_ty)
    tl.store(c + m * columns + n, total, (m < rows) & (n < columns))


@triton.jit
def gemm_of_descriptors(a, b, c, depth, SPECIALIZE: tl.constexpr):
    m, n = tl.program_id(0) * c.block_shape[0], tl.program_id(1) * c.block_shape[1]
    total = tl.zeros(c.block_shape, tl.float32)
    for k in tl.range(0, depth, a.block_shape[1], warp_specialize=SPECIALIZE):
        total = tl.dot(a.load([m, k]), b.load([n, k]).T, total)
    c.store([m, n], total.to(c.dtype))


@triton.jit
def gemm_making_descriptors(
    a, b, c, rows, columns, depth, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPECIALIZE: tl.constexpr
):
    left = tl.make_tensor_descriptor(a, [rows, depth], [depth, 1], [BM, BK])
    right = tl.make_tensor_descriptor(b, [columns, depth], [depth, 1], [BN, BK])
    gemm_of_descriptors(
        left, right, tl.make_tensor_descriptor(c, [rows, columns], [columns, 1], [BM, BN]), depth, SPECIALIZE
    )


@triton.jit
def fold_boxes(source, result, planes, height, width, WIDTH: tl.constexpr):
    """Adds the planes of a tensor, shifted by a row, with the copy engine's own reduction."""
    boxes = tl.make_tensor_descriptor(source, [planes, height, width], [height * width, width, 1], [1, 16, WIDTH])
    sums = tl.make_tensor_descriptor(result, [height, width], [width, 1], [16, WIDTH])
    row, column = tl.program_id(1) * 16, tl.program_id(2) * WIDTH
    sums.atomic_add([row, column], boxes.load([tl.program_id(0), row - 1, column]).reshape(16, WIDTH))


@triton.jit
def attention(q, k, v, result, length, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    queries, features = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)[None, :]
    query = tl.load(q + queries[:, None] * D + features)
    best, denominator = tl.full((BM,), -1e30, tl.float32), tl.zeros((BM,), tl.float32)
    numerator = tl.zeros((BM, D), tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * BM, BN):
        keys = first + tl.arange(0, BN)
        logits = tl.dot(query, tl.load(k + keys[:, None] * D + features).T) * D**-0.5
        logits = tl.where(keys <= queries[:, None], logits, -1e30)
        shrink, best = best, tl.maximum(best, tl.max(logits, 1))
        shrink, weights = tl.exp(shrink - best), tl.exp(logits - best[:, None])
        denominator = denominator * shrink + tl.sum(weights, 1)
        values = tl.load(v + keys[:, None] * D + features)
        numerator = tl.dot(weights.to(values.dtype), values, numerator * shrink[:, None])
    tl.store(result + queries[:, None] * D + features, numerator / denominator[:, None])


@triton.jit
def convert(source, result, SIZE: tl.constexpr, ROUNDING: tl.constexpr):
    places = tl.arange(0, SIZE)
    tl.store(result + places, tl.load(source + places).to(result.dtype.element_ty, ROUNDING))


@triton.jit
def arithmetic(first, second, result, SIZE: tl.constexpr):
    places = tl.arange(0, SIZE)
    a, b = tl.load(first + places), tl.load(second + places)
    if a.dtype.is_int():
        shift = b & (a.dtype.primitive_bitwidth - 1)
        particular = (a // b, a % b, a << shift, a >> shift, a ^ ~b)
    else:
        particular = (a / b, tl.fma(a, b, a))
    values = (a + b, a - b, a * b, tl.minimum(a, b), tl.maximum(a, b), tl.abs(a), a < b) + particular  # noqa: RUF005
    for row in tl.static_range(len(values)):
        tl.store(result + row * SIZE + places, values[row])


@triton.jit
def library(source, result, SIZE: tl.constexpr):
    places = tl.arange(0, SIZE)
    x = tl.load(source + places)
    values = (
        libdevice.sin(x), libdevice.tan(x), libdevice.exp(-x), libdevice.log(x), libdevice.tanh(x), libdevice.erf(x),
        libdevice.atan(x), libdevice.cbrt(x), libdevice.pow(x, 1 / (x + 1)), libdevice.fmod(x, 0 * x + 3),
        libdevice.lgamma(x + 3), libdevice.sqrt(x), libdevice.rsqrt(x), libdevice.floor(x), libdevice.log1p(x),
    )  # fmt: skip
    for row in tl.static_range(len(values)):
        tl.store(result + row * SIZE + places, values[row])


@triton.jit
def rankings(source, ordered, largest, counts, picked, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    places = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)
    x = tl.load(source + places)
    tl.store(ordered + places, tl.sort(x))
    tl.store(largest + tl.arange(0, ROWS), tl.argmax(x, 1))
    tl.store(counts + tl.arange(0, COLUMNS), tl.histogram(tl.ravel(x), COLUMNS))
    tl.store(picked + places, tl.gather(x, x, 1))


@triton.jit
def philox_block(result):
    words = tl.randint4x(0, tl.zeros((1,), tl.int32))
    for position in tl.static_range(4):
        tl.store(result + position + tl.arange(0, 1), words[position])


@triton.jit
def scatter(source, bins, sums, maxima, SIZE: tl.constexpr):
    places = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    x, bin = tl.load(source + places), tl.load(bins + places)
    tl.atomic_add(sums + bin, x)
    tl.atomic_max(maxima + bin, x.to(maxima.dtype.element_ty))


@triton.jit
def take_turns(turn, totals, SIZE: tl.constexpr):
    """Each program waits for the one after it."""
    while tl.atomic_cas(turn, tl.program_id(0), -1) != tl.program_id(0):
        pass
    places = totals + tl.arange(0, SIZE)
    tl.store(places, tl.load(places) * 10 + tl.program_id(0))
    tl.debug_barrier()
    tl.atomic_xchg(turn, tl.program_id(0) - 1)


@triton.jit(noinline=True)
def _collatz_steps(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@triton.jit
def collatz(result):
    tl.store(result + tl.program_id(0), _collatz_steps(tl.program_id(0) + 1))


@triton.jit
def print_and_assert(source):
    x = tl.load(source + tl.arange(0, 32))
    tl.device_print("x", x)
    tl.device_assert(x < 31, "too large")
