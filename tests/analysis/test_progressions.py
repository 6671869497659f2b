"""Each progression against its value in every iteration, on the reference interpreter."""

import collections
import functools
import os

import pytest
from random_loops import TYPES, RandomLoop

from tilewright.analysis.index.progressions import NoProgression, Progressions
from tilewright.ir import ops
from tilewright.ir.types import I16, I32, U64, PointerType
from tilewright.ir.values import Constant


def integer(case, type, depth):
    b = case.b

    def number():
        near_an_end = type.greatest + case.random.randrange(-40, 40)
        return case.parameter(type, case.random.randrange(-9, 30), 0, near_an_end, type.greatest // 3, -1, usual=0.5)

    def inner(type=type):
        return integer(case, type, depth - 1)

    if not depth:
        return case.advancing(number(), number())
    return case.pick(
        lambda: b.binary(case.pick(ops.ADD, ops.SUB), inner(), inner()),
        lambda: b.binary(case.pick(ops.MUL, ops.SHL, ops.SUB), *case.random.sample([inner(), number()], 2)),
        lambda: b.add(inner(), b.div(number(), number())),
        *[lambda: b.cast(inner(case.pick(*TYPES)), type)] * 2,
        lambda: b.bitcast(inner(case.pick(*(each for each in TYPES if each.bits == type.bits))), type),
        lambda: case.irregular(inner()),
    )()


def pointer(case):
    start = case.before.cast(case.parameter(U64, 4096, 1 << 63, -64, usual=0), PointerType(I16))
    step = case.parameter(case.pick(*TYPES), 5, -3, usual=0)
    moving = case.pick(start, case.carried(start, lambda value: case.b.addptr(value, step)))
    return case.b.addptr(moving, integer(case, case.pick(*TYPES), case.pick(0, 1)))


def test_a_progression_gives_every_iterations_value():
    seen = collections.Counter()
    for seed in range(int(os.environ.get("TILEWRIGHT_FUZZ_COUNT", "300"))):
        case = RandomLoop(seed)
        kind = case.pick("pointer", "modular", "whole")
        value = pointer(case) if kind == "pointer" else integer(case, case.pick(*TYPES), case.pick(0, 1, 2))
        values = Progressions(case.before, case.loop)
        try:
            found = values.line(value) if kind == "whole" else values.of(value)
        except NoProgression:
            seen["refused"] += 1
            continue
        holds = functools.reduce(case.before.and_, values.conditions)
        case.watch(value, holds, values.last, *found)
        for _ in range(6):
            iterations = case.run()
            seen[kind if case.at(holds) else "failed"] += 1
            if case.at(holds):
                assert case.at(values.last) == iterations[-1], seed
                start, step = map(case.at, found)
                for iteration in iterations:
                    error = start + iteration * step * (2 if kind == "pointer" else 1) - case.at(value, iteration)
                    assert (error if kind == "whole" else error % (1 << value.type.bits)) == 0, seed
    assert len(seen) == 5 and min(seen.values()) > 20, seen


def test_a_long_chain_is_given_up_without_overflowing_the_stack():
    case = RandomLoop(0)
    value = case.b.cast(case.counter, I32)
    for _ in range(2000):
        value = case.b.add(value, Constant(I32, 1))
    with pytest.raises(NoProgression):
        Progressions(case.before, case.loop).of(value)
