"""Seeded random kernels aimed at loop fusion: long and odd rows, every form of address and mask, and overlaps.

They compute on integers, so that any order of combination gives the same bits.
"""

import random

import numpy as np

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Module
from tilewright.ir.types import I1, I8, I16, I32, I64, U32, PointerType, tile_of
from tilewright.ir.values import Constant

LENGTH = 1 << 16
_MIDDLE = LENGTH // 2
_ELEMENTS = (I32, I32, I16, I64)
_SIZES = (1, 2, 3, 4, 8, 8, 12, 16, 19, 32, 40, 64)


def random_case(seed):
    """A module and its arguments."""
    generator, numbers = _Generator(seed), np.random.default_rng(seed)
    arrays = [numbers.integers(-50, 50, LENGTH).astype(f"i{type.element_bytes}") for type in _ELEMENTS]
    if seed % 2:
        arrays[1] = arrays[0]
    scalars = [int(numbers.integers(1, 70)), int(numbers.integers(-20, 70)), int(numbers.integers(-1, 3))]
    return generator.module, [*arrays, *scalars]


class _Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        kernel = Function("nests", [*map(PointerType, _ELEMENTS), I32, I32, I32])
        self.module, self.b = Module([kernel]), Builder(kernel.entry)
        self.arrays, (self.positive, self.bound, self.small) = kernel.parameters[:4], kernel.parameters[4:]
        m, n = self.random.choices(_SIZES, k=2)
        self.shapes = [(n,), (m,), (m, n), (m, n), (n, m), (self.random.choice((100, 128, 256)),), (2, m, n)]
        self.tiles, self.masks, self.pointers = [], [], []
        self.statements(self.random.randint(1, 4), loops=1)
        self.store(self.tile(self.pick(*self.shapes), 3))
        self.b.return_()

    def pick(self, *choices):
        return self.random.choice(choices)

    def spread(self, scalar, shape):
        return self.b.splat(scalar, tile_of(shape, I32))

    def along(self, line, shape, axis):
        narrow = tuple(size if k == axis else 1 for k, size in enumerate(shape))
        return self.b.broadcast(self.b.reshape(line, narrow), shape)

    def line(self, size):
        b, steps = self.b, self.b.arange(size)
        moved, limit = b.add(steps, self.spread(self.bound, (size,))), self.spread(self.positive, (size,))
        return self.pick(
            *[lambda: steps, lambda: moved] * 3,
            lambda: b.rem(moved, limit),
            lambda: b.div(moved, limit),
            lambda: b.min(moved, limit),
            lambda: b.and_(moved, 15),
            lambda: b.sub(limit, steps),
            lambda: b.mul(steps, self.pick(2, 3, -2, 7)),
            lambda: b.mul(steps, self.spread(self.small, (size,))),
            lambda: b.select(b.lt(moved, limit), moved, 0),
            lambda: b.cast(b.cast(b.add(moved, 60), I8), I32),
            lambda: b.rem(self.tile((size,), 1), 50),
        )()

    def mask(self, shape):
        b = self.b
        if (known := [m for m in self.masks if m.type.shape == shape]) and self.random.random() < 0.6:
            return self.pick(*known)
        mask = Constant(tile_of(shape, I1), 1)
        for _ in range(self.pick(0, 1, 1, 1, 2)):
            axis = self.random.randrange(len(shape))
            kind, limit = (
                self.pick(ops.LT, ops.LT, ops.LT, ops.GE, ops.GT, ops.LE, ops.NE),
                self.pick(self.positive, self.bound),
            )
            line = b.binary(kind, self.line(shape[axis]), self.spread(limit, (shape[axis],)))
            mask = b.and_(mask, self.along(line, shape, axis))
        self.masks.append(mask)
        return mask

    def pointer(self, shape, one_to_one):
        b = self.b
        if (known := [p for p in self.pointers if p.type.shape == shape]) and self.random.random() < 0.3:
            return self.pick(*known)
        pointer = self.spread(b.addptr(self.pick(*self.arrays), _MIDDLE + self.pick(0, 0, 1, -3, 9000)), shape)
        axes = self.pick(*[range(len(shape) - 1, -1, -1)] * 3, range(len(shape)))
        stride = self.pick(1, 1, 1, 1, -1, 2)
        for axis in axes:
            line = b.arange(shape[axis]) if one_to_one else self.line(shape[axis])
            if not one_to_one and abs(stride) > 16:
                line = b.rem(line, 4)
            pointer = b.addptr(pointer, self.along(b.mul(line, stride), shape, axis))
            stride *= shape[axis]
        if one_to_one:
            self.pointers.append(pointer)
        return pointer

    def combiner(self, is_scan):
        count = self.pick(1, 1, 1, 2)
        function = self.module.add(Function("combine", [I32] * 2 * count, [I32] * count))
        b, parameters = Builder(function.entry), function.parameters
        if count == 1:
            b.return_(b.binary(self.pick(ops.ADD, ops.ADD, ops.MAX, ops.MIN, ops.XOR, ops.MUL), *parameters))
        elif is_scan:  # composition of x -> a * x + b, which does not commute
            b.return_(b.mul(parameters[0], parameters[2]), b.add(b.mul(parameters[1], parameters[2]), parameters[3]))
        else:
            b.return_(b.add(parameters[0], parameters[2]), b.max(parameters[1], parameters[3]))
        return function

    def tile(self, shape, depth):
        if (known := [t for t in self.tiles if t.type.shape == shape]) and self.random.random() < 0.35:
            return self.pick(*known)
        makers = (self.load, self.load, self.index) if depth <= 0 else self.makers(shape)
        tile = self.pick(*makers)(shape, depth - 1)
        self.tiles.append(tile)
        return tile

    def makers(self, shape):
        makers = [self.load, self.arithmetic, self.arithmetic, self.select, self.scan, self.centred, self.slice]
        makers += [self.reshape, self.gather, *[self.concat] * (max(shape) > 1), *[self.reduce] * (len(shape) < 3)]
        return makers + [self.permute, self.broadcast, self.dot] * (len(shape) > 1)

    def load(self, shape, depth):
        pointer = self.pointer(shape, self.random.random() < 0.4)
        other = Constant(tile_of(shape, pointer.type.pointee), self.pick(0, 7))
        return self.b.cast(self.b.load(pointer, self.mask(shape), other), I32)

    def index(self, shape, depth):
        return self.along(self.line(shape[-1]), shape, len(shape) - 1)

    def arithmetic(self, shape, depth):
        kind = self.pick(ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.MAX)
        return self.b.binary(kind, self.tile(shape, depth), self.tile(shape, depth))

    def select(self, shape, depth):
        condition = self.pick(lambda: self.mask(shape), lambda: self.b.gt(self.tile(shape, depth), 3))()
        return self.b.select(condition, self.tile(shape, depth), self.pick(0, 5))

    def combined(self, kind, shape, result, depth, **attrs):
        combine = self.combiner(kind is ops.SCAN)
        operands = [self.tile(shape, depth) for _ in combine.result_types]
        types = [tile_of(result, I32)] * len(operands)
        return self.pick(*self.b.op(kind, operands, types, combine=combine, **attrs).results)

    def scan(self, shape, depth):
        reverse = {"reverse": True} if self.random.random() < 0.3 else {}
        return self.combined(ops.SCAN, shape, shape, depth, axis=self.random.randrange(len(shape)), **reverse)

    def reduce(self, shape, depth):
        axis = self.random.randint(0, len(shape))
        size = self.pick(*(size for size in _SIZES if size * np.prod(shape) <= 4096), 1)
        return self.combined(ops.REDUCE, (*shape[:axis], size, *shape[axis:]), shape, depth, axis=axis)

    def centred(self, shape, depth):
        total = self.combined(ops.REDUCE, shape, shape[:-1], depth, axis=len(shape) - 1)
        return self.b.sub(self.tile(shape, depth), self.b.broadcast(self.b.reshape(total, (*shape[:-1], 1)), shape))

    def slice(self, shape, depth):
        step = self.pick(-1, 2) if np.prod(shape) <= 2048 else -1
        source = self.tile((*shape[:-1], shape[-1] * abs(step)), depth)
        starts = (*[0] * (len(shape) - 1), shape[-1] - 1 if step < 0 else self.pick(0, 1))
        steps = (*[1] * (len(shape) - 1), step)
        return self.b.value(ops.SLICE, (source,), tile_of(shape, I32), starts=starts, steps=steps)

    def reshape(self, shape, depth):
        size = int(np.prod(shape))
        return self.b.reshape(
            self.tile(self.pick((size,), shape[::-1], (size, 1), *[(size // 2, 2)] * (1 - size % 2)), depth), shape
        )

    def gather(self, shape, depth):
        operands = self.tile(shape, depth), self.tile(shape, 0)
        return self.b.value(ops.GATHER, operands, tile_of(shape, I32), axis=self.random.randrange(len(shape)))

    def concat(self, shape, depth):
        axis = self.pick(*(k for k, size in enumerate(shape) if size > 1))
        first = self.pick(shape[axis] // 2, shape[axis] // 2, 1)
        parts = [self.tile((*shape[:axis], n, *shape[axis + 1 :]), depth) for n in (first, shape[axis] - first)]
        return self.b.value(ops.CONCAT, parts, tile_of(shape, I32), axis=axis)

    def permute(self, shape, depth):
        order = tuple(self.random.sample(range(len(shape)), len(shape)))
        return self.b.permute(self.tile(tuple(shape[order.index(axis)] for axis in range(len(shape))), depth), order)

    def broadcast(self, shape, depth):
        axis = self.random.randrange(len(shape))
        return self.along(self.tile((shape[axis],), depth), shape, axis)

    def dot(self, shape, depth):
        inner, element = self.pick(1, 3, 4, 8, 18), self.pick(I8, I32)
        shapes = (*shape[:-1], inner), (*shape[:-2], inner, shape[-1])
        left, right = (self.b.cast(self.pick(self.tile, self.permute)(side, depth), element) for side in shapes)
        given = self.pick(lambda: self.tile(shape, depth), lambda: Constant(tile_of(shape, I32), 2))()
        return self.b.value(ops.DOT, (left, right, given), given.type)

    def store(self, tile):
        pointer = self.pointer(tile.type.shape, one_to_one=True)
        self.b.store(pointer, self.b.cast(tile, pointer.type.pointee), self.mask(tile.type.shape))

    def statements(self, count, loops):
        for _ in range(count):
            tile, choice = self.tile(self.pick(*self.shapes), self.pick(0, 1, 2)), self.random.random()
            if choice < 0.5:
                self.store(tile)
            elif choice < 0.7 and loops:
                self.loop([tile, self.tile(tile.type.shape, 0)])

    def loop(self, initial):
        b, outside = self.b, [list(values) for values in (self.tiles, self.masks, self.pointers)]

        def body(counter, *carried):
            self.tiles += carried * 2
            self.statements(1, loops=0)
            shape = carried[0].type.shape
            return b.add(counter, 1), *self.pick(
                lambda: carried[::-1], lambda: [self.tile(shape, 2) for _ in carried]
            )()

        count = b.cast(b.add(self.small, 1), U32)
        _, *final = b.loop_while([Constant(U32, 0), *initial], lambda counter, *_: b.lt(counter, count), body)
        self.tiles, self.masks, self.pointers = outside
        self.tiles += final * 2
        self.store(final[0])
