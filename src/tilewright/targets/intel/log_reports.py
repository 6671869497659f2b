"""Turns prints and assertions into writes to a log, which becomes the kernel's last parameter (see `log_format`).

A program leaves as a whole when any element of an assertion is false, since what follows may rest on it, and since
its threads must not part before a barrier. The other programs go on, but one that may be waiting for it leaves too.

    assert %ok {message = "..."}      ->      branch (reduce %ok {combine = @all}), ^on, ^failed
                                            ^failed: cas %log + 1, 0, 1; ...; return

The kernel's `reports` has what the host needs in order to read each entry.
"""

from __future__ import annotations

from typing import Any

from tilewright.analysis.waits import find_waits
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Module, Operation
from tilewright.ir.loops import Loops
from tilewright.ir.types import I1, I32, I64, U8, U64, PointerType, tile_of
from tilewright.ir.values import Constant, Value
from tilewright.targets.gpu.layout.views import coordinate
from tilewright.targets.intel import log_format as log

_ALWAYS = Constant(I1, 1)


def log_reports(module: Module) -> None:
    kernel = module.kernel
    if not (reporting := list(kernel.ops(ops.PRINT, ops.ASSERT))):
        return
    words = kernel.entry.add_argument(PointerType(I64), "log")
    words.facts |= {"divisibility": log.ALIGNMENT, "disjoint": True}
    both = Function("all_hold", [I1, I1], [I1])
    Builder(both.entry).return_(Builder(both.entry).and_(*both.parameters))
    module.add(both)
    kernel.attrs["reports"] = tuple(map(_describe, reporting))
    if any(op.kind is ops.ASSERT for op in reporting):
        for poll in dict.fromkeys(wait.poll for wait in find_waits(Loops(kernel))):
            _leave_if_another_failed(Builder.before(poll), words)
    for number, op in enumerate(reporting):
        if op.kind is ops.PRINT:
            _print(Builder.before(op), op, number, words)
        else:
            _assert(Builder.before(op), op, number, words, both)
        op.erase()


def _describe(op: Operation) -> tuple[Any, ...]:
    """The kind, the text, the place, and for a print whether it is in hex and the type and shape of each value."""
    if op.kind is ops.ASSERT:
        return "assert", op.attrs["message"], op.location
    values = tuple((str(U64 if v.type.is_pointer else v.type.element), v.type.shape) for v in op.operands)
    return "print", op.attrs["prefix"], op.location, bool(op.attrs.get("hex")), values


def _program_ids(b: Builder) -> list[Value]:
    return [b.value(ops.PROGRAM_ID, (), I32, axis=axis) for axis in range(3)]


def _leave_if(b: Builder, condition: Value) -> None:
    """Goes on building in the block that leaves. Unlike `choose`, it branches on a constant too."""
    on, leaving = b.open_continuation("on"), b.new_block("failed")
    b.branch(condition, leaving, on, likely=False)
    b.move_to(leaving)
    b.move_to(leaving, b.return_())


def _leave_if_another_failed(b: Builder, words: Value) -> None:
    operands = b.addptr(words, log.FAILED), Constant(I64, 0), _ALWAYS
    _leave_if(b, b.ne(b.value(ops.ATOMIC, operands, I64, op="or", sem="relaxed", scope="gpu"), 0))


def _assert(b: Builder, op: Operation, number: int, words: Value, both: Function) -> None:
    holds = op.operands[0]
    while shape := holds.type.shape:
        holds = b.value(ops.REDUCE, [holds], tile_of(shape[1:], I1), axis=0, combine=both)
    _leave_if(b, b.not_(holds))
    claim = b.addptr(words, log.FAILED), Constant(I64, 0), Constant(I64, number + 1), _ALWAYS
    is_first = b.eq(b.value(ops.CAS, claim, I64, sem="relaxed", scope="gpu"), 0)
    for axis, each in enumerate(_program_ids(b)):
        b.store(b.addptr(words, log.FAILED + 1 + axis), b.cast(each, I64), is_first)


def _print(b: Builder, op: Operation, number: int, words: Value) -> None:
    values = [b.cast(v, U64) if v.type.is_pointer else b.cast(v, U8) if v.type.bits == 1 else v for v in op.operands]
    sizes = [log.padded(value.type.size * value.type.element_bytes) for value in values]
    size = Constant(I64, log.RECORD_HEADER + sum(sizes))
    start = b.value(
        ops.ATOMIC, (b.addptr(words, log.CLAIMED), size, _ALWAYS), I64, op="add", sem="relaxed", scope="gpu"
    )
    fits = b.le(b.add(start, size), log.ROOM)
    place = b.addptr(b.pointing_at(b.addptr(words, log.HEADER_WORDS), U8), start)
    for index, field in enumerate([Constant(I32, number + 1), *_program_ids(b)]):
        b.store(b.addptr(b.pointing_at(place, I32), index), field, fits)
    place = b.addptr(place, log.RECORD_HEADER)
    for value, taken in zip(values, sizes, strict=True):
        offsets: Value = Constant(value.type.with_element(I32), 0)
        for axis, length in enumerate(value.type.shape):
            offsets = b.add(b.mul(offsets, length), coordinate(b, value.type.shape, axis))
        pointers = b.addptr(b.splat(b.pointing_at(place, value.type), value.type), offsets)
        b.store(pointers, value, b.splat(fits, value.type))
        place = b.addptr(place, taken)
