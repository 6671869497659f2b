"""What block instructions would move, against every pointer and mask of every iteration. No memory is touched."""

import collections
import os

import numpy as np
from random_loops import TYPES, RandomLoop

from tilewright.analysis.index.strides import Addresses
from tilewright.ir import ops
from tilewright.ir.types import I8, I16, I32, I64, U32, U64, PointerType, tile_of
from tilewright.ir.values import Constant
from tilewright.targets.gpu.windows import find_window
from tilewright.targets.intel.blocks.surfaces import find_surface, masked

LARGEST = 1 << 24
WIDE = (I32, I32, I32, U32, I64, U64)


class Window:
    """Pointers that move along one axis or both, and a mask."""

    def __init__(self, case):
        self.case, b = case, case.b
        self.element = case.pick(I8, I16, I16, I32)
        self.shape, (self.outer, self.inner) = case.pick(
            *[((4, 32), (0, 1))] * 3, ((32, 4), (1, 0)), ((1, 4, 32), (1, 2)), ((32, 1, 4), (2, 0))
        )
        self.mask = Constant(tile_of(self.shape, b.eq(case.counter, 0).type), 1)
        moves = case.pick(*[(0, 32)] * 4, *[(4, 0)] * 4, (-4, 0), (-4, 0), (0, -32), (0, 0), (4, 32), (0, 2))
        type, is_carried = case.pick(I16, *WIDE), case.chance(0.3)
        pitch = self.number(type, 256, 192, 64, 16, 260, 0, -256, 1 << 12, 1 << 22, LARGEST, 1 << 25, (1 << 32) + 256)
        rows, columns = (
            self.line(axis, move, is_carried) for axis, move in zip((self.outer, self.inner), moves, strict=True)
        )
        size = self.element.element_bytes
        address = case.parameter(U64, 1 << 40, *[(1 << 63) + k * size for k in (0, 1, 4, 8, 15)], -1 << 44, usual=0.3)
        base = case.before.cast(address, PointerType(self.element))
        if is_carried:
            step = case.before.add(case.before.mul(pitch, moves[0]), moves[1])
            base = case.carried(start := base, lambda value: b.addptr(value, step))
            base = case.pick(base, b.addptr(start, case.advancing(Constant(type, 0), step)))
        rows, columns = b.mul(b.cast(rows, type), b.splat(pitch, rows.type)), b.cast(columns, type)
        self.pointer = b.splat(base, self.mask.type)
        for term in case.pick([b.add(self.spread(rows), self.spread(columns))], [rows, columns]):
            self.pointer = b.addptr(self.pointer, self.spread(term))
        self.switch = case.parameter(I32, 1, 0, usual=0.3)
        for level, chance in ((b.ne(self.switch, 0), 0.2), (b.ne(case.counter, 1), 0.15)):
            if case.chance(chance):
                self.mask = b.and_(self.mask, b.splat(level, self.mask.type))

    def spread(self, tile):
        return self.case.b.broadcast(tile, self.shape)

    def number(self, type, *numbers):
        value = self.case.parameter(type, *numbers)
        return Constant(type, numbers[0] % (type.greatest + 1)) if self.case.chance(0.3) else value

    def line(self, axis, move, is_carried):
        """The indices that the pointers use along an axis. Its bounds join the mask."""
        case, b, length = self.case, self.case.b, self.shape[axis]
        type = case.pick(*TYPES, *WIDE * 2)
        shape = tuple(length if each == axis else 1 for each in range(len(self.shape)))
        steps = b.cast(b.reshape(b.arange(length), shape), type)
        first = case.pick(0, 0, length, type.greatest + 1 - 3 * length) + max(-3 * move, 0)
        start = position = case.parameter(type, first, first + 4, first + 1, -4, type.greatest - length)
        if move:
            step = Constant(type, move) if type.is_signed or move > 0 else case.parameter(type, move)
            position = case.advancing(start, case.parameter(type, move, 0, 1 << 30) if case.chance(0.15) else step)
            position = case.irregular(position) if case.chance(0.05) else position

        def uniform(scalar):
            return b.splat(scalar, steps.type)

        indices, end = b.add(steps, uniform(position)), first + length + max(2 * move, 0)
        limit = case.parameter(
            type, end - case.pick(2, 2, -40), end, end - 4, end - 3, first, -1, type.greatest, usual=0.5
        )
        least = case.parameter(type, 0, first, first + 1, first - 3 * length, usual=0.5)
        for _ in range(case.pick(0, 1, 1, 1, 2)):
            bound = case.pick(
                *[lambda: b.lt(indices, uniform(limit)), lambda: b.lt(steps, uniform(b.sub(limit, position)))] * 2,
                lambda: b.ge(uniform(b.sub(limit, 1)), indices),
                lambda: b.gt(b.sub(uniform(limit), indices), 0),
                lambda: b.binary(case.pick(ops.GE, ops.GT), indices, uniform(least)),
                lambda: b.le(b.unary(ops.NEG, indices), uniform(least)),
                lambda: b.lt(steps, case.pick(length - 2, uniform(b.cast(case.counter, type)))),
                lambda: b.lt(b.add(indices, indices), uniform(limit)),
            )()
            self.mask = b.and_(self.mask, self.spread(bound))
        used = b.add(steps, uniform(start)) if is_carried else indices
        if case.chance(0.15):
            return case.pick(b.rem(used, uniform(limit)), b.select(b.lt(used, uniform(limit)), used, 0))
        return used


