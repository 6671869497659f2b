"""The functions of libdevice that are written in the language."""

import math
import operator
from fractions import Fraction
from functools import partial
from statistics import NormalDist

import numpy as np
import pytest
from devices import launch_on_host
from evaluating import assert_all_equal, evaluate, interpret

import tilewright.language as tl
from tilewright.language.extra import libdevice


def _bessel(order, x):
    terms = (Fraction(x / 2) ** (2 * k + order) / (math.factorial(k) * math.factorial(k + order)) for k in range(150))
    return float(sum(terms))


def _erfcx(x):
    if x < 5:
        return math.exp(x * x) * math.erfc(x)
    fraction = x
    for k in range(60, 0, -1):
        fraction = x + k / 2 / fraction
    return 1 / (fraction * math.sqrt(math.pi))


@pytest.mark.parametrize(
    ("name", "reference", "points"),
    [
        ("erfcx", _erfcx, [-3, 0, 1, 10, 24.9, 25.1, 1e10, 1e200]),
        ("normcdf", lambda x: math.erfc(-x / math.sqrt(2)) / 2, [-9, 0, 2]),
        ("normcdfinv", NormalDist().inv_cdf, [1e-300, 1e-9, 0.2, 0.499, 0.7, 1 - 1e-12]),
        ("cyl_bessel_i0", partial(_bessel, 0), [0, -1, 19.9, 20.1, 60]),
        ("cyl_bessel_i1", partial(_bessel, 1), [0, -1, 19.9, -20.1, 60]),
        ("sinpi", {0.5: 1, 1e15 + 1: 0, -1 / 6: -0.5, 7.25: -(0.5**0.5)}.get, [0.5, 1e15 + 1, -1 / 6, 7.25]),
        ("cospi", {0.5: 0, 1e15 + 1: -1, -1 / 3: 0.5}.get, [0.5, 1e15 + 1, -1 / 3]),
        ("rcbrt", lambda x: 1 / math.cbrt(x), [-8, 3]),
    ],
)
def test_special_functions(name, reference, points):
    results = evaluate(interpret, getattr(libdevice, name), np.float64(points))
    np.testing.assert_allclose(results, list(map(reference, points)), rtol=1e-13)


def test_erfinv_in_fp32(launch):
    x = np.float32([*np.linspace(-0.999, 0.999, 98), 1e-30, *(1 - 2.0 ** -np.arange(1, 25)), 1, -1, 2])
    expected = evaluate(interpret, libdevice.erfinv, x.astype("f8"))
    np.testing.assert_allclose(evaluate(launch, libdevice.erfinv, x), expected, rtol=4e-7)


def test_erfinv_in_fp64():
    x = np.float64([0, 1e-200, -0.005, 0.3, -0.6, 0.999999, 1, -1, 2])
    results = evaluate(interpret, libdevice.erfinv, x)
    np.testing.assert_allclose([math.erf(result) for result in results[:-1]], x[:-1], rtol=1e-14)
    np.testing.assert_array_equal(results[-3:], [np.inf, -np.inf, np.nan])


def _rounded(exact, mode, type):
    largest = Fraction(float(np.finfo(type).max))
    nearest = type(float(min(max(exact, -largest), largest)))
    with np.errstate(over="ignore"):
        around = [np.nextafter(nearest, type(-np.inf)), nearest, np.nextafter(nearest, type(np.inf))]
    if mode == "rd" or (mode == "rz" and exact > 0):
        return max(value for value in around if float(value) <= exact)
    return min(value for value in around if float(value) >= exact)


@pytest.mark.parametrize("mode", ["rz", "rd", "ru"])
@pytest.mark.parametrize(("type", "reach"), [(np.float32, 125), (np.float64, 1020)])
def test_directed_rounding(mode, type, reach):
    rng = np.random.default_rng(0)
    x, y, z = (rng.normal(size=(3, 200)) * 2.0 ** rng.integers(-reach, reach, (3, 200))).astype(type)
    x[:3], y[:3] = (6, -1.5, 0), (3, 0.5, 1)
    exact = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
    cases = [(name, function, (x, y)) for name, function in exact.items()]
    cases += [("sqrt", lambda a: Fraction(math.isqrt(int(a * 4**1200)), 2**1200), (abs(x),))]
    if type is np.float32:
        cases += [("fma", lambda a, b, c: a * b + c, (x, y, z)), ("double2float", Fraction, (x.astype("f8") * y,))]
        cases += [("ll2float", Fraction, (np.int64([2**63 - 1, -(2**63), 2**24 + 1, -(2**24) - 1, 5]),))]
    for name, function, operands in cases:
        results = evaluate(launch_on_host, getattr(libdevice, f"{name}_{mode}"), *operands)
        rows = [[Fraction(number.item()) for number in row] for row in zip(*operands, strict=True)]
        np.testing.assert_array_equal(results, [_rounded(function(*row), mode, type) for row in rows], err_msg=name)


