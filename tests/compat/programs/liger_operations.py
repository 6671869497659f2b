"""Prints, as JSON, how far each result and gradient of Liger's operations is from PyTorch's in float64."""

import json

import torch
import torch.nn.functional as F
from liger_kernel.ops import (
    LigerCrossEntropyFunction,
    LigerGELUMulFunction,
    LigerLayerNormFunction,
    LigerRMSNormFunction,
    LigerRopeFunction,
    LigerSiLUMulFunction,
)

torch.manual_seed(0)
BATCH, LENGTH, WIDTH, HEAD = 2, 13, 200, 24
ROWS = (BATCH, LENGTH, WIDTH)
ANGLES = torch.randn(1, LENGTH, HEAD // 2).repeat(1, 1, 2)
LABELS = torch.randint(1000, (BATCH * LENGTH,)).index_fill(0, torch.tensor([3, 7]), -100)


def rotate(x):
    first, second = x.chunk(2, -1)
    return x * ANGLES.cos() + torch.cat((-second, first), -1) * ANGLES.sin()


# For each: Liger's way, PyTorch's way, and the shapes of the inputs.
OPERATIONS = {
    "rms_norm": (
        lambda x, weight: LigerRMSNormFunction.apply(x, weight, 1e-6),
        lambda x, weight: F.rms_norm(x, (WIDTH,), weight, 1e-6),
        [ROWS, (WIDTH,)],
    ),
    "layer_norm": (
        lambda x, weight, bias: LigerLayerNormFunction.apply(x, weight, bias, 1e-6),
        lambda x, weight, bias: F.layer_norm(x, (WIDTH,), weight, bias, 1e-6),
        [ROWS, (WIDTH,), (WIDTH,)],
    ),
    "swiglu": (LigerSiLUMulFunction.apply, lambda gate, up: F.silu(gate) * up, [ROWS, ROWS]),
    "geglu": (LigerGELUMulFunction.apply, lambda gate, up: F.gelu(gate, approximate="tanh") * up, [ROWS, ROWS]),
    "rope": (
        lambda q, k: torch.cat(LigerRopeFunction.apply(q, k, ANGLES.cos(), ANGLES.sin()), 1),
        lambda q, k: torch.cat((rotate(q), rotate(k)), 1),
        [(BATCH, 6, LENGTH, HEAD), (BATCH, 3, LENGTH, HEAD)],
    ),
    "cross_entropy": (
        lambda logits: LigerCrossEntropyFunction.apply(logits, LABELS, None)[0],
        lambda logits: F.cross_entropy(logits, LABELS),
        [(BATCH * LENGTH, 1000)],
    ),
}


def results(function, inputs, dtype):
    leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
    out = function(*(leaf * 1 for leaf in leaves))  # Liger writes into its inputs
    forward = out.detach().clone()
    out.backward(torch.arange(2, out.numel() + 2).remainder(7).sub(3).view(out.shape).to(out.dtype))
    return [forward, *(leaf.grad for leaf in leaves)]


errors = {}
for name, (liger, plain, shapes) in OPERATIONS.items():
    for dtype in ("float32", "bfloat16"):
        inputs = [torch.randn(shape).to(getattr(torch, dtype)) for shape in shapes]
        pairs = zip(results(liger, inputs, getattr(torch, dtype)), results(plain, inputs, torch.float64), strict=True)
        errors[f"{name} {dtype}"] = [((ours - exact).norm() / exact.norm()).item() for ours, exact in pairs]
print(json.dumps(errors))
