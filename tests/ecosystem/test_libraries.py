"""Published libraries of Triton kernels, unchanged. Each program checks its own results."""

import importlib.util
from pathlib import Path

import pytest
from processes import command

HERE = Path(__file__).parent


def needs(*modules):
    return pytest.mark.skipif(not all(map(importlib.util.find_spec, modules)), reason=f"needs {' and '.join(modules)}")


@needs("fla")
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("cpu", 1e-5), ("sim:sm_80", 5e-3)],  # a GPU's dot rounds float32 to tf32, which has 10 bits
)
def test_linear_attention(name, tolerance):
    sizes = "--batch", 1, "--heads", 1, "--length", 70, "--features", 32
    output, _ = command("run", "--target", name, HERE / "linear_attention.py", *sizes, "--tolerance", tolerance)
    assert output.count("relative error") == 4


@needs("liger_kernel", "transformers")
def test_a_llama_patched_by_liger_trains_as_the_plain_one_does():
    output, _ = command("run", HERE.parents[1] / "examples" / "liger_llama.py", "--steps", 4)
    kernels, _, *steps = output.splitlines()
    assert all(name in kernels for name in ("CrossEntropy", "RMSNorm", "Rope", "SiLU"))
    first, *_, last = (float(line.split()[-1]) for line in steps)
    assert last < first - 1
