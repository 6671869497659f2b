"""The kernels of passes.py. Nothing here knows which compiler runs it."""

import triton
import triton.language as tl


@triton.jit
def scale_shift_relu(x_ptr, scale_ptr, shift_ptr, skip_ptr, out_ptr, n, BLOCK: tl.constexpr):
    """The end of a residual block, in the inputs' own precision."""
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = offs < n
    x = tl.load(x_ptr + offs, mask=live) * tl.load(scale_ptr + offs, mask=live) + tl.load(shift_ptr + offs, mask=live)
    tl.store(out_ptr + offs, tl.maximum(x, x * 0.01) + tl.load(skip_ptr + offs, mask=live), mask=live)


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
def adam(p_ptr, g_ptr, m_ptr, v_ptr, n, rate, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = offs < n
    p, g = tl.load(p_ptr + offs, mask=live).to(tl.float32), tl.load(g_ptr + offs, mask=live).to(tl.float32)
    m, v = tl.load(m_ptr + offs, mask=live).to(tl.float32), tl.load(v_ptr + offs, mask=live).to(tl.float32)
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    tl.store(m_ptr + offs, m, mask=live)
    tl.store(v_ptr + offs, v, mask=live)
    tl.store(p_ptr + offs, p - rate * m / (tl.sqrt(v) + 1e-8), mask=live)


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
