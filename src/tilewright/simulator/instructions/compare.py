"""Comparison and selection."""

from collections.abc import Callable

import numpy as np

from .. import floats
from ..block import Block, Step
from ..decoding import Decoding, instruction
from ..syntax import Pair
from ..types import BITS, F32, FLOATS, HALVES, INTEGERS, PRED, Array, Type

Test = Callable[[Array, Array], Array]

_EQUALITY: dict[str, Test] = {"eq": np.equal, "ne": np.not_equal}
_ORDER: dict[str, Test] = _EQUALITY | {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_TESTS: dict[str, dict[str, Test]] = {
    "b": _EQUALITY,
    "s": _ORDER,
    "u": _ORDER | {"lo": np.less, "ls": np.less_equal, "hi": np.greater, "hs": np.greater_equal},
    "f": _ORDER
    | {
        "ne": lambda a, b: (a < b) | (a > b),
        "equ": lambda a, b: ~((a < b) | (a > b)),
        "neu": np.not_equal,
        "ltu": lambda a, b: ~(a >= b),
        "leu": lambda a, b: ~(a > b),
        "gtu": lambda a, b: ~(a <= b),
        "geu": lambda a, b: ~(a < b),
        "num": lambda a, b: (a == a) & (b == b),
        "nan": lambda a, b: (a != a) | (b != b),
    },
}
_COMBINE = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
_SCALARS = (*BITS, *INTEGERS, *FLOATS)


def _test(op: Decoding, type: Type) -> Test:
    if type.element.name == "bf16":
        op.require(90, f"comparing .{type.name}")
    test = _TESTS[type.kind][op.choice(_TESTS[type.kind])]
    if type.element.name in ("f32", "f16") and op.flag("ftz"):
        return lambda a, b: test(floats.flush(a, type), floats.flush(b, type))
    return test


def _comparison(op: Decoding, type: Type) -> Callable[[Block], tuple[Array, Array]]:
    """Gives setp's two results: the test and its opposite, or the tests of the low and the high halves."""
    test, combination = _test(op, type), op.option(_COMBINE)
    operands = op.operands(4 if combination else 3)
    a, b = op.source(operands[1], type), op.source(operands[2], type)
    third = op.predicate(operands[3]) if combination else None

    def compare(block: Block) -> tuple[Array, Array]:
        result = test(block.registers[a].view(type.dtype), block.registers[b].view(type.dtype))
        first, second = (result[::2].copy(), result[1::2].copy()) if type.packed else (result, ~result)
        if combination and third:
            return _COMBINE[combination](first, third(block)), _COMBINE[combination](second, third(block))
        return first, second

    return compare


@instruction("setp")
def _set_predicate(op: Decoding) -> Step:
    type = op.type(*_SCALARS, *HALVES)
    destination, *sources = op.operands(3, 4)
    if len(sources) == 2 and not isinstance(destination, Pair) and not type.packed:
        return op.compute(_test(op, type), PRED, type, type)
    compare = _comparison(op, type)
    targets = [op.target(name, PRED) for name in (destination if isinstance(destination, Pair) else [destination])]

    def step(block: Block, mask: Array) -> None:
        for target, result in zip(targets, compare(block), strict=False):
            block.write(target, result, mask)

    return step


@instruction("set")
def _set(op: Decoding) -> Step:
    result, type = op.type("u16", "s16", "u32", "s32", "f32", *HALVES), op.type(*_SCALARS, *HALVES)
    if (type.packed and result.bits != 32) or (result.packed and result is not type):
        raise op.error(f"comparing .{type.name} cannot give .{result.name}")
    compare, target = _comparison(op, type), op.target(op.syntax.operands[0], result)
    element = np.dtype(np.uint16) if type.packed else result.raw
    true = np.ones(1, result.dtype).view(element)[-1] if result.kind == "f" else ~element.type(0)

    def step(block: Block, mask: Array) -> None:
        both = compare(block)
        outcome = np.stack(both, axis=1).ravel() if type.packed else both[0]
        block.write(target, (outcome * true).view(result.raw), mask)

    return step


def _pick(a: Array, b: Array, condition: Array) -> Array:
    return np.where(condition, a, b)


@instruction("selp")
def _select(op: Decoding) -> Step:
    type = op.type(*_SCALARS)
    return op.compute(_pick, type, type, type, PRED)


@instruction("slct")
def _select_by_sign(op: Decoding) -> Step:
    type, selector = op.type(*_SCALARS), op.type("s32", "f32")
    if selector is F32 and op.flag("ftz"):
        return op.compute(lambda a, b, c: _pick(a, b, floats.flush(c, F32) >= 0), type, type, type, F32)
    return op.compute(lambda a, b, c: _pick(a, b, c >= 0), type, type, type, selector)
