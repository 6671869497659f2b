"""The kernels of passes.py. Nothing here knows which compiler runs it."""

import triton
import triton.language as tl


@triton.jit
def add_leaky_relu(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = offs < n
    x = tl.load(x_ptr + offs, mask=live) + tl.load(y_ptr + offs, mask=live)
    tl.store(out_ptr + offs, tl.where(x > 0, x, x * 0.01), mask=live)


@triton.jit
def weighted_sum(x_ptr, y_ptr, out_ptr, n, terms, BLOCK: tl.constexpr):
    """Rows of x, weighted by y, in the inputs' own precision."""
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), x_ptr.dtype.element_ty)
    for term in range(terms):
        total += tl.load(x_ptr + term * n + offs, mask=offs < n) * tl.load(y_ptr + term)
    tl.store(out_ptr + offs, total, mask=offs < n)


@triton.jit
def axpby(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = offs < n
    x, y = tl.load(x_ptr + offs, mask=live), tl.load(y_ptr + offs, mask=live)
    tl.store(out_ptr + offs, x * 0.75 + y * 1.5, mask=live)


@triton.jit
def smooth_rows(x_ptr, out_ptr, rows, WIDTH: tl.constexpr):
    """A three-point stencil over short rows, written element by element."""
    for row in range(rows):
        start = (tl.program_id(0) * rows + row) * WIDTH
        for i in tl.static_range(WIDTH):
            at = x_ptr + start + i
            tl.store(out_ptr + start + i, 0.25 * tl.load(at) + 0.5 * tl.load(at + 1) + 0.25 * tl.load(at + 2))


@triton.jit
def modulated_norm(x_ptr, w_ptr, b_ptr, scale_ptr, shift_ptr, out_ptr, rows, n, BLOCK: tl.constexpr):
    """Adaptive layer norm, as in diffusion transformers, over several rows for each program."""
    cols = tl.arange(0, BLOCK)
    live = cols < n
    weight = tl.load(w_ptr + cols, mask=live)
    bias = tl.load(b_ptr + cols, mask=live)
    scale = tl.load(scale_ptr + cols, mask=live)
    shift = tl.load(shift_ptr + cols, mask=live)
    for row in range(tl.program_id(0) * rows, (tl.program_id(0) + 1) * rows):
        x = tl.load(x_ptr + row * n + cols, mask=live, other=0.0).to(tl.float32)
        centred = tl.where(live, x - tl.sum(x) / n, 0.0)
        normed = centred * tl.rsqrt(tl.sum(centred * centred) / n + 1e-6)
        y = normed * weight.to(tl.float32) + bias.to(tl.float32)
        tl.store(out_ptr + row * n + cols, y * (1 + scale.to(tl.float32)) + shift.to(tl.float32), mask=live)
