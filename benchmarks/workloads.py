"""Each workload pairs a kernel launch with the PyTorch call that a user would write instead."""

from collections.abc import Callable
from dataclasses import dataclass

import kernels
import torch
import torch.nn.functional as F
import triton

Config = dict[str, int]


@dataclass(frozen=True)
class Scale:
    """Where a run happens and how large its inputs are: 'tiny' (ragged), 'cpu', 'gpu' or 'host'.

    The last has a GPU's tiles at a CPU's sizes, for a GPU that runs on the host's tensors.
    """

    device: str
    dtype: torch.dtype
    size: str
    shape: tuple[int, ...] | int | None = None  # in place of the workload's own

    def dimensions(self, tiny, cpu, gpu):
        return self.shape or self.pick(tiny, cpu, cpu if self.size == "host" else gpu)

    def pick(self, tiny, cpu, gpu):
        return {"tiny": tiny, "cpu": cpu, "gpu": gpu, "host": gpu}[self.size]

    def randn(self, *shape: int) -> torch.Tensor:
        return torch.randn(*shape, device=self.device).to(self.dtype)


@dataclass
class Workload:
    inputs: tuple[torch.Tensor, ...]
    out: torch.Tensor
    launch: Callable[[Config], object]
    peer: Callable[..., torch.Tensor]
    configs: list[Config]
    flops: float = 0.0
    exact: Callable[..., torch.Tensor] | None = None  # the reference, where that is not the peer in float64


def _blocks(*sizes: int) -> list[Config]:
    return [{"BLOCK": size, "num_warps": warps} for size in sizes for warps in (4, 8)]


def _elementwise(s: Scale, kernel, peer) -> Workload:
    n = s.dimensions(3001, 1 << 24, 1 << 27)
    x, y = s.randn(n), s.randn(n)
    out = torch.empty_like(x)

    def launch(c):
        return kernel[(triton.cdiv(n, c["BLOCK"]),)](x, y, out, n, **c)

    return Workload((x, y), out, launch, peer, _blocks(1024, 4096))


def add(s: Scale) -> Workload:
    return _elementwise(s, kernels.add, torch.add)


def swiglu(s: Scale) -> Workload:
    return _elementwise(s, kernels.swiglu, lambda gate, up: F.silu(gate) * up)


def _rows(s: Scale) -> tuple[torch.Tensor, torch.Tensor, int, int, list[Config]]:
    rows, cols = s.dimensions((7, 781), (2048, 3072), (16384, 6144))
    x = s.randn(rows, cols)
    return x, torch.empty_like(x), rows, cols, _blocks(triton.next_power_of_2(cols))


def softmax(s: Scale) -> Workload:
    x, out, rows, cols, configs = _rows(s)

    def launch(c):
        return kernels.softmax[(rows,)](x, out, x.stride(0), cols, **c)

    return Workload((x,), out, launch, lambda x: x.softmax(-1), configs)


def layer_norm(s: Scale) -> Workload:
    x, out, rows, cols, configs = _rows(s)
    w, b = s.randn(cols), s.randn(cols)

    def launch(c):
        return kernels.layer_norm[(rows,)](x, w, b, out, x.stride(0), cols, 1e-5, **c)

    return Workload((x, w, b), out, launch, lambda x, w, b: F.layer_norm(x, (cols,), w, b), configs)


def cumsum(s: Scale) -> Workload:
    x, out, rows, cols, configs = _rows(s)
    return Workload((x,), out, lambda c: kernels.cumsum[(rows,)](x, out, cols, **c), lambda x: x.cumsum(-1), configs)


def cross_entropy(s: Scale) -> Workload:
    rows, classes = s.dimensions((5, 2503), (256, 50257), (4096, 128256))
    logits = s.randn(rows, classes)
    target = torch.randint(classes, (rows,), device=s.device)
    out = s.randn(rows)

    def launch(c):
        return kernels.cross_entropy[(rows,)](logits, target, out, logits.stride(0), classes, **c)

    def peer(logits, target):
        return F.cross_entropy(logits, target, reduction="none")

    return Workload((logits, target), out, launch, peer, _blocks(1024, 4096))


def transpose(s: Scale) -> Workload:
    rows, cols = s.dimensions((70, 45), (2048, 3072), (8192, 12288))
    x, out = s.randn(rows, cols), s.randn(cols, rows)

    def launch(c):
        grid = (triton.cdiv(rows, c["BLOCK"]), triton.cdiv(cols, c["BLOCK"]))
        return kernels.transpose[grid](x, out, rows, cols, **c)

    return Workload((x,), out, launch, lambda x: x.t().contiguous(), _blocks(32, 64))


