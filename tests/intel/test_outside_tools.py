"""What Khronos's validator and Intel's compiler make of our SPIR-V. `.ci/intel-tools` installs both."""

import re
import runpy

import ml_dtypes
import numpy as np
import pytest
from intel.building import complaints, needs_ocloc, needs_validator

import tilewright
import tilewright.language as tl
from tilewright.compiler.compilation import Compilation
from tilewright.fuzz.running import make_arrays
from tilewright.fuzz.statements import generate
from tilewright.runtime.compiled import deferring
from tilewright.targets.intel.architectures import ARCHITECTURES
from tilewright.targets.intel.ocloc import Ocloc, disassemble
from tilewright.targets.intel.target import IntelTarget
from tilewright.targets.intel.zebin import read_resources

F16, BF16, F32, FP8 = np.float16, ml_dtypes.bfloat16, np.float32, ml_dtypes.float8_e4m3fn


@tilewright.jit
def matmul(a, b, c, n, BLOCK: tl.constexpr, LINEAR: tl.constexpr):
    rows, cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, n, 32):
        k = start + tl.arange(0, 32)
        right = b + (k[:, None] + cols[None, :] * n if LINEAR else k[:, None] * n + cols[None, :])
        total = tl.dot(tl.load(a + rows[:, None] * n + k[None, :]), tl.load(right), total, out_dtype=total.dtype)
    tl.store(c + rows[:, None] * n + cols[None, :], total)


@tilewright.jit
def attention(q, k, v, out, n):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    query, total, mass = tl.load(q + tile), tl.zeros((32, 32), tl.float32), tl.zeros((32,), tl.float32)
    for start in range(0, n, 32):
        weights = tl.exp2(tl.dot(query, tl.trans(tl.load(k + start * 32 + tile))))
        mass += tl.sum(weights, axis=1)
        total = tl.dot(weights.to(query.dtype), tl.load(v + start * 32 + tile), total)
    tl.store(out + tile, total / mass[:, None])


@tilewright.jit
def rows(x, out, n):
    at = tl.arange(0, 256)
    row = tl.load(x + at, mask=at < n, other=0.0).to(tl.float32)
    spread = tl.sqrt_rn(tl.cumsum(row * row)) + tl.erf(row) * tl.sin(row) / tl.max(row) + tl.argmin(row, 0)
    tl.store(out + at, tl.sort(spread), mask=at < n)


@tilewright.jit
def atomics(x, counts, n):
    at = tl.arange(0, 64)
    before = tl.atomic_add(x + at % 8, tl.load(x + 64 + at), mask=at < n)
    tl.atomic_max(counts + at, before.to(tl.int64), sem="release")
    while tl.atomic_cas(counts + 64, tl.cast(0, tl.int64), tl.cast(1, tl.int64)) != 0:
        pass


@tilewright.jit
def reports(x, n):
    values = tl.load(x + tl.arange(0, 32))
    tl.device_assert(values < n, "too large")
    tl.device_print("values", values)


def arrays(*dtypes):
    return [np.zeros(256, dtype) for dtype in dtypes]


def product(dtype, block=64, linear=False):
    return matmul, [*arrays(dtype, dtype, F32), 256, block, linear], {}


PRODUCTS = {
    "fp16": product(F16),
    "bf16, linear": product(BF16, linear=True),
    "int8": product(np.int8),
    "attention": (attention, [*arrays(F16, F16, F16, F16), 256], {}),
}
SAMPLE = PRODUCTS | {
    "fp32 matmul": product(F32, 32),
    "rows of bf16 to fp8": (rows, [*arrays(BF16, FP8), 250], {}),
    "atomics of fp16": (atomics, [*arrays(F16, np.int64), 50], {}),
    "atomics of fp32": (atomics, [*arrays(F32, np.int64), 50], {}),
    "reports": (reports, [*arrays(F32), 5], {"debug": True}),
}


@pytest.fixture
def build(monkeypatch):
    """Of a launch, for a device. A simulator only reads the arguments' types and alignments, and compiles nothing."""
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sim:sm_80")

    def build(device, kernel, arguments, keywords, stand_ins=False):
        with deferring():
            given = kernel.run(*arguments, **keywords, grid=(1,), warmup=True).compilation
        target = IntelTarget(ARCHITECTURES[device], stand_ins=stand_ins)
        return Compilation(given.function, given.arguments, given.options, target).build

    return build


@needs_validator
@pytest.mark.parametrize("device", ["bmg", "dg2", "mtl"])
@pytest.mark.parametrize("name", SAMPLE)
def test_modules_are_valid(build, name, device):
    assert complaints(build(device, *SAMPLE[name]).binary) is None


@needs_validator
def test_a_module_with_stand_ins_is_valid_and_one_cut_short_is_not(build):
    spirv = build("bmg", *SAMPLE["attention"], stand_ins=True).binary
    assert complaints(spirv) is None and b"SPV_INTEL_2d_block_io" not in spirv
    assert complaints(spirv[:-4])


@needs_validator
@pytest.mark.parametrize("seed", range(8))
def test_the_fuzzers_modules_are_valid(build, seed, tmp_path):
    (path := tmp_path / "kernel.py").write_text(generate(seed).source())
    names = runpy.run_path(str(path))
    keywords = make_arrays(names["ARRAYS"]) | names["SCALARS"] | names["OPTIONS"]
    assert complaints(build("bmg", names["kernel"], [], keywords).binary) is None


def finalize(build, device):
    return Ocloc(device).finalize(build.binary, build.metadata["options"])


@needs_ocloc
@pytest.mark.parametrize("device", ["bmg", "dg2"])
@pytest.mark.parametrize("name", [name for name in SAMPLE if name not in PRODUCTS])
def test_ocloc_builds_with_the_sub_group_asked_for(build, name, device):
    built = build(device, *SAMPLE[name])
    assert read_resources(finalize(built, device)).simd == built.metadata["sub_group"]


@needs_ocloc
@pytest.mark.parametrize("device", ["bmg", "pvc", "dg2"])
@pytest.mark.parametrize(("name", "element"), list(zip(PRODUCTS, ["hf", "bf", "b", "hf"], strict=True)))
def test_products_have_dpas_and_block_loads(build, name, element, device):
    assembly = disassemble(finalize(build(device, *PRODUCTS[name]), device), device)
    assert set(re.findall(r"dpas\.8x8 .* r\d+:(\w+) +r[\d.]+:(\w+)", assembly)) == {(element, element)}
    assert bool(re.search(r"rd:[1-9]\d*; load_block2d", assembly)) == ARCHITECTURES[device].has_block_io
