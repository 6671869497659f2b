"""LLVM leaves undefined some cases that the IR defines. The emitter's code gives the interpreter's values for them."""

import ctypes
import itertools

import numpy as np
import pytest
from irtext import assert_same_outputs, outputs

from tilewright.debug.interpreter.numbers import dtype_of
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Module
from tilewright.ir.types import F32, F64, I8, I16, I32, I64, U8, U32, U64, PointerType, integer_range, vector_of
from tilewright.ir.values import Constant
from tilewright.runtime.native.loader import Library
from tilewright.targets.cpu.dialect import CpuDialect
from tilewright.targets.llvm import machine
from tilewright.targets.llvm.emit import emit_llvm

INTEGERS = (I8, U8, I16, I32, U32, I64, U64)


def check(build, type, result_type, lefts, rights, lanes):
    """`build(builder, x, y)` gives a list of results. It is run on every pair of values, so many at a time."""
    pairs = np.array(list(itertools.product(lefts, rights)), dtype_of(type)).T
    pairs = np.ascontiguousarray(np.pad(pairs, ((0, 0), (0, -pairs.shape[1] % lanes))))
    count = pairs.shape[1]
    kernel = Function("kernel", [PointerType(type), PointerType(result_type)])
    b, (source, out), stored = Builder(kernel.entry), kernel.parameters, []

    def body(at):
        x, y = (b.load(b.addptr(source, b.add(at, k)), other=Constant(vector_of(lanes, type), 0)) for k in (0, count))
        for result in build(b, x, y):
            stored.append(b.store(b.addptr(out, b.add(at, count * len(stored))), result))
        return [b.add(at, lanes)]

    b.loop_while([Constant(I32, 0)], lambda at: b.lt(at, count), body)
    b.return_()
    module, found = Module([kernel]), np.zeros((len(stored), count), dtype_of(result_type))
    expected = outputs(module, [pairs, found])
    target = machine.target_machine(machine.host_processor())
    text = emit_llvm(module, CpuDialect(target.triple, str(target.target_data)))
    library = Library(bytes(target.emit_object(machine.parse(text))), ["kernel"], {})
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(library["kernel"])(pairs.ctypes.data, found.ctypes.data)
    assert_same_outputs([pairs, found], expected)


def awkward_integers(type):
    least, greatest = integer_range(type)
    values = {least, least + 1, -7, -1, 0, 1, 3, type.bits - 1, type.bits, type.bits + 1, greatest - 1, greatest}
    return sorted(value for value in values if value >= least)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("type", INTEGERS, ids=str)
def test_division_shifts_and_counts(type, lanes):
    def build(b, x, y):
        results = [b.binary(kind, x, y) for kind in (ops.DIV, ops.REM, ops.SHL, ops.SHR, ops.MULHI, ops.MIN)]
        results += [b.binary(kind, x, n) for kind in (ops.DIV, ops.REM) for n in (0, -1 if type.is_signed else 7)]
        results += [b.binary(kind, x, type.bits) for kind in (ops.SHL, ops.SHR)]
        return results + [b.unary(kind, x) for kind in (ops.ABS, ops.NEG, ops.CLZ, ops.CTZ)]

    check(build, type, type, awkward_integers(type), awkward_integers(type), lanes)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("type", [F32, F64], ids=str)
def test_floats_saturate_as_integers_and_nan_becomes_zero(type, lanes):
    limits = np.array([end + past for to in INTEGERS for end in integer_range(to) for past in (0, 1)], dtype_of(type))
    values = np.unique([np.nan, np.inf, -np.inf, -0.9, -1.5, *limits, *np.nextafter(limits, 0)])
    check(lambda b, x, _: [b.cast(b.cast(x, to), I64) for to in INTEGERS], type, I64, values, [0], lanes)


@pytest.mark.parametrize("lanes", [1, 4])
def test_nan_in_comparisons_and_extremes(lanes):
    def build(b, x, y):
        results = [b.cast(b.binary(kind, x, y), F32) for kind in ops.COMPARISONS]
        results += [b.binary(kind, x, y) for kind in (ops.MIN, ops.MAX)]
        return results + [b.binary(kind, x, y, propagate_nan=True) for kind in (ops.MIN, ops.MAX)]

    values = np.nan, -np.inf, -1, 0, 1e-45, np.inf
    check(build, F32, F32, values, values, lanes)


def test_an_unsigned_offset_is_not_sign_extended():
    def build(b, x, _):
        start = b.function.parameters[0]
        return [b.sub(b.cast(b.addptr(start, x), I64), b.cast(start, I64))]

    for type in (U8, U32, I8):
        check(build, type, I64, awkward_integers(type), [0], 1)