def _matmul(s: Scale, M: int, N: int, K: int, b_transposed: bool = False) -> Workload:
    a, out = s.randn(M, K), s.randn(M, N)
    b = s.randn(N, K).t() if b_transposed else s.randn(K, N)
    tiles = s.pick(
        [(32, 32, 32, 4, 3)],
        [(64, 64, 64, 4, 2), (128, 128, 64, 4, 2), (128, 256, 128, 4, 2), (256, 256, 128, 4, 2)],
        [(128, 256, 64, 8, 3), (128, 256, 64, 8, 4), (128, 128, 64, 4, 4), (128, 128, 64, 8, 3), (64, 128, 64, 4, 4)],
    )
    configs = [dict(zip(("BM", "BN", "BK", "num_warps", "num_stages"), t, strict=True), GROUP=8) for t in tiles]

    def launch(c):
        grid = (triton.cdiv(M, c["BM"]) * triton.cdiv(N, c["BN"]),)
        return kernels.matmul[grid](a, b, out, M, N, K, *a.stride(), *b.stride(), *out.stride(), **c)

    return Workload((a, b), out, launch, torch.matmul, configs, 2.0 * M * N * K)


def matmul(s: Scale) -> Workload:
    return _matmul(s, *s.dimensions((64, 96, 128), (1024, 1024, 1024), (4096, 4096, 4096)))


def matmul_linear(s: Scale) -> Workload:
    """x @ W.T, as in a linear layer, on sizes that no tile divides."""
    return _matmul(s, *s.dimensions((37, 50, 71), (1000, 3000, 776), (4000, 11008, 4112)), b_transposed=True)


def by_heads(reference):
    """In float64 PyTorch holds every score, several times over: all heads at once would take tens of gigabytes."""
    return lambda *inputs: torch.cat([*map(reference, *(each.split(4, -3) for each in inputs))], -3)


def attention(s: Scale) -> Workload:
    heads, length, D = s.dimensions((2, 128, 32), (12, 1024, 64), (64, 4096, 128))
    q, k, v, out = (s.randn(1, heads, length, D) for _ in range(4))
    tiles = s.pick(
        [(64, 32, 4, 2)],
        [(64, 64, 4, 2), (128, 64, 4, 2), (128, 128, 4, 2)],
        [(128, 64, 8, 3), (128, 128, 8, 2), (128, 128, 8, 3), (64, 64, 4, 3)],
    )
    configs = [dict(zip(("BM", "BN", "num_warps", "num_stages"), t, strict=True)) for t in tiles]

    def launch(c):
        return kernels.causal_attention[(length // c["BM"], heads)](q, k, v, out, length, D**-0.5, D, **c)

    def peer(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    exact = by_heads(peer) if s.size in ("gpu", "host") else None
    return Workload((q, k, v), out, launch, peer, configs, 2.0 * heads * length * length * D, exact)


_OPCODES = (
    lambda a, b, c: (a + b, b, c),
    lambda a, b, c: (a - b, b, c),
    lambda a, b, c: (a * 0.75, b, c),
    lambda a, b, c: (a, torch.maximum(a, b), c),
    lambda a, b, c: (a, torch.minimum(a, b), c),
    lambda a, b, c: (b, a, c),
    lambda a, b, c: (c, b, a),
    lambda a, b, c: (a, b, c + a * 0.25),
    lambda a, b, c: (a.abs(), b, c),
    lambda a, b, c: (-a, b, c),
    lambda a, b, c: (a.sigmoid(), b, c),
    lambda a, b, c: (a, (-b.abs()).exp(), c),
    lambda a, b, c: ((1 + a * a).log(), b, c),
    lambda a, b, c: (a, b, (1 + c * c).sqrt()),
    lambda a, b, c: (a.sin(), b, c),
    lambda a, b, c: (a, b.cos(), c),
    lambda a, b, c: (a / (1 + b * b), b, c),
    lambda a, b, c: (a.relu(), b, c),
    lambda a, b, c: (a, 0.5 * (b + c), c),
    lambda a, b, c: (a, b, c.erf()),
)


def bytecode(s: Scale) -> Workload:
    n = s.dimensions(1501, 1 << 20, 1 << 24)
    # Every opcode twice, in an order where leaving any one out changes the result.
    program = [11, 2, 4, 0, 3, 12, 8, 15, 17, 10, 19, 14, 16, 9, 7, 13, 5, 1, 6, 18]
    program += [4, 9, 17, 3, 5, 11, 2, 1, 8, 10, 12, 18, 13, 19, 15, 0, 16, 7, 6, 14]
    code = torch.tensor(program, dtype=torch.int32, device=s.device)
    x = torch.randn(n, device=s.device)
    out = torch.empty_like(x)

    def launch(c):
        return kernels.bytecode[(triton.cdiv(n, c["BLOCK"]),)](code, len(program), x, out, n, **c)

    def peer(x):
        registers = (x, x * 0.5, torch.zeros_like(x))
        for op in program:
            registers = _OPCODES[op](*registers)
        return sum(registers)

    return Workload((x,), out, launch, peer, _blocks(1024))


ALL = {
    make.__name__: make
    for make in (
        add,
        swiglu,
        softmax,
        layer_norm,
        cross_entropy,
        cumsum,
        transpose,
        matmul,
        matmul_linear,
        attention,
        bytecode,
    )
}
