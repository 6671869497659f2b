"""Fits a scale with two gloo ranks, through an autotuned kernel. Each rank prints the weight that it ends with."""

import sys

import torch
import torch.distributed as distributed
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], ["n"])
@triton.jit
def product(a, b, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(a + offsets, offsets < n) * tl.load(b + offsets, offsets < n), offsets < n)


def multiply(a, b):
    out = torch.empty_like(a)
    product[lambda meta: (triton.cdiv(len(a), meta["BLOCK"]),)](a, b, out, len(a))
    return out


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x)
        return multiply(x, weight)

    @staticmethod
    def backward(context, gradient):
        return None, multiply(gradient, *context.saved_tensors)


rank, meeting = int(sys.argv[1]), sys.argv[2]
distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
weight, x = torch.zeros(100, requires_grad=True), torch.ones(100)
for _ in range(30):
    (gradient,) = torch.autograd.grad((Scale.apply(x, weight) - (2 + 2 * rank)).square().sum(), weight)
    distributed.all_reduce(gradient)
    weight.data -= 0.125 * gradient
distributed.destroy_process_group()
print(weight.min().item(), weight.max().item())