def test_stated_rounding_is_not_fused(launch):
    def residues(x, y, z):
        return libdevice.mul_rn(x, y) + z, libdevice.add_rn(x * y, z)

    x = np.full(4, 1 + 2**-12, "f4")
    assert not np.any(evaluate(launch, residues, x, x, -(x * x)))


def test_bits(launch):
    def functions(x, y):
        counts = libdevice.clz(x), libdevice.popc(x), libdevice.ffs(x), libdevice.brev(x)
        return *counts, libdevice.byte_perm(x, y, 0x4410), libdevice.hadd(x, y), libdevice.mulhi(x, y)

    results = evaluate(launch, functions, np.int32([0, 6, -2]), np.int32([1, 2**31 - 1, 3]))
    counts = [32, 29, 0], [0, 2, 31], [0, 2, 2], [0, 0x60000000, 2**31 - 1]
    assert_all_equal(results, [*counts, [0x01010000, -0x10000 + 6, 0x0303FFFE], [0, 2**30 + 2, 0], [0, 2, -1]])


def test_classes_and_exponents():
    def functions(x, n):
        classes = libdevice.isnan(x), libdevice.isinf(x), libdevice.signbit(x)
        return *classes, libdevice.ldexp(x, n), libdevice.ilogb(x), libdevice.double2int_rd(x), tl.math.pow(x, 2)

    x, n = np.float64([5e-324, -2.5, np.inf, np.nan]), np.int32([2000, -1074, -5000, 0])
    classes = [0, 0, 0, 1], [0, 0, 1, 0], [0, 1, 0, 0]
    expected = *classes, np.ldexp(x, n), [-1074, 1, 2**31 - 1, -(2**31)], [0, -3, 2**31 - 1, 0], x * x
    assert_all_equal(evaluate(interpret, functions, x, n), expected)


def test_a_library_declares_its_own_function():
    @tl.core.extern
    def hyperbolic(x, _semantic=None):
        table = {(tl.dtype("fp32"),): ("__nv_tanhf", tl.dtype("fp32"))}
        return tl.core.extern_elementwise("", "", [x], table, is_pure=True, _semantic=_semantic)

    np.testing.assert_allclose(evaluate(interpret, hyperbolic, np.float32(0.5)), math.tanh(0.5), rtol=1e-6)


def test_unsigned_results_come_in_signed_types_as_in_triton():
    def functions(x):
        return libdevice.float_as_uint(-x) >> 31, libdevice.float2uint_rz(x), libdevice.float2ull_ru(x * 2.0**32)

    results = evaluate(interpret, functions, np.float32(3 * 2**30))
    assert_all_equal(results, [-1, -(2**30), -(2**62)])


def _declared(symbol, result):
    def function(*operands):
        table = {tuple(operand.dtype for operand in operands): (symbol, result)}
        return tl.core.extern_elementwise("", "", operands, table, is_pure=True)

    return function


@pytest.mark.parametrize(
    ("symbol", "operands", "result", "expected"),
    [
        ("__nv_mul64hi", np.int64([-(2**62), 8]), tl.int64, -2),
        ("__nv_umul64hi", np.int64([-(2**62), 8]), tl.int64, 6),
        ("__nv_mulhi", np.uint32([3 * 2**30, 8]), tl.int32, -2),
        ("__nv_umin", np.int32([-1, 8]), tl.int32, 8),
        ("__nv_ullmax", np.int64([-1, 8]), tl.int64, -1),
        ("__nv_fmaf_ru", np.float32([1, 1, 2**-30]), tl.float32, 1 + 2**-23),
        ("__nv_fast_fdividef", np.float32([1, 4]), tl.float32, 0.25),
    ],
)
def test_a_symbol_says_how_its_operands_are_read(symbol, operands, result, expected):
    assert evaluate(interpret, _declared(symbol, result), *operands) == expected
