"""Tile IR that has every operation in a type, with many operations packed into each kernel."""

import itertools

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Module
from tilewright.ir.rules import ATOMIC_OPS, MATH_FUNCTIONS
from tilewright.ir.types import F32, F64, I1, I32, I64, SCALAR_TYPES, U8, U64, PointerType, tile_of
from tilewright.ir.values import Constant

POINTER = PointerType(F32)
TYPES = {**SCALAR_TYPES, "pointer": POINTER}
SIZE = 64
_ROOM = 16 * SIZE  # bytes for each tile


class Kernel:
    """Reads operands from one array of bytes, and writes each result to a place of its own in another."""

    def __init__(self, type, size=SIZE):
        self.function = Function("kernel", [PointerType(U8), PointerType(U8), I32, type])
        self.module, self.b, self.size = Module([self.function]), Builder(self.function.entry), size
        self.source, self.out, self.count, self.scalar = self.function.parameters
        for pointer in (self.source, self.out):
            pointer.facts |= {"divisibility": 16, "disjoint": True}
        self._places = itertools.count()

    def pointers(self, base, type, size):
        start = self.b.pointing_at(self.b.addptr(base, next(self._places) * _ROOM), type)
        return self.b.addptr(self.b.splat(start, tile_of((size,), type)), self.b.arange(size)) if size else start

    def take(self, type):
        return self.b.cast(self.b.load(self.pointers(self.source, _stored(type), self.size)), type)

    def keep(self, *values):
        for value in values:
            size, type = value.type.size * bool(value.type.shape), _stored(value.type.element)
            flat = self.b.reshape(value, (size,)) if size else value
            self.b.store(self.pointers(self.out, type, size), self.b.cast(flat, type))

    def combiner(self, type, build):
        function = self.module.add(Function(f"combine{len(self.module.functions)}", [type, type], [type]))
        b = Builder(function.entry)
        b.return_(build(b, *function.parameters))
        return function

    def finished(self):
        self.b.return_()
        return self.module


def _stored(type):
    return U8 if type is I1 else U64 if type.is_pointer else type


def _computes(type):
    return type.is_integer or (type.is_float and type.bits > 8)


def arithmetic(type, size=SIZE):
    k = Kernel(type, size)
    b, x, y = k.b, k.take(type), k.take(type)
    binary = [*ops.COMPARISONS] if _computes(type) or type.is_pointer else []
    if _computes(type):
        binary += [ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.REM, ops.MIN, ops.MAX]
        k.keep(b.unary(ops.NEG, x), b.unary(ops.ABS, x))
    if type.is_integer:
        binary += [ops.AND, ops.OR, ops.XOR, ops.SHL, ops.SHR, ops.MULHI]
        k.keep(*(b.unary(kind, x) for kind in (ops.POPCOUNT, ops.CLZ, ops.CTZ)))
        k.keep(b.load(b.addptr(b.splat(k.source, x.type), x)))
    elif _computes(type):
        k.keep(b.fma(x, y, x), b.div(x, y, precise=True), b.max(x, y, propagate_nan=True))
    for kind in binary:
        k.keep(b.binary(kind, x, y), b.binary(kind, x, 0), b.binary(kind, 1, y))
    flags = k.take(I1)
    k.keep(b.select(flags, x, y), b.select(flags, x, 0), b.select(flags, 1, b.splat(k.scalar, x.type)))
    return k.finished()


def casts(type, others):
    k = Kernel(type)
    x = k.take(type)
    for to in [I64, U64] if type.is_pointer else others:
        k.keep(k.b.cast(x, to))
        if to.is_float:
            k.keep(k.b.cast(x, to, rounding="rtz"))
        if to.bits == type.bits and not type.is_pointer:
            k.keep(k.b.bitcast(x, to))
    return k.finished()


def moves(type):
    """Through loops, switches, shuffles and local memory."""
    k = Kernel(type)
    b, x, y = k.b, k.take(type), k.take(type)
    square = b.reshape(x, (8, 8))
    k.keep(b.permute(square, (1, 0)), b.value(ops.GATHER, (x, k.take(I32)), x.type, axis=0))
    combiners = [lambda b, old, new: b.select(b.ne(b.cast(old, I64), 0), old, new)]
    if _computes(type):
        combiners += [Builder.add, Builder.min, Builder.max]
    for combine in (k.combiner(type, each) for each in combiners):
        k.keep(b.value(ops.REDUCE, [x], type, axis=0, combine=combine))
    k.keep(b.value(ops.SCAN, [x], x.type, axis=0, combine=combine))
    start = [Constant(I32, 0), x, Constant(x.type, 0), k.scalar, Constant(type, 1)]
    k.keep(*b.loop_while(start, lambda n, *_: b.lt(n, k.count), lambda n, p, q, r, s: [b.add(n, 1), q, p, s, r]))
    if type.is_pointer:
        k.keep(b.load(y), b.load(Constant(type, 0), b.gt(k.count, 9)), b.load(Constant(type, 64), b.gt(k.count, 8)))
    if type.is_integer:
        k.keep(b.value(ops.HISTOGRAM, (y, k.take(I1)), tile_of((8,), I32)))
        cases = (1,) if type is I1 else (-1 if type.is_signed else (1 << type.bits) - 1, 3, 1 << type.bits - 2)
        arms, join = [b.new_block("arm") for _ in range(len(cases) + 1)], b.new_block("join")
        b.op(ops.SWITCH, [k.scalar], successors=arms, cases=cases)
        for arm in arms:
            b.move_to(arm)
            k.keep(y)
            b.jump(join)
        b.move_to(join)
    b.op(ops.PRINT, (square, k.scalar), prefix="moved")
    return k.finished()


def atomics(type):
    k = Kernel(type)
    b, x, mask = k.b, k.take(type), k.take(I1)
    orderings = itertools.cycle(itertools.product(("relaxed", "acquire", "release", "acq_rel"), ("cta", "gpu", "sys")))
    names = ATOMIC_OPS if type.is_integer else ("add", "min", "max", "xchg") if _computes(type) else ("xchg",)
    for name, (sem, scope) in zip([*names, *["cas"] * 5], orderings, strict=False):
        where, attrs = k.pointers(k.out, type, SIZE), {"sem": sem, "scope": scope}
        if name == "cas":
            k.keep(b.value(ops.CAS, (where, Constant(x.type, 0), x, mask), x.type, **attrs))
        else:
            k.keep(b.value(ops.ATOMIC, (where, x, mask), x.type, op=name, **attrs))
    k.keep(b.load(k.pointers(k.out, type, SIZE), mask, volatile=True))
    k.keep(b.load(k.pointers(k.out, type, 0), volatile=True))
    return k.finished()


def functions(type):
    k = Kernel(type)
    operands = k.take(type), k.take(type)
    k.keep(*(k.b.math(name, *operands[:count]) for name, count in MATH_FUNCTIONS.items()))
    return k.finished()


def modules_for(type, has_fp64):
    yield from (arithmetic(type), moves(type))
    yield casts(type, [each for each in SCALAR_TYPES.values() if has_fp64 or each is not F64])
    if _stored(type) is type:
        yield atomics(type)
    if type in (F32, F64):
        yield functions(type)
