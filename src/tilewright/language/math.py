"""Functions of floats. Those of narrower types are computed in fp32 and rounded back; integers give fp32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilewright.errors import CompilationError
from tilewright.ir.rules import MATH_FUNCTIONS
from tilewright.language.arithmetic import abs, divide, umulhi
from tilewright.language.context import builder
from tilewright.language.dtypes import float32
from tilewright.language.tensors import broadcast_all, convert, method, promote, tensor, to_tensor

__all__ = [
    "abs", "ceil", "cos", "div_rn", "erf", "exp", "exp2", "fdiv", "floor", "fma", "log", "log2", "rsqrt", "sigmoid",
    "sin", "sqrt", "sqrt_rn", "umulhi",
]  # fmt: skip


def floats(*operands: Any) -> list[Any]:
    """The operands in one float type and one shape."""
    first, *rest = sorted(operands, key=lambda operand: not isinstance(operand, tensor))
    model = to_tensor(first)
    type = model.dtype
    for other in rest:
        type = promote(convert(0, type), convert(0, other.dtype) if isinstance(other, tensor) else other)[0].dtype
    if type.is_ptr():
        raise CompilationError(f"numbers are needed here, not a value of type {model}")
    return broadcast_all(*(convert(operand, type if type.is_floating() else float32) for operand in operands))


def at_least_single(compute: Callable[..., Any], *operands: Any) -> Any:
    """`compute` on the operands as fp32 or fp64, with the result in their own type."""
    values = floats(*operands)
    type = values[0].dtype
    if type.primitive_bitwidth >= 32:
        return compute(*values)
    return convert(compute(*(convert(value, float32) for value in values)), type)


def apply(name: str, *operands: Any) -> Any:
    """One of the IR's mathematical functions."""
    if len(operands) != MATH_FUNCTIONS[name]:
        raise CompilationError(f"{name} takes {MATH_FUNCTIONS[name]} arguments, but was given {len(operands)}")
    return at_least_single(lambda *xs: tensor(builder().math(name, *(x.handle for x in xs)), xs[0].dtype), *operands)


def _function(name: str, meaning: str, operation: str | None = None) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        return apply(operation or name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = meaning
    return method(function)


exp = _function("exp", "e to the power of each element.")
exp2 = _function("exp2", "2 to the power of each element.")
log = _function("log", "The natural logarithm.")
log2 = _function("log2", "The logarithm to base 2.")
sin = _function("sin", "The sine, of radians.")
cos = _function("cos", "The cosine, of radians.")
sqrt = _function("sqrt", "The square root, which a GPU may approximate.")
sqrt_rn = _function("sqrt_rn", "The square root, correctly rounded.", "precise_sqrt")
rsqrt = _function("rsqrt", "One over the square root.")
erf = _function("erf", "The error function.")
floor = _function("floor", "The nearest whole number that is not greater.")
ceil = _function("ceil", "The nearest whole number that is not less.")


@method
def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""
    return at_least_single(lambda x: 1 / (1 + exp(-x)), x)


def fma(x: Any, y: Any, z: Any) -> Any:
    """`x * y + z`, rounded once."""
    if all(to_tensor(operand).dtype.is_int() for operand in (x, y, z)):
        return to_tensor(x) * y + z
    x, y, z = floats(x, y, z)
    if x.dtype.is_fp8():
        return at_least_single(fma, x, y, z)
    return tensor(builder().fma(x.handle, y.handle, z.handle), x.dtype)


def div_rn(x: Any, y: Any) -> Any:
    """`x / y`, correctly rounded."""
    return divide(x, y, precise=True)


def fdiv(x: Any, y: Any, ieee_rounding: bool = False, approx: bool = False) -> Any:
    """`x / y`, which a GPU may approximate unless `ieee_rounding`."""
    return div_rn(x, y) if ieee_rounding else divide(x, y)


def __getattr__(name: str) -> Any:
    """Older kernels find the whole of libdevice here."""
    if not name.startswith("_"):
        from tilewright.language.extra import libdevice

        if name in libdevice.__all__:
            return getattr(libdevice, name)
    raise AttributeError(f"module 'tl.math' has no attribute {name!r}")
