"""PyTorch's compiler and Triton's tensor helpers, under the alias."""

import torch
import triton
import triton.language as tl


@triton.heuristics({"BLOCK": lambda named: triton.next_power_of_2(named["n"])})
@triton.jit
def double(source, out, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(source + offsets, offsets < n) * 2, offsets < n)


def model(x):
    out = torch.empty_like(x)
    double[(1,)](x.sin(), out, len(x))
    return out.cos()


compiled = torch.compile(model, backend="aot_eager")
for x in torch.randn(4, 50):
    torch.testing.assert_close(compiled(x), (2 * x.sin()).cos())

# Inductor reads Triton as it is imported. Its code for the CPU would need a C++ compiler, so this stops short of that.
import torch._inductor.compile_fx  # noqa: E402
import torch._inductor.runtime.triton_helpers  # noqa: E402

assert (
    torch._inductor.runtime.triton_compat.HAS_TRITON and not torch.utils._triton.has_triton()
) or torch.cuda.is_available()

bits = torch.tensor([3, -3], dtype=torch.int8)
out = torch.zeros(2, dtype=torch.int32)
double[(1,)](triton.reinterpret(bits, tl.uint8), out, 2)
assert out.tolist() == [6, 250] and triton.runtime.jit.mangle_type(bits.half()) == "*fp16"
print("fine")
