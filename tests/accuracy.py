"""The stated error bound of each inline function, and the arguments on which to check it."""

import itertools

import numpy as np
from oneop import assert_same_numbers, evaluate

from tilewright.debug.interpreter.numbers import dtype_of
from tilewright.ir.numbers import FLOAT_FORMATS
from tilewright.ir.types import F32, F64

# In units in the last place, as in docs/numerics.md.
BOUNDS = {
    F32: {"exp": 2.5, "exp2": 2.5, "exp10": 0.6, "expm1": 2, "tanh": 3, "erf": 2.5, "log": 1.5, "log2": 2, "log10": 0.6,
          "log1p": 2, "pow": 0.6, "sin": 2, "cos": 2, "tan": 4, "atan": 2},
    F64: {"exp": 2, "exp2": 2, "log": 2, "log2": 2},
}  # fmt: skip
INLINE_FUNCTIONS = [(type, name) for type, bounds in BOUNDS.items() for name in bounds]
SPECIAL = [0.0, 1.0, 2.0, 3.0, 0.5, 2.5, 1e-45, 1e-38, 2.0**24 - 1, 2.0**24, 3.4e38, np.inf, np.nan]


@np.errstate(all="ignore")
def sample(name, type, count):
    """Special values, any bit patterns (NaNs of every payload among them), and the ranges where results vary."""
    rng, dtype = np.random.default_rng(0), dtype_of(type)
    special = [*SPECIAL, *(-x for x in SPECIAL)]
    any_bits = rng.integers(0, 2**type.bits, (2, count), dtype=f"u{type.element_bytes}").view(dtype)
    if name == "pow":
        bases = np.abs(any_bits[0])
        in_range = [bases, rng.uniform(-155, 130, count) / np.log2(bases)]
        whole = [rng.uniform(-9, 9, count), rng.integers(-40, 40, count)]
        pairs = np.transpose(list(itertools.product(special, special)))
        return list(np.concatenate([pairs, any_bits, in_range, whole], axis=1, dtype=dtype))
    ranges = [rng.uniform(-limit, limit, count) for limit in (1, 5, 160, 1100, 2.0**20)]
    near_zeros = np.pi / 2 * rng.integers(0, 600000, count)
    return [np.concatenate([special, any_bits[0], *ranges, near_zeros], dtype=dtype)]


@np.errstate(all="ignore")
def assert_within_bound(name, type, operands, actual):
    """The reference is the C library's f64 function, so for f64 the bound includes that function's own error."""
    wide = [operand.astype(np.float64) for operand in operands]
    exact = evaluate(lambda builder, *x: builder.math(name, *x), [F64] * len(wide), F64, *wide)
    nearest = exact.astype(actual.dtype)
    is_special = ~np.isfinite(nearest) | (exact == 0)
    assert_same_numbers(actual[is_special], nearest[is_special], operands[0][is_special])
    form = FLOAT_FORMATS[type]
    unit = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 1, form.min_exponent) - form.mantissa_bits)
    errors = np.where(is_special, 0, np.abs(actual - exact) / unit)
    worst = np.argmax(errors)
    arguments = [operand[worst] for operand in operands]
    assert errors[worst] <= BOUNDS[type][name], f"{name}{arguments} is off by {errors[worst]} units"
    assert (np.signbit(actual) == np.signbit(exact))[~np.isnan(exact)].all()
    return errors[worst]
