"""A counted loop with random scalars that advance in it, on integers so narrow that they often wrap."""

import random

import numpy as np

from tilewright.debug.interpreter import interpret
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Module
from tilewright.ir.loops import Loops
from tilewright.ir.types import I8, I16, I32, I64, U8, U16, U32, U64, PointerType, wrap_integer
from tilewright.ir.values import Constant

TYPES = (I8, U8, I16, U16, I32, U32, I64, U64)
_MOST_TRIPS = 4


class RandomLoop:
    """Build with `b` in the loop and with `before` ahead of it. Then `watch` some values, `run`, and read them."""

    def __init__(self, seed):
        self.random, self.kernel = random.Random(seed), Function("f", [PointerType(I64)])
        self._choices, self._places, self._size = [], {}, 0
        b, type = Builder(self.kernel.entry), self.pick(U32, U32, U64)
        self._count = self.parameter(type, 3, 0, 1, 2, _MOST_TRIPS, usual=0.3)
        self._head, body, done = b.new_block("head", [type]), b.new_block("body"), b.new_block("done")
        self.counter = self._head.arguments[0]
        self.before = Builder.before(b.jump(self._head, Constant(type, 0)))
        Builder(self._head).op(ops.LOOP, (self.counter, self._count), successors=(body, done))
        Builder(done).return_()
        self.b = Builder.before(Builder(body).jump(self._head, self.counter))
        self.b.anchor.set_operand(0, self.b.add(self.counter, 1))
        (self.loop,) = Loops(self.kernel)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def parameter(self, type, *numbers, usual=0.85):
        """In each run it is the first number, or now and then any of them."""
        self._choices.append(([wrap_integer(number, type) for number in numbers], usual))
        return self.kernel.entry.add_argument(type)

    def carried(self, start, advance):
        value = self._head.add_argument(start.type)
        self.before.anchor.append_operand(start)
        self.b.anchor.append_operand(advance(value))
        return value

    def advancing(self, start, step):
        """`start + counter * step`, spelled in one of many ways."""
        b, type = self.b, start.type
        counter = b.cast(self.counter, type)

        def through(other):
            return b.cast(self.advancing(*(self.before.cast(each, other) for each in (start, step))), type)

        return self.pick(
            lambda: b.add(start, b.mul(counter, step)),
            lambda: b.sub(start, b.mul(step, b.unary(ops.NEG, counter))),
            lambda: b.add(b.mul(b.sub(b.shl(counter, 1), counter), step), start),
            lambda: self.carried(start, lambda value: b.add(*self.random.sample([value, step], 2))),
            lambda: self.carried(start, lambda value: b.sub(value, self.before.unary(ops.NEG, step))),
            lambda: b.value(ops.HINT, [self.advancing(start, step)], type, divisibility=1),
            lambda: through(self.pick(*TYPES)),
        )()

    def irregular(self, value):
        """Something that is no progression, but looks like one."""
        b, start = self.b, self.parameter(value.type, 1, 5)
        return self.pick(
            lambda: b.mul(value, b.cast(self.counter, value.type)),
            lambda: b.min(value, 40),
            lambda: b.shl(start, b.cast(self.counter, value.type)),
            lambda: self.carried(start, lambda total: b.add(total, value)),
            lambda: self.carried(start, lambda total: b.add(total, total)),
            lambda: self.carried(start, lambda total: b.sub(start, total)),
        )()

    def watch(self, *values):
        for value in values:
            b = self.before if self.loop.is_invariant(value) else self.b
            size, shown = value.type.size, b.cast(value, I64)
            place = b.addptr(self.kernel.parameters[0], self._size)
            if b is self.b:
                place = b.addptr(place, b.mul(self.counter, size))
            if value.type.shape:
                shown = b.reshape(shown, (size,))
                place = b.addptr(b.splat(place, shown.type), b.arange(size))
            b.store(place, shown)
            self._places[value] = self._size, size * (b is self.b)
            self._size += size * _MOST_TRIPS

    def run(self):
        """With new numbers each time. Gives the iterations."""
        numbers = [each[0] if self.chance(usual) else self.pick(*each) for each, usual in self._choices]
        self._found = np.zeros(self._size, np.int64)
        interpret(Module([self.kernel]), (1,), [self._found, *numbers])
        return range(numbers[0])

    def at(self, value, iteration=0):
        """As Python's integers, which don't wrap. Pointers are unsigned."""
        start, step = self._places[value]
        found = self._found[start + iteration * step :][: value.type.size].astype(object)
        if value.type.is_pointer or value.type.element is U64:
            found %= 1 << 64
        return found.reshape(value.type.shape) if value.type.shape else found[0]
