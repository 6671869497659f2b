"""Random kernels give the interpreter's bits on every vector unit."""

import pytest
from machine_code import MACHINES, assert_agrees_with_interpreter, machine
from random_nests import random_case

SEEDS_FOR_EACH = 8


@pytest.mark.parametrize(
    ("name", "seed"), [(name, SEEDS_FOR_EACH * k + n) for k, name in enumerate(MACHINES) for n in range(SEEDS_FOR_EACH)]
)
def test_a_random_kernel(name, seed):
    assert_agrees_with_interpreter(*random_case(seed), target=machine(name))