def test_a_usable_surface_holds_just_the_live_elements_and_is_allowed():
    seen = collections.Counter()
    for seed in range(int(os.environ.get("TILEWRIGHT_FUZZ_COUNT", "250"))):
        case = RandomLoop(seed)
        given, loop = Window(case), case.pick(case.loop, case.loop, case.loop, None)
        window = find_window(case.b, Addresses(case.kernel), given.pointer, given.mask, given.inner)
        tile = tile_of(given.shape, given.element)
        if not (surface := window and find_surface(case.before if loop else case.b, loop, window, tile, given.inner)):
            seen["refused"] += 1
            continue
        place = masked(case.b, surface.place, surface.levels)
        case.watch(given.pointer, given.mask, surface.is_usable, *place, *(v for w in window.wraps for v in w[1:]))
        size, grid = tile.element_bytes, np.indices(tile.shape).astype(object)
        for _ in range(6):
            iterations = case.run()
            assert iterations or not (loop and case.at(surface.is_usable)), seed  # or it would prefetch
            for i in iterations:
                if not case.at(surface.is_usable, i):
                    seen["unusable"] += 1
                    continue
                base, width, height, pitch, x, y, x_step, y_step, _ = (case.at(each, i) for each in place)
                x, y = x + i * x_step, y + i * y_step
                assert base % 64 == pitch % 16 == width % 4 == x % 4 == x_step % 4 == 0, seed
                assert 64 <= width <= pitch <= LARGEST and 1 <= height <= LARGEST and max(abs(x), abs(y)) < 2**31, seed
                across, down = x + size * grid[given.inner], y + grid[given.outer]
                live = case.at(given.mask, i) != 0
                for axis, indices, bound in window.wraps:
                    live &= np.cumprod(case.at(indices, i) < case.at(bound, i), axis=axis) != 0
                assert np.array_equal(live, (across >= 0) & (across < width) & (down >= 0) & (down < height)), seed
                assert not ((base + down * pitch + across - case.at(given.pointer, i))[live] % 2**64).any(), seed
                if i == iterations[-1] and y >= 0:  # a prefetch finds nothing past the last tile
                    assert (x_step <= 0 or width <= across.max() + size) and (y_step <= 0 or height <= down.max() + 1)
                facts = {
                    "in a loop" if loop else "alone": True,
                    "across": x_step > 0,
                    "down": y_step > 0,
                    "up": y_step < 0,
                    "ragged": live.any() and not live.all(),
                    "masked": y < 0,
                    "wraps": window.wraps,
                    "moved back": not i and x,
                    "top bit": base >> 63,
                }
                seen.update(fact for fact, holds in facts.items() if holds)
    assert len(seen) == 12 and min(seen.values()) > 10, seen
