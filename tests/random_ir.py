"""Seeded random kernels in tile IR, built without folding: arithmetic, shapes, memory, branches and loops."""

import random

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Module
from tilewright.ir.types import F16, F32, I1, I8, I32, I64, U32, PointerType, tile_of
from tilewright.ir.values import Constant

SHAPES = ((), (4,), (4, 1), (1, 4), (4, 4))
INTEGERS = (I32, I32, I8, U32, I64)
FLOATS = (F32, F16)
INTEGER_KINDS = (ops.ADD, ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.REM, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR,
                 ops.SHL, ops.SHR)  # fmt: skip
FLOAT_KINDS = (ops.ADD, ops.SUB, ops.MUL, ops.DIV)
POINTER = PointerType(I32)


def random_kernel(seed):
    return _Generator(seed).module


class _Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        kernel = Function("random", [POINTER, POINTER, POINTER, PointerType(F32), I32, I32, F32])
        *self.pointers, self.out = kernel.parameters[:4]
        self.pointers[2].facts["disjoint"] = self.out.facts["disjoint"] = True
        self.module = Module([kernel])
        self.builder = Builder(kernel.entry)
        self.scope = kernel.parameters[4:]
        self.outputs = 0
        self.statements(6, depth=0, leave=None)
        for value in self.scope[-6:]:
            self.observe(value)
        self.builder.return_()

    def make(self, kind, operands, type, **attrs):
        return self.builder.op(kind, operands, [type], **attrs).result

    def any_type(self):
        return tile_of(self.random.choice(SHAPES), self.random.choice((*INTEGERS, *FLOATS, I1, POINTER)))

    def value(self, type, depth=3):
        known = [value for value in self.scope if value.type is type]
        if known and self.random.random() < (0.4 if depth > 0 else 0.9):
            return self.random.choice(known[-4:])
        value = self.leaf(type) if depth <= 0 or self.random.random() < 0.1 else self.expression(type, depth - 1)
        if not isinstance(value, Constant):
            self.scope.append(value)
        return value

    def leaf(self, type):
        if type.is_pointer:
            pointer = self.random.choice(self.pointers)
            return self.make(ops.SPLAT, [pointer], type) if type.shape else pointer
        if type is tile_of((4,), I32):
            return self.make(ops.ARANGE, [], type)
        if type.is_float:
            return Constant(type, self.random.choice((0.0, -0.0, 1.0, 2.0, -0.5, 3.0, 0.1, float("inf"))))
        return Constant(type, self.random.choice((0, 0, 1, 1, 2, 3, 4, -1, 127, 2**31 - 1)))

    def expression(self, type, depth):
        pick = self.random.choice
        if type.shape and self.random.random() < 0.4:
            return self.reshaped(type, depth)
        if self.random.random() < 0.1:
            operands = [self.value(of, depth) for of in (type.with_element(I1), type, type)]
            return self.make(ops.SELECT, operands, type)
        if type.is_pointer:
            return self.advanced(self.value(type, depth), pick((type.with_element(I32), I32)), depth)
        if type.element is I1 and self.random.random() < 0.6:
            compared = type.with_element(pick((*INTEGERS, F32)))
            return self.make(pick(ops.COMPARISONS), [self.value(compared, depth), self.value(compared, depth)], type)
        if self.random.random() < 0.25:
            return self.make(ops.CAST, [self.value(type.with_element(pick((*INTEGERS, *FLOATS, I1))), depth)], type)
        if type.element is I32 and self.random.random() < 0.5:
            operands = [self.value(type.with_element(element), depth) for element in (POINTER, I1, I32)]
            return self.make(ops.LOAD, operands, type)
        if type.element is not I1 and self.random.random() < 0.1:
            return self.make(pick((ops.NEG, ops.ABS)), [self.value(type, depth)], type)
        kinds = FLOAT_KINDS if type.is_float else (ops.AND, ops.OR, ops.XOR) if type.element is I1 else INTEGER_KINDS
        return self.make(pick(kinds), [self.value(type, depth), self.value(type, depth)], type)

    def reshaped(self, type, depth):
        shape = self.random.choice([shape for shape in SHAPES if shape != (4, 4) or type.shape == shape])
        if type.shape == (4, 4) and shape == (4,):
            shape = (1, 4)
        source = self.value(tile_of(shape, type.element), depth)
        if len(shape) == 2 and shape[::-1] == type.shape:
            return self.make(ops.PERMUTE, [source], type, order=(1, 0))
        kind = ops.SPLAT if not shape else ops.RESHAPE if source.type.size == type.size else ops.BROADCAST
        return self.make(kind, [source], type)

    def advanced(self, value, step_type, depth):
        """Steps are small enough to keep pointers inside their arrays."""
        step = self.make(ops.AND, [self.value(step_type, depth), Constant(step_type, 3)], step_type)
        if value.type.shape and not step_type.shape:
            step = self.make(ops.SPLAT, [step], value.type.with_element(step_type))
        kind = ops.ADDPTR if value.type.is_pointer else self.random.choice((ops.ADD, ops.SUB))
        return self.make(kind, [value, step], value.type)

    def updated(self, value):
        """A successor to a carried value: itself, a uniform step from it, or anything."""
        chance, type = self.random.random(), value.type
        if chance < 0.5 and (type.is_pointer or type.element in INTEGERS):
            return self.advanced(value, I32 if type.is_pointer else type.element, 1)
        return value if chance < 0.7 else self.value(type, 2)

    def observe(self, value):
        builder, size = self.builder, value.type.size
        if value.type.is_pointer:
            value = builder.load(value)
        if value.type.is_integer:
            value = builder.rem(builder.cast(value, I64), 1000003)
        flat = self.make(ops.RESHAPE, [builder.cast(value, F32)], tile_of((size,), F32))
        start = builder.splat(builder.addptr(self.out, self.outputs % 1000), flat.type)
        builder.store(builder.addptr(start, builder.arange(size)), flat)
        self.outputs += size

    def statements(self, count, depth, leave):
        for _ in range(count):
            kind = self.random.choice(
                (self.compute, self.store, self.branch, self.loop, self.chain, self.ifs)[: 6 if depth < 2 else 2]
            )
            kind(depth + 1, leave)

    def compute(self, depth, leave):
        self.observe(self.value(self.any_type()))

    def store(self, depth, leave):
        """Every element writes the same value, so it doesn't matter which of those at one address wins."""
        type = tile_of(self.random.choice(SHAPES), I32)
        pointer, mask = self.value(type.with_element(POINTER)), self.value(type.with_element(I1))
        self.builder.store(pointer, self.builder.splat(self.value(I32), type), mask)

    def arm(self, block, depth, leave, carried, target):
        outer = list(self.scope)
        self.builder.move_to(block)
        self.statements(self.random.choice((0, 0, 1)), depth, leave)
        if leave and self.random.random() < 0.2:
            leave()
        else:
            self.builder.jump(target, *map(self.updated, carried))
        self.scope = outer

    def merged(self, name):
        """Values to carry, and a block that takes them."""
        carried = [self.random.choice(self.scope), self.value(self.any_type()), self.value(tile_of((4,), POINTER))]
        carried = self.random.sample(carried, self.random.randint(1, 3))
        return carried, self.builder.new_block(name, [value.type for value in carried])

    def resume(self, block):
        self.builder.move_to(block)
        self.scope += block.arguments

    def branch(self, depth, leave):
        carried, join = self.merged("join")
        arms = self.builder.new_block("then"), self.builder.new_block("else")
        self.builder.branch(self.value(I1), *arms)
        self.arm(arms[0], depth, leave, carried, join)
        self.arm(arms[1], depth, None, carried, join)
        self.resume(join)

    def chain(self, depth, leave):
        """An `elif` chain on one integer, with a join for each link, and cases that may repeat."""
        selector = self.value(I32)
        carried, join = self.merged("join")
        inner = join
        for _ in range(self.random.randint(2, 6)):
            case, rest = self.builder.new_block("case"), self.builder.new_block("rest")
            compared = self.random.sample([selector, Constant(I32, self.random.randrange(6))], 2)
            self.builder.branch(self.make(ops.EQ, compared, I1), case, rest)
            self.arm(case, 2, leave, carried, inner)
            outer, inner = inner, self.builder.new_block("join", [value.type for value in carried])
            Builder(inner).jump(outer, *inner.arguments)
            self.builder.move_to(rest)
        self.builder.jump(inner, *carried)
        self.resume(join)

    def ifs(self, depth, leave):
        """A run of `if`s on one integer, each with its own join."""
        selector, (carried, join) = self.value(I32), self.merged("join")
        self.builder.jump(join, *carried)
        self.resume(join)
        state = list(join.arguments)
        for number in self.random.sample([0, 1, 2, 3, 4, 5, 5], 5):
            changed = self.random.sample(state, self.random.randint(1, len(state)))
            case, skip = self.builder.new_block("case"), self.builder.new_block("skip")
            join = self.builder.new_block("join", [value.type for value in changed])
            self.builder.branch(self.builder.eq(selector, number), case, skip)
            self.arm(case, 2, leave, changed, join)
            Builder(skip).jump(join, *changed)
            self.resume(join)
            state = [join.arguments[changed.index(value)] if value in changed else value for value in state]

    def loop(self, depth, leave):
        builder = self.builder
        carried, head = self.merged("head")
        state, counter = list(head.arguments), head.add_argument(U32)
        latch, after = (builder.new_block(name, [value.type for value in carried]) for name in ("latch", "after"))
        body, done = builder.new_block("body"), builder.new_block("done")
        count = self.make(ops.AND, [self.value(U32, 1), Constant(U32, 3)], U32)
        count = self.random.choice((count, count, Constant(U32, 1), Constant(U32, 2)))
        builder.jump(head, *carried, Constant(U32, 0))
        outer = list(self.scope)
        self.resume(head)
        if self.random.random() < 0.7:
            builder.op(ops.LOOP, [counter, count], successors=[body, done])
        else:
            builder.branch(builder.lt(counter, count), body, done)
        builder.move_to(body)
        self.scope.append(self.make(ops.CAST, [counter], I32))
        self.statements(2, depth, lambda: builder.jump(after, *map(self.updated, state)))
        self.arm(builder.block, 2, (lambda: builder.jump(after, *state)), state, latch)
        builder.move_to(latch)
        builder.jump(head, *latch.arguments, builder.add(counter, 1))
        Builder(done).jump(after, *state)
        self.scope = outer
        self.resume(after)
