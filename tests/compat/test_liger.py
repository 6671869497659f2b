"""Liger-Kernel, as published, on CPU tensors: on the CPU, and through OpenCL."""

import importlib.util
import json
from pathlib import Path

import pytest
from devices import has_opencl
from processes import command

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("liger_kernel"), reason="liger-kernel is not installed")


@pytest.fixture(scope="module", params=["cpu", *["opencl"] * has_opencl()])
def errors(request):
    output, _ = command("run", "--target", request.param, Path(__file__).parent / "programs" / "liger_operations.py")
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("bfloat16", 1e-2)])
@pytest.mark.parametrize("name", ["rms_norm", "layer_norm", "swiglu", "geglu", "rope", "cross_entropy"])
def test_forward_and_backward_agree_with_pytorch(errors, name, dtype, tolerance):
    forward, *gradients = errors[f"{name} {dtype}"]
    assert forward < tolerance
    assert gradients and all(gradient < tolerance for gradient in gradients)
