"""One instruction serves a run of elements wherever it can."""

import re

import ml_dtypes
import numpy as np
import pytest
from gpu.lowering import check_kernel, small_numbers

import tilewright
import tilewright.language as tl
from tilewright.targets.nvidia.architectures import Architecture
from tilewright.targets.nvidia.ptxas import assemble


@tilewright.jit
def accumulate(x, totals, old, n, SEM: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    found = tl.atomic_add(totals + i, tl.load(x + i), i < n, sem=SEM)
    if SEM != "relaxed":
        tl.store(old + i, found, i < n)


@pytest.mark.parametrize("sem", ["relaxed", "acq_rel"])
@pytest.mark.parametrize(
    ("arch", "dtype", "size", "n", "form"),
    [
        (90, np.float32, 1024, 1008, "add.v4.f32"),
        (90, np.float32, 256, 240, "add.v2.f32"),
        (90, np.float16, 1024, 1008, "add.noftz.v4.f16x2"),
        (90, ml_dtypes.bfloat16, 512, 496, "add.noftz.v2.bf16x2"),
        (90, np.float32, 1024, 1001, "add.f32"),
        (90, np.float64, 1024, 1008, "add.f64"),
        (80, np.float32, 1024, 1008, "add.f32"),
        (80, np.float16, 1024, 1008, "add.noftz.f16x2"),
    ],
)
def test_atomic_sums_are_as_wide_as_the_architecture_allows(arch, dtype, size, n, form, sem):
    arrays = (small_numbers(size, dtype, seed) for seed in range(3))
    ptx = check_kernel(accumulate, *arrays, n, arch=arch, SEM=sem, N=size).ptx
    assert set(re.findall(r"gpu\.global\.(\S+)", ptx)) == {form} and not assemble(ptx, Architecture(arch)).warnings


@pytest.mark.parametrize(("n", "tests"), [(1008, 2), (1001, 8)])
def test_a_bound_is_tested_once_for_each_run(n, tests):
    @tilewright.jit
    def clear_tail(x, n):
        i = tl.arange(0, 1024)
        tl.store(x + i, tl.where(i < n, tl.load(x + i), 9.0))

    assert check_kernel(clear_tail, small_numbers(1024, np.float32), n).ptx.count("setp.") == tests
