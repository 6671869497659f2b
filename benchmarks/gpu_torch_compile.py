"""Checks `torch.compile` on a GPU against eager PyTorch in float64, with Tilewright compiling Inductor's kernels.

Run it under the alias: `tilewright run benchmarks/gpu_torch_compile.py`. With `--target sim:sm_80` it needs no GPU.
"""

import argparse
import functools
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import kernels
import torch
import torch._inductor.config
import torch.nn.functional as F
import triton
from journal import Journal

from tilewright.runtime.cuda.program import NvidiaProgram
from tilewright.runtime.pytorch import is_tried_version

TOLERANCE = 2e-5


def pointwise(x, y):
    return F.silu(x) * y + 1


def reductions(x, y):
    return x.softmax(-1) * y.sum(0) + x.cumsum(1)


def normalised(x, y):
    return F.gelu(F.layer_norm(x, x.shape[-1:])) * y


def own_kernel(x, y):
    if x.dtype == torch.float64:  # the reference
        return (x.sin() + y).cos()
    out = torch.empty_like(x)
    kernels.add[(triton.cdiv(x.numel(), 256),)](x.sin(), y, out, x.numel(), BLOCK=256)
    return out.cos()


# The function, whether its gradients are checked too, and the keywords for `torch.compile`.
CASES = {
    "pointwise": (pointwise, False, {}),
    "reductions": (reductions, False, {}),
    "training": (normalised, True, {}),
    "own kernel": (own_kernel, False, {"fullgraph": is_tried_version()}),  # with other versions, it breaks the graph
    "dynamic shapes": (normalised, False, {"dynamic": True}),
    "CUDA graphs": (reductions, False, {"mode": "reduce-overhead"}),
}


def outcome(function, inputs, trains):
    inputs = [each.detach().requires_grad_(trains) for each in inputs]
    result = function(*inputs)
    gradients = torch.autograd.grad(result.square().sum(), inputs) if trains else ()
    return torch.cat([each.detach().double().flatten() for each in (result, *gradients)])


def check(device, function, trains, keywords):
    torch.compiler.reset()
    compiled, failures = torch.compile(function, **{"fullgraph": True} | keywords), []
    with mock.patch.object(NvidiaProgram, "__init__", autospec=True, side_effect=NvidiaProgram.__init__) as loads:
        for call in range(3):  # the third is a native launch, or the replay of a graph
            rows = 7 + call * keywords.get("dynamic", False)
            inputs = [torch.randn(rows, 100, device=device) for _ in range(2)]
            exact = outcome(function, [each.double() for each in inputs], trains)
            error = ((outcome(compiled, inputs, trains) - exact).norm() / exact.norm()).item()
            if not error < TOLERANCE:
                failures.append(f"call {call + 1}: the error is {error:.3g}")
    if not loads.called:
        failures.append("Tilewright loaded no GPU kernel for it")
    return {"failures": failures}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the cases; by default, all")
    parser.add_argument("--journal", type=Path, help="keep each result in this file, and skip those that it has")
    arguments = parser.parse_args()
    is_simulated = os.environ.get("TILEWRIGHT_TARGET", "").startswith("sim:")
    if not (is_simulated or torch.cuda.is_available()):
        parser.error("PyTorch sees no GPU; without one, use tilewright run --target sim:sm_80")

    cache = tempfile.TemporaryDirectory()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache.name
    if is_simulated:
        torch._inductor.config.cpu_backend = "triton"
    torch.manual_seed(0)
    journal, device = Journal(arguments.journal), "cpu" if is_simulated else "cuda"
    for name in arguments.names or [name for name in CASES if not (is_simulated and name == "CUDA graphs")]:
        failures = journal.run(name, functools.partial(check, device, *CASES[name]))["failures"]
        print(f"{name}:", "\n  ".join(failures) or "right", flush=True)
    print(f"{len(journal.results) - len(journal.failed)} of {len(journal.results)} right")
    return bool(journal.failed)


if __name__ == "__main__":
    sys.exit(main())
