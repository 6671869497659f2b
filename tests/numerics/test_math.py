"""The expansions of `math` operations, run on the interpreter."""

import numpy as np
import pytest
from accuracy import BOUNDS, INLINE_FUNCTIONS, assert_within_bound, sample
from oneop import assert_same_numbers, evaluate, lane_kernel

from tilewright.ir import ops
from tilewright.ir.rules import MATH_FUNCTIONS
from tilewright.ir.types import F32, F64
from tilewright.targets.numerics.math import expand_math


def expanded(name, type, *operands):
    return evaluate(lambda b, *x: b.math(name, *x), [type] * len(operands), type, *operands, rewrite=expand_math)


@pytest.mark.parametrize(("type", "name"), INLINE_FUNCTIONS, ids=str)
def test_inline_functions_keep_their_bounds(type, name):
    operands = sample(name, type, 200)
    assert_within_bound(name, type, operands, expanded(name, type, *operands))


@pytest.mark.parametrize("type", [F32, F64], ids=str)
@pytest.mark.parametrize("lanes", [1, 3])
def test_other_functions_call_the_c_library(type, lanes):
    for name in MATH_FUNCTIONS.keys() - BOUNDS[type].keys():
        operands = [[0.75, 1.5, 3.25][:lanes], [2.0, -0.5, 1.0][:lanes]][: MATH_FUNCTIONS[name]]
        expected = evaluate(lambda b, *x: b.math(name, *x), [type] * len(operands), type, *operands)  # noqa: B023
        np.testing.assert_allclose(expanded(name, type, *operands), expected, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("lanes", [1, 2, 4, 8, 11, 16, 33])
def test_a_huge_angle_in_any_lane_changes_no_other(lanes):
    x = np.linspace(1, 9, lanes, dtype=np.float32)
    usual = expanded("sin", F32, x)
    for lane in range(lanes):
        is_huge = np.arange(lanes) == lane
        assert_same_numbers(
            expanded("sin", F32, np.where(is_huge, 2.0**80, x)), np.where(is_huge, np.sin(2.0**80), usual)
        )


def test_results_that_users_count_on_are_exact():
    powers = np.arange(-149, 128)
    assert_same_numbers(expanded("exp2", F32, powers), 2.0**powers)
    assert_same_numbers(expanded("log2", F32, 2.0**powers), powers)
    assert_same_numbers(expanded("log10", F32, 10.0 ** np.arange(11)), np.arange(11))
    assert_same_numbers(expanded("pow", F32, [3, -2, 10, 81], [7, 9, 10, 0.5]), [2187, -512, 1e10, 9])
    for name, x in (("exp", 0), ("cos", 0), ("tanh", 9.5), ("tanh", np.inf), ("erf", 4), ("erf", np.inf)):
        assert expanded(name, F32, x) == 1, name


@pytest.mark.parametrize("name", ["exp", "exp2", "log", "tanh", "erf", "pow"])
def test_hot_functions_neither_branch_nor_call(name):
    module = lane_kernel(lambda b, *x: b.math(name, *x), [F32] * MATH_FUNCTIONS[name], F32, 8)
    expand_math(module.kernel)
    assert len(module.kernel.blocks) == 1
    assert not list(module.kernel.ops(ops.EXTERN))
