"""Inputs for the kernel tests, and how near a result must be."""

import ml_dtypes
import numpy as np

FLOATS = (np.float32, np.float16, ml_dtypes.bfloat16)
# Shares of the largest expected value: a few roundings of a narrow float, or a few dozen of an f32.
_TOLERANCES = {"float64": 1e-13, "float32": 4e-6, "float16": 2e-3, "bfloat16": 1.6e-2}


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def whole(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose products and sums are exact in any order and at any precision."""
    return np.random.default_rng((seed, *shape)).integers(-3, 4, shape).astype(dtype)


def assert_close(actual, expected):
    expected = np.asarray(expected, float)
    tolerance = _TOLERANCES[actual.dtype.name] * np.abs(expected).max()
    np.testing.assert_allclose(actual.astype(float), expected, rtol=0, atol=tolerance, equal_nan=False)
