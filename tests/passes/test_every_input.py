"""Folds, rules and ranges against the interpreter: on every pair of bytes, and on every pair of special floats."""

import itertools
import math
import random

import numpy as np
import pytest
from irtext import assert_same_behaviour, assert_same_outputs, outputs

from tilewright.debug.interpreter.numbers import dtype_of
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone_module
from tilewright.ir.fold import fold
from tilewright.ir.graph import Function, Module
from tilewright.ir.numbers import FLOAT_FORMATS
from tilewright.ir.types import (
    BF16,
    F16,
    F32,
    F64,
    I1,
    I8,
    I16,
    I32,
    I64,
    SCALAR_TYPES,
    U8,
    U32,
    U64,
    PointerType,
    tile_of,
)
from tilewright.ir.values import Constant
from tilewright.ir.verifier import verify
from tilewright.passes.simplify import simplify
from tilewright.passes.use_ranges import use_ranges

FLOAT_KINDS = (ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.NEG, ops.ABS)
INTEGER_KINDS = (*FLOAT_KINDS, ops.REM, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR, ops.SHL, ops.SHR)


def edges(type):
    if type.is_float:
        form = FLOAT_FORMATS[type.element]
        normal, least = 2.0**form.min_exponent, 2.0 ** (form.min_exponent - form.mantissa_bits)
        sizes = (0.0, 1.0, 3.0, 0.1, 4.0, 2.0**31, least, normal, 1 / normal, form.largest, math.inf)
        numbers = [math.nan, *sizes, *(-size for size in sizes)]
    else:
        numbers = [0, 1, 2, 3, 7, -1, -2, -7, type.bits, type.least, type.greatest, 2**24 + 1, 2**60 + 2**36 + 1]
    return list({repr(fitted): fitted for number in numbers for fitted in [Constant(type, number).value]}.values())


class Kernel:
    """Operations on tiles that are read from arrays, none of them folded."""

    def __init__(self, size):
        self.module, self.size, self.arrays = Module([Function("f")]), size, []
        self.builder = Builder(self.module.kernel.entry)

    def _pointers(self, array, element):
        self.arrays.append(array)
        base = self.module.kernel.entry.add_argument(PointerType(element))
        return self.builder.addptr(self.builder.splat(base, tile_of((self.size,), I32)), self.builder.arange(self.size))

    def read(self, numbers, element):
        stored = U8 if element is I1 else element
        tile = self.builder.load(self._pointers(np.array(numbers, dtype_of(stored)), stored))
        return self.builder.cast(tile, element)

    def write(self, tile):
        tile = self.builder.cast(tile, U8) if tile.type.element is I1 else tile
        element = tile.type.element
        self.builder.store(self._pointers(np.zeros(self.size, dtype_of(element)), element), tile)

    def make(self, kind, *operands, element=None):
        type = operands[-1].type.with_element(I1 if kind in ops.COMPARISONS else element or operands[-1].type.element)
        return self.builder.op(kind, operands, [type]).result

    def finish(self):
        self.builder.return_()
        verify(self.module)
        return self.module


def check_folds(kind, source, result):
    cases = list(itertools.product(edges(source), repeat=kind.operands))
    folds = {case: fold(kind, [Constant(source, number) for number in case], result, {}) for case in cases}
    cases = [case for case in cases if folds[case] is not None]
    folded = [fold(kind, [Constant(source, number) for number in case], result, {}).value for case in cases]
    kernel = Kernel(len(cases))
    kernel.write(
        kernel.make(kind, *(kernel.read(column, source) for column in zip(*cases, strict=True)), element=result)
    )
    found = outputs(kernel.finish(), kernel.arrays)[-1]
    assert_same_outputs([np.array(folded, found.dtype)], [found])


@pytest.mark.parametrize("type", [I1, I8, U8, I32, U32, I64, U64, F16, BF16, F32, F64], ids=str)
def test_constants_fold_to_what_the_interpreter_computes(type):
    for kind in (*(FLOAT_KINDS if type.is_float else INTEGER_KINDS), *ops.COMPARISONS):
        check_folds(kind, type, I1 if kind in ops.COMPARISONS else type)


@pytest.mark.parametrize("source", SCALAR_TYPES.values(), ids=str)
def test_casts_fold_to_what_the_interpreter_computes(source):
    for result in SCALAR_TYPES.values():
        if result is not source:
            check_folds(ops.CAST, source, result)


class Expressions(Kernel):
    """Random expressions of two inputs. Operands repeat and are often constant, which is what rules look for."""

    def __init__(self, seed, element):
        numbers = edges(element) if element.is_float else range(element.least, element.greatest + 1)
        super().__init__(len(numbers) ** 2)
        self.random, self.element = random.Random(seed), element
        self.inputs = [self.read(spread(numbers, len(numbers)), element) for spread in (np.repeat, np.tile)]
        for _ in range(12):
            self.made = list(self.inputs)
            self.write(self.expression(self.random.choice((element, element, I1, self.any_element())), 3))

    def any_element(self):
        return self.random.choice((F16, BF16, F32, F64, I32) if self.element.is_float else (I8, U8, I16, U32, I64, F16))

    def operand(self, element, depth):
        known = [value for value in self.made if value.type.element is element]
        chance = self.random.random()
        if chance < 0.3:
            return Constant(tile_of((self.size,), element), self.random.choice(edges(element)))
        if known and (chance < 0.55 or depth == 0):
            return self.random.choice(known[-3:])
        self.made.append(self.expression(element, depth))
        return self.made[-1]

    def expression(self, element, depth):
        pick, chance = self.random.choice, self.random.random()
        if depth == 0:
            return self.make(ops.CAST, pick(self.inputs), element=element)
        if chance < 0.15:
            return self.make(ops.SELECT, *(self.operand(each, depth - 1) for each in (I1, element, element)))
        if chance < 0.35:
            return self.make(ops.CAST, self.operand(pick((self.any_element(), I1)), depth - 1), element=element)
        if element is I1 and chance < 0.7:
            kind, element = pick(ops.COMPARISONS), pick((self.element, self.any_element()))
        else:
            kind = pick(FLOAT_KINDS if element.is_float else INTEGER_KINDS)
        return self.make(kind, *(self.operand(element, depth - 1) for _ in range(kind.operands)))


def check_expressions(seed, element):
    kernel = Expressions(seed, element)
    simpler = clone_module(kernel.finish())
    for rewrite in (simplify, use_ranges, simplify):
        rewrite(simpler.kernel)
    verify(simpler)
    assert_same_behaviour(kernel.module, simpler, [kernel.arrays])


@pytest.mark.parametrize("element", [I8, U8, F16, F32], ids=str)
def test_simplified_expressions_give_the_same_on_every_input(element):
    for seed in range(3):
        check_expressions(seed, element)
