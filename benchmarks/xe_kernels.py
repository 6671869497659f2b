"""What `xe.py` builds, with matmul and attention by block pointers, the form in which Intel's Triton is best."""

from typing import NamedTuple

import kernels
import model_kernels
import triton
import triton.language as tl


@triton.jit
def matmul_blocks(a_ptr, b_ptr, c_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row, col = tl.program_id(0) * BM, tl.program_id(1) * BN
    a = tl.make_block_ptr(a_ptr, (M, K), (K, 1), (row, 0), (BM, BK), (1, 0))
    b = tl.make_block_ptr(b_ptr, (K, N), (N, 1), (0, col), (BK, BN), (1, 0))
    acc = tl.zeros((BM, BN), tl.int32 if a_ptr.dtype.element_ty == tl.int8 else tl.float32)
    for _ in range(0, K, BK):
        acc = tl.dot(tl.load(a, boundary_check=(0, 1)), tl.load(b, boundary_check=(0, 1)), acc, out_dtype=acc.dtype)
        a, b = tl.advance(a, (0, BK)), tl.advance(b, (BK, 0))
    c = tl.make_block_ptr(c_ptr, (M, N), (N, 1), (row, col), (BM, BN), (1, 0))
    tl.store(c, acc.to(c_ptr.dtype.element_ty), boundary_check=(0, 1))


@triton.jit
def attention_blocks(q_ptr, k_ptr, v_ptr, out_ptr, length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Over (heads, length, D), with no mask; length is a multiple of BM and BN."""
    head, row = tl.program_id(1).to(tl.int64) * length * D, tl.program_id(0) * BM
    q = tl.load(tl.make_block_ptr(q_ptr + head, (length, D), (D, 1), (row, 0), (BM, D), (1, 0)))
    keys = tl.make_block_ptr(k_ptr + head, (D, length), (1, D), (0, 0), (D, BN), (0, 1))
    values = tl.make_block_ptr(v_ptr + head, (length, D), (D, 1), (0, 0), (BN, D), (1, 0))
    acc = tl.zeros((BM, D), tl.float32)
    peak, mass = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    scale *= 1.4426950408889634
    for _ in range(0, length, BN):
        scores = tl.dot(q, tl.load(keys)) * scale
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        mass = mass * decay + tl.sum(weights, axis=1)
        acc = tl.dot(weights.to(q.dtype), tl.load(values), acc * decay[:, None])
        peak = new_peak
        keys, values = tl.advance(keys, (0, BN)), tl.advance(values, (BN, 0))
    out = tl.make_block_ptr(out_ptr + head, (length, D), (D, 1), (row, 0), (BM, D), (1, 0))
    tl.store(out, (acc / mass[:, None]).to(q.dtype))


class Case(NamedTuple):
    kernel: object
    constants: dict
    num_warps: int
    element: str = "fp16"

    def source(self, pointer_attributes=()):
        """With aligned pointers, and sizes that are multiples of 16."""
        types = {name: self._type_of(name) for name in self.kernel.arg_names}
        attributes = {
            (index,): [["tt.divisibility", 16], *(pointer_attributes if each.startswith("*") else ())]
            for index, each in enumerate(types.values())
            if each not in ("fp32", "constexpr")
        }
        return triton.compiler.ASTSource(self.kernel, types, self.constants, attributes)

    def _type_of(self, name):
        if name in self.constants:
            return "constexpr"
        if name in ("c_ptr", "out_ptr") and self.element == "i8":
            return "*fp32"
        return f"*{self.element}" if name.endswith("_ptr") else "fp32" if name in ("eps", "scale") else "i32"


# The tiles and warps are from the tutorials and benchmarks of intel/intel-xpu-backend-for-triton.
LARGE, SMALL = {"BM": 256, "BN": 256, "BK": 32}, {"BM": 128, "BN": 128, "BK": 32}
DEEP = {"BM": 128, "BN": 256, "BK": 64}
ROW_MAJOR = {"GROUP": 4, "a_col": 1, "b_col": 1, "c_col": 1}
LINEAR = {"GROUP": 4, "a_col": 1, "b_row": 1, "c_col": 1}
CASES = {
    "matmul-256x256x32": Case(kernels.matmul, LARGE | ROW_MAJOR, 32),
    "matmul-128x128x32": Case(kernels.matmul, SMALL | ROW_MAJOR, 32),
    "matmul-bf16-256x256x32": Case(kernels.matmul, LARGE | ROW_MAJOR, 32, "bf16"),
    "matmul-linear-256x256x32": Case(kernels.matmul, LARGE | LINEAR, 32),
    "matmul-int8-128x256x64": Case(model_kernels.matmul_int8, DEEP, 32, "i8"),
    "blocks-256x256x32": Case(matmul_blocks, LARGE, 32),
    "blocks-128x128x32": Case(matmul_blocks, SMALL, 32),
    "blocks-bf16-256x256x32": Case(matmul_blocks, LARGE, 32, "bf16"),
    "blocks-int8-128x256x64": Case(matmul_blocks, DEEP, 32, "i8"),
    "attention-d64": Case(kernels.causal_attention, {"D": 64, "BM": 128, "BN": 64}, 8),
    "attention-d128": Case(kernels.causal_attention, {"D": 128, "BM": 128, "BN": 64}, 16),
    "attention-blocks-d64": Case(attention_blocks, {"D": 64, "BM": 128, "BN": 64}, 8),
    "attention-blocks-d128": Case(attention_blocks, {"D": 128, "BM": 128, "BN": 64}, 16),
    "add": Case(kernels.add, {"BLOCK": 1024}, 4),
    "swiglu": Case(kernels.swiglu, {"BLOCK": 1024}, 4),
    "softmax": Case(kernels.softmax, {"BLOCK": 4096}, 8),
    "layer_norm": Case(kernels.layer_norm, {"BLOCK": 4096}, 8),
    "cumsum": Case(kernels.cumsum, {"BLOCK": 4096}, 8),
    "transpose": Case(kernels.transpose, {"BLOCK": 64}, 8),
}
