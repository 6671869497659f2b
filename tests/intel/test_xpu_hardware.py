"""What the stand-in cannot show: that PyTorch's own `xpu` tensors, streams, events and graphs work as it assumes."""

import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright.testing import do_bench

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.xpu.is_available(), reason="needs an Intel GPU, and PyTorch's build for it")


def add(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(out + i, i < n) + tl.load(x + i, i < n), i < n)


def full(count, value, ordinal=0):
    return torch.full((count,), value, device=f"xpu:{ordinal}")


def values(tensor):
    return set(tensor.cpu().unique().tolist())


def test_launches_are_ordered_with_pytorchs_own_on_every_device_and_become_native(monkeypatch):
    count = 1 << 20
    for ordinal in range(torch.xpu.device_count()):
        kernel = tw.jit(add)
        with torch.xpu.stream(torch.xpu.Stream(ordinal)):
            x, out = full(count, 1.0, ordinal), full(count, 0.0, ordinal)
            for round in range(10):
                if round == 3:
                    monkeypatch.setattr(kernel, "_select", None)  # so that a launch through Python fails
                kernel[(count // 1024,)](x, out, count, 1024)
                out.mul_(2)
            assert values(out) == {2046}


def test_a_kernel_follows_a_pointer_that_it_loads():
    @tw.jit
    def follow(table, out):
        tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.float32))))

    hidden, out = full(16 << 20, 5.0), full(1, 0.0)  # large enough for an allocation of its own
    address = (hidden.data_ptr() + 2**63) % 2**64 - 2**63  # a GPU's addresses may have the top bit set
    follow[(1,)](full(1, address), out)
    assert values(out) == {5}


def test_tuning_and_timing():
    def hook(named, reset_only=False):
        assert named["out"].device == out.device

    configs = [tw.Config({"BLOCK": block}) for block in (256, 1024)]
    kernel = tw.autotune(configs, key=[], pre_hook=hook)(tw.jit(add))
    x, out = full(4096, 1.0), full(4096, 2.0)
    kernel[(16,)](x, out, 4096)
    assert values(out) == {3} and len(kernel.configs_timings) == 2
    assert do_bench(lambda: kernel[(16,)](x, out, 4096), warmup=1, rep=1) > 0


def test_assertions_and_the_sanitizer():
    @tw.jit(debug=True)
    def check(x):
        tl.device_assert(tl.load(x) == 0, "not zero")

    check[(1,)](full(1, 0))
    with pytest.raises(tw.KernelError, match="not zero"):
        check[(1,)](full(1, 1))
    with pytest.raises(tw.KernelError, match="reaches index 69 of `out`"):
        tw.jit(add)[(1,)](full(70, 1.0), full(69, 0.0), 70, 128, sanitize=True)


def test_a_graph_captures_a_launch():
    kernel, x, out, graph = tw.jit(add), full(64, 1.0), full(64, 0.0), torch.xpu.XPUGraph()
    kernel[(1,)](x, out, 64, 64)
    with torch.xpu.graph(graph):
        kernel[(1,)](x, out, 64, 64)
    for _ in range(3):
        graph.replay()
    assert values(out) == {4}
