"""Helpers for tests on IR text: run passes, compare with the expected text, and consult the reference interpreter."""

import copy
import itertools

import numpy as np

from tilewright.debug.interpreter import interpret
from tilewright.debug.interpreter.numbers import dtype_of
from tilewright.ir.parser import parse_module
from tilewright.ir.printer import print_module
from tilewright.ir.verifier import verify

ARRAY_LENGTH = 1024


def run_passes(text, *passes):
    """The module after the passes, verified after each."""
    module = parse_module(text)
    for rewrite in passes:
        for function in list(module.functions):
            rewrite(function)
        verify(module)
    return module


def anonymous_text(module):
    """The text with values and blocks numbered in order. The module loses its names."""
    for function in module.functions:
        for block in function.blocks:
            block.name = None
            for value in itertools.chain(block.arguments, *(op.results for op in block.ops)):
                value.name = None
    return print_module(module)


def check_pass(passes, before, after, inputs=None):
    """The passes turn `before` into `after`, names aside, and the interpreter gets the same from both.

    `inputs` is a list of argument lists; by default they are made up. Give `[]` for IR that cannot be run.
    """
    module = run_passes(before, *(passes if isinstance(passes, list | tuple) else [passes]))
    shown = print_module(module)
    assert anonymous_text(module) == anonymous_text(parse_module(after)), shown
    assert_same_behaviour(parse_module(before), module, inputs)


def check_unchanged(passes, text):
    check_pass(passes, text, text, inputs=[])


def assert_same_behaviour(before, after, inputs=None, grid=(1,)):
    """Both modules leave the same bits in every array, but for which NaN they choose."""
    for arguments in made_up_inputs(before) if inputs is None else inputs:
        assert_same_outputs(outputs(after, arguments, grid), outputs(before, arguments, grid))


def assert_same_outputs(found, expected):
    for mine, right in zip(found, expected, strict=True):
        np.testing.assert_array_equal(_bits(mine), _bits(right))


def outputs(module, arguments, grid=(1,)):
    """Copies of the array arguments after a run. An array that is passed twice stays one array."""
    arguments = copy.deepcopy(arguments)
    interpret(module, grid, arguments)
    return [argument for argument in arguments if isinstance(argument, np.ndarray)]


def made_up_inputs(module, count=6):
    """Small numbers, zero among them. Every other time, pointers that may overlap are given one array."""
    random = np.random.default_rng(0)
    for trial in range(count):
        shared, arguments = {}, []
        for parameter in module.kernel.parameters:
            type = parameter.type
            if type.is_pointer:
                array = _numbers(random, type.pointee, ARRAY_LENGTH)
                overlaps = trial % 2 and not parameter.facts.get("disjoint")
                arguments.append(shared.setdefault(type, array) if overlaps else array)
            else:
                arguments.append(_numbers(random, type, 1).item() if trial else 0)
        yield arguments


def kinds_in(module):
    """The name of each operation of the kernel."""
    return [op.kind.name for op in module.kernel.ops()]


def _numbers(random, type, count):
    if type.is_float:
        return (random.integers(-16, 17, count) / 4).astype(dtype_of(type))
    return random.integers(0, 2 if type.bits == 1 else 6, count).astype(dtype_of(type))


def _bits(array):
    bits = array.view(f"u{array.itemsize}")
    return np.where(array != array, np.iinfo(bits.dtype).max, bits)
