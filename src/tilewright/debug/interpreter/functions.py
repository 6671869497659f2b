"""The `math` operation, computed in f64, and calls of the C library's mathematics from lane IR."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.debug.interpreter.numbers import Array, dtype_of
from tilewright.errors import CompilationError
from tilewright.ir.graph import Operation
from tilewright.ir.rules import MATH_FUNCTIONS
from tilewright.ir.types import F32

_NUMPY_NAMES = {"precise_sqrt": "sqrt", "pow": "power"} | {
    name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")
}
_ONLY_IN_C = ("logb", "erf", "erfc", "tgamma", "lgamma", "j0", "j1", "y0", "y1", "remainder")
_DERIVED: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp10": lambda x: np.power(10.0, x),
    "round": lambda x: np.copysign(np.trunc(np.abs(x)) + (np.abs(x - np.trunc(x)) >= 0.5), x),
}


def math_function(op: Operation, *operands: Array) -> Array:
    name = op.attrs["fn"]
    if name == "nextafter":
        return np.nextafter(*operands)
    if name in _ONLY_IN_C:
        function = _c_function(name, len(operands), ctypes.c_double)
    else:
        function = _DERIVED.get(name) or getattr(np, _NUMPY_NAMES.get(name, name))
    return np.asarray(function(*(operand.astype(np.float64) for operand in operands)), dtype_of(op.result.type))


def extern(op: Operation, *operands: Array) -> Array:
    name = op.attrs["name"]
    single = [result.type for result in op.results] == [F32]
    if (MATH_FUNCTIONS | {"fmod": 2}).get(name.removesuffix("f") if single else name) != len(operands):
        raise CompilationError(f"the interpreter cannot call the external function {name!r}", op.location)
    function = _c_function(name, len(operands), ctypes.c_float if single else ctypes.c_double)
    return np.asarray(function(*operands), dtype_of(op.result.type))


@functools.cache
def _c_function(name: str, arity: int, c_type: Any) -> Callable[..., Any]:
    if sys.platform == "win32":
        symbol = (f"_{name}" if name in ("j0", "j1", "y0", "y1") else name, ctypes.CDLL("ucrtbase"))
    else:
        symbol = (name, ctypes.CDLL(None))
    return np.vectorize(ctypes.CFUNCTYPE(c_type, *[c_type] * arity)(symbol), otypes=[np.float64])
