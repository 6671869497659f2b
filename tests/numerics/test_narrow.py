"""Narrow floats written as bit operations give just what the interpreter gives for the operations themselves."""

import functools

import numpy as np
import pytest
from oneop import assert_same_numbers, evaluate, lane_kernel

from tilewright.debug.interpreter.numbers import dtype_of
from tilewright.ir import ops
from tilewright.ir.printer import print_module
from tilewright.ir.types import BF16, F8E4M3, F8E5M2, F16, F32, F64, I1, SCALAR_TYPES, integer_range, wrap_integer
from tilewright.targets.numerics.narrow import HALF_CONVERSIONS, NOTHING, Native, expand_narrow_floats

NARROW = (F8E4M3, F8E5M2, F16, BF16)
MOVES = (ops.LOAD, ops.STORE, ops.BITCAST)


def every_value(type):
    return np.arange(2**type.bits, dtype=f"u{type.element_bytes}").view(dtype_of(type))


@np.errstate(all="ignore")
def hard_inputs(source, to):
    """Every narrow value; of a wider source, the neighbours of each value and each tie of the result's type."""
    if source.bits <= 16:
        return np.array([False, True]) if source is I1 else every_value(source)
    rng = np.random.default_rng(0)
    bits = f"u{source.element_bytes}"
    random = rng.integers(0, 2**source.bits, 4000, dtype=bits)
    values = np.unique(every_value(to if to in NARROW else BF16).astype(np.float64))
    values = np.concatenate([values, (values[1:] + values[:-1]) / 2, [65520, 2.0**128 - 2.0**119, 1e300, -0.0]])
    if source.is_float:
        centres = values.astype(dtype_of(source)).view(bits)
    else:
        whole = [*values[(abs(values) >= 1) & (abs(values) < 2.0**source.bits)], *integer_range(source)]
        centres = np.array([wrap_integer(int(number), source) for number in whole], dtype_of(source)).view(bits)
    return np.concatenate([centres - 1, centres, centres + 1, random]).view(dtype_of(source))


def check(build, types, result, *operands, native=NOTHING):
    def expand(function):
        expand_narrow_floats(function, native)
        for op in function.ops():
            elements = tuple(value.type.element for value in (*op.operands, *op.results))
            assert op.kind in MOVES or elements in native.casts or not set(elements) & set(NARROW), op
            assert "rounding" not in op.attrs

    expected = evaluate(build, types, result, *operands)
    assert_same_numbers(evaluate(build, types, result, *operands, rewrite=expand), expected, operands[0])


@pytest.mark.parametrize("source", SCALAR_TYPES.values(), ids=str)
@pytest.mark.parametrize("to", [*NARROW, F32, F64], ids=str)
def test_casts_to_floats(source, to):
    inputs = hard_inputs(source, to)
    check(lambda builder, x: builder.cast(x, to), [source], to, inputs)
    check(lambda builder, x: builder.cast(x, to, rounding="rtz"), [source], to, inputs)
    check(lambda builder, x: builder.cast(x, to), [source], to, inputs[-1:], native=HALF_CONVERSIONS)


@pytest.mark.parametrize("source", NARROW, ids=str)
def test_casts_to_integers(source):
    for to in (SCALAR_TYPES[name] for name in ("i1", "i8", "u16", "i64")):
        check(functools.partial(lambda builder, x, to: builder.cast(x, to), to=to), [source], to, every_value(source))


@pytest.mark.parametrize("source", [F8E4M3, F8E5M2], ids=str)
def test_fp8_widens_through_f16(source):
    check(lambda builder, x: builder.cast(x, F32), [source], F32, every_value(source), native=HALF_CONVERSIONS)


@pytest.mark.parametrize("type", [F16, BF16], ids=str)
@pytest.mark.parametrize(
    "kind", [ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.REM, ops.MIN, ops.NEG, ops.ABS, ops.FMA, ops.LT, ops.NE], ids=str
)
def test_arithmetic(kind, type):
    rng = np.random.default_rng(1)
    operands = [rng.permutation(every_value(type)) for _ in range(kind.operands)]
    result = I1 if kind in ops.COMPARISONS else type

    def build(builder, *values):
        return builder.value(kind, values, values[0].type.with_element(result))

    check(build, [type] * kind.operands, result, *operands)


def test_native_operations_stay_and_serve_the_expansions():
    def build(builder, x):
        half = builder.cast(x, F16)
        return builder.mul(builder.add(half, half), half)

    module = lane_kernel(build, [F8E4M3], F16, 1)
    expand_narrow_floats(
        module.kernel, Native(casts={(F8E4M3, F16), *HALF_CONVERSIONS.casts}, arithmetic={(ops.ADD, F16)})
    )
    kinds = [f"{op.kind.name} {op.result.type}" for op in module.kernel.ops() if op.results]
    assert kinds == ["load f8e4m3", "cast f16", "add f16", "cast f32", "cast f32", "mul f32", "cast f16"]


def test_widening_bf16_is_one_shift():
    module = lane_kernel(lambda builder, x: builder.cast(x, F32), [BF16], F32, 8)
    expand_narrow_floats(module.kernel)
    names = [op.kind.name for op in module.kernel.ops() if op.kind not in MOVES]
    assert names == ["cast", "shl", "return"], print_module(module)
