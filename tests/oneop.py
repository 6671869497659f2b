"""Builds the smallest kernel around an expression, and runs it on the interpreter."""

import numpy as np

from tilewright.debug.interpreter import interpret
from tilewright.debug.interpreter.numbers import dtype_of
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Module
from tilewright.ir.types import I1, U8, PointerType, vector_of
from tilewright.ir.values import Constant
from tilewright.ir.verifier import verify


def lane_kernel(build, operand_types, result_type, lanes):
    """Lane IR that stores `build(builder, *operands)` for `lanes` consecutive elements of each operand."""
    types = [U8 if type is I1 else type for type in (*operand_types, result_type)]
    function = Function("kernel", [PointerType(type) for type in types])
    builder = Builder(function.entry)
    *sources, out = function.parameters
    operands = [
        builder.cast(builder.load(source, other=Constant(vector_of(lanes, source.type.pointee), 0)), type)
        for source, type in zip(sources, operand_types, strict=True)
    ]
    builder.store(out, builder.cast(build(builder, *operands), types[-1]))
    builder.return_()
    return Module([function])


def evaluate(build, operand_types, result_type, *operands, rewrite=None):
    """What `build` gives for arrays taken as one vector each, after the pass `rewrite` if there is one."""
    arrays = [np.array(operand, dtype_of(type), ndmin=1) for operand, type in zip(operands, operand_types, strict=True)]
    module = lane_kernel(build, operand_types, result_type, len(arrays[0]))
    if rewrite:
        rewrite(module.kernel)
    verify(module)
    out = np.zeros(len(arrays[0]), dtype_of(result_type))
    interpret(module, (1,), [*arrays, out])
    return out


def assert_same_numbers(actual, expected, inputs=None):
    """Equal bit for bit, except that any NaN equals any other."""
    actual, expected = np.asarray(actual), np.asarray(expected, actual.dtype)
    bits = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        wrong = (actual.view(bits) != expected.view(bits)) & ~((actual != actual) & (expected != expected))
    shown = "" if inputs is None else f" for {np.asarray(inputs)[wrong][:5]}"
    assert not wrong.any(), f"{wrong.sum()} differ: {actual[wrong][:5]}, not {expected[wrong][:5]}{shown}"
