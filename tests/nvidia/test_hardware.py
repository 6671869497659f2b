"""The runtime on a real GPU, beside the real PyTorch and CuPy."""

import pytest
from devices import TARGETS

import tilewright
import tilewright.language as tl

pytestmark = pytest.mark.skipif("cuda" not in TARGETS, reason="there is no GPU")


@tilewright.jit
def advance(x, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + offsets, tl.load(x + offsets, offsets < n) * 2 + 1, offsets < n)


def test_cuda_launches_follow_the_current_stream():
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1000, device="cuda")
        for _ in range(4):
            torch.cuda._sleep(10_000_000)  # a launch on any other stream would overtake the addition
            x += 1
            advance[(1,)](x, 1000, 1024)
        assert x.tolist() == [45] * 1000


def test_cuda_graphs_capture_first_and_repeated_launches():
    import torch

    x, graph = torch.zeros(1000, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(4):
            advance[(2,)](x, 1000, 512)
    graph.replay()
    graph.replay()
    assert x.tolist() == [255] * 1000


def test_cuda_arrays_of_cupy():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(1000, dtype="float32")
        advance[(1,)](x[1:], 999, 1024)
        assert x.tolist() == [0, *range(3, 2000, 2)]


def test_cuda_autotuning_prefers_the_quicker_configuration():
    import torch

    x = torch.zeros(1 << 24, device="cuda")
    configs = [tilewright.Config({"BLOCK": size}) for size in (4, 1024)]
    tuned = tilewright.autotune(configs, key=["n"], restore_value=["x"])(advance)
    tuned[lambda meta: (len(x) // meta["BLOCK"],)](x, len(x))
    assert tuned.best_config.kwargs == {"BLOCK": 1024} and bool((x == 1).all())
