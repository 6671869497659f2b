"""A device with no fp64 refuses the doubles that a kernel has, and gets none that it hasn't."""

import linecache

import numpy as np
import pytest
from evaluating import assert_all_equal, evaluate, interpret
from intel.building import compilation_for, launch_on, needs_opencl

import tilewright
import tilewright.language as tl
from tilewright.errors import CompilationError, KernelError
from tilewright.ir.parser import parse_module
from tilewright.language.extra import libdevice
from tilewright.targets.intel.architectures import ARCHITECTURES
from tilewright.targets.intel.spirv.capabilities import refuse_unsupported

on_dg2 = launch_on("sim:dg2")


@pytest.mark.parametrize(
    ("body", "is_refused"),
    [
        ("%y = cast %d : f32\n store %singles, %y, i1 1", True),
        ("%y = load %doubles, i1 1, f64 0.0 : f64\n store %doubles, %y, i1 1", True),
        ("store %doubles, f64 1.0, i1 1", True),
        ("jump ^next(%d)\n^next(%e: f64):", True),
        ("%p = addptr %doubles, i32 1 : ptr<f64>\n %q = bitcast %p : ptr<f32>\n store %q, f32 1.0, i1 1", False),
    ],
)
def test_refuse_unsupported(body, is_refused):
    kernel = parse_module(f"func @k(%singles: ptr<f32>, %doubles: ptr<f64>, %d: f64) {{\n{body}\n return\n}}").kernel
    refuse_unsupported(kernel, ARCHITECTURES["mtl"])
    if is_refused:
        with pytest.raises(CompilationError, match="dg2 has no float64"):
            refuse_unsupported(kernel, ARCHITECTURES["dg2"])
    else:
        refuse_unsupported(kernel, ARCHITECTURES["dg2"])


@tilewright.jit
def uses(singles, doubles, n, d: tl.float64, HOW: tl.constexpr):
    if HOW == "moved":
        tl.store(doubles + n, tl.load(doubles))  # moved
    elif HOW == "passed":
        tl.store(singles, d)  # passed
    elif HOW == "carried":
        for _ in range(n):
            d = d * d  # carried
        tl.store(singles, d)
    else:
        tl.store((doubles + n).to(tl.pointer_type(tl.int64)), 1)


def compiled(how, **options):
    return compilation_for("dg2", uses, np.zeros(8, "f4"), np.zeros(8, "f8"), 5, 1.0, how, **options)


@pytest.mark.parametrize("how", ["moved", "passed", "carried"])
def test_the_error_names_the_line(how):
    with pytest.raises(CompilationError, match="dg2 has no float64") as caught:
        _ = compiled(how).build
    assert linecache.getline(*caught.value.location[:2]).endswith(f"# {how}\n")


def test_an_unused_double_and_a_pointer_to_doubles_need_no_fp64():
    spirv = compiled("as bits").record.stages["spirv"]
    assert "OpCapability Int64" in spirv and "Float64" not in spirv


@tilewright.jit
def fill(out, n):
    tl.store(out + tl.arange(0, 16), 1.0, tl.arange(0, 16) < n)


@needs_opencl
def test_the_sanitizer_needs_no_fp64():
    rows = np.zeros((4, 8), "f4")[:, :6]
    on_dg2(fill, (1,), rows, 6, sanitize=True)
    assert rows[0].all()
    with pytest.raises(KernelError, match="only 6 of every 8"):
        on_dg2(fill, (1,), rows, 7, sanitize=True)


@needs_opencl
def test_libdevice_needs_no_fp64():
    def functions(x, p):
        of_any = libdevice.erfcx, libdevice.normcdf, libdevice.cyl_bessel_i0, libdevice.cyl_bessel_i1, libdevice.rcbrt
        turns = libdevice.sinpi(x), libdevice.cospi(x), libdevice.rnorm3d(x, p, x)
        return *(function(x) for function in of_any), *turns, libdevice.normcdfinv(p), libdevice.erfcinv(p)

    x = np.float32([*np.linspace(-9, 30, 120), 0, 8.99, 9.01, 80, 1e20, np.inf, -np.inf, np.nan])
    p = np.float32([*np.linspace(0, 1, 100), *np.geomspace(1e-37, 0.01, 28)])
    expected = evaluate(interpret, functions, x, p)
    np.testing.assert_allclose(evaluate(on_dg2, functions, x, p), expected, rtol=2e-5)


@needs_opencl
def test_ldexp_is_exact_with_no_fp64():
    x = np.float32([1e-45, 3e38, 1.5, 1.5, -2.5, np.inf, 0, 1 + 2**-23])
    n = np.int32([276, -276, -149, -150, 5000, -5000, 5000, -127])
    with np.errstate(over="ignore"):
        assert_all_equal([evaluate(on_dg2, libdevice.ldexp, x, n)], [np.ldexp(x, n)])
