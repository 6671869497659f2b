"""The interpreter's arithmetic, against Python's exact integers and fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from oneop import assert_same_numbers, evaluate

from tilewright.debug.interpreter.numbers import dtype_of
from tilewright.ir import ops
from tilewright.ir.numbers import FLOAT_FORMATS
from tilewright.ir.rules import MATH_FUNCTIONS
from tilewright.ir.types import BF16, F16, F32, F64, I1, I64, SCALAR_TYPES, U64, integer_range, wrap_integer

INTEGERS = [type for type in SCALAR_TYPES.values() if type.is_integer]
FLOATS = list(FLOAT_FORMATS)
NAN, INF = math.nan, math.inf

EXACT = {
    ops.ADD: lambda bits, a, b: a + b,
    ops.SUB: lambda bits, a, b: a - b,
    ops.MUL: lambda bits, a, b: a * b,
    ops.DIV: lambda bits, a, b: int(Fraction(a, b)) if b else a,
    ops.REM: lambda bits, a, b: a - int(Fraction(a, b)) * b if b else 0,
    ops.MIN: lambda bits, a, b: min(a, b),
    ops.MAX: lambda bits, a, b: max(a, b),
    ops.XOR: lambda bits, a, b: a ^ b,
    ops.SHL: lambda bits, a, b: a << min(b % 2**bits, bits),
    ops.SHR: lambda bits, a, b: a >> min(b % 2**bits, bits),
    ops.MULHI: lambda bits, a, b: a * b >> bits,
    ops.NEG: lambda bits, a: -a,
    ops.ABS: lambda bits, a: abs(a),
    ops.POPCOUNT: lambda bits, a: f"{a % 2**bits:b}".count("1"),
    ops.CLZ: lambda bits, a: f"{a % 2**bits:0{bits}b}1".index("1"),
    ops.CTZ: lambda bits, a: f"1{a % 2**bits:0{bits}b}"[::-1].index("1"),
}


def edge_integers(type):
    least, greatest = integer_range(type)
    numbers = (0, 1, -1, 2, 7, -7, type.bits - 1, type.bits, least, least + 1, greatest, greatest // 3)
    return sorted({wrap_integer(number, type) for number in numbers})


def rounded(exact, type, toward_zero=False):
    form = FLOAT_FORMATS[type]
    if isinstance(exact, float) and not (exact and math.isfinite(exact)):
        return math.copysign(form.largest, exact) if form.saturates and math.isinf(exact) else exact
    magnitude = abs(Fraction(exact))
    exponent = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
    spacing = Fraction(2) ** (max(exponent, form.min_exponent) - form.mantissa_bits)
    magnitude = (int if toward_zero else round)(magnitude / spacing) * spacing
    if magnitude > form.largest:
        magnitude = form.largest if form.saturates or toward_zero else INF
    return -float(magnitude) if exact < 0 else float(magnitude)


@pytest.mark.parametrize("type", INTEGERS, ids=str)
def test_integer_operations(type):
    for kind, exact in EXACT.items():
        cases = list(itertools.product(edge_integers(type), repeat=kind.operands))
        build = lambda builder, *operands: builder.value(kind, operands, operands[0].type)  # noqa: B023, E731
        expected = [wrap_integer(exact(type.bits, *case), type) for case in cases]
        assert evaluate(build, [type] * kind.operands, type, *zip(*cases, strict=True)).tolist() == expected, kind
        assert evaluate(build, [type] * kind.operands, type, *cases[-1]).tolist() == expected[-1:], kind


@pytest.mark.parametrize("toward_zero", [False, True])
@pytest.mark.parametrize("to", FLOATS, ids=str)
@pytest.mark.parametrize("source", [*FLOATS, I64, U64], ids=str)
def test_casts_to_floats_round_once(source, to, toward_zero):
    if source.is_float:
        near_ties = [
            1 + 2.0**-bit + side * 2.0**-far for bit in (3, 4, 8, 11, 24) for far in (22, 50) for side in (1, -1)
        ]
        numbers = [0.0, -0.0, NAN, INF, -INF, 464, 465, 61440, 65519.99, 65520, -1e38, 3.4e38, 1e300, *near_ties]
        numbers = [rounded(float(n), source) for n in numbers + [3 * 2.0**e for e in range(-153, 3)]]
    else:
        ties = [2**62 + 2 ** (62 - bit) + side for bit in (8, 24, 53) for side in (-1, 0, 1)]
        numbers = edge_integers(source) + ties + [wrap_integer(-tie, source) for tie in ties]
    attrs = {"rounding": "rtz"} if toward_zero else {}
    actual = evaluate(lambda builder, x: builder.cast(x, to, **attrs), [source], to, numbers)
    assert_same_numbers(actual, [rounded(number, to, toward_zero) for number in numbers], numbers)


@pytest.mark.parametrize("to", INTEGERS, ids=str)
def test_casts_to_integers_truncate_and_saturate(to):
    numbers = [0.0, -0.9, 1.9, -1.5, 127.5, 255.9, -129.0, 2.0**31, 2.0**63, -(2.0**63), 2.0**64, 1e300]
    least, greatest = integer_range(to)
    expected = [min(max(int(number), least), greatest) for number in numbers] + [greatest, least, 0]
    actual = evaluate(lambda builder, x: builder.cast(x, to), [F64], to, [*numbers, INF, -INF, NAN])
    assert actual.tolist() == ([False] + [True] * 14 if to is I1 else expected)


@pytest.mark.parametrize("type", [F16, BF16, F32, F64], ids=str)
def test_fma_rounds_once(type):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 300)).astype(dtype_of(type))
    c = (-a * b * rng.choice([1, 2.0**-12, 2.0**-60, 2.0**9], 300)).astype(dtype_of(type))
    exact = [Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)) for x, y, z in zip(a, b, c, strict=True)]
    actual = evaluate(lambda builder, *x: builder.fma(*x), [type] * 3, type, a, b, c)
    assert_same_numbers(actual, [rounded(number, type) for number in exact])


def test_a_tiny_addend_breaks_a_tie_in_fma():
    tie = (1 + 2.0**-12, 1 + 2.0**-12)
    assert evaluate(lambda builder, *x: builder.fma(*x), [F32] * 3, F32, *tie, 2.0**-100) == 1 + 2.0**-11 + 2.0**-23


@pytest.mark.parametrize("type", [F16, BF16, F32, F64], ids=str)
def test_nan_in_extrema_and_comparisons(type):
    operands = [NAN, 1, NAN, 2], [1, NAN, NAN, 3]
    assert_same_numbers(evaluate(lambda b, x, y: b.min(x, y), [type] * 2, type, *operands), [1, 1, NAN, 2])
    propagated = evaluate(lambda b, x, y: b.max(x, y, propagate_nan=True), [type] * 2, type, *operands)
    assert_same_numbers(propagated, [NAN, NAN, NAN, 3])
    assert evaluate(lambda b, x, y: b.le(x, y), [type] * 2, I1, *operands).tolist() == [False, False, False, True]
    assert evaluate(lambda b, x, y: b.ne(x, y), [type] * 2, I1, *operands).all()


def test_every_math_function():
    known = {"rsqrt": 2.0, "exp10": 10**0.25, "logb": -2.0, "rint": 0.0, "round": 0.0, "precise_sqrt": 0.5}
    known |= {"tgamma": math.gamma(0.25), "j0": 0.98443593, "j1": 0.12402598, "y0": -0.93157302, "y1": -2.70410523}
    for name, arity in MATH_FUNCTIONS.items():
        operands = (1.25,) if name == "acosh" else (0.25, 3.0)[:arity]
        expected = known[name] if name in known else getattr(math, name)(*operands)
        actual = evaluate(lambda builder, *x: builder.math(name, *x), [F32] * arity, F32, *operands)  # noqa: B023
        assert actual[0] == pytest.approx(expected, rel=2e-7), name


def test_round_takes_halves_away_from_zero():
    actual = evaluate(
        lambda builder, x: builder.math("round", x), [F64], F64, [0.5, -2.5, 0.49999999999999994, -0.1, INF]
    )
    assert_same_numbers(actual, [1, -3, 0, -0.0, INF])
