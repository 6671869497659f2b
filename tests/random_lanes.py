"""Seeded random lane IR for the vectorizer: one expression repeated for each lane, with a few lanes spoilt."""

import random

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Module
from tilewright.ir.types import F16, F32, I8, I32, I64, U8, PointerType, vector_of
from tilewright.ir.values import Constant

KINDS = (ops.ADD, ops.ADD, ops.SUB, ops.MUL, ops.DIV)


def random_lane_kernel(seed, vectors=True):
    """Without `vectors` it has only scalars, and so is tile IR as well."""
    return _Generator(seed, vectors).module


class _Generator:
    """An expression is a function from a lane's number to its value, which builds the operations when called."""

    def __init__(self, seed, vectors):
        self.random, self.vectors = random.Random(seed), vectors
        self.type = self.random.choice((F32, F16, F16, I32))
        self.width = self.random.choice((2, 4, 4, 8))
        kernel = Function("random", [*[PointerType(self.type)] * 4, I32, I32])
        *self.pointers, self.m, self.n = kernel.parameters
        self.pointers[3].facts["disjoint"] = True
        self.module, self.builder = Module([kernel]), Builder(kernel.entry)
        self.scalar = self.builder.cast(self.m, self.type)
        self.rows = []  # values in scope, one for each lane
        for _ in range(3):
            self.statement(depth=0)
        self.builder.return_()

    def chance(self, probability):
        return self.random.random() < probability

    def order(self):
        lanes = list(range(self.width))
        return self.random.sample(lanes, self.width) if self.chance(0.15) else lanes

    def address(self):
        b, pointer = self.builder, self.random.choice(self.pointers)
        base = self.random.choice((self.m, self.n, b.mul(self.n, 8), Constant(I32, 1), b.cast(self.m, U8)))
        base = b.cast(base, I64) if self.chance(0.2) else base
        start, step, order = self.random.randrange(3), self.random.choice((1, 1, 1, 1, 2, 0)), self.order()
        return lambda lane: b.addptr(pointer, b.add(base, start + step * order[lane]))

    def mask(self):
        if self.chance(0.7):
            return lambda lane: None
        b, kind, scale = self.builder, self.random.choice(ops.COMPARISONS), self.random.choice((1, 3, 40, 50))
        type = self.random.choice((I32, U8, I8))
        index, limit = (b.mul(b.cast(value, type), scale) for value in (self.m, self.n))
        start, side = self.random.choice((0, 3, 120)), self.random.choice((1, -1))
        return lambda lane: b.binary(kind, *(b.add(index, start + lane), limit)[::side])

    def leaf(self):
        b, choice = self.builder, self.random.randrange(8)
        if choice < 2 and self.rows:
            row, order = self.random.choice(self.rows), self.order()
            return lambda lane: row[order[lane]]
        if choice == 2:
            numbers = [self.random.choice((0.0, -0.0, 1, 2, -3)) for _ in range(self.width)]
            return lambda lane: Constant(self.type, numbers[lane])
        if choice == 3:
            return lambda lane: self.scalar
        if choice == 4 and self.vectors:
            vector = b.load(self.address()(0), other=Constant(vector_of(self.width, self.type), 0))
            order = self.order()
            return lambda lane: b.extract(vector, order[lane])
        address, mask = self.address(), self.mask()
        return lambda lane: b.load(address(lane), mask(lane))

    def expression(self, depth=3):
        if depth == 0 or self.chance(0.2):
            return self.leaf()
        b, kind, choice = self.builder, self.random.choice(KINDS), self.random.randrange(8)
        alternates = self.chance(0.1)
        left, right, made = self.expression(depth - 1), self.expression(depth - 1), []

        def build(lane):
            x, y = left(lane), made[-1] if made and self.chance(0.03) else right(lane)
            if choice == 0:
                made.append(b.select(b.lt(x, y), x, y))
            elif alternates:
                made.append(b.binary((ops.SUB, ops.ADD)[lane % 2], x, y))
            elif choice == 1:
                made.append(b.cast(b.add(b.cast(x, F32), b.cast(y, F32)), self.type))
            else:
                operands = (y, x) if self.chance(0.1) else (x, y)
                made.append(b.binary(self.random.choice(KINDS) if self.chance(0.04) else kind, *operands))
            if self.chance(0.02):
                b.store(self.address()(lane), made[-1])
            return made[-1]

        return build

    def row(self):
        expression = self.expression()
        self.rows.append([expression(lane) for lane in range(self.width)])
        return self.rows[-1]

    def statement(self, depth):
        choices = (self.interleaved_stores, self.late_stores, self.vector_store, self.loop, self.branch)
        self.random.choice(choices[: 5 if depth < 2 else 3])(depth + 1)

    def interleaved_stores(self, depth):
        expression, address, mask = self.expression(), self.address(), self.mask()
        for lane in self.order():
            self.builder.store(address(lane), expression(lane), mask(lane))

    def late_stores(self, depth, row=None):
        address = self.address()
        for lane, value in enumerate(row or self.row()):
            self.builder.store(address(lane), value)

    def vector_store(self, depth, row=None):
        if self.vectors:
            self.builder.store(self.address()(0), self.builder.vector(row or self.row()))
        else:
            self.late_stores(depth, row)

    def nested(self, depth, *known):
        outer = self.rows
        self.rows = [*known] * 3 + outer[-1:]
        if self.chance(0.5):
            self.statement(depth)
        row, self.rows = self.row(), outer
        return row

    def observe(self, row):
        self.rows.append(row)
        self.random.choice((self.late_stores, self.vector_store))(0, row)

    def loop(self, depth):
        b = self.builder

        def body(counter, *state):
            changes = self.nested(depth, state)
            return b.add(counter, 1), *(b.add(state[lane], changes[lane]) for lane in self.order())

        self.observe(b.loop_while([Constant(I32, 0), *self.row()], lambda i, *_: b.lt(i, b.and_(self.n, 3)), body)[1:])

    def branch(self, depth):
        b, row = self.builder, self.row()
        self.observe(b.choose(b.lt(self.m, self.n), lambda: self.nested(depth, row), lambda: row))
