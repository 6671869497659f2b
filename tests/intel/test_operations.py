"""Every operation in every type gives valid SPIR-V, and those that SPIR-V lacks or leaves undefined are right."""

import itertools
import re

import numpy as np
import pytest
from evaluating import assert_all_equal, evaluate, interpret
from intel.building import (
    assembly_of,
    compilation_for,
    complaints,
    launch_on,
    needs_ocloc,
    needs_opencl,
    needs_validator,
)
from intel.every_operation import TYPES, modules_for

import tilewright
import tilewright.language as tl
from tilewright.compiler.build import build_for
from tilewright.language.extra import libdevice
from tilewright.options import Options
from tilewright.targets.intel.architectures import ARCHITECTURES
from tilewright.targets.intel.ocloc import Ocloc
from tilewright.targets.intel.target import IntelTarget
from tilewright.targets.intel.zebin import read_resources

on_opencl = launch_on("opencl")


@pytest.fixture(autouse=True)
def unverified(monkeypatch):
    """The verifier would take most of the time in kernels this long."""
    monkeypatch.setenv("TILEWRIGHT_VERIFY", "0")


def builds(name, device):
    architecture = ARCHITECTURES[device]
    modules = modules_for(TYPES[name], architecture.has_fp64)
    return [build_for(IntelTarget(architecture), module, Options()) for module in modules]


@needs_validator
@pytest.mark.parametrize("name", TYPES)
def test_every_operation_is_valid(name):
    assert {complaints(build.binary) for build in builds(name, "bmg")} == {None}


@needs_ocloc
@pytest.mark.parametrize(("name", "device"), [("f32", "dg2"), ("bf16", "dg2"), ("i64", "dg2"), ("f16", "mtl")])
def test_intels_compiler_builds_every_operation(name, device):
    for build in builds(name, device):
        binary = Ocloc(device).finalize(build.binary, build.metadata["options"])
        assert read_resources(binary).simd == build.metadata["sub_group"]


@tilewright.jit
def apply(x, out, FUNCTION: tl.constexpr):
    at = tl.arange(0, 128)
    for k, result in enumerate(FUNCTION(tl.load(x + at), tl.load(x + 128 + at))):
        tl.store(out + 128 * k + at, result)


def narrowed_and_widened(x, y):
    chains = itertools.product((tl.int64, tl.uint32), (tl.uint8, tl.uint16), (tl.uint16, tl.int32, tl.int64))
    return tuple((x.to(wide) + 1).to(narrow).to(last) * y.to(last) for wide, narrow, last in chains)


@needs_validator
def test_a_truncation_and_an_extension_are_not_merged():
    x = np.zeros(256, np.int64)
    assert complaints(compilation_for("bmg", apply, x, x.copy(), narrowed_and_widened).build.binary) is None


@needs_opencl
@pytest.mark.parametrize("name", ["opencl", "sim:bmg"])  # whose sub-groups are of 16 and 32
def test_conversions_to_integers(name):
    def conversions(x, n):
        integers = tl.int8, tl.uint8, tl.int32, tl.uint32, tl.int64, tl.uint64
        return *(x.to(type) for type in integers), x.to(tl.float16).to(tl.uint32), *narrowed_and_widened(n, n)

    x = np.float32([np.nan, np.inf, -np.inf, -1.5, 255.9, 2.0**31, -(2.0**63), 2.0**64])
    n = np.int64([-1, 255, 2**16 + 7, 2**40 + 300, -(2**63), 2**63 - 1, 0, -70000])
    found = evaluate(launch_on(name), conversions, x, n)
    assert_all_equal(found, evaluate(interpret, conversions, x, n))
    assert found[3].tolist() == [0, 2**32 - 1, 0, 0, 255, 2**31, 0, 2**32 - 1]


@needs_ocloc
@pytest.mark.parametrize(
    ("function", "options", "is_fused"),
    [
        (lambda x, y: [x * y + x], {}, True),
        (lambda x, y: [x * y + x], {"enable_fp_fusion": False}, False),
        (lambda x, y: [libdevice.mul_rn(x, y) + x], {}, False),
        (lambda x, y: [libdevice.add_rn(x * y, x)], {}, False),
        (lambda x, y: [libdevice.sub_rn(x, x * y)], {}, False),
    ],
)
def test_what_intels_compiler_fuses(function, options, is_fused):
    x = np.zeros(256, np.float32)
    assembly = assembly_of(compilation_for("bmg", apply, x, x.copy(), function, **options).build)
    assert bool(re.search(r" mul .*:f", assembly)) != is_fused


@needs_opencl
@pytest.mark.parametrize(("type", "bound"), [(np.float32, 6e-7), (np.float64, 3e-15)])
def test_bessel_functions(type, bound):
    def functions(x):
        return libdevice.j0(x), libdevice.j1(x), libdevice.y0(x), libdevice.y1(x)

    special = [0, -0.0, np.inf, -np.inf, np.nan, -3, -50, 8, 18]
    x = type([*special, *np.linspace(0.01, 30, 1000), *np.geomspace(1e-37, 1e37, 1024 - 1000 - len(special))])
    found, expected = evaluate(on_opencl, functions, x), evaluate(interpret, functions, x.astype("f8"))
    np.testing.assert_allclose(found, expected, rtol=bound, atol=bound)
    is_extreme = (abs(x) < 0.5) | (abs(x) > 1e3)  # where an absolute bound would say nothing
    np.testing.assert_allclose(np.array(found)[:, is_extreme], np.array(expected)[:, is_extreme], rtol=30 * bound)
