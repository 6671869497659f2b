"""Runs an expression of the language on whole arrays, and makes kernels from text."""

import importlib.util
import math
import textwrap

import ml_dtypes
import numpy as np
import pytest

import tilewright
import tilewright.language as tl
from tilewright.frontend import translate
from tilewright.ir.verifier import verify
from tilewright.language.signature import Dynamic, Static
from tilewright.options import Options

_NUMPY = {tl.int1: np.dtype(bool), tl.bfloat16: np.dtype(ml_dtypes.bfloat16)}
_NUMPY |= {tl.float8e4nv: np.dtype(ml_dtypes.float8_e4m3fn), tl.float8e5: np.dtype(ml_dtypes.float8_e5m2)}
for _name in (*tl.dtype.SINT_TYPES, *tl.dtype.UINT_TYPES[1:], "fp16", "fp32", "fp64"):
    _NUMPY[tl.dtype(_name)] = np.dtype(tl.dtype(_name).codegen_name())
_OURS = {theirs: ours for ours, theirs in _NUMPY.items()}


def _offsets(shape):
    return tl.arange(0, math.prod(shape)).reshape(shape)


def _results(function, pointers, shapes):
    results = function(*(tl.load(pointer + _offsets(shape)) for pointer, shape in zip(pointers, shapes, strict=True)))
    return list(map(tl.to_tensor, results if isinstance(results, tuple) else (results,)))


@tilewright.jit
def _apply(inputs, outputs, FUNCTION: tl.constexpr, SHAPES: tl.constexpr):
    for pointer, result in zip(outputs, _results(FUNCTION, inputs, SHAPES), strict=True):
        tl.store(pointer + _offsets(result.shape), result)


@tilewright.jit
def _call(FUNCTION: tl.constexpr, pointers):
    FUNCTION(pointers)


def traced(function, *arrays):
    """The results of `function` on tiles like the arrays, as the front end sees them. Nothing runs."""
    results = []
    pointers = tuple(Dynamic(tl.pointer_type(_OURS[array.dtype]).ir) for array in arrays)

    def trace(pointers):
        pointers = [p.to(tl.pointer_type(_OURS[array.dtype])) for p, array in zip(pointers, arrays, strict=True)]
        results.extend(_results(function, pointers, [array.shape for array in arrays]))

    verify(translate(_call, {"FUNCTION": Static(trace), "pointers": pointers}, Options())[0])
    return results


def evaluate(launch, function, *arrays):
    """What `function` gives in a kernel, for tiles that hold the arrays."""
    arrays = tuple(np.array(array) for array in arrays)
    outputs = tuple(np.zeros(result.shape, _NUMPY[result.dtype]) for result in traced(function, *arrays))
    launch(_apply, (1,), arrays, outputs, function, tuple(array.shape for array in arrays))
    return outputs[0] if len(outputs) == 1 else outputs


def assert_all_equal(actual, expected):
    """Each array has its partner's values and shape."""
    for index, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert found.shape == np.shape(wanted), index
        np.testing.assert_array_equal(found, wanted, err_msg=f"result {index}")


def import_file(path):
    specification = importlib.util.spec_from_file_location("written", path)
    module = importlib.util.module_from_spec(specification)
    # Not from a .pyc, which would pass for that of a new text with the same length, written in the same second.
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def kernel_from(folder, body, helpers=""):
    """A kernel of a float32 array `p` and an int32 `n`, in which `x` is a tile of 8 floats."""
    lines = ["import tilewright", "import tilewright.language as tl", textwrap.dedent(helpers), "@tilewright.jit"]
    lines += ["def kernel(p, n):", "    x = tl.load(p + tl.arange(0, 8))"]
    path = folder / "kernel.py"
    path.write_text("\n".join([*lines, textwrap.indent(textwrap.dedent(body).strip("\n"), "    "), ""]))
    return import_file(path).kernel


def front_end(kernel):
    """The IR of a kernel that `kernel_from` made."""
    arguments = {"p": Dynamic(tl.pointer_type(tl.float32).ir), "n": Dynamic(tl.int32.ir)}
    module, _ = translate(kernel, arguments, Options())
    verify(module)
    return module


def interpret(kernel, grid, *arguments, **keywords):
    """Like the `launch` fixture, on the interpreter alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_TARGET", "interpret")
        return kernel[grid](*arguments, **keywords)
